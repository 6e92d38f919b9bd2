import json
import logging
import shutil

import pytest

from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.multiwoz import FOLDERS
from d3st_jax.dialogue.multiwoz_labels import slot_name
from d3st_jax.dialogue.records import SYSTEM, USER, Action, Slot, State
from d3st_jax.errors import InputError

every_version = pytest.mark.parametrize("version", FOLDERS)


def read(root, version="2.4", split="train"):
    return {d.id: d for d in open_corpus(root / FOLDERS[version]).split(split).dialogues}


def values(dialogue, turn):
    return dialogue.turns[turn].frames[0].state.slot_values


def acts(dialogue, turn):
    return dialogue.turns[turn].frames[0].actions


@every_version
def test_every_turn_has_one_frame_and_only_users_have_states(tiny_multiwoz, version):
    corpus = open_corpus(tiny_multiwoz / FOLDERS[version])
    assert (corpus.kind, corpus.version) == ("multiwoz", version)
    sizes = {split: len(corpus.split(split).dialogues) for split in corpus.splits()}
    assert sizes == {"train": 16, "dev": 6, "test": 8}
    for dialogue in corpus.split("train").dialogues:
        assert dialogue.services == ("multiwoz",)
        assert [t.speaker for t in dialogue.turns] == [USER, SYSTEM] * (len(dialogue.turns) // 2)
        for turn in dialogue.turns:
            (frame,) = turn.frames
            assert frame.service == "multiwoz"
            assert (frame.state is None) == (turn.speaker == SYSTEM)


@every_version
def test_a_user_turn_holds_the_whole_state(tiny_multiwoz, version):
    dialogues = read(tiny_multiwoz, version)
    assert dialogues["pmul9013"].turns[2].frames[0].state == State(
        slot_values={
            "hotel-name": ("heron lodge",),
            "hotel-day": ("saturday",),
            "restaurant-name": ("fig tree",),
        }
    )
    assert values(dialogues["sng9010"], 0) == {}
    assert values(dialogues["sng9002"], 2)["hotel-pricerange"] == ("dontcare",)
    assert values(dialogues["sng9003"], 4)["restaurant-name"] == ("lotus yard",)
    assert values(dialogues["sng9005"], 4)["train-leaveat"] == ("09:15",)
    assert values(dialogues["woz9004"], 2)["restaurant-food"] == ("greek", "turkish")


def test_text_and_values_stay_as_annotated(tiny_multiwoz):
    dialogues = read(tiny_multiwoz)
    assert dialogues["sng9002"].turns[2].utterance.startswith("I don't mind.\tBook")
    assert values(dialogues["sng9001"], 2)["hotel-type"] == ("guest house",)


def test_each_version_gives_its_own_labels(tiny_multiwoz):
    states = {v: values(read(tiny_multiwoz, v, "test")["mul9208"], 0) for v in FOLDERS}
    assert [v for v, state in states.items() if "hotel-internet" in state] == ["2.2", "2.4"]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("cheap>moderate", ("cheap", "moderate")),
        ("monday<thursday", ("monday", "thursday")),
        ("a > b | C", ("a > b", "c")),
        ("do n't care", ("do n't care",)),
        (["Cheap", "moderate"], ("cheap", "moderate")),
        ("None", None),
        ("Not Mentioned ", None),
        ([], None),
    ],
)
def test_spellings_of_a_label(multiwoz, editing, label, expected):
    with editing(multiwoz / "MULTIWOZ2.4/data.json") as data:
        data["SNG9001.json"]["log"][1]["metadata"]["hotel"]["semi"]["pricerange"] = label
    assert values(read(multiwoz)["sng9001"], 0).get("hotel-pricerange") == expected


def test_a_label_outside_the_schema_stays_for_the_scorer(multiwoz, editing):
    with editing(multiwoz / "MULTIWOZ2.4/data.json") as data:
        data["SNG9001.json"]["log"][1]["metadata"]["train"]["book"]["ticket"] = "4 pounds"
    assert values(read(multiwoz)["sng9001"], 0)["train-ticket"] == ("4 pounds",)


@pytest.mark.parametrize("name", ["hotel-book day", "hotel-bookday", "Hotel-Book-Day", "hotel-day"])
def test_one_name_for_a_slot(name):
    assert slot_name(name) == "hotel-day"


