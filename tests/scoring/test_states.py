"""States as other systems write them."""

import json
import logging

import msgspec
import numpy as np
import pytest

from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.records import Frame, Service, Slot, State
from d3st_jax.errors import InputError
from d3st_jax.scoring.predictions import Predictions, gold_frames
from d3st_jax.scoring.reading import score_files
from d3st_jax.scoring.score import score_predictions
from d3st_jax.scoring.spellings import Speller
from d3st_jax.scoring.states import score_states
from tests.scoring.helpers import gold_rows, result_at, spoilt

FERRY, KAYAK = ("1_00000", 2, "Ferries_1"), ("1_00001", 2, "Kayaks_1")


def typed(text):
    """Lower-cases a value, and makes a number or a boolean of it where JSON would."""
    try:
        return json.loads(text.lower())
    except ValueError:
        return text.lower()


def gold_states(corpus, split="test", variant=None, write=lambda values: values[0], whole=False):
    return [
        {
            **dict(zip(("dialogue_id", "turn", "service"), key, strict=True)),
            **(msgspec.to_builtins(frame.state) if whole else {}),
            "slot_values": {slot: write(v) for slot, v in frame.state.slot_values.items()},
        }
        for dialogue in corpus.split(split, variant).dialogues
        for key, _, frame in gold_frames(dialogue)
    ]


def as_an_llm(corpus, split="test", variant=None):
    return gold_states(corpus, split, variant, lambda values: typed(values[0]))


