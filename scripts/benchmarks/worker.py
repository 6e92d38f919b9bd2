"""What every contestant's process shares. It needs only the standard library."""

import json
import os
import resource
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

Job = dict[str, Any]
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# PyTorch may compile again when it meets a second shape.
WARM_UP_STEPS = 2


def timed(rounds: Iterable[Any], run: Callable[[Any], Any]) -> dict[str, list[Any]]:
    """Runs each round, and gives their seconds and results."""
    seconds, results = [], []
    for work in rounds:
        start = time.perf_counter()
        results.append(run(work))
        seconds.append(time.perf_counter() - start)
    return {"seconds": seconds, "results": results}


def peak_megabytes() -> float:
    """Gives the most memory that this process has held."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux, that figure would start from the parent's.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def _device_megabytes() -> float | None:
    """Gives the most of a GPU's memory that the framework in use has had allocated."""
    if jax := sys.modules.get("jax"):
        stats = jax.devices()[0].memory_stats()
        return stats["peak_bytes_in_use"] / 1e6 if stats else None
    torch = sys.modules.get("torch")
    return torch.cuda.max_memory_allocated() / 1e6 or None if torch else None


def serve(measures: Mapping[str, Callable[[Job], dict[str, Any]]]) -> None:
    """Runs the measure that the arguments name on a job file, and writes its result file."""
    name, job, result = sys.argv[1:]
    measured = measures[name](json.loads(Path(job).read_text()))
    peaks = {"peak_megabytes": peak_megabytes(), "device_megabytes": _device_megabytes()}
    Path(result).write_text(json.dumps(measured | peaks))
