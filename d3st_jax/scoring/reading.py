"""Reads and scores files of predictions, telling their formats apart by what they hold."""

import dataclasses
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from d3st_jax import files
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.corpus import Corpus, split_name
from d3st_jax.dialogue.parts import corpus_files
from d3st_jax.dialogue.reading import Reader, warn
from d3st_jax.dialogue.records import Record
from d3st_jax.errors import InputError, check_choice, check_version
from d3st_jax.prompts.format import format_names
from d3st_jax.prompts.rows import ROW_VERSION, Row
from d3st_jax.scoring.comparison import Comparison, compare
from d3st_jax.scoring.official import parse_official, write_official
from d3st_jax.scoring.predictions import Predictions, describe, parse_rows
from d3st_jax.scoring.results import Scores
from d3st_jax.scoring.score import score_predictions
from d3st_jax.scoring.states import parse_states, read_states

# The SGD evaluator writes the first into the folder it reads; a split's own folder has the second.
_NOT_HYPOTHESES = ("dialogues_and_metrics.json", "schema.json")

# A first line that opens an object with one of a row's keys. No official format has them.
_ROW_START = re.compile(r'\s*\{[^\n]*"(row_version|inputs|prediction)"\s*:')
_NOT_OF_STATES = {"row_version", "inputs", "turns"}

_log = logging.getLogger(__name__)


class _Line(Record, frozen=True):
    """What a row of any version has in common with a line of T5X's."""

    row_version: int | None = None
    inputs: Any = None
    prediction: str | None = None


def score_files(
    data: str | Path | Corpus,
    split: str,
    paths: str | Path | Sequence[str | Path],
    *,
    variant: str | None = None,
    fuzzy: str = "levenshtein",
    across_turn: bool = False,
    partial: bool = False,
    b_and_b: bool = True,
    against: str | Path | Sequence[str | Path] = (),
    json: str | Path | None = None,
    official_out: str | Path | None = None,
) -> tuple[Scores, Comparison | None]:
    """Does what `d3st score` does, with its flags as keywords.

    Returns the scores of the system in `paths` and, given `against`, the paired test.
    """
    corpus, split = data if isinstance(data, Corpus) else open_corpus(data), split_name(split)
    ours, theirs = _paths(paths), _paths(against)
    json, official_out = (Path(path) if path else None for path in (json, official_out))
    _check_outputs([*ours, *theirs], json, official_out, corpus.kind)
    for output in (json, official_out):
        files.check_output(output, [*ours, *theirs, *corpus_files(corpus)])
    rules: dict[str, Any] = {
        "fuzzy": fuzzy,
        "across_turn": across_turn,
        "partial": partial,
        "b_and_b": b_and_b,
    }
    predictions = read_predictions(ours, corpus, split, variant)
    if official_out and len(predictions) > 1:
        raise InputError("--official_out writes one schema variant. Give one variant's files.")
    scores, comparison, more = score_predictions(corpus, split, predictions, **rules), None, {}
    if theirs:
        others = read_predictions(theirs, corpus, split, variant)
        other_scores = score_predictions(corpus, split, others, **rules)
        comparison = compare(scores, other_scores)
        more["against"] = {"signature": other_scores.signature, **comparison.to_json()}
    if official_out:
        write_official(corpus, split, predictions[0], official_out)
        _log.info("Wrote the official evaluator's input to %s", official_out)
    if json:
        files.write_json(json, scores.to_json() | more)
        _log.info("Wrote every figure to %s", json)
    return scores, comparison


def _paths(given: str | Path | Sequence[str | Path]) -> list[Path]:
    return [Path(path) for path in ([given] if isinstance(given, str | Path) else given)]


def _check_outputs(
    inputs: Sequence[Path], json: Path | None, official_out: Path | None, kind: str
) -> None:
    """Refuses, before any work, outputs that would cost the user predictions or each other."""
    inputs = [path.resolve() for path in inputs]
    for flag, path in (("--json", json), ("--official_out", official_out)):
        if path and (path.resolve() in inputs or path.resolve().parent in inputs):
            raise InputError(f"{flag} {path} is among the predictions. Write it somewhere else.")
    if json and json.is_dir():
        raise InputError(f"--json {json} is a folder. Name a file.")
    if json and official_out and json.resolve().is_relative_to(official_out.resolve()):
        raise InputError("--json is at or inside --official_out. Write it somewhere else.")
    if official_out and kind == "sgd":
        files.check_free(official_out)


