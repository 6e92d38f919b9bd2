"""The state metrics of the official MultiWOZ evaluator and the report's extension of it."""

import collections
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.dialogue.records import Service, State
from d3st_jax.scoring.fuzzy import partial_score
from d3st_jax.scoring.multiwoz_states import DOMAINS, Convention, SlotKey, TurnRule
from d3st_jax.scoring.predictions import Predictions, pair_with_gold
from d3st_jax.scoring.results import FrameResult, Measurements
from d3st_jax.scoring.uncertainty import Figure

_MATCH_ABOVE = 95
_EPSILON = 1e-10  # The evaluator adds it to every denominator.

# A turn's slots are counted by domain, with one more place for all the minor domains together.
_PLACES = {domain: place for place, domain in enumerate(DOMAINS)}
_MINOR = len(DOMAINS)
_GOLD, _PREDICTED, _MATCHED, _INEXACT, _INEXACT_TRACKED = _COUNTS = range(5)
_GROUPS = {
    **{f"only_{domain}": [place] for domain, place in _PLACES.items()},
    **{f"except_{d}": [p for p in _PLACES.values() if p != _PLACES[d]] for d in DOMAINS},
}


class _Judge:
    """Compares states, and on the way counts the slots predicted outside the schema."""

    def __init__(self, service: Service, version: str | None, official: bool, fuzzy: str) -> None:
        self.gold = Convention.of(version)
        self.predicted = Convention.of(version, official=official)
        self.fuzzy = fuzzy
        self.names = {self.gold.key(slot.name): slot.name for slot in service.slots}
        self.outside: collections.Counter[str] = collections.Counter()

    def tracked(self, places: Sequence[int]) -> int:
        """Counts the slots that slot accuracy is over: as in TRADE, those of the main domains."""
        return sum(_PLACES.get(domain) in places for domain, _ in self.names)

    def _matches(self, gold: str | None, predicted: str | None) -> bool:
        if gold is None or predicted is None:
            return False
        if gold == predicted or self.fuzzy == "none":
            return gold == predicted
        return partial_score(gold, predicted, self.fuzzy) > _MATCH_ABOVE

    def compare(self, gold: State, predicted: State) -> tuple[list[int], list[SlotKey], bool]:
        """Gives a turn's counts by place, its wrong slots, and whether a value was unreadable."""
        all_wanted = wanted = self.gold.normalise(gold.slot_values)
        all_given = given = self.predicted.normalise(predicted.slot_values)
        if self.gold.as_2_2:
            wanted = self.gold.normalise(self.gold.official(gold))
            given = self.predicted.normalise(self.predicted.official(predicted))
        counts = [0] * (len(_COUNTS) * (_MINOR + 1))
        wrong = []
        for key in all_wanted | all_given:
            start = len(_COUNTS) * _PLACES.get(key[0], _MINOR)
            counts[start + _GOLD] += key in wanted
            counts[start + _PREDICTED] += key in given
            value = all_given.get(key)
            if value is not None and value == all_wanted.get(key):
                matched = key in wanted and key in given
            else:
                matched = self._matches(wanted.get(key), given.get(key))
                counts[start + _INEXACT] += 1
                counts[start + _INEXACT_TRACKED] += key in self.names and key[0] in _PLACES
            if matched:
                counts[start + _MATCHED] += 1
            elif key in wanted or key in given:
                wrong.append(key)
        if not given.keys() <= self.names.keys():
            self.outside.update("-".join(key) for key in given if key not in self.names)
        return counts, wrong, None in given.values()