@every_version
def test_acts(tiny_multiwoz, version):
    dialogues = read(tiny_multiwoz, version)
    assert acts(dialogues["sng9005"], 1) == (Action("REQUEST", "train-departure"),)
    assert acts(dialogues["woz9004"], 4) == (Action("REQUEST", "restaurant-phone"),)
    assert acts(dialogues["pmul9013"], 1) == (Action("REQUEST", "hotel-day", ("saturday",)),)
    assert acts(dialogues["sng9008"], 3) == (Action("INFORM"),)
    assert acts(dialogues["sng9006"], 3) == (
        Action("OFFERBOOKED", "train-duration", ("79 minutes",)),
        Action("OFFERBOOKED", "train-price", ("70 pounds",)),
    )


@every_version
def test_acts_outside_the_schemas_domains_are_left_out(tiny_multiwoz, version):
    dialogues = read(tiny_multiwoz, version)
    assert acts(dialogues["sng9002"], 1) == (Action("REQUEST", "hotel-pricerange"),)  # general-
    assert acts(dialogues["sng9002"], 3) == ()  # Booking-
    assert acts(dialogues["sng9015"], 3) == ()  # Police-


@every_version
def test_two_domains_with_one_act_both_stay(tiny_multiwoz, version):
    assert acts(read(tiny_multiwoz, version)["mul9011"], 3) == (
        Action("REQUEST", "hotel-area"),
        Action("REQUEST", "train-day"),
    )


@every_version
def test_a_dialogue_without_acts_loads_and_is_counted(tiny_multiwoz, version, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("d3st_jax"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "d3st_jax"):
        dialogue = read(tiny_multiwoz, version)["sng9016"]
    assert values(dialogue, 0) == {
        "restaurant-pricerange": ("cheap",),
        "restaurant-area": ("east",),
    }
    assert not any(turn.frames[0].actions for turn in dialogue.turns)
    assert "read 16 dialogues (dialogue without acts: 1)" in caplog.text


def test_a_note_in_place_of_acts_means_none(multiwoz, editing):
    with editing(multiwoz / "MultiWOZ_2.1/data.json") as data:
        data["SNG9005.json"]["log"][1]["dialog_act"] = "No Annotation"
    assert acts(read(multiwoz, "2.1")["sng9005"], 1) == ()


@every_version
def test_the_second_variant_changes_only_descriptions(tiny_multiwoz, version):
    corpus = open_corpus(tiny_multiwoz / FOLDERS[version])
    first, second = corpus.split("test"), corpus.split("test", "second")
    options = ("guesthouse", "hotel")
    assert first.services["multiwoz"].slots[1] == Slot(
        "hotel-type", "sort of lodging", True, options, "hotel"
    )
    assert second.services["multiwoz"].slots[1] == Slot(
        "hotel-type", "hotel or guest house", True, options, "hotel"
    )
    assert (second.variant, second.dialogues) == ("second", first.dialogues)
    with pytest.raises(InputError, match="Choose from: second"):
        corpus.split("test", "v1")


def test_the_schema_leaves_out_untracked_slots(tiny_multiwoz):
    service = open_corpus(tiny_multiwoz, "multiwoz").services("dev")["multiwoz"]
    assert len(service.slots) == 32
    assert [slot.name for slot in service.slots if slot.domain == "bus"] == ["bus-day"]
    assert service.intents == ()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"hotel-aera": ["a", "b"]}, "Did you mean 'hotel-area'"),
        ({"hotel-bookday": ["a", "b"]}, "describes hotel-day under two names"),
        ({"hotel-area": ["a"]}, "'hotel-area' has no description 2"),
    ],
)
def test_bad_descriptions_are_refused(multiwoz, editing, entry, message):
    with editing(multiwoz / "MultiWOZ_2.1/slot_descriptions.json") as descriptions:
        descriptions.update(entry)
    with pytest.raises(InputError, match=message):
        open_corpus(multiwoz, "multiwoz").services("test", "second")


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("MultiWOZ_2.1/slot_descriptions.json", "MultiWOZ_2.1.zip of github.com/budzianowski"),
        ("MultiWOZ_2.2/schema.json", "MultiWOZ_2.2/ of github.com/budzianowski"),
        ("MultiWOZ_2.2/dialog_acts.json", "MultiWOZ_2.2/ of github.com/budzianowski"),
        ("MULTIWOZ2.4/valListFile.json", "MULTIWOZ2.4.zip of github.com/smartyfh"),
        ("MULTIWOZ2.4/data.json", "MULTIWOZ2.4.zip of github.com/smartyfh"),
    ],
)
def test_a_missing_file_is_named_with_where_to_get_it(multiwoz, name, source):
    (multiwoz / name).unlink()
    with pytest.raises(InputError, match=f"{name}, which is missing.*{source}.*d3st data download"):
        read(multiwoz)


