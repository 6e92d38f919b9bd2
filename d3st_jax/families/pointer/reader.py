"""Prepares the network's passes, each of which encodes new exchanges and answers some queries.

Shapes: T new positions, of which N are dialogue tokens and Q queries; M phrase tokens.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from d3st_jax.dialogue.records import Turn
from d3st_jax.families.pointer import sight
from d3st_jax.families.pointer.cues import Cues
from d3st_jax.families.pointer.embedding import Embedding
from d3st_jax.families.pointer.guesses import Guess, Seen, guess
from d3st_jax.families.pointer.items import Phrase, Questions, Sheet, phrases_of
from d3st_jax.families.pointer.memory import Bank, Encoded, Network, Window
from d3st_jax.families.pointer.recent import Recent
from d3st_jax.families.pointer.saved import Description
from d3st_jax.families.pointer.sight import Asked, Queries
from d3st_jax.families.pointer.text import LONGEST_EXCHANGE, joined

# A pass's new positions are padded to one of these, or to a multiple of the last.
PASS_SIZES = (32, 48, 64, 96, 128)
# A bank is padded to this many tokens, or to a double of that.
_SMALLEST_BANK = 192
# How many tokens stay encoded, of topics and again of slots, and how many stay laid out.
_KEPT_TOKENS = 8192
_KEPT_IN_BANKS = 12288


def pass_size(count: int) -> int:
    """Gives the size that a pass with this many new positions is padded to."""
    largest = PASS_SIZES[-1]
    return next((size for size in PASS_SIZES if size >= count), -(-count // largest) * largest)


def _bank_size(count: int) -> int:
    return _SMALLEST_BANK << ((max(count, 1) - 1) // _SMALLEST_BANK).bit_length()


def _tokens(encoded: Mapping[Phrase, Encoded]) -> int:
    return sum(map(len, encoded.values()))


class Reader:
    """A network, and the schemas that it has encoded.

    Attributes:
        window: How many tokens back an exchange and its queries see.
        window_sizes: The sizes of room that a `Window` may have.
        bank: Gives the phrases for some services' topics, and for all of some services' items.
    """

    def __init__(self, network: Network, embedding: Embedding, description: Description) -> None:
        self.network, self.embedding, self.window = network, embedding, description.window
        self._thresholds = description.thresholds
        full = self.window + LONGEST_EXCHANGE
        self.window_sizes = (full // 2, full)
        self.bank = Recent(self._bank, lambda bank: len(bank.encoded), _KEPT_IN_BANKS)
        self._topic = Recent(self._encode, _tokens, _KEPT_TOKENS)
        self._items = Recent(self._encode, _tokens, _KEPT_TOKENS)

    def start(self, size: int | None = None) -> Window:
        """Gives a new conversation's window."""
        return Window.empty(self.network, size or self.window_sizes[0])

    def warm_up(self, banks: Sequence[tuple[tuple[Questions, ...], ...]], queries: int) -> None:
        """Encodes some banks, and compiles each pass over them with up to that many queries."""
        by_size = {len(bank.encoded): bank for bank in itertools.starmap(self.bank, banks)}
        sizes = {pass_size(count + 1) for count in range(LONGEST_EXCHANGE + queries)}
        for bank, room, size in itertools.product(by_size.values(), self.window_sizes, sizes):
            embedded = np.zeros((size, self.embedding.table.shape[1]), np.float32)
            codes = np.zeros((size, room + len(bank.encoded) + size), np.int16)
            kept = self.start(room).encoded, bank.encoded
            self.network(embedded, np.zeros(size, np.int32), codes, kept)

    def _encode(self, phrases: tuple[Phrase, ...]) -> Mapping[Phrase, Encoded]:
        """Encodes phrases a line at a time, so that any schema needs just one shape."""
        sheet = Sheet(phrases, self.embedding.tokenizer, width=PASS_SIZES[-1])
        embedded, roles = self.embedding.phrases(sheet)
        # Padding sees nothing, so that a runtime with any shapes can leave it out.
        codes = sight.phrase_codes(sheet) * (sheet.owners >= 0).reshape(-1, sheet.width, 1)
        cuts = [slice(n * sheet.width, (n + 1) * sheet.width) for n in range(len(codes))]
        lines = [self.network(embedded[c], roles[c], codes[n], ()) for n, c in enumerate(cuts)]
        return {
            phrase: lines[start // sheet.width].part(start % sheet.width + np.arange(length))
            for phrase, start, length in zip(phrases, sheet.starts, sheet.lengths, strict=True)
        }

    def _bank(self, topics: tuple[Questions, ...], services: tuple[Questions, ...]) -> Bank:
        encoded: dict[Phrase, Encoded] = {}
        for asked in (*topics, *services):
            encoded |= self._topic(tuple(phrases_of([asked.topic])))
        for asked in services:
            slots = [item for item in asked.items if item.phrase not in asked.topic.related]
            encoded |= self._items(tuple(phrases_of(slots)))
        width = _bank_size(sum(map(len, encoded.values())))
        sheet = Sheet(list(encoded), self.embedding.tokenizer, width=width)
        return Bank.of(sheet, encoded, self.network)

    def read(
        self,
        window: Window,
        turns: Sequence[Turn],
        exchanges: Sequence[np.ndarray],
        frames: Sequence[Asked],
        bank: Bank,
    ) -> tuple[Window, list[list[Guess]]]:
        """Adds exchanges to a window, and answers frames at them or at the window's newest."""
        new, queries = joined(exchanges), Queries(frames)
        count, size = len(new), pass_size(len(new) + len(queries.items))
        embedded = np.zeros((size, self.embedding.table.shape[1]), np.float32)
        roles = np.zeros(size, np.int32)
        asked = slice(count, count + len(queries.items))
        embedded[:count], roles[:count] = self.embedding.dialogue(new)
        tokens, sheet = joined([window.tokens, new]), bank.sheet
        phases = queries.phases(tokens, self.window)
        embedded[asked], roles[asked] = self.embedding.queries(queries, sheet, phases)
        cues = Cues.of(queries, tokens, sheet, self.embedding.echoes(tokens, sheet), self.window)
        codes = self._codes(size, window, tokens, queries, cues, sheet)
        encoded = self.network(embedded, roles, codes, (window.encoded, bank.encoded))
        said = encoded.part(slice(count))
        guesses: Iterator[Guess] = iter(())
        if frames:
            old = window.encoded.features[: len(window.tokens)]
            unknown = self.embedding.tokenizer.vocabulary.unknown_id
            seen = Seen(turns, tokens, np.concatenate([old, said.features]), self.window, unknown)
            features = encoded.features[asked]
            guesses = iter(guess(queries, features, seen, bank, cues, self._thresholds))
        if count:
            window = window.extended(new, said, self.network, self.window_sizes, self.window)
        return window, [[next(guesses) for _ in frame.items] for frame in frames]

    def _codes(
        self,
        size: int,
        window: Window,
        tokens: np.ndarray,
        queries: Queries,
        cues: Cues,
        sheet: Sheet,
    ) -> np.ndarray:
        """Gives [T, the window's room + M + T]."""
        old, room = len(window.tokens), len(window.encoded)
        count, fresh = len(tokens) - old, room + len(sheet.ids)
        used = count + len(queries.items)
        to_dialogue = np.concatenate(
            [
                sight.dialogue_codes(tokens[old:], tokens, self.window),
                queries.dialogue_codes(tokens, cues.marks, sheet, self.window),
            ]
        )
        codes = np.zeros((size, fresh + size), np.int16)
        codes[:used, :old] = to_dialogue[:, :old]
        codes[:used, fresh : fresh + count] = to_dialogue[:, old:]
        codes[count:used, room:fresh] = queries.sheet_codes(sheet)
        codes[count:used, fresh + count : fresh + used] = queries.own_codes()
        return codes
