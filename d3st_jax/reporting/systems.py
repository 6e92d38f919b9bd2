"""A table's row: one system's trials over several seeds, and what was published for it."""

import dataclasses
import functools
import json
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from d3st_jax.reporting.trials import Trial, means
from d3st_jax.scoring import uncertainty
from d3st_jax.scoring.uncertainty import Difference, Figure

_K = TypeVar("_K")

DEV_JGA = "dev_joint_goal_accuracy"
EMPTY_JGA = "empty_state_joint_goal_accuracy"
_MOST_POINTS = 200


class Curve(NamedTuple):
    """A run's training loss and validation JGA, by step."""

    loss: Mapping[float, float]
    validation: Mapping[float, float]

    @classmethod
    def of(cls, metrics: Sequence[Mapping[str, Any]]) -> "Curve":
        """Reads a run's metrics, and averages neighbouring losses down to a few hundred."""
        steps = [row for row in metrics if row.get("kind") == "train" and "loss" in row]
        size = max(1, -(-len(steps) // _MOST_POINTS))
        groups = [steps[start : start + size] for start in range(0, len(steps), size)]
        return cls(
            {g[-1]["step"]: statistics.fmean(row["loss"] for row in g) for g in groups},
            {r["step"]: r["joint_goal_accuracy"] for r in metrics if "joint_goal_accuracy" in r},
        )


class Published(NamedTuple):
    """Other people's figures for a system, as fractions, and whose they are."""

    figures: Mapping[str, float]
    source: str


class Estimate(NamedTuple):
    """A figure's mean over seeds, its standard deviation there, and its interval over dialogues."""

    mean: float
    spread: float | None
    interval: tuple[float, float] | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class System:
    """A way to train and decode, with a trial and a curve for each seed that has one.

    Attributes:
        settings: Its macros by name, less those that vary with the seed. Empty if not known.
    """

    label: str
    trials: Sequence[Trial] = ()
    curves: Sequence[Curve] = ()
    published: Published | None = None
    settings: Mapping[str, object] = dataclasses.field(default_factory=dict)

    def withholds(self, figure: str) -> bool:
        """Says whether some seed got too little right for a sensitivity to mean anything."""
        return any(figure in trial.withheld for trial in self.trials)

    @property
    def frames(self) -> tuple[int, int, int] | None:
        """The fewest and the most frames scored under any seed and variant, and the split's."""
        if not self.trials:
            return None
        counts = [n for trial in self.trials for n in (trial.coverage.frames, *trial.frames)]
        return min(counts), max(counts), max(trial.coverage.split_frames for trial in self.trials)

    @functools.cached_property
    def _figures(self) -> dict[str, Figure]:
        """Pools the seeds dialogue by dialogue, with the weight of one seed in all."""
        pooled = {}
        for name in self.trials[0].figures if self.trials else ():
            if all(name in trial.figures for trial in self.trials):
                parts = [
                    part for trial in self.trials for part in trial.figures[name].parts.items()
                ]
                tops, bottoms = (means((i, part[side]) for i, part in parts) for side in (0, 1))
                pooled[name] = Figure({i: (tops[i], bottoms[i]) for i in tops})
        return pooled

    @functools.cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Every figure that all the seeds have."""
        intervals = uncertainty.bootstrap_intervals(self._figures)
        values = {name: [t.figures[name].value or 0.0 for t in self.trials] for name in intervals}
        if best := [max(curve.validation.values()) for curve in self.curves if curve.validation]:
            values[DEV_JGA] = best
        return {
            name: Estimate(
                statistics.fmean(seeds),
                statistics.stdev(seeds) if len(seeds) > 1 else None,
                intervals.get(name),
            )
            for name, seeds in values.items()
        }

    @property
    def empty_state(self) -> float | None:
        """The JGA of predicting nothing on its frames."""
        return self.estimates[EMPTY_JGA].mean if EMPTY_JGA in self.estimates else None

    def mean(self, breakdown: Callable[[Trial], Mapping[_K, float]]) -> dict[_K, float]:
        """Averages one of a trial's breakdowns over the seeds."""
        return means(pair for trial in self.trials for pair in breakdown(trial).items())

    def is_paired(self, other: "System") -> bool:
        """Says whether both were scored on the same frames by the same rules, under every seed."""
        pairings = {trial.pairing for trial in (*self.trials, *other.trials)}
        return bool(self.trials and other.trials) and len(pairings) == 1

    def against(self, baseline: "System") -> dict[str, Difference]:
        """Tests each figure for a difference from a paired system's."""
        return uncertainty.paired_test(self._figures, baseline._figures)


def differing_settings(systems: Sequence[System]) -> dict[str, list[str]]:
    """Gives each system's value, as text, for each macro that is not the same for all."""
    # As JSON, a tuple equals a list and a path its text.
    known = [json.loads(json.dumps(dict(system.settings), default=str)) for system in systems]

    def cell(settings: Mapping[str, object], name: str) -> str:
        if not settings:
            return "unknown"
        return str(settings.get(name, "-")) or "''"

    differing = {}
    for name in sorted({name for settings in known for name in settings}):
        values = [settings.get(name, ...) for settings in known if settings]
        if any(value != values[0] for value in values):
            differing[name] = [cell(settings, name) for settings in known]
    return differing


def with_baselines(systems: Sequence[System]) -> list[tuple[System, System]]:
    """Gives each system that has one with its baseline: the first before it that it pairs with."""
    return [
        (system, baseline)
        for position, system in enumerate(systems)
        if (baseline := next(filter(system.is_paired, systems[:position]), None))
    ]