def test_companions_are_found_from_inside_the_folder_and_through_a_link(
    tiny_multiwoz, tmp_path, monkeypatch
):
    expected = open_corpus(tiny_multiwoz, "multiwoz").split("dev")
    (tmp_path / "corpus").symlink_to(tiny_multiwoz / "MULTIWOZ2.4")
    assert open_corpus(tmp_path / "corpus").split("dev") == expected
    monkeypatch.chdir(tiny_multiwoz / "MULTIWOZ2.4")
    assert open_corpus(".").split("dev") == expected


def test_a_list_saved_another_way_gives_the_same_split(multiwoz, tiny_multiwoz):
    path = multiwoz / "MULTIWOZ2.4/testListFile.json"
    ids = [f" {line.lower().removesuffix('.json')} " for line in path.read_text().split()]
    path.unlink()
    path.with_suffix(".txt").write_text("\n\n".join(ids), encoding="utf-8-sig", newline="\r\n")
    assert read(multiwoz, split="test") == read(tiny_multiwoz, split="test")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('["SNG9201.json", "SNG9202.json"]', "line 1: .* is not a dialogue id"),
        ("SNG9201.json\nSNG9202.json SNG9203.json", "line 2: .* is not a dialogue id"),
        ("\n", "is empty"),
        ("SNG9101.json", "sng9101 is also in valListFile"),
    ],
)
def test_a_list_that_would_put_test_dialogues_in_training_is_refused(multiwoz, text, message):
    (multiwoz / "MULTIWOZ2.4/testListFile.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read(multiwoz)


def test_one_split_is_read_without_parsing_the_others(multiwoz, editing):
    with editing(multiwoz / "MULTIWOZ2.4/data.json") as data:
        del data["SNG9003.json"]["log"][1]["text"]
    assert len(read(multiwoz, split="test")) == 8
    with pytest.raises(InputError, match=r"data.json, dialogue SNG9003.json, turn 1: .*`text`"):
        read(multiwoz)


def test_a_split_that_is_not_there_is_refused(multiwoz):
    shutil.rmtree(multiwoz / "MultiWOZ_2.2/test")
    with pytest.raises(InputError, match=r"no test dialogues. Choose from: dev, train"):
        read(multiwoz, "2.2", "test")


def test_ids_that_differ_only_in_case_are_refused(multiwoz, editing):
    with editing(multiwoz / "MULTIWOZ2.4/data.json") as data:
        data["sng9001"] = data["SNG9001.json"]
    with pytest.raises(InputError, match="already has a dialogue with this id"):
        read(multiwoz)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda turn: turn.update(speaker="wizard"), "speaker must be USER or SYSTEM"),
        (lambda turn: turn["frames"][0].pop("state"), "a user's frame has no state"),
    ],
)
def test_a_bad_turn_of_version_2_2_is_named(multiwoz, editing, change, message):
    with editing(multiwoz / "MultiWOZ_2.2/dev/dialogues_001.json") as dialogues:
        change(dialogues[1]["turns"][2])
    with pytest.raises(InputError, match=f"dialogue SNG9102.json, turn 2: {message}"):
        read(multiwoz, "2.2", "dev")


def test_a_last_turn_without_a_reply_has_no_label_and_is_left_out(multiwoz, editing):
    with editing(multiwoz / "MULTIWOZ2.4/data.json") as data:
        data["SNG9101.json"]["log"].pop()
    dialogues, problems = open_corpus(multiwoz, "multiwoz").inspect("dev")
    assert len(dialogues[0].turns) == 2
    assert [problem.kind for problem in problems] == ["unlabelled last turn"]


def test_real_schema_has_the_35_slots_that_version_2_2_tracks(real_multiwoz):
    slots = open_corpus(real_multiwoz, "multiwoz").services("test", "second")["multiwoz"].slots
    assert len(slots) == 35
    assert sum(slot.is_categorical for slot in slots) == 20


def test_real_states_have_the_slots_of_the_official_preprocessing(real_multiwoz):
    """The file is what 2.4's `create_data.py` makes; it rewrites values, but not which are set."""
    path = real_multiwoz / "trade_2.4/test_dials.json"
    if not path.exists():
        pytest.skip(f"needs {path}")
    dialogues = read(real_multiwoz, split="test")
    compared = 0
    for theirs in json.loads(path.read_text()):
        ours = dialogues[theirs["dialogue_idx"].lower().removesuffix(".json")]
        for number, turn in enumerate(theirs["dialogue"]):
            pairs = [belief["slots"][0] for belief in turn["belief_state"]]
            slots = {slot.replace("book ", "") for slot, value in pairs if value != "none"}
            assert values(ours, 2 * number).keys() == slots
            compared += 1
    assert compared == 7368
