"""The examples that an experiment validates on or decodes, on either engine."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jax

from d3st_jax.data.examples import Examples, decoding_examples
from d3st_jax.data.task_table import Task
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.engines.seqio import route
from d3st_jax.errors import InputError
from d3st_jax.experiments.experiment import DECODING_FILE, Experiment
from d3st_jax.experiments.gin_files import Import
from d3st_jax.experiments.modules import is_users
from d3st_jax.families.card import CONFIG_FILE, best_checkpoint
from d3st_jax.files import check_free, check_output, locked, replacing
from d3st_jax.scoring.results import ORIGINAL

PREDICTIONS_FILE = "predictions.jsonl"
SCORES_FILE = "scores.json"


def dev_examples(
    experiment: Experiment, tasks: Sequence[Task], corpora: Sequence[Corpus]
) -> list[Examples]:
    """Gives what training validates on, for each task that has a dev split."""
    limit = experiment["EVALUATOR_NUM_EXAMPLES"]
    return [
        decoding_examples(
            task,
            "dev",
            limit=limit,
            sample_seed=experiment["SAMPLE_SEED"],
            whole_dialogues=False,
            validation=True,
            corpus=corpus,
        )
        for task, corpus in zip(tasks, corpora, strict=True)
        if limit != 0 and "dev" in corpus.splits()
    ]


def mean_figures(summaries: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Gives a mixture's figures: the mean of those that all its tasks have."""
    shared = [name for name in summaries[0] if all(name in summary for summary in summaries)]
    return {name: sum(s[name] for s in summaries) / len(summaries) for name in shared}


@contextlib.contextmanager
def holding(
    experiment: Experiment, folder: Path, names: Sequence[str], part: str = ""
) -> Iterator[None]:
    """Locks a folder for a decoding, unless it has one of the files to be written already."""
    check_output(folder / DECODING_FILE, experiment.files)
    if experiment.engine == "t5x":  # Its scripts leave a config of their own.
        check_output(folder / CONFIG_FILE, experiment.files)
    with locked(folder, part) if jax.process_index() == 0 else contextlib.nullcontext():
        for name in names:
            check_free(folder / name)
        yield


class Inference:
    """The examples that an experiment is to decode, under each schema variant.

    Attributes:
        experiment: With CHECKPOINT_PATH and DATA_DIR as they hold from any working folder.
    """

    def __init__(self, experiment: Experiment, *, every_variant: bool) -> None:
        if route.is_foreign(experiment):
            raise InputError(
                f"The built-in engine trains on {experiment.task_name}, but decodes only our own "
                "tasks. Name one of those, or use --engine=t5x."
            )
        task, *others = experiment.tasks()
        if others:
            names = " or ".join(each.name for each in (task, *others))
            raise InputError(
                f"Decode a mixture one task at a time: set MIXTURE_OR_TASK_NAME to {names}."
            )
        self.split, self.corpus = experiment["SPLIT"], task.open_corpus()
        variants = experiment["SCHEMA_VARIANTS"]
        if not variants:
            variants = [ORIGINAL, *(self.corpus.variants(self.split) if every_variant else ())]
        self.examples = {
            name: decoding_examples(
                task,
                self.split,
                variant=None if name == ORIGINAL else name,
                limit=experiment["EVALUATOR_NUM_EXAMPLES"],
                sample_seed=experiment["SAMPLE_SEED"],
                corpus=self.corpus,
            )
            for name in ([variants] if isinstance(variants, str) else variants)
        }
        model = Path(name := experiment.get("CHECKPOINT_PATH", str)).expanduser()
        model = best_checkpoint(model) or model  # Now, since its run may still be training.
        self.experiment = experiment.replace(
            DATA_DIR=str(self.corpus.path.resolve()),
            CHECKPOINT_PATH=str(model.resolve()) if model.exists() else name,
        )

    def save_settings(self, folder: Path) -> None:
        """Records what was decoded and how."""
        statements = self.experiment.statements
        imports = tuple(s for s in statements if isinstance(s, Import) and is_users(s.module))
        if jax.process_index() == 0:
            with replacing(folder / DECODING_FILE) as file:
                file.write(
                    dataclasses.replace(self.experiment, statements=imports).as_gin().encode()
                )
