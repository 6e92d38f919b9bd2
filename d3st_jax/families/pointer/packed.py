"""A pointer in one small file, as its difference from the T5 that it was trained from.

The T5 comes from the hub, and gives the vocabulary, the frozen embedding and the encoder's
starting weights. The difference is far smaller than those weights, so 4 bits each are enough.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

from d3st_jax.errors import InputError
from d3st_jax.families.card import CARD_FILE, ModelCard, read_entry
from d3st_jax.families.pointer.embedding import Embedding
from d3st_jax.families.pointer.saved import POINTER_FILE, POINTER_VERSION, Description
from d3st_jax.families.pointer.text import Tokenizer
from d3st_jax.families.t5.store import T5Model, open_model
from d3st_jax.families.t5.weights import EMBEDDING
from d3st_jax.files import parse_versioned, replacing
from d3st_jax.prompts.text import MARKERS
from d3st_jax.training.t5x_format import StoredWeights

PACKED_VERSION = 1
_BASE_ENTRY = "base.json"
_BASE_VARIABLE = "D3ST_POINTER_BASE"
# Each run of this many differences has a scale of its own.
_GROUP = 64
_SCALES = ":scales"


class _Base(msgspec.Struct, frozen=True, kw_only=True):
    packed_version: int = PACKED_VERSION
    name: str
    digest: str


def quantise(difference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives two of 16 levels a byte [groups, _GROUP / 2], and each group's step [groups, 1]."""
    groups = difference.reshape(-1, _GROUP)
    scales = np.abs(groups).max(axis=1, keepdims=True) / np.float32(7.5)
    levels = np.rint(groups / np.where(scales, scales, 1) + 7.5).astype(np.uint8)
    return levels[:, ::2] | levels[:, 1::2] << 4, scales


def dequantise(codes: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Reverses `quantise`, up to half a step and the shape."""
    levels = np.stack([codes & 15, codes >> 4], axis=-1).reshape(-1, _GROUP)
    return (levels - np.float32(7.5)) * scales


def _read_base(base: T5Model, names: Iterable[str]) -> tuple[dict[str, np.ndarray], str]:
    """Reads the embedding and some of a T5's weights, and gives a digest of them."""
    assert base.weights
    arrays = {
        name: np.ascontiguousarray(base.weights.read(name), np.float32)
        for name in sorted([EMBEDDING, *names])
        if name in base.weights.shapes
    }
    digest = hashlib.sha256()
    # The markers' rows are computed, so their last bits may differ between machines.
    pieces = len(base.vocabulary) - len(MARKERS)
    for name, array in arrays.items():
        digest.update((array[:pieces] if name == EMBEDDING else array).data)
    digest.update("".join(map(base.vocabulary.spell, range(pieces))).encode())
    return arrays, digest.hexdigest()


def write_packed(
    path: Path,
    card: ModelCard,
    description: Description,
    embedding: Embedding,
    weights: StoredWeights,
    base: str,
) -> None:
    """Stores a pointer that was trained from `base`, a hub name or a folder."""
    t5 = open_model(base)
    assert t5.weights
    large = [
        name
        for name, shape in weights.shapes.items()
        if name.endswith("/kernel") and name in t5.weights.shapes and np.prod(shape) % _GROUP == 0
    ]
    starts, digest = _read_base(t5, large)
    if not np.allclose(starts[EMBEDDING], embedding.table):
        raise InputError(f"{weights.origin} was not trained from {base}. Name the T5 that it was.")
    arrays = {name: np.asarray(weights.read(name), np.float32) for name in weights.shapes}
    for name in large:
        arrays[name], arrays[name + _SCALES] = quantise(arrays[name] - starts[name])
    entries = {
        CARD_FILE: card,
        POINTER_FILE: description,
        _BASE_ENTRY: _Base(name=base, digest=digest),
    }
    metadata = {name: msgspec.json.encode(entry).decode() for name, entry in entries.items()}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, metadata))


def read_packed(path: Path) -> tuple[Description, Embedding, StoredWeights]:
    """Reverses `write_packed`, and refuses any base but the one that it was given."""
    text, place = read_entry(path, _BASE_ENTRY), str(path)
    base = parse_versioned(text, _Base, place, "packed_version", PACKED_VERSION)
    text = read_entry(path, POINTER_FILE)
    description = parse_versioned(text, Description, place, "pointer_version", POINTER_VERSION)
    arrays = safetensors.numpy.load_file(path)
    large = [name for name in arrays if name + _SCALES in arrays]
    source = os.environ.get(_BASE_VARIABLE) or base.name
    remedy = (
        f"Set {_BASE_VARIABLE} to a folder with the config.json, model.safetensors and "
        f"spiece.model of {base.name}."
    )
    try:
        t5 = open_model(source)
    except InputError as error:
        raise InputError(f"{path.stem} is built on {base.name}. {error} {remedy}") from None
    starts, digest = _read_base(t5, large)
    if digest != base.digest:
        raise InputError(f"{source} is not the model that {path.stem} was trained from. {remedy}")
    for name in large:
        difference = dequantise(arrays[name], arrays.pop(name + _SCALES))
        arrays[name] = starts[name] + difference.reshape(starts[name].shape)
    shapes = {name: array.shape for name, array in arrays.items()}
    embedding = Embedding(Tokenizer(t5.vocabulary, description.lower_case), starts[EMBEDDING])
    return (
        description,
        embedding,
        StoredWeights(origin=place, shapes=shapes, read=arrays.__getitem__),
    )
