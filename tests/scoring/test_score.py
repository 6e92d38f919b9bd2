"""What holds for rows of any corpus."""

import json
import random

import pytest
from msgspec.structs import replace

from d3st_jax.errors import InputError
from d3st_jax.scoring.score import score_rows
from tests.scoring.helpers import gold_rows


@pytest.fixture(params=["sgd", "woz", "woz22"])
def corpus(request):
    return request.getfixturevalue(request.param)


def _damaged(rows, rng):
    def damage(text):
        words = text.split()
        words.insert(
            rng.randrange(len(words) + 1), rng.choice(["0=x", "1=dontcare", "i0", "9", "é"])
        )
        return " ".join(word for word in words if rng.random() < 0.95)

    return [replace(row, prediction=damage(row.targets)) for row in rows]


@pytest.mark.parametrize("seed", range(5))
def test_scores_are_plain_json_and_do_not_depend_on_row_order(corpus, seed):
    rng = random.Random(seed)
    rows = _damaged(gold_rows(corpus), rng)
    scores = score_rows(corpus, "test", rows)
    document = scores.to_json()
    assert json.loads(json.dumps(document, allow_nan=False)) == document
    assert score_rows(corpus, "TEST", rng.sample(rows, len(rows))).to_json() == document
    assert scores.summary()["strict_joint_goal_accuracy"] <= scores.joint_goal_accuracy < 1
    for name, (low, high) in document["intervals"].items():
        assert low - 1e-12 <= document["headline"][name] <= high + 1e-12


def test_malformed_output_scores_as_the_empty_state_and_is_counted(corpus):
    rows = [replace(row, prediction="") for row in gold_rows(corpus)]
    scores = score_rows(corpus, "test", rows)
    assert 0 < scores.joint_goal_accuracy == scores.summary()["empty_state_joint_goal_accuracy"]
    count = len(rows)
    assert scores.to_json()["malformed"] == {"outputs": count, "kinds": {"missing_marker": count}}
    assert f"Malformed outputs: {count} (missing_marker {count})" in scores.text()


def test_whole_dialogues_may_be_absent_but_frames_only_if_partial(corpus):
    rows = gold_rows(corpus)
    one = [row for row in rows if row.dialogue_id == rows[0].dialogue_id]
    document = score_rows(corpus, "test", one).to_json()
    dialogues = len({row.dialogue_id for row in rows})
    assert document["coverage"] == {
        "dialogues": 1,
        "split_dialogues": dialogues,
        "frames": 3,
        "split_frames": len(rows),
        "share": 1 / dialogues,
    }
    assert document["intervals"]["joint_goal_accuracy"] is None
    with pytest.raises(InputError, match=f"starting with dialogue {one[1].dialogue_id}, turn 2"):
        score_rows(corpus, "test", one[::2])
    scores = score_rows(corpus, "test", one[::2], partial=True)
    assert (scores.joint_goal_accuracy, len(scores.frames)) == (1, 2)
    assert scores.signature["partial"] is True


def test_one_turn_without_any_value(corpus):
    row = next(row for row in gold_rows(corpus) if "=" not in row.targets)
    scores = score_rows(corpus, "test", [row], partial=True)
    assert scores.to_json()["headline"]["joint_goal_accuracy"] == 1
    assert "100.00" in scores.text()


def test_recipes_join_the_signature_without_overriding_it(sgd):
    rows = gold_rows(sgd)
    rows = [replace(r, recipe={"ksts": "ab"[i % 2], "split": "x"}) for i, r in enumerate(rows)]
    signature = score_rows(sgd, "test", rows).signature
    assert (signature["ksts"], signature["split"]) == ("a, b", "test")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "two predictions for dialogue"),
        ({"format": "kst_da"}, "kst_da is for training only"),
        ({"prediction": None}, 'no "prediction"'),
        ({"row_version": 99}, "Upgrade d3st-jax"),
        ({"dialogue_id": "nobody"}, "'nobody' is not in the test split"),
        ({"turn": 1}, "turn 1, .* has no state there"),
        ({"service": "Rockets_1"}, "Rockets_1, but"),
        ({"variant": "v9"}, "v9"),
    ],
)
def test_a_stray_row_is_refused(corpus, fields, message):
    rows = gold_rows(corpus)
    with pytest.raises(InputError, match=message):
        score_rows(corpus, "test", [*rows, replace(rows[0], **fields)], partial=True)


def test_no_rows_and_unknown_rules_are_refused(sgd):
    with pytest.raises(InputError, match="no predictions"):
        score_rows(sgd, "test", [])
    with pytest.raises(InputError, match="Did you mean 'difflib'"):
        score_rows(sgd, "test", gold_rows(sgd), fuzzy="diflib")
