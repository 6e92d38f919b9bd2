"""TRADE's training, in the library and through the commands."""

import dataclasses
import json
import random
import shutil
import string

import jax
import numpy as np
import pytest

from d3st_jax.cli.main import main
from d3st_jax.data.batches import Batch
from d3st_jax.data.examples import Examples, decoding_examples, training_examples
from d3st_jax.data.task_table import get_task
from d3st_jax.data.tokens import Lengths
from d3st_jax.data.writer import ExampleWriter, UserFrame
from d3st_jax.dialogue.records import Service, Slot, State
from d3st_jax.families.card import Validation
from d3st_jax.families.trade.network import Noise
from d3st_jax.families.trade.predict import predict
from d3st_jax.families.trade.store import TradeModel, open_trade
from d3st_jax.families.trade.trainer import TradeRecipe, TradeTrainer
from d3st_jax.families.trade.words import Words, WordTokenizer
from d3st_jax.training.log import read_metrics
from d3st_jax.training.mesh import Hardware, row_sharding

SLOTS = ("restaurant-name", "restaurant-area")
SERVICE = Service("s", tuple(Slot(name, name, domain="restaurant") for name in SLOTS))


def said(*cases):
    """Examples of one turn each, from an utterance and its restaurant's name and area."""
    frames = [
        UserFrame(
            dialogue_id=str(number),
            turn=0,
            service="s",
            context=(f"[user] {text}",),
            state=State(slot_values={s: (v,) for s, v in zip(SLOTS, values, strict=True) if v}),
        )
        for number, (text, *values) in enumerate(cases)
    ]
    writer = ExampleWriter(services={"s": SERVICE}, prompts="trade")
    return Examples(corpus=None, writer=writer, frames=frames, for_training=False)


def ready(examples, recipe):
    words = Words.of(examples, SLOTS, least_count=2)
    model, mesh = TradeModel(vocabulary=words, size=32), Hardware().mesh()
    trainer = TradeTrainer(model.config, recipe, mesh)
    tokenizer = WordTokenizer(vocabulary=words, lengths=Lengths(inputs=16))
    tokens = [tokenizer.for_training(example) for example in examples]
    batch = Batch(examples=tokens, input_length=16, target_length=16, dropped=0)
    return trainer, trainer.start(model.load(trainer.shardings.params)), tokenizer, batch


def test_it_copies_a_word_that_it_never_saw():
    rng = random.Random(0)
    names = ["".join(rng.choices(string.ascii_lowercase, k=8)) for _ in range(24)]
    cases = [(f"a table at {name}", name, "") for name in names[:8]]
    cases += [(f"book {name} , anywhere", name, "dontcare") for name in names[8:16]]
    cases += [(f"try the {name} inn please", f"the {name} inn", "") for name in names[16:]]
    cases += [("hello there", "", "")] * 4
    trainer, state, tokenizer, batch = ready(said(*cases), TradeRecipe(learning_rate=0.01))
    arrays = trainer.place(batch)
    for _ in range(200):
        state = jax.block_until_ready(trainer.step(state, *arrays)[0])
    new = said(
        ("a table at zzyzx", "zzyzx", ""),
        ("book győri , anywhere", "győri", "dontcare"),
        ("try the zzyzx inn please", "the zzyzx inn", ""),
        ("hello there", "", ""),
    )
    assert "zzyzx" not in tokenizer.vocabulary.words
    rows = list(predict(trainer.network, state.params, row_sharding(trainer.mesh), tokenizer, new))
    assert [row.prediction for row in rows] == [row.targets for row in rows]
    assert rows[0].prediction == "restaurant-name=zzyzx"


