"""What was encoded once and is kept: a conversation's window, and schemas' phrases.

Shapes: L layers, H heads, K positions, E head width, F features, P phrases.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from d3st_jax.families.pointer.items import Phrase, Sheet
from d3st_jax.families.pointer.text import TOKEN, joined


@dataclasses.dataclass(frozen=True)
class Encoded:
    """The network's work on some positions.

    Attributes:
        features: [K, F].
        attended: [L, 2, H, K, E], each layer's keys and values.
    """

    features: np.ndarray
    attended: np.ndarray

    def __len__(self) -> int:
        return len(self.features)

    def part(self, where: slice | np.ndarray) -> "Encoded":
        """Takes some of the positions."""
        return Encoded(self.features[where], self.attended[:, :, :, where])


class Network(Protocol):
    """The one thing that needs JAX, or another runtime."""

    def blank(self, size: int) -> Encoded:
        """Makes room for the work on `size` positions, filled with zeros."""

    def __call__(
        self, embedded: np.ndarray, roles: np.ndarray, codes: np.ndarray, kept: Sequence[Encoded]
    ) -> Encoded:
        """Encodes T new positions. `codes` are theirs for all that is kept, then for each other."""


def _put(into: Encoded, start: int, new: Encoded) -> None:
    into.features[start : start + len(new)] = new.features
    into.attended[:, :, :, start : start + len(new)] = new.attended


@dataclasses.dataclass
class _Room:
    encoded: Encoded
    filled: int


@dataclasses.dataclass(frozen=True)
class Window:
    """The tokens that a conversation's next exchange may see, and their encoding.

    A longer window shares its room with the one that it grew from, so that a turn copies only its
    own tokens. The older one stays whole, since it never looks past its own tokens.
    """

    tokens: np.ndarray
    _room: _Room

    @classmethod
    def empty(cls, network: Network, size: int) -> "Window":
        """Gives the window before the first turn, with room for `size` tokens."""
        return cls(np.zeros(0, TOKEN), _Room(network.blank(size), 0))

    @property
    def encoded(self) -> Encoded:
        """The tokens' encoding, and then the spare room, which holds anything."""
        return self._room.encoded

    def extended(
        self, tokens: np.ndarray, new: Encoded, network: Network, sizes: Sequence[int], least: int
    ) -> "Window":
        """Adds tokens. To fit one of the `sizes`, it may forget all but the newest `least`."""
        old, room = self.tokens, self._room
        if room.filled != len(old) or len(old) + len(tokens) > len(room.encoded):
            tokens, new = tokens[-least:], new.part(slice(-least, None))
            count = min(len(old), least - len(tokens))
            size = next(size for size in sizes if size >= count + len(tokens))
            where = slice(len(old) - count, len(old))
            old, room = old[where], _Room(network.blank(size), count)
            _put(room.encoded, 0, self.encoded.part(where))
        _put(room.encoded, len(old), new)
        room.filled = len(old) + len(tokens)
        return Window(joined([old, tokens]), room)


class Bank(NamedTuple):
    """Encoded phrases, laid out for queries to read.

    Attributes:
        means: [P, F], each phrase's mean features.
    """

    sheet: Sheet
    encoded: Encoded
    means: np.ndarray

    @classmethod
    def of(cls, sheet: Sheet, encoded: Mapping[Phrase, Encoded], network: Network) -> "Bank":
        """Lays phrases that are already encoded where a sheet has them."""
        room = network.blank(len(sheet.ids))
        for phrase, start in zip(sheet.phrases, sheet.starts.tolist(), strict=True):
            _put(room, start, encoded[phrase])
        means = [encoded[phrase].features.mean(axis=0) for phrase in sheet.phrases]
        return cls(sheet, room, np.array(means))
