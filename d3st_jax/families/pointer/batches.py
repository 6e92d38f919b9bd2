"""Which dialogues share a row, and which rows a step gets. That depends on its number alone."""

import collections
import dataclasses
import functools
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from d3st_jax.data.examples import Examples
from d3st_jax.dialogue.records import USER
from d3st_jax.families.pointer.dialogues import Labelled, labelled_dialogues, worded
from d3st_jax.families.pointer.embedding import Embedding
from d3st_jax.families.pointer.items import Sheet, phrases_of
from d3st_jax.families.pointer.rows import Row, RowLengths, RowWriter
from d3st_jax.families.pointer.text import is_blank

# How many of the shuffled dialogues are searched for one that fits a row's remaining room.
_LOOK_AHEAD = 128
# About what a near miss's topic takes of the schema's room.
_TOPIC_TOKENS = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """A step's rows, and how many of them hold only part of a dialogue."""

    examples: Sequence[Row]
    shortened: int
    dropped: int = 0


class _Entry(NamedTuple):
    task: int
    dialogue: Labelled
    tokens: int
    services: frozenset[str]
    near: frozenset[str]


_Waiting = dict[int, _Entry]
_Index = dict[tuple[int, str], _Waiting]


class RowSource:
    """Our tasks' dialogues, shuffled and packed anew each epoch.

    Attributes:
        size: The number of rows in the first epoch. Others differ by a few.
    """

    def __init__(
        self, tasks: Sequence[Examples], embedding: Embedding, lengths: RowLengths, seed: int
    ) -> None:
        self._writers = [RowWriter(task.writer, embedding, lengths) for task in tasks]
        self._lengths, self._seed, self._tokenizer = lengths, seed, embedding.tokenizer
        self._redraws = [task.redraw for task in tasks]
        self._entries = [
            _Entry(
                number,
                dialogue,
                self._count(dialogue),
                frozenset(dialogue.services),
                frozenset(dialogue.near_miss()),
            )
            for number, task in enumerate(tasks)
            for dialogue in labelled_dialogues(task)
        ]
        self._costs: dict[tuple[int, str], int] = {}
        for task, name in sorted({(e.task, name) for e in self._entries for name in e.services}):
            self._writers[task].check(name)
            topic, items = worded(tasks[task].writer, name, "")
            sheet = Sheet(phrases_of([topic, *items]), self._tokenizer)
            self._costs[task, name] = int(sheet.lengths.sum())
        self._epoch = functools.lru_cache(maxsize=1)(self._pack)
        self.size = len(self._epoch(0))

    def _count(self, dialogue: Labelled) -> int:
        """Counts a dialogue's tokens, with a speaker a turn and a `</s>` an exchange."""
        said = " ".join(turn.utterance for turn in dialogue.turns)
        marks = sum(1 + (turn.speaker == USER) for turn in dialogue.turns if not is_blank(turn))
        return len(self._tokenizer.phrase(said)) + marks

    def _pack(self, epoch: int) -> list[list[_Entry]]:
        """Fills each row with dialogues that fit, and whose schemas fit too."""
        rng = random.Random(f"order/{self._seed}/{epoch}")
        order = rng.sample(range(len(self._entries)), len(self._entries))
        waiting = {number: self._entries[number] for number in order}
        by_service: _Index = collections.defaultdict(dict)
        for number, entry in waiting.items():
            by_service[entry.task, min(entry.services)][number] = entry
        rows = []
        while waiting:
            row, chosen = [], next(reversed(waiting), None)
            while chosen is not None:
                row.append(entry := waiting.pop(chosen))
                del by_service[entry.task, min(entry.services)][chosen]
                chosen = self._companion(row, waiting, by_service)
            rows.append(row)
        return rng.sample(rows, len(rows))  # The first rows took the best companions.

    def _companion(self, row: list[_Entry], waiting: _Waiting, by_service: _Index) -> int | None:
        """Takes the longest that fits. If schemas fill the row faster, it is one that adds none."""
        task, lengths = row[0].task, self._lengths
        services = frozenset().union(*(entry.services for entry in row))
        near = frozenset().union(*(entry.near for entry in row)) - services
        said = sum(entry.tokens for entry in row)
        schema = sum(self._costs[task, name] for name in services) + _TOPIC_TOKENS * len(near)

        def longest(candidates: _Waiting, spare: int) -> int | None:
            best, most = None, 0
            for number, entry in itertools.islice(reversed(candidates.items()), _LOOK_AHEAD):
                if entry.task == task and most < entry.tokens <= lengths.dialogue - said:
                    added = sum(self._costs[task, name] for name in entry.services - services)
                    added += _TOPIC_TOKENS * len(entry.near - near - services)
                    if added <= spare:
                        best, most = number, entry.tokens
            return best

        spare = max(lengths.schema - schema, 0)
        if schema / lengths.schema > said / lengths.dialogue:
            for name in sorted(services):
                found = longest(by_service[task, name], min(spare, _TOPIC_TOKENS))
                if found is not None:
                    return found
        return longest(waiting, spare)

    def _read(self, start: int) -> Iterator[tuple[Row, bool]]:
        for epoch in itertools.count():
            rows = self._epoch(epoch)
            for row in rows[start:]:
                task = row[0].task
                seed = f"{self._seed}/{epoch * self._redraws[task]}/{row[0].dialogue.id}"
                yield self._writers[task].write([entry.dialogue for entry in row], seed)
            start = max(start - len(rows), 0)

    def batches(self, batch_size: int, first_step: int) -> Iterator[Batch]:
        """Yields each step's batch from `first_step` on, without writing those before."""
        stream = self._read(first_step * batch_size)
        while True:
            rows, cut = zip(*itertools.islice(stream, batch_size), strict=True)
            yield Batch(examples=rows, shortened=sum(cut))
