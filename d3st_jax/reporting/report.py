"""Writes a report's files."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

import jinja2

from d3st_jax import __version__
from d3st_jax.files import read_text, replacing
from d3st_jax.reporting import formats, summaries
from d3st_jax.reporting.mistakes import KINDS
from d3st_jax.reporting.plots import plots
from d3st_jax.reporting.systems import System

REPORT_FILES = ("tables.md", "tables.tex", "figures.csv", "wrong_turns.csv", "report.html")

_HERE = Path(__file__).parent


def write_report(
    folder: Path, title: str, systems: Sequence[System], figures: Sequence[str] = ()
) -> str:
    """Writes the tables and the page, each atomically, and returns the results as Markdown.

    Args:
        folder: Where they go. An earlier report there is replaced.
        title: What the table of results is called.
        systems: Its rows, of which the first is the baseline.
        figures: Its columns, among `summaries.TITLES`. By default, the headline figures.
    """
    figures = summaries.guarded(figures or summaries.usual_figures(systems))
    headlines = (
        summaries.results(title, systems, figures),
        summaries.settings(systems),
        summaries.paired_tests(systems, figures),
    )
    breakdowns = (summaries.by_variant, summaries.by_service, summaries.by_mistake)
    details = [table for make in breakdowns if (table := make(systems)).rows]
    first = [table for table in headlines if table.rows]
    last = [table for table in [summaries.methods(systems)] if table.rows]
    texts = (
        "\n".join(map(formats.markdown, first + details + last)),
        "\n".join(map(formats.latex, first + details)),
        formats.figures_csv(systems),
        formats.wrong_turns_csv(systems),
        _page(title, systems, first, details + last),
    )
    for name, text in zip(REPORT_FILES, texts, strict=True):
        with replacing(folder / name) as file:
            file.write(text.encode(errors="replace"))
    return "\n".join(map(formats.markdown, first))


def _page(
    title: str,
    systems: Sequence[System],
    above_plots: Sequence[summaries.Table],
    below_plots: Sequence[summaries.Table],
) -> str:
    script = read_text(_HERE / "filter.js")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    scored = [system for system in systems if system.trials]
    return environment.from_string(read_text(_HERE / "page.html")).render(
        title=title,
        version=__version__,
        above_plots=above_plots,
        plots=plots(systems),
        below_plots=below_plots,
        systems=scored,
        services=sorted({w.frame.service for s in scored for w in s.trials[0].wrong_turns}),
        kinds=KINDS,
        script=script,
        # The page's policy lets this script run and no other.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
