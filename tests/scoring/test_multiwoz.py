import dataclasses
import itertools
import json
import shutil

import numpy as np
import pytest
from msgspec.structs import replace

from d3st_jax.dialogue.records import MAIN_DOMAINS, Frame, State
from d3st_jax.errors import InputError
from d3st_jax.scoring.multiwoz import _kept
from d3st_jax.scoring.official import write_official
from d3st_jax.scoring.predictions import parse_rows
from d3st_jax.scoring.reading import read_predictions
from d3st_jax.scoring.score import score_predictions, score_rows
from tests.scoring.helpers import gold_rows, result_at, spoilt

# The test split has 19 turns. HOTEL's gold is cheap|moderate, a guest house, and any area.
HOTEL = ("sng9201", 4, "multiwoz")
TABLE = ("sng9202", 2, "multiwoz")
TRAIN = ("sng9203", 2, "multiwoz")


def _score(corpus, changes, **rules):
    return score_predictions(corpus, "test", [spoilt(corpus, changes)], **rules)


def _through_a_file(corpus, predictions, folder, **rules):
    write_official(corpus, "test", predictions, path := folder / "official.json")
    scores = score_predictions(corpus, "test", read_predictions([path], corpus, "test"), **rules)
    return json.loads(path.read_text()), scores


def test_gold_targets_are_perfect_under_both_descriptions(woz, woz22):
    for corpus in (woz, woz22):
        scores = score_rows(corpus, "test", gold_rows(corpus) + gold_rows(corpus, variant="second"))
        summary = scores.summary()
        assert summary["joint_goal_accuracy_second"] == summary["strict_joint_goal_accuracy"] == 1
        assert summary["slot_accuracy"] == summary["slot_f1"] == 1
        assert scores.signature["version"] == corpus.version


@pytest.mark.parametrize(
    ("key", "slots", "official", "strict"),
    [
        (HOTEL, {"hotel-pricerange": "cheap", "hotel-type": "guesthouse"}, True, True),
        (HOTEL, {"hotel-pricerange": "moderate"}, False, False),
        (HOTEL, {"hotel-area": None}, False, False),
        (HOTEL, {"hotel-area": "guest house"}, False, False),
        (HOTEL, {"hotel-stars": "dontcare"}, False, False),
        (HOTEL, {"hotel-type": ""}, False, False),
        (TRAIN, {"train-people": "10"}, True, False),
        (TRAIN, {"train-leaveat": "2 pm"}, True, True),
        (TRAIN, {"train-leaveat": "two:00 pm"}, False, False),
        (TRAIN, {"police-name": "parkside"}, False, False),
    ],
)
def test_a_turns_verdicts(woz, key, slots, official, strict):
    scores = _score(woz, {key: slots})
    frame = result_at(scores, key)
    assert (frame.metrics["joint_goal_accuracy"], frame.strict) == (official, strict)
    assert set(frame.wrong_slots) == (set() if official else set(slots))
    assert scores.joint_goal_accuracy == (18 + official) / 19
    assert scores.to_json()["strict"]["joint_goal_accuracy"] == (18 + strict) / 19


def test_a_substring_shows_in_both_printed_scores_and_the_policy_is_named(woz):
    changes = {TRAIN: {"train-people": "10"}}
    lines = _score(woz, changes).text().splitlines()
    assert lines[1].split()[:2] == ["joint_goal_accuracy", "100.00"]
    assert lines[2].split()[:2] == ["strict_joint_goal_accuracy", "94.74"]
    assert "alternatives=first" in lines[-1]
    assert _score(woz, changes, fuzzy="none").joint_goal_accuracy == 18 / 19


