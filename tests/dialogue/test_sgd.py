import json

import msgspec
import pytest

from d3st_jax.dialogue.records import USER, Action, Span, State
from d3st_jax.dialogue.sgd import SgdCorpus
from d3st_jax.errors import InputError


def frame(dialogues, turn=2):
    return dialogues[0]["turns"][turn]["frames"][0]


def test_reads_states_acts_and_spans(tiny_sgd):
    split = SgdCorpus(tiny_sgd).split("test")
    assert list(split.services) == ["Ferries_1", "Florists_1", "Lockers_1", "Kayaks_1"]
    user, system = split.dialogues[0].turns[:2]
    assert user.frames[0].state == State(
        "BookFerry", (), {"destination": ("Skye",), "passengers": ("1",)}
    )
    assert user.frames[0].spans == (Span("destination", 16, 20),)
    assert system.frames[0].state is None
    assert system.frames[0].actions == (Action("REQUEST", "time"),)


def test_a_split_is_read_once_under_any_of_its_names(tiny_sgd):
    corpus = SgdCorpus(tiny_sgd)
    assert corpus.splits() == ("train", "dev", "test")
    assert corpus.split("Validation") is corpus.split("dev")


def test_records_written_as_json_read_back_the_same(sgd):
    before = SgdCorpus(sgd).split("test")
    (sgd / "test/dialogues_001.json").write_bytes(msgspec.json.encode(before.dialogues))
    (sgd / "test/schema.json").write_bytes(msgspec.json.encode(list(before.services.values())))
    assert SgdCorpus(sgd).split("test") == before


def test_files_saved_on_windows_read_like_clean_ones(sgd, tiny_sgd):
    for path in sgd.rglob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=1).replace('"USER"', '"user"')
        text = text.replace('"REQUEST"', '" Request"')
        path.write_text(f"{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    assert SgdCorpus(sgd).split("test", "v2") == SgdCorpus(tiny_sgd).split("test", "v2")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.update(service="Feries_1"), "not in the schema. Did you mean 'Ferries_1'"),
        (lambda f: f.pop("state"), "has no state"),
        (lambda f: f["state"].update(active_intent="bookferry"), "Did you mean 'BookFerry'"),
        (lambda f: f["state"]["slot_values"].update(dock=["a"]), "no slot 'dock'. Did you mean"),
        (lambda f: f["state"].update(requested_slots=["cabin"]), "no slot 'cabin'"),
        (lambda f: f["state"]["slot_values"].update(deck=[]), "'deck' lists no values"),
    ],
)
def test_a_bad_label_is_named_with_its_place(sgd, editing, change, message):
    with editing(sgd / "test/dialogues_001.json") as dialogues:
        change(frame(dialogues))
    place = r"test/dialogues_001.json, dialogue 1_00000, turn 2: .*"
    with pytest.raises(InputError, match=place + message):
        SgdCorpus(sgd).split("test")


def test_two_frames_for_one_service_are_refused(sgd, editing):
    with editing(sgd / "test/dialogues_001.json") as dialogues:
        dialogues[0]["turns"][2]["frames"] *= 2
    with pytest.raises(InputError, match="turn 2: Ferries_1 has more than one frame"):
        SgdCorpus(sgd).split("test")


def test_a_value_outside_a_list_is_not_read_as_letters(sgd, editing):
    with editing(sgd / "test/dialogues_001.json") as dialogues:
        frame(dialogues)["state"]["slot_values"]["destination"] = "Skye"
    turn = SgdCorpus(sgd).split("test").dialogues[0].turns[2]
    assert turn.frames[0].state.slot_values["destination"] == ("Skye",)


def test_an_id_repeated_in_another_file_names_both(sgd):
    first = sgd / "test/dialogues_001.json"
    first.with_name("dialogues_002.json").write_bytes(first.read_bytes())
    with pytest.raises(InputError, match=r"002.json, dialogue 1_00000: dialogues_001.json already"):
        SgdCorpus(sgd).split("test")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.append(s[0]), "more than one service is named 'Ferries_1'"),
        (lambda s: s[0]["slots"][1].update(name="deck"), "more than one slot is named 'deck'"),
        (lambda s: s[0]["intents"][0].update(name="BookFerry"), "more than one intent"),
        (lambda s: s[0]["intents"][0].update(name="NONE"), "stands for no intent"),
        (lambda s: s[0]["slots"][1].update(name=" "), "slot number 2 has an empty name"),
        (lambda s: s[0]["slots"][2].update(possible_values=[]), "'deck' is categorical, but"),
        (lambda s: s.clear(), "lists no services"),
    ],
)
def test_a_bad_schema_is_refused(sgd, editing, change, message):
    with editing(sgd / "test/schema.json") as services:
        change(services)
    with pytest.raises(InputError, match=f"test/schema.json.*{message}"):
        SgdCorpus(sgd).services("test")


@pytest.mark.parametrize(
    ("text", "message"), [("[]", "no dialogues"), ("", "is empty"), ('[{"turns', "cut off")]
)
def test_an_empty_or_cut_file_is_refused(sgd, text, message):
    (sgd / "test/dialogues_001.json").write_text(text)
    with pytest.raises(InputError, match=message):
        SgdCorpus(sgd).split("test")


def test_a_missing_split_names_those_that_exist(sgd):
    (sgd / "dev").rename(sgd / "old")
    with pytest.raises(InputError, match=r"has no dev folder. Choose from: test, train"):
        SgdCorpus(sgd).split("dev")


def test_real_turn_with_two_services_keeps_both_frames(real_sgd):
    dialogues = {d.id: d for d in SgdCorpus(real_sgd).split("dev").dialogues}
    turn = dialogues["8_00001"].turns[12]
    assert turn.speaker == USER
    assert {frame.service for frame in turn.frames} == {"RentalCars_1", "Buses_1"}