@dataclasses.dataclass(frozen=True)
class _Turns:
    """Some turns' counts over some domains.

    Attributes:
        dialogues: Each turn's dialogue, as a number. [T]
        counts: [T, len(_COUNTS)]
        slots: How many slots the slot accuracy is over.
    """

    dialogues: np.ndarray
    counts: np.ndarray
    slots: int

    def ratios(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Gives each headline figure's numerator and denominator, turn by turn."""
        gold, predicted, matched, inexact, inexact_tracked = self.counts.T
        turns = np.ones_like(gold)
        return {
            "joint_goal_accuracy": ((matched == gold) & (matched == predicted), turns),
            "strict_joint_goal_accuracy": (inexact == 0, turns),
            "empty_state_joint_goal_accuracy": (gold == 0, turns),
            "slot_f1": (2 * matched, gold + predicted),
            "slot_accuracy": (self.slots - inexact_tracked, self.slots * turns),
        }

    def official(self) -> dict[str, float]:
        gold, predicted, matched = self.counts.sum(axis=0)[:3].tolist()
        right = int(self.ratios()["joint_goal_accuracy"][0].sum())
        precision, recall = matched / (predicted + _EPSILON), matched / (gold + _EPSILON)
        return {
            "joint_accuracy": 100 * right / (len(self.counts) + _EPSILON),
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


def _summarise(
    frames: Sequence[FrameResult], rows: Sequence[list[int]], judge: _Judge, headline: str
) -> tuple[dict[str, Any], dict[str, Any], Mapping[str, Figure]]:
    """Gives the official, strict and headline figures. The headline's group is "" for all turns."""
    numbers: dict[str, int] = {}
    dialogues = np.array([numbers.setdefault(f.dialogue_id, len(numbers)) for f in frames])
    counts = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
    by_place = counts.reshape(len(frames), -1, len(_COUNTS)).transpose(1, 0, 2).copy()
    whole = _Turns(dialogues, by_place.sum(axis=0), judge.tracked(range(_MINOR)))
    groups = {}
    for name, places in sorted(_GROUPS.items()):
        within = by_place[places].sum(axis=0)
        kept = _kept(dialogues, within[:, _GOLD] > 0, whole.counts[:, _GOLD] > 0)
        groups[name] = _Turns(dialogues[kept], within[kept], judge.tracked(places))
    return (
        {**whole.official(), **{name: turns.official() for name, turns in groups.items()}},
        {**whole.strict(), **{name: turns.strict() for name, turns in groups.items()}},
        groups.get(headline, whole).figures(list(numbers)),
    )


def measure_multiwoz(
    corpus: Corpus, split: str, predictions: Predictions, *, fuzzy: str, partial: bool
) -> Measurements:
    """Scores predictions for any version of MultiWOZ."""
    gold_split = corpus.split(split, predictions.variant)
    (service,) = gold_split.services.values()
    judge = _Judge(service, corpus.version, predictions.official, fuzzy)
    rule = TurnRule.of(predictions.recipe)
    gaps = {} if partial else rule.gaps(gold_split, predictions)
    predictions = dataclasses.replace(predictions, frames={**predictions.frames, **gaps})
    frames, rows = [], []
    for key, _, gold_frame, frame in pair_with_gold(
        gold_split, predictions, lambda gold: not partial and rule.decodes(gold)
    ):
        gold, predicted = gold_frame.state or State(), frame.state or State()
        counts, wrong, unreadable = judge.compare(gold, predicted)
        rows.append(counts)
        frames.append(
            FrameResult(
                dialogue_id=key[0],
                turn=key[1],
                service=key[2],
                seen=None,
                gold=gold,
                predicted=predicted,
                metrics={"joint_goal_accuracy": float(not wrong)},
                strict=not any(counts[_INEXACT :: len(_COUNTS)]),
                wrong_slots={judge.names.get(slot) or "-".join(slot): 0.0 for slot in wrong},
                faults=predictions.faults.get(key, ()) + ("unreadable_time",) * unreadable,
            )
        )
    headline = f"only_{rule.only}" if rule.only else ""
    metrics, strict, figures = _summarise(frames, rows, judge, headline)
    rules = {
        "fuzzy": fuzzy,
        "alternatives": "first",
        "dontcare": "dropped" if judge.gold.as_2_2 else "counted",
        "normalisation": "extended" if judge.gold.extended else "official",
        **({"headline": headline} if headline else {}),
        **({"gaps_scored_as_empty": len(gaps)} if rule.blocked else {}),
    }
    return Measurements(
        metrics=metrics,
        strict=strict,
        figures=figures,
        rules=rules,
        frames=frames,
        slots_outside_schema=judge.outside,
    )
