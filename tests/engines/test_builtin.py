"""`train`, `infer`, `eval` and `demo` on the built-in engine."""

import json
import shutil
import subprocess
import sys

import pytest

from d3st_jax.families.t5.store import open_model
from d3st_jax.training.log import read_metrics


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_run_learns_and_records_it(tiny_run):
    *steps, validation = read_metrics(tiny_run)
    assert [row["step"] for row in steps] == list(range(1, 201))
    assert steps[-1]["loss"] < steps[0]["loss"] / 4
    assert (
        validation["joint_goal_accuracy"]
        == open_model(tiny_run).card.validations[0].joint_goal_accuracy
    )
    (events,) = (tiny_run / "tensorboard").iterdir()
    assert b"validation/joint_goal_accuracy" in events.read_bytes()


def test_adam_learns_and_resumes_and_every_checkpoint_can_be_kept(d3st, tiny_flags, tmp_path):
    run = tmp_path / "run"
    macros = ["OPTIMIZER=adam", "ONE_SPELLING=True", "KEEP_CHECKPOINTS=True", "EVAL_PERIOD=10"]
    macros += ["LENGTH_BUCKETS=(128,)", "EVALUATOR_NUM_EXAMPLES=4", f"MODEL_DIR={run}"]
    flags = [*tiny_flags, *(f"--gin.{macro}" for macro in macros)]
    status, _, errors = d3st(
        "train", *flags, "--gin.TRAIN_STEPS=1", "--gin.SCALE_BY_PARAMETER=True"
    )
    assert (status, "SCALE_BY_PARAMETER is Adafactor's" in errors) == (2, True)
    for steps in (20, 30):
        assert d3st("train", *flags, f"--gin.TRAIN_STEPS={steps}")[0] == 0
    assert sorted(path.name[-2:] for path in run.glob("checkpoint_*")) == ["10", "20", "30"]
    losses = [row["loss"] for row in read_metrics(run) if row["kind"] == "train"]
    assert len(losses) == 30
    assert losses[-1] < 0.8 * losses[0]


def test_infer_then_score_equals_eval_and_validation(d3st, tiny_run, tiny_sgd, tmp_path):
    flags = [f"--gin_file={tiny_run / 'config.gin'}", "--gin.SPLIT=validation"]
    status, output, _ = d3st("infer", *flags, f"--gin.INFER_OUTPUT_DIR={tmp_path}")
    predictions, scored = tmp_path / "predictions.jsonl", tmp_path / "scored.json"
    assert (status, output) == (0, f"{predictions}\n")
    assert d3st("score", tiny_sgd, predictions, "--split=dev", "--json", scored)[0] == 0
    assert d3st("eval", *flags, f"--gin.EVAL_OUTPUT_DIR={tmp_path / 'eval'}")[0] == 0
    scores = json.loads((tmp_path / "eval" / "scores.json").read_text())
    assert scores["metrics"] == json.loads(scored.read_text())["metrics"]
    assert list(scores["variants"]) == ["original", "v1", "v2", "v3", "v4", "v5"]
    assert scores["sgd_x"]
    validation = read_metrics(tiny_run)[-1]
    for name in ("joint_goal_accuracy", "active_intent_accuracy"):
        assert validation[name] == pytest.approx(scores["metrics"]["#ALL_SERVICES"][name])

    before = predictions.read_bytes()
    status, _, errors = d3st("infer", *flags, f"--gin.INFER_OUTPUT_DIR={tmp_path}")
    assert (status, "already exists" in errors, predictions.read_bytes()) == (2, True, before)


