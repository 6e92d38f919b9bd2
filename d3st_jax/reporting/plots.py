"""A report's plots, as SVG images to embed."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from d3st_jax.reporting.systems import System
from d3st_jax.reporting.trials import LAST_TURN

# Labels are users' text, in which `$` starts no formula. The salt keeps ids the same in each run.
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "d3st",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.3,
}
_DASHES = ("-", "--", ":", "-.")

_Lines = Callable[[System], Sequence[Mapping[Any, float]]]


class Plot(NamedTuple):
    """A plot's title, and its image as a `data:` address."""

    title: str
    image: str


def plots(systems: Sequence[System]) -> list[Plot]:
    """Draws the learning curves, and JGA by variant and by turn: those that there is data for."""

    def variants(system: System) -> list[dict[str, float]]:
        found = system.mean(lambda trial: trial.by_variant)
        return [found] if len(found) > 1 else []

    def turns(system: System) -> list[dict[int, float]]:
        return [dict(sorted(system.mean(lambda trial: trial.by_turn).items()))]

    drawn = [
        _plot("Training loss", "Step", systems, lambda s: [c.loss for c in s.curves], loss=True),
        _plot("Validation JGA", "Step", systems, lambda s: [c.validation for c in s.curves]),
        _plot("JGA by schema variant", "Variant", systems, variants, floor=True),
        _plot("JGA by turn", f"User turn ({LAST_TURN} includes all later ones)", systems, turns),
    ]
    return [plot for plot in drawn if plot]


def _plot(
    title: str,
    across: str,
    systems: Sequence[System],
    lines: _Lines,
    *,
    loss: bool = False,
    floor: bool = False,
) -> Plot | None:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser's fonts draw the text.
        figure = Figure(figsize=(5.6, 3.4 + 0.1 * len(systems)), layout="constrained")
        axes, legend = figure.subplots(), dict[str, Any]()
        for number, system in enumerate(systems):
            for points in filter(None, lines(system)):
                (legend[system.label],) = axes.plot(
                    list(points),
                    [value * (1 if loss else 100) for value in points.values()],
                    color=f"C{number % 10}",
                    linestyle=_DASHES[number // 10 % len(_DASHES)],
                    marker="o" if not loss or len(points) == 1 else "",
                    markersize=4,
                    clip_on=False,
                )
        if not legend:
            return None
        # A flat line looks robust, so show where predicting nothing would draw one.
        for level in {s.empty_state for s in systems if floor and lines(s)}:
            if level is not None:
                legend["Predicting nothing"] = axes.axhspan(0, 100 * level, color="0.85", zorder=0)
        axes.set(xlabel=across, ylabel="Loss" if loss else "JGA, %")
        axes.set_ylim(bottom=0)
        if across != "Variant":
            whole = MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
            axes.xaxis.set_major_locator(whole)
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=2, frameon=False)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
    return Plot(title, "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode())
