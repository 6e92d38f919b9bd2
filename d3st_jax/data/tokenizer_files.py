"""Reads what transformers saves of a tokeniser beside a SentencePiece model, or in its place."""

import re
from pathlib import Path
from typing import Any

import msgspec
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from d3st_jax.errors import InputError
from d3st_jax.files import read_json

TOKENIZER_FILES = TOKENIZER_FILE, _SETTINGS, _ADDED = (
    "tokenizer.json",
    "tokenizer_config.json",
    "added_tokens.json",
)

_Piece = ModelProto.SentencePiece


class _Token(msgspec.Struct):
    content: str


class _NumberedToken(_Token):
    id: int


class _Settings(msgspec.Struct):
    added_tokens_decoder: dict[int, _Token] | None = None


class _Added(msgspec.Struct):
    added_tokens: list[_NumberedToken] = []


class _Unigram(msgspec.Struct):
    vocab: list[tuple[str, float]]
    unk_id: int
    byte_fallback: bool = False


class _Normalizer(msgspec.Struct):
    type: str = ""
    precompiled_charsmap: bytes | None = None
    normalizers: list["_Normalizer"] = []


class _Tokenizer(msgspec.Struct):
    model: _Unigram
    normalizer: _Normalizer | None = None


def read_added_tokens(folder: Path) -> dict[int, str]:
    """Gives the tokens that were added to a folder's vocabulary, by id."""
    pairs: set[tuple[int, str]] = set()
    settings = read_json(path, _Settings) if (path := folder / _SETTINGS).exists() else _Settings()
    if settings.added_tokens_decoder is not None:
        pairs |= {(i, token.content) for i, token in settings.added_tokens_decoder.items()}
    elif (
        path := folder / _ADDED
    ).exists():  # As in transformers, only if the newer list is absent.
        pairs |= {(i, content) for content, i in read_json(path, dict[str, int]).items()}
    if (path := folder / TOKENIZER_FILE).exists():
        pairs |= {(token.id, token.content) for token in read_json(path, _Added).added_tokens}
    added = dict(sorted(pairs))
    if clashes := sorted(pairs - added.items()):
        number, content = clashes[0]
        raise InputError(
            f"The tokeniser's files in {folder} give id {number} to both {content!r} and "
            f"{added[number]!r}. Save the tokeniser again, in an empty folder."
        )
    return added


def as_sentencepiece(path: Path) -> bytes:
    """Makes the SentencePiece model that a tokenizer.json stands for. Version 5 saves no other."""
    tokenizer, model = read_json(path, _Tokenizer), ModelProto()
    for number, (piece, score) in enumerate(tokenizer.model.vocab):
        model.pieces.add(piece=piece, score=score, type=_kind(tokenizer.model, number))
    model.trainer_spec.unk_id = tokenizer.model.unk_id
    model.trainer_spec.byte_fallback = tokenizer.model.byte_fallback
    model.normalizer_spec.add_dummy_prefix = True
    whole = tokenizer.normalizer
    for step in (whole.normalizers or [whole]) if whole else ():
        if step.type == "Precompiled":
            model.normalizer_spec.precompiled_charsmap = step.precompiled_charsmap or b""
        elif step.type not in ("Strip", "Replace", "Sequence"):  # These only tidy white space.
            raise InputError(
                f"{path} normalises text by {step.type}, which T5's tokeniser does not. Put the "
                "model's spiece.model beside it."
            )
    return model.SerializeToString()


def _kind(model: _Unigram, number: int) -> Any:
    """Recovers a piece's kind, which the file does not keep. Only a learnt piece has a score."""
    piece, score = model.vocab[number]
    if number == model.unk_id:
        return _Piece.UNKNOWN
    if re.fullmatch(r"<pad>|</s>|<extra_id_\d+>", piece):
        return _Piece.CONTROL
    if model.byte_fallback and re.fullmatch(r"<0x[0-9A-F]{2}>", piece):
        return _Piece.BYTE
    return _Piece.NORMAL if score else _Piece.USER_DEFINED
