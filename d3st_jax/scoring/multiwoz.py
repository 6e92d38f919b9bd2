"""The state metrics of the official MultiWOZ evaluator and the report's extension of it."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.dialogue.records import MAIN_DOMAINS, State
from d3st_jax.scoring.multiwoz_slots import SlotPairs, compare_slots
from d3st_jax.scoring.multiwoz_states import Convention, SlotKey, TurnRule
from d3st_jax.scoring.predictions import FrameKey, Predictions, pair_with_gold
from d3st_jax.scoring.results import FrameResult, Measurements
from d3st_jax.scoring.uncertainty import Figure

_EPSILON = 1e-10  # The evaluator adds it to every denominator.

# A turn's slots are counted by domain, with one more place for all the minor domains together.
_PLACES = {domain: place for place, domain in enumerate(MAIN_DOMAINS)}
_MINOR = len(MAIN_DOMAINS)
_GROUPS = {
    **{f"except_{d}": [p for p in _PLACES.values() if p != _PLACES[d]] for d in MAIN_DOMAINS},
    **{f"only_{domain}": [place] for domain, place in _PLACES.items()},
}


@dataclasses.dataclass(frozen=True)
class _Turns:
    """Some turns' counts over some domains.

    Attributes:
        dialogues: Each turn's dialogue, as a number. [T]
        counts: Its slots that are gold, predicted, matched, inexact, and inexact among those
            that slot accuracy is over. [5, T]
        slots: How many slots the slot accuracy is over.
    """

    dialogues: np.ndarray
    counts: np.ndarray
    slots: int

    def ratios(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Gives each headline figure's numerator and denominator, turn by turn."""
        gold, predicted, matched, inexact, inexact_tracked = self.counts
        turns = np.ones_like(gold)
        return {
            "joint_goal_accuracy": ((matched == gold) & (matched == predicted), turns),
            "strict_joint_goal_accuracy": (inexact == 0, turns),
            "empty_state_joint_goal_accuracy": (gold == 0, turns),
            "slot_f1": (2 * matched, gold + predicted),
            "slot_accuracy": (self.slots - inexact_tracked, self.slots * turns),
        }

    def official(self) -> dict[str, float]:
        gold, predicted, matched = self.counts[:3].sum(axis=1).tolist()
        right = int(self.ratios()["joint_goal_accuracy"][0].sum())
        precision, recall = matched / (predicted + _EPSILON), matched / (gold + _EPSILON)
        return {
            "joint_accuracy": 100 * right / (len(self.dialogues) + _EPSILON),
            "slot_f1": 100 * 2 * precision * recall / (precision + recall + _EPSILON),
            "slot_precision": precision,
            "slot_recall": recall,
        }

    def strict(self) -> dict[str, float]:
        ratios = self.ratios()
        return {
            name.removeprefix("strict_"): float(ratios[name][0].sum() / ratios[name][1].sum())
            for name in ("strict_joint_goal_accuracy", "slot_accuracy")
            if ratios[name][1].any()
        }

    def figures(self, ids: Sequence[str]) -> dict[str, Figure]:
        figures = {}
        for name, sides in self.ratios().items():
            tops, bottoms = (np.bincount(self.dialogues, s, len(ids)).tolist() for s in sides)
            figures[name] = Figure(dict(zip(ids, zip(tops, bottoms, strict=True), strict=True)))
        return figures


def _kept(dialogues: np.ndarray, inside: np.ndarray, anywhere: np.ndarray) -> np.ndarray:
    """Picks the turns that the report's extension scores for some domains: [T] each.

    A turn with gold values, none of them inside those domains, is dropped. So is an empty turn,
    unless the dialogue has been inside them before or goes there straight from being empty.

    Args:
        dialogues: Each turn's dialogue, as a number. A dialogue's turns are together, in order.
        inside: Whether a turn has gold values in those domains.
        anywhere: Whether it has any gold values.
    """
    end = len(dialogues)
    positions = np.arange(end)
    last_inside = np.maximum.accumulate(np.where(inside, positions, -1))
    next_filled = np.minimum.accumulate(np.where(anywhere, positions, end)[::-1])[::-1]
    # One more entry, which both -1 and `end` index, stands for "no such turn".
    dialogue_of, is_inside = np.append(dialogues, -1), np.append(inside, False)
    has_been = dialogue_of[last_inside] == dialogues
    goes_next = (dialogue_of[next_filled] == dialogues) & is_inside[next_filled]
    return inside | (~anywhere & (has_been | goes_next))


def _count(pairs: SlotPairs, turns: int, tracked: Collection[SlotKey]) -> np.ndarray:
    """Gives the counts of `_Turns` for each place: [places, 5, T]."""
    places = np.array([_PLACES.get(domain, _MINOR) for domain, _ in pairs.keys], int)
    is_tracked = np.array([key in tracked for key in pairs.keys], bool)[pairs.slots]
    cells = places[pairs.slots] * turns + pairs.turns
    kinds = (pairs.gold, pairs.predicted, pairs.matched, ~pairs.exact, ~pairs.exact & is_tracked)
    counts = [np.bincount(cells[kind], minlength=(_MINOR + 1) * turns) for kind in kinds]
    return np.stack([count.reshape(-1, turns) for count in counts], axis=1)


