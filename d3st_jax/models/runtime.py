"""Settings for the whole process that make JAX faster. The commands apply them."""

import ctypes
import os
import platform
from pathlib import Path

import jax

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def cache_folder() -> Path:
    """Gives the folder for what can be made again, such as compiled programs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "d3st-jax"


def tune_process() -> None:
    """Keeps compiled programs on the disk and freed memory in the process. Call it early."""
    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if platform.libc_ver()[0] == "glibc":
        # On a CPU, XLA allocates a step's working memory anew each time. By default glibc hands
        # so large a block back to the kernel, and faulting it in again takes a fifth of the step.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_ARENA_MAX, 1)
