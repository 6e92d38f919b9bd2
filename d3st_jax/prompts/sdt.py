"""Show, Don't Tell (Gupta et al., 2022): a short labelled dialogue in place of descriptions."""

import random
from collections.abc import Sequence

from d3st_jax.dialogue.records import USER, Service, Slot, State, Turn
from d3st_jax.prompts import values
from d3st_jax.prompts.format import (
    Demonstration,
    Ksts,
    Legend,
    Parsed,
    Prompt,
    PromptFormat,
    register_format,
)
from d3st_jax.prompts.text import format_turn

_STATE = "[state]"


def cover(slots: Sequence[str], offered: Sequence[Demonstration]) -> list[Demonstration]:
    """Picks demonstrations until they label all the slots that any does.

    Each labels the most that remain, and is of those the one with the fewest turns, then labels.
    """
    wanted, chosen = set(slots), []
    while useful := [each for each in offered if not wanted.isdisjoint(each.slot_values)]:
        best = min(
            useful,
            key=lambda d: (-len(wanted & d.slot_values.keys()), len(d.turns), len(d.slot_values)),
        )
        chosen.append(best)
        wanted -= best.slot_values.keys()
    return chosen


def _from_schema(slots: Sequence[Slot]) -> Demonstration:
    """Has the user state each slot in its description's words, with a listed or made-up value."""
    said = {s.name: (s.possible_values or (f"x{i}",))[0] for i, s in enumerate(slots, start=1)}
    sentences = [f"{s.domain} {s.description.rstrip('.')} is {said[s.name]}." for s in slots]
    return Demonstration((Turn(USER, " ".join(sentences)),), said)


@register_format
class SdtSeq(PromptFormat):
    """One demonstration of all the slots, and all their values in one target."""

    name = "sdt_seq"
    slots_only = True
    uses_demonstrations = True

    def prompt(self, service: Service, ksts: Ksts, rng: random.Random, part: int = 0) -> Prompt:
        legend = values.legend_of(service.slots, rng)
        shown = cover(legend.slots, ksts.demonstrations)
        labelled = {slot for each in shown for slot in each.slot_values}
        if unshown := [slot for slot in service.slots if slot.name not in labelled]:
            shown.append(_from_schema(unshown))
        state = State(slot_values={s: (v,) for d in shown for s, v in d.slot_values.items()})
        words = ["[example]", *(format_turn(t) for each in shown for t in each.turns), "[slots]"]
        for slot in legend.slots:
            words.append(values.write_pair(slot, state, legend))
            if options := legend.options.get(slot):
                words += ["of possible values", values.lettered(options)]
        return Prompt(" ".join([*words, "[context]"]), legend)

    def target(self, state: State, legend: Legend) -> str:
        return " ".join([_STATE, *(values.write_pair(s, state, legend) for s in legend.slots)])

    def parse(self, text: str, legend: Legend) -> Parsed:
        _, has_marker, pairs = values.output_text(text).partition(_STATE)
        if not has_marker:
            return Parsed(State(), ("missing_marker",))
        return values.parse_pairs(pairs.strip(), legend)


@register_format
class SdtInd(SdtSeq):
    """The same, one slot at a time."""

    name = "sdt_ind"
    per_slot = True
