"""A SentencePiece vocabulary in which each marker is one token."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import sentencepiece
from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from d3st_jax.data.tokenizer_files import as_sentencepiece
from d3st_jax.errors import InputError
from d3st_jax.prompts.text import MARKERS

PAD_ID = 0
EOS_ID = 1
UNKNOWN = "⁇"
VOCABULARY_FILE = "spiece.model"

_WORD_START = "▁"
_SENTINELS = 100
_MOST_UNNAMED_IDS = 2**16


class Vocabulary:
    """T5's pieces, then its 100 sentinels, then the markers: ids 32100 to 32104 for T5's own.

    A marker's piece includes the space before it, which would otherwise be a token by itself.
    Tokens that were `added` in transformers keep their ids, and any missing markers follow them.

    Attributes:
        proto: The SentencePiece model, markers included.
        added_markers: The ids of markers that the given model lacked, so that no weights that came
            with it know them.
    """

    def __init__(self, proto: bytes, added: Mapping[int, str] | None = None) -> None:
        model = ModelProto.FromString(proto)
        if not model.HasField("normalizer_spec"):  # It comes last, and the rest parses without it.
            raise DecodeError("it is cut off, or no SentencePiece model")
        _extend(model, added or {})
        known = {entry.piece for entry in model.pieces}
        self.added_markers: dict[str, int] = {}
        for marker in MARKERS:
            if _WORD_START + marker not in known:
                self.added_markers[marker] = len(model.pieces)
                model.pieces.add(piece=_WORD_START + marker, type=model.SentencePiece.USER_DEFINED)
        model.trainer_spec.unk_surface = UNKNOWN  # By default it has spaces, which split a word.
        self.proto: bytes = model.SerializeToString()
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=self.proto)

    @classmethod
    def read(cls, path: Path, added: Mapping[int, str] | None = None) -> "Vocabulary":
        """Reads a SentencePiece model or a tokenizer.json, with or without the markers."""
        remedy = f"Name the {VOCABULARY_FILE} of a T5 model."
        try:
            proto = as_sentencepiece(path) if path.suffix == ".json" else path.read_bytes()
            vocabulary = cls(proto, added)
        except (OSError, DecodeError, RuntimeError) as error:
            raise InputError(f"Cannot read the vocabulary {path}: {error}. {remedy}") from None
        if (vocabulary._processor.pad_id(), vocabulary._processor.eos_id()) != (PAD_ID, EOS_ID):
            raise InputError(f"{path} does not have padding at id 0 and </s> at 1. {remedy}")
        return vocabulary

    def save(self, folder: Path) -> None:
        """Writes the vocabulary into a model's folder."""
        (folder / VOCABULARY_FILE).write_bytes(self.proto)

    def __len__(self) -> int:
        return self._processor.get_piece_size()

    def encode(self, text: str) -> list[int]:
        """Gives the text's tokens, without `</s>`."""
        return self._processor.encode(text)

    def locate(self, text: str) -> list[tuple[int, int, int]]:
        """Gives each token with the start and exclusive end of its characters in the text."""
        found = self._processor.encode(text, out_type="offset_mapping")
        return [(token, *at) for token, at in zip(found["ids"], found["offsets"], strict=True)]

    @property
    def unknown_id(self) -> int:
        """The token for characters that no piece has."""
        return self._processor.unk_id()

    @property
    def sentinel_id(self) -> int:
        """The token `<extra_id_0>`, which stood for the first gap in T5's pre-training."""
        ids = map(self._processor.piece_to_id, ("<extra_id_0>", f"{_WORD_START}<extra_id_0>"))
        return next((token for token in ids if token != self.unknown_id), self.unknown_id)

    def decode(self, tokens: Iterable[int]) -> str:
        """Gives the text up to `</s>`. The embedding's spare rows stand for nothing."""
        size = len(self)
        before_end = itertools.takewhile(lambda token: token != EOS_ID, map(int, tokens))
        return self._processor.decode([token for token in before_end if token < size])

    def spell(self, token: int) -> str:
        """Gives the characters that a token adds to a text, with its leading space if any."""
        if token >= len(self) or self._processor.is_control(token):
            return ""
        if self._processor.is_unknown(token):
            return UNKNOWN
        return self._processor.id_to_piece(token).replace(_WORD_START, " ")


def _extend(model: Any, added: Mapping[int, str]) -> None:
    """Gives a model the sentinels and the added tokens that transformers keeps outside it."""
    size, known = len(model.pieces), {entry.piece for entry in model.pieces}
    tokens = {number: text for number, text in added.items() if number >= size}
    has_room = not any(size <= number < size + _SENTINELS for number in tokens)
    is_complete = _WORD_START + MARKERS[0] in known or any("<extra_id_0>" in p for p in known)
    if has_room and not is_complete:
        tokens |= {size + i: f"<extra_id_{_SENTINELS - 1 - i}>" for i in range(_SENTINELS)}
    if (last := max(tokens, default=0)) > size + len(tokens) + _MOST_UNNAMED_IDS:
        raise DecodeError(f"its added token {tokens[last]!r} has the id {last}, far past the rest")
    for number in range(size, last + 1):
        text = tokens.get(number, "").replace(" ", _WORD_START)
        # A word takes in the space before it, as a marker does. A character may stand anywhere.
        spellings = [text] if len(text) < 2 else [_WORD_START + text.lstrip(_WORD_START), text]
        piece = next((piece for piece in spellings if piece and piece not in known), None)
        if text.startswith("<extra_id_") and text not in known:  # No text matches a control piece.
            piece, kind = text, model.SentencePiece.CONTROL
        elif piece is None:
            piece, kind = f"<unnamed_id_{number}>", model.SentencePiece.CONTROL
        else:
            kind = model.SentencePiece.USER_DEFINED
        known.add(piece)
        model.pieces.add(piece=piece, type=kind)
