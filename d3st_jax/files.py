"""Reads JSON and TOML into typed records, and writes files and folders atomically."""

import atexit
import contextlib
import errno
import logging
import os
import re
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import filelock
import msgspec

from d3st_jax.errors import InputError, check_version

_T = TypeVar("_T")

# The largest file in a public corpus, MultiWOZ's data.json, is about a sixth of this.
MAX_FILE_BYTES = 2 * 2**30

_LOCK = ".lock"
_STAGING = ".partial"
_MOST_LINKS = 40  # As in Linux.
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]

_log = logging.getLogger(__name__)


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


def check_output(output: Path | None, inputs: Iterable[str | Path | None]) -> None:
    """Refuses, before any work, to replace a file that is an input under any of its names."""
    if output is None or not output.is_file():
        return
    for path in (Path(name).expanduser() for name in inputs if name):
        if path.is_file() and output.samefile(path):
            other = "" if path == output else f" ({path})"
            raise InputError(f"Writing {output} would replace an input{other}. Name another place.")


def no_room(path: Path, error: BaseException | None) -> InputError | None:
    """Words a full disk, which Orbax, safetensors and TensorFlow tell only in an error's text."""
    while error is not None:
        if reason := next((reason for reason in _NO_ROOM if reason in str(error)), None):
            return InputError(
                f"Cannot write {path}: {reason}. Make room, and run the same command again."
            )
        error = error.__cause__
    return None


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to store what is meant for `path` into an error that names it."""
    try:
        yield
    except (InputError, BrokenPipeError):
        raise
    except Exception as error:
        if full := no_room(path, error):
            raise full from None
        if isinstance(error, OSError | UnicodeEncodeError):
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot write {path}: {reason}. Check the path.") from None
        raise


def _descriptor(path: Path) -> int | None:
    """Gives the open descriptor that a path such as /dev/stdout stands for."""
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path` only if the block ends without an error.

    A link is written through. A device, a pipe or an open descriptor is written to as it is.
    """
    with writing(path):
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
        try:
            old = path.stat()
        except FileNotFoundError:
            old = None
        if (descriptor := _descriptor(path)) is not None:
            # Opened anew, a file that the shell has redirected to would lose what it holds.
            sys.stdout.flush()
            with os.fdopen(os.dup(descriptor), "wb") as stream:
                yield stream
        elif old and not stat.S_ISREG(old.st_mode):
            with path.open("wb") as stream:
                yield stream
        else:
            with _staged(path.resolve(), old) as stream:
                yield stream


@contextlib.contextmanager
def _staged(path: Path, old: os.stat_result | None) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}{_STAGING}")
    try:
        with staging.open("xb") as file:
            if old:  # First, so that what is private is never open to others.
                _inherit(staging, old)
            yield file
            file.flush()
            os.fsync(file.fileno())
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)


def _inherit(path: Path, old: os.stat_result) -> None:
    new = path.stat()
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        with contextlib.suppress(OSError):  # Only root may give a file away.
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    if new.st_mode != old.st_mode:
        path.chmod(stat.S_IMODE(old.st_mode))


@contextlib.contextmanager
def locked(folder: Path, part: str = "", *, shown: Path | None = None) -> Iterator[None]:
    """Holds a folder for one command. The system frees the lock however the process ends.

    Args:
        folder: If it is made here and stays empty, it is removed again.
        part: Tells apart commands that share the folder on purpose, as shards do.
        shown: What messages call it.
    """
    is_new, path = not folder.exists(), folder / f"{_LOCK}{part}"
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder.")
    lock = filelock.FileLock(path, timeout=0)
    with writing(shown or folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {shown or folder}. Wait for it, or choose another folder."
            ) from None
    try:
        yield
    finally:
        # Removed while it is held, since filelock starts again if it has locked a removed file.
        with contextlib.suppress(OSError):
            path.unlink()
            if is_new:
                folder.rmdir()
        lock.release()


def check_free(path: Path) -> None:
    """Refuses a place to write to unless it is absent or an empty folder."""
    if path.exists() and (
        not path.is_dir() or any(entry.name not in (_LOCK, _STAGING) for entry in path.iterdir())
    ):
        raise InputError(f"{path} already exists. Choose another place, or remove it.")


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a folder whose contents become `path`'s only if the block ends without an error."""
    check_free(path)
    target = Path(os.path.realpath(path))
    # An empty folder is filled and not replaced: it has a mode, and may be a mount or a shell's.
    home = target if target.is_dir() else target.with_name(f".{target.name}{_STAGING}")
    staging = home / _STAGING
    with locked(home, shown=path), writing(path):
        check_free(path)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
            if home == target:
                for entry in list(staging.iterdir()):
                    entry.rename(target / entry.name)
            else:
                staging.rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def plain_path(folder: Path) -> Path:
    """Gives a folder's absolute path or, if that has unusual characters, a temporary link to it.

    Orbax and TensorFlow read a path as a glob pattern, and TensorStore takes only UTF-8.
    """
    folder = folder.resolve()
    if re.fullmatch(r"[\w./:=+ -]*", folder.as_posix(), re.ASCII):
        return folder
    link = Path(tempfile.mkdtemp(prefix="d3st-"), "folder")
    atexit.register(shutil.rmtree, link.parent, ignore_errors=True)
    link.symlink_to(folder, target_is_directory=True)
    return link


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
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        _log.warning("%s is over 2 GiB. To read it here, cut it up with `split -C 1G`.", path)
    return count
