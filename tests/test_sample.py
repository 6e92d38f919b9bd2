"""The demo's bundled corpus is reproducible, rightly labelled and fair to score on."""

import subprocess
import sys
from pathlib import Path

import pytest

from d3st_jax.dialogue.corpus import SPLITS
from d3st_jax.dialogue.records import DONTCARE, NO_INTENT, USER, Dialogue, Service
from d3st_jax.files import read_json

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "d3st_jax" / "sample"


def services(split):
    return {s.name: s for s in read_json(SAMPLE / split / "schema.json", list[Service])}


def dialogues(split):
    return read_json(SAMPLE / split / "dialogues_001.json", list[Dialogue])


def frames(split):
    """Yields each frame with the turns up to its own, and its service's slots by name."""
    schema = services(split)
    for dialogue in dialogues(split):
        for index, turn in enumerate(dialogue.turns):
            for frame in turn.frames:
                slots = {slot.name: slot for slot in schema[frame.service].slots}
                yield frame, dialogue.turns[: index + 1], slots


def free_values(split):
    return {
        turns[-1].utterance[span.start : span.exclusive_end].lower()
        for frame, turns, _ in frames(split)
        for span in frame.spans
    }


def test_committed_sample_is_what_the_script_writes(tmp_path):
    def contents(folder):
        return {p.relative_to(folder): p.read_text("utf-8") for p in folder.glob("*/*.json")}

    script = ROOT / "scripts" / "write_sample.py"
    subprocess.run([sys.executable, script, "--out", tmp_path], check=True)
    written, committed = contents(tmp_path), contents(SAMPLE)
    assert len(written) == 2 * len(SPLITS)
    assert written.keys() == committed.keys()
    stale = [path for path in written if written[path] != committed[path]]
    assert not stale, "run scripts/write_sample.py"


def test_sample_stays_small():
    assert sum(path.stat().st_size for path in SAMPLE.glob("*/*.json")) < 400_000


@pytest.mark.parametrize("split", SPLITS)
def test_spans_hold_the_free_text_values_of_the_acts(split):
    for frame, turns, slots in frames(split):
        spans = [(s.slot, turns[-1].utterance[s.start : s.exclusive_end]) for s in frame.spans]
        assert spans == [
            (action.slot, value)
            for action in frame.actions
            if action.slot in slots and not slots[action.slot].is_categorical
            for value in action.values
            if value != DONTCARE
        ]


@pytest.mark.parametrize("split", SPLITS)
def test_state_values_are_options_or_occur_in_the_dialogue_so_far(split):
    for frame, turns, slots in frames(split):
        assert (frame.state is not None) == (turns[-1].speaker == USER)
        for name, (value,) in frame.state.slot_values.items() if frame.state else ():
            if value == DONTCARE:
                continue
            if slots[name].is_categorical:
                assert value in slots[name].possible_values
            else:
                assert any(value in turn.utterance for turn in turns)


@pytest.mark.parametrize("split", SPLITS)
def test_states_follow_from_the_acts(split):
    for dialogue in dialogues(split):
        values = {service: {} for service in dialogue.services}
        intents, offered = {}, {}
        for frame in (frame for turn in dialogue.turns for frame in turn.frames):
            if frame.state is None:
                offered = {a.slot: a.values for a in frame.actions if a.act.startswith("OFFER")}
                continue
            for action in frame.actions:
                if action.act == "INFORM":
                    values[frame.service][action.slot] = action.values
                elif action.act == "INFORM_INTENT":
                    (intents[frame.service],) = action.values
                elif action.act == "AFFIRM_INTENT":
                    (intents[frame.service],) = offered.pop("intent")
                    values[frame.service] |= offered
                elif action.act in ("NEGATE_INTENT", "GOODBYE"):
                    intents[frame.service] = NO_INTENT
            requests = tuple(action.slot for action in frame.actions if action.act == "REQUEST")
            assert frame.state.slot_values == values[frame.service]
            assert frame.state.active_intent == intents[frame.service]
            assert frame.state.requested_slots == requests


def test_one_test_service_is_unseen():
    assert services("dev") == services("train")
    (unseen,) = services("test").keys() - services("train").keys()
    assert any(unseen in dialogue.services for dialogue in dialogues("test"))


@pytest.mark.parametrize("split", ["dev", "test"])
def test_held_out_values_cannot_be_memorised(split):
    assert free_values(split)
    assert not free_values(split) & free_values("train")


def test_training_has_a_question_for_every_slot():
    asked = {
        (frame.service, frame.actions[0].slot)
        for frame, turns, _ in frames("train")
        if [action.act for action in frame.actions] == ["REQUEST"]
        and turns[-1].utterance.endswith("?")
    }
    assert asked == {(s.name, slot.name) for s in services("train").values() for slot in s.slots}


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_harder_kinds_of_turn_occur(split):
    labelled = [frame for frame, _, _ in frames(split) if frame.state]
    acts = [{action.act for action in frame.actions} for frame in labelled]
    assert any({"NEGATE", "INFORM"} <= kinds for kinds in acts)
    assert any("AFFIRM_INTENT" in kinds for kinds in acts)
    assert any(frame.state.requested_slots for frame in labelled)
    assert any(frame.state.active_intent == NO_INTENT for frame in labelled)
    assert any((DONTCARE,) in frame.state.slot_values.values() for frame in labelled)
    assert any(len(turn.frames) > 1 for dialogue in dialogues(split) for turn in dialogue.turns)
