"""Reads the names and values in another system's state as the schema spells them."""

import functools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from d3st_jax.dialogue.multiwoz_labels import SERVICE
from d3st_jax.dialogue.records import DONTCARE, NO_INTENT, Service, Slot, State
from d3st_jax.errors import InputError, suggest
from d3st_jax.scoring.normalisation import normalise_slot

# Only after a letter, since `1.5` is not `15`, nor `-1` `1`.
_SEPARATORS = re.compile(r"(?<=[^\W\d_])[\s_.'\u2019-]+")
_NUMBER = re.compile(r"\$?(-?\d{1,3}(?:,\d{3})+(?:\.\d+)?|-?\d+(?:\.\d+)?)")

# These are compared in their folded form.
_UNFILLED = {"", "none", "null", "n/a", "unknown", "notmentioned", "notspecified", "unspecified"}
_DONTCARE = {DONTCARE, "donotcare", "doesntmatter", "doesnotmatter", "nopreference", "any"}
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


@functools.lru_cache(maxsize=2**14)
def fold(text: str) -> str:
    """Gives `dontcare` for ` Don't care`, and `hotelbookday` for `Hotel_book day`."""
    return _SEPARATORS.sub("", text.strip().casefold())


def plain(value: Any) -> Any:
    """Unwraps NumPy's values, and gives None for the NaN that pandas puts in an empty cell."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, float) and math.isnan(value) else value


class Names:
    """Finds known names, whatever their case and separators, or by their aliases."""

    def __init__(self, known: Iterable[str], aliases: Iterable[tuple[str, str]] = ()) -> None:
        self.known = frozenset(known)
        self._folded: dict[str, set[str]] = {}
        for alias, name in [*((name, name) for name in self.known), *aliases]:
            self._folded.setdefault(fold(alias), set()).add(name)

    def find(self, name: str) -> str | None:
        """Gives None for a name that stands for no known one, or for several."""
        if name in self.known:
            return name
        found = self._folded.get(fold(name), ())
        return next(iter(found)) if len(found) == 1 else None


class Speller:
    """Writes states in one service's terms.

    Attributes:
        changes: The kinds of change made so far, for the signature.
        strays: For each kind of thing that the schema does not have, words for the first one met.
    """

    def __init__(self, service: Service) -> None:
        self.changes: set[str] = set()
        self.strays: dict[str, str] = {}
        self._is_multiwoz = service.name == SERVICE
        self._slots = {slot.name: slot for slot in service.slots}
        self._slot_names = Names(self._slots, _multiwoz_aliases(service))
        self._intents = Names([NO_INTENT, *(intent.name for intent in service.intents)])

    def state(self, row: Mapping[str, Any], gold: State, place: str) -> tuple[State, list[str]]:
        """Gives a row's state, and the kinds of fault in it."""
        faults: list[str] = []
        slot_values: dict[str, tuple[str, ...]] = {}
        for given, value in self._entries(row["slot_values"], place):
            name = self._name(given, self._slot_names)
            slot = self._slots.get(name) or Slot(name, "")
            spellings = gold.slot_values.get(name, ())
            if not (values := self._values(value, slot, spellings, f"{place}, slot {given}")):
                continue
            if slot_values.setdefault(name, values) != values:
                raise InputError(f"{place}: two keys give {name} different values. Remove one.")
            if name not in self._slots:  # The scorers count these themselves.
                self._stray("slot outside the schema", given, self._slot_names.known, place)
            elif values[0] in (*slot.possible_values, *spellings, DONTCARE):
                continue
            elif slot.is_categorical:
                faults.append(self._stray("not_an_option", value, slot.possible_values, place))
            elif isinstance(plain(value), bool):
                faults.append(self._stray("boolean_for_text", value, ["a string", "null"], place))
        if self._is_multiwoz:  # Its intents and requests are not tracked.
            return State(slot_values=slot_values), faults
        intents = self._names(row, "active_intent", self._intents, place) or (NO_INTENT,)
        if len(intents) > 1:
            raise InputError(f'{place}: "active_intent" names {len(intents)} intents. Give one.')
        requests = self._names(row, "requested_slots", self._slot_names, place)
        for kind, found, names in (
            ("unknown_intent", intents, self._intents),
            ("unknown_request", requests, self._slot_names),
        ):
            faults += [self._stray(kind, x, names.known, place) for x in found if not names.find(x)]
        return State(intents[0], requests, slot_values), faults

    def _stray(self, kind: str, value: object, known: Iterable[str], place: str) -> str:
        if kind not in self.strays:
            self.strays[kind] = f"{value!r}, at {place}. {suggest(str(value), list(known))}"
        return kind

    def _name(self, given: str, names: Names) -> str:
        if (name := names.find(given) or given) != given:
            self.changes.add("names")
        return name

    def _names(self, row: Mapping[str, Any], key: str, names: Names, place: str) -> tuple[str, ...]:
        given = plain(row.get(key))
        if isinstance(given, str | None):
            given = (given or "").split(",")
        if not isinstance(given, list | tuple | set) or not all(isinstance(x, str) for x in given):
            raise InputError(f'{place}: "{key}" is {given!r}. Give names as strings, or null.')
        meant = (self._name(x, names) for x in given if names.find(x) or fold(x) not in _UNFILLED)
        return tuple(dict.fromkeys(meant))

    def _entries(self, slot_values: Any, place: str) -> Iterator[tuple[str, Any]]:
        if plain(slot_values) in (None, []):
            self.changes.add("unfilled")
            return
        if not isinstance(slot_values, Mapping):
            raise InputError(
                f'{place}: "slot_values" is a {type(slot_values).__name__}. Give an object from '
                "each slot's name to its value."
            )
        for name, value in slot_values.items():
            is_domain = self._is_multiwoz and not self._slot_names.find(str(name))
            if is_domain and isinstance(value, Mapping):
                self.changes.add("nested_domains")
                yield from ((f"{name}-{slot}", inner) for slot, inner in value.items())
            else:
                yield str(name), value

    def _values(self, given: Any, slot: Slot, gold: Sequence[str], place: str) -> tuple[str, ...]:
        given = plain(given)
        values = []
        for value in map(plain, given if isinstance(given, list | tuple) else [given]):
            if not isinstance(value, str | int | float | None):
                raise InputError(
                    f"{place}: {value!r} is not a value. Give a string, a number, a boolean, null "
                    "or a list of those."
                )
            text, change = self._value(value, slot, gold)
            if text:
                values.append(text)
            if text != value:
                self.changes.add(change)
        if not values:
            self.changes.add("unfilled")
        elif len(values) > 1:  # Both evaluators read only a prediction's first value.
            self.changes.add("first_of_list")
        return tuple(values)

    def _value(self, value: str | float | None, slot: Slot, gold: Sequence[str]) -> tuple[str, str]:
        """Gives a value's text, which is empty for no value, and the kind of change that is."""
        options = slot.possible_values if slot.is_categorical else ()
        text = "" if value is None else " ".join(str(value).split())
        folded = fold(text)
        if not isinstance(value, str | None):
            # A number or a boolean has no spelling, so it equals any spelling of itself.
            kind = "booleans" if isinstance(value, bool) else "numbers"
            return _equal(text, [*options, *gold]) or text.removesuffix(".0"), kind
        if text in options:
            return text, "spaces"
        # Options come first, since `None` is one of SGD's.
        if same := [option for option in options if fold(option) == folded]:
            return same[0], "options"
        if option := _equal(text, options):
            return option, "options"
        if folded in _UNFILLED | _DONTCARE and folded not in map(fold, gold):
            return ("", "unfilled") if folded in _UNFILLED else (DONTCARE, "dontcare")
        if folded == DONTCARE:
            return DONTCARE, "dontcare"
        # MultiWOZ's gold is in lower case, and its evaluator lowers only some slots.
        if self._is_multiwoz and text != text.lower():
            return text.lower(), "case"
        return text, "spaces"


def _meaning(text: str) -> float | None:
    """Gives the number that a text is, where true and yes are 1, and false and no are 0."""
    if number := _NUMBER.fullmatch(text):
        return float(number[1].replace(",", ""))
    return _TRUTH.get(text.lower())


def _equal(text: str, spellings: Iterable[str]) -> str | None:
    """Finds the spelling of the same number or truth value."""
    if (meaning := _meaning(text)) is None:
        return None
    for spelling in spellings:
        # A flag may be written 1 or 0, but `true` is no answer to how many.
        is_count = text.lower() in _TRUTH and spelling.lower() not in _TRUTH
        if _meaning(spelling) == meaning and not is_count:
            return spelling
    return None


def _multiwoz_aliases(service: Service) -> Iterator[tuple[str, str]]:
    """Yields the names that the versions and the evaluator have for each slot."""
    for slot in service.slots if service.name == SERVICE else ():
        domain, _, name = slot.name.partition("-")
        yield f"{domain}-book{name}", slot.name
        yield f"{domain}-{normalise_slot(name)}", slot.name
