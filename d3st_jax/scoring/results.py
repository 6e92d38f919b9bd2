"""What scoring returns: figures, how they were computed, and each frame's result."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from d3st_jax.dialogue.records import Record, State
from d3st_jax.scoring import uncertainty
from d3st_jax.scoring.display import html_table, percent, span, table
from d3st_jax.scoring.uncertainty import Figure

SCORES_VERSION = 1

# What `Scores.variants` calls the corpus's own schema.
ORIGINAL = "original"

# The official SGD evaluator's groups of services, and the ending of their headline figures' names.
SERVICE_GROUPS = {"#ALL_SERVICES": "", "#SEEN_SERVICES": "_seen", "#UNSEEN_SERVICES": "_unseen"}

# The JGA under each frame's worst variant. Unlike sensitivity, it cannot be bettered by silence.
WORST_JGA = "sgd_x_worst_joint_goal_accuracy"

# Below this support, SGD's frames with an empty gold state weigh about as much in the sensitivity
# as all the others that it counts.
_LEAST_SUPPORT = 0.1
WITHHELD = "n/a"
WHY_WITHHELD = (
    f"Sensitivity is {WITHHELD} where the frames with a gold value score under "
    f"{_LEAST_SUPPORT:.0%} even with their best variants: it leaves out frames that are always "
    "wrong, so predicting nothing would look the most robust."
)

_HEADER = ("figure", "%", "95% interval")
_SGD_X_NAMES = {
    "joint_goal_accuracy": "sgd_x_joint_goal_accuracy",
    "schema_sensitivity": "schema_sensitivity",
}


class FrameResult(Record, frozen=True, kw_only=True):
    """One frame's scores, as fractions.

    Attributes:
        service: The service's name in the corpus's own schema, so that variants line up.
        seen: Whether the training schema has the service; None where that is not known.
        gold: The annotated state, under the variant's names.
        predicted: The predicted state, under the names it was given with.
        metrics: `joint_goal_accuracy` by the official rule, and SGD's other frame metrics.
        strict: Whether the whole state is right by the strict rule.
        wrong_slots: The official score of each slot that scored below 1.
        faults: The kinds of fault in the model's output.
    """

    dialogue_id: str
    turn: int
    service: str
    seen: bool | None
    gold: State
    predicted: State
    metrics: dict[str, float]
    strict: bool
    wrong_slots: dict[str, float]
    faults: tuple[str, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Measurements:
    """What a corpus's scorer finds under one schema variant.

    Attributes:
        metrics: The official evaluator's output, in its layout and units.
        strict: Fractions by stricter rules, grouped as `metrics` is.
        figures: The headline figures, as fractions.
        rules: The scorer's entries for the signature.
        slots_outside_schema: How often each slot that the schema lacks was predicted.
    """

    metrics: Mapping[str, Any]
    strict: Mapping[str, Any]
    figures: Mapping[str, Figure]
    rules: Mapping[str, Any]
    frames: Sequence[FrameResult]
    slots_outside_schema: Mapping[str, int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Coverage:
    """How much of a split was scored."""

    dialogues: int
    split_dialogues: int
    frames: int
    split_frames: int

    @property
    def share(self) -> float:
        """The fraction of the split's dialogues."""
        return self.dialogues / self.split_dialogues


