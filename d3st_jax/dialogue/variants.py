"""Renames labels from a schema to a variant of it, as SGD-X's generator does (Lee et al., 2022).

Items match by position. Each name is looked up once, so that two names can swap.
"""

import dataclasses
from collections.abc import Mapping, Sized

from d3st_jax.dialogue.records import Action, Dialogue, Frame, Service, Span, State, Turn
from d3st_jax.errors import InputError

# Only these acts carry an intent's name. Homes_2 also has an ordinary slot named `intent`.
_INTENT_ACTS = frozenset({"INFORM_INTENT", "OFFER_INTENT"})


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServiceNames:
    """What another schema calls one service, its slots and its intents."""

    service: str
    slots: Mapping[str, str]
    intents: Mapping[str, str]


def match_names(
    source: Mapping[str, Service], target: Mapping[str, Service], place: str = "The variant"
) -> dict[str, ServiceNames]:
    """Pairs two schemas by position, by the source's service names. `place` names the target."""
    _check_count("services", source, target, place)
    return {
        old.name: _match_service(old, new, f"{place}, service {new.name}")
        for old, new in zip(source.values(), target.values(), strict=True)
    }


def _match_service(old: Service, new: Service, place: str) -> ServiceNames:
    _check_count("slots", old.slots, new.slots, place)
    _check_count("intents", old.intents, new.intents, place)
    slots = list(zip(old.slots, new.slots, strict=True))
    for was, now in slots:
        # Values are not renamed, so other options mean that the two lists are out of step.
        if was.is_categorical != now.is_categorical or (
            was.is_categorical and set(was.possible_values) != set(now.possible_values)
        ):
            raise InputError(
                f"{place}: slot {now.name!r} stands where {old.name} has {was.name!r}, but its "
                "options differ. Keep the original's order and values in a variant."
            )
    return ServiceNames(
        service=new.name,
        slots={was.name: now.name for was, now in slots},
        intents={was.name: now.name for was, now in zip(old.intents, new.intents, strict=True)},
    )


def _check_count(what: str, old: Sized, new: Sized, place: str) -> None:
    if len(old) != len(new):
        raise InputError(
            f"{place} has {len(new)} {what}, but the original has {len(old)}. "
            "A variant lists the same items in the same order."
        )


def rename_state(state: State, names: ServiceNames) -> State:
    """Gives a state under other names. A name outside the schema stays as it is."""
    slots = names.slots
    return State(
        names.intents.get(state.active_intent, state.active_intent),
        tuple([slots.get(slot, slot) for slot in state.requested_slots]),
        {slots.get(slot, slot): values for slot, values in state.slot_values.items()},
    )


def rename_dialogue(dialogue: Dialogue, names: Mapping[str, ServiceNames]) -> Dialogue:
    """Gives a dialogue with its services, states, acts and spans under other names."""
    turns = [
        Turn(
            turn.speaker,
            turn.utterance,
            tuple([_rename_frame(frame, names[frame.service]) for frame in turn.frames]),
        )
        for turn in dialogue.turns
    ]
    services = [names[name].service if name in names else name for name in dialogue.services]
    return Dialogue(dialogue.id, tuple(turns), tuple(services))


def _rename_frame(frame: Frame, names: ServiceNames) -> Frame:
    spans = frame.spans and tuple(
        [Span(names.slots.get(s.slot, s.slot), s.start, s.exclusive_end) for s in frame.spans]
    )
    return Frame(
        names.service,
        None if frame.state is None else rename_state(frame.state, names),
        tuple([_rename_action(action, names) for action in frame.actions]),
        spans,
    )


def _rename_action(action: Action, names: ServiceNames) -> Action:
    if action.slot == "intent" and action.act in _INTENT_ACTS:
        intents = [names.intents.get(value, value) for value in action.values]
        return Action(action.act, action.slot, tuple(intents))
    if action.slot in names.slots:
        return Action(action.act, names.slots[action.slot], action.values)
    return action
