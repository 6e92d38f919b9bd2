"""What looks like data is read or named, and what has one clear meaning is accepted."""

import json
import shutil

import pytest

from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.records import MAX_TURNS, Action, State, Turn
from d3st_jax.dialogue.schemas import inspect_schema
from d3st_jax.errors import InputError
from d3st_jax.tracking.logs import Log, read_logs

FILE = "test/dialogues_001.json"
EXAMPLES = ["--split=test", "--out=/dev/null"]


def parts(dialogues):
    """Each kind of object, in the third turn of the first dialogue."""
    turn = dialogues[0]["turns"][2]
    frame = turn["frames"][0]
    inner = {"state": frame["state"], "action": frame["actions"][0], "span": frame["slots"][0]}
    return {"dialogue": dialogues[0], "turn": turn, "frame": frame, **inner}


def third_frame(corpus):
    return open_corpus(corpus).split("test").dialogues[0].turns[2].frames[0]


@pytest.mark.parametrize(
    ("part", "key", "slip"),
    [
        ("state", "slot_values", "slot_value"),
        ("state", "active_intent", "activeIntent"),
        ("state", "requested_slots", "request_slots"),
        ("frame", "actions", "action"),
        ("frame", "slots", "Slots"),
        ("frame", "state", "staet"),
        ("turn", "frames", "frame"),
        ("turn", "utterance", "utterence"),
        ("action", "values", "value"),
        ("span", "exclusive_end", "exclusive-end"),
    ],
)
def test_a_near_miss_is_refused_only_if_its_key_is_absent(d3st, sgd, editing, part, key, slip):
    clean = third_frame(sgd)
    with editing(sgd / FILE) as dialogues:
        parts(dialogues)[part][slip] = parts(dialogues)[part][key]
    status, _, errors = d3st("examples", sgd, *EXAMPLES)
    assert (status, third_frame(sgd)) == (0, clean)
    assert "dialogue 1_00000, turn 2" in errors
    assert f"the key {slip!r} is not read" in errors

    with editing(sgd / FILE) as dialogues:
        del parts(dialogues)[part][key]
    message = f"dialogue 1_00000, turn 2.*unknown key '{slip}'. Did you mean '{key}'"
    with pytest.raises(InputError, match=message):
        third_frame(sgd)


def test_a_relatives_keys_are_named_once_with_their_count(d3st, sgd, editing):
    with editing(sgd / FILE) as dialogues:
        turns = [turn for dialogue in dialogues for turn in dialogue["turns"]]
        for number, turn in enumerate(turns):
            turn.update(turn_id=str(number), name="Ann", _mine=1)
            turn["frames"][0].update(status="ok", service_call={"method": "Go"})
    status, output, _ = d3st("data", "check", sgd, "--split=test")
    assert (status, "warning: unread key (2)" in output) == (0, True)
    assert f"turn 0 and {len(turns) - 1} more: the key 'name' is not read" in output


def test_a_schemas_other_keys_are_named(sgd, editing):
    clean, _ = inspect_schema(path := sgd / "test/schema.json")
    with editing(path) as services:
        services[0].update(version=2, descriptions=["Boats"])
        services[0]["slots"][0]["example_values"] = ["Oban"]
        services[0]["intents"][0]["is_transactionl"] = True
    services, problems = inspect_schema(path)
    assert services == clean
    named = {problem.detail.split("'")[1] for problem in problems}
    assert named == {"version", "descriptions", "example_values", "is_transactionl"}


def test_a_key_that_is_written_twice_is_refused(sgd):
    text = (sgd / FILE).read_text()
    (sgd / FILE).write_text(text.replace('"passengers":', '"destination" :', 1))
    with pytest.raises(InputError, match=r"turn 0, frame Ferries_1: the key 'destination' is the"):
        third_frame(sgd)


def test_a_systems_state_is_named(d3st, sgd, editing):
    with editing(sgd / FILE) as dialogues:
        dialogues[0]["turns"][1]["frames"][0]["state"] = {"slot_values": {"deck": ["Upper"]}}
    status, _, errors = d3st("examples", sgd, *EXAMPLES)
    assert (status, "turn 1: the system's state for Ferries_1 is not read" in errors) == (0, True)


