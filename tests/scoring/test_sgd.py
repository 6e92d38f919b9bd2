import dataclasses
import shutil

import msgspec
import pytest

from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.records import Frame, Span, State
from d3st_jax.errors import InputError
from d3st_jax.prompts import format_names, get_format
from d3st_jax.scoring.results import FrameResult
from d3st_jax.scoring.score import score_predictions, score_rows
from d3st_jax.scoring.sgd import SGD_X_VARIANTS, measure_sgd_x
from tests.scoring.helpers import gold_rows, result_at, spoilt

# The test split has 13 frames in 12 turns. Five are of the unseen Kayaks_1, and two of those empty.
FERRY = ("1_00000", 4, "Ferries_1")
KAYAK = ("1_00002", 2, "Kayaks_1")
FLORIST = ("1_00003", 2, "Florists_1")
DECODABLE = [name for name in format_names() if get_format(name).examples_per_frame == 1]


def _score(corpus, changes, **rules):
    return score_predictions(corpus, "test", [spoilt(corpus, changes)], **rules)


@pytest.mark.parametrize("prompts", DECODABLE)
def test_gold_targets_are_perfect_under_every_variant(sgd, prompts):
    variants = (*SGD_X_VARIANTS, None)
    rows = [row for v in variants for row in gold_rows(sgd, variant=v, decode_prompts=prompts)]
    document = score_rows(sgd, "test", rows).to_json()
    assert list(document["variants"]) == ["original", *SGD_X_VARIANTS]
    for scores in document["variants"].values():
        assert {v for group in scores["metrics"].values() for v in group.values()} == {1}
        assert scores["signature"]["prompts"] == prompts
    assert document["sgd_x"] == {
        f"#{group}_SERVICES": {
            "joint_goal_accuracy": 1,
            "schema_sensitivity": 0,
            "worst_joint_goal_accuracy": 1,
            "sensitivity_support": 1,
        }
        for group in ("ALL", "SEEN", "UNSEEN")
    }


@pytest.mark.parametrize(
    ("slots", "fuzzy", "official", "strict"),
    [
        ({"time": "ten in the morning"}, "levenshtein", 1, True),
        ({"time": "ten in the morning"}, "none", 0, False),
        ({"time": "am 10"}, "levenshtein", 1, False),
        ({"destination": "sky", "time": "11 am"}, "levenshtein", 0.86 * 0.8, False),
        ({"passengers": "1."}, "levenshtein", 0, False),
        ({"deck": None}, "levenshtein", 0, False),
        ({"deck": "DONTCARE"}, "levenshtein", 0, False),
        ({"colour": "red"}, "levenshtein", 1, False),
    ],
)
def test_a_frames_score(sgd, slots, fuzzy, official, strict):
    scores = _score(sgd, {FERRY: slots}, fuzzy=fuzzy)
    frame = result_at(scores, FERRY)
    assert (frame.metrics["joint_goal_accuracy"], frame.strict) == (official, strict)
    assert set(frame.wrong_slots) == (set(slots) if official < 1 else set())
    assert scores.joint_goal_accuracy == pytest.approx((12 + official) / 13)
    assert scores.summary()["strict_joint_goal_accuracy"] == (12 + strict) / 13


def test_an_invented_slot_is_counted_and_scores_the_same_in_validation(sgd):
    whole, partial = (_score(sgd, {FERRY: {"colour": "red"}}, partial=p) for p in (False, True))
    assert whole.summary() == partial.summary()
    assert whole.to_json()["slots_outside_schema"] == {"Ferries_1.colour": 1}


def test_groups_and_turns(sgd):
    changes = {KAYAK: {"day": "today"}}
    by_frame, by_turn = _score(sgd, changes), _score(sgd, changes, across_turn=True)
    assert (by_frame.joint_goal_accuracy, by_turn.joint_goal_accuracy) == (12 / 13, 11 / 12)
    for scores in (by_frame, by_turn):
        joint = {k: v["joint_goal_accuracy"] for k, v in scores.to_json()["metrics"].items()}
        assert joint["#UNSEEN_SERVICES"] == joint["Kayaks"] == joint["Kayaks_1"] == 4 / 5
        assert joint["#SEEN_SERVICES"] == joint["Lockers_1"] == 1
    assert by_frame.summary()["empty_state_joint_goal_accuracy"] == 2 / 13
    assert by_turn.summary()["empty_state_joint_goal_accuracy"] == 1 / 12


