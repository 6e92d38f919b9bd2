"""Demonstrations for Show, Don't Tell: chosen from labelled dialogues, or read from a file."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from d3st_jax.dialogue.reading import Reader, warn
from d3st_jax.dialogue.records import DONTCARE, USER, Dialogue, Frame, Service, Turn
from d3st_jax.errors import InputError, check_choice
from d3st_jax.files import parse_versioned, read_text
from d3st_jax.prompts.format import Demonstration
from d3st_jax.prompts.grammar import find_option
from d3st_jax.prompts.sdt import cover

DEMONSTRATIONS_VERSION = 1
# Long enough to show what a value means, where `Fresno` alone would not.
_BEST_WORDS = 9

Demonstrations = dict[str, tuple[Demonstration, ...]]


def choose_demonstrations(
    dialogues: Iterable[Dialogue], services: Mapping[str, Service]
) -> Demonstrations:
    """Picks single utterances: a few that cover each service's slots, and one for each slot."""
    best: dict[tuple[str, str, frozenset[str]], tuple[int, Demonstration]] = {}
    for dialogue in dialogues:
        for service, turn, stated in _statements(dialogue, services):
            key = (service, turn.speaker, frozenset(stated))
            distance = abs(turn.utterance.count(" ") + 1 - _BEST_WORDS - 2 * len(stated))
            if key not in best or distance < best[key][0]:
                best[key] = (distance, Demonstration((Turn(turn.speaker, turn.utterance),), stated))
    offered = collections.defaultdict[tuple[str, bool], list[Demonstration]](list)
    for (service, speaker, _), (_, demonstration) in best.items():
        offered[service, speaker == USER].append(demonstration)
    chosen = {
        name: _few(service, offered[name, True], offered[name, False])
        for name, service in services.items()
    }
    return {name: few for name, few in chosen.items() if few}


def _few(
    service: Service, by_user: Sequence[Demonstration], by_system: Sequence[Demonstration]
) -> tuple[Demonstration, ...]:
    """Takes the system's words only for slots that no user states, such as a phone number."""
    slots = [slot.name for slot in service.slots]
    stated = {slot for each in by_user for slot in each.slot_values}
    offered = [*by_user, *(each for each in by_system if stated.isdisjoint(each.slot_values))]
    kept = cover(slots, offered) + [each for slot in slots for each in cover([slot], offered)]
    return tuple({each.turns: each for each in kept}.values())


def _statements(
    dialogue: Dialogue, services: Mapping[str, Service]
) -> Iterator[tuple[str, Turn, dict[str, str]]]:
    """Yields each turn that states values, with its service and those values."""
    before: dict[str, Mapping[str, tuple[str, ...]]] = {}
    for turn in dialogue.turns:
        for frame in turn.frames:
            if frame.state is None:
                given = {action.slot: action.values for action in frame.actions if action.values}
            else:
                old, before[frame.service] = before.get(frame.service, {}), frame.state.slot_values
                given = {s: v for s, v in frame.state.slot_values.items() if old.get(s) != v}
            service = services.get(frame.service)
            if given and service and (stated := _stated(given, service, turn, frame)):
                yield frame.service, turn, stated


def _stated(
    given: Mapping[str, tuple[str, ...]], service: Service, turn: Turn, frame: Frame
) -> dict[str, str]:
    """Keeps the values that the utterance holds, or for an option such as `True`, its acts do."""
    text, acted = turn.utterance.lower(), {action.slot for action in frame.actions if action.values}
    stated: dict[str, str] = {}
    for slot in service.slots:
        for value in given.get(slot.name, ()):
            if slot.is_categorical:
                is_option = find_option(value, slot.possible_values) is not None
                is_said = is_option and (slot.name in acted if acted else value.lower() in text)
            else:
                is_said = value.lower() in text
            if is_said and value != DONTCARE:
                stated.setdefault(slot.name, value)
    return stated


class _File(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    demonstrations_version: int = DEMONSTRATIONS_VERSION
    services: dict[str, tuple[Demonstration, ...]]


def read_demonstrations(path: Path, services: Mapping[str, Service]) -> Demonstrations:
    """Reads a file of demonstrations, and refuses one that does not fit the schema."""
    text, reader = read_text(path), Reader()
    parse_versioned(text, msgspec.Raw, str(path), "demonstrations_version", DEMONSTRATIONS_VERSION)
    found = reader.parse(text, _File, str(path)).services
    for name, demonstrations in found.items():
        place = str(path)
        try:
            check_choice("service", name, services)
            for number, demonstration in enumerate(demonstrations, start=1):
                place = f"{path}, {name}, demonstration {number}"
                _check(demonstration, services[name])
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    warn(reader.problems())
    return found


def _check(demonstration: Demonstration, service: Service) -> None:
    if not demonstration.turns:
        raise InputError("There are no turns. Add what is said.")
    slots = {slot.name: slot for slot in service.slots}
    for name, value in demonstration.slot_values.items():
        check_choice("slot", name, slots)
        options = slots[name].possible_values
        if slots[name].is_categorical and find_option(value, options) is None:
            check_choice(f"value of {name}", value, (*options, DONTCARE))
