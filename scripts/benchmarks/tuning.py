"""Finds each peer's fastest settings on the machine at hand, by short trials."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from worker import CORES, WARM_UP_STEPS, Job

Choices = Mapping[str, Sequence[Any]]
SETTINGS = (
    "peer_microbatch",
    "transformers_batch",
    "ctranslate2_batch",
    "ctranslate2_workers",
    "peer_threads",
    "torch_foreach",
    "torch_compile",
)


def choices_for(name: str, job: Job) -> Choices:
    """Gives the settings that a measure reads, each with the likeliest value first."""
    on_cpu, batch = job["device"] == "cpu", job["batch_size"]
    threads = (CORES, math.ceil(CORES / 2)) if on_cpu else (CORES,)
    if name == "train/transformers":
        sizes = [math.ceil(batch / parts) for parts in ((2, 4, 1) if on_cpu else (1, 2))]
        return {
            "peer_microbatch": sizes,
            "peer_threads": threads,
            "torch_foreach": (not on_cpu, on_cpu),
            "torch_compile": (False, True),
        }
    sizes = (16, 8, 32) if on_cpu else (512, 256, 1024)
    if name == "decode/transformers":
        return {"transformers_batch": sizes, "peer_threads": threads}
    if name.startswith("decode/ctranslate2"):
        return {"ctranslate2_batch": sizes, "ctranslate2_workers": (CORES, 1) if on_cpu else (1,)}
    return {"peer_threads": threads} if name.startswith("turn/ctranslate2") else {}


def shortened(job: Job) -> Job:
    """Cuts a job down to a trial."""
    steps = WARM_UP_STEPS if job["device"] == "cpu" else len(job["batches"])
    counts = {"batches": steps, "rounds": 1, "dialogues": 2}
    return job | {key: job[key][:count] for key, count in counts.items()}


def fastest(
    choices: Choices, seconds: Callable[[Job], float | None]
) -> tuple[Job, list[tuple[Job, float | None]]]:
    """Changes one setting at a time and keeps what is faster. Gives the best, and every trial.

    A trial that failed, for want of memory or of a compiler, has None for its seconds.
    """
    best = {name: values[0] for name, values in choices.items()}
    trials: list[tuple[Job, float | None]] = []
    for name, values in choices.items():
        if len(set(values)) == 1:
            continue
        for value in values:
            if (settings := best | {name: value}) not in [tried for tried, _ in trials]:
                trials.append((settings, seconds(settings)))
        best = min(trials, key=lambda trial: trial[1] or math.inf)[0]
    return best, trials
