"""A saved pointer's files, apart from its weights and its card."""

from pathlib import Path

import msgspec
import safetensors.numpy

from d3st_jax.data.vocabulary import VOCABULARY_FILE, Vocabulary
from d3st_jax.errors import InputError
from d3st_jax.families.pointer.calibration import Calibration
from d3st_jax.families.pointer.embedding import Embedding
from d3st_jax.families.pointer.guesses import Thresholds
from d3st_jax.families.pointer.text import Tokenizer
from d3st_jax.families.t5.config import T5Config
from d3st_jax.files import parse_versioned, read_text, write_json

POINTER_VERSION = 1
POINTER_FILE = "pointer.json"
EMBEDDING_FILE = "embedding.safetensors"


class Description(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a pointer's weights need in order to be used.

    Attributes:
        pointer_version: Covers this layout, and also what `sight` and `heads` make of the weights.
        size: The T5's, with the encoder layers that were kept.
        window: How many tokens back it was trained to see.
    """

    pointer_version: int = POINTER_VERSION
    size: T5Config
    window: int
    lower_case: bool = False
    calibration: Calibration = Calibration()
    thresholds: Thresholds = Thresholds()


def write_own(folder: Path, description: Description, embedding: Embedding) -> None:
    """Writes the description, the vocabulary and the embedding."""
    write_json(folder / POINTER_FILE, description)
    embedding.tokenizer.vocabulary.save(folder)
    (folder / EMBEDDING_FILE).write_bytes(safetensors.numpy.save({"embedding": embedding.table}))


def read_own(folder: Path) -> tuple[Description, Embedding]:
    """Reverses `write_own`."""
    path = folder / POINTER_FILE
    text = read_text(path)
    description = parse_versioned(text, Description, str(path), "pointer_version", POINTER_VERSION)
    vocabulary, path = Vocabulary.read(folder / VOCABULARY_FILE), folder / EMBEDDING_FILE
    try:
        table = safetensors.numpy.load_file(path)["embedding"]
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Copy it again.") from None
    if len(table) < len(vocabulary) or table.shape[1:] != (description.size.emb_dim,):
        raise InputError(f"{path} is not this model's embedding. Copy the whole model again.")
    return description, Embedding(Tokenizer(vocabulary, description.lower_case), table)