@pytest.fixture
def warnings(caplog, monkeypatch):
    """The warnings so far. A command that ran earlier has left the logger its own handler."""
    monkeypatch.setattr(logging.getLogger("d3st_jax"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("d3st_jax"), "propagate", False)
    return lambda: "\n".join(r.getMessage() for r in caplog.records if r.levelname == "WARNING")


def test_gold_in_lower_case_with_typed_values_is_perfect(sgd, tiny_sgd, warnings):
    scores = score_states(str(tiny_sgd), "test", iter(as_an_llm(sgd)))
    assert scores.joint_goal_accuracy == scores.summary()["strict_joint_goal_accuracy"] == 1
    assert scores.signature["normalised"] == "booleans, numbers, options"
    assert not warnings()
    assert score_states(sgd, "test", gold_states(sgd)).signature["normalised"] == "nothing"


@pytest.mark.parametrize(("split", "variant"), [("test", None), ("test", "v5"), ("dev", None)])
def test_real_sgd_in_lower_case_with_typed_values_is_perfect(real_sgd, split, variant):
    corpus = open_corpus(real_sgd)
    summary = score_states(corpus, split, as_an_llm(corpus, split, variant)).summary()
    assert summary["joint_goal_accuracy"] == summary["strict_joint_goal_accuracy"] == 1
    assert summary["malformed_outputs"] == 0


@pytest.mark.parametrize("version", ["MultiWOZ_2.1", "MultiWOZ_2.2", "MULTIWOZ2.4"])
@pytest.mark.parametrize("folder", ["tiny_multiwoz", "real_multiwoz"])
def test_multiwoz_in_another_spelling_is_perfect(request, folder, version):
    corpus = open_corpus(request.getfixturevalue(folder) / version)

    def write(values):
        value = typed(values[0])
        return {"yes": True, "no": False}.get(value, value.title() if value == values[0] else value)

    rows = gold_states(corpus, "dev", write=write)
    for row in rows:
        del row["service"]
        row["dialogue_id"] = row["dialogue_id"].upper() + ".json"
        nested = {}
        for name, value in row["slot_values"].items():
            domain, slot = name.title().split("-")
            slot = {"People": "book people", "Leaveat": "leave", "Arriveby": "arrive_by"}.get(
                slot, slot
            )
            nested.setdefault(domain, {})[slot] = value
        row["slot_values"] = nested
    summary = score_states(corpus, "dev", rows).summary()
    assert summary["joint_goal_accuracy"] == summary["strict_joint_goal_accuracy"] == 1


SHOP = Service(
    "Shop_1",
    (
        Slot("count", "", True, ("1", "2", "15")),
        Slot("gift", "", True, ("True", "False")),
        Slot("wrapped", "", True, ("yes", "no")),
        Slot("ribbon", "", True, ("None", "Deep Red")),
        Slot("price", ""),
    ),
)


@pytest.mark.parametrize(
    ("slot", "given", "gold", "read", "change"),
    [
        ("count", 2.0, "1", "2", "numbers"),
        ("count", np.int64(2), "1", "2", "numbers"),
        ("count", "2.0", "1", "2", "options"),
        ("count", [None, 2], "1", "2", "numbers unfilled"),
        ("count", ["2", "1"], "1", "2", "first_of_list"),
        ("count", "Don’t care", "1", "dontcare", "dontcare"),
        ("count", "DONT_CARE", "dontcare", "dontcare", "dontcare"),
        ("count", "no preference", "dontcare", "dontcare", "dontcare"),
        ("gift", False, "True", "False", "booleans"),
        ("gift", np.True_, "False", "True", "booleans"),
        ("gift", "No", "True", "False", "options"),
        ("gift", 0, "True", "False", "numbers"),
        ("wrapped", True, "no", "yes", "booleans"),
        ("ribbon", " deep_red ", "None", "Deep Red", "options"),
        ("ribbon", "none", "Deep Red", "None", "options"),
        ("ribbon", None, "None", None, "unfilled"),
        ("price", 4, "4.0", "4.0", "numbers"),
        ("price", 4.0, "4", "4", "numbers"),
        ("price", 5.0, "4", "5", "numbers"),
        ("price", 1400, "$1,400", "$1,400", "numbers"),
        ("price", " Two  pounds", "4", "Two pounds", "spaces"),
        ("price", "Unknown", "unknown", "Unknown", ""),
        *[("price", x, "4", None, "unfilled") for x in ("", [], "N/A", "Not mentioned", np.nan)],
    ],
)
def test_a_value_is_read_as_it_was_meant(slot, given, gold, read, change):
    speller = Speller(SHOP)
    gold = State(slot_values={slot: (gold,)})
    state, faults = speller.state({"slot_values": {slot: given}}, gold, "here")
    assert state.slot_values.get(slot, [None])[0] == read
    assert (speller.changes, faults) == (set(change.split()), [])


@pytest.mark.parametrize("given", ["1.5", "-1", "two", True, 3])
def test_what_is_no_option_is_not_taken_for_one(given):
    gold = State(slot_values={"count": ("1",)})
    state, faults = Speller(SHOP).state({"slot_values": {"count": given}}, gold, "here")
    assert (state.slot_values, faults) == ({"count": (str(given),)}, ["not_an_option"])


def test_a_boolean_is_no_free_text():
    assert Speller(SHOP).state({"slot_values": {"price": False}}, State(), "here")[1] == [
        "boolean_for_text"
    ]


def test_names_and_ids_in_another_spelling(sgd):
    rows = [
        {
            "dialogue_id": int(row["dialogue_id"]),
            "turn": str(row["turn"]) if row["turn"] else 0.0,
            "service": row["service"].lower(),
            "slot_values": {slot.upper(): value for slot, value in row["slot_values"].items()},
            "active_intent": row["active_intent"].lower().replace("hire", "hire_"),
            "requested_slots": ", ".join(row["requested_slots"]).title() or None,
            "latency": 0.2,
        }
        for row in gold_states(sgd, whole=True)
    ]
    scores = score_states(sgd, "test", rows)
    assert set(scores.to_json()["metrics"]["#ALL_SERVICES"].values()) == {1}
    assert {"active_intent_accuracy", "requested_slots_f1"} <= scores.summary().keys()
    assert (scores.signature["normalised"], scores.signature["ignored_keys"]) == (
        "ids, names",
        "latency",
    )


@pytest.mark.parametrize(
    ("more", "scored"),
    [
        ({}, set()),
        ({"active_intent": None, "requested_slots": None}, set()),
        ({"active_intent": "NONE"}, {"active_intent_accuracy"}),
        ({"requested_slots": []}, {"requested_slots_f1"}),
    ],
)
def test_intents_and_requests_are_scored_only_if_given(sgd, more, scored):
    summary = score_states(sgd, "test", [row | more for row in gold_states(sgd)]).summary()
    assert summary.keys() & {"active_intent_accuracy", "requested_slots_f1"} == scored


def test_variants_are_told_from_the_services(sgd, woz):
    rows = [row for v in (None, *sgd.variants("test")) for row in as_an_llm(sgd, variant=v)]
    assert score_states(sgd, "test", rows).summary()["sgd_x_joint_goal_accuracy"] == 1
    assert list(score_states(sgd, "test", rows, variant="v2").variants) == ["v2"]
    with pytest.raises(InputError, match="No row is under variant v2, only original"):
        score_states(sgd, "test", gold_states(sgd), variant="v2")
    rows = gold_states(woz)
    assert list(score_states(woz, "test", rows, variant="second").variants) == ["second"]
    rows = [row | {"variant": "second"} for row in rows] + rows
    assert list(score_states(woz, "test", rows).variants) == ["original", "second"]


def test_what_does_not_fit_the_schema_is_scored_counted_and_warned_of(sgd, warnings):
    rows = gold_states(sgd, whole=True)
    rows[1]["slot_values"] |= {"deck": "Uper", "destinaton": "Skye"}
    rows[4] |= {"active_intent": "HireCanoe", "requested_slots": ["depth"]}
    rows.append(rows[0] | {"service": "Kayaks_1"})
    scores = score_states(sgd, "test", rows)
    assert result_at(scores, FERRY).wrong_slots == {"deck": 0}
    assert result_at(scores, KAYAK).faults == ("unknown_intent", "unknown_request")
    assert scores.to_json()["slots_outside_schema"] == {"Ferries_1.destinaton": 1}
    assert scores.signature["ignored_rows"] == "1"
    assert "'Uper', at states[1]. Did you mean 'Upper'?" in warnings()
    assert "'destinaton', at states[1]. Did you mean 'destination'?" in warnings()
    assert "from states[13] on" in warnings()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda r: r.update(turn=1), r'"turn" is 1, but .* are 0, 2, 4\. .* double'),
        (lambda r: r.update(turn=-2), '"turn" is -2'),
        (lambda r: r.update(turn=False), '"turn" is False'),
        (lambda r: r.update(turn=0), r"repeats states\[0\]"),
        (lambda r: r.update(dialogue_id="9_9"), "'9_9' is not in the test split"),
        (lambda r: r.update(service="Ferry_1"), "Did you mean 'Ferries_1'"),
        (lambda r: r.update(variant="v9"), "no schema variant 'v9'"),
        (lambda r: r.pop("service"), 'has no "service"'),
        (lambda r: r.update(slotValues=r.pop("slot_values")), '"slotValues" but no "slot_values"'),
        (lambda r: r.update(intent=r.pop("active_intent")), '"intent" but no "active_intent"'),
        (lambda r: r.update(requested_slot=r.pop("requested_slots")), "Rename that key"),
        (lambda r: r.pop("active_intent"), "though other rows have"),
        (lambda r: r.update(active_intent=["FindFerry", "BookFerry"]), "names 2 intents"),
        (lambda r: r.update(requested_slots={"time": True}), "Give names as strings"),
        (lambda r: r.update(slot_values='{"deck": "Upper"}'), '"slot_values" is a str'),
        (lambda r: r["slot_values"].update(time={"value": "10"}), "slot time: .* is not a value"),
        (lambda r: r["slot_values"].update(Deck="Upper"), "two keys give deck different values"),
    ],
)
def test_a_bad_row_is_refused_by_its_place(sgd, spoil, message):
    rows = gold_states(sgd, whole=True)
    spoil(rows[1])
    with pytest.raises(InputError, match=rf"^states\[1\].*{message}"):
        score_states(sgd, "test", rows, partial=True)


