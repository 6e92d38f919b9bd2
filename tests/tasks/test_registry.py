"""The SeqIO tasks against the direct route."""

import collections
import dataclasses
import itertools
import os
import subprocess
import sys

import msgspec
import pytest

seqio = pytest.importorskip("seqio")

import tensorflow as tf  # noqa: E402

from d3st_jax import tasks  # noqa: E402
from d3st_jax.data.examples import decoding_examples, training_examples  # noqa: E402
from d3st_jax.data.task_table import get_task, task_names  # noqa: E402
from d3st_jax.data.tokens import Lengths, Tokenizer  # noqa: E402
from d3st_jax.data.vocabulary import Vocabulary  # noqa: E402
from d3st_jax.prompts import format_names  # noqa: E402
from d3st_jax.prompts.rows import Row  # noqa: E402
from d3st_jax.tasks.adapter import SeqioSource  # noqa: E402

LENGTHS = {"inputs": 4096, "targets": 256}


def read(name, split="train", lengths=LENGTHS, **options):
    options = {"shuffle": False, "seed": 0} | options
    dataset = seqio.get_mixture_or_task(name).get_dataset(lengths, split, **options)
    return list(dataset.as_numpy_iterator())


def row_of(features):
    return msgspec.json.decode(features["row"], type=Row)


def tokens_by_id(examples):
    return {row_of(e).id: (e["inputs"].tolist(), e["targets"].tolist()) for e in examples}


def direct_tokens(name, vocabulary, lengths=LENGTHS, drop_overlong=False, **settings):
    tokenizer = Tokenizer(vocabulary, Lengths(**lengths), drop_overlong=drop_overlong)
    examples = training_examples(dataclasses.replace(get_task(name), **settings))
    tokens = {example.id: tokenizer.for_training(example) for example in examples}
    return {key: (t.inputs, t.targets) for key, t in tokens.items() if t}, len(tokens)


@pytest.fixture(scope="module")
def vocabulary(tiny_vocabulary):
    return Vocabulary.read(tiny_vocabulary)


def test_importing_registers_the_table_without_a_corpus_or_the_hub(tmp_path):
    code = (
        "import os, seqio, d3st_jax.tasks\n"
        "from d3st_jax.data.task_table import task_names\n"
        "assert {*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()} == {*task_names()}\n"
        "assert os.environ['NO_GCE_CHECK'] == 'true'"
    )
    env = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "D3ST_DATA_DIR": ""}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)


@pytest.mark.parametrize("prompts", format_names())
def test_one_fixed_draw_gives_the_direct_routes_tokens(configure, vocabulary, tiny_sgd, prompts):
    configure(redraw=False, seed=3)
    name = f"sgd_{prompts}"
    expected, _ = direct_tokens(name, vocabulary, data_dir=str(tiny_sgd), redraw=False, seed=3)
    assert expected
    assert tokens_by_id(read(name)) == expected


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("sgd_kst_random", {"accumulate_slots": True, "idle_examples": 0.5}),
        ("multiwoz_kst_random", {"domain_prefix": False}),
        ("multiwoz_d3st_without_taxi", {"domains": "all"}),
    ],
)
def test_settings_reach_the_preprocessors(
    configure, vocabulary, tiny_sgd, tiny_multiwoz, name, settings
):
    folder = tiny_sgd if name.startswith("sgd") else tiny_multiwoz
    settings = settings | {"data_dir": str(folder), "redraw": False}
    configure(**settings)
    expected, _ = direct_tokens(name, vocabulary, **settings)
    assert expected
    assert tokens_by_id(read(name)) == expected


def test_real_sgd_gives_the_direct_routes_tokens(configure, vocabulary, real_sgd):
    configure(data_dir=str(real_sgd), redraw=False)
    task = dataclasses.replace(get_task("sgd_kst_random"), data_dir=str(real_sgd), redraw=False)
    dataset = seqio.get_mixture_or_task(task.name).get_dataset(LENGTHS, "train", shuffle=False)
    got = tokens_by_id(dataset.take(300).as_numpy_iterator())
    direct, tokenizer = training_examples(task), Tokenizer(vocabulary, Lengths(**LENGTHS))
    wanted = {key.split("/")[0] for key in got}
    examples = [direct.get(i) for i, f in enumerate(direct.frames) if f.dialogue_id in wanted]
    assert len(got) == 300
    assert got == {e.id: tokenizer.for_training(e)[:2] for e in examples if e.id in got}


@pytest.mark.parametrize("drop_overlong", [False, True])
def test_overlong_examples_are_fitted_and_counted(configure, vocabulary, tiny_sgd, drop_overlong):
    configure(redraw=False, drop_overlong=drop_overlong)
    lengths = {"inputs": 72, "targets": 48}
    expected, total = direct_tokens(
        "sgd_d3st", vocabulary, lengths, drop_overlong, data_dir=str(tiny_sgd), redraw=False
    )
    examples = read("sgd_d3st", lengths=lengths)
    assert tokens_by_id(examples) == expected
    counts = tasks.state.current.overlong
    assert counts["dropped"] == total - len(expected)
    assert counts["shortened"] == sum(e["shortened"] for e in examples)
    assert counts["dropped" if drop_overlong else "shortened"] > 0


