"""`d3st score`: scores predictions as the official evaluators do."""

import argparse
import logging
from pathlib import Path

from d3st_jax import files
from d3st_jax.cli import flags
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.corpus import split_name
from d3st_jax.errors import InputError
from d3st_jax.scoring.comparison import compare
from d3st_jax.scoring.fuzzy import FUZZY_RULES
from d3st_jax.scoring.official import write_official
from d3st_jax.scoring.reading import read_predictions
from d3st_jax.scoring.score import score_predictions

_logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="SGD's root, or a MultiWOZ version's folder")
    add(
        "predictions",
        type=Path,
        nargs="+",
        metavar="PREDICTIONS",
        help="one system's files: rows, T5X's inferences, or an official evaluator's input",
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
    corpus, split = open_corpus(args.data), split_name(args.split)
    _check_outputs(args, corpus.kind)
    rules = {"fuzzy": args.fuzzy, "across_turn": args.across_turn, "partial": args.partial}
    predictions = read_predictions(args.predictions, corpus, split, args.variant)
    if args.official_out and len(predictions) > 1:
        raise InputError("--official_out writes one schema variant. Give one variant's files.")
    scores = score_predictions(corpus, split, predictions, **rules)
    document, text = scores.to_json(), scores.text()
    if args.against:
        others = read_predictions(args.against, corpus, split, args.variant)
        other_scores = score_predictions(corpus, split, others, **rules)
        comparison = compare(scores, other_scores)
        document["against"] = {"signature": other_scores.signature, **comparison.to_json()}
        text += f"\n\n{comparison.text()}"
    if args.official_out:
        write_official(corpus, split, predictions[0], args.official_out)
        _logger.info("Wrote the official evaluator's input to %s", args.official_out)
    if args.json:
        files.write_json(args.json, document)
        _logger.info("Wrote every figure to %s", args.json)
    print(text)


def _check_outputs(args: argparse.Namespace, kind: str) -> None:
    """Refuses, before any work, outputs that would cost the user predictions or each other."""
    inputs = [path.resolve() for path in (*args.predictions, *(args.against or ()))]
    for flag, path in (("--json", args.json), ("--official_out", args.official_out)):
        if path and (path.resolve() in inputs or path.resolve().parent in inputs):
            raise InputError(f"{flag} {path} is among the predictions. Write it somewhere else.")
    if args.json and args.json.is_dir():
        raise InputError(f"--json {args.json} is a folder. Name a file.")
    if not args.official_out:
        return
    if args.json and args.json.resolve().is_relative_to(args.official_out.resolve()):
        raise InputError("--json is at or inside --official_out. Write it somewhere else.")
    if kind == "sgd":
        files.check_free(args.official_out)