def test_rows_that_cannot_be_scored_together(sgd, woz):
    rows = gold_states(sgd)
    for corpus, states, message in [
        (sgd, [], "no predictions"),
        (sgd, rows[0], "is a str, not a dict"),
        (sgd, rows[1:], "even where its state is empty"),
        (sgd, [rows[0] | {"service": "Kayaks_1"}, *rows[3:]], "nor for any other row"),
        (woz, [gold_states(woz)[0] | {"service": "hotel"}], "one state a turn"),
    ]:
        with pytest.raises(InputError, match=message):
            score_states(corpus, "test", states)


def test_a_file_scores_as_its_rows_do(d3st, sgd, tiny_sgd, tmp_path):
    rows = [row | {"prediction": "the raw output"} for row in as_an_llm(sgd)]
    rows[1]["slot_values"]["deck"] = "lower"
    expected = score_states(sgd, "test", rows)
    assert expected.joint_goal_accuracy == 12 / 13
    path = tmp_path / "states.txt"
    path.write_bytes("\r\n\r\n".join(map(json.dumps, rows)).encode("utf-8-sig"))
    assert score_states(sgd, "test", str(path)).to_json() == expected.to_json()
    assert d3st("score", tiny_sgd, path, "--split=test")[:2] == (0, expected.text() + "\n")
    score_files(sgd, "test", str(path), official_out=str(tmp_path / "official"))
    scores, comparison = score_files(sgd, "test", tmp_path / "official", against=path)
    assert scores.joint_goal_accuracy == 12 / 13
    assert comparison.differences["joint_goal_accuracy"].difference == 0
    path.write_text(json.dumps(rows[0]).replace("slot_values", "slot_value"))
    assert 'line 1 has "slot_value" but no' in d3st("score", tiny_sgd, path, "--split=test")[2]
    path.write_text(json.dumps(rows, indent=2))
    with pytest.raises(InputError, match="one JSON object a line"):
        score_states(sgd, "test", path)


