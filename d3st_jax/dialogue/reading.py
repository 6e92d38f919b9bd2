"""Reads JSON that people and other programs wrote into records, and drops nothing in silence.

What has one clear meaning is accepted: a number for a text, one item for a list, null for an absent
key. A key that a record lacks is refused if it is a near-miss of an absent one, and otherwise
noted. Records say how they are read in `Record`'s class attributes.
"""

import collections
import decimal
import difflib
import functools
import json
import logging
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect
from rapidfuzz.distance import OSA

from d3st_jax.dialogue.corpus import Problem
from d3st_jax.errors import InputError
from d3st_jax.files import parse_json, read_text

_T = TypeVar("_T")

UNREAD_KEY = "unread key"

_LISTS = (inspect.ListType, inspect.VarTupleType)
_NAME_KEYS = ("dialogue_id", "service_name", "name", "service")
_MOST_LOGGED = 10

_log = logging.getLogger(__name__)
_describe: Callable[[Any], inspect.Type] = functools.cache(inspect.type_info)


class _Repeating(dict[str, Any]):
    """A JSON object that had `key` more than once."""

    key: str


class Reader:
    """Reads some files, and counts what it passes over in them.

    `foreign` files, such as chat logs, have keys of their own, and none of those is remarked on.
    """

    def __init__(self, *, foreign: bool = False) -> None:
        self._foreign = foreign
        self._places: dict[tuple[str, str], str] = {}
        self._counts: collections.Counter[tuple[str, str]] = collections.Counter()

    def read(self, path: Path, kind: type[_T]) -> _T:
        """Reads a JSON file as `kind`."""
        return self.parse(read_text(path), kind, str(path))

    def parse(self, text: str, kind: type[_T], place: str) -> _T:
        """Parses one JSON value as `kind`. Messages start with `place`."""
        if (found := _as_it_stands(text, kind)) is not None:
            return found
        return self.convert(plain_json(text, place), kind, place)

    def convert(self, value: object, kind: type[_T], place: str) -> _T:
        """Does the same for what is already parsed."""
        return _converted(self._tidy(value, _describe(kind), place), kind, place)

    def problems(self) -> list[Problem]:
        """Gives each thing that was passed over once, with its first place and its count."""
        problems = []
        for (kind, detail), place in self._places.items():
            more = self._counts[kind, detail] - 1
            problems.append(Problem(kind, place + (f" and {more:,} more" if more else ""), detail))
        return problems

    def _note(self, kind: str, place: str, detail: str) -> None:
        if not self._foreign:
            self._places.setdefault((kind, detail), place)
            self._counts[kind, detail] += 1

    def _tidy(self, value: Any, kind: inspect.Type, place: str) -> Any:
        """Gives a value the shape of `kind` if its meaning is clear, and else leaves it be."""
        if isinstance(value, _Repeating):
            raise InputError(f"{place}: the key {value.key!r} is there twice. Merge the two.")
        if isinstance(kind, inspect.UnionType):
            kind = _member(kind, value)
        if isinstance(kind, inspect.StructType):
            return self._record(value, kind, place)
        if isinstance(kind, _LISTS):
            return self._items(value, kind.item_type, place)
        if isinstance(kind, inspect.DictType):
            return self._entries({} if value == [] else value, kind.value_type, place)
        if isinstance(kind, inspect.StrType) and type(value) in (int, float, decimal.Decimal):
            return str(value)
        return float(value) if isinstance(value, decimal.Decimal) else value

    def _value(self, value: Any, kind: inspect.Type, place: str) -> Any:
        """Tidies a slot's value or option, where true is `True`, as SGD spells it."""
        return self._tidy(str(value) if isinstance(value, bool) else value, kind, place)

    def _items(self, value: Any, kind: inspect.Type, place: str) -> Any:
        if value == {}:
            return []
        if not isinstance(value, list | tuple):
            if not _is_one(value, kind):
                return value
            value = [value]
        if not isinstance(kind, inspect.StructType):
            return [self._value(item, kind, place) for item in value]
        items = (
            self._tidy(item, kind, _place(place, kind.cls, position, item))
            for position, item in enumerate(value)
        )
        return [item for item in items if item is not None]

    def _entries(self, value: Any, kind: inspect.Type, place: str) -> Any:
        if not isinstance(value, dict):
            return value
        entries = {}
        for key, item in value.items():
            if isinstance(getattr(kind, "item_type", kind), inspect.StructType):
                entries[key] = self._tidy(item, kind, f"{place}, {key}")
            elif item is None:
                self._note("null value", place, "a name whose value is null is read as absent.")
            else:
                entries[key] = self._value(item, kind, place)
        return entries

    def _record(self, value: Any, kind: inspect.StructType, place: str) -> Any:
        """Gives a record, or None for one that the record's own class says to leave out."""
        fields = {field.encode_name: field for field in kind.fields}
        if not isinstance(value, dict):
            first = next(iter(fields))
            raise InputError(f'{place} is not an object. Write it as {{"{first}": ..., ...}}.')
        given = {
            key: self._tidy(item, fields[key].type, place)
            for key, item in value.items()
            if key in fields and (item is not None or _may_be_null(fields[key].type))
        }
        absent = {key: field.required for key, field in fields.items() if key not in given}
        for key in map(str, value):
            if key not in fields and key not in _unread(kind.cls) and not key.startswith("_"):
                self._other_key(key, absent, kind, place)
        if objection := getattr(kind.cls, "objection", lambda *_: None)(value):
            raise InputError(f"{place} {objection}")
        if (needed := getattr(kind.cls, "void_without", ())) and absent.keys() >= set(needed):
            if "copy_from" not in value:  # MultiWOZ 2.2's way to say that nobody said the value.
                self._note("entry left out", place, f"it has no {' or '.join(needed)}.")
            return None
        return _converted(given, kind.cls, place)

    def _other_key(
        self, key: str, absent: dict[str, bool], kind: inspect.StructType, place: str
    ) -> None:
        """`absent` says of each key that the object lacks whether it is required."""
        required = [name for name in absent if absent[name]]
        meant = near_miss(key, tuple(required if self._foreign else absent))
        if meant or kind.forbid_unknown_fields:
            hint = f" Did you mean {meant!r}?" if meant else _hint(key, tuple(absent))
            raise InputError(
                f"{place}: unknown key {key!r}.{hint} "
                "If it is a key of your own, start it with an underscore."
            )
        # Where a required key is absent, this one is likely to be it under another name.
        if required and (hint := _hint(key, tuple(required))):
            raise InputError(f"{place}: unknown key {key!r}.{hint}")
        known = (*absent, *(field.encode_name for field in kind.fields), *_unread(kind.cls))
        hint = _hint(key, tuple(absent)) or _hint(key, known)
        self._note(UNREAD_KEY, place, f"the key {key!r} is not read.{hint}")


