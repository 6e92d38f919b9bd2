"""The pure step from one user frame to one example. It reads no file and needs no corpus."""

import dataclasses
import functools
import random
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from d3st_jax.data.domains import DomainRule
from d3st_jax.dialogue.records import USER, Dialogue, Record, Service, State
from d3st_jax.errors import check_choice
from d3st_jax.prompts import get_format
from d3st_jax.prompts.format import Ksts, Legend, Prompt
from d3st_jax.prompts.rows import ROW_VERSION, Row
from d3st_jax.prompts.text import format_phrase, format_turn

_NO_KSTS = Ksts()
_MOST_KEPT_PROMPTS = 2**14


class UserFrame(Record, frozen=True, kw_only=True):
    """The conversation up to a user turn, and one service's gold state there if it is known.

    Attributes:
        turn: The user turn's position among all turns, from 0.
        context: The turns as `format_turn` writes them, oldest first.
        slot: The one slot that is asked for, in a format that takes them one at a time.
    """

    dialogue_id: str
    turn: int
    service: str
    context: tuple[str, ...]
    state: State = State()
    slot: str | None = None


def user_frames(dialogue: Dialogue, *, accumulate_slots: bool = False) -> list[UserFrame]:
    """Gives a frame for each service of each user turn."""
    turns = tuple(map(format_turn, dialogue.turns))
    so_far: dict[str, dict[str, tuple[str, ...]]] = {}
    frames = []
    for position, turn in enumerate(dialogue.turns):
        for frame in turn.frames if turn.speaker == USER else ():
            if (state := frame.state) is None:
                continue
            if accumulate_slots:
                so_far[frame.service] = so_far.get(frame.service, {}) | state.slot_values
                state = msgspec.structs.replace(state, slot_values=so_far[frame.service])
            frames.append(
                UserFrame(
                    dialogue_id=dialogue.id,
                    turn=position,
                    service=frame.service,
                    context=turns[: position + 1],
                    state=state,
                )
            )
    return frames


