"""When an experiment's examples come through SeqIO. Only then is TensorFlow imported."""

import logging
import os
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from d3st_jax.data.batches import Source
from d3st_jax.data.task_table import Task, task_names
from d3st_jax.data.tokens import Tokenizer
from d3st_jax.data.vocabulary import EOS_ID, Vocabulary
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.errors import InputError, check_choice
from d3st_jax.experiments.experiment import TASK_MACROS, Experiment
from d3st_jax.files import plain_path
from d3st_jax.training.checksums import checksum

_PROBE = "I'd like a table for 2 at 6:30 pm, in the Old Town."

_log = logging.getLogger(__name__)


def import_seqio() -> ModuleType:
    """Gives SeqIO, with our tasks registered."""
    # TensorFlow reports a missing GPU as an error. JAX sets this variable to 1 if the user has not.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") == "1":
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    try:
        import d3st_jax.tasks  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"Caches, TFDS and T5X need SeqIO, which cannot be imported ({error}). "
            "Install d3st-jax with its seqio extra."
        ) from None
    import seqio
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")  # It would take the memory that JAX needs.
    return seqio


def set_folders(cache_dirs: Sequence[str], tfds_data_dir: str | None) -> None:
    """Tells SeqIO where caches and TFDS's datasets are, if the flags name any."""
    if cache_dirs:
        folders = [plain_path(Path(folder).expanduser()) for folder in cache_dirs]
        import_seqio().add_global_cache_dirs(list(map(str, folders)))
    if tfds_data_dir:
        import_seqio().set_tfds_data_dir_override(str(Path(tfds_data_dir).expanduser()))


def is_foreign(experiment: Experiment) -> bool:
    """Says whether the task or mixture is one that a user's module registered with SeqIO."""
    if experiment.task_name in task_names() or "seqio" not in sys.modules:
        return False
    seqio = import_seqio()
    known = [*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()]
    check_choice("task", experiment.task_name, known)
    return True


def is_needed(experiment: Experiment) -> bool:
    """Says whether the built-in engine must train through SeqIO."""
    if experiment["USE_CACHED_TASKS"] or is_foreign(experiment):
        return True
    if "seqio" not in sys.modules:
        return False
    from d3st_jax.tasks.sources import tfds_data_dir

    return tfds_data_dir() is not None


def own_tasks(experiment: Experiment) -> tuple[Task, ...]:
    """Gives the experiment's tasks that are in our table, which a user's mixture may lack."""
    if not is_foreign(experiment):
        return experiment.tasks()
    seqio = import_seqio()
    parts = seqio.get_subtasks(seqio.get_mixture_or_task(experiment.task_name))
    names = [part.name for part in parts if part.name in task_names()]
    for field in experiment.task_settings():
        if not names and field not in ("seed", "data_dir"):
            raise InputError(
                f"{experiment.task_name} has none of our tasks, so it cannot honour "
                f"{TASK_MACROS[field]}. Remove it."
            )
    return tuple(experiment.replace(MIXTURE_OR_TASK_NAME=name).tasks()[0] for name in names)


def open_provider(
    experiment: Experiment, vocabulary: Vocabulary, corpora: Sequence[Corpus] = ()
) -> Any:
    """Gives the SeqIO task or mixture, with our tasks set as the macros say.

    Args:
        corpora: Those of `own_tasks`, so that nothing is read twice.
    """
    seqio = import_seqio()
    from d3st_jax import tasks

    tasks.configure(
        vocabulary=vocabulary,
        drop_overlong=experiment["DROP_OVERLONG"],
        sample_seed=experiment["SAMPLE_SEED"],
        corpora=corpora,
        **experiment.task_settings(),
    )
    provider = seqio.get_mixture_or_task(experiment.task_name)
    if not provider.output_features.keys() >= {"inputs", "targets"}:
        raise InputError(f"{provider.name} lacks inputs or targets. Use a task with both.")
    for name in ("inputs", "targets"):
        theirs = provider.output_features[name].vocabulary
        if theirs.eos_id != EOS_ID or list(theirs.encode(_PROBE)) != vocabulary.encode(_PROBE):
            raise InputError(
                f"The {name} of {provider.name} are in another vocabulary than the model's. "
                "Give the task d3st_jax.tasks.OUTPUT_FEATURES, or start from another model."
            )
    return provider


def check_training_data(experiment: Experiment, provider: Any) -> None:
    """Refuses a task without a train split, and a cache that is absent or of other dialogues."""
    seqio = import_seqio()
    from d3st_jax import tasks

    if "train" not in provider.splits:
        raise InputError(f"{provider.name} has no train split. Add one, or use another task.")
    cached = experiment["USE_CACHED_TASKS"]
    for task in seqio.get_subtasks(provider):
        if not cached and task.requires_caching:
            raise InputError(f"{task.name} can only be read from a cache. Set USE_CACHED_TASKS.")
        if cached and not task.supports_caching:
            _log.warning("%s cannot be cached, so it is read from its source.", task.name)
        elif cached and not task.cache_dir:
            raise InputError(
                f"USE_CACHED_TASKS is set, but there is no cache of {task.name} in "
                f"{seqio.get_global_cache_dirs()}. Make one with seqio_cache_tasks, and name its "
                "folder with --seqio_additional_cache_dirs."
            )
        elif cached and task.name in task_names():
            tasks.check_cache(task)


def file_digests(experiment: Experiment) -> dict[str, str]:
    """Gives digests of the local files that SeqIO reads: caches, and another project's sources."""
    if not is_needed(experiment):
        return {}
    seqio, digests = import_seqio(), {}
    for task in seqio.get_subtasks(seqio.get_mixture_or_task(experiment.task_name)):
        is_ours = task.name in task_names()
        validates = not is_ours and experiment["EVALUATOR_NUM_EXAMPLES"] != 0
        validates = validates and experiment.engine == "t5x"
        for split in {"train", "validation" if validates else "train"} & set(task.splits):
            paths: list[Path] = []
            if experiment["USE_CACHED_TASKS"] and task.supports_caching:
                paths = sorted(Path(task.cache_dir).glob(f"{split}.tfrecord*"))
            elif not is_ours and isinstance(task.source, seqio.FileDataSource):
                paths = sorted(map(Path, task.source.list_shards(split)))
            if sums := [checksum(path) for path in paths if path.is_file()]:
                digests[f"{task.name} {split} files"] = f"{zlib.crc32(str(sums).encode()):08x}"
    return digests


def training_source(
    experiment: Experiment, corpora: Sequence[Corpus], tokenizer: Tokenizer
) -> Source:
    """Gives the built-in engine the task's examples as SeqIO writes them."""
    provider = open_provider(experiment, tokenizer.vocabulary, corpora)
    check_training_data(experiment, provider)
    from d3st_jax.tasks.adapter import SeqioSource

    return SeqioSource(
        provider,
        tokenizer.lengths,
        seed=experiment["RANDOM_SEED"],
        use_cached=experiment["USE_CACHED_TASKS"],
    )