def warn(problems: Iterable[Problem]) -> None:
    """Logs what a reader passed over."""
    found = list(problems)
    for problem in found[:_MOST_LOGGED]:
        _log.warning("Warning: %s", problem)
    if (more := len(found) - _MOST_LOGGED) > 0:
        _log.warning(f"There are {more:,} more. For a corpus, `d3st data check --all` lists them.")


def plain_json(text: str, place: str) -> Any:
    """Parses JSON, keeping what `Reader.convert` needs: numbers as spelt, and repeated keys."""
    parse_json(text, object, place)  # It words the errors, and refuses NaN and deep nesting.
    try:
        return json.loads(text, object_pairs_hook=_object, parse_float=decimal.Decimal)
    except RecursionError:
        raise InputError(f"{place}: JSON is nested too deeply. Is it the right file?") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) == len(pairs):
        return found
    repeating = _Repeating(found)
    repeating.key = collections.Counter(key for key, _ in pairs).most_common(1)[0][0]
    return repeating


def _as_it_stands(text: str, kind: Any) -> Any:
    """Decodes at msgspec's speed, or gives None if there is something to tidy or to remark on."""
    try:
        # Keys are quoted, so one that is unknown or repeated is missed when the quotes are counted.
        known = msgspec.json.encode(_outline_decoder(kind).decode(text))
        if known.count(b'"') == text.count('"'):
            return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError):
        pass
    return None