def test_states_may_be_added_to_examples(sgd, tmp_path):
    pairs = zip(gold_rows(sgd, variant="v1"), as_an_llm(sgd, variant="v1"), strict=True)
    rows = [msgspec.to_builtins(row) | state for row, state in pairs]
    lines = [json.dumps({k: v for k, v in row.items() if k != "prediction"}) for row in rows]
    (tmp_path / "p.jsonl").write_text("\n".join(lines))
    scores, _ = score_files(sgd, "test", tmp_path / "p.jsonl")
    assert (scores.joint_goal_accuracy, scores.signature["variant"]) == (1, "v1")


@pytest.mark.parametrize(
    "state",
    [
        State(slot_values={"deck": "Upper"}),
        State(slot_values={"passengers": (1,)}),
        State(requested_slots="time"),
    ],
)
def test_a_record_with_a_bare_value_is_refused(state):
    with pytest.raises(InputError, match=r"dialogue 1_00000, turn 2.*score_states"):
        Predictions(frames={FERRY: Frame("Ferries_1", state)})


@pytest.mark.parametrize(
    ("slots", "accuracy", "example"),
    [
        ({"guided": "true"}, 12 / 13, "'true' for 'True'"),
        ({"lake": None, "Lake": "Loch Tay"}, 12 / 13, "'Lake' for 'lake'"),
        ({"guided": "False"}, 12 / 13, None),
        ({"lake": "LOCH TAY"}, 1, None),
    ],
)
def test_official_rules_stand_and_warn_of_case(sgd, warnings, slots, accuracy, example):
    scores = score_predictions(sgd, "test", [spoilt(sgd, {KAYAK: slots}, official=True)])
    assert scores.joint_goal_accuracy == accuracy
    assert scores.to_json()["lost_to_case"] == (1 if example else 0)
    if example:
        assert example in warnings() and example in scores.text()
    else:
        assert not warnings() and "Case" not in scores.text()


@pytest.mark.parametrize(
    ("write", "warns"),
    [
        (lambda slot, value: (slot, value.upper()), True),
        (lambda slot, value: (slot.capitalize(), value), True),
        (lambda slot, value: (slot.replace("area", "Area"), value), False),
    ],
)
def test_an_official_multiwoz_file_warns_of_case(woz, write, warns):
    frames = {}
    for key, frame in spoilt(woz).frames.items():
        pairs = (write(slot, values[0]) for slot, values in frame.state.slot_values.items())
        frames[key] = Frame(key[2], State(slot_values={slot: (value,) for slot, value in pairs}))
    scores = score_predictions(woz, "test", [Predictions(frames=frames, official=True)])
    assert (scores.joint_goal_accuracy < 1, "Case alone" in scores.text()) == (warns, warns)


def test_scores_in_a_notebook(sgd):
    rows = gold_states(sgd)[:3]
    rows[0]["slot_values"]["<script>"] = "x"
    scores = score_states(sgd, "test", rows)
    assert repr(scores) == "<Scores: JGA 100.00% on 3 of 13 sgd test frames>"
    page = scores._repr_html_()
    assert '>joint_goal_accuracy</td><td style="text-align: right">100.00<' in page
    assert "&lt;script&gt;" in page and "<script>" not in page
