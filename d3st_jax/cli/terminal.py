"""The standard streams, which must carry any text in any locale, and obey none of it."""

import codecs
import contextlib
import io
import sys
from collections.abc import Iterable
from typing import Any, TextIO

from d3st_jax.errors import visible


class Escaping:
    """A stream that spells out control characters, which a corpus or a chat may hold."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(visible(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self._stream.writelines(map(visible, lines))

    def flush(self) -> None:
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def encoding_for(stream: io.TextIOWrapper) -> str:
    """Gives a stream's encoding. The C locale's ASCII is taken for UTF-8, as in our files."""
    name = codecs.lookup(stream.encoding).name
    return "utf-8" if name == "ascii" else name


def set_encodings() -> None:
    """Lets any character be printed, and a result's path come out as the bytes that it is."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = encoding_for(stream)
            is_exact = stream is sys.stdout and encoding == "utf-8"
            errors = "surrogateescape" if is_exact else "backslashreplace"
            stream.reconfigure(encoding=encoding, errors=errors)


def finish(status: int) -> int:
    """Drops text that could not be written, or Python would try again and change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with contextlib.suppress(OSError):
                stream.close()
    return status
