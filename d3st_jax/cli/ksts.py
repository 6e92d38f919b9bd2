"""`d3st ksts`: mines a table of knowledge-seeking turns, and says how well it covers the schema."""

import argparse
import collections
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from d3st_jax.data.grounding import attested_table, mine_table
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.corpus import Corpus, split_name
from d3st_jax.dialogue.parts import corpus_files, table_files
from d3st_jax.errors import InputError, check_at_least
from d3st_jax.files import check_output
from d3st_jax.prompts.format import Ksts
from d3st_jax.prompts.grounded import KSTS_PER_ITEM
from d3st_jax.prompts.ksts.extraction import EXTRACTION_RULES
from d3st_jax.prompts.ksts.table_mining import (
    ORIGINS,
    diversity,
)
from d3st_jax.prompts.ksts.tables import write_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="SGD's root, or a MultiWOZ version's folder")
    add("--out", required=True, type=Path, metavar="TABLE.json", help="replaced when complete")
    add("--count", type=int, default=KSTS_PER_ITEM, help="KSTs an item (default: %(default)s)")
    add("--split", default="train", help="the split to quote, which the table records")
    add("--kst_extraction", choices=EXTRACTION_RULES, default="question")
    add("--keep_confirmations", action="store_true", help="count requests that propose a value")
    add("--left_out_domain", metavar="DOMAIN", help="a MultiWOZ domain to take nothing from")
    add(
        "--from_table",
        type=Path,
        metavar="TABLE",
        help="mine nothing, but copy this table or folder of mined schemas; as in the report, "
        "the split's own services keep only phrases that occur in it",
    )


def run(args: argparse.Namespace) -> None:
    corpus, split = open_corpus(args.data), split_name(args.split)
    if args.from_table and args.left_out_domain is not None:
        raise InputError("--left_out_domain applies only to mining MultiWOZ. Drop it.")
    check_at_least("--count", args.count, 1)
    check_output(args.out, [*table_files(args.from_table), *corpus_files(corpus)])
    origins: list[str] = []
    if args.from_table:
        table = attested_table(args.from_table, corpus, split)
    else:
        table, origins = mine_table(
            corpus,
            split,
            count=args.count,
            extraction=args.kst_extraction,
            keep_confirmations=args.keep_confirmations,
            left_out_domain=args.left_out_domain,
        )
    write_table(args.out, table)
    print(_coverage(table.ksts, corpus, split, args.count, origins))
    print(f"Wrote {args.out}", file=sys.stderr)


def _coverage(
    ksts: Mapping[str, Ksts], corpus: Corpus, split: str, count: int, origins: Sequence[str]
) -> str:
    groups: dict[str, list[Sequence[str]]] = collections.defaultdict(list)
    without = []
    for service, of_service in ksts.items():
        place = f"in {split}" if service in corpus.services(split) else "elsewhere"
        for kind, entries in (("slots", of_service.slots), ("intents", of_service.intents)):
            groups[f"{kind} {place}"] += entries.values()
            without += [f"  {service}/{name}" for name, phrases in entries.items() if not phrases]
    lines = [f"{'':<18}{'items':>6}{'coverage':>10}{f'with {count}':>9}{'diversity':>11}"]
    for label, items in groups.items():
        if items:
            covered = sum(map(bool, items)) / len(items)
            full = sum(len(phrases) >= count for phrases in items) / len(items)
            spread = [d for phrases in items if (d := diversity(phrases)) is not None]
            mean = f"{statistics.fmean(spread):.2f}" if spread else "-"
            lines.append(f"{label:<18}{len(items):>6}{covered:>10.1%}{full:>9.1%}{mean:>11}")
    if origins:
        lines += ["", "KSTs from " + ", ".join(f"{o}: {origins.count(o):,}" for o in ORIGINS)]
    return "\n".join([*lines, "", f"Items without a KST: {len(without)}", *without])
