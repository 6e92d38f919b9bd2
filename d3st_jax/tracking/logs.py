"""Tracks a file of finished dialogues."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from d3st_jax import files
from d3st_jax.dialogue.reading import Reader
from d3st_jax.dialogue.records import USER, Record, Turn
from d3st_jax.errors import InputError
from d3st_jax.tracking.tracker import Tracker
from d3st_jax.tracking.turns import check_limits

TRACK_VERSION = 1


class Log(Record, frozen=True):
    """A finished dialogue."""

    turns: tuple[Turn, ...]
    dialogue_id: str | int | None = None


class _Said(Record, frozen=True):
    """A turn without its labels, which tracking does not use, and so must not refuse."""

    called = "turn"

    speaker: str
    utterance: str

    def __post_init__(self) -> None:
        Turn(self.speaker, self.utterance)  # Refuses an unknown speaker, with its place.


class _Written(Record, frozen=True):
    called = "dialogue"

    turns: tuple[_Said, ...]
    dialogue_id: str | int | None = None


def read_logs(path: Path) -> list[Log]:
    """Reads a dialogue a line, a JSON list of dialogues, or one dialogue."""
    text, reader = files.read_text(path), Reader(foreign=True)
    if text.lstrip().startswith("["):  # A list, as in SGD's own files.
        found = reader.parse(text, list[_Written], str(path))
    elif text.lstrip().partition("\n")[0].strip() == "{":  # One dialogue, indented.
        found = [reader.parse(text, _Written, str(path))]
    else:
        found = [
            reader.parse(line, _Written, f"{path}, line {number}")
            for number, line in enumerate(text.split("\n"), start=1)
            if line.strip()
        ]
    logs = [
        Log(tuple(Turn(said.speaker, said.utterance) for said in each.turns), each.dialogue_id)
        for each in found
    ]
    for number, log in enumerate(logs, start=1):
        name = f"number {number}" if log.dialogue_id is None else log.dialogue_id
        check_limits(f"{path}, dialogue {name}", log.turns)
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