def test_lengths_that_nothing_fits_end_the_stream(configure, monkeypatch):
    monkeypatch.setattr(tasks.preprocessors, "_MOST_DROPPED_IN_A_ROW", 50)
    with pytest.raises(tf.errors.InvalidArgumentError, match="TASK_FEATURE_LENGTHS"):
        read("sgd_d3st", lengths={"inputs": 4, "targets": 4}, num_epochs=None)


def test_each_epoch_draws_anew_and_a_seed_repeats_it(configure):
    twice = read("sgd_kst_random", num_epochs=2)
    first, second = twice[: len(twice) // 2], twice[len(twice) // 2 :]
    assert tokens_by_id(first).keys() == tokens_by_id(second).keys()
    assert tokens_by_id(first) != tokens_by_id(second)
    assert tokens_by_id(read("sgd_kst_random")) == tokens_by_id(first)
    assert tokens_by_id(read("sgd_kst_random", seed=1)) != tokens_by_id(first)


def test_shards_divide_a_split(configure):
    shards = [read("sgd_d3st", shard_info=seqio.ShardInfo(i, 3)) for i in range(3)]
    ids = [row_of(example).id for shard in shards for example in shard]
    assert sorted(ids) == sorted(tokens_by_id(read("sgd_d3st")))


@pytest.mark.parametrize("sample_seed", range(4))
def test_the_first_dev_examples_are_the_seeded_sample(configure, tiny_sgd, sample_seed):
    configure(sample_seed=sample_seed)
    task = dataclasses.replace(get_task("sgd_kst_random"), data_dir=str(tiny_sgd))
    sample = decoding_examples(
        task, "dev", limit=5, sample_seed=sample_seed, whole_dialogues=False, validation=True
    )
    assert [row_of(e) for e in read(task.name, "validation")[:5]] == [e.row() for e in sample]


@pytest.mark.parametrize(("answers", "perfect"), [("targets", True), ("inputs", False)])
def test_seqios_evaluator_scores_through_our_parser(configure, tmp_path, answers, perfect):
    evaluator = seqio.Evaluator(
        "sgd_d3st",
        seqio.EncDecFeatureConverter(pack=False),
        sequence_length=LENGTHS,
        num_examples=5,
        logger_cls=[seqio.JSONLogger],
        log_dir=str(tmp_path),
    )
    feature = {"targets": "decoder_target_tokens", "inputs": "encoder_input_tokens"}[answers]
    future, _ = evaluator.evaluate(
        compute_metrics=True,
        step=1,
        predict_fn=lambda dataset: [(i, e[feature]) for i, e in dataset.as_numpy_iterator()],
    )
    figures = future.result()["sgd_d3st"]
    assert (figures["joint_goal_accuracy"] == 1) == perfect
    assert (figures["malformed_outputs"] == 0) == perfect
    assert "slot_values" in (tmp_path / "sgd_d3st-000001.jsonl").read_text()


def test_the_mixture_draws_on_both_corpora_by_their_sizes(
    configure, tiny_sgd, tiny_multiwoz, tmp_path
):
    (tmp_path / "sgd").symlink_to(tiny_sgd)
    (tmp_path / "multiwoz").symlink_to(tiny_multiwoz)
    configure(data_dir=str(tmp_path))
    mixture = seqio.get_mixture_or_task("sgd_multiwoz_d3st")
    sizes = {task.name: len(read(task.name)) for task in mixture.tasks}
    assert {task.name: mixture.get_rate(task) for task in mixture.tasks} == sizes
    dataset = mixture.get_dataset(LENGTHS, shuffle=False, seed=0, passthrough_features=["row"])
    rows = map(row_of, dataset.take(300).as_numpy_iterator())
    counts = collections.Counter(row.recipe["corpus"] for row in rows)
    assert counts["sgd"] / 300 == pytest.approx(sizes["sgd_d3st"] / sum(sizes.values()), abs=0.1)


def test_the_vocabulary_is_the_same_in_tensorflow(configure, vocabulary):
    ours = tasks.OUTPUT_FEATURES["inputs"].vocabulary
    text = "[user] a table for 2 [states] 0=é"
    tokens = vocabulary.encode(text)
    assert ours.encode_tf(text).numpy().tolist() == tokens
    output = [*tokens, len(vocabulary) + 3, 1, 7, 0]
    assert ours.decode_tf(tf.constant(output)).numpy().decode() == vocabulary.decode(output)
    assert ours.decode(output) == vocabulary.decode(output)


def test_the_adapter_repeats_from_any_position(configure):
    source = SeqioSource(seqio.get_mixture_or_task("sgd_kst_random"), Lengths(), seed=5)
    whole = list(itertools.islice(source.read(0), 60))
    assert list(itertools.islice(source.read(37), 23)) == whole[37:]
    assert len({tuple(drawn.tokens.inputs) for drawn in whole}) > 40


def test_every_name_in_the_table_can_be_looked_up(configure):
    assert all(seqio.get_mixture_or_task(name).name == name for name in task_names())
