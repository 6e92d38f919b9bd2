"""Predictions made from gold, for the scoring tests to spoil."""

import msgspec
import pytest

from d3st_jax.data.examples import decoding_examples
from d3st_jax.data.task_table import Task
from d3st_jax.dialogue.records import Frame
from d3st_jax.scoring.predictions import Predictions, gold_frames


def gold_rows(corpus, split="test", *, variant=None, validation=False, limit=None, **settings):
    """Rows whose predictions are their targets."""
    task = Task(name="test", corpus=corpus.kind, **settings)
    examples = decoding_examples(
        task, split, variant=variant, validation=validation, limit=limit, corpus=corpus
    )
    return [msgspec.structs.replace(e.row(), prediction=e.targets) for e in examples]


def spoilt(corpus, changes=None, *, variant=None, **fields):
    """The test split's gold states, with some slots of some frames set, or removed by None."""
    frames = {
        key: Frame(frame.service, frame.state)
        for dialogue in corpus.split("test", variant).dialogues
        for key, _, frame in gold_frames(dialogue)
    }
    for key, slots in (changes or {}).items():
        state = frames[key].state
        values = {**state.slot_values, **{s: v if v is None else (v,) for s, v in slots.items()}}
        values = {slot: value for slot, value in values.items() if value is not None}
        frames[key] = Frame(key[2], msgspec.structs.replace(state, slot_values=values))
    return Predictions(frames=frames, variant=variant, **fields)


def result_at(scores, key):
    return next(f for f in scores.frames if (f.dialogue_id, f.turn, f.service) == key)


def assert_same_figures(ours, theirs):
    assert ours.keys() == theirs.keys()
    for key, expected in theirs.items():
        assert ours[key] == pytest.approx(expected, rel=0, abs=1e-9), key
