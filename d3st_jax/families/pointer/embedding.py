"""The frozen embedding, which stays on the host, and what it makes of each kind of position.

Shapes: V vocabulary, D width, N dialogue tokens, Q queries.
"""

import dataclasses

import numpy as np

from d3st_jax.families.pointer.items import Role, Sheet
from d3st_jax.families.pointer.sight import Queries
from d3st_jax.families.pointer.text import Tokenizer


@dataclasses.dataclass(frozen=True)
class Embedding:
    """A tokenizer, and its tokens' vectors [V, D]."""

    tokenizer: Tokenizer
    table: np.ndarray

    def dialogue(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gives dialogue tokens' vectors [N, D] and roles [N]."""
        return self.table[tokens["id"]], tokens["is_user"].astype(np.int32)

    def phrases(self, sheet: Sheet) -> tuple[np.ndarray, np.ndarray]:
        """Gives a sheet's vectors [M, D] and roles [M]."""
        return self.table[sheet.ids], np.full(len(sheet.ids), Role.PHRASE, np.int32)

    def queries(self, queries: Queries, sheet: Sheet) -> tuple[np.ndarray, np.ndarray]:
        """Gives vectors [Q, D] and roles [Q].

        A query is T5's first sentinel, which stands for a gap, plus the mean of its phrase.
        """
        gap = self.table[self.tokenizer.vocabulary.sentinel_id]
        vectors, own = np.tile(gap, (len(queries.roles), 1)), queries.own(sheet)
        for number in set(own.tolist()):
            vectors[own == number] += self.table[sheet.words(number)].mean(axis=0)
        return vectors, queries.roles
