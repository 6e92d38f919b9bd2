"""Puts the table of tasks into SeqIO's registry, and changes the tasks' settings."""

import functools
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import seqio

from d3st_jax.data.examples import Examples, training_examples
from d3st_jax.data.task_table import get_tasks, task_names
from d3st_jax.data.vocabulary import Vocabulary
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.errors import InputError
from d3st_jax.tasks import metrics, preprocessors, sources, state
from d3st_jax.tasks.vocabulary import DEFAULT_VOCABULARY, OUTPUT_FEATURES, VOCABULARY

# A dialogue's examples arrive together. This many hold several hundred dialogues.
_SHUFFLE_BUFFER = 4096

_log = logging.getLogger(__name__)


def register_tasks() -> None:
    """Registers what the table has gained, as it does when a prompt format is registered."""
    for name in task_names():
        if name in seqio.TaskRegistry.names() or name in seqio.MixtureRegistry.names():
            continue
        try:
            parts = [task.name for task in get_tasks(name)]
        except InputError as error:  # One bad format should stop no other.
            _log.warning("%s is not registered with SeqIO. %s", name, error)
            continue
        if parts != [name]:
            seqio.MixtureRegistry.add(name, parts, default_rate=_training_size)
            continue
        steps = [
            seqio.CacheDatasetPlaceholder(),
            preprocessors.draw,
            functools.partial(preprocessors.write_examples, task_name=name),
            preprocessors.tokenize,
        ]
        _add(name, sources.DialogueSource(name), steps)


def register_decoding(name: str, split: str, examples: Sequence[Examples]) -> None:
    """Replaces a task by one that holds just these examples, for T5X to decode in this process."""
    seqio.TaskRegistry.remove(name)
    steps = [functools.partial(preprocessors.tokenize, decoding=True)]
    _add(name, sources.ExampleSource(split, examples), steps)


def _add(name: str, source: seqio.DataSource, steps: Sequence[Any]) -> None:
    task = seqio.Task(
        name,
        source,
        OUTPUT_FEATURES,
        preprocessors=steps,
        postprocess_fn=metrics.postprocess,
        metric_fns=[functools.partial(metrics.state_metrics, task_name=name)],
        shuffle_buffer_size=_SHUFFLE_BUFFER,
    )
    seqio.TaskRegistry.add_provider(name, task)


def _training_size(task: seqio.Task) -> int:
    corpus = state.current.corpus(task.name)
    return len(training_examples(state.current.task(task.name), corpus=corpus))


def configure(
    *,
    vocabulary: Vocabulary | str = DEFAULT_VOCABULARY,
    drop_overlong: bool = False,
    sample_seed: int = 0,
    corpora: Iterable[Corpus] = (),
    **settings: Any,
) -> None:
    """Sets all our tasks up for the datasets made from now on, in place of any earlier call.

    Args:
        vocabulary: A vocabulary, or a file, folder or hub model that has one.
        drop_overlong: Drops an over-long training example instead of its oldest turns.
        sample_seed: Decides the order of dialogues when they are not shuffled.
        corpora: Corpora that are already open, to use instead of opening `data_dir` again.
        **settings: Fields of `d3st_jax.data.task_table.Task`, such as `data_dir` or `redraw`.
    """
    VOCABULARY.source = vocabulary
    state.current = state.TaskState(
        settings=settings,
        drop_overlong=drop_overlong,
        sample_seed=sample_seed,
        corpora={corpus.kind: corpus for corpus in corpora},
    )
    register_tasks()


def check_cache(task: seqio.Task) -> None:
    """Refuses a cache that has not as many training dialogues as the task's corpus."""
    corpus = state.current.corpus(task.name)
    cached, present = task.get_cached_stats()["examples"], len(corpus.split("train").dialogues)
    if cached != present:
        raise InputError(
            f"{task.cache_dir} has {cached} training dialogues, but {corpus.path} has {present}. "
            "Name the corpus that was cached, or run seqio_cache_tasks again with --overwrite."
        )
