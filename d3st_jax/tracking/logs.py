"""Tracks a file of finished dialogues."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from d3st_jax import files
from d3st_jax.dialogue.records import USER, Record, Turn
from d3st_jax.errors import InputError
from d3st_jax.tracking.tracker import Tracker

TRACK_VERSION = 1


class Log(Record, frozen=True):
    """A finished dialogue."""

    turns: tuple[Turn, ...]
    dialogue_id: str | int | None = None


def read_logs(path: Path) -> list[Log]:
    """Reads a dialogue a line, a JSON list of dialogues, or one dialogue."""
    text = files.read_text(path)
    if text.lstrip().startswith("["):  # A list, as in SGD's own files.
        logs = files.parse_json(text, list[Log], str(path))
    elif text.lstrip().partition("\n")[0].strip() == "{":  # One dialogue, indented.
        logs = [files.parse_json(text, Log, str(path))]
    else:
        logs = [
            files.parse_json(line, Log, f"{path}, line {number}")
            for number, line in enumerate(text.split("\n"), start=1)
            if line.strip()
        ]
    if not any(turn.speaker == USER for log in logs for turn in log.turns):
        raise InputError(
            f"{path} has no user turn to track. Write a dialogue a line, as "
            '{"turns": [{"speaker": "USER", "utterance": "..."}]}.'
        )
    return logs


def track_logs(tracker: Tracker, logs: Sequence[Log]) -> Iterator[dict[str, Any]]:
    """Yields a row for each user turn, as `d3st track` writes it."""
    dialogues = [
        ("" if log.dialogue_id is None else str(log.dialogue_id), log.turns) for log in logs
    ]
    tracked = tracker._replay(dialogues)
    bar = tqdm(tracked, total=len(logs), unit=" dialogues", leave=False, disable=None)
    for number, by_turn in enumerate(bar):
        for turn, states in by_turn.items():
            yield {
                "track_version": TRACK_VERSION,
                "dialogue": number,
                "dialogue_id": logs[number].dialogue_id,
                "turn": turn,
                "states": states,
            }
