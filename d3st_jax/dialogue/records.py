"""Frozen records that every corpus is read into. As JSON, they are in SGD's layout."""

import dataclasses
from collections.abc import Mapping

import msgspec

USER = "USER"
SYSTEM = "SYSTEM"
NO_INTENT = "NONE"
DONTCARE = "dontcare"
# The domains of MultiWOZ that its test split holds.
MAIN_DOMAINS = ("attraction", "hotel", "restaurant", "taxi", "train")


class Record(msgspec.Struct, frozen=True, gc=False):
    """Immutable and free of cycles, so the garbage collector can skip a corpus's millions."""


class Slot(Record, frozen=True):
    """Something that a user can specify or ask for.

    `possible_values` are options only if the slot is categorical; otherwise they are examples.
    `domain` is set where one service spans several, as in MultiWOZ. `example_questions` are the
    schema's own KSTs.
    """

    name: str
    description: str
    is_categorical: bool = False
    possible_values: tuple[str, ...] = ()
    domain: str = ""
    example_questions: tuple[str, ...] = ()


class Intent(Record, frozen=True):
    """Something that a user can want done. `example_questions` are the schema's own KSTs."""

    name: str
    description: str
    example_questions: tuple[str, ...] = ()


class Service(Record, frozen=True):
    """The schema that one prompt describes."""

    name: str = msgspec.field(name="service_name")
    slots: tuple[Slot, ...]
    intents: tuple[Intent, ...] = ()
    description: str = ""


class State(Record, frozen=True):
    """What a user wants from one service. Each slot lists the spellings of its value."""

    active_intent: str = NO_INTENT
    requested_slots: tuple[str, ...] = ()
    slot_values: dict[str, tuple[str, ...]] = {}


class Action(Record, frozen=True):
    """A dialogue act, such as REQUEST, with its slot and values if it has any."""

    act: str
    slot: str = ""
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if (act := self.act.strip().upper()) != self.act:
            msgspec.structs.force_setattr(self, "act", act)


class Span(Record, frozen=True):
    """The characters of an utterance that hold a slot's value."""

    slot: str
    start: int
    exclusive_end: int


class Frame(Record, frozen=True, omit_defaults=True):
    """A turn's labels for one service. Only user turns have a state; None spans are unlabelled."""

    service: str
    state: State | None = None
    actions: tuple[Action, ...] = ()
    spans: tuple[Span, ...] | None = msgspec.field(default=None, name="slots")


class Turn(Record, frozen=True):
    """One utterance by `USER` or `SYSTEM`."""

    speaker: str
    utterance: str
    frames: tuple[Frame, ...] = ()

    def __post_init__(self) -> None:
        if self.speaker not in (USER, SYSTEM):
            speaker = self.speaker.strip().upper()
            if speaker not in (USER, SYSTEM):
                raise ValueError(f"speaker must be USER or SYSTEM, not {self.speaker!r}")
            msgspec.structs.force_setattr(self, "speaker", speaker)


class Dialogue(Record, frozen=True):
    """A conversation and its labels."""

    id: str = msgspec.field(name="dialogue_id")
    turns: tuple[Turn, ...]
    services: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Split:
    """A corpus's train, dev or test dialogues, under its own schema or a variant's."""

    name: str
    services: Mapping[str, Service]
    dialogues: tuple[Dialogue, ...]
    variant: str | None = None
