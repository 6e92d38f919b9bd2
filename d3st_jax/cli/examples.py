"""`d3st examples`: writes a split's prompts and targets as JSON Lines."""

import argparse
import sys
from pathlib import Path

import tqdm

from d3st_jax import files
from d3st_jax.cli import flags
from d3st_jax.data.examples import decoding_examples, training_examples
from d3st_jax.data.task_table import Task
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.corpus import split_name
from d3st_jax.dialogue.parts import corpus_files, table_files
from d3st_jax.errors import InputError, check_at_least
from d3st_jax.prompts import format_names
from d3st_jax.prompts.ksts.extraction import EXTRACTION_RULES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="SGD's root, or a MultiWOZ version's folder")
    add("--split", required=True, help="train gives training examples; dev and test, decoding ones")
    add("--out", required=True, type=Path, metavar="FILE.jsonl", help="replaced when complete")
    add("--prompts", default="d3st", metavar="NAME", help=f"one of {', '.join(format_names())}")
    add("--variant", help="v1 to v5 for SGD-X, or second for MultiWOZ's second descriptions")
    add("--seed", type=int, default=0, help="decides indices, letters and KSTs (default: 0)")
    add("--epoch", type=int, default=0, help="the epoch whose training draws to write (default: 0)")
    add("--accumulate_slots", action="store_true", help="never drop a slot from the targets")
    add("--one_spelling", action="store_true", help="train on a value's latest spelling alone")
    flags.add_import_module(parser)
    add = parser.add_argument_group("KSTs").add_argument
    add("--kst_table", metavar="FILE", help="a table, or the folder of Coca's mined schemas")
    add("--kst_extraction", choices=EXTRACTION_RULES, default="question")
    add("--keep_confirmations", action="store_true", help="count requests that propose a value")
    add("--ksts_from_scored_split", action="store_true", help="let prompts quote their own split")
    add("--demonstrations", metavar="FILE", help="SDT's, in place of those from the train split")
    add = parser.add_argument_group("MultiWOZ").add_argument
    add("--left_out_domain", metavar="DOMAIN", help="left out of train; alone in dev and test")
    add(
        "--domains",
        choices=("seen", "all", "unseen"),
        help="what prompts then describe (default: seen for train, otherwise unseen)",
    )
    add("--active_domains_only", action="store_true", help="describe, so reveal, the gold domains")
    add("--no_domain_prefix", action="store_true", help="start no description with its domain")


def run(args: argparse.Namespace) -> None:
    flags.import_modules(args)
    split = split_name(args.split)
    check_at_least("--epoch", args.epoch, 0)
    if args.epoch and split != "train":
        raise InputError("Only the train split is drawn anew each epoch. Drop --epoch.")
    corpus = open_corpus(args.data)
    inputs = [*table_files(args.kst_table), args.demonstrations, *flags.module_files(args)]
    files.check_output(args.out, [*inputs, *corpus_files(corpus)])
    task = _task(args, corpus.kind, training=split == "train")
    make = training_examples if split == "train" else decoding_examples
    examples = make(task, split, variant=args.variant, corpus=corpus)
    indices = tqdm.trange(len(examples), unit=" examples", disable=None, leave=False)
    count = files.write_json_lines(args.out, (examples.get(i, args.epoch).row() for i in indices))
    print(f"Wrote {count:,} examples to {args.out}", file=sys.stderr)


def _task(args: argparse.Namespace, kind: str, *, training: bool) -> Task:
    if args.domains and not args.left_out_domain:
        raise InputError("--domains applies when a domain is left out. Add --left_out_domain.")
    if kind != "multiwoz" and (args.active_domains_only or args.no_domain_prefix):
        raise InputError(f"{args.data} is not MultiWOZ, so it has no domains. Drop that flag.")
    if training:
        stage = {"kst_table": args.kst_table, "domains": args.domains or "seen"}
    else:
        stage = {
            "decode_prompts": args.prompts,
            "decode_kst_table": args.kst_table,
            "decode_domains": args.domains or "unseen",
        }
    return Task(
        name=f"{kind}_{args.prompts}",
        corpus=kind,
        prompts=args.prompts,
        seed=args.seed,
        accumulate_slots=args.accumulate_slots,
        one_spelling=args.one_spelling,
        kst_extraction=args.kst_extraction,
        keep_confirmations=args.keep_confirmations,
        ksts_from_scored_split=args.ksts_from_scored_split,
        demonstrations=args.demonstrations,
        left_out_domain=args.left_out_domain,
        active_domains_only=args.active_domains_only,
        domain_prefix=not args.no_domain_prefix,
        **stage,
    )
