"""`d3st ksts`: mines a table of knowledge-seeking turns, and says how well it covers the schema."""

import argparse
import collections
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from d3st_jax.data.grounding import mining_inputs
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.corpus import Corpus, split_name
from d3st_jax.dialogue.records import MAIN_DOMAINS
from d3st_jax.errors import InputError, check_at_least, check_choice
from d3st_jax.prompts.format import Ksts
from d3st_jax.prompts.grounded import KSTS_PER_ITEM
from d3st_jax.prompts.ksts.extraction import EXTRACTION_RULES
from d3st_jax.prompts.ksts.table_mining import (
    ORIGINS,
    as_ksts,
    diversity,
    keep_attested,
    mine_items,
)
from d3st_jax.prompts.ksts.tables import KstTable, TableSource, read_table, write_table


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
    check_at_least("--count", args.count, 1)
    corpus, split = open_corpus(args.data), split_name(args.split)
    if args.left_out_domain is not None:
        if corpus.kind != "multiwoz" or args.from_table:
            raise InputError("--left_out_domain applies only to mining MultiWOZ. Drop it.")
        check_choice("domain to leave out", args.left_out_domain, MAIN_DOMAINS)
    table, origins = (_copy if args.from_table else _mine)(args, corpus, split)
    write_table(args.out, table)
    print(_coverage(table.ksts, corpus, split, args.count, origins))
    print(f"Wrote {args.out}", file=sys.stderr)


def _mine(args: argparse.Namespace, corpus: Corpus, split: str) -> tuple[KstTable, list[str]]:
    items = mine_items(
        *mining_inputs(corpus, split, args.left_out_domain),
        count=args.count,
        extraction=args.kst_extraction,
        keep_confirmations=args.keep_confirmations,
    )
    if not any(item.ksts for item in items):
        raise InputError(
            f"The {split} split of {corpus.path} gives no KSTs. Label its turns with dialogue "
            "acts such as REQUEST and INFORM_INTENT, or write a table yourself."
        )
    table = KstTable(as_ksts(items), TableSource(corpus.kind, split, args.left_out_domain))
    return table, [origin for item in items for origin in item.ksts.values()]


def _copy(args: argparse.Namespace, corpus: Corpus, split: str) -> tuple[KstTable, list[str]]:
    table = read_table(args.from_table, corpus)
    dialogues, _ = mining_inputs(corpus, split)
    return KstTable(keep_attested(table.ksts, dialogues, corpus.services(split)), table.source), []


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
