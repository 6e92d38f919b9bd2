"""`d3st score`: scores predictions as the official evaluators do."""

import argparse
from pathlib import Path

from d3st_jax.cli import flags
from d3st_jax.files import check_output
from d3st_jax.scoring.fuzzy import FUZZY_RULES
from d3st_jax.scoring.reading import score_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="SGD's root, or a MultiWOZ version's folder")
    add(
        "predictions",
        type=Path,
        nargs="+",
        metavar="PREDICTIONS",
        help="one system's files: rows, states, T5X's inferences, or an official evaluator's input",
    )
    add("--split", required=True, help="train, dev or test")
    add("--variant", help="score only this schema variant (default: those that the files hold)")
    add(
        "--fuzzy",
        choices=FUZZY_RULES,
        default="levenshtein",
        help="how values are matched (default: levenshtein)",
    )
    add("--across_turn", action="store_true", help="judge a turn's SGD frames together")
    add("--partial", action="store_true", help="score the frames given, even if some are missing")
    add(
        "--no_b_and_b",
        action="store_true",
        help="score MultiWOZ's names as its evaluator did before January 2023",
    )
    add("--json", type=Path, metavar="FILE", help="write every figure and the signature here")
    add(
        "--official_out",
        type=Path,
        metavar="PATH",
        help="write the official evaluator's input: a new folder for SGD, a file for MultiWOZ",
    )
    add(
        "--against",
        type=Path,
        nargs="+",
        metavar="PREDICTIONS",
        help="a second system's files for the same dialogues, for a paired test",
    )
    flags.add_import_module(parser)


def run(args: argparse.Namespace) -> None:
    flags.import_modules(args)
    for output in (args.json, args.official_out):
        check_output(output, flags.module_files(args))
    scores, comparison = score_files(
        args.data,
        args.split,
        args.predictions,
        variant=args.variant,
        fuzzy=args.fuzzy,
        across_turn=args.across_turn,
        partial=args.partial,
        b_and_b=not args.no_b_and_b,
        against=args.against or (),
        json=args.json,
        official_out=args.official_out,
    )
    print(scores.text())
    if comparison:
        print(f"\n{comparison.text()}")