def test_what_has_one_clear_meaning_is_read(sgd):
    (sgd / FILE).write_text(
        """{"dialogue_id": 7, "services": "Ferries_1", "turns": [
        {"speaker": "USER", "utterance": 10.50, "frames": {"service": "Ferries_1",
         "actions": [{"act": "INFORM", "slot": null, "values": 2}],
         "slots": [{"slot": "time", "copy_from": "deck", "value": ["x"]},
                   {"slot": "time", "start": "0", "exclusive_end": 5.0}],
         "state": {"active_intent": null, "requested_slots": "deck", "slot_values":
                   {"passengers": 2, "time": [10.50], "deck": true, "destination": null}}}},
        {"speaker": "SYSTEM", "utterance": "Yes?", "frames": null}]}"""
    )
    (dialogue,) = open_corpus(sgd).split("test").dialogues
    assert (dialogue.id, dialogue.services) == ("7", ("Ferries_1",))
    assert [turn.utterance for turn in dialogue.turns] == ["10.50", "Yes?"]
    (frame,) = dialogue.turns[0].frames
    values = {"passengers": ("2",), "time": ("10.50",), "deck": ("True",)}
    assert frame.state == State("NONE", ("deck",), values)
    assert frame.actions == (Action("INFORM", "", ("2",)),)
    assert [(span.start, span.exclusive_end) for span in frame.spans] == [(0, 5)]


def test_half_a_span_is_refused(sgd, editing):
    with editing(sgd / FILE) as dialogues:
        del parts(dialogues)["span"]["start"]
    with pytest.raises(InputError, match=r"turn 2, frame Ferries_1, span number 1: .*`start`"):
        third_frame(sgd)


def test_multiwoz_takes_numbers_and_refuses_near_misses(multiwoz, editing):
    with editing(multiwoz / "MULTIWOZ2.4/data.json") as data:
        data["SNG9201.json"]["log"][1]["metadata"]["hotel"]["semi"]["stars"] = 4
    first = open_corpus(multiwoz).split("test").dialogues[0]
    assert first.turns[0].frames[0].state.slot_values["hotel-stars"] == ("4",)
    for name, key in [
        (f"MultiWOZ_2.2/{FILE}", "slot_values"),
        ("MultiWOZ_2.2/schema.json", "possible_values"),
    ]:
        text = (multiwoz / name).read_text()
        (multiwoz / name).write_text(text.replace(key, key[:-1], 1))
        with pytest.raises(InputError, match=f"{name}.*Did you mean '{key}'"):
            open_corpus(multiwoz / "MultiWOZ_2.2").split("test")


@pytest.mark.parametrize(
    ("source", "copy", "remedy"),
    [
        (FILE, "test/dialogue_002.json", "'dialogues_002.json'"),
        (FILE, "test/Dialogues_003.JSON", "'dialogues_003.json'"),
        (FILE, "test/dialogues_004.jsonl", "'dialogues_004.json'"),
        (FILE, "test/dialogues_005.json.txt", "'dialogues_005.json'"),
        (FILE, "test/more.json", "'dialogues_001.json'"),
        (FILE, "dialogues_002.json", "a split's folder"),
        ("test/schema.json", "test/shema.json", "'schema.json'"),
        ("dev", "Validation", "Did you mean 'dev'"),
        ("dev", "trian", "Did you mean 'train'"),
        ("dev", "holdout", "The splits are"),
        ("dev", "test/batch2", "up into test"),
        ("test/schema.json", "sgd_x/data/v1/test/Schema.json", "sgd_x/data/VARIANT"),
    ],
)
def test_a_file_or_folder_that_is_not_read_is_named(d3st, sgd, source, copy, remedy):
    (shutil.copytree if (sgd / source).is_dir() else shutil.copy)(sgd / source, sgd / copy)
    for command in (["data", "check", sgd], ["examples", sgd, *EXAMPLES]):
        status, *streams = d3st(*command)
        (line,) = [line for line in "".join(streams).splitlines() if str(sgd / copy) in line]
        assert (status, remedy in line) == (0, True)


def test_a_split_whose_only_file_is_misnamed_is_named_while_another_is_read(d3st, sgd):
    (sgd / "dev/dialogues_001.json").rename(sgd / "dev/dialogs.json")
    assert "dev/dialogs.json: this file is not read" in d3st("examples", sgd, *EXAMPLES)[2]


def test_notes_and_outputs_beside_a_corpus_are_not_remarked_on(d3st, sgd):
    (sgd / "runs").mkdir()
    for name in ("README.md", "table.json", "test/notes.txt", "test/.DS_Store", "runs/a.json"):
        (sgd / name).write_text("{}")
    assert "No problems found" in d3st("data", "check", sgd)[1]


def test_a_log_is_read_whatever_its_labels_and_other_keys(tmp_path, caplog):
    turn = {"speaker": "user", "utterance": 4, "frames": [{"slots": "?"}], "time": "09:00"}
    (path := tmp_path / "log.jsonl").write_text(json.dumps({"dialog_id": "a", "turns": [turn]}))
    assert read_logs(path) == [Log((Turn("USER", "4"),))]
    assert not caplog.records


def test_a_dialogue_past_the_limit_is_refused(sgd, editing):
    with editing(sgd / FILE) as dialogues:
        dialogues[0]["turns"] = [{"speaker": "SYSTEM", "utterance": "Hello?"}] * (MAX_TURNS + 1)
    with pytest.raises(InputError, match="1_00000: it has 10,001 turns, over the limit of 10,000"):
        open_corpus(sgd).split("test")
