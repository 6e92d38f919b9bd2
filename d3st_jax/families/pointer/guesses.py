"""What the heads say of each item at one frame, before any state is consulted.

Shapes: N dialogue tokens, Q queries, S starts that are tried, J lengths.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from d3st_jax.dialogue.records import DONTCARE, Turn
from d3st_jax.families.pointer import heads
from d3st_jax.families.pointer.cues import Cues
from d3st_jax.families.pointer.heads import FIRST_TOKEN, Scene
from d3st_jax.families.pointer.items import Item, Role
from d3st_jax.families.pointer.memory import Bank
from d3st_jax.families.pointer.sight import Queries
from d3st_jax.families.pointer.text import Finder, Span, span_text, squashed

# The likeliest starts that are given ends, and the likeliest of those spans that are compared.
_STARTS = 6
_SPANS = 12


class Thresholds(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The probabilities of `EMPTY` from which a slot has no value, by the kind of slot.

    The defaults suit a briefly trained pointer, which misses unseen slots at 0.5.
    """

    text: float = 0.6
    option: float = 0.6


class Guess(NamedTuple):
    """An item's answer.

    Attributes:
        yes: The logit that the slot is requested, the intent active or the service addressed.
        change: The logit that the exchange changed the slot.
        value: None for an empty slot.
        probability: The value's, summed over the spans that spell it.
        readable: The share of what it rests on that the vocabulary has pieces for.
        turn: The turn that a span is in.
        span: Its start and exclusive end in that utterance, in characters.
    """

    item: Item
    yes: float
    readable: float
    change: float = 0.0
    value: str | None = None
    probability: float = 0.0
    turn: int | None = None
    span: tuple[int, int] | None = None


class Seen(NamedTuple):
    """The dialogue that some queries may have seen: its turns, tokens [N] and their features."""

    turns: Sequence[Turn]
    tokens: np.ndarray
    features: np.ndarray
    window: int
    unknown_id: int

    def readable(self, where: np.ndarray | slice) -> float:
        """Gives the share of some tokens' characters that the vocabulary has pieces for."""
        sizes = self.tokens["end"][where] - self.tokens["begin"][where]
        lost = sizes[self.tokens["id"][where] == self.unknown_id]
        return float(1 - lost.sum() / max(sizes.sum(), 1))


def guess(
    queries: Queries,
    features: np.ndarray,
    seen: Seen,
    bank: Bank,
    cues: Cues,
    thresholds: Thresholds,
) -> list[Guess]:
    """Reads the queries' features [Q, F]."""
    count, tokens = len(bank.means), seen.tokens
    matches = np.zeros((len(tokens), count), np.float32)
    if Role.CHOICE in queries.roles:
        bank.sheet.mark_matches(matches, Finder(tokens, seen.turns))
    scene = Scene.of(queries, tokens, bank.sheet, matches, cues, seen.window)
    features = heads.with_phrases(features, bank.means, scene)
    said = heads.read_heads(features, seen.features, bank.means, scene)
    outcomes = np.exp(said.outcomes)
    starts = np.argsort(-outcomes[:, FIRST_TOKEN:], axis=1, stable=True)[:, :_STARTS]
    ends = np.exp(heads.read_ends(features, seen.features, scene.ends, starts))
    readable = {
        stop: seen.readable((tokens["stop"] == stop) & tokens["is_user"])
        for stop in set(queries.stops.tolist())
    }
    empty_from = {Role.TEXT: thresholds.text, Role.CHOICE: thresholds.option}
    guesses = []
    for q, item in enumerate(queries.items):
        found = Guess(item, float(said.yes[q]), readable[queries.stops[q]], float(said.change[q]))
        empty, dontcare = outcomes[q, :FIRST_TOKEN].tolist()
        filled = 1 - empty - dontcare
        if item.role not in empty_from or empty >= empty_from[item.role]:
            pass
        elif dontcare >= filled:
            found = found._replace(value=DONTCARE, probability=dontcare)
        elif item.role == Role.CHOICE:
            chances = np.exp(said.options[q, [bank.sheet.phrases[p] for p in item.related]])
            best = int(chances.argmax())
            found = found._replace(
                value=item.options[best], probability=filled * float(chances[best])
            )
        else:
            chances = outcomes[q, FIRST_TOKEN + starts[q], None] * ends[q]
            found = _with_span(found, starts[q], chances, seen)
        guesses.append(found)
    return guesses


def _with_span(found: Guess, starts: np.ndarray, chances: np.ndarray, seen: Seen) -> Guess:
    """Takes the likeliest value from spans' probabilities [S, J], at its likeliest span."""
    totals: dict[str, float] = collections.defaultdict(float)
    spans: dict[str, Span] = {}
    for flat in np.argsort(-chances, axis=None, stable=True)[:_SPANS].tolist():
        start, length = divmod(flat, chances.shape[1])
        if chance := float(chances[start, length]):
            span = int(starts[start]), int(starts[start]) + length
            value = squashed(span_text(seen.tokens, span, seen.turns))
            totals[value] += chance
            spans.setdefault(value, span)
    if not totals:
        return found
    value = max(totals, key=totals.__getitem__)
    first, last = spans[value]
    turn = int(seen.tokens["turn"][first])
    text = seen.turns[turn].utterance
    begin, end = _balanced(text, int(seen.tokens["begin"][first]), int(seen.tokens["end"][last]))
    return found._replace(
        value=text[begin:end],
        probability=totals[value],
        readable=min(found.readable, seen.readable(slice(first, last + 1))),
        turn=turn,
        span=(begin, end),
    )


def _balanced(text: str, begin: int, end: int) -> tuple[int, int]:
    """Takes in a bracket just outside a span, if its partner is inside."""
    unclosed = text.count("(", begin, end) - text.count(")", begin, end)
    if unclosed < 0 and text[begin - 1 : begin] == "(":
        return begin - 1, end
    if unclosed > 0 and text[end : end + 1] == ")":
        return begin, end + 1
    return begin, end
