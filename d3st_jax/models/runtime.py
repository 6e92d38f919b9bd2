"""A setting for the whole process that makes JAX start faster. The commands apply it."""

import os
from pathlib import Path

import jax


def tune_process() -> None:
    """Keeps compiled programs on the disk, unless JAX already has a place for them."""
    if not jax.config.jax_compilation_cache_dir:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(cache / "d3st-jax" / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
