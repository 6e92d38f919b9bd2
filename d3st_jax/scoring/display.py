"""Writes figures and their tables for a terminal or a notebook."""

import html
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


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    """Lays a table out as `table` does, with notes below it. All text is escaped."""
    lines = ["<table>"]
    for tag, row in [("th", header), *(("td", row) for row in rows)]:
        cells = "".join(
            f'<{tag} style="text-align: {"right" if i else "left"}">{html.escape(cell)}</{tag}>'
            for i, cell in enumerate(row)
        )
        lines.append(f"<tr>{cells}</tr>")
    return "\n".join([*lines, "</table>", *(f"<p>{html.escape(note)}</p>" for note in notes)])