def test_slot_figures(woz):
    slots = {"train-day": "monday", "train-people": None, "taxi-leaveat": "9", "taxi-car": "red"}
    document = _score(woz, {TRAIN: slots}).to_json()
    gold = sum(len(frame.state.slot_values) for frame in spoilt(woz).frames.values())
    assert document["metrics"]["slot_recall"] == pytest.approx((gold - 2) / gold)
    assert document["metrics"]["slot_precision"] == pytest.approx((gold - 2) / (gold + 1))
    assert document["metrics"]["only_taxi"]["joint_accuracy"] == pytest.approx(100)
    assert document["metrics"]["only_train"]["joint_accuracy"] == pytest.approx(80)
    assert document["strict"]["slot_accuracy"] == pytest.approx(1 - 3 / (19 * 30))
    assert document["strict"]["only_train"]["slot_accuracy"] == pytest.approx(1 - 2 / (5 * 6))
    assert document["slots_outside_schema"] == {"taxi-car": 1}


def test_a_time_that_crashes_the_evaluator_is_counted_and_written_safely(woz, tmp_path):
    predictions = spoilt(woz, {TRAIN: {"train-leaveat": "two:00 pm"}})
    document = score_predictions(woz, "test", [predictions]).to_json()
    assert document["malformed"]["kinds"] == {"unreadable_time": 1}
    _, again = _through_a_file(woz, predictions, tmp_path)
    assert again.to_json()["metrics"] == document["metrics"]
    assert again.summary()["malformed_outputs"] == 0


def test_2_2_drops_dontcare_except_from_the_strict_score(woz22):
    scores = _score(woz22, {HOTEL: {"hotel-area": None}})
    assert scores.joint_goal_accuracy == 1
    assert scores.summary()["strict_joint_goal_accuracy"] == 18 / 19
    assert scores.signature["dontcare"] == "dropped"
    assert _score(woz22, {HOTEL: {"hotel-area": "north"}}).joint_goal_accuracy == 18 / 19


def test_official_files_follow_each_versions_names(woz, woz22, tmp_path):
    written, scores = _through_a_file(woz, spoilt(woz), tmp_path)
    assert scores.joint_goal_accuracy == 1
    assert written["sng9201"][2]["state"]["hotel"]["area"] == "dontcare"
    assert written["sng9202"][0] == {
        "response": "",
        "state": {"restaurant": {"people": "5", "name": "fig tree"}},
    }
    # The evaluator would not forgive 2.4's names or `dontcare` against 2.2's gold.
    as_2_4 = read_predictions([tmp_path / "official.json"], woz22, "test")
    scores = score_predictions(woz22, "test", as_2_4)
    assert set(result_at(scores, HOTEL).wrong_slots) == {"hotel-area"}
    assert scores.to_json()["slots_outside_schema"]["restaurant-people"] == 2

    written, scores = _through_a_file(woz22, spoilt(woz22), tmp_path)
    assert scores.joint_goal_accuracy == 1
    assert "area" not in written["sng9201"][2]["state"]["hotel"]
    assert written["sng9202"][1]["state"]["restaurant"]["booktime"] == "19:00"


def _walk(dialogue):
    """The extension's rule, step by step, on turns that are empty, inside or elsewhere."""
    kept = []
    for number, turn in enumerate(dialogue):
        if turn != "elsewhere":
            kept.append(number)
        elif all(dialogue[n] == "empty" for n in kept):
            kept = []
    return [n in kept and "inside" in dialogue for n in range(len(dialogue))]


def test_turns_are_kept_as_the_extension_keeps_them():
    kinds = ("empty", "inside", "elsewhere")
    dialogues = [d for size in range(1, 6) for d in itertools.product(kinds, repeat=size)]
    turns = np.concatenate(dialogues)
    numbers = np.repeat(np.arange(len(dialogues)), [len(d) for d in dialogues])
    expected = [keep for dialogue in dialogues for keep in _walk(dialogue)]
    assert _kept(numbers, turns == "inside", turns != "empty").tolist() == expected


@pytest.mark.parametrize("domain", MAIN_DOMAINS)
def test_a_left_out_domain_is_tested_alone_and_validated_without(woz, domain):
    scores = score_rows(woz, "test", gold_rows(woz, left_out_domain=domain))
    assert (scores.joint_goal_accuracy, scores.signature["headline"]) == (1, f"only_{domain}")
    rows = gold_rows(woz, "dev", left_out_domain=domain, validation=True)
    scores = score_rows(woz, "dev", rows)
    assert (scores.joint_goal_accuracy, len(scores.frames)) == (1, len(rows))
    assert "headline" not in scores.signature


