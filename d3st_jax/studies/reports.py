"""Finds the runs and predictions under some folders, and reports them as one table."""

import collections
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from d3st_jax.engines.inference import PREDICTIONS_FILE
from d3st_jax.errors import InputError
from d3st_jax.families.card import METRICS_FILE, RUN_FILE, is_run
from d3st_jax.files import check_output, locked
from d3st_jax.reporting.report import REPORT_FILES, write_report
from d3st_jax.reporting.systems import System
from d3st_jax.studies.outcomes import SystemReader, decoding_of, shards_of

_SEED = re.compile(r"[/_.-]?(?<![a-z])seed[_=-]?\d+", re.IGNORECASE)
_T5X_PREDICTIONS = "*-predict.jsonl-[0-9]*-of-*[0-9]"

_log = logging.getLogger(__name__)


def report(
    *runs: str | os.PathLike[str],
    out: str | Path,
    title: str = "Results",
    data: str | Path | None = None,
    split: str | None = None,
) -> str:
    """Writes tables and a page of plots and errors, and returns the main table as Markdown.

    Args:
        *runs: Runs, folders with runs or predictions in them, or files of predictions. The first
            is the baseline, and paths that differ only as seed_0 and seed_1 do are one system.
        out: A folder, in which an earlier report is replaced.
        data: The corpus, if it is no longer where it was decoded from.
        split: The split, for predictions that do not record it.
    """
    if (out := Path(out).expanduser()).is_file():
        raise InputError(f"--out {out} is a file. Name a folder.")
    found = list(dict.fromkeys(path for given in runs for path in _find(Path(given))))
    for name in REPORT_FILES:
        check_output(out / name, found)
    with locked(out):
        table = write_report(out, _as_text(title), _systems(found, data, split))
    _log.info("Wrote the tables and %s", out / "report.html")
    return table


def _as_text(name: str) -> str:
    """Reads as UTF-8 the bytes of a path or a flag that the locale could not."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def _systems(found: Sequence[Path], data: str | Path | None, split: str | None) -> list[System]:
    run_of = {path: run for path in found if path.is_file() and (run := _run_of(path))}
    found = [path for path in found if path not in run_of.values()]
    run_of |= {path: path for path in found if path.is_dir()}
    reader = SystemReader(Path(data) if data else None, split)
    systems = [
        reader.system(
            _as_text(label),
            [p for p in paths if p.is_file()],
            [run_of[p] for p in paths if p in run_of],
        )
        for label, paths in _by_label(found).items()
    ]
    for system in systems:
        if not system.trials:
            _log.info("%s has no predictions, so only its training is shown.", system.label)
    return systems


def _find(given: Path) -> list[Path]:
    """Gives the files of predictions and the run folders at or under a path."""
    path = given.expanduser().resolve()
    if path.is_file():
        return shards_of(path)[:1]
    marks = (*path.rglob(RUN_FILE), *path.rglob(METRICS_FILE))
    runs = sorted({file.parent for file in marks if is_run(file.parent)})
    inferred = {shards_of(shard)[0] for shard in path.rglob(_T5X_PREDICTIONS)}
    if found := [*sorted([*path.rglob(PREDICTIONS_FILE), *inferred]), *runs]:
        return found
    state = "holds no run and no predictions.jsonl" if path.exists() else "does not exist"
    raise InputError(f"{given} {state}. Name a MODEL_DIR, an EVAL_OUTPUT_DIR or a study's folder.")


def _run_of(predictions: Path) -> Path | None:
    """Finds the run that was decoded or, if that has moved, the one around the predictions."""
    places: Sequence[Path] = predictions.parents
    settings = decoding_of(predictions)
    if settings and (model := Path(settings.get("CHECKPOINT_PATH", str))).parent.exists():
        places = [model, model.parent]
    return next((place.resolve() for place in places if is_run(place)), None)


def _by_label(paths: Sequence[Path]) -> dict[str, list[Path]]:
    """Names each path by the parts that the others lack, less its seed."""
    by_name = collections.defaultdict(list)
    for path in paths:
        is_usual = path.name == PREDICTIONS_FILE or path.match(_T5X_PREDICTIONS)
        place = path.parent if is_usual else path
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
