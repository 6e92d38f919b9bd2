"""Writes tables as Markdown, LaTeX and CSV. Whatever a cell holds stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from d3st_jax.errors import visible
from d3st_jax.reporting.summaries import Table
from d3st_jax.reporting.systems import System, differing_settings

# An underscore inside a word, as in `Buses_3`, is text already.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # After `\\`, they would be options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"†": r"\dag{}", "‡": r"\ddag{}", "§": r"\S{}", "¶": r"\P{}"}
)
_LIKE_A_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def _as_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", visible(" ".join(text.split())))


def markdown(table: Table) -> str:
    """Writes a table under its title."""
    figures = len(table.header) - table.text_columns
    lines = [f"| {' | '.join(map(_as_markdown, row))} |" for row in (table.header, *table.rows)]
    lines.insert(1, "|---" * table.text_columns + "|--:" * figures + "|")
    parts = [f"## {_as_markdown(table.title)}", "\n".join(lines), *map(_as_markdown, table.notes)]
    return "\n\n".join(parts) + "\n"


def _as_latex(text: str) -> str:
    return visible(" ".join(text.split())).translate(_LATEX)


def latex(table: Table) -> str:
    """Writes a `table` environment, which needs the booktabs package."""
    columns = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    header, *rows = (" & ".join(map(_as_latex, r)) + r" \\" for r in (table.header, *table.rows))
    caption = _as_latex(" ".join([f"{table.title}.", *table.notes]))
    lines = [r"\begin{table*}", r"\centering\small", rf"\begin{{tabular}}{{{columns}}}"]
    lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, rf"\caption{{{caption}}}", r"\end{table*}", ""])


def _csv(rows: Iterable[Sequence[object]]) -> str:
    """Starts text that a spreadsheet would run as a formula with an apostrophe."""
    file = io.StringIO()
    csv.writer(file).writerows(
        [f"'{x}" if isinstance(x, str) and _LIKE_A_FORMULA.match(x) else x for x in row]
        for row in rows
    )
    return file.getvalue()


def figures_csv(systems: Sequence[System]) -> str:
    """Writes a row for each figure of each system, in percent, with what it rests on."""
    settings = differing_settings(systems)
    header = ["system", "seeds", "figure", "mean", "standard_deviation", "low", "high"]
    header += ["published", "published_by", "frames", "split_frames"]
    rows: list[list[object]] = [[*header, *settings]]
    for position, system in enumerate(systems):
        published, source = system.published or ({}, "")
        fewest, _, total = system.frames or (None, None, None)
        basis = [fewest, total, *(values[position] for values in settings.values())]
        for name, (mean, spread, interval) in system.estimates.items():
            numbers = (mean, spread, *(interval or (None, None)), published.get(name))
            percents = [None if number is None else round(100 * number, 6) for number in numbers]
            seeds = len(system.trials or system.curves)
            credit = source if name in published else ""
            rows.append([system.label, seeds, name, *percents, credit, *basis])
    return _csv(rows)


def wrong_turns_csv(systems: Sequence[System]) -> str:
    """Writes a row for each mistake in the sampled wrong turns of each system's first seed."""
    header = ["system", "dialogue_id", "turn", "service", "utterance"]
    rows = [
        [
            *(system.label, wrong.frame.dialogue_id, wrong.frame.turn, wrong.frame.service),
            *(wrong.turns[-1].utterance, m.kind, m.slot, m.gold, m.predicted),
        ]
        for system in systems
        for trial in system.trials[:1]
        for wrong in trial.wrong_turns
        for m in wrong.mistakes
    ]
    return _csv([[*header, "kind", "slot", "gold", "predicted"], *rows])
