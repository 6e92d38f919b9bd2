"""The tracker and `d3st track` on a real, though tiny, network."""

import io
import json
import re
import shutil
from pathlib import Path

import jax
import pytest

from d3st_jax import InputError, Tracker
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.records import USER
from d3st_jax.files import read_json_lines
from d3st_jax.prompts import get_format
from d3st_jax.prompts.rows import Row
from tests.tracking.scripted import BUSES, Scripted, state

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def copy_of(run, folder, **card):
    (checkpoint,) = run.glob("checkpoint_*")
    shutil.copytree(checkpoint, folder)
    path = folder / "d3st.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | card))
    return folder


@pytest.fixture(scope="module")
def roomy_model(tiny_run, tmp_path_factory):
    """The tiny model where the demo leaves its own, with room for the example schema."""
    folder = tmp_path_factory.mktemp("home") / "runs/demo/model"
    return copy_of(tiny_run, folder, lengths={"inputs": 256, "targets": 48})


def infer(d3st, tiny_flags, tiny_run, folder, *flags):
    place = [f"--gin.MODEL_DIR={tiny_run}", f"--gin.INFER_OUTPUT_DIR={folder}"]
    status, _, err = d3st("infer", *tiny_flags, *place, "--gin.CONSTRAINED=True", *flags)
    assert status == 0, err
    rows = [row for _, row in read_json_lines(folder / "predictions.jsonl", Row)]
    return rows, err


def replay(tracker, dialogue, *, gold):
    conversation = tracker.conversation(dialogue.id)
    for position, turn in enumerate(dialogue.turns):
        if turn.speaker != USER:
            conversation.add_system(turn.utterance)
            continue
        services = [frame.service for frame in turn.frames]
        states = conversation.add_user(turn.utterance, services if gold else None)
        yield from (((dialogue.id, position, name), states[name]) for name in services)


@pytest.mark.parametrize("gold", [True, False])
def test_replay_gives_what_infer_gives(d3st, tiny_flags, tiny_run, tiny_sgd, tmp_path, gold):
    flags = [] if gold else ["--gin.WITHHOLD_SERVICE=True", "--gin.CANDIDATE_SERVICES='split'"]
    rows, err = infer(d3st, tiny_flags, tiny_run, tmp_path, *flags)
    assert ("Without the gold service" in err) == ("gold_service" in rows[0].recipe) == (not gold)
    tracker = Tracker.load(tiny_run, tiny_sgd / "test/schema.json")
    dialogues = open_corpus(tiny_sgd).split("test").dialogues
    tracked = dict(pair for d in dialogues for pair in replay(tracker, d, gold=gold))
    assert len(tracked) == len(rows)
    assert any(state.slot_values for state in tracked.values())
    for row in rows:
        expected = get_format(row.format).parse(row.prediction, row.legend).state
        found = tracked[row.dialogue_id, row.turn, row.service].decoded()
        assert found.slot_values == {slot: v[:1] for slot, v in expected.slot_values.items()}
        assert found.active_intent == expected.active_intent
        assert found.requested_slots == expected.requested_slots


def test_nothing_compiles_after_the_warm_up(tiny_run, tiny_sgd, caplog):
    tracker = Tracker.load(tiny_run, tiny_sgd / "test/schema.json")
    tracker.warm_up()
    with jax.log_compiles():
        conversations = [tracker.conversation(str(number)) for number in range(5)]
        for length in (0, 3, 200):
            conversations[0].add_user("ferry " * length, ["Ferries_1"])
            tracker.add_user_batch(conversations, ["ferry " * length] * 5)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


def test_a_model_without_a_prompt_format_is_refused(tiny_run, tmp_path):
    model = copy_of(tiny_run, tmp_path / "model", decode_prompts=None)
    with pytest.raises(InputError, match="not fine-tuned here"):
        Tracker.load(model, EXAMPLES / "schema.json")
    with pytest.raises(InputError, match="for training only"):
        Tracker.load(model, EXAMPLES / "schema.json", prompts="kst_da")


