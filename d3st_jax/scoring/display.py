"""Plain-text tables of scores."""

from collections.abc import Sequence


def percent(fraction: float | None) -> str:
    """Writes a fraction in percent, or a dash if it is undefined."""
    return "-" if fraction is None else f"{100 * fraction:.2f}"


def span(interval: tuple[float, float] | None) -> str:
    """Writes an interval of fractions in percent."""
    return "-" if interval is None else f"{percent(interval[0])} to {percent(interval[1]):>6}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligns the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join(
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
        for row in [header, *rows]
    )
