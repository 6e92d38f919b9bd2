"""What a prompt format is, and the registry of formats."""

import abc
import random
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, TypeVar

import msgspec

from d3st_jax.dialogue.records import Record, Service, State, Turn
from d3st_jax.errors import check_choice, check_name_free


class Demonstration(Record, frozen=True, forbid_unknown_fields=True):
    """One or a few turns, and the value that they give each of some slots."""

    called = "demonstration"

    turns: tuple[Turn, ...]
    slot_values: dict[str, str]


class Ksts(Record, frozen=True, omit_defaults=True):
    """What a service's prompt may quote: KSTs by slot or intent name, and demonstrations.

    An item without any may be absent.
    """

    slots: Mapping[str, Sequence[str]] = {}
    intents: Mapping[str, Sequence[str]] = {}
    demonstrations: Sequence[Demonstration] = ()


class Legend(Record, frozen=True):
    """What a prompt's indices and letters stand for: all that its parser needs.

    Attributes:
        slots: Slot names in prompt order, so that `slots[0]` is index `0`.
        intents: Intent names in prompt order, so that `intents[0]` is `i0`.
        options: For each slot shown with options, its values in letter order and schema case.
    """

    slots: tuple[str, ...]
    intents: tuple[str, ...] = ()
    options: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)


class Prompt(Record, frozen=True):
    """What a model reads before the conversation, its legend, and anything that comes after."""

    text: str
    legend: Legend
    suffix: str = ""


class Parsed(Record, frozen=True):
    """A model's output as a state, with the kind of each piece that had to be left out."""

    state: State
    faults: tuple[str, ...] = ()


class PromptFormat(abc.ABC):
    """Writes a service as a prompt and a state as a target, and reads such targets back.

    Attributes:
        name: What `--prompts`, `PROMPTS` and task names call the format.
        kst_source: Where KSTs come from unless a table is named: nowhere, the training corpus,
            or only ever a table.
        examples_per_frame: How many examples a frame gives. A format with several is for
            training only.
        decoded_as: The format that a model trained on this one is tested with by default.
        per_slot: Whether a frame gives an example for each slot. `prompt` then gets the service
            with that slot alone, and the scorer gathers the answers into one state.
        slots_only: Whether targets lack the intent and requests, which are then not scored.
        uses_demonstrations: Whether `prompt` needs `ksts.demonstrations`.
    """

    name: ClassVar[str]
    kst_source: ClassVar[Literal["none", "corpus", "table"]] = "none"
    examples_per_frame: ClassVar[int] = 1
    decoded_as: ClassVar[str] = "d3st"
    per_slot: ClassVar[bool] = False
    slots_only: ClassVar[bool] = False
    uses_demonstrations: ClassVar[bool] = False

    @abc.abstractmethod
    def prompt(self, service: Service, ksts: Ksts, rng: random.Random, part: int = 0) -> Prompt:
        """Describes a service. `part` counts up to `examples_per_frame`."""

    @abc.abstractmethod
    def target(self, state: State, legend: Legend) -> str:
        """Writes a state as the model should."""

    @abc.abstractmethod
    def parse(self, text: str, legend: Legend) -> Parsed:
        """Reads a model's output. Whatever the text, it does not raise."""


_FORMATS: dict[str, PromptFormat] = {}
_FormatClass = TypeVar("_FormatClass", bound=type[PromptFormat])


def register_format(cls: _FormatClass) -> _FormatClass:
    """A class decorator that gives a format its tasks, and with them training and scoring."""
    check_name_free("prompt format", cls, _FORMATS.get(cls.name))
    _FORMATS[cls.name] = cls()
    return cls


def get_format(name: str) -> PromptFormat:
    """Finds a registered format."""
    check_choice("prompt format", name, _FORMATS)
    return _FORMATS[name]


def format_names() -> tuple[str, ...]:
    """Names the registered formats."""
    return tuple(_FORMATS)