@functools.cache
def _outline_decoder(kind: Any) -> msgspec.json.Decoder:
    return msgspec.json.Decoder(_outline(_describe(kind)))


def _outline(kind: inspect.Type) -> Any:
    """Gives a type with the same keys as `kind`, whose values are left unparsed."""
    if isinstance(kind, inspect.StructType):
        keys = {field.encode_name: _outline(field.type) for field in kind.fields}
        keys |= dict.fromkeys(_unread(kind.cls), msgspec.Raw)
        fields = [(key, inner, msgspec.UNSET) for key, inner in keys.items()]
        return msgspec.defstruct("Outline", fields, gc=False)
    if isinstance(kind, inspect.DictType):
        return dict[str, _outline(kind.value_type)]  # type: ignore[misc]
    if isinstance(kind, _LISTS) and (inner := _outline(kind.item_type)) is not msgspec.Raw:
        return list[inner]  # type: ignore[valid-type]
    if isinstance(kind, inspect.UnionType):
        members = [inner for inner in map(_outline, kind.types) if inner is not msgspec.Raw]
        return functools.reduce(lambda a, b: a | b, members, None) if members else msgspec.Raw
    return msgspec.Raw


def _unread(cls: type) -> Collection[str]:
    return getattr(cls, "unread_keys", ())


def _converted(value: object, kind: type[_T], place: str) -> _T:
    try:
        # Not strictly, so that "3" and 3.0 are numbers, and "true" and 1 are truth values.
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: {error}. Correct that entry.") from None


def _may_be_null(kind: inspect.Type) -> bool:
    return isinstance(kind, inspect.UnionType) and kind.includes_none


def _member(kind: inspect.UnionType, value: object) -> inspect.Type:
    """Picks the member of a union that a value has the shape of, or else the first."""
    shapes: dict[type, Any] = {
        type(None): inspect.NoneType,
        dict: (inspect.StructType, inspect.DictType),
        list: _LISTS,
        str: inspect.StrType,
        int: inspect.IntType,
    }
    fitting = (each for each in kind.types if isinstance(each, shapes.get(type(value), ())))
    return next(fitting, kind.types[0])


def _is_one(value: object, kind: inspect.Type) -> bool:
    """Says whether a value that stands in place of a list is one of its items."""
    if not isinstance(kind, inspect.StructType):
        return not isinstance(value, dict | None)
    required = {field.encode_name for field in kind.fields if field.required}
    return isinstance(value, dict) and bool(required) and value.keys() >= required


def _place(parent: str, cls: type, position: int, item: object) -> str:
    called = getattr(cls, "called", "entry")
    if called == "turn":
        return f"{parent}, turn {position}"
    names = [item.get(key) for key in _NAME_KEYS] if isinstance(item, dict) else []
    usable = (name for name in names if type(name) in (str, int) and str(name).strip())
    return f"{parent}, {called} {next(usable, f'number {position + 1}')}"


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


@functools.lru_cache(maxsize=1024)
def near_miss(name: str, known: tuple[str, ...]) -> str | None:
    """Finds the name that this one is but for case, separators and a slip or, if long, two."""
    slips = {each: OSA.distance(_letters(name), _letters(each)) for each in known}
    near = [each for each in known if slips[each] <= (1 if len(_letters(each)) < 8 else 2)]
    return min(near, key=slips.__getitem__, default=None)


@functools.lru_cache(maxsize=1024)
def _hint(key: str, known: tuple[str, ...]) -> str:
    nearest = difflib.get_close_matches(key.lower(), known, n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