def test_requests_intents_and_spans(sgd):
    predictions = spoilt(sgd)
    gold = predictions.frames[FLORIST].state
    state = State("NONE", ("price", "price", "day"), gold.slot_values)
    frame = Frame("Florists_1", state, spans=(Span("day", 0, 1),))
    predictions = dataclasses.replace(predictions, frames={**predictions.frames, FLORIST: frame})
    document = score_predictions(sgd, "test", [predictions]).to_json()
    metrics = document["metrics"]["Florists_1"]
    assert metrics["active_intent_accuracy"] == pytest.approx(2 / 3)
    assert metrics["requested_slots_f1"] == pytest.approx((1 + 0.5 + 1) / 3)
    assert document["strict"]["#ALL_SERVICES"]["requested_slots_f1"] == 0.5
    assert metrics["slot_tagging_precision"] == 0
    assert "joint_cat_accuracy" not in metrics
    assert "slot_tagging_f1" not in document["metrics"]["Ferries_1"]


def test_seen_services_need_only_the_training_schema(tiny_sgd, tmp_path):
    shutil.copytree(tiny_sgd / "test", tmp_path / "test")
    assert not any("SEEN" in key for key in _score(open_corpus(tmp_path), {}).to_json()["metrics"])
    (tmp_path / "train").mkdir()
    shutil.copy(tiny_sgd / "train/schema.json", tmp_path / "train")
    assert "#UNSEEN_SERVICES" in _score(open_corpus(tmp_path), {}).to_json()["metrics"]


def test_the_worked_sensitivity_example():
    table = [(1, 1, 1, 1, 1), (1, 1, 1, 1, 0), (0, 0, 0, 0, 0), (1, 0.5, 1, 1, 1)]
    same = {"dialogue_id": "a", "service": "s", "seen": True, "strict": False, "faults": ()}
    same |= {"gold": State(), "predicted": State(), "wrong_slots": {}}
    variants = {
        name: [
            FrameResult(turn=turn, metrics={"joint_goal_accuracy": row[i]}, **same)
            for turn, row in enumerate(table)
        ]
        for i, name in enumerate(SGD_X_VARIANTS)
    }
    figures = measure_sgd_x(variants)["#ALL_SERVICES"]
    assert figures["joint_goal_accuracy"].value == pytest.approx(0.675)
    assert figures["schema_sensitivity"].value == pytest.approx(0.269156, abs=1e-6)
    assert figures["worst_joint_goal_accuracy"].value == 1.5 / 4


def test_sgd_x_follows_the_original_service_and_leaves_its_score_out(sgd):
    def rows(variant):
        wrong = variant in (None, "v3")
        return [
            msgspec.structs.replace(row, prediction="")
            if wrong and (row.dialogue_id, row.turn) == ("1_00001", 4)
            else row
            for row in gold_rows(sgd, variant=variant)
        ]

    summary = score_rows(
        sgd, "test", [r for v in (None, *SGD_X_VARIANTS) for r in rows(v)]
    ).summary()
    assert summary["joint_goal_accuracy"] == summary["joint_goal_accuracy_v3"] == 12 / 13
    assert summary["sgd_x_joint_goal_accuracy"] == pytest.approx(64 / 65)
    assert summary["sgd_x_joint_goal_accuracy_unseen"] == pytest.approx(24 / 25)
    assert summary["schema_sensitivity_unseen"] == pytest.approx(0.2**0.5 / 0.8 / 5)
    assert summary["schema_sensitivity_seen"] == 0
    assert summary["malformed_outputs"] == 2


def test_sgd_x_needs_all_five_variants_on_the_same_frames(sgd):
    rows = [row for variant in SGD_X_VARIANTS for row in gold_rows(sgd, variant=variant)]
    assert not score_rows(sgd, "test", [row for row in rows if row.variant != "v2"]).sgd_x
    with pytest.raises(InputError, match="v2 has no prediction for dialogue 1_00001"):
        score_rows(
            sgd, "test", [r for r in rows if (r.variant, r.dialogue_id) != ("v2", "1_00001")]
        )
