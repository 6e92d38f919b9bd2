"""Reads gin files and bindings into plain values, leaving gin's global state alone."""

import dataclasses
import re
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gin import config_parser

import d3st_jax
from d3st_jax.errors import InputError, suggest
from d3st_jax.files import read_text

_PACKAGE = Path(d3st_jax.__file__).parent
_GIN_ERRORS = (SyntaxError, tokenize.TokenError, ValueError, TypeError, RecursionError)


@dataclasses.dataclass(frozen=True)
class Reference:
    """A `%MACRO` or an `@configurable` inside a value. It prints as it was written."""

    text: str

    def __repr__(self) -> str:
        return self.text


class Setting(NamedTuple):
    """A macro or a `configurable.parameter`, its value, and where it was set."""

    name: str
    value: Any
    place: str

    @property
    def is_macro(self) -> bool:
        """Says whether it sets a macro."""
        return "." not in self.name


class Import(NamedTuple):
    """An import statement."""

    module: str
    text: str
    place: str


Statement = Setting | Import


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        name = f"@{scoped_configurable_name}"
        return Reference(f"{name}()" if evaluate else name)

    def macro(self, macro_name: str) -> Reference:
        return Reference(f"%{macro_name}")


def find_file(name: str, folders: Sequence[Path] = ()) -> Path:
    """Looks in the working folder, in `folders`, and then among the installed files."""
    for folder in (Path(), *folders, _PACKAGE, _PACKAGE.parent):
        if (path := folder / Path(name).expanduser()).is_file():
            return path
    installed = [str(path.relative_to(_PACKAGE)) for path in _PACKAGE.glob("gin/**/*.gin")]
    raise InputError(f"There is no gin file {name}. {suggest(name, installed)}")


def read_file(
    name: str, folders: Sequence[Path] = (), _including: tuple[Path, ...] = ()
) -> Iterator[Statement]:
    """Yields a file's statements in order, with those of the files that it includes."""
    path = find_file(name, folders)
    if path.resolve() in _including:
        raise InputError(f"{path} includes itself. Remove that include.")
    try:
        parsed = list(config_parser.ConfigParser(read_text(path), _Delegate()))
    except InputError:
        raise
    except _GIN_ERRORS as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) else ""
        raise InputError(
            f"{path}{line}: {_reason(error)}. Write NAME = VALUE, with text in quotes."
        ) from None
    for statement in parsed:
        if isinstance(statement, config_parser.IncludeStatement):
            nearby = (*folders, path.parent)
            yield from read_file(statement.filename, nearby, (*_including, path.resolve()))
        else:
            yield from _translate(statement, f"{path}, line {statement.location.line_num}")


def read_binding(binding: str) -> Iterator[Statement]:
    """Reads `NAME=VALUE` from a flag. Text may lack its quotes, which shells tend to eat."""
    name, equals, value = (part.strip() for part in binding.partition("="))
    place = f"--gin.{name}"
    if not equals:
        raise InputError(f"{place} has no value. Write {place}=VALUE.")
    try:
        parsed = list(config_parser.ConfigParser(f"{name} = {value}", _Delegate()))
    except _GIN_ERRORS as error:
        if not re.fullmatch(r"\w+", name) or not value or value[0] in "'\"[{(@%":
            raise InputError(
                f"Cannot read {place}={value}: {_reason(error)}. Correct it."
            ) from None
        words = {"true": True, "false": False, "none": None}
        yield Setting(name, words.get(value.lower(), value), place)
        return
    for statement in parsed:
        yield from _translate(statement, place)


def _reason(error: Exception) -> str:
    return str(error.args[0] if error.args else error).partition("\n")[0].rstrip(".")


def _translate(statement: Any, place: str) -> Iterator[Statement]:
    if isinstance(statement, config_parser.ImportStatement):
        yield Import(statement.module, statement.format(), place)
    elif isinstance(statement, config_parser.BindingStatement):
        scope = f"{statement.scope}/" if statement.scope else ""
        parameter = f".{statement.arg_name}" if statement.arg_name else ""
        yield Setting(f"{scope}{statement.selector}{parameter}", statement.value, place)
