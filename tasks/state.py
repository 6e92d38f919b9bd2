"""The settings of this process's SeqIO tasks, and what has been read or mined under them.

SeqIO's registry is global and its mixtures hold on to their tasks, so settings cannot be swapped
by registering tasks anew. The registered tasks look them up here instead.
"""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

from d3st_jax.data.examples import decoding_writer, training_writer
from d3st_jax.data.task_table import Task, get_task
from d3st_jax.data.writer import ExampleWriter
from d3st_jax.dialogue.corpus import Corpus


@dataclasses.dataclass(kw_only=True)
class TaskState:
    """What the tasks share.

    Attributes:
        settings: Fields of `Task` to change in every task.
        corpora: The corpora that are open, by kind.
        overlong: How many training examples were `shortened` or `dropped` so far.
    """

    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    drop_overlong: bool = False
    sample_seed: int = 0
    corpora: dict[str, Corpus] = dataclasses.field(default_factory=dict)
    overlong: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def task(self, name: str) -> Task:
        """Gives a task of the table under these settings."""
        return dataclasses.replace(get_task(name), **self.settings)

    def corpus(self, name: str) -> Corpus:
        """Gives a task's corpus."""
        task = self.task(name)
        if task.corpus not in self.corpora:
            self.corpora[task.corpus] = task.open_corpus()
        return self.corpora[task.corpus]

    def writer(self, name: str, split: str) -> ExampleWriter:
        """Gives the writer for training, for validation or for testing, as the split implies."""
        task, corpus = self.task(name), self.corpus(name)
        if split == "train":
            return training_writer(task, corpus=corpus)
        return decoding_writer(task, split, validation=split == "dev", corpus=corpus)


current = TaskState()
