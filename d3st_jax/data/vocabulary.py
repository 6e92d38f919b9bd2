"""A SentencePiece vocabulary in which each marker is one token."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import sentencepiece
from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from d3st_jax.errors import InputError
from d3st_jax.prompts.text import MARKERS

PAD_ID = 0
EOS_ID = 1
UNKNOWN = "⁇"
VOCABULARY_FILE = "spiece.model"

_WORD_START = "▁"
_SENTINELS = 100


class Vocabulary:
    """T5's pieces, then its 100 sentinels, then the markers: ids 32100 to 32104 for T5's own.

    A marker's piece includes the space before it, which would otherwise be a token by itself.

    Attributes:
        proto: The SentencePiece model, markers included.
        added_markers: The ids of markers that the given model lacked, so that no weights that came
            with it know them.
    """

    def __init__(self, proto: bytes) -> None:
        model = ModelProto.FromString(proto)
        known = {entry.piece for entry in model.pieces}
        self.added_markers: dict[str, int] = {}
        if not any("<extra_id_0>" in piece for piece in known):
            for number in reversed(range(_SENTINELS)):  # Control pieces, which no text matches.
                model.pieces.add(piece=f"<extra_id_{number}>", type=model.SentencePiece.CONTROL)
        for marker in MARKERS:
            if _WORD_START + marker not in known:
                self.added_markers[marker] = len(model.pieces)
                model.pieces.add(piece=_WORD_START + marker, type=model.SentencePiece.USER_DEFINED)
        model.trainer_spec.unk_surface = UNKNOWN  # By default it has spaces, which split a word.
        self.proto: bytes = model.SerializeToString()
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=self.proto)

    @classmethod
    def read(cls, path: Path) -> "Vocabulary":
        """Reads a SentencePiece model file, with or without the markers."""
        remedy = f"Name the {VOCABULARY_FILE} of a T5 model."
        try:
            vocabulary = cls(path.read_bytes())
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
