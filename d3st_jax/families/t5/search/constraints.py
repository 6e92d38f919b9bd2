"""Keeps search inside an automaton over characters, however the text is cut into tokens.

A token is allowed if its characters can be walked, claim nothing twice, and leave room to finish
within the length limit. That room is counted in characters, so it errs on the safe side.

The functions are for one row. Shapes: V vocabulary, C classes of tokens that walk alike,
L symbols in a class, A states, Y symbols, N claims.
"""

import functools
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from d3st_jax.data.vocabulary import EOS_ID, Vocabulary
from d3st_jax.dialogue.records import DONTCARE
from d3st_jax.prompts.automaton import END, FINISH, NO_CLAIM, OTHER, START, SYMBOLS, Automaton

_SYMBOL_IDS = {symbol: number for number, symbol in enumerate(SYMBOLS)}
# Two symbols of our own: one that fills a short token up, and one that no state accepts.
_SKIP, _FORBIDDEN = len(SYMBOLS), len(SYMBOLS) + 1
_FAR = 30000
# Tables are padded to these sizes, which hold MultiWOZ, so that schemas share compiled programs.
_LEAST_STATES, _LEAST_CLAIMS = 512, 80


class Spelling(NamedTuple):
    """Each token's class [V], each class's symbols [C, L], and the most tokens in an output."""

    classes: jax.Array
    symbols: jax.Array
    limit: jax.Array


class Rules(NamedTuple):
    """An automaton as tables. Its last state is a dead end.

    Attributes:
        following: [A, Y], the next state.
        claims: [A, Y], the claim made on the way.
        distance: [A, N], the fewest symbols to the finish when making only that claim, or none.
    """

    following: jax.Array
    claims: jax.Array
    distance: jax.Array


class Position(NamedTuple):
    """Where a row is in its automaton, and which claims [N] it has made."""

    state: jax.Array
    claimed: jax.Array


def _symbols(text: str) -> tuple[int, ...]:
    if text.strip() in SYMBOLS and text.startswith(" ["):
        return (_SYMBOL_IDS[text.strip()],)
    # The rest are control tokens, other markers, and what the parser would read as syntax.
    if not text or re.search(r"\[\w+\]|<|[^\D0-9]|[^\S ]|. ", text):
        return (_FORBIDDEN,)
    # A word that can be no label and no part of `dontcare` can only be free text. A token has no
    # space after its start, so from there on it stays free text, whatever follows.
    text = re.sub("[a-z]{3,}", lambda word: word[0] if word[0] in DONTCARE else "?", text)
    syntax = re.sub(r"[^0-9a-z =|].*", "?", re.sub(r"(\d{4})\d+", r"\1", text))
    return tuple(_SYMBOL_IDS.get(character, _SYMBOL_IDS[OTHER]) for character in syntax)


@functools.lru_cache(maxsize=4)
def spelling_of(vocabulary: Vocabulary, size: int, limit: int) -> Spelling:
    """Spells each of a network's `size` tokens in the automaton's symbols."""
    spelt = [_symbols(vocabulary.spell(token)) for token in range(size)]
    spelt[EOS_ID] = (_SYMBOL_IDS[END],)
    longest = max(map(len, spelt))
    table = np.array([symbols + (_SKIP,) * (longest - len(symbols)) for symbols in spelt], np.int32)
    symbols, classes = np.unique(table, axis=0, return_inverse=True)
    return Spelling(np.int32(classes), symbols, np.int32(limit))  # type: ignore[arg-type]


class Capacity(NamedTuple):
    """The sizes that tables are padded to."""

    states: int = _LEAST_STATES
    claims: int = _LEAST_CLAIMS

    def holding(self, automaton: Automaton) -> "Capacity":
        """Doubles until the automaton and the dead end fit."""
        if automaton.states < self.states and automaton.claims <= self.claims:
            return self
        return Capacity(2 * self.states, 2 * self.claims).holding(automaton)


def rules_of(automaton: Automaton | None, capacity: Capacity) -> Rules:
    """Writes an automaton as tables. None, for a row that is not in use, accepts nothing."""
    following = np.full((capacity.states, _FORBIDDEN + 1), capacity.states - 1, np.int32)
    following[:, _SKIP] = np.arange(capacity.states)
    claims = np.zeros_like(following)
    for (state, symbol), (new, claim) in automaton.edges.items() if automaton else ():
        following[state, _SYMBOL_IDS[symbol]], claims[state, _SYMBOL_IDS[symbol]] = new, claim
    distance = np.full(capacity, _FAR, np.int16)
    distance[FINISH, NO_CLAIM] = 0
    if automaton:
        edges = {(state, *edge) for (state, _), edge in automaton.edges.items()}
        _relax(distance[:, : automaton.claims], np.array(list(edges)))
    return Rules(following, claims, distance)  # type: ignore[arg-type]


def _relax(distance: np.ndarray, edges: np.ndarray) -> None:
    """Bellman-Ford over edges of (state, next state, claim)."""
    free, claiming = edges[edges[:, 2] == NO_CLAIM].T, edges[edges[:, 2] != NO_CLAIM].T
    before = None
    while not np.array_equal(before, distance):  # type: ignore[arg-type]
        before = distance.copy()
        np.minimum.at(distance, free[0], distance[free[1]] + 1)
        np.minimum.at(distance, (claiming[0], claiming[2]), distance[claiming[1], NO_CLAIM] + 1)


def start(rules: Rules) -> Position:
    """Gives the position before the first token."""
    return Position(jnp.int32(START), jnp.zeros(rules.distance.shape[1], bool))


def _walk(
    rules: Rules, at: Position, symbols: jax.Array, room: jax.Array
) -> tuple[Position, jax.Array]:
    """Walks one token's symbols [L], and says if the rest then fits into `room` more tokens."""

    def one_symbol(
        walked: tuple[jax.Array, jax.Array], symbol: jax.Array
    ) -> tuple[tuple[jax.Array, jax.Array], None]:
        state, claim = walked  # Claims lie a space apart, so a token makes at most one.
        return (
            rules.following[state, symbol],
            jnp.maximum(claim, rules.claims[state, symbol]),
        ), None

    (state, claim), _ = jax.lax.scan(one_symbol, (at.state, jnp.int32(NO_CLAIM)), symbols)
    numbers = jnp.arange(len(at.claimed))
    claimed = at.claimed | ((numbers == claim) & (numbers != NO_CLAIM))
    nearest = jnp.where(claimed, _FAR, rules.distance[state]).min()
    return Position(state, claimed), ~at.claimed[claim] & (nearest <= room)


def step(
    spelling: Spelling, rules: Rules, at: Position, written: jax.Array, token: jax.Array
) -> tuple[Position, jax.Array]:
    """Moves past the token that follows `written` others, and says whether it is allowed."""
    symbols = spelling.symbols[spelling.classes[token]]
    return _walk(rules, at, symbols, spelling.limit - written - 1)


def allowed(spelling: Spelling, rules: Rules, at: Position, written: jax.Array) -> jax.Array:
    """Says of every token [V] whether it may follow `written` others."""
    room = spelling.limit - written - 1
    by_class = jax.vmap(lambda symbols: _walk(rules, at, symbols, room)[1])(spelling.symbols)
    return by_class[spelling.classes]