class Example(Record, frozen=True, kw_only=True):
    """A model's input, in pieces so that old turns can be dropped, and its target.

    Attributes:
        prompt: The part that describes the schema.
        context: The turns that follow it, oldest first.
        suffix: What follows those.

    The other attributes are those of `Row`.
    """

    id: str
    dialogue_id: str
    turn: int
    service: str
    prompt: str
    context: tuple[str, ...]
    suffix: str = ""
    targets: str
    legend: Legend
    format: str
    variant: str | None = None
    rows_in_frame: int = 1
    recipe: dict[str, str] = msgspec.field(default_factory=dict)

    @property
    def inputs(self) -> str:
        """The whole input."""
        return " ".join(filter(None, (self.prompt, *self.context, self.suffix)))

    def row(self, prediction: str | None = None) -> Row:
        """Gives the example's line in an examples or predictions file."""
        return Row(
            row_version=ROW_VERSION,
            id=self.id,
            dialogue_id=self.dialogue_id,
            turn=self.turn,
            service=self.service,
            inputs=self.inputs,
            targets=self.targets,
            format=self.format,
            variant=self.variant,
            legend=self.legend,
            rows_in_frame=self.rows_in_frame,
            recipe=self.recipe,
            prediction=prediction,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExampleWriter:
    """Writes frames as examples. The same arguments give the same example in any process.

    Attributes:
        services: The schema, by the service names that frames use.
        ksts: Each service's KSTs, under the same names. An item's example questions replace them.
        original_names: A variant's service names mapped to the original's. Decoding draws use the
            latter, so that variants differ in their wording alone.
        fixed_order: Whether every dialogue gets the same decoding draws, whatever its id.
        one_spelling: Whether training targets have only each value's latest spelling.
    """

    services: Mapping[str, Service]
    prompts: str = "d3st"
    seed: int = 0
    ksts: Mapping[str, Ksts] = dataclasses.field(default_factory=dict)
    domains: DomainRule = dataclasses.field(default_factory=DomainRule)
    variant: str | None = None
    original_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    recipe: dict[str, str] = dataclasses.field(default_factory=dict)
    fixed_order: bool = False
    one_spelling: bool = False
    _narrowed: dict[tuple[str, frozenset[str] | None], Service] = dataclasses.field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    _decoding_prompts: dict[tuple[object, ...], Prompt] = dataclasses.field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        get_format(self.prompts)

    @property
    def examples_per_frame(self) -> int:
        """How many parts `for_training` can write of one frame."""
        return get_format(self.prompts).examples_per_frame

    def keeps(self, frame: UserFrame) -> bool:
        """Says whether a frame is to be written at all, given any left-out domain."""
        return self.domains.keeps(self._service(frame), frame.state)

    def asked(self, frames: Sequence[UserFrame]) -> list[UserFrame]:
        """Gives the frames as the format asks for them: whole, or each once for every slot."""
        if not get_format(self.prompts).per_slot:
            return list(frames)
        asked: list[UserFrame] = []
        for frame in frames:
            slots = self._described(frame).slots
            asked += [msgspec.structs.replace(frame, slot=slot.name) for slot in slots] or [frame]
        return asked

    def for_training(self, frame: UserFrame, draw: int = 0, part: int = 0) -> Example:
        """Writes an example with draws of its own. `draw` is an epoch or any other number."""
        example_id = _frame_id(frame) + (f"/{part}" if self.examples_per_frame > 1 else "")
        prompt = self._prompt(frame, f"{self.seed}/{draw}/{example_id}", part)
        return self._example(
            example_id, _as_last_said(frame) if self.one_spelling else frame, prompt
        )

    def for_decoding(self, frame: UserFrame) -> Example:
        """Writes an example with the draws that its dialogue keeps for its service."""
        revealed = self.domains.revealed(self._service(frame), frame.state)
        dialogue_id = "" if self.fixed_order else frame.dialogue_id
        key = (dialogue_id, frame.service, frame.slot, revealed)
        if (prompt := self._decoding_prompts.get(key)) is None:
            if len(self._decoding_prompts) >= _MOST_KEPT_PROMPTS:
                self._decoding_prompts.clear()
            service = self.original_names.get(frame.service, frame.service)
            prompt = self._prompt(frame, f"{self.seed}/{dialogue_id}/{service}", 0)
            self._decoding_prompts[key] = prompt
        return self._example(_frame_id(frame), frame, prompt)

    @functools.cached_property
    def _ksts(self) -> dict[str, Ksts]:
        return {
            name: _with_questions(self.ksts.get(name, _NO_KSTS), service)
            for name, service in self.services.items()
        }

    def _service(self, frame: UserFrame) -> Service:
        check_choice("service", frame.service, self.services)
        return self.services[frame.service]

    def _described(self, frame: UserFrame) -> Service:
        service = self._service(frame)
        key = (frame.service, self.domains.revealed(service, frame.state))
        if key not in self._narrowed:
            self._narrowed[key] = self.domains.narrow(service, key[1])
        return self._narrowed[key]

    def _prompt(self, frame: UserFrame, seed: str, part: int) -> Prompt:
        service, ksts = self._described(frame), self._ksts[frame.service]
        if frame.slot is not None:
            alone = tuple([slot for slot in service.slots if slot.name == frame.slot])
            service = msgspec.structs.replace(service, slots=alone, intents=())
        return get_format(self.prompts).prompt(service, ksts, random.Random(seed), part)

    def _example(self, example_id: str, frame: UserFrame, prompt: Prompt) -> Example:
        return Example(
            id=example_id,
            dialogue_id=frame.dialogue_id,
            turn=frame.turn,
            service=frame.service,
            prompt=prompt.text,
            context=frame.context,
            suffix=prompt.suffix,
            targets=get_format(self.prompts).target(frame.state, prompt.legend),
            legend=prompt.legend,
            format=self.prompts,
            variant=self.variant,
            rows_in_frame=1 if frame.slot is None else len(self._described(frame).slots),
            recipe=self.recipe,
        )


def has_questions(services: Iterable[Service]) -> bool:
    """Says whether any slot or intent has example questions."""
    return any(
        any(slot.example_questions for slot in service.slots)
        or any(intent.example_questions for intent in service.intents)
        for service in services
    )


def _with_questions(ksts: Ksts, service: Service) -> Ksts:
    slots = {s.name: s.example_questions for s in service.slots if s.example_questions}
    intents = {i.name: i.example_questions for i in service.intents if i.example_questions}
    return Ksts({**ksts.slots, **slots}, {**ksts.intents, **intents}, ksts.demonstrations)


def _as_last_said(frame: UserFrame) -> UserFrame:
    """Keeps the spelling of each value that was said last, or else the longest."""
    said = " ".join(frame.context)

    def lateness(spelling: str) -> tuple[int, int]:
        start = said.rfind(written := format_phrase(spelling))
        return (start + len(written) if start >= 0 else -1), len(written)

    values = {s: tuple(sorted(v, key=lateness)[-1:]) for s, v in frame.state.slot_values.items()}
    state = msgspec.structs.replace(frame.state, slot_values=values)
    return msgspec.structs.replace(frame, state=state)


def _frame_id(frame: UserFrame) -> str:
    whole = f"{frame.dialogue_id}/{frame.turn}/{frame.service}"
    return whole if frame.slot is None else f"{whole}/{frame.slot}"
