"""Finds KSTs in a corpus by its dialogue acts."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from d3st_jax.dialogue.records import SYSTEM, USER, Dialogue, Record, Service
from d3st_jax.errors import check_choice
from d3st_jax.prompts.format import Demonstration, Ksts
from d3st_jax.prompts.ksts.extraction import EXTRACTION_RULES

_INTENT_ACTS = {USER: "INFORM_INTENT", SYSTEM: "OFFER_INTENT"}


class KstTurn(Record, frozen=True, kw_only=True):
    """A turn that does nothing but ask for one slot, or state or offer one intent.

    Attributes:
        is_confirmation: Whether the request proposes values, as in "Is that in Fresno?".
    """

    dialogue_id: str
    turn: int
    speaker: str
    utterance: str
    service: str
    kind: Literal["slots", "intents"]
    name: str
    is_confirmation: bool = False


def kst_turns(dialogues: Iterable[Dialogue], services: Mapping[str, Service]) -> Iterator[KstTurn]:
    """Yields the turns with a single act, over all their frames, that seeks a schema item."""
    slots = {(s.name, slot.name) for s in services.values() for slot in s.slots}
    intents = {(s.name, intent.name) for s in services.values() for intent in s.intents}
    for dialogue in dialogues:
        for position, turn in enumerate(dialogue.turns):
            acts = [(frame.service, action) for frame in turn.frames for action in frame.actions]
            if len(acts) != 1:
                continue
            service, action = acts[0]
            is_request = action.act == "REQUEST" and (service, action.slot) in slots
            if is_request or (
                action.act == _INTENT_ACTS[turn.speaker]
                and len(action.values) == 1
                and (service, action.values[0]) in intents
            ):
                yield KstTurn(
                    dialogue_id=dialogue.id,
                    turn=position,
                    speaker=turn.speaker,
                    utterance=turn.utterance,
                    service=service,
                    kind="slots" if is_request else "intents",
                    name=action.slot if is_request else action.values[0],
                    is_confirmation=is_request and bool(action.values),
                )


def mine_ksts(
    dialogues: Iterable[Dialogue],
    services: Mapping[str, Service],
    *,
    extraction: str = "question",
    keep_confirmations: bool = False,
) -> dict[str, Ksts]:
    """Gives each service's KSTs, one for each occurrence, so that common wordings weigh more."""
    check_choice("KST extraction rule", extraction, EXTRACTION_RULES)
    extract = functools.cache(EXTRACTION_RULES[extraction])
    found: dict[str, dict[str, dict[str, list[str]]]] = {
        name: {"slots": {}, "intents": {}} for name in services
    }
    for turn in kst_turns(dialogues, services):
        if (keep_confirmations or not turn.is_confirmation) and (kst := extract(turn.utterance)):
            found[turn.service][turn.kind].setdefault(turn.name, []).append(kst)
    return {name: Ksts(kinds["slots"], kinds["intents"]) for name, kinds in found.items()}


def rename_ksts(ksts: Ksts, source: Service, target: Service) -> Ksts:
    """Files a service's KSTs under the names of its variant, whose items match by position."""
    slots = {old.name: new.name for old, new in zip(source.slots, target.slots, strict=True)}
    intents = zip(source.intents, target.intents, strict=True)
    return Ksts(
        {new: ksts.slots[old] for old, new in slots.items() if old in ksts.slots},
        {new.name: ksts.intents[old.name] for old, new in intents if old.name in ksts.intents},
        tuple(
            Demonstration(
                each.turns, {slots[s]: v for s, v in each.slot_values.items() if s in slots}
            )
            for each in ksts.demonstrations
        ),
    )