def test_the_loss_is_the_weighted_sum_of_every_pairs_cross_entropies():
    examples = said(("at the old inn", "the old inn", "dontcare"), ("at the north", "", "north"))
    quiet = {"dropout_rate": 0.0, "word_dropout": 0.0, "teacher_forcing": 1.0}
    trainer, state, _, batch = ready(examples, TradeRecipe(gate_weight=3, value_weight=2, **quiet))
    arrays = trainer.place(batch)
    inputs, targets = (np.array(array)[0, :2] for array in arrays[:2])
    network = trainer.network.bind({"params": jax.device_get(state.params)})
    encoded = network.encode(inputs)
    (hidden, fed), word_losses = network.first_inputs(encoded), []
    for words in np.moveaxis(targets[..., :4], -1, 0):
        hidden, mixture = network.step(encoded, hidden, fed)
        chances = np.take_along_axis(np.array(mixture.distribution(inputs)), words[..., None], -1)
        word_losses += list(-np.log(chances[words > 0]))
        fed = network.embed(words)
    gates = np.array(jax.nn.log_softmax(network(inputs)[0]))
    gate_loss = -(gates[0, 0, 0] + gates[0, 1, 2] + gates[1, 0, 1] + gates[1, 1, 0]) / 4
    assert len(word_losses) == 4 + 2 + 2 + 2
    loss = trainer.step(state, *arrays)[1]["loss"]
    assert loss == pytest.approx(3 * gate_loss + 2 * np.mean(word_losses), rel=1e-5)

    dropped = network.encode(inputs, Noise(jax.random.key(0), 0.0, 0.999))
    unknown = network.encode(np.where(inputs > 0, 2, 0))
    np.testing.assert_array_equal(dropped.states, unknown.states)


@pytest.mark.parametrize(
    ("scores", "share"),
    [([1, 2, 3], 1), ([3, 2, 3], 1 / 2), ([3, 2, 4, 1], 1), ([3] * 5, 1 / 4), ([3] * 99, 0.1)],
)
def test_the_rate_is_halved_on_a_plateau(scores, share):
    validations = [Validation(*each) for each in enumerate(scores)]
    assert TradeRecipe().rate(validations) == pytest.approx(1e-3 * share)


def test_only_the_last_turns_are_read(tiny_multiwoz):
    task = dataclasses.replace(get_task("multiwoz_trade"), data_dir=str(tiny_multiwoz))
    example = max(training_examples(task), key=lambda example: example.turn)
    words = Words.of([example], example.legend.slots, 1)
    whole, last = (
        WordTokenizer(vocabulary=words, lengths=Lengths(), history_turns=turns)
        .for_decoding(example)
        .inputs
        for turns in (None, 1)
    )
    assert whole[-len(last) :] == last != whole
    assert [words.words[n] for n in last if "[" in words.words[n]] == ["[system]", "[user]"]


def test_zero_shot_training_loses_a_domains_labels_and_few_shot_has_only_those(tiny_multiwoz):
    settings = {"left_out_domain": "hotel", "left_out_rule": "labels"}
    whole = dataclasses.replace(get_task("multiwoz_trade"), data_dir=str(tiny_multiwoz))
    task = dataclasses.replace(whole, **settings)
    domains = {}
    for frame in training_examples(whole).frames:
        domains.setdefault(frame.dialogue_id, set())
        domains[frame.dialogue_id] |= {slot.split("-")[0] for slot in frame.state.slot_values}
    with_hotel = {name for name, found in domains.items() if "hotel" in found}
    mixed = {name for name in with_hotel if len(domains[name]) > 1}

    zero_shot = list(training_examples(task))
    assert {e.dialogue_id for e in zero_shot} & with_hotel == mixed != set()
    assert not any("hotel-" in slot for e in zero_shot for slot in (e.targets, *e.legend.slots))
    every, some = (
        list(training_examples(dataclasses.replace(task, few_shot_share=s))) for s in (1, 0.5)
    )
    assert {e.dialogue_id for e in some} < {e.dialogue_id for e in every} == with_hotel
    for example in (*every, *decoding_examples(task, "test")):
        assert {slot.split("-")[0] for slot in example.legend.slots} == {"hotel"}


@pytest.fixture(scope="module")
def flags(tiny_multiwoz, tmp_path_factory):
    """An experiment on the tiny corpus, with four of its dev dialogues moved to training."""
    corpus = shutil.copytree(tiny_multiwoz, tmp_path_factory.mktemp("twenty") / "multiwoz")
    listed = corpus / "MULTIWOZ2.4" / "valListFile.json"
    listed.write_text("\n".join(listed.read_text().split()[:2]))
    macros = {"DATA_DIR": corpus, "TRADE_SIZE": 48, "BATCH_SIZE": 16, "LEARNING_RATE": 0.01}
    macros |= {"LENGTH_BUCKETS": (96,), "TASK_FEATURE_LENGTHS": {"inputs": 96, "targets": 128}}
    return ["--gin_file=gin/multiwoz/trade.gin", *(f"--gin.{k}={v}" for k, v in macros.items())]


