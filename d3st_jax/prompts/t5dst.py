"""T5DST, which asks for one slot at a time, in the forms of Lin et al. and Lee et al. (2021)."""

import random
from collections.abc import Sequence
from typing import ClassVar

from d3st_jax.dialogue.records import Service, Slot, State
from d3st_jax.prompts import values
from d3st_jax.prompts.format import Ksts, Legend, Parsed, Prompt, PromptFormat, register_format
from d3st_jax.prompts.text import format_phrase, name_as_words


@register_format
class T5dst(PromptFormat):
    """After the conversation, a slot's description and lettered options. The answer is a letter."""

    name = "t5dst"
    per_slot = True
    slots_only = True
    _answers_with_letters: ClassVar[bool] = True

    def _question(self, service: Service, slot: Slot, options: Sequence[str]) -> Sequence[str]:
        prefix = f"{format_phrase(slot.domain)}-" if slot.domain else ""
        return "[slot]", prefix + format_phrase(slot.description), values.lettered(options)

    def prompt(self, service: Service, ksts: Ksts, rng: random.Random, part: int = 0) -> Prompt:
        legend = values.legend_of(service.slots, rng)
        words: Sequence[str] = ["[slot]"]
        for slot in service.slots:  # One, unless the prompt may describe none.
            words = self._question(service, slot, legend.options.get(slot.name, ()))
        return Prompt("", legend, suffix=" ".join(filter(None, words)))

    def target(self, state: State, legend: Legend) -> str:
        if not legend.slots:
            return values.UNFILLED
        slot = legend.slots[0]
        return values.write_value(
            state.slot_values.get(slot, ()),
            legend.options.get(slot, ()),
            as_letter=self._answers_with_letters,
        )

    def parse(self, text: str, legend: Legend) -> Parsed:
        if not legend.slots:
            return Parsed(State())
        slot, text = legend.slots[0], values.output_text(text)
        options = legend.options.get(slot, ())
        found = values.read_value(text, options, as_letter=self._answers_with_letters)
        if found is None:
            return Parsed(State(), ("unknown_option" if text else "empty_value",))
        return Parsed(State(slot_values={slot: found} if found else {}))


@register_format
class T5dstDomain(T5dst):
    """Also the service and the slot's name, with plain options. The answer is the value."""

    name = "t5dst_domain"
    _answers_with_letters = False

    def _question(self, service: Service, slot: Slot, options: Sequence[str]) -> Sequence[str]:
        domain = [service.name, service.description] if not slot.domain else [slot.domain]
        name = slot.name.removeprefix(f"{slot.domain}-")
        return (
            "[domain]",
            *map(format_phrase, domain),
            "[slot]",
            name_as_words(name),
            format_phrase(slot.description),
            "[PVs]" if options else "",
            ", ".join(map(values.as_value, options)),
        )
