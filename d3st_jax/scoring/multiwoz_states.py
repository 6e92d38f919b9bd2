"""MultiWOZ's states and turns as the official evaluator sees them, which differs by version."""

import dataclasses
from collections.abc import Mapping
from typing import Self

from d3st_jax.dialogue.records import DONTCARE, MAIN_DOMAINS, Frame, Split, State
from d3st_jax.errors import InputError
from d3st_jax.scoring.normalisation import normalise_slot
from d3st_jax.scoring.predictions import FrameKey, Predictions, gold_frames

# 2.2 marks these with `book`, and the evaluator keeps the mark. The schema's records have lost it.
_BOOKING_SLOTS = frozenset(
    {"hotel-day", "hotel-people", "hotel-stay", "train-people"}
    | {"restaurant-day", "restaurant-people", "restaurant-time"}
)

# A slot's domain and its normalised name.
SlotKey = tuple[str, str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Convention:
    """How one side's states become what the evaluator compares.

    Attributes:
        extended: Whether the report's extension applies. The evaluator itself has only 2.2's gold.
        as_2_2: Whether to mark booking slots and drop `dontcare`, as the evaluator does to 2.2.
        b_and_b: Whether names follow the rules that the evaluator gained in January 2023.
    """

    extended: bool
    as_2_2: bool
    b_and_b: bool = True

    @classmethod
    def of(cls, version: str | None, *, official: bool = False, b_and_b: bool = True) -> Self:
        """Gives a version's convention. `official` states follow it already."""
        is_2_2 = version == "2.2"
        return cls(extended=not is_2_2, as_2_2=is_2_2 and not official, b_and_b=b_and_b)

    def key(self, name: str) -> SlotKey:
        """Gives the evaluator's name for a slot such as `train-leaveat`."""
        domain, _, slot = name.partition("-")
        mark = "book" if self.as_2_2 and name in _BOOKING_SLOTS else ""
        return domain, mark + normalise_slot(slot)

    def counts(self, values: tuple[str, ...]) -> bool:
        """Says whether the official figures count a slot with these values."""
        return bool(values) and not (self.as_2_2 and DONTCARE in values)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TurnRule:
    """Which turns a run decodes, and which of the evaluator's results is its headline.

    Attributes:
        blocked: A turn with a gold value in one of these domains is not decoded.
        only: The left-out domain, if the run is a test on it.
        unlabelled: These domains' slots are not scored, on either side, as in TRADE.
    """

    blocked: frozenset[str] = frozenset()
    unlabelled: frozenset[str] = frozenset()
    only: str | None = None

    @classmethod
    def of(cls, recipe: Mapping[str, str]) -> Self:
        """Reads the rule from the settings that rows were made with."""
        if (domain := recipe.get("left_out_domain")) is None:
            return cls()
        rule = "labels" if "labels" in recipe else "turns"
        kept = recipe.get(rule, "left-out domain")
        if domain not in MAIN_DOMAINS or kept not in ("left-out domain", "seen domains"):
            raise InputError(
                f"The rows have left_out_domain {domain!r} and {rule} {kept!r}. Score one run at "
                f"a time, with one of these left out: {', '.join(MAIN_DOMAINS)}."
            )
        is_test = kept == "left-out domain"  # Or validation, which never sees the domain either.
        apart = frozenset({*MAIN_DOMAINS} - {domain} if is_test else {domain})
        apart |= {"hospital", "police"}
        if rule == "labels":
            return cls(unlabelled=apart | {"bus"})
        return cls(blocked=apart, only=domain if is_test else None)

    def scores(self, slot: str) -> bool:
        """Says whether a slot such as `train-leaveat` is scored."""
        return slot.partition("-")[0] not in self.unlabelled

    def scored(self, state: State | None) -> State:
        """Gives what is scored of a frame's state."""
        if state is None or not self.unlabelled:
            return state or State()
        return State(slot_values={s: v for s, v in state.slot_values.items() if self.scores(s)})

    def decodes(self, gold: State) -> bool:
        """Says whether a turn gives an example."""
        return not any(name.partition("-")[0] in self.blocked for name in gold.slot_values)

    def gaps(self, split: Split, predictions: Predictions) -> dict[FrameKey, Frame]:
        """Gives an empty state to each blocked turn that a decoded turn follows.

        The evaluator pairs turns by position, so the report submits these and they are scored.
        """
        gaps: dict[FrameKey, Frame] = {}
        for dialogue in split.dialogues if self.blocked else ():
            skipped: dict[FrameKey, Frame] = {}
            for key, _, gold in gold_frames(dialogue):
                if key in predictions.frames:
                    gaps |= skipped
                elif not self.decodes(gold.state or State()):
                    skipped[key] = Frame(gold.service, State())
        return gaps
