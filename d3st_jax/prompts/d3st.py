"""The D3ST prompt (Zhao et al., 2022): numbered descriptions of a service's slots and intents."""

import random
from collections.abc import Sequence
from typing import ClassVar, TypeVar

from d3st_jax.dialogue.records import Intent, Service, Slot, State
from d3st_jax.prompts.format import Ksts, Legend, Parsed, Prompt, PromptFormat, register_format
from d3st_jax.prompts.grammar import option_letters, parse_target, write_target
from d3st_jax.prompts.text import format_phrase

_T = TypeVar("_T")


def _shuffled(items: Sequence[_T], rng: random.Random) -> list[_T]:
    """Gives the items in a random order."""
    # Several times as fast as rng.shuffle, and random() alone keeps its sequence across Pythons.
    draw = rng.random
    return sorted(items, key=lambda _: draw())


@register_format
class D3stFormat(PromptFormat):
    """Describes each item in the schema's words. Override `describe` to use other words.

    Attributes:
        ending_without_kst: What follows an item that has no KST, after any options.
    """

    name = "d3st"
    ending_without_kst: ClassVar[str] = ""

    def describe(
        self, item: Slot | Intent, ksts: Sequence[str], rng: random.Random, part: int
    ) -> Sequence[str]:
        """Gives the phrases that stand for an item. They are escaped and joined by `; `."""
        return (item.description,)

    def prompt(self, service: Service, ksts: Ksts, rng: random.Random, part: int = 0) -> Prompt:
        slots = _shuffled(service.slots, rng)
        intents = _shuffled(service.intents, rng)
        # Drawn before any KST, so that formats under one seed differ in their wording alone.
        options = {
            slot.name: tuple(_shuffled(slot.possible_values, rng))
            for slot in slots
            if slot.is_categorical and not all(map(str.isdigit, slot.possible_values))
        }
        items = []
        for index, slot in enumerate(slots):
            prefix = f"{format_phrase(slot.domain)}-" if slot.domain else ""
            listed = _list_options(index, options[slot.name]) if slot.name in options else ""
            text = self._item(slot, ksts.slots.get(slot.name, ()), listed, rng, part)
            items.append(f"{index}={prefix}{text}")
        for index, intent in enumerate(intents):
            text = self._item(intent, ksts.intents.get(intent.name, ()), "", rng, part)
            items.append(f"i{index}={text}")
        legend = Legend(tuple([s.name for s in slots]), tuple([i.name for i in intents]), options)
        return Prompt(" ".join(items), legend)

    def _item(
        self, item: Slot | Intent, ksts: Sequence[str], options: str, rng: random.Random, part: int
    ) -> str:
        phrases = self.describe(item, ksts, rng, part)
        if isinstance(phrases, str):
            phrases = (phrases,)
        text = "; ".join(filter(None, map(format_phrase, phrases))) + options
        return text if ksts else text + self.ending_without_kst

    def target(self, state: State, legend: Legend) -> str:
        return write_target(state, legend)

    def parse(self, text: str, legend: Legend) -> Parsed:
        return parse_target(text, legend)


def _list_options(index: int, options: Sequence[str]) -> str:
    return "".join(
        [f" {index}{option_letters(i)}) {format_phrase(value)}" for i, value in enumerate(options)]
    )
