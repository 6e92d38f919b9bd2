"""The report's formats, which describe slots and intents with KSTs. Targets stay D3ST's.

Each draws KSTs with `draw`, combines them with the schema's words, and leaves joining the phrases
to `D3stFormat`.
"""

import itertools
import random
from collections.abc import Sequence
from typing import ClassVar, Literal

from d3st_jax.dialogue.records import Intent, Slot
from d3st_jax.prompts.d3st import D3stFormat
from d3st_jax.prompts.format import register_format
from d3st_jax.prompts.text import name_as_words

KSTS_PER_ITEM = 5


def draw(ksts: Sequence[str], rng: random.Random) -> list[str]:
    """Gives one of the KSTs, uniformly, or none if there are none."""
    return [ksts[int(rng.random() * len(ksts))]] if ksts else []


def _in_any_order(phrases: Sequence[str], rng: random.Random) -> Sequence[str]:
    # For at most three phrases, one draw among all orders is much cheaper than a shuffle.
    orders = list(itertools.permutations(phrases))
    return orders[int(rng.random() * len(orders))]


@register_format
class KstRandom(D3stFormat):
    """A KST in place of each description."""

    name = "kst_random"
    kst_source = "corpus"

    def describe(
        self, item: Slot | Intent, ksts: Sequence[str], rng: random.Random, part: int
    ) -> Sequence[str]:
        return draw(ksts, rng) or [item.description]


@register_format
class KstRandomConcat(KstRandom):
    """Each frame twice: as `d3st`, and as `kst_random`."""

    name = "kst_random_concat"
    examples_per_frame = 2

    def describe(
        self, item: Slot | Intent, ksts: Sequence[str], rng: random.Random, part: int
    ) -> Sequence[str]:
        return super().describe(item, ksts if part else (), rng, part)


@register_format
class RandomTurn(D3stFormat):
    """The description and a KST, in either order."""

    name = "random_turn"
    kst_source: ClassVar[Literal["none", "corpus", "table"]] = "corpus"
    decoded_as = "turn"
    ending_without_kst = ";"

    def describe(
        self, item: Slot | Intent, ksts: Sequence[str], rng: random.Random, part: int
    ) -> Sequence[str]:
        return _in_any_order([item.description, *draw(ksts, rng)], rng)


@register_format
class RandomTurnSlot(RandomTurn):
    """The description, the item's name and a KST, in any order."""

    name = "random_turn_slot"
    decoded_as = "turn_slot"

    def describe(
        self, item: Slot | Intent, ksts: Sequence[str], rng: random.Random, part: int
    ) -> Sequence[str]:
        return _in_any_order([item.description, name_as_words(item.name), *draw(ksts, rng)], rng)


@register_format
class KstDa(D3stFormat):
    """Each frame six times: as `d3st`, then with each item's first to fifth table entry."""

    name = "kst_da"
    kst_source = "table"
    examples_per_frame = 1 + KSTS_PER_ITEM

    def describe(
        self, item: Slot | Intent, ksts: Sequence[str], rng: random.Random, part: int
    ) -> Sequence[str]:
        return [ksts[(part - 1) % len(ksts)] if part and ksts else item.description]


@register_format
class TableTurn(RandomTurn):
    """`random_turn`, drawing from a table (Coca et al., 2023)."""

    name = "turn"
    kst_source = "table"


@register_format
class TableTurnSlot(RandomTurnSlot):
    """`random_turn_slot`, drawing from a table (Coca et al., 2023)."""

    name = "turn_slot"
    kst_source = "table"