@dataclasses.dataclass(frozen=True, kw_only=True)
class VariantScores:
    """A system's scores under one schema variant.

    Attributes:
        lost_to_case: Each predicted name or value that is wrong by case alone, before gold's.
    """

    measured: Measurements
    signature: Mapping[str, Any]
    coverage: Coverage
    lost_to_case: Sequence[tuple[str, str]] = ()

    def case_warning(self) -> str | None:
        """Says that case alone cost points, if it did."""
        if not self.lost_to_case:
            return None
        given, wanted = self.lost_to_case[0]
        return (
            f"Case alone makes {len(self.lost_to_case):,} of the names and values wrong, such as "
            f"{given!r} for {wanted!r}. Write them as the corpus does, or score rows of states "
            "with fuzzy matching, which forgives case."
        )

    @property
    def malformed_outputs(self) -> int:
        """How many outputs had a fault."""
        return sum(bool(frame.faults) for frame in self.measured.frames)

    def malformed_kinds(self) -> dict[str, int]:
        """Counts faults by kind. One output can have several."""
        kinds = [kind for frame in self.measured.frames for kind in frame.faults]
        return {kind: kinds.count(kind) for kind in sorted(set(kinds))}

    def to_json(self) -> dict[str, Any]:
        """Lays the scores out for a JSON file."""
        return {
            "metrics": self.measured.metrics,
            "signature": self.signature,
            "strict": self.measured.strict,
            "coverage": {**dataclasses.asdict(self.coverage), "share": self.coverage.share},
            "malformed": {"outputs": self.malformed_outputs, "kinds": self.malformed_kinds()},
            "slots_outside_schema": dict(sorted(self.measured.slots_outside_schema.items())),
            "lost_to_case": len(self.lost_to_case),
        }


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Scores:
    """A system's scores on a split.

    Attributes:
        variants: The scores under each schema variant. The headline is the first's, which is
            `ORIGINAL` if that was scored.
        sgd_x: Figures across v1 to v5 if all five were scored, by group of services.
    """

    variants: Mapping[str, VariantScores]
    sgd_x: Mapping[str, Mapping[str, Figure]] = dataclasses.field(default_factory=dict)

    @property
    def _first(self) -> VariantScores:
        return next(iter(self.variants.values()))

    @property
    def joint_goal_accuracy(self) -> float:
        """The headline as a fraction. For a left-out MultiWOZ domain, its `only_` figure."""
        return self._first.measured.figures["joint_goal_accuracy"].value or 0.0

    @property
    def signature(self) -> Mapping[str, Any]:
        """How the first variant's figures were computed."""
        return self._first.signature

    @property
    def frames(self) -> Sequence[FrameResult]:
        """Each frame's result under the first variant, in the split's order."""
        return self._first.measured.frames

    def figures(self) -> dict[str, Figure]:
        """Names the headline figures that there was something to measure for."""
        figures = dict(self._first.measured.figures)
        for name, scores in self.variants.items():
            if name != ORIGINAL and len(self.variants) > 1:
                figure = scores.measured.figures["joint_goal_accuracy"]
                figures[f"joint_goal_accuracy_{name}"] = figure
        for metric, name in _SGD_X_NAMES.items():
            figures |= {name + SERVICE_GROUPS[g]: by[metric] for g, by in self.sgd_x.items()}
        if self.sgd_x:
            figures[WORST_JGA] = self.sgd_x["#ALL_SERVICES"]["worst_joint_goal_accuracy"]
        return {name: figure for name, figure in figures.items() if figure.value is not None}

    def withheld(self) -> list[str]:
        """Names the sensitivities that rest on too little to be shown or compared."""
        return [
            "schema_sensitivity" + SERVICE_GROUPS[group]
            for group, figures in self.sgd_x.items()
            if (figures["sensitivity_support"].value or 0.0) < _LEAST_SUPPORT
        ]

    @functools.cached_property
    def intervals(self) -> dict[str, tuple[float, float] | None]:
        """Each headline figure's 95% bootstrap interval over dialogues."""
        return uncertainty.bootstrap_intervals(self.figures())

    def summary(self) -> dict[str, float]:
        """Gives the headline figures and the number of malformed outputs, for logs."""
        return {
            "joint_goal_accuracy": self.joint_goal_accuracy,
            **{name: figure.value or 0.0 for name, figure in self.figures().items()},
            "malformed_outputs": sum(v.malformed_outputs for v in self.variants.values()),
        }

    def to_json(self) -> dict[str, Any]:
        """Lays everything but the frames out for a JSON file."""
        return {
            "scores_version": SCORES_VERSION,
            **self._first.to_json(),
            "headline": {name: figure.value for name, figure in self.figures().items()},
            "withheld": self.withheld(),
            "intervals": {name: ends and list(ends) for name, ends in self.intervals.items()},
            "bootstrap": {"confidence": uncertainty.CONFIDENCE, "resamples": uncertainty.RESAMPLES},
            "variants": {name: scores.to_json() for name, scores in self.variants.items()},
            "sgd_x": {
                group: {metric: figure.value for metric, figure in figures.items()}
                for group, figures in self.sgd_x.items()
            },
        }

    def text(self) -> str:
        """Writes the headline figures in percent, and what they rest on, for a person to read."""
        return "\n".join([table(_HEADER, self._rows()), "", *self._notes()])

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        return html_table(_HEADER, self._rows(), self._notes())

    def __repr__(self) -> str:
        coverage, signature = self._first.coverage, self.signature
        return (
            f"<Scores: JGA {percent(self.joint_goal_accuracy)}% on {coverage.frames:,} of "
            f"{coverage.split_frames:,} {signature['corpus']} {signature['split']} frames>"
        )

    def _rows(self) -> list[tuple[str, str, str]]:
        withheld = self.withheld()
        return [
            (name, WITHHELD, "-")
            if name in withheld
            else (name, percent(figure.value), span(self.intervals[name]))
            for name, figure in self.figures().items()
        ]

    def _notes(self) -> list[str]:
        notes = []
        for name, scores in self.variants.items():
            prefix = f"{name}: " if len(self.variants) > 1 else ""
            notes += [prefix + note for note in _variant_notes(scores)]
        if self.withheld():
            notes.append(WHY_WITHHELD)
        elif self.sgd_x:
            notes.append(f"Lower sensitivity is more robust only if {WORST_JGA} is no lower.")
        entries = [f"{key}={value}" for key, value in self.signature.items() if value is not None]
        return [*notes, "Signature: " + " | ".join(entries)]


def _commonest(counts: Mapping[str, int]) -> str:
    names = sorted(counts, key=lambda name: (-counts[name], name))
    shown = ", ".join(f"{name} {counts[name]:,}" for name in names[:6])
    return f"{shown}, ..." if len(names) > 6 else shown


def _variant_notes(scores: VariantScores) -> list[str]:
    coverage = scores.coverage
    notes = [
        f"Scored {coverage.dialogues:,} of {coverage.split_dialogues:,} dialogues "
        f"({coverage.share:.1%}), {coverage.frames:,} of {coverage.split_frames:,} frames."
    ]
    if kinds := scores.malformed_kinds():
        notes.append(f"Malformed outputs: {scores.malformed_outputs:,} ({_commonest(kinds)}).")
    if outside := scores.measured.slots_outside_schema:
        total = sum(outside.values())
        notes.append(f"Predicted slots outside the schema: {total:,} ({_commonest(outside)}).")
    if warning := scores.case_warning():
        notes.append(warning)
    return notes
