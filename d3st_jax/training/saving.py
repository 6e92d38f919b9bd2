"""Has Orbax write a tree, so that it can be read back or else there is one error."""

import contextlib
import errno
import logging
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
import tensorstore

from d3st_jax.errors import InputError
from d3st_jax.files import no_room, plain_path

# Orbax's indices and metadata, beside the arrays' own bytes.
_OVERHEAD_BYTES = 2**17
_SECONDS_TO_END = 10


def save_tree(path: Path, handler: Any, tree: Any) -> None:
    """Writes a new folder. Every process must call it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    size = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(tree))
    _check_room(path.parent, size + _OVERHEAD_BYTES)
    plain = plain_path(path.parent) / path.name
    with _failing_once(), ocp.Checkpointer(handler) as checkpointer:
        checkpointer.save(plain, tree)
    # Orbax only warns if it has written no index.
    index = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{plain}/"}}
    if jax.process_index() == 0 and not tensorstore.KvStore.open(index).result().list().result():
        raise InputError(f"{path} cannot be read back once written. Choose another place.")


def _check_room(folder: Path, size: int) -> None:
    """Spares the disk's other users a write that would fill it and then fail."""
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < size:  # Some mounted buckets tell no size.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@contextlib.contextmanager
def _failing_once() -> Iterator[None]:
    """Keeps Orbax's threads from each printing the full disk that the caller is told of.

    A quota or another writer can still fill it. The filter and the hook stay, since some of those
    reports come only once a failed write is collected.
    """
    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(_is_news)
    before = set(threading.enumerate())
    hook, sys.unraisablehook = sys.unraisablehook, _unless_loop_is_closed
    try:
        yield
    except Exception:
        for thread in set(threading.enumerate()) - before:  # Or they would write on after a tidy.
            if type(thread).__module__.startswith("orbax"):
                thread.join(_SECONDS_TO_END)
        raise
    sys.unraisablehook = hook


def _is_news(record: logging.LogRecord) -> bool:
    return not (record.exc_info and no_room(Path(), record.exc_info[1]))


def _unless_loop_is_closed(report: Any) -> None:
    if str(report.exc_value) != "Event loop is closed":  # TensorStore's late word to a failed save.
        sys.__unraisablehook__(report)
