"""What a saved model of any family says about itself, and a run's checkpoints."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import safetensors

from d3st_jax import __version__
from d3st_jax.data.task_table import Task
from d3st_jax.data.tokens import Lengths
from d3st_jax.errors import InputError
from d3st_jax.files import parse_json, parse_versioned, read_text

MODEL_VERSION = 1
RUN_VERSION = 1
CARD_FILE = "d3st.json"
# In a run's folder: the settings that it may not change, and all of its settings.
RUN_FILE = "run.json"
CONFIG_FILE = "config.gin"
METRICS_FILE = "metrics.jsonl"

# Every release has written these, so a card without one is damaged and its default is no answer.
_CARD_KEYS = (
    *("network", "task", "prompts", "decode_prompts", "accumulate_slots", "domain_prefix"),
    *("idle_examples", "lengths", "step", "validations"),
)


class RunRecord(msgspec.Struct, frozen=True):
    """What a run's folder knows of itself. Release 0.1.0 wrote only the first two.

    Attributes:
        experiment: The settings that a resumed run may not change.
        data: A digest of each part of what it trains and validates on.
        macros: Those that its config.gin sets.
        saved_step: The step of the last checkpoint that it completed.
    """

    run_version: int
    experiment: dict[str, Any]
    data: dict[str, str] | None = None
    macros: tuple[str, ...] = ()
    saved_step: int = 0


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
    text = read_text(path := folder / CARD_FILE)
    card = parse_versioned(text, ModelCard, str(path), "model_version", MODEL_VERSION)
    stored = parse_json(text, dict[str, Any], str(path))
    missing = [key for key in _CARD_KEYS if key not in stored]
    if missing := missing or [key for key in ("inputs", "targets") if key not in stored["lengths"]]:
        raise InputError(f"{path} is damaged: it has no {missing[0]}. Copy it again.")
    return card


def read_run(run: Path) -> RunRecord:
    """Reads a run's record."""
    path = run / RUN_FILE
    return parse_versioned(read_text(path), RunRecord, str(path), "run_version", RUN_VERSION)


def is_run(folder: Path) -> bool:
    """Says whether a folder was trained in here, even if it has lost one of its files."""
    has_others = all((folder / name).exists() for name in (CONFIG_FILE, METRICS_FILE))
    return has_others or (folder / RUN_FILE).exists()


def checkpoints(run: Path) -> dict[int, Path]:
    """Gives a run folder's whole checkpoints by step, oldest first."""
    found = (re.fullmatch(r"checkpoint_(\d+)", path.name) for path in run.glob("checkpoint_*"))
    return dict(sorted((int(match[1]), run / match[0]) for match in found if match))


def latest_card(run: Path) -> ModelCard | None:
    """Reads the card that tells a run's history, and refuses checkpoints that belie it."""
    by_step = checkpoints(run)
    described = [step for step, folder in by_step.items() if (folder / CARD_FILE).exists()]
    if not is_run(run):  # An export, or T5X's own folder, need not have what a run has.
        return read_card(by_step[max(by_step)]) if by_step and max(by_step) in described else None
    # On T5X a checkpoint gets its card only once it is validated. Until then the run's own serves.
    if not (steps := described if (run / CARD_FILE).exists() else list(by_step)):
        return None
    card = read_card(latest := by_step[steps[-1]])
    if card.step != steps[-1]:
        raise InputError(
            f"{latest} holds step {card.step}. Rename it checkpoint_{card.step}, or move it away."
        )
    if card.validations and card.best_step not in by_step:
        raise InputError(
            f"{run / f'checkpoint_{card.best_step}'}, the run's best checkpoint, is missing. Put "
            f"it back, or name {latest} itself as the model to use or to start a new run from."
        )
    return card


def best_checkpoint(run: Path) -> Path | None:
    """Gives a run's best checkpoint, or None for a folder that has none."""
    if not (by_step := checkpoints(run)):
        return None
    card, latest = latest_card(run), by_step[max(by_step)]
    return by_step.get(card.best_step, latest) if card and card.validations else latest


def packed_file(model: str | Path) -> Path | None:
    """Finds a model that is one safetensors file: the user's, or a family's own by its name."""
    if (path := Path(model).expanduser()).exists():
        return path if path.is_file() and path.suffix == ".safetensors" else None
    bundled = Path(__file__).parent.glob("*/*.safetensors")
    return next((file for file in bundled if file.stem == str(model)), None)


def read_entry(packed: Path, name: str) -> str:
    """Reads one of the JSON files that such a model holds in its header."""
    try:
        with safetensors.safe_open(packed, "numpy") as file:
            entries = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise InputError(f"{packed} is damaged ({error}). Copy it again.") from None
    if name not in entries:
        raise InputError(f"{packed} holds weights, but is not a whole model. Name its folder.")
    return entries[name]


def find_card(model: str | Path) -> ModelCard | None:
    """Reads the card of a saved model or a run's best. Other people's models have none."""
    if packed := packed_file(model):
        text = read_entry(packed, CARD_FILE)
        return parse_versioned(text, ModelCard, str(packed), "model_version", MODEL_VERSION)
    named = Path(model).expanduser()
    folder = best_checkpoint(named) or named
    home = next((home for home in homes(folder) if (home / CARD_FILE).exists()), None)
    was_trained_here = folder.is_dir() and any(map(is_run, homes(folder)[1:]))
    return read_card(home or folder) if home or was_trained_here else None


def model_files(model: str | Path) -> Iterator[Path]:
    """Yields what a model and its run are made of: every file there but rows of results."""
    named, *parent = homes(Path(model).expanduser())
    beside = (CARD_FILE, RUN_FILE, CONFIG_FILE, METRICS_FILE, "spiece.model")
    yield packed_file(model) or named
    yield from (home / name for home in (named, *parent) for name in beside)
    for folder in (named, *checkpoints(named).values()):
        yield from (path for path in folder.rglob("*") if path.suffix != ".jsonl")


def homes(folder: Path) -> list[Path]:
    """Says where a model's card and vocabulary may be. T5X keeps them beside its checkpoints."""
    return [folder, folder.parent] if folder.name.startswith("checkpoint_") else [folder]
