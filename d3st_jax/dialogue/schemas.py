"""Reads and checks a `schema.json` in SGD's layout."""

import collections
from collections.abc import Iterable, Sequence
from pathlib import Path

from d3st_jax.dialogue.records import NO_INTENT, Service
from d3st_jax.errors import InputError
from d3st_jax.files import read_json


def read_schema(path: Path) -> dict[str, Service]:
    """Reads a list of services, and gives them by name in the file's order."""
    services = read_json(path, list[Service])
    if not services:
        raise InputError(f"{path} lists no services. Add at least one.")
    _check_names([service.name for service in services], "service", str(path))
    for service in services:
        _check_service(service, f"{path}, service {service.name}")
    return {service.name: service for service in services}


def _check_service(service: Service, place: str) -> None:
    _check_names([slot.name for slot in service.slots], "slot", place)
    _check_names([intent.name for intent in service.intents], "intent", place)
    if any(intent.name == NO_INTENT for intent in service.intents):
        raise InputError(f"{place}: {NO_INTENT!r} stands for no intent. Rename that intent.")
    for slot in service.slots:
        if slot.is_categorical and not slot.possible_values:
            raise InputError(
                f"{place}: slot {slot.name!r} is categorical, but has no possible_values. "
                "List them, or set is_categorical to false."
            )


def _check_names(names: Sequence[str], what: str, place: str) -> None:
    for number, name in enumerate(names, start=1):
        if not name.strip():
            raise InputError(f"{place}: {what} number {number} has an empty name. Name it.")
    if twice := repeated(names):
        raise InputError(f"{place}: more than one {what} is named {twice[0]!r}. Rename one.")


def repeated(names: Iterable[str]) -> list[str]:
    """Gives the names that occur more than once."""
    return [name for name, count in collections.Counter(names).items() if count > 1]