@pytest.fixture(scope="module")
def run(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trade") / "run"
    steps = [
        "--gin.TRAIN_STEPS=600",
        "--gin.EVALUATOR_NUM_EXAMPLES=0",
        f"--gin.MODEL_DIR={folder}",
    ]
    # Some labels, such as `swimmingpool`, occur once and cannot be copied.
    steps += ["--gin.LEAST_WORD_COUNT=1", "--gin.WORD_DROPOUT=0", "--gin.DROPOUT_RATE=0"]
    assert main(["train", *flags, *steps, "--gin.TEACHER_FORCING=1"]) == 0
    return folder


def test_it_overfits_twenty_dialogues(d3st, run, tmp_path):
    flags = [f"--gin_file={run / 'config.gin'}", "--gin.EVALUATOR_NUM_EXAMPLES=None"]
    assert d3st("eval", *flags, "--gin.SPLIT=train", f"--gin.EVAL_OUTPUT_DIR={tmp_path}")[0] == 0
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["coverage"]["dialogues"] == 20
    # The hospital's and the police's slots are not among the 30.
    turns = scores["coverage"]["frames"]
    assert scores["headline"]["slot_accuracy"] == 1
    assert round(turns * (1 - scores["headline"]["strict_joint_goal_accuracy"])) <= 2
    assert len(open_trade(run).vocabulary.slots) == 30


def test_a_resumed_run_keeps_its_halved_rate_and_can_be_fine_tuned(d3st, flags, tmp_path):
    # So slow that no validation is better than the first.
    start = ["train", *flags, "--gin.LEARNING_RATE=1e-8", "--gin.EVAL_PERIOD=1"]
    start += ["--gin_file=gin/multiwoz/trade_zero_shot.gin", "--gin.LEFT_OUT_DOMAIN=hotel"]
    for steps in (3, 4):
        assert (
            d3st(*start, f"--gin.MODEL_DIR={tmp_path}/zero", f"--gin.TRAIN_STEPS={steps}")[0] == 0
        )
    rates = [row["learning_rate"] for row in read_metrics(tmp_path / "zero") if "loss" in row]
    assert rates == pytest.approx([1e-8, 1e-8, 1e-8, 5e-9], rel=1e-6)

    few = [f"--gin.INITIAL_CHECKPOINT_PATH={tmp_path}/zero", f"--gin.MODEL_DIR={tmp_path}/few"]
    few += ["--gin.FEW_SHOT_SHARE=1", "--gin.TRAIN_STEPS=1", "--gin.EVALUATOR_NUM_EXAMPLES=0"]
    assert d3st(*start, *few)[0] == 0
    before, after = (open_trade(tmp_path / name) for name in ("zero", "few"))
    assert before.vocabulary == after.vocabulary
    np.testing.assert_allclose(before.load()["words"], after.load()["words"], atol=1e-6)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("NUM_DECODES=4", "cannot honour NUM_DECODES"),
        ("MIXTURE_OR_TASK_NAME=multiwoz_d3st", "Set MIXTURE_OR_TASK_NAME to multiwoz_trade"),
        ("WORD_DROPOUT=1", "WORD_DROPOUT must be"),
        ("GLOVE_PATH=/no/such/file", "/no/such/file"),
        ("INITIAL_CHECKPOINT_PATH=google/flan-t5-small", "not a TRADE model"),
    ],
)
def test_a_bad_setting_leaves_no_run(d3st, flags, tmp_path, binding, message):
    status, _, errors = d3st("train", *flags, f"--gin.MODEL_DIR={tmp_path}/run", f"--gin.{binding}")
    assert (status, message in errors, (tmp_path / "run").exists()) == (2, True, False)


def test_commands_for_t5_refuse_it(d3st, run, tmp_path):
    status, _, errors = d3st("export", run, "--to=huggingface", "--out", tmp_path / "out")
    assert (status, "is a TRADE model" in errors) == (2, True)
