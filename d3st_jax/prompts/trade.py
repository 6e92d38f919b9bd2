"""TRADE's examples as text: the conversation alone, and the pairs that have a value."""

import random

from d3st_jax.dialogue.records import MAIN_DOMAINS, Service, State
from d3st_jax.prompts import values
from d3st_jax.prompts.format import Ksts, Legend, Parsed, Prompt, PromptFormat, register_format


@register_format
class TradeFormat(PromptFormat):
    """No prompt, since TRADE learns an embedding for each domain and slot."""

    name = "trade"
    slots_only = True

    def prompt(self, service: Service, ksts: Ksts, rng: random.Random, part: int = 0) -> Prompt:
        # As published, MultiWOZ's minor domains are not tracked, which leaves 30 pairs.
        tracked = [slot for slot in service.slots if slot.domain in ("", *MAIN_DOMAINS)]
        # Options are not shown. They give a value the schema's spelling.
        options = {slot.name: slot.possible_values for slot in tracked if slot.is_categorical}
        return Prompt("", Legend(tuple([slot.name for slot in tracked]), (), options))

    def target(self, state: State, legend: Legend) -> str:
        filled = [slot for slot in legend.slots if state.slot_values.get(slot)]
        return " ".join(
            [values.write_pair(slot, state, legend, as_letter=False) for slot in filled]
        )

    def parse(self, text: str, legend: Legend) -> Parsed:
        return values.parse_pairs(values.output_text(text), legend, as_letter=False)
