"""What the built-in engine needs of a network, and the macros that each network alone honours."""

import dataclasses
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, cast

from d3st_jax.data.batches import Source
from d3st_jax.data.examples import Example, Examples
from d3st_jax.data.task_table import Task
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.errors import InputError, check_choice
from d3st_jax.experiments.experiment import Experiment
from d3st_jax.families.t5.network import Params
from d3st_jax.prompts.rows import Row
from d3st_jax.training.loop import StartingModel
from d3st_jax.training.trainer import BaseTrainer

_OWN_MACROS = {
    "t5": (
        *("MODEL_SIZE", "VOCABULARY_PATH", "DROP_OVERLONG", "USE_CACHED_TASKS", "Z_LOSS"),
        *("WARMUP_STEPS", "DECAY_STEPS", "SCALE_BY_PARAMETER", "MIN_DIM_SIZE_TO_FACTOR"),
        *("NUM_DECODES", "DECODE_BATCH_SIZE", "CONSTRAINED", "DRAFT_LENGTH", "WITHHOLD_SERVICE"),
        *("DTYPE", "NUM_PARTITIONS", "SHARD_PARAMETERS", "NUM_MICROBATCHES", "REMATERIALIZE"),
        *("FUSED_ATTENTION", "CANDIDATE_SERVICES", "DECODE_PROMPTS"),
    ),
    "trade": (
        *("TRADE_SIZE", "HISTORY_TURNS", "LEAST_WORD_COUNT", "GLOVE_PATH", "WORD_DROPOUT"),
        *("TEACHER_FORCING", "GATE_WEIGHT", "VALUE_WEIGHT"),
    ),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training:
    """A network that is ready for the loop.

    Attributes:
        check: Refuses an example that could not be decoded.
        predict: Decodes examples with some parameters, for validation.
    """

    model: StartingModel
    trainer: BaseTrainer
    source: Source
    check: Callable[[Example], None]
    predict: Callable[[Params, Examples], Iterator[Row]]


class Network(Protocol):
    """A module that wires one network to an experiment's macros.

    Attributes:
        DEFINING_MACROS: Those of its own that a resumed run may not change.
    """

    DEFINING_MACROS: Sequence[str]

    def training(
        self, experiment: Experiment, tasks: Sequence[Task], corpora: Sequence[Corpus]
    ) -> Training:
        """Readies the network to be trained on these tasks."""

    def predictor(
        self, experiment: Experiment, task: Task, split: str
    ) -> Callable[[Examples], Iterator[Row]]:
        """Loads CHECKPOINT_PATH, and gives the function that decodes with it."""


def network_of(experiment: Experiment) -> Network:
    """Gives NETWORK's module, and refuses a setting of another network's."""
    name = experiment.get("NETWORK", str)
    check_choice("NETWORK", name, _OWN_MACROS)
    for other, macros in _OWN_MACROS.items():
        if other != name and (changed := experiment.changed(macros)):
            raise InputError(
                f"The {name} network cannot honour {changed[0]}, which is for {other}. Remove it."
            )
    return cast(Network, importlib.import_module(f"d3st_jax.cli.{name}_network"))
