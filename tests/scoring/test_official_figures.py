"""The official tools' own results, and gold targets on the real corpora."""

import collections
import json

import pytest

from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.scoring.fuzzy import partial_score, token_sort_score
from d3st_jax.scoring.normalisation import normalise_slot, normalise_value
from d3st_jax.scoring.official import write_official
from d3st_jax.scoring.reading import read_predictions
from d3st_jax.scoring.score import score_predictions, score_rows
from tests.scoring.helpers import assert_same_figures, gold_rows


@pytest.fixture(scope="module")
def sgd(real_sgd):
    return open_corpus(real_sgd)


@pytest.fixture(scope="module")
def woz(real_multiwoz):
    return open_corpus(real_multiwoz / "MULTIWOZ2.4")


def _lines(path):
    rows = [json.loads(line) for line in path.read_text().split("\n") if line]
    assert len(rows) > 1000
    return rows


@pytest.mark.parametrize(("backend", "suffix"), [("levenshtein", ""), ("difflib", "_difflib")])
def test_fuzzy_scores_equal_fuzzywuzzys(golden, backend, suffix):
    for row in _lines(golden / "fuzzy_pairs.jsonl"):
        pair = (row["ref"], row["hyp"], backend)
        assert token_sort_score(*pair) == row[f"token_sort_ratio{suffix}"], row
        assert partial_score(*pair) == row[f"partial_ratio{suffix}"], row


def test_normalisation(golden):
    for row in _lines(golden / "multiwoz/normalisation.jsonl"):
        slot = normalise_slot(row["slot"])
        assert slot == row["normalised_slot"]
        assert normalise_value(slot, row["value"]) == row["normalised_value"], row
        fork = row.get("fork_value", row["normalised_value"])
        assert normalise_value(slot, row["value"], extended=True) == fork, row


def test_aliases(golden):
    tables = json.loads((golden / "multiwoz/aliases.json").read_text())
    for name, table in tables.items():
        for slot, aliases in table.items():
            for value, expected in aliases.items():
                assert normalise_value(slot, value, extended=name != "official") == expected


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("expected", {}),
        ("expected_difflib", {"fuzzy": "difflib"}),
        ("expected_no_fuzzy", {"fuzzy": "none"}),
        ("expected_joint_acc_across_turn", {"across_turn": True}),
    ],
)
def test_sgd_figures(sgd, golden, name, rules):
    predictions = read_predictions([golden / "sgd/predictions"], sgd, "test")
    scores = score_predictions(sgd, "test", predictions, **rules)
    expected = json.loads((golden / f"sgd/{name}.json").read_text())
    assert_same_figures(scores.to_json()["metrics"], expected)
    for group, ending in [("ALL", ""), ("SEEN", "_seen"), ("UNSEEN", "_unseen")]:
        headline = expected[f"#{group}_SERVICES"]["joint_goal_accuracy"]
        assert scores.summary()[f"joint_goal_accuracy{ending}"] == pytest.approx(headline, abs=1e-9)


def test_written_hypotheses_keep_every_figure(sgd, golden, tmp_path):
    (predictions,) = read_predictions([golden / "sgd/predictions"], sgd, "test")
    write_official(sgd, "test", predictions, tmp_path / "out")
    scores = score_predictions(sgd, "test", read_predictions([tmp_path / "out"], sgd, "test"))
    expected = json.loads((golden / "sgd/expected.json").read_text())
    assert_same_figures(scores.to_json()["metrics"], expected)


@pytest.mark.parametrize("system", ["ubar", "augpt"])
def test_multiwoz_figures(woz, real_multiwoz, golden, system):
    predictions = read_predictions([real_multiwoz / f"predictions/{system}.json"], woz, "test")
    scores = score_predictions(woz, "test", predictions)
    expected = json.loads((golden / f"multiwoz/expected_{system}.json").read_text())
    assert_same_figures(scores.to_json()["metrics"], expected)
    right = sum(frame.metrics["joint_goal_accuracy"] for frame in scores.frames)
    assert 100 * right / len(scores.frames) == pytest.approx(expected["joint_accuracy"])
    assert 100 * scores.joint_goal_accuracy == pytest.approx(expected["joint_accuracy"])
    assert 100 * scores.summary()["slot_f1"] == pytest.approx(expected["slot_f1"])


def test_gold_sgd_targets_are_perfect(sgd):
    summary = score_rows(sgd, "test", gold_rows(sgd)).summary()
    assert summary.pop("malformed_outputs") == 0
    assert summary.pop("empty_state_joint_goal_accuracy") < 0.2
    assert set(summary.values()) == {1}


def test_the_multiwoz_ceiling_is_as_documented(woz):
    frames = score_rows(woz, "test", gold_rows(woz)).frames
    misses = [(slot, f.gold.slot_values[slot]) for f in frames for slot in f.wrong_slots]
    assert collections.Counter(misses) == {
        ("restaurant-day", ("tomorrow",)): 3,
        ("train-destination", ("london",)): 1,
        ("train-departure", ("duxford",)): 1,
        ("attraction-type", ("church", "museum")): 1,
    }
    assert (sum(frame.strict for frame in frames), len(frames)) == (7362, 7368)
