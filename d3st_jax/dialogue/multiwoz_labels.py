"""Turns MultiWOZ's slot names, states, acts and descriptions into one service's records."""

import functools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from d3st_jax.dialogue.reading import Reader, warn
from d3st_jax.dialogue.records import Action, Record, Service, Slot, State
from d3st_jax.dialogue.schemas import repeated
from d3st_jax.errors import InputError, suggest

SERVICE = "multiwoz"

# An act's name, such as `Hotel-Request`, to its pairs of slot and value.
Acts = dict[str, list[tuple[str, str]]]

_NO_VALUE = frozenset({"", "not mentioned", "none"})

# 2.1 describes these two, but no dialogue fills them and the 2.2 schema leaves them out.
_UNTRACKED = frozenset({"bus-arriveby", "bus-people"})

# The releases' states hold these, though their schema does not.
LABELLED_ANYWAY = _UNTRACKED | {"train-ticket"}

# 2.1's acts abbreviate the slots that 2.2's spell out.
_ACT_SLOTS = {
    "addr": "address",
    "arrive": "arriveby",
    "car": "type",
    "depart": "departure",
    "dest": "destination",
    "fee": "entrancefee",
    "id": "trainid",
    "leave": "leaveat",
    "open": "openhours",
    "post": "postcode",
    "price": "pricerange",
    "ticket": "price",
}


class DomainState(Record, frozen=True):
    """One domain of a system turn's `metadata`. Values are lists where 2.2's converter wrote it."""

    book: dict[str, str | list[Any]]
    semi: dict[str, str | list[str]]


@functools.lru_cache(maxsize=1024)
def slot_name(name: str) -> str:
    """Gives `hotel-day` for `hotel-book day`, `hotel-bookday`, `Hotel-Book-Day` and itself."""
    domain, _, slot = name.strip().lower().partition("-")
    return f"{domain}-{slot.removeprefix('book').lstrip(' -_')}"


def dialogue_id(name: str) -> str:
    """Gives `mul0708` for `MUL0708.json`, as the official evaluator does."""
    return name.strip().lower().removesuffix(".json")


@functools.lru_cache(maxsize=16384)
def _alternatives(value: str) -> tuple[str, ...]:
    value = value.strip().lower()
    if value in _NO_VALUE:
        return ()
    separator = next((mark for mark in "|><" if mark in value), "|")
    return tuple(part.strip() for part in value.split(separator) if part.strip())


def _listed(values: Sequence[Any]) -> tuple[str, ...]:
    return tuple(str(value).strip().lower() for value in values)


def state_from_metadata(metadata: Mapping[str, DomainState]) -> State:
    """Reads the state of 2.1 or 2.4, which the system turn after a user's holds."""
    slot_values = {}
    for domain, parts in metadata.items():
        for slot, value in (*parts.book.items(), *parts.semi.items()):
            if value and slot != "booked":
                values = _alternatives(value) if isinstance(value, str) else _listed(value)
                if values:
                    slot_values[slot_name(f"{domain}-{slot}")] = values
    return State(slot_values=slot_values)


def merge_states(states: Sequence[State]) -> State:
    """Joins a 2.2 turn's states, which come one a domain. Intents and requests are not tracked."""
    return State(
        slot_values={
            slot_name(slot): _listed(values)
            for state in states
            for slot, values in state.slot_values.items()
            if values
        }
    )


def read_actions(acts: Acts, domains: Collection[str], abbreviated: bool) -> tuple[Action, ...]:
    """Gives an action for each slot of each act on one of `domains`.

    `general-` and `Booking-` acts belong to no domain, so they are left out, as in the report.
    """
    actions = []
    for name, pairs in acts.items():
        domain, _, act = name.lower().partition("-")
        if domain not in domains:
            continue
        for slot, value in pairs or [("none", "none")]:
            slot, value = slot.strip().lower(), value.strip().lower()
            if slot == "none":
                actions.append(Action(act.upper()))
                continue
            if abbreviated:
                is_duration = (domain, slot) == ("train", "time")
                slot = "duration" if is_duration else _ACT_SLOTS.get(slot, slot)
            values = () if value == "?" else (value,)
            actions.append(Action(act.upper(), slot_name(f"{domain}-{slot}"), values))
    return tuple(actions)


class _SchemaSlot(Record, frozen=True):
    called = "slot"
    unread_keys = ("description",)

    name: str
    is_categorical: bool
    possible_values: tuple[str, ...] = ()


class _SchemaDomain(Record, frozen=True):
    called = "service"
    unread_keys = ("service_name", "description", "intents")

    slots: tuple[_SchemaSlot, ...]


def read_service(descriptions: Path, schema: Path, wording: int) -> Service:
    """Joins 2.1's descriptions (each slot's at position `wording`) to 2.2's options."""
    reader = Reader()
    described = reader.read(descriptions, dict[str, tuple[str, ...]])
    if twice := repeated(map(slot_name, described)):
        raise InputError(f"{descriptions} describes {twice[0]} under two names. Remove one.")
    domains = reader.read(schema, list[_SchemaDomain])
    known = {slot_name(slot.name): slot for domain in domains for slot in domain.slots}
    slots = []
    for key, wordings in described.items():
        if (name := slot_name(key)) in _UNTRACKED:
            continue
        if name not in known:
            raise InputError(f"{descriptions}: {key!r} is not in {schema}. {suggest(name, known)}")
        if len(wordings) <= wording:
            raise InputError(f"{descriptions}: {key!r} has no description {wording + 1}. Add one.")
        if known[name].is_categorical and not known[name].possible_values:
            raise InputError(f"{schema}: {name} is categorical, but has no possible_values.")
        slots.append(
            Slot(
                name=name,
                description=wordings[wording].lower(),
                is_categorical=known[name].is_categorical,
                possible_values=_listed(known[name].possible_values),
                domain=name.partition("-")[0],
            )
        )
    if not slots:
        raise InputError(f"{descriptions} describes no slots. Download it again.")
    warn(reader.problems())
    return Service(name=SERVICE, slots=tuple(slots))
