"""Finds a T5 model by its name or folder."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from pathlib import Path

import jax

from d3st_jax.data.tokenizer_files import TOKENIZER_FILE, read_added_tokens
from d3st_jax.data.vocabulary import VOCABULARY_FILE, Vocabulary
from d3st_jax.errors import InputError
from d3st_jax.families.card import ModelCard, best_checkpoint, find_card, homes
from d3st_jax.families.protocol import Params
from d3st_jax.families.registry import families
from d3st_jax.families.t5 import huggingface
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.network import param_shapes, random_params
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


def _vocabulary_file(folder: Path) -> Path | None:
    paths = (folder / VOCABULARY_FILE, folder / TOKENIZER_FILE)
    return next((path for path in paths if path.exists()), None)


def open_vocabulary(name: str | Path, added: Mapping[int, str] | None = None) -> Vocabulary:
    """Reads a vocabulary's file, or the one in a folder or hub model, and adds the markers.

    Args:
        added: Tokens that the model has beyond those of the vocabulary's own folder.
    """
    path = _locate(name, weights=False)
    if path.is_dir():
        path = _vocabulary_file(path) or path / VOCABULARY_FILE
    own = read_added_tokens(path.parent) if path == _vocabulary_file(path.parent) else {}
    return Vocabulary.read(path, own | {**(added or {})})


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
        title = families()[card.network].title if card.network in families() else card.network
        raise InputError(
            f"{named} is a {title} model, but a T5 is needed here. Decode it with its "
            f"run's config.gin, or with NETWORK = {card.network!r}."
        )
    if t5x_format.is_checkpoint(folder):
        weights = T5Weights(**vars(t5x_format.read_weights(folder)))
    elif any((folder / file).exists() for file in ("config.json", "adapter_config.json")):
        weights = huggingface.read_weights(folder)
    else:
        raise InputError(
            f"{named} holds no model: no checkpoint_N, no T5X weights and no config.json. "
            "Check the path, or train first."
        )
    if unused := weights.shapes.keys() - t5x_format.flatten(param_shapes(weights.config())).keys():
        raise InputError(
            f"{folder} is not a T5 v1.1 model: {len(unused)} tensor(s) would go unused, starting "
            f"with {min(unused)}. Use one such as google/t5-v1_1-base or google/flan-t5-small."
        )
    home = next(filter(_vocabulary_file, homes(folder)), vocabulary)
    if home is None:
        raise InputError(
            f"{folder} has no {VOCABULARY_FILE}. Put it there, or set VOCABULARY_PATH to it or to "
            "a hub model that shares it, such as google/flan-t5-small."
        )
    tokens = open_vocabulary(home, None if home == folder else read_added_tokens(folder))
    weights = weights.with_markers(tokens)
    return T5Model(config=weights.config(), vocabulary=tokens, weights=weights, card=card)
