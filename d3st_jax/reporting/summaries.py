"""A report's tables, as cells of text that each format then escapes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from d3st_jax.reporting.mistakes import KINDS
from d3st_jax.reporting.systems import DEV_JGA, Estimate, System, with_baselines
from d3st_jax.reporting.trials import SERVICE_KINDS

# The figures that a table can show. Those with a title in the first group are shown by default.
_USUAL = {
    "joint_goal_accuracy": "JGA",
    "joint_goal_accuracy_seen": "Seen",
    "joint_goal_accuracy_unseen": "Unseen",
    "sgd_x_joint_goal_accuracy": "JGA v1-5",
    "schema_sensitivity": "Sensitivity",
    "joint_goal_accuracy_second": "Second descriptions",
    "strict_joint_goal_accuracy": "Strict JGA",
    "slot_accuracy": "Slot accuracy",
    "empty_state_joint_goal_accuracy": "Empty state",
    DEV_JGA: "Best dev JGA",
}
TITLES = _USUAL | {
    "sgd_x_joint_goal_accuracy_seen": "v1-5 seen",
    "sgd_x_joint_goal_accuracy_unseen": "v1-5 unseen",
    "average_goal_accuracy": "Average goal accuracy",
    "active_intent_accuracy": "Intent accuracy",
    "requested_slots_f1": "Requests F1",
    "slot_f1": "Slot F1",
}
_ABSENT = "-"
_MARKS = "†‡§¶"


class Table(NamedTuple):
    """A table whose first `text_columns` columns are names, and whose others are figures."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    text_columns: int = 1


def usual_figures(systems: Sequence[System]) -> list[str]:
    """Names the headline figures that any of the systems has."""
    return [name for name in _USUAL if any(name in system.estimates for system in systems)]


def _percent(fraction: float | None, sign: str = "") -> str:
    return _ABSENT if fraction is None else f"{100 * fraction:{sign}z.1f}"


def _span(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(_percent, interval)) if interval else _ABSENT


def _cell(estimate: Estimate | None) -> str:
    if estimate is None:
        return _ABSENT
    if estimate.spread is not None:
        return f"{_percent(estimate.mean)} ± {_percent(estimate.spread)}"
    return _percent(estimate.mean) + (f" ({_span(estimate.interval)})" if estimate.interval else "")


def results(title: str, systems: Sequence[System], figures: Sequence[str]) -> Table:
    """Gives each system's figures, with any published ones in a marked row below."""
    rows, marks = [], dict[str, str]()
    for system in systems:
        seeds = str(len(system.trials or system.curves))
        rows.append([system.label, seeds, *(_cell(system.estimates.get(f)) for f in figures)])
        if (published := system.published) and published.figures.keys() & figures:
            repeats, position = divmod(len(marks), len(_MARKS))
            mark = marks.setdefault(published.source, _MARKS[position] * (repeats + 1))
            theirs = [_percent(published.figures.get(name)) for name in figures]
            rows.append([f"{system.label}, published {mark}", "", *theirs])
    notes = [
        "Percentages. Several seeds give their mean ± standard deviation, and one seed its 95% "
        "bootstrap interval over dialogues."
        + " Lower sensitivity is better."
        * ("schema_sensitivity" in figures),
        *(f"{mark} Published, and not measured here: {source}." for source, mark in marks.items()),
    ]
    return Table(title, ["System", "Seeds", *(TITLES[name] for name in figures)], rows, notes)


def paired_tests(systems: Sequence[System], figures: Sequence[str]) -> Table:
    """Tests each system against its baseline."""
    rows = []
    for system, baseline in with_baselines(systems):
        differences = system.against(baseline)
        for name in figures:
            if (found := differences.get(name)) and not name.startswith("empty_state"):
                change = [_percent(found.difference, "+"), _span(found.interval)]
                names = [system.label, baseline.label, TITLES[name]]
                rows.append([*names, *change, f"{found.p_value:.4f}"])
    note = (
        "The baseline is the first system that was scored on the same frames. The test resamples "
        "dialogues, with seeds pooled, so it says nothing of how training varies between seeds."
    )
    header = ["System", "Baseline", "Figure", "Difference", "95% interval", "p"]
    return Table("Paired tests", header, rows, [note], text_columns=3)


def by_service(systems: Sequence[System]) -> Table:
    """Gives each service's JGA under each system, and its gain over that system's baseline."""
    scored = [system for system in systems if system.trials]
    found = {id(system): system.mean(lambda trial: trial.by_service) for system in scored}
    baselines = {id(system): found[id(baseline)] for system, baseline in with_baselines(scored)}

    def cell(system: System, key: tuple[str, str]) -> str:
        value, before = found[id(system)].get(key), baselines.get(id(system), {}).get(key)
        gain = "" if value is None or before is None else f" ({_percent(value - before, '+')})"
        return _percent(value) + gain

    keys = {key for of_system in found.values() for key in of_system}
    rows = [
        [key[1], key[0], *(cell(system, key) for system in scored)]
        for key in sorted(keys, key=lambda key: (SERVICE_KINDS.index(key[0]), key[1]))
    ]
    header = ["Service", "In training", *(system.label for system in scored)]
    notes = ["The gain over the baseline is in brackets."] if baselines else []
    return Table("JGA by service", header, rows, notes, text_columns=2)


def by_variant(systems: Sequence[System]) -> Table:
    """Gives JGA under each schema variant, if there are several."""
    found = [(system.label, system.mean(lambda trial: trial.by_variant)) for system in systems]
    names = list(dict.fromkeys(name for _, values in found for name in values))
    rows = _rows(found, names) if len(names) > 1 else []
    return Table("JGA by schema variant", ["System", *names], rows)


def by_mistake(systems: Sequence[System]) -> Table:
    """Counts each kind of mistake."""
    found = [
        (system.label, system.mean(lambda trial: dict.fromkeys(KINDS, 0.0) | dict(trial.mistakes)))
        for system in systems
    ]
    header = ["System", *(kind.capitalize() for kind in KINDS)]
    return Table("Errors by kind", header, _rows(found, KINDS), ["Errors in 100 frames."])


def _rows(
    found: Sequence[tuple[str, Mapping[str, float]]], names: Sequence[str]
) -> list[list[str]]:
    return [
        [label, *(_percent(values.get(name)) for name in names)]
        for label, values in found
        if values
    ]


def methods(systems: Sequence[System]) -> Table:
    """Says what each system was scored on, and how."""
    rows = []
    for system in systems:
        described = dict.fromkeys(
            (
                f"{trial.coverage.frames:,} frames of {trial.coverage.dialogues:,} of the "
                f"{trial.coverage.split_dialogues:,} dialogues",
                ", ".join(f"{k}={v}" for k, v in trial.signature.items() if v is not None),
            )
            for trial in system.trials
        )
        rows += [[system.label, *each] for each in described]
    return Table("What was scored", ["System", "Sample", "Signature"], rows, text_columns=3)
