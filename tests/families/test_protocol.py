"""A family that the package has never heard of gets the whole workflow from one registration."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import d3st_jax
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.experiments.experiment import Experiment


@pytest.fixture(scope="module")
def toy_run(tiny_sgd, tmp_path_factory):
    return d3st_jax.train(
        "gin/sgd/d3st.gin",
        MIXTURE_OR_TASK_MODULE="tests.families.toy",
        NETWORK="toy",
        TOY_SIZE=512,
        DATA_DIR=tiny_sgd,
        MODEL_DIR=tmp_path_factory.mktemp("toy"),
        TRAIN_STEPS=60,
        LEARNING_RATE=0.05,
    )


def test_it_trains_and_is_evaluated(toy_run):
    assert (toy_run.ending, toy_run.card.network) == ("finished", "toy")
    assert [validation.step for validation in toy_run.card.validations] == [60]
    scores = d3st_jax.evaluate(toy_run, SPLIT="train", SCHEMA_VARIANTS="original").summary()
    assert scores["active_intent_accuracy"] == 1
    assert scores["joint_goal_accuracy"] == scores["empty_state_joint_goal_accuracy"]


def test_it_tracks_in_a_process_that_must_find_its_module(toy_run, tiny_sgd):
    train = tiny_sgd / "train"
    files = [toy_run.folder, "--schema", train / "schema.json", train / "dialogues_001.json"]
    command = [sys.executable, "-m", "d3st_jax", "track", *files]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    rows = {
        (r["dialogue_id"], r["turn"]): r["states"] for r in map(json.loads, printed.splitlines())
    }
    for dialogue in open_corpus(tiny_sgd).split("train").dialogues:
        (frame,) = dialogue.turns[0].frames
        assert rows[dialogue.id, 0][frame.service]["active_intent"] == frame.state.active_intent


@pytest.mark.parametrize(
    ("macros", "message"),
    [
        ({"TOY_SIZE": 8}, "TOY_SIZE was 512 and is 8"),
        ({"TOY_SIZE": "many"}, "TOY_SIZE is 'many'"),
        ({"DTYPE": "bfloat16"}, "the toy network cannot honour DTYPE"),
        ({"NETWORK": "t5"}, "the t5 network cannot honour TOY_SIZE, which is for toy"),
        ({"engine": "t5x"}, "the t5x engine cannot honour NETWORK = 'toy'"),
    ],
)
def test_its_macros_are_checked_like_any_others(toy_run, macros, message):
    with pytest.raises(d3st_jax.InputError, match=message):
        d3st_jax.train(toy_run, **macros)


def test_its_macros_stay_out_of_other_families_runs(toy_run):
    assert "TOY_SIZE = 512" in (toy_run.folder / "config.gin").read_text()
    assert "TOY_SIZE" not in Experiment.read(["gin/sgd/d3st.gin"]).as_gin()
