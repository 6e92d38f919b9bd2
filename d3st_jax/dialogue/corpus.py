"""What every corpus reader offers."""

import abc
from collections.abc import Mapping
from pathlib import Path

from d3st_jax.dialogue.records import Service, Split
from d3st_jax.errors import check_choice

SPLITS = ("train", "dev", "test")
_OTHER_SPLIT_NAMES = {"validation": "dev", "val": "dev"}


def split_name(name: str) -> str:
    """Gives the name in `SPLITS` for what SeqIO, MultiWOZ or a user calls a split."""
    canonical = _OTHER_SPLIT_NAMES.get(name.lower(), name.lower())
    check_choice("split", canonical, SPLITS)
    return canonical


class Corpus(abc.ABC):
    """A folder of dialogues. A split is read when first asked for, and then kept.

    A variant is the same schema in other words: SGD-X's `v1` to `v5`, or MultiWOZ's `second`
    descriptions. Its services, slots and intents match the original's by position.

    Attributes:
        kind: `sgd` or `multiwoz`, which decides how predictions are scored.
        version: The release, such as `2.4`, where the corpus has several.
    """

    kind: str
    version: str | None = None

    def __init__(self, path: Path) -> None:
        self.path = path

    @abc.abstractmethod
    def splits(self) -> tuple[str, ...]:
        """Names the splits that the folder holds."""

    @abc.abstractmethod
    def variants(self, split: str) -> tuple[str, ...]:
        """Names the schema variants that the folder holds for a split."""

    @abc.abstractmethod
    def services(self, split: str, variant: str | None = None) -> Mapping[str, Service]:
        """Reads a split's schema, by service name, in the file's order."""

    @abc.abstractmethod
    def split(self, split: str, variant: str | None = None) -> Split:
        """Reads a split's dialogues, with their labels under the variant's names."""
