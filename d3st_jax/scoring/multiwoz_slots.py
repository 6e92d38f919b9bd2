"""Compares MultiWOZ's states slot by slot, for all turns at once.

A state mostly repeats the one before it, so each distinct entry is normalised once, and the rest is
done on arrays of numbers.
"""

import collections
import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from d3st_jax.dialogue.records import State
from d3st_jax.scoring.fuzzy import partial_score
from d3st_jax.scoring.multiwoz_states import Convention, SlotKey
from d3st_jax.scoring.normalisation import normalise_value

_MATCH_ABOVE = 95

# What stands in place of a value's number.
_ABSENT = -1
_UNREADABLE = -2


@dataclasses.dataclass(frozen=True, kw_only=True)
class SlotPairs:
    """Arrays with one element for each slot that either side fills in each turn.

    Attributes:
        keys: The slots that `slots` numbers.
        gold: Whether the official figures count a gold value.
        predicted: Whether they count a predicted one.
        matched: Whether they count both, and as equal.
        exact: Whether the normalised values are the same, `dontcare` included.
        unreadable: Whether the predicted value would crash the official evaluator.
    """

    keys: Sequence[SlotKey]
    turns: np.ndarray
    slots: np.ndarray
    gold: np.ndarray
    predicted: np.ndarray
    matched: np.ndarray
    exact: np.ndarray
    unreadable: np.ndarray


def _numbered(
    states: Sequence[State], convention: Convention, keys: dict[SlotKey, int], texts: dict[str, int]
) -> np.ndarray:
    """Gives each entry's turn, slot, value and whether it is counted: [4, entries].

    Slots and normalised values are numbered by `keys` and `texts`, which gain the new ones.
    """
    distinct = collections.defaultdict[tuple[str, tuple[str, ...]], int](itertools.count().__next__)
    entries = itertools.chain.from_iterable(state.slot_values.items() for state in states)
    numbers = np.fromiter(map(distinct.__getitem__, entries), int)
    table = []
    for name, values in distinct:
        key, value = convention.key(name), _ABSENT
        if values:
            text = normalise_value(
                key[1], values[0], extended=convention.extended, b_and_b=convention.b_and_b
            )
            value = _UNREADABLE if text is None else texts.setdefault(text, len(texts))
        table.append((keys.setdefault(key, len(keys)), value, convention.counts(values)))
    turns = np.repeat(np.arange(len(states)), [len(state.slot_values) for state in states])
    return np.vstack([turns, np.array(table, int).reshape(-1, 3).T.take(numbers, axis=1)])


def compare_slots(
    gold: Sequence[State],
    gold_convention: Convention,
    predicted: Sequence[State],
    predicted_convention: Convention,
    fuzzy: str,
) -> SlotPairs:
    """Compares each turn's gold and predicted state."""
    keys: dict[SlotKey, int] = {}
    texts: dict[str, int] = {}
    left = _numbered(gold, gold_convention, keys, texts)
    right = _numbered(predicted, predicted_convention, keys, texts)
    turns, slots, values, counted = np.hstack([left, right])
    sides = np.repeat([0, 1], [left.shape[1], right.shape[1]])
    filled = values != _ABSENT
    cells, positions = np.unique((turns * len(keys) + slots)[filled], return_inverse=True)
    # If two spellings of a slot share a cell, the later wins, as in the evaluator.
    by_side, is_counted = np.full((2, len(cells)), _ABSENT), np.zeros((2, len(cells)), bool)
    by_side[sides[filled], positions] = values[filled]
    is_counted[sides[filled], positions] = counted[filled]
    wanted, given = by_side
    readable, both = (wanted >= 0) & (given >= 0), is_counted[0] & is_counted[1]
    exact = readable & (wanted == given)
    matched = exact & both
    if fuzzy != "none":
        close, words = readable & both & ~exact, list(texts)
        matched[close] = [
            partial_score(words[a], words[b], fuzzy) > _MATCH_ABOVE
            for a, b in by_side[:, close].T.tolist()
        ]
    turns, slots = np.divmod(cells, len(keys))
    return SlotPairs(
        keys=list(keys),
        turns=turns,
        slots=slots,
        gold=is_counted[0],
        predicted=is_counted[1],
        matched=matched,
        exact=exact,
        unreadable=is_counted[1] & (given == _UNREADABLE),
    )