@pytest.fixture
def track(d3st, roomy_model):
    return lambda *more: d3st("track", roomy_model, "--schema", EXAMPLES / "schema.json", *more)


def test_raw_utterances_and_an_unseen_schema_give_a_valid_row_a_user_turn(track, tmp_path):
    status, out, _ = track(EXAMPLES / "dialogues.jsonl")
    assert status == 0
    rows = [json.loads(line) for line in out.splitlines()]
    counts = {"bike": 3, "sauna": 3, "both": 4}
    assert [(row["dialogue_id"], row["turn"]) for row in rows] == [
        (name, 2 * turn) for name, count in counts.items() for turn in range(count)
    ]
    for row in rows:
        for service in json.loads((EXAMPLES / "schema.json").read_text()):
            state = row["states"][service["service_name"]]
            slots = {slot["name"] for slot in service["slots"]}
            assert {*state["slot_values"], *state["requested_slots"]} <= slots
            assert state["active_intent"] in ("NONE", service["intents"][0]["name"])
            assert state["evidence"].keys() >= state["slot_values"].keys()
            for slot in service["slots"]:
                if "possible_values" in slot:
                    value = state["slot_values"].get(slot["name"])
                    assert value in (None, "dontcare", *slot["possible_values"])
    listed = tmp_path / "list.json"
    lines = (EXAMPLES / "dialogues.jsonl").read_text().splitlines()
    listed.write_text("[\n" + ",\n".join(lines) + "]", encoding="utf-8-sig", newline="\r\n")
    assert track(listed, "--out", tmp_path / "out.jsonl")[:2] == (0, "")
    assert (tmp_path / "out.jsonl").read_text() == out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no user turn"),
        ('{"turns": []}\n\n{"turn": []}', "line 3: .*'turn'. Did you mean 'turns'"),
        (
            '{"turns": [{"speaker": "bot", "utterance": ""}]}',
            "line 1, turn 0: speaker must be USER or",
        ),
        ('{"turns": [{"speaker": "user", "text": ""}]}', "line 1, turn 0: .*`utterance`"),
    ],
)
def test_a_bad_file_of_dialogues_is_refused_before_any_row(track, tmp_path, text, message):
    (tmp_path / "in.jsonl").write_text(text)
    status, out, err = track(tmp_path / "in.jsonl")
    assert (status, out) == (2, "")
    assert re.search(f"in.jsonl.*{message}", err)


def test_out_never_replaces_an_input(track, tmp_path):
    path = shutil.copy(EXAMPLES / "dialogues.jsonl", tmp_path)
    assert track(path, "--out", path)[0] == 2
    assert Path(path).read_bytes() == (EXAMPLES / "dialogues.jsonl").read_bytes()


def test_the_chat_shows_what_each_turn_changed(d3st, vocabulary, monkeypatch):
    scripted = Scripted(vocabulary, BUSES)
    answers = [state("FindBus", stop="leeds"), state("FindBus", "fare", stop="york")]
    answers += [state("FindBus", stop="york"), state("FindBus")]
    scripted.decoder.answer = lambda _: answers.pop(0)
    monkeypatch.setattr(Tracker, "load", lambda *_, **__: scripted.tracker)
    typed = "To Leeds\nSystem: Or York?\n\nuser: Yes\n/stat\nOk\nNo\n/new\n/state\n/quit\nUnread\n"
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    status, out, err = d3st("track", "model", "--schema", EXAMPLES / "schema.json")
    assert status == 0
    assert [line.strip() for line in re.sub(r"\d+%", "%", out).splitlines()] == [
        "Buses: intent FindBus (%)",
        "Buses: stop = Leeds (%)",
        "Buses: stop = York (%, was Leeds)",
        "Buses: asks for fare",
        "no change",
        "Buses: stop cleared",
        "no state yet",
    ]
    assert "Did you mean '/state'" in err
