"""The `t5x` command: `d3st train`, `infer` and `eval`, on T5X if it is installed."""

import argparse
import sys
from collections.abc import Sequence

from d3st_jax import __version__
from d3st_jax.cli import main as d3st
from d3st_jax.cli import terminal
from d3st_jax.engines.workflow import has_t5x


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="t5x",
        description="Runs an experiment on T5X, or on the built-in engine if T5X is not installed.",
        epilog="`t5x COMMAND --help` lists a command's flags.",
    )
    parser.add_argument("--version", action="version", version=f"d3st-jax {__version__}")
    parser.add_argument("command", choices=("train", "infer", "eval"))
    command, flags = parser.parse_args(arguments[:1]).command, arguments[1:]
    if has_t5x():
        flags.insert(0, "--engine=t5x")
    elif not any(flag.startswith("--engine") for flag in flags):
        print("t5x: T5X is not installed, so the built-in engine is used.", file=sys.stderr)
    return d3st.main([command, *flags])


def console() -> int:
    """Runs the command line of a process that does nothing else."""
    if sys.argv[1:2] == ["train"]:
        d3st.use_huge_pages()
    return terminal.finish(main())


if __name__ == "__main__":
    sys.exit(console())