def read_predictions(
    paths: Sequence[Path], corpus: Corpus, split: str, variant: str | None = None
) -> list[Predictions]:
    """Reads one system's predictions, and gives them once for each schema variant.

    Args:
        paths: Files of predictions rows or of states, T5X's inference files, files in the official
            evaluator's format, or folders of the last.
        corpus: The gold dialogues, which the official formats are checked against.
        split: The split that was predicted.
        variant: The variant that official files are under, and the only one to take rows of.
    """
    corpus.services(split, variant)  # A wrong name is refused before any large file is read.
    rows: list[Row] = []
    states: list[tuple[str, Any]] = []
    official: dict[str | None, Predictions] = {}
    for path in (file for given in paths for file in _files(given)):
        text = files.read_text(path)
        if _holds_states(text):
            states += read_states(path)
        elif ".jsonl" in path.name.lower() or _ROW_START.match(text):
            rows += _rows(text, path)
        else:
            part = parse_official(text, str(path), corpus, split, variant)
            official[part.variant] = _joined(official.get(part.variant), part, path)
    if sum(map(bool, (rows, states, official))) > 1:
        raise InputError("The files mix rows, states or an official format. Score them apart.")
    if states:
        return parse_states(states, corpus, split, variant)
    if rows and variant is not None:
        present = sorted({row.variant or "the original schema" for row in rows})
        if not (rows := [row for row in rows if row.variant == variant]):
            raise InputError(
                f"No row is under variant {variant}, only {', '.join(present)}. Rows name their "
                "own variant, so drop --variant."
            )
    return parse_rows(rows) or list(official.values())


def read_rows(path: Path) -> list[Row]:
    """Reads a file of predictions rows, or one of T5X's inference files."""
    return list(_rows(files.read_text(path), path))


def _holds_states(text: str) -> bool:
    """Goes by the first line's own keys, since an official file has the same ones further in."""
    try:
        keys = msgspec.json.decode(text.lstrip().partition("\n")[0], type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        return False
    if "slot_values" in keys:  # Perhaps added to an example's row, in place of a prediction.
        return not keys.keys() >= {"row_version", "prediction"}
    # With a misspelt key, it is the reader of states that can say so.
    return bool(keys.keys() & {"dialogue_id", "turn"}) and not keys.keys() & _NOT_OF_STATES


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [
        file
        for file in sorted(path.iterdir())
        if file.suffix.lower() == ".json"
        and file.name not in _NOT_HYPOTHESES
        and not file.name.startswith(".")
    ]
    if not found:
        raise InputError(
            f"{path} holds no hypotheses (*.json). If it holds files of rows, name those files."
        )
    return found


def _joined(earlier: Predictions | None, part: Predictions, path: Path) -> Predictions:
    if earlier is None:
        return part
    if twice := earlier.frames.keys() & part.frames.keys():
        raise InputError(
            f"{path}: an earlier file has already predicted {describe(min(twice))}. Give each "
            "file once, and score one system at a time."
        )
    return dataclasses.replace(earlier, frames={**earlier.frames, **part.frames})


def _rows(text: str, path: Path) -> Iterator[Row]:
    if not text or text.isspace():
        raise InputError(f"{path} is empty, but should hold a row a line. Write it again.")
    reader = Reader()
    # Not splitlines(), which also breaks at characters that JSON strings may hold.
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            yield _row(reader, line, f"{path}, line {number}")
    warn(reader.problems())


def _row(reader: Reader, text: str, place: str) -> Row:
    line = files.parse_json(text, _Line, place)
    prediction = line.prediction
    if prediction is None:
        raise InputError(f'{place}: there is no "prediction". Add the model\'s output to each row.')
    if isinstance(line.inputs, dict):
        if not isinstance(text := line.inputs.get("row", 0), str):
            raise InputError(
                f'{place}: T5X wrote no "row" among the inputs, so the output cannot be parsed. '
                "Decode a d3st task again with --gin.write_inferences_to_file.include_all_inputs"
                "=True."
            )
        line = files.parse_json(text, _Line, place := f"{place}, inputs.row")
    # The version comes first, since a later layout need not parse as this one.
    check_version(place, "row_version", line.row_version or 0, ROW_VERSION)
    row = reader.parse(text, Row, place)
    try:
        check_choice("prompt format", row.format, format_names())
    except InputError as error:
        raise InputError(f"{place}: {error} For your own, pass --import_module.") from None
    return msgspec.structs.replace(row, prediction=prediction)