def _summarise(
    keys: Sequence[FrameKey], pairs: SlotPairs, schema: Collection[SlotKey], headline: str
) -> tuple[dict[str, Any], dict[str, Any], Mapping[str, Figure]]:
    """Gives the official, strict and headline figures. The headline's group is "" for all turns."""
    numbers: dict[str, int] = {}
    dialogues = np.array([numbers.setdefault(key[0], len(numbers)) for key in keys])
    # As in TRADE, slot accuracy is over the slots of the five main domains.
    tracked = {key for key in schema if key[0] in _PLACES}
    by_place = _count(pairs, len(keys), tracked)
    whole = _Turns(dialogues, by_place.sum(axis=0), len(tracked))
    groups = {}
    for name, places in _GROUPS.items():
        within = sum((by_place[place] for place in places[1:]), by_place[places[0]])
        kept = _kept(dialogues, within[0] > 0, whole.counts[0] > 0)
        slots = sum(_PLACES[domain] in places for domain, _ in tracked)
        groups[name] = _Turns(dialogues[kept], within.compress(kept, axis=1), slots)
    return (
        {**whole.official(), **{name: turns.official() for name, turns in groups.items()}},
        {**whole.strict(), **{name: turns.strict() for name, turns in groups.items()}},
        groups.get(headline, whole).figures(list(numbers)),
    )


def _frame_results(
    keys: Sequence[FrameKey],
    gold: Sequence[State],
    predicted: Sequence[State],
    pairs: SlotPairs,
    schema: Mapping[SlotKey, str],
    faults: Mapping[FrameKey, tuple[str, ...]],
) -> list[FrameResult]:
    names = [schema.get(key) or "-".join(key) for key in pairs.keys]
    wrong: list[dict[str, float]] = [{} for _ in keys]
    missed = (pairs.gold | pairs.predicted) & ~pairs.matched
    for turn, slot in zip(pairs.turns[missed].tolist(), pairs.slots[missed].tolist(), strict=True):
        wrong[turn][names[slot]] = 0.0
    inexact = set(pairs.turns[~pairs.exact].tolist())
    unreadable = dict.fromkeys(pairs.turns[pairs.unreadable].tolist(), ("unreadable_time",))
    return [
        FrameResult(
            dialogue_id=key[0],
            turn=key[1],
            service=key[2],
            seen=None,
            gold=gold[i],
            predicted=predicted[i],
            metrics={"joint_goal_accuracy": 0.0 if wrong[i] else 1.0},
            strict=i not in inexact,
            wrong_slots=wrong[i],
            faults=faults.get(key, ()) + unreadable.get(i, ()),
        )
        for i, key in enumerate(keys)
    ]


def _outside(pairs: SlotPairs, schema: Collection[SlotKey]) -> dict[str, int]:
    outside = np.array([key not in schema for key in pairs.keys], bool)[pairs.slots]
    slots = pairs.slots[pairs.predicted & outside].tolist()
    return collections.Counter("-".join(pairs.keys[slot]) for slot in slots)


def measure_multiwoz(
    corpus: Corpus,
    split: str,
    predictions: Predictions,
    *,
    fuzzy: str,
    partial: bool,
    b_and_b: bool = True,
) -> Measurements:
    """Scores predictions for any version of MultiWOZ."""
    gold_split = corpus.split(split, predictions.variant)
    rule = TurnRule.of(predictions.recipe)
    if gaps := {} if partial else rule.gaps(gold_split, predictions):
        predictions = dataclasses.replace(predictions, frames={**predictions.frames, **gaps})
    paired = pair_with_gold(gold_split, predictions, lambda s: not partial and rule.decodes(s))
    keys = [key for key, _, _, _ in paired]
    gold = [rule.scored(frame.state) for _, _, frame, _ in paired]
    predicted = [rule.scored(frame.state) for _, _, _, frame in paired]
    convention = Convention.of(corpus.version, b_and_b=b_and_b)
    as_given = Convention.of(corpus.version, official=predictions.official, b_and_b=b_and_b)
    pairs = compare_slots(gold, convention, predicted, as_given, fuzzy)
    (service,) = gold_split.services.values()
    schema = {
        convention.key(slot.name): slot.name for slot in service.slots if rule.scores(slot.name)
    }
    headline = f"only_{rule.only}" if rule.only else ""
    metrics, strict, figures = _summarise(keys, pairs, schema, headline)
    return Measurements(
        metrics=metrics,
        strict=strict,
        figures=figures,
        rules={
            "fuzzy": fuzzy,
            "alternatives": "first",
            "dontcare": "dropped" if convention.as_2_2 else "counted",
            "normalisation": "extended" if convention.extended else "official",
            "b_and_b": b_and_b,
            **({"headline": headline} if headline else {}),
            **({"gaps_scored_as_empty": len(gaps)} if rule.blocked else {}),
        },
        frames=_frame_results(keys, gold, predicted, pairs, schema, predictions.faults),
        slots_outside_schema=_outside(pairs, schema),
    )
