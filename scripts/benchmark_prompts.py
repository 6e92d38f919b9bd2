#!/usr/bin/env python3
"""Measures the cost of each prompt format on a training split in SGD's layout.

Times are CPU seconds, which other work on the machine disturbs less than the clock.
"""

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from d3st_jax.data.examples import training_examples
from d3st_jax.data.task_table import get_task
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.dialogue.sgd import dialogue_files
from d3st_jax.prompts import D3stFormat, format_names, get_format


def json_seconds(data: Path) -> float:
    """Times `json.load` on the split's files, keeping none, which is its fastest use."""
    start = time.process_time()
    for path in dialogue_files(data / "train"):
        with path.open(encoding="utf-8") as file:
            json.load(file)
    return time.process_time() - start


def command_cost(data: Path, prompts: str) -> tuple[float, float]:
    """Gives the seconds and peak gigabytes of `d3st examples`, from start-up to the full file."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--split", "train", "--prompts", prompts, "--out", f"{folder}/rows.jsonl"]
        process = subprocess.Popen([sys.executable, "-m", "d3st_jax", "examples", data, *flags])
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"d3st examples failed for {prompts}")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * bytes_per_unit / 1e9


def formatting_cost(corpus: Corpus, prompts: str) -> tuple[float, int]:
    """Gives the seconds that mining and formatting alone take, and the number of examples."""
    start = time.process_time()
    # A copy shares the dialogues that were read, but not the KSTs mined for an earlier format.
    examples = training_examples(get_task(f"sgd_{prompts}"), corpus=copy.copy(corpus))
    count = sum(1 for _ in examples)
    return time.process_time() - start, count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="SGD's root")
    usual = [name for name in format_names() if isinstance(get_format(name), D3stFormat)]
    parser.add_argument("--prompts", nargs="+", choices=format_names(), default=usual)
    args = parser.parse_args()
    names = list(dict.fromkeys(["d3st", *args.prompts]))
    parsing = json_seconds(args.data)
    # Before the corpus is read here, since a child's peak memory starts from its parent's.
    commands = {name: command_cost(args.data, name) for name in names}
    corpus = open_corpus(args.data, "sgd")
    corpus.split("train")
    formatting = {name: formatting_cost(corpus, name) for name in names}
    print(f"json.load takes {parsing:.1f} s.\n")
    print("| Format | Rows | Command, s | / `json.load` | / `d3st` | Peak GB ", end="")
    print("| Mining and formatting, s | / `d3st` |\n|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in names:
        (whole, memory), (alone, rows) = commands[name], formatting[name]
        print(
            f"| `{name}` | {rows:,} | {whole:.1f} | {whole / parsing:.1f} "
            f"| {whole / commands['d3st'][0]:.2f} | {memory:.2f} "
            f"| {alone:.1f} | {alone / formatting['d3st'][0]:.2f} |"
        )


if __name__ == "__main__":
    main()
