"""Writes gin/defaults.gin and gin/engines/*.gin from the macros' declarations."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from d3st_jax.experiments.macros import SECTIONS, honours
from d3st_jax.families import Family, Macro
from d3st_jax.families.registry import families

FILES = {
    "defaults.gin": (("builtin", "t5x"), "The macros that both engines honour"),
    "engines/builtin.gin": (("builtin",), "The macros that only the built-in engine honours"),
    "engines/t5x.gin": (("t5x",), "The macros that only T5X honours"),
}


def _entry(macro: Macro, ours: Sequence[Family]) -> list[str]:
    notes = [macro.help]
    if macro.optional and len(users := [f.name for f in ours if honours(f, macro)]) < len(ours):
        notes.append(f"For {' and '.join(users)}.")
    if macro.affects == "training":
        notes.append("[fixed]")
    comment = textwrap.wrap(" ".join(notes), 100, initial_indent="# ", subsequent_indent="# ")
    return [*comment, f"{macro.name} = {macro.default!r}"]


def text_of(name: str) -> str:
    """Lists one file's macros with their defaults."""
    engines, title = FILES[name]
    ours = [f for f in families().values() if type(f).__module__.startswith("d3st_jax.")]
    ours.sort(key=lambda family: family.name)
    sections = {
        **SECTIONS,
        **{f"NETWORK = {family.name!r} alone": family.macros for family in ours},
    }
    lines = [
        f"# {title}, with their defaults.",
        "# A resumed run may not change those marked [fixed]. scripts/write_defaults.py wrote it.",
    ]
    for heading, macros in sections.items():
        # T5X runs only T5, whatever another family's macro allows.
        on_t5x = [m for m in macros if honours(families()["t5"], m)]
        here = [m for m in macros if (m.engines if m in on_t5x else ("builtin",)) == engines]
        if here:
            lines += ["", f"# ---- {heading}", *(line for m in here for line in _entry(m, ours))]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for name in FILES:
        (Path(__file__).parents[1] / "gin" / name).write_text(text_of(name))
