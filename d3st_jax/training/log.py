"""A run's figures, as JSON Lines and as TensorBoard events."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import msgspec
import tensorboardX

from d3st_jax.files import parse_json, read_text, write_json_lines

METRICS_FILE = "metrics.jsonl"


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """Reads a run's rows, without a last one that a kill cut off."""
    path = run / METRICS_FILE
    whole_lines = read_text(path).split("\n")[:-1] if path.exists() else []
    return [parse_json(line, dict[str, Any], str(path)) for line in whole_lines if line.strip()]


class MetricsLog:
    """Appends rows of `step`, `kind` and figures. Only the first process writes."""

    def __init__(self, run: Path, resumed_step: int) -> None:
        self._path = run / METRICS_FILE
        self._events = None
        if jax.process_index() == 0:
            # Steps past the checkpoint will be run again, and must not appear twice.
            kept = [row for row in read_metrics(run) if row["step"] <= resumed_step]
            write_json_lines(self._path, kept)
            self._events = tensorboardX.SummaryWriter(
                str(run / "tensorboard"), purge_step=resumed_step + 1
            )

    def write(self, step: int, kind: str, figures: Mapping[str, float]) -> None:
        """Records a step's `train` or `validation` figures."""
        if self._events is None:
            return
        with self._path.open("ab") as file:
            file.write(msgspec.json.encode({"step": step, "kind": kind, **figures}) + b"\n")
        for name, value in figures.items():
            self._events.add_scalar(f"{kind}/{name}", value, step)

    def close(self) -> None:
        """Writes out the events."""
        if self._events is not None:
            self._events.close()
