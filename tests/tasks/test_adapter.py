"""The built-in engine on what `seqio_cache_tasks` wrote, and on a user's own SeqIO tasks."""

import json
import os
import shutil
import subprocess
import sys

import msgspec
import pytest

seqio = pytest.importorskip("seqio")

import tensorflow as tf  # noqa: E402

from d3st_jax import tasks  # noqa: E402
from d3st_jax.families.card import read_card  # noqa: E402
from d3st_jax.prompts.rows import Row  # noqa: E402

RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
TASK = "sgd_kst_random"


@pytest.fixture(scope="module")
def cache(tiny_sgd, tmp_path_factory):
    pytest.importorskip("apache_beam")
    folder = tmp_path_factory.mktemp("cache")
    flags = ["--module_import=d3st_jax.tasks", f"--tasks={TASK}", f"--output_cache_dir={folder}"]
    flags += ["--min_shards=1", "--max_shards=2", f"--pipeline_options=--runner={RUNNER}"]
    # With no vocabulary to be had, since a cache must not depend on one.
    env = {"D3ST_DATA_DIR": str(tiny_sgd), "HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "hub")}
    command = [sys.executable, "-m", "seqio.scripts.cache_tasks_main", *flags]
    subprocess.run(command, env=os.environ | env, check=True)
    return folder


@pytest.fixture
def train(d3st, tiny_flags, tmp_path, configure):
    def run(name, *flags):
        steps = ["--gin.TRAIN_STEPS=2", "--gin.LENGTH_BUCKETS=(128,)"]
        names = [f"--gin.MIXTURE_OR_TASK_NAME={name}", f"--gin.MODEL_DIR={tmp_path}/run"]
        return d3st("train", *tiny_flags, *steps, *names, *flags)

    return run


@pytest.fixture
def foreign():
    """Registers a task that reverses words, and a mixture of it with one of ours."""

    def pairs(split, shuffle_files, seed=None):
        return tf.data.Dataset.from_tensor_slices({"inputs": ["a b", "c"], "targets": ["b a", "c"]})

    def register(features=tasks.OUTPUT_FEATURES):
        source = seqio.FunctionDataSource(pairs, ["train"])
        steps = [seqio.preprocessors.tokenize_and_append_eos]
        seqio.TaskRegistry.add("reversing", source, features, steps)
        seqio.MixtureRegistry.add("with_reversing", ["reversing", "sgd_d3st"], default_rate=1)

    yield register
    seqio.TaskRegistry.remove("reversing")
    seqio.MixtureRegistry.remove("with_reversing")


def inputs_by_id(**options):
    dataset = seqio.get_mixture_or_task(TASK).get_dataset(shuffle=False, **options)
    examples = dataset.as_numpy_iterator()
    return {msgspec.json.decode(e["row"], type=Row).id: e["inputs"].tolist() for e in examples}


def test_one_cache_serves_every_setting_and_draws_stay_random(cache, configure):
    seqio.set_global_cache_dirs([str(cache)])
    first, second = (inputs_by_id(use_cached=True, seed=seed) for seed in (0, 1))
    assert first.keys() == second.keys()
    assert first != second
    configure(redraw=False, seed=4, kst_extraction="reference")
    assert inputs_by_id(use_cached=True) == inputs_by_id(use_cached=False)


def test_training_reads_the_cache(cache, train, tmp_path, monkeypatch):
    monkeypatch.delattr(tasks.sources.DialogueSource, "_records")  # So it is the only way.
    status, _, err = train(TASK, f"--seqio_additional_cache_dirs={cache}")
    assert status == 0, err
    assert len(read_card(tmp_path / "run" / "checkpoint_2").validations) == 1


def test_a_missing_cache_is_refused_before_anything_is_written(train, tmp_path):
    status, _, err = train("sgd_d3st", "--gin.USE_CACHED_TASKS=True")
    assert status == 2
    assert "no cache of sgd_d3st" in err
    assert not (tmp_path / "run").exists()


def test_a_cache_of_another_corpus_is_refused(cache, train, tiny_sgd, tmp_path):
    file = shutil.copytree(tiny_sgd, tmp_path / "smaller") / "train" / "dialogues_001.json"
    file.write_text(json.dumps(json.loads(file.read_text())[1:]))
    flags = [f"--seqio_additional_cache_dirs={cache}", f"--gin.DATA_DIR={tmp_path}/smaller"]
    status, _, err = train(TASK, *flags)
    assert status == 2
    assert "run seqio_cache_tasks again" in err


@pytest.mark.parametrize(("name", "validations"), [("reversing", 0), ("with_reversing", 1)])
def test_a_users_task_or_mixture_trains(foreign, train, tmp_path, name, validations):
    foreign()
    status, _, err = train(name)
    assert status == 0, err
    card = read_card(tmp_path / "run" / "checkpoint_2")
    assert (card.task, len(card.validations)) == (name, validations)


def test_a_task_in_another_vocabulary_is_refused(foreign, train):
    foreign({name: seqio.Feature(seqio.ByteVocabulary()) for name in ("inputs", "targets")})
    status, _, err = train("reversing")
    assert status == 2
    assert "another vocabulary" in err


@pytest.mark.parametrize(
    ("name", "flag", "message"),
    [
        ("reversing", "--gin.REDRAW=False", "cannot honour REDRAW"),
        ("reversng", "--gin.RANDOM_SEED=1", "Did you mean 'reversing'?"),
    ],
)
def test_mistakes_with_a_users_task(foreign, train, name, flag, message):
    foreign()
    status, _, err = train(name, flag)
    assert status == 2
    assert message in err
