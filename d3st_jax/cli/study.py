"""`d3st study`: trains and decodes what a table needs, and reports it."""

import argparse
import signal
import sys
from pathlib import Path

from d3st_jax.cli import flags
from d3st_jax.studies.plan import BUNDLED, plan_study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help=f"a study's TOML file, or one of {', '.join(BUNDLED)}")
    add(
        "--out",
        type=Path,
        default=Path("runs/studies"),
        metavar="DIR",
        help="for runs, results and reports, which studies can share (default: runs/studies)",
    )
    add("--seeds", type=int, nargs="+", metavar="N", help="in place of the study's")
    add("--list", action="store_true", help="print the unfinished jobs' commands, and run none")
    flags.add_gin(parser)


def run(args: argparse.Namespace) -> int:
    """Runs the unfinished jobs in turn, and prints the table."""
    from d3st_jax.studies.runner import run_study, unfinished

    plan = plan_study(
        args.name,
        args.out,
        seeds=args.seeds,
        files=args.gin_file,
        bindings=args.gin_bindings,
        search_paths=args.gin_search_paths,
    )
    if args.list:
        jobs = sorted(unfinished(plan), key=lambda job: job.command != "train")
        sys.stdout.writelines(f"{job}\n" for job in jobs)
    elif table := run_study(plan):
        print(table, end="")
    else:
        return 128 + signal.SIGTERM
    return 0
