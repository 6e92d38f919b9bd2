"""Digests of what a run trains and validates on, which ignore where and how it is stored."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from d3st_jax.data.examples import Examples
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.dialogue.records import Dialogue, Frame, Service

_ENCODER = msgspec.json.Encoder(order="sorted")


def of_examples(train: Sequence[Examples], dev: Sequence[Examples]) -> dict[str, str]:
    """Gives a digest for each part of the data, under the words that a message has for it."""
    digests: dict[str, str] = {}
    for split, each in [*(("train", e) for e in train), *(("dev", e) for e in dev)]:
        digests |= of_split(each.corpus, split)
        quoted = sorted(each.writer.ksts.items())
        digests[f"{each.corpus.kind} {split} KSTs and demonstrations"] = _digest(quoted)
    return digests


def of_split(corpus: Corpus, split: str) -> dict[str, str]:
    """Gives the digests that need only the corpus."""
    services = sorted(corpus.services(split).values(), key=lambda service: service.name)
    return {
        f"{corpus.kind} {split} dialogues": _digest(map(_dialogue, corpus.split(split).dialogues)),
        f"{corpus.kind} {split} schema": _digest(map(_service, services)),
    }


def _digest(items: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(_ENCODER.encode(item))
    return digest.hexdigest()[:32]


# Fields are listed, so that a record which gains one does not stop stored runs from resuming.
def _dialogue(dialogue: Dialogue) -> Any:
    turns = [(t.speaker, t.utterance, [_frame(f) for f in t.frames]) for t in dialogue.turns]
    return dialogue.id, turns


def _frame(frame: Frame) -> Any:
    state = frame.state
    return (
        frame.service,
        state and (state.active_intent, state.requested_slots, state.slot_values),
        [(action.act, action.slot, action.values) for action in frame.actions],
        [(span.slot, span.start, span.exclusive_end) for span in frame.spans or ()],
    )


def _service(service: Service) -> Any:
    slots = [
        (s.name, s.description, s.is_categorical, s.possible_values, s.example_questions)
        for s in service.slots
    ]
    intents = [(i.name, i.description, i.example_questions) for i in service.intents]
    return service.name, service.description, slots, intents
