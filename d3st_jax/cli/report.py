"""`d3st report`: tables and a page for runs and their predictions."""

import argparse
from pathlib import Path

from d3st_jax.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "runs",
        type=Path,
        nargs="+",
        metavar="RUN",
        help="a folder with runs or predictions in it, or a file of predictions; the first is the "
        "baseline, and paths that differ only as seed_0 and seed_1 do are one system",
    )
    add("--out", required=True, type=Path, metavar="DIR", help="an earlier report is replaced")
    add("--title", default="Results")
    add("--data", type=Path, help="the corpus (default: the one that was decoded)")
    add("--split", help="train, dev or test (default: the one that was decoded)")
    flags.add_import_module(parser)


def run(args: argparse.Namespace) -> None:
    """Writes the report, and prints its results."""
    from d3st_jax.studies.reports import report

    flags.import_modules(args)
    table = report(*args.runs, out=args.out, title=args.title, data=args.data, split=args.split)
    print(table, end="")