def test_the_left_out_headline_is_the_only_figure(woz, tmp_path):
    rows = gold_rows(woz, left_out_domain="train")
    rows = [replace(r, prediction="") if r.dialogue_id == "mul9206" else r for r in rows]
    scores = score_rows(woz, "test", rows)
    metrics = scores.to_json()["metrics"]
    assert scores.joint_goal_accuracy == 2 / 3
    assert metrics["only_train"]["joint_accuracy"] == pytest.approx(200 / 3)
    assert metrics["joint_accuracy"] == pytest.approx(75)  # With another dialogue's empty turn.
    _, again = _through_a_file(woz, parse_rows(rows)[0], tmp_path, partial=True)
    assert again.to_json()["metrics"] == metrics
    with pytest.raises(InputError, match="dialogue sng9203, turn 2"):
        score_rows(woz, "test", [r for r in rows if (r.dialogue_id, r.turn) != TRAIN[:2]])


def test_a_blocked_turn_before_a_decoded_one_is_scored_as_empty(woz, tmp_path):
    predictions = spoilt(woz, recipe={"left_out_domain": "train"})
    frames = {k: f for k, f in predictions.frames.items() if k[0] == "mul9206" and k[1] != 2}
    predictions = dataclasses.replace(predictions, frames=frames)
    scores = score_predictions(woz, "test", [predictions])
    assert (scores.joint_goal_accuracy, scores.signature["gaps_scored_as_empty"]) == (2 / 3, 1)
    assert score_predictions(woz, "test", [predictions], partial=True).joint_goal_accuracy == 1
    assert _through_a_file(woz, predictions, tmp_path)[0]["mul9206"][1]["state"] == {}


def test_runs_with_different_domains_left_out_do_not_mix(woz):
    rows = gold_rows(woz, left_out_domain="train")[1:] + gold_rows(woz, left_out_domain="taxi")[1:]
    with pytest.raises(InputError, match="one run at a time"):
        score_rows(woz, "test", rows)


def test_the_later_of_two_spellings_wins_and_no_values_is_no_slot(woz):
    predictions = spoilt(woz)
    values = {"restaurant-Time": ("9",), **predictions.frames[TABLE].state.slot_values}
    frame = Frame("multiwoz", State(slot_values=values | {"taxi-leaveat": ()}))
    predictions = dataclasses.replace(predictions, frames={**predictions.frames, TABLE: frame})
    assert score_predictions(woz, "test", [predictions]).summary()["slot_f1"] == 1


@pytest.mark.parametrize(
    ("gold", "predicted"),
    [("Tarn Bed and Breakfast", "tarn b&b"), ("acorn guest house", "acorn guesthouse")],
)
def test_the_evaluators_later_rules_apply_unless_turned_off(
    d3st, tiny_multiwoz, tmp_path, gold, predicted
):
    corpus = shutil.copytree(tiny_multiwoz, tmp_path / "multiwoz") / "MultiWOZ_2.2"
    frame = {"service": "hotel", "state": {"slot_values": {"hotel-name": [gold]}}}
    turn = {"speaker": "USER", "utterance": gold, "frames": [frame]}
    (corpus / "test/dialogues_001.json").write_text(
        json.dumps([{"dialogue_id": "SNG1.json", "turns": [turn]}])
    )
    path, out = tmp_path / "p.json", tmp_path / "scores.json"
    path.write_text(json.dumps({"sng1": [{"state": {"hotel": {"name": predicted}}}]}))
    for flags, is_applied in [([], True), (["--no_b_and_b"], False)]:
        assert d3st("score", corpus, path, "--split=test", "--json", out, *flags)[0] == 0
        scores = json.loads(out.read_text())
        assert scores["headline"]["joint_goal_accuracy"] == is_applied
        assert scores["signature"]["b_and_b"] is is_applied
