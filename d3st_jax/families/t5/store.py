"""Finds a T5 model by its name or folder."""

import dataclasses
import functools
import re
from pathlib import Path

import jax

from d3st_jax.data.vocabulary import VOCABULARY_FILE, Vocabulary
from d3st_jax.errors import InputError
from d3st_jax.families.card import ModelCard, best_checkpoint, find_card, homes
from d3st_jax.families.protocol import Params
from d3st_jax.families.t5 import huggingface
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.network import random_params
from d3st_jax.families.t5.weights import T5Weights
from d3st_jax.training import t5x_format


@dataclasses.dataclass(frozen=True, kw_only=True)
class T5Model:
    """A model whose weights are not read yet.

    Attributes:
        weights: None for a network that starts from random weights.
        card: None for a model that was not trained here.
    """

    config: T5Config
    vocabulary: Vocabulary
    weights: T5Weights | None = None
    card: ModelCard | None = None

    def load(self, shardings: Params | None = None, seed: int = 0) -> Params:
        """Gives the parameters, on the default device or already sharded."""
        if self.weights:
            return self.weights.load(self.config, shardings)
        initialise = functools.partial(random_params, self.config)
        return jax.jit(initialise, out_shardings=shardings)(jax.random.key(seed))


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


def open_model(name: str | Path, vocabulary: str | Path | None = None) -> T5Model:
    """Opens a model without reading its weights.

    Args:
        name: A saved model, a run (for its best checkpoint), a T5X checkpoint, a Hugging Face
            folder or a hub name.
        vocabulary: Where to find one if the model has none, as T5X's checkpoints do not.
    """
    named = _locate(name)
    folder = best_checkpoint(named) or named
    if (card := find_card(folder)) and card.network != "t5":
        raise InputError(
            f"{named} is a {card.network} model, but a T5 is needed here. Decode it with its "
            f"run's config.gin, or with NETWORK = {card.network!r}."
        )
    if t5x_format.is_checkpoint(folder):
        weights = T5Weights(**vars(t5x_format.read_weights(folder)))
    elif (folder / "config.json").exists():
        weights = huggingface.read_weights(folder)
    else:
        raise InputError(
            f"{named} holds no model: no checkpoint_N, no T5X weights and no config.json. "
            "Check the path, or train first."
        )
    weights.config()
    home = next((home for home in homes(folder) if (home / VOCABULARY_FILE).exists()), vocabulary)
    if home is None:
        raise InputError(
            f"{folder} has no {VOCABULARY_FILE}. Put it there, or set VOCABULARY_PATH to it or to "
            "a hub model that shares it, such as google/flan-t5-small."
        )
    tokens = open_vocabulary(home)
    if tokens.added_markers:
        weights = weights.with_markers(tokens)
    return T5Model(config=weights.config(), vocabulary=tokens, weights=weights, card=card)
