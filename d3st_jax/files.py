"""Reads JSON and TOML into typed records, and writes files and folders atomically."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from d3st_jax.errors import InputError, check_version

_T = TypeVar("_T")

# The largest file in a public corpus, MultiWOZ's data.json, is about a sixth of this.
MAX_FILE_BYTES = 2 * 2**30


def read_text(path: Path) -> str:
    """Reads UTF-8 text, with or without a byte-order mark, and with any line endings."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of 2 GiB a file. Split it.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}, byte {error.start}: not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def parse_json(text: str, kind: type[_T], place: str) -> _T:
    """Parses one JSON value as `kind`. Errors start with `place`, such as a file's name."""
    if not text or text.isspace():
        raise InputError(f"{place} is empty, but should hold JSON. Write or download it again.")
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: {error}. Correct that entry.") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{place}: {_explain_syntax(text, error)}") from None
    except RecursionError:
        raise InputError(
            f"{place}: JSON is nested past the limit of about 1,000 levels. Is it the right file?"
        ) from None


def _explain_syntax(text: str, error: msgspec.DecodeError) -> str:
    if "truncated" in str(error):
        return "the JSON is cut off before its end. Write or download it again."
    if (offset := re.search(r"\(byte (\d+)\)", str(error))) and "\n" in text:
        line = text.encode().count(b"\n", 0, int(offset[1])) + 1
        return f"line {line}: {error}. Correct the syntax there."
    return f"{error}. Correct the syntax there."


def read_json(path: Path, kind: type[_T]) -> _T:
    """Reads a JSON file as `kind`."""
    return parse_json(read_text(path), kind, str(path))


def parse_versioned(text: str, kind: type[_T], place: str, key: str, newest: int) -> _T:
    """Parses a stored format. Its version comes first, since a later layout need not parse."""
    header: Any = parse_json(text, msgspec.defstruct("Header", [(key, int, newest)]), place)
    check_version(place, key, getattr(header, key), newest)
    return parse_json(text, kind, place)


def read_toml(path: Path, kind: type[_T]) -> _T:
    """Reads a TOML file as `kind`."""
    try:
        return msgspec.toml.decode(read_text(path), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: {str(error).rstrip('.?')}. Correct that entry.") from None


def read_json_lines(path: Path, kind: type[_T]) -> Iterator[tuple[str, _T]]:
    """Yields each line's place (for messages) and its value, skipping blank lines."""
    # Not splitlines(), which also breaks at characters that JSON strings may hold.
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            place = f"{path}, line {number}"
            yield place, parse_json(line, kind, place)


def _staging_path(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path` only if the block ends without an error."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
    if path.exists() and not path.is_file():  # Such as /dev/stdout, which must not be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    staging = _staging_path(path)
    try:
        with staging.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)


def check_free(path: Path) -> None:
    """Refuses a place to write to unless it is absent or an empty folder."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose another place, or remove it.")


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a folder that becomes `path` only if the block ends without an error."""
    check_free(path)
    path = path.resolve()
    staging = _staging_path(path)
    staging.mkdir()
    try:
        yield staging
        staging.replace(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def write_json(path: Path, value: Any) -> None:
    """Writes indented JSON atomically."""
    with replacing(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n")


def write_json_lines(path: Path, rows: Iterable[Any]) -> int:
    """Writes one JSON value a line, atomically, and returns how many."""
    encoder = msgspec.json.Encoder()
    count = 0
    with replacing(path) as file:
        for row in rows:
            file.write(encoder.encode(row) + b"\n")
            count += 1
    return count
