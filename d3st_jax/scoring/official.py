"""Reads and writes the input formats of the official SGD and MultiWOZ evaluators."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from d3st_jax import files
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.dialogue.multiwoz_labels import dialogue_id
from d3st_jax.dialogue.reading import Reader, warn
from d3st_jax.dialogue.records import USER, Dialogue, Frame, Record, Span, Split, State, Turn
from d3st_jax.errors import InputError
from d3st_jax.scoring.multiwoz_states import Convention, TurnRule
from d3st_jax.scoring.normalisation import normalise_value
from d3st_jax.scoring.predictions import (
    FrameKey,
    Predictions,
    describe,
    gold_frames,
    unknown_dialogue,
)

_T = TypeVar("_T")

# Takes the place of a time that would crash the evaluator, so that it too scores it as wrong.
_UNREADABLE = "#" * 8


class _State(Record, frozen=True):
    """Not a `State`, whose defaults would let a misspelt key pass as an empty prediction."""

    active_intent: str
    requested_slots: tuple[str, ...]
    slot_values: dict[str, Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]]


class _Frame(Record, frozen=True):
    called = "frame"
    unread_keys = ("actions", "metrics", *Frame.unread_keys)

    service: str
    state: _State | None = None
    slots: tuple[Span, ...] | None = None


class _Turn(Record, frozen=True):
    called = "turn"
    unread_keys = Turn.unread_keys

    speaker: str
    utterance: str | None = None
    frames: tuple[_Frame, ...] = ()


class _Hypothesis(Record, frozen=True):
    called = "dialogue"

    services: tuple[str, ...]
    turns: tuple[_Turn, ...]
    dialogue_id: str | None = None


class _MultiwozTurn(Record, frozen=True):
    called = "user turn"
    unread_keys = ("response", "active_domains")

    state: dict[str, dict[str, str]]


def parse_official(
    text: str, place: str, corpus: Corpus, split: str, variant: str | None = None
) -> Predictions:
    """Parses one file in the format of the corpus's official evaluator.

    Without a `variant`, an SGD file's is told from its services' names.
    """
    reader = Reader()
    if corpus.kind == "multiwoz":
        frames = dict(_multiwoz_frames(reader, text, place, corpus.split(split, variant)))
        warn(reader.problems())
        return Predictions(frames=frames, variant=variant, official=True)
    kind: Any = list[_Hypothesis] | dict[str, _Hypothesis]
    parsed = _parse(reader, text, kind, place, "SGD's hypotheses, a list of dialogues")
    named = (
        list(parsed.items()) if isinstance(parsed, dict) else [(h.dialogue_id, h) for h in parsed]
    )
    if variant is None:
        services = {service for _, hypothesis in named for service in hypothesis.services}
        candidates = (None, *corpus.variants(split))
        variant = next(
            (v for v in candidates if services <= corpus.services(split, v).keys()), None
        )
    frames = {}
    for gold, hypothesis, where in _with_gold(named, corpus.split(split, variant), place):
        frames |= _not_empty(dict(_sgd_frames(gold, hypothesis, where)), gold, where)
    warn(reader.problems())
    return Predictions(frames=frames, variant=variant, official=True)


def _parse(reader: Reader, text: str, kind: type[_T], place: str, layout: str) -> _T:
    try:
        return reader.parse(text, kind, place)
    except InputError as error:
        raise InputError(
            f"{error} The file was read as {layout}; predictions rows go one a line."
        ) from None


def _with_gold(
    named: Sequence[tuple[str | None, _T]], split: Split, place: str
) -> Iterator[tuple[Dialogue, _T, str]]:
    """Yields each predicted dialogue between its gold one and its place, for messages."""
    if not named:
        raise InputError(f"{place} holds no dialogues. Write the predictions again.")
    dialogues = {dialogue.id: dialogue for dialogue in split.dialogues}
    done = set()
    for number, (name, predicted) in enumerate(named, start=1):
        if name is None:
            raise InputError(f'{place}: dialogue number {number} has no "dialogue_id". Add it.')
        if name not in dialogues:
            raise InputError(f"{place}: {unknown_dialogue(name, split)}")
        if name in done:
            raise InputError(f"{place}: dialogue {name} is there twice. Remove one.")
        done.add(name)
        yield dialogues[name], predicted, f"{place}, dialogue {name}"


def _not_empty(frames: dict[FrameKey, Frame], gold: Dialogue, place: str) -> dict[FrameKey, Frame]:
    """Refuses a dialogue that would otherwise pass for one that was never submitted."""
    if not frames and any(gold_frames(gold)):
        raise InputError(f"{place}: no turn has a predicted state. Add them, or remove it.")
    return frames


def _check_length(predicted: int, gold: int, what: str, place: str) -> None:
    if predicted > gold:
        raise InputError(
            f"{place}: there are {predicted} turns, but the corpus has {gold} {what}. "
            "Give one entry for each."
        )


def _sgd_frames(
    gold: Dialogue, hypothesis: _Hypothesis, place: str
) -> Iterator[tuple[FrameKey, Frame]]:
    remedy = "Check the split and the variant, and copy it from the corpus unchanged."
    if set(hypothesis.services) != set(gold.services):
        raise InputError(
            f'{place}: "services" is {sorted(hypothesis.services)}, but the corpus has '
            f"{sorted(gold.services)}. {remedy}"
        )
    _check_length(len(hypothesis.turns), len(gold.turns), "turns", place)
    for number, (wanted, turn) in enumerate(zip(gold.turns, hypothesis.turns, strict=False)):
        if turn.speaker.strip().upper() != wanted.speaker:
            raise InputError(f"{place}, turn {number}: the speaker is not the corpus's. {remedy}")
        if wanted.speaker == USER and turn.utterance != wanted.utterance:
            raise InputError(f"{place}, turn {number}: the utterance is not the corpus's. {remedy}")
    for key, _, _ in gold_frames(gold):
        # Frames of other services are ignored, as by the official evaluator.
        for frame in hypothesis.turns[key[1]].frames if key[1] < len(hypothesis.turns) else ():
            if frame.service == key[2] and frame.state is not None:
                state = State(**msgspec.structs.asdict(frame.state))
                yield key, Frame(frame.service, state, spans=frame.slots)


def _multiwoz_frames(
    reader: Reader, text: str, place: str, split: Split
) -> Iterator[tuple[FrameKey, Frame]]:
    layout = "the MultiWOZ evaluator's input, a list of turns under each dialogue's id"
    parsed = _parse(reader, text, dict[str, list[_MultiwozTurn]], place, layout)
    named = [(dialogue_id(name), turns) for name, turns in parsed.items()]
    for gold, turns, where in _with_gold(named, split, place):
        keys = [key for key, _, _ in gold_frames(gold)]
        _check_length(len(turns), len(keys), "user turns", where)
        frames = {}
        for key, turn in zip(keys, turns, strict=False):
            slot_values: dict[str, tuple[str, ...]] = {
                f"{domain}-{slot}": (value,)
                for domain, slots in turn.state.items()
                for slot, value in slots.items()
            }
            frames[key] = Frame(key[2], State(slot_values=slot_values))
        yield from _not_empty(frames, gold, where).items()


def write_official(corpus: Corpus, split: str, predictions: Predictions, path: Path) -> None:
    """Writes what the official evaluator reads: a new folder for SGD, a file for MultiWOZ."""
    gold = corpus.split(split, predictions.variant)
    ids = {key[0] for key in predictions.frames}
    gold = dataclasses.replace(gold, dialogues=tuple(d for d in gold.dialogues if d.id in ids))
    if corpus.kind == "multiwoz":
        frames = {**predictions.frames, **TurnRule.of(predictions.recipe).gaps(gold, predictions)}
        convention = Convention.of(corpus.version, official=predictions.official)
        files.write_json(
            path, {d.id: _multiwoz_turns(d, frames, convention) for d in gold.dialogues}
        )
        return
    hypotheses = [_hypothesis(dialogue, predictions.frames) for dialogue in gold.dialogues]
    with files.new_folder(path) as folder:
        files.write_json(folder / "dialogues_001.json", hypotheses)


def _frame_at(key: FrameKey, frames: Mapping[FrameKey, Frame]) -> Frame:
    if key not in frames:
        raise InputError(
            f"The official format cannot skip a frame, and there is no prediction for "
            f"{describe(key)}. Decode whole dialogues."
        )
    return frames[key]


def _hypothesis(gold: Dialogue, frames: Mapping[FrameKey, Frame]) -> Dialogue:
    by_turn: list[list[Frame]] = [[] for _ in gold.turns]
    for key, _, _ in gold_frames(gold):
        frame = _frame_at(key, frames)
        state = frame.state or State()
        filled = {slot: values for slot, values in state.slot_values.items() if values}
        state = msgspec.structs.replace(state, slot_values=filled)
        by_turn[key[1]].append(Frame(frame.service, state, spans=frame.spans))
    pairs = zip(gold.turns, by_turn, strict=True)
    turns = tuple(Turn(turn.speaker, turn.utterance, tuple(found)) for turn, found in pairs)
    return Dialogue(gold.id, turns, gold.services)


def _multiwoz_turns(
    gold: Dialogue, frames: Mapping[FrameKey, Frame], convention: Convention
) -> list[dict[str, Any]]:
    keys = [key for key, _, _ in gold_frames(gold)]
    while keys and keys[-1] not in frames:  # The evaluator lets a dialogue stop early.
        keys.pop()
    turns = []
    for key in keys:
        state: dict[str, dict[str, str]] = {}
        for name, values in (_frame_at(key, frames).state or State()).slot_values.items():
            if convention.counts(values):
                domain, slot = convention.key(name)
                # Values stay as predicted: normalising one twice can change it.
                is_readable = normalise_value(slot, values[0]) is not None
                state.setdefault(domain, {})[slot] = values[0] if is_readable else _UNREADABLE
        turns.append({"response": "", "state": state})
    return turns
