"""A report's tables, as cells of text that each format then escapes."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

from d3st_jax.reporting.mistakes import KINDS
from d3st_jax.reporting.systems import (
    DEV_JGA,
    EMPTY_JGA,
    Estimate,
    System,
    differing_settings,
    with_baselines,
)
from d3st_jax.reporting.trials import SERVICE_KINDS
from d3st_jax.scoring.results import WHY_WITHHELD, WITHHELD, WORST_JGA

_SENSITIVITY = "schema_sensitivity"

# The figures that a table can show. Those with a title in the first group are shown by default.
_USUAL = {
    "joint_goal_accuracy": "JGA",
    "joint_goal_accuracy_seen": "Seen",
    "joint_goal_accuracy_unseen": "Unseen",
    "sgd_x_joint_goal_accuracy": "JGA v1-5",
    _SENSITIVITY: "Sensitivity",
    WORST_JGA: "Worst variant",
    "joint_goal_accuracy_second": "Second descriptions",
    "strict_joint_goal_accuracy": "Strict JGA",
    "slot_accuracy": "Slot accuracy",
    "service_accuracy": "Right services",
    EMPTY_JGA: "Empty state",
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
_STEADIER = "!"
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
    return [
        name for name in _USUAL if any(name in s.estimates or s.withholds(name) for s in systems)
    ]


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


def _only_steadier(system: System, systems: Sequence[System]) -> bool:
    """Says whether it has a lower sensitivity than a system that is right more dependably."""

    def means(of: System) -> list[float]:
        return [of.estimates[name].mean for name in (_SENSITIVITY, WORST_JGA)]

    rivals = [s for s in systems if _SENSITIVITY in s.estimates]
    return _SENSITIVITY in system.estimates and any(
        all(map(operator.lt, means(system), means(rival))) for rival in rivals
    )


def _scored(system: System) -> str:
    if system.frames is None:
        return _ABSENT
    *counts, total = system.frames
    # Rounded down, so that only the whole split reads 100.
    shares = dict.fromkeys(f"{1000 * count // total / 10:.1f}" for count in counts)
    frames = dict.fromkeys(f"{count:,}" for count in counts)
    return f"{' to '.join(shares)} ({' to '.join(frames)} of {total:,})"


def guarded(figures: Sequence[str]) -> list[str]:
    """Puts the worst variant's JGA beside the sensitivity, which misleads without it."""
    names = list(figures)
    if _SENSITIVITY in names and WORST_JGA not in names:
        names.insert(names.index(_SENSITIVITY) + 1, WORST_JGA)
    return names


def results(title: str, systems: Sequence[System], figures: Sequence[str]) -> Table:
    """Gives each system's figures, with any published ones in a marked row below."""
    rows, marks = [], dict[str, str]()
    for system in systems:
        cells = {name: _cell(system.estimates.get(name)) for name in figures}
        cells |= {name: WITHHELD for name in figures if system.withholds(name)}
        if _SENSITIVITY in cells and _only_steadier(system, systems):
            cells[_SENSITIVITY] = f"{_STEADIER} {cells[_SENSITIVITY]}"
        seeds = str(len(system.trials or system.curves))
        rows.append([system.label, seeds, *(cells[name] for name in figures), _scored(system)])
        if (published := system.published) and published.figures.keys() & figures:
            repeats, position = divmod(len(marks), len(_MARKS))
            mark = marks.setdefault(published.source, _MARKS[position] * (repeats + 1))
            theirs = [_percent(published.figures.get(name)) for name in figures]
            rows.append([f"{system.label}, published {mark}", "", *theirs, ""])
    notes = _cautions(systems, figures)
    notes += [f"{mark} Published, and not measured here: {by}." for by, mark in marks.items()]
    header = ["System", "Seeds", *(TITLES[name] for name in figures), "Frames scored, %"]
    return Table(title, header, rows, notes)


def _cautions(systems: Sequence[System], figures: Sequence[str]) -> list[str]:
    notes = [
        "Percentages. Several seeds give their mean ± standard deviation, and one seed its 95% "
        "bootstrap interval over dialogues."
    ]
    if len({trial.pairing for system in systems for trial in system.trials}) > 1:
        notes.append("The predictions were not all scored on the same frames by the same rules.")
    if _SENSITIVITY in figures:
        notes.append(
            "Worst variant is the JGA under each frame's worst variant. Lower sensitivity is "
            "better only where that is no lower."
        )
        if any(system.withholds(_SENSITIVITY) for system in systems):
            notes.append(WHY_WITHHELD)
        if any(_only_steadier(system, systems) for system in systems):
            notes.append(
                f"{_STEADIER} Not more robust: a system with a higher sensitivity does better "
                "under the worst variant."
            )
    return notes


def settings(systems: Sequence[System]) -> Table:
    """Gives the macros that are not the same for all the systems."""
    header = ["Setting", *(system.label for system in systems)]
    rows = [[name, *values] for name, values in differing_settings(systems).items()]
    return Table("Settings that differ", header, rows, text_columns=len(header))


def paired_tests(systems: Sequence[System], figures: Sequence[str]) -> Table:
    """Tests each system against its baseline."""
    rows = []
    for system, baseline in with_baselines(systems):
        differences = system.against(baseline)
        for name in figures:
            if (found := differences.get(name)) and name != EMPTY_JGA:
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
    """Gives JGA under each schema variant, if there are several, beside the empty state's."""
    found = [(system.label, system.mean(lambda trial: trial.by_variant)) for system in systems]
    names = list(dict.fromkeys(name for _, values in found for name in values))
    rows = [
        [label, *(_percent(values.get(name)) for name in names), _percent(system.empty_state)]
        for system, (label, values) in zip(systems, found, strict=True)
        if values and len(names) > 1
    ]
    return Table("JGA by schema variant", ["System", *names, TITLES[EMPTY_JGA]], rows)


def by_mistake(systems: Sequence[System]) -> Table:
    """Counts each kind of mistake."""
    found = [
        (system.label, system.mean(lambda trial: dict.fromkeys(KINDS, 0.0) | dict(trial.mistakes)))
        for system in systems
    ]
    header = ["System", *(kind.capitalize() for kind in KINDS)]
    rows = [[label, *(_percent(rates[kind]) for kind in KINDS)] for label, rates in found if rates]
    return Table("Errors by kind", header, rows, ["Errors in 100 frames."])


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