def test_a_sample_is_whole_dialogues_in_any_decoding_format(d3st, tiny_run, tiny_sgd, tmp_path):
    flags = [
        "--gin.EVALUATOR_NUM_EXAMPLES=1",
        "--gin.DECODE_PROMPTS=random_turn",
        "--gin.SCHEMA_VARIANTS=v2",
    ]
    flags += ["--gin.TASK_FEATURE_LENGTHS={'inputs': 256, 'targets': 48}", "--gin.CONSTRAINED=True"]
    status, _, _ = d3st(
        "infer",
        f"--gin_file={tiny_run / 'config.gin'}",
        *flags,
        f"--gin.INFER_OUTPUT_DIR={tmp_path}",
    )
    rows = rows_of(tmp_path / "predictions.jsonl")
    assert status == 0
    assert len({row["dialogue_id"] for row in rows}) == 1 < len(rows)
    assert {(row["format"], row["variant"]) for row in rows} == {("random_turn", "v2")}
    status, output, _ = d3st("score", tiny_sgd, tmp_path / "predictions.jsonl", "--split=test")
    assert (status, "1 of 4 dialogues" in output, "Malformed" in output) == (0, True, False)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("DATA_DIR=/no/such/folder", "/no/such/folder"),
        ("DTYPE=float16", "Use bfloat16"),
        ("OPTIMIZER=adamw", "Did you mean 'adam'"),
        ("BATCHSIZE=2", "Did you mean 'BATCH_SIZE'"),
        ("BATCH_SIZE=0", "BATCH_SIZE must be at least 1"),
        ("BATCH_SIZE=many", "BATCH_SIZE is 'many'"),
        ("TRAIN_STEPS=None", "TRAIN_STEPS is not set"),
        ("MIXTURE_OR_TASK_NAME=sgd_kst_randm", "Did you mean 'sgd_kst_random'"),
        ("INITIAL_CHECKPOINT_PATH=/no/such/model", "no model at /no/such/model"),
        ("MODEL_SIZE={'width': 3}", "entry of MODEL_SIZE 'width'"),
        ("NUM_PARTITIONS=3", "does not divide the 4 devices"),
        ("TASK_FEATURE_LENGTHS={'inputs': 16, 'targets': 16}", "TASK_FEATURE_LENGTHS"),
        ("TASK_FEATURE_LENGTHS={'inputs': 16}", "TASK_FEATURE_LENGTHS"),
        ("MODEL_DIR=gs://bucket/run", "local or mounted"),
    ],
)
def test_a_bad_setting_gives_one_message_and_no_run(d3st, tiny_flags, tmp_path, binding, message):
    status, output, errors = d3st(
        "train", *tiny_flags, f"--gin.MODEL_DIR={tmp_path / 'run'}", f"--gin.{binding}"
    )
    assert (status, output) == (2, "")
    assert message in errors
    assert len(errors.splitlines()) == 1
    assert not (tmp_path / "run").exists()


def test_an_unknown_hub_model_gives_one_message(d3st, tiny_flags, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    flags = [f"--gin.MODEL_DIR={tmp_path / 'run'}", "--gin.INITIAL_CHECKPOINT_PATH=nobody/no-model"]
    status, _, errors = d3st("train", *tiny_flags, *flags)
    assert (status, "nobody/no-model" in errors, len(errors.splitlines())) == (2, True, 1)


def test_cut_off_training_data_leaves_no_run(d3st, tiny_flags, tiny_sgd, tmp_path):
    corpus = shutil.copytree(tiny_sgd, tmp_path / "corpus")
    damaged = corpus / "train" / "dialogues_001.json"
    damaged.write_bytes(damaged.read_bytes()[:500])
    status, _, errors = d3st(
        "train", *tiny_flags, f"--gin.DATA_DIR={corpus}", f"--gin.MODEL_DIR={tmp_path / 'run'}"
    )
    assert (status, f"{damaged}: the JSON is cut off" in errors) == (2, True)
    assert not (tmp_path / "run").exists()


def test_a_size_that_is_not_the_checkpoints_is_refused(d3st, tiny_run):
    status, _, errors = d3st(
        "eval", f"--gin_file={tiny_run / 'config.gin'}", "--gin_file=gin/models/xl.gin"
    )
    assert (status, "emb_dim = 2048" in errors) == (2, True)


def test_the_demo_leaves_a_model_and_can_be_run_again(d3st, tiny_run, tmp_path):
    flags = [
        "demo",
        "--out",
        tmp_path,
        f"--gin.INITIAL_CHECKPOINT_PATH={tiny_run}",
        "--gin.TRAIN_STEPS=2",
    ]
    flags += ["--gin.LENGTH_BUCKETS=(256,)"]
    status, output, _ = d3st(*flags)
    assert status == 0
    assert "Joint goal accuracy" in output and "user: " in output
    assert "should be " in output  # Two steps teach nothing.
    card = open_model(tmp_path / "model").card
    assert (card.step, card.idle_examples > 0) == (2, True)
    assert d3st(*flags)[:2] == (0, output)


@pytest.mark.parametrize(
    ("packages", "barred"),
    [
        ("dialogue prompts scoring data families tracking experiments", "jax tensorflow"),
        ("families.t5 families.trade training studies", "tensorflow seqio torch"),
    ],
)
def test_light_packages_load_no_heavy_framework(packages, barred):
    script = f"""
import importlib, pkgutil, sys
for name in {packages.split()}:
    package = importlib.import_module(f"d3st_jax.{{name}}")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{{package.__name__}}.{{module.name}}")
if "jax" in sys.modules:
    import d3st_jax.engines.builtin.engine
print(sorted(sys.modules.keys() & {barred.split()}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
