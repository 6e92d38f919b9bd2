"""What a saved model of any family says about itself, and a run's checkpoints."""

import re
from pathlib import Path

import msgspec

from d3st_jax import __version__
from d3st_jax.data.task_table import Task
from d3st_jax.data.tokens import Lengths
from d3st_jax.files import parse_versioned, read_text

MODEL_VERSION = 1
CARD_FILE = "d3st.json"
# In a run's folder: the settings that it may not change, and all of its settings.
RUN_FILE = "run.json"
CONFIG_FILE = "config.gin"


class Validation(msgspec.Struct, frozen=True):
    """The joint goal accuracy on the dev split after a step."""

    step: int
    joint_goal_accuracy: float


class ModelCard(msgspec.Struct, frozen=True, kw_only=True):
    """What a saved model knows beside its weights and vocabulary.

    Attributes:
        network: Its family's name.
        prompts: The format that it was trained on, or None for another project's task.
        decode_prompts: The format that it is to be decoded with.
        task: The task or mixture that it was trained on.
        idle_examples: The task's setting. Above 0, an empty output means that the turn is not
            about the service.
        validations: Its run's validations up to its step.
    """

    model_version: int = MODEL_VERSION
    written_by: str = f"d3st-jax {__version__}"
    network: str = "t5"
    task: str | None = None
    prompts: str | None = None
    decode_prompts: str | None = None
    accumulate_slots: bool = False
    domain_prefix: bool = True
    idle_examples: float = 0.0
    lengths: Lengths = Lengths()
    step: int = 0
    validations: tuple[Validation, ...] = ()

    @classmethod
    def of(cls, name: str, task: Task | None, lengths: Lengths, network: str = "t5") -> "ModelCard":
        """Describes a model that is about to be trained."""
        if task is None:
            return cls(network=network, task=name, lengths=lengths)
        return cls(
            network=network,
            task=name,
            prompts=task.prompts,
            decode_prompts=task.decoding_format,
            accumulate_slots=task.accumulate_slots,
            domain_prefix=task.domain_prefix,
            idle_examples=task.idle_examples,
            lengths=lengths,
        )

    @property
    def best_step(self) -> int:
        """The step of the first best validation, or its own if there was none."""
        best = max(self.validations, key=lambda v: v.joint_goal_accuracy, default=None)
        return best.step if best else self.step


def read_card(folder: Path) -> ModelCard:
    """Reads a saved model's card."""
    path = folder / CARD_FILE
    return parse_versioned(read_text(path), ModelCard, str(path), "model_version", MODEL_VERSION)


def checkpoints(run: Path) -> dict[int, Path]:
    """Gives a run folder's whole checkpoints by step, oldest first."""
    found = (re.fullmatch(r"checkpoint_(\d+)", path.name) for path in run.glob("checkpoint_*"))
    return dict(sorted((int(match[1]), run / match[0]) for match in found if match))


def best_checkpoint(run: Path) -> Path | None:
    """Gives a run's best checkpoint, or None for a folder that has none."""
    if not (by_step := checkpoints(run)):
        return None
    latest = by_step[max(by_step)]
    if not (latest / CARD_FILE).exists():
        return latest
    return by_step.get(read_card(latest).best_step, latest)


def find_card(model: str | Path) -> ModelCard | None:
    """Reads the card of a saved model or a run's best. Other people's models have none."""
    named = Path(model).expanduser()
    folder = best_checkpoint(named) or named
    return next((read_card(home) for home in homes(folder) if (home / CARD_FILE).exists()), None)


def homes(folder: Path) -> list[Path]:
    """Says where a model's card and vocabulary may be. T5X keeps them beside its checkpoints."""
    return [folder, folder.parent] if folder.name.startswith("checkpoint_") else [folder]
