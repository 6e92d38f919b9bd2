"""`d3st data download` and `d3st data check`."""

import argparse
import collections
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from d3st_jax.data.alphabet import Alphabet, corpus_texts
from d3st_jax.data.vocabulary import VOCABULARY_FILE, Vocabulary
from d3st_jax.dialogue.check import SplitCheck, check_split
from d3st_jax.dialogue.corpora import describe, find_corpora
from d3st_jax.dialogue.corpus import Corpus, Problem, split_name
from d3st_jax.dialogue.download import GITHUB, download
from d3st_jax.dialogue.parts import corpus_files
from d3st_jax.dialogue.records import Dialogue, Service
from d3st_jax.dialogue.releases import public_releases
from d3st_jax.errors import InputError, check_choice
from d3st_jax.families.card import best_checkpoint
from d3st_jax.files import check_output, write_json

_CHECK_VERSION = 1
_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    summary = "get the public corpora from pinned commits, with checked hashes"
    get = actions.add_parser("download", help=summary, description=summary)
    get.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"{', '.join(public_releases())}, or multiwoz for all its versions (default: all)",
    )
    get.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder of downloads")
    get.add_argument(
        "--mirror",
        default=GITHUB,
        metavar="URL",
        help="a server that has the files at URL/OWNER/REPOSITORY/COMMIT/PATH (default: GitHub)",
    )
    get.set_defaults(action=_download)

    summary = "say what a folder is, count its dialogues and list problems in its labels"
    check = actions.add_parser("check", help=summary, description=summary)
    check.add_argument("data", metavar="DATA", help="a corpus, or a folder of downloads")
    check.add_argument("--split", help="train, dev or test (default: all that are there)")
    check.add_argument(
        "--all", action="store_true", help=f"print every problem, not {_SHOWN} of each kind"
    )
    check.add_argument(
        "--vocabulary",
        type=Path,
        metavar="PATH",
        help=f"a model's folder or {VOCABULARY_FILE}, to count what it cannot read (default: T5's)",
    )
    check.add_argument("--json", type=Path, metavar="FILE", help="write counts and every problem")
    check.set_defaults(action=_check)


def run(args: argparse.Namespace) -> None:
    args.action(args)


def _download(args: argparse.Namespace) -> None:
    releases = public_releases()
    names = [name.lower() for name in args.names] or list(releases)
    for name in names:
        check_choice("release", name, [*releases, "multiwoz"])
    chosen = [r for name, r in releases.items() if name in names or name.split("_")[0] in names]
    out = args.out.expanduser()
    download(chosen, out, args.mirror)
    for release in chosen:
        print(out / release.folder)


def _check(args: argparse.Namespace) -> None:
    results = []
    fatal: list[Problem] = []
    vocabulary = _vocabulary_file(args.vocabulary) if args.vocabulary else None
    alphabet = Alphabet.of(Vocabulary.read(vocabulary)) if vocabulary else Alphabet.of_t5()
    name = vocabulary or "T5's vocabulary"

    def unreadable(dialogues: Iterable[Dialogue], services: Iterable[Service]) -> str | None:
        complaint = alphabet.complaint(corpus_texts(dialogues, services))
        return complaint and f"{name} {complaint}"

    for corpus in find_corpora(args.data):
        check_output(args.json, [*corpus_files(corpus), *filter(None, [vocabulary])])
        checks = [check_split(corpus, split, unreadable) for split in _splits(corpus, args.split)]
        print(f"{corpus.path}: {describe(corpus)}")
        print(*_table(checks), *_problem_lines(checks, args.all), "", sep="\n", flush=True)
        fatal += [problem for check in checks for problem in check.problems if problem.fatal]
        about = {"path": str(corpus.path), "kind": corpus.kind, "corpus_version": corpus.version}
        results.append({**about, "splits": checks})
    if args.json:
        write_json(args.json, {"version": _CHECK_VERSION, "corpora": results})
    if fatal:
        raise InputError(f"{len(set(fatal)):,} error(s) stop other commands. The first: {fatal[0]}")


def _vocabulary_file(path: Path) -> Path:
    path = path.expanduser()
    return (best_checkpoint(path) or path) / VOCABULARY_FILE if path.is_dir() else path


def _splits(corpus: Corpus, split: str | None) -> Sequence[str]:
    if split is not None:
        return [split_name(split)]
    try:
        # With no split at all, reading any one says what is wrong.
        return corpus.splits() or ("train",)
    except InputError:
        return ("train",)


def _table(checks: Sequence[SplitCheck]) -> Iterator[str]:
    row = "  {:<6}{:>10}{:>20}{:>10}{:>10}  {}".format
    yield row("split", "dialogues", "in the release", "frames", "services", "variants")
    for check in checks:
        whole = check.in_release
        yield row(
            check.split,
            f"{check.dialogues:,}",
            f"{whole:,} ({check.dialogues / whole:.2%})" if whole else "-",
            f"{check.frames:,}",
            check.services,
            " ".join(check.variants) or "-",
        )
    if any(check.in_release not in (None, check.dialogues) for check in checks):
        yield "  A score on a split that differs from the release is not comparable with others'."


def _problem_lines(checks: Sequence[SplitCheck], show_all: bool) -> Iterator[str]:
    by_kind = collections.defaultdict(list)
    # A fault in a file that the splits share is met once for each.
    for problem in dict.fromkeys(problem for check in checks for problem in check.problems):
        by_kind[not problem.fatal, problem.kind].append(problem)
    if not by_kind:
        yield "  No problems found."
    for (harmless, kind), problems in sorted(by_kind.items()):
        yield f"  {'warning' if harmless else 'error'}: {kind} ({len(problems):,})"
        shown = problems if show_all else problems[:_SHOWN]
        yield from (f"    {problem}" for problem in shown)
        if len(shown) < len(problems):
            yield f"    and {len(problems) - len(shown):,} more, which --all prints"
