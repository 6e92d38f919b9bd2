"""Writes a copy's schema in one engineer's style: its names, and how much it describes."""

import dataclasses
import functools
import random
from collections.abc import Sequence

from english import words_of
from shares import Shares

from d3st_jax.dialogue.records import Intent, Service, Slot
from d3st_jax.dialogue.variants import ServiceNames


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wordings:
    """The ways to present a slot or an intent. The first name and description are the original."""

    names: Sequence[str]
    descriptions: Sequence[str]
    options: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()


@functools.cache
def snake_case(name: str) -> str:
    return "_".join(words_of(name))


def camel_case(name: str) -> str:
    first, *rest = words_of(name)
    return first + "".join(word.capitalize() for word in rest)


def present(
    name: str,
    abouts: Sequence[str],
    slots: Sequence[Wordings],
    intents: Sequence[Wordings],
    *,
    is_tool: bool,
    shares: Shares,
    rng: random.Random,
) -> tuple[Service, ServiceNames]:
    """Gives a schema, and what it calls each original name. A tool has its intent's description."""
    is_reworded, is_camel = rng.random() < shares.reworded, rng.random() < shares.camel_case
    is_bare = rng.random() < shares.no_descriptions
    is_nameless = not is_bare and rng.random() < shares.no_names

    def pick(choices: Sequence[Sequence[str]], *, vary: bool) -> list[str]:
        picked: list[str] = []
        for own in choices:
            order = rng.sample(own, len(own)) if vary else own
            taken = set(map(snake_case, picked))
            picked.append(next((c for c in order if snake_case(c) not in taken), own[0]))
        is_distinct = len(set(map(snake_case, picked))) == len(picked)
        return picked if is_distinct or not vary else pick(choices, vary=False)

    # With nothing else to go by, a slot needs the name that was chosen to tell it from the others.
    slot_names = pick([slot.names for slot in slots], vary=is_reworded and not is_bare)
    intent_names = pick([intent.names for intent in intents], vary=is_reworded and not is_tool)
    slot_texts = pick([slot.descriptions for slot in slots], vary=is_reworded)
    intent_texts = pick([intent.descriptions for intent in intents], vary=is_reworded)
    if is_bare:
        is_empty = rng.random() < shares.empty_descriptions
        slot_texts = ["" if is_empty else " ".join(words_of(slot)) for slot in slot_names]
    if is_nameless:
        stem = rng.choice(["arg", "param", "field_", "slot_", "p", "input"])
        slot_names = [f"{stem}{n}" for n in rng.sample(range(len(slots)), len(slots))]
    if is_tool:
        intent_names = list(map(snake_case, intent_names))
    if is_camel:
        slot_names, intent_names = [list(map(camel_case, n)) for n in (slot_names, intent_names)]
    about = rng.choice(abouts) if is_reworded else abouts[0]
    service = Service(
        name,
        tuple(
            Slot(new, text, bool(slot.options), slot.options, example_questions=slot.questions)
            for slot, new, text in zip(slots, slot_names, slot_texts, strict=True)
        ),
        tuple(
            Intent(new, text, intent.questions)
            for intent, new, text in zip(intents, intent_names, intent_texts, strict=True)
        ),
        intent_texts[0] if is_tool else "" if is_bare else about,
    )
    return service, ServiceNames(
        service=name,
        slots={slot.names[0]: new for slot, new in zip(slots, slot_names, strict=True)},
        intents={each.names[0]: new for each, new in zip(intents, intent_names, strict=True)},
    )
