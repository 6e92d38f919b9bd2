"""Training, decoding and scoring from Python."""

import ast
import re
import shlex
import shutil
from pathlib import Path

import pytest

import d3st_jax
from d3st_jax import InputError
from d3st_jax.prompts import format as registry

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


@pytest.fixture
def tiny(tiny_flags, tmp_path):
    """Keywords for a short run whose learning rate falls to zero at its end."""
    pairs = (flag.removeprefix("--gin.").split("=", 1) for flag in tiny_flags[1:])
    macros = {name: ast.literal_eval(value) for name, value in pairs}
    return macros | {"LENGTH_BUCKETS": (128,), "EVALUATOR_NUM_EXAMPLES": 0, "TRAIN_STEPS": 2}


def test_the_pages_code_runs(tiny_run, tiny_sgd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_FORMATS", dict(registry._FORMATS))
    shutil.copytree(tiny_sgd, "corpora/sgd")
    # The working folder's gin files come before the installed ones.
    small = "TASK_FEATURE_LENGTHS = {'inputs': 128, 'targets': 48}\nDECODE_BATCH_SIZE = 4\n"
    recipe = f"INITIAL_CHECKPOINT_PATH = {str(tiny_run)!r}\nBATCH_SIZE = 8\nLENGTH_BUCKETS = (128,)"
    for name, text in (
        ("recipes/quick", recipe),
        ("sgd/d3st", "MIXTURE_OR_TASK_NAME = 'sgd_d3st'"),
    ):
        Path(f"gin/{name}.gin").parent.mkdir(parents=True)
        Path(f"gin/{name}.gin").write_text(small + text)
    cells, names = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL), {}
    for cell in [*cells, cells[0], cells[-1].replace('"_", " "', '"_", "-"')]:
        exec(cell, names)
    assert (names["run"].ending, names["run"].card.step) == ("finished", 100)
    assert names["rows"] == names["same"]
    assert any(row.state.slot_values for row in names["rows"])
    dev = d3st_jax.evaluate("runs/a", SPLIT="dev", SCHEMA_VARIANTS="original")
    assert names["theirs"].joint_goal_accuracy == dev.joint_goal_accuracy
    assert names["named"].signature["prompts"] == "names_only"
    assert type(registry.get_format("names_only")) is names["NamesOnly"]
    assert "<table" in names["scores"]._repr_html_()
    assert Path("reports/a/report.html").exists()


def test_a_call_leaves_no_file_and_does_not_change_the_next(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, first = sorted(tiny_run.rglob("*")), d3st_jax.predict(tiny_run)
    changed = d3st_jax.predict(tiny_run, SPLIT="dev", RANDOM_SEED=3, SCHEMA_VARIANTS="v1")
    assert {row.variant for row in changed} == {"v1"}
    assert d3st_jax.predict(tiny_run) == first
    assert (sorted(tiny_run.rglob("*")), list(tmp_path.iterdir())) == (before, [])
    assert d3st_jax.predict(tiny_run, INFER_OUTPUT_DIR=tmp_path) == first
    assert (tmp_path / "predictions.jsonl").exists()


def test_a_moved_run_is_decoded_where_it_is(tiny, tiny_run, tmp_path):
    run = d3st_jax.train("gin/sgd/d3st.gin", **tiny, MODEL_DIR=tmp_path / "a")
    rows = d3st_jax.predict(run)
    run.folder.rename(tmp_path / "b")
    shutil.copytree(tiny_run, tmp_path / "a")
    assert d3st_jax.predict(tmp_path / "b" / "config.gin") == rows != d3st_jax.predict(tiny_run)


def test_raising_the_steps_extends_a_run_whose_rate_follows_them(d3st, tiny, tmp_path):
    (tmp_path / "decay.gin").write_text("DECAY_STEPS = %TRAIN_STEPS")
    files, tiny["MODEL_DIR"] = ("gin/sgd/d3st.gin", tmp_path / "decay.gin"), tmp_path / "run"
    d3st_jax.train(*files, **tiny)
    run = d3st_jax.train(*files, **tiny | {"TRAIN_STEPS": 4})
    assert [row["learning_rate"] for row in run.metrics()] == pytest.approx(
        [0.01, 0.005, 0.005, 0.0025]
    )
    # The run's own config holds the number, which would leave the rate at zero.
    command = ["train", f"--gin_file={run.folder}/config.gin", "--gin.TRAIN_STEPS=5"]
    status, _, errors = d3st(*command)
    assert (status, errors.endswith("add --gin.DECAY_STEPS=5.\n")) == (2, True)
    assert d3st(*command, "--gin.DECAY_STEPS=5")[0] == 0
    with pytest.raises(InputError, match="DECAY_STEPS was 5 and is 9"):
        d3st_jax.train(run, DECAY_STEPS=9)


def test_a_resumed_run_keeps_its_buckets_even_if_only_its_config_has_them(d3st, tiny, tmp_path):
    run = d3st_jax.train("gin/sgd/d3st.gin", **tiny, MODEL_DIR=tmp_path)
    record = tmp_path / "run.json"
    record.write_text(record.read_text().replace('"LENGTH_BUCKETS":', '"UNRECORDED":'))
    command = ["train", f"--gin_file={run.folder}/config.gin", "--gin.LENGTH_BUCKETS=(64,)"]
    status, _, errors = d3st(*command)
    assert (status, "LENGTH_BUCKETS was [128] and is [64]" in errors) == (2, True)
    assert d3st(*command, *shlex.split(re.search(r"add (.*)\. Otherwise", errors)[1]))[0] == 0


@pytest.mark.parametrize(
    ("arguments", "macros", "message"),
    [
        (["gin/sgd/d3st.gin"], {"split": "dev"}, "Did you mean 'SPLIT'"),
        (["gin/sgd/d3st.gin"], {"SPLIT": 3}, "SPLIT is 3"),
        (["gin/sgd/d3st.gin"], {"engine": "t5"}, "Did you mean 't5x'"),
        ([["gin/sgd/d3st.gin"]], {}, "Give each as its own argument"),
        ([Path(__file__).parent], {}, "is not a run"),
        ([], {}, "No task is set"),
    ],
)
def test_a_mistake_is_named(arguments, macros, message):
    with pytest.raises(InputError, match=message):
        d3st_jax.predict(*arguments, **macros)
