"""`d3st report`: tables and a page for runs and their predictions."""

import argparse
import collections
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from d3st_jax.errors import InputError
from d3st_jax.experiments import modules
from d3st_jax.studies.outcomes import Reader, decoding_of

_SEED = re.compile(r"[/_.-]?(?<![a-z])seed[_=-]?\d+", re.IGNORECASE)

_log = logging.getLogger(__name__)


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
    modules.add_argument(parser)


def run(args: argparse.Namespace) -> None:
    """Writes the report, and prints its results."""
    from d3st_jax.reporting.report import write_report

    modules.import_named(args)
    if args.out.is_file():
        raise InputError(f"--out {args.out} is a file. Name a folder.")
    found = list(dict.fromkeys(path for given in args.runs for path in _find(given)))
    runs = {path: run for path in found if path.is_file() and (run := _run_of(path))}
    found = [path for path in found if path not in runs.values()]
    runs |= {path: path for path in found if path.is_dir()}
    reader = Reader(args.data, args.split)
    systems = [
        reader.system(
            label, [p for p in paths if p.is_file()], [runs[p] for p in paths if p in runs]
        )
        for label, paths in _by_label(found).items()
    ]
    for system in systems:
        if not system.trials:
            _log.info("%s has no predictions, so only its training is shown.", system.label)
    print(write_report(args.out, args.title, systems), end="")
    _log.info("Wrote the tables and %s", args.out / "report.html")


def _find(given: Path) -> list[Path]:
    """Gives the files of predictions and the run folders at or under a path."""
    path = given.expanduser().resolve()
    if path.is_file():
        return [path]
    runs = [file.parent for file in sorted(path.rglob("run.json"))]
    if found := [*sorted(path.rglob("predictions.jsonl")), *runs]:
        return found
    state = "holds no run and no predictions.jsonl" if path.exists() else "does not exist"
    raise InputError(f"{given} {state}. Name a MODEL_DIR, an EVAL_OUTPUT_DIR or a study's folder.")


def _run_of(predictions: Path) -> Path | None:
    """Finds the run that was decoded or, if that has moved, the one around the predictions."""
    places: Sequence[Path] = predictions.parents
    settings = decoding_of(predictions)
    if settings and (model := Path(settings.get("CHECKPOINT_PATH", str))).parent.exists():
        places = [model, model.parent]
    return next((place.resolve() for place in places if (place / "run.json").exists()), None)


def _by_label(paths: Sequence[Path]) -> dict[str, list[Path]]:
    """Names each path by the parts that the others lack, less its seed."""
    by_name = collections.defaultdict(list)
    for path in paths:
        place = path.parent if path.name == "predictions.jsonl" else path
        by_name[Path(_SEED.sub("", place.as_posix())).parts, path.is_dir()].append(path)
    names = [name for name, _ in by_name]
    if len(set(names)) == 1:
        return {"/".join(names[0][-2:]): list(paths)}
    # One part always stays.
    start = len(os.path.commonprefix([name[:-1] for name in names]))  # noqa: RUF071
    end = len(os.path.commonprefix([name[:start:-1] for name in names]))  # noqa: RUF071
    labels: dict[str, list[Path]] = collections.defaultdict(list)
    for (name, _), group in by_name.items():
        labels["/".join(name[start : len(name) - end])] += group
    return labels
