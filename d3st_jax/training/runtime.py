"""How programs are compiled: their precision, their cache, and the memory that they leave."""

import contextlib
import ctypes
import functools
import os
import platform
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import threadpoolctl

# XLA would write and time several kernels for each product of each shape. That takes most of the
# compiler's CPU time, and gains little over cuBLAS's first choice.
GPU_COMPILER_OPTIONS: dict[str, int | bool] = {
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_autotune_level": 0,
}


def tune_process(*, live: bool = False) -> None:
    """Keeps compiled programs on the disk, unless JAX already has a place for them.

    Args:
        live: Also suits a process that tracks a turn at a time. Call it before loading a model.
    """
    if live:
        # After each of NumPy's small products, its idle threads spin on the cores that XLA needs.
        threadpoolctl.threadpool_limits(1, "blas")
        # A turn waits for every result, so handing the work to another thread only costs time.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if not jax.config.values["jax_compilation_cache_dir"]:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(cache / "d3st-jax" / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def compiler_options() -> dict[str, int | bool]:
    """Gives our options for XLA on these devices, but none that the user has set."""
    options = GPU_COMPILER_OPTIONS if jax.default_backend() == "gpu" else {}
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if name not in flags}


class Program:
    """Is `jax.jit` with `compiler_options`. It waits for its first use, since those start JAX."""

    def __init__(self, function: Callable[..., Any], **settings: Any) -> None:
        self._jit = functools.partial(jax.jit, function, **settings)

    @functools.cached_property
    def _jitted(self) -> Any:
        return self._jit(compiler_options=compiler_options() or None)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._jitted(*arguments, **named)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._jitted, name)


def product_precision(usual: str = "highest") -> str:
    """Gives the precision of float32 products: all of it, unless the user has told JAX otherwise.

    By default, a GPU rounds their inputs to 10 bits of mantissa and a TPU to 7.
    """
    return jax.config.values["jax_default_matmul_precision"] or usual


def rounds_products() -> bool:
    """Says whether the inputs of float32 products are to be rounded to bfloat16."""
    return product_precision() == "bfloat16"


def multiplies_bfloat16() -> bool:
    """Says whether the CPU has instructions for products of bfloat16. Only Linux is asked."""
    info = Path("/proc/cpuinfo")
    flags = info.read_text().split() if info.exists() else []
    return "amx_bf16" in flags or "avx512_bf16" in flags


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Traces a block, or a decorated function, in `product_precision`."""
    with jax.default_matmul_precision(product_precision()):
        yield


def release_memory() -> None:
    """Hands freed memory back to the system. glibc keeps some 400 MB after compiling a step."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks. It is best called before JAX has started its threads.

    On a CPU, each program otherwise maps its working memory anew, and spends a sixth to a quarter
    of its time on page faults.
    """
    if platform.libc_ver()[0] == "glibc":
        arenas, mapped_blocks, trim_threshold = -8, -4, -1
        for option, value in ((arenas, 1), (mapped_blocks, 0), (trim_threshold, 2**31 - 1)):
            ctypes.CDLL(None).mallopt(option, value)
