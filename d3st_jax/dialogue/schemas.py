"""Reads and checks schemas in SGD's layout, as released or as people write them."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from d3st_jax.dialogue.records import NO_INTENT, Intent, Service, Slot
from d3st_jax.errors import InputError, suggest
from d3st_jax.files import read_json

_OneService = Service | Mapping[str, Any]
# A file's path, one service or several.
Schema = str | Path | _OneService | Sequence[_OneService]

# SGD has these, and no prompt uses them.
_UNUSED_INTENT_KEYS = ("is_transactional", "required_slots", "optional_slots", "result_slots")


def read_schema(path: Path) -> dict[str, Service]:
    """Reads one service or a list of them, and gives them by name in the file's order."""
    return _services(read_json(path, object), str(path))


def load_schema(schema: Schema) -> dict[str, Service]:
    """Does the same for a path, or for services that are already dictionaries or records."""
    if isinstance(schema, str | Path):
        return read_schema(Path(schema).expanduser())
    try:
        plain = msgspec.to_builtins(schema, enc_hook=dict)
    except (TypeError, ValueError):
        raise InputError(
            "The schema holds something that JSON could not. Give a path, a dictionary in SGD's "
            "layout, a Service, or a list of dictionaries or Services."
        ) from None
    return _services(plain, "The schema")


def _services(schema: object, source: str) -> dict[str, Service]:
    entries = schema if isinstance(schema, list | tuple) else [schema]
    if not entries:
        raise InputError(f"{source} lists no services. Add at least one.")
    services = [
        _service(entry, _place(source, "service", number, entry, "service_name"))
        for number, entry in enumerate(entries, start=1)
    ]
    _check_names([service.name for service in services], "service", source)
    return {service.name: service for service in services}


def _place(parent: str, what: str, number: int, entry: object, name_key: str = "name") -> str:
    name = entry.get(name_key) if isinstance(entry, dict) else None
    is_named = isinstance(name, str) and name.strip()
    return f"{parent}, {what} {name if is_named else f'number {number}'}"


def _service(entry: object, place: str) -> Service:
    fields = {"slots": (), **_known_fields(entry, Service, place)}
    for key, read in (("slots", _slot), ("intents", _intent)):
        if isinstance(items := fields.get(key), list | tuple):
            fields[key] = [
                read(item, _place(place, key.removesuffix("s"), number, item))
                for number, item in enumerate(items, start=1)
            ]
    service: Service = _convert(fields, Service, place)
    _check_service(service, place)
    return service


def _slot(entry: object, place: str) -> Slot:
    fields = _known_fields(entry, Slot, place)
    if isinstance(values := fields.get("possible_values"), list | tuple):
        # As SGD spells its own: "2" and "True".
        fields["possible_values"] = [str(v) if isinstance(v, int | float) else v for v in values]
        if values and "is_categorical" not in fields:
            raise InputError(
                f"{place} has possible_values, but no is_categorical. Set it to true if they are "
                "the only options, or to false if they are just examples."
            )
    return _convert(fields, Slot, place)


def _intent(entry: object, place: str) -> Intent:
    return _convert(_known_fields(entry, Intent, place, _UNUSED_INTENT_KEYS), Intent, place)


def _known_fields(
    entry: object, kind: type[msgspec.Struct], place: str, unused: Sequence[str] = ()
) -> dict[str, Any]:
    """Refuses a misspelt key, which would leave its field at the default. Null means absent."""
    known = [*kind.__struct_encode_fields__, *unused]
    if not isinstance(entry, dict):
        raise InputError(f'{place} is not an object. Write it as {{"{known[0]}": ..., ...}}.')
    for key in map(str, entry):
        if key not in known and not key.startswith("_"):
            raise InputError(
                f"{place}: unknown key {key!r}. {suggest(key, known)} "
                "A key of your own must start with an underscore."
            )
    return {key: value for key, value in entry.items() if key in known and value is not None}


def _convert(fields: dict[str, Any], kind: type, place: str) -> Any:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: {error}. Correct that entry.") from None


def _check_service(service: Service, place: str) -> None:
    if not service.slots and not service.intents:
        raise InputError(f"{place} has no slots and no intents. Add at least one.")
    _check_names([slot.name for slot in service.slots], "slot", place)
    _check_names([intent.name for intent in service.intents], "intent", place)
    if any(intent.name == NO_INTENT for intent in service.intents):
        raise InputError(f"{place}: {NO_INTENT!r} stands for no intent. Rename that intent.")
    for slot in service.slots:
        if slot.is_categorical:
            _check_options(slot.possible_values, f"{place}: slot {slot.name!r}")
    items: tuple[Slot | Intent, ...] = (*service.slots, *service.intents)
    for item in items:
        if not all(map(str.strip, item.example_questions)):
            raise InputError(f"{place}: {item.name!r} has an empty example question. Remove it.")


def _check_options(options: Sequence[str], place: str) -> None:
    if not options:
        raise InputError(
            f"{place} is categorical, but has no possible_values. "
            "List them, or set is_categorical to false."
        )
    if not all(map(str.strip, options)):
        raise InputError(f"{place} has an empty option. Remove it.")
    # Prompts are in lower case, so a model could not tell such options apart.
    if twice := repeated(" ".join(option.lower().split()) for option in options):
        raise InputError(f"{place} lists the option {twice[0]!r} more than once. Keep one.")


def _check_names(names: Sequence[str], what: str, place: str) -> None:
    for number, name in enumerate(names, start=1):
        if not name.strip():
            raise InputError(f"{place}: {what} number {number} has an empty name. Name it.")
    if twice := repeated(names):
        raise InputError(f"{place}: more than one {what} is named {twice[0]!r}. Rename one.")


def repeated(names: Iterable[str]) -> list[str]:
    """Gives the names that occur more than once."""
    return [name for name, count in collections.Counter(names).items() if count > 1]
