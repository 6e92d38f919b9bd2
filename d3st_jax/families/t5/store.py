"""Finds a model by its name or folder, and saves one so that it is self-contained."""

import dataclasses
import functools
import re
from pathlib import Path

import jax
import msgspec

from d3st_jax import __version__
from d3st_jax.data.task_table import Task
from d3st_jax.data.tokens import Lengths
from d3st_jax.data.vocabulary import VOCABULARY_FILE, Vocabulary
from d3st_jax.errors import InputError
from d3st_jax.families.t5 import huggingface
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.network import Params, random_params
from d3st_jax.families.t5.weights import StoredWeights
from d3st_jax.families.trade.words import Words
from d3st_jax.files import read_json, write_json
from d3st_jax.training import t5x_format

MODEL_VERSION = 1
CARD_FILE = "d3st.json"


class Validation(msgspec.Struct, frozen=True):
    """The joint goal accuracy on the dev split after a step."""

    step: int
    joint_goal_accuracy: float


class ModelCard(msgspec.Struct, frozen=True, kw_only=True):
    """What a saved model knows beside its weights and vocabulary.

    Attributes:
        network: `t5` or `trade`.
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
            return cls(task=name, lengths=lengths)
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


class _Versioned(msgspec.Struct):
    model_version: int


def read_card(folder: Path) -> ModelCard:
    """Reads a saved model's card."""
    path = folder / CARD_FILE
    if (version := read_json(path, _Versioned).model_version) > MODEL_VERSION:
        raise InputError(f"{path} is of version {version}, from a later d3st-jax. Upgrade.")
    return read_json(path, ModelCard)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Model:
    """A model whose weights are not read yet.

    Attributes:
        weights: None for a network that starts from random weights.
        card: None for a model that was not trained here.
    """

    config: T5Config
    vocabulary: Vocabulary
    weights: StoredWeights | None = None
    card: ModelCard | None = None

    def load(self, shardings: Params | None = None, seed: int = 0) -> Params:
        """Gives the parameters, on the default device or already sharded."""
        if self.weights:
            return self.weights.load(self.config, shardings)
        initialise = functools.partial(random_params, self.config)
        return jax.jit(initialise, out_shardings=shardings)(jax.random.key(seed))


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


def _locate(name: str | Path, *, weights: bool = True) -> Path:
    path = Path(name).expanduser()
    if path.exists():
        return path
    if (
        isinstance(name, str)
        and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)
        and not path.parent.exists()
    ):
        return huggingface.download(name, weights=weights)
    raise InputError(
        f"There is no model at {name}. Name a run, a checkpoint, a Hugging Face folder, "
        "or a hub model such as google/flan-t5-small."
    )


def open_vocabulary(name: str | Path) -> Vocabulary:
    """Reads a SentencePiece file, or the one in a folder or hub model, and adds the markers."""
    path = _locate(name, weights=False)
    return Vocabulary.read(path / VOCABULARY_FILE if path.is_dir() else path)


def open_model(name: str | Path, vocabulary: str | Path | None = None) -> Model:
    """Opens a model without reading its weights.

    Args:
        name: A saved model, a run (for its best checkpoint), a T5X checkpoint, a Hugging Face
            folder or a hub name.
        vocabulary: Where to find one if the model has none, as T5X's checkpoints do not.
    """
    named = _locate(name)
    folder = best_checkpoint(named) or named
    # A T5X run keeps these beside its checkpoints, not in them.
    homes = [folder, folder.parent] if folder.name.startswith("checkpoint_") else [folder]
    card = next((read_card(home) for home in homes if (home / CARD_FILE).exists()), None)
    if card and card.network != "t5":
        raise InputError(
            f"{named} is a TRADE model, but a T5 is needed here. TRADE decodes with "
            "`d3st infer` or `d3st eval` and --gin_file=gin/multiwoz/trade.gin."
        )
    if t5x_format.is_checkpoint(folder):
        weights = t5x_format.read_weights(folder)
    elif (folder / "config.json").exists():
        weights = huggingface.read_weights(folder)
    else:
        raise InputError(
            f"{named} holds no model: no checkpoint_N, no T5X weights and no config.json. "
            "Check the path, or train first."
        )
    weights.config()
    home = next((home for home in homes if (home / VOCABULARY_FILE).exists()), vocabulary)
    if home is None:
        raise InputError(
            f"{folder} has no {VOCABULARY_FILE}. Put it there, or set VOCABULARY_PATH to it or to "
            "a hub model that shares it, such as google/flan-t5-small."
        )
    tokens = open_vocabulary(home)
    if tokens.added_markers:
        weights = weights.with_markers(tokens)
    return Model(config=weights.config(), vocabulary=tokens, weights=weights, card=card)


def write_model(
    folder: Path, params: Params, vocabulary: Vocabulary | Words, card: ModelCard
) -> None:
    """Fills a folder with a model, which is also a T5X checkpoint. Every process must call it."""
    t5x_format.write_weights(folder, params, card.step)
    if jax.process_index() == 0:
        vocabulary.save(folder)
        write_json(folder / CARD_FILE, card)
