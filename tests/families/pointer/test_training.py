"""Rows and their labels, and the pointer through the commands."""

import dataclasses
import itertools
import shutil

import jax
import numpy as np
import pytest

import d3st_jax
from d3st_jax.data.examples import training_examples
from d3st_jax.data.task_table import get_task
from d3st_jax.data.writer import ExampleWriter
from d3st_jax.dialogue.records import SYSTEM, USER, Action, Frame, Service, Slot, State, Turn
from d3st_jax.errors import InputError
from d3st_jax.families.pointer.batches import RowSource
from d3st_jax.families.pointer.dialogues import Labelled, worded
from d3st_jax.families.pointer.items import Role
from d3st_jax.families.pointer.labels import Acts, Gold, Labeller
from d3st_jax.families.pointer.rows import RowLengths, RowWriter
from d3st_jax.families.pointer.saved import read_own
from d3st_jax.families.pointer.store import open_pointer
from d3st_jax.families.pointer.text import Finder, joined, span_text
from d3st_jax.prompts.format import Ksts
from d3st_jax.training.log import read_metrics
from tests.families.pointer import random_world as world

GIN = "gin/sgd/pointer_quick.gin"
LENGTHS = {"dialogue": 160, "schema": 320, "queries": 48}
CITY = Slot("city", "the city")
SEATS = Slot("seats", "the seats", True, ("1", "2"))
WRITER = ExampleWriter(services={"s": Service("s", (CITY, SEATS))})


@pytest.fixture(scope="module")
def macros(tiny_sgd, tiny_vocabulary):
    return {
        "DATA_DIR": str(tiny_sgd),
        "INITIAL_CHECKPOINT_PATH": None,
        "VOCABULARY_PATH": str(tiny_vocabulary),
        "MODEL_SIZE": dataclasses.asdict(world.CONFIG),
        "ENCODER_LAYERS": None,
        "POINTER_LENGTHS": LENGTHS,
        "LOWER_CASE": True,
        "BATCH_SIZE": 3,
        "LEARNING_RATE": 0.02,
        "TRAIN_STEPS": 200,
        "DECAY_STEPS": 200,
    }


@pytest.fixture(scope="module")
def run(macros, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pointer") / "run"
    d3st_jax.train(GIN, **macros, MODEL_DIR=folder)
    return folder


def losses(folder):
    return [row["loss"] for row in read_metrics(folder) if row["kind"] == "train"]


def test_labels_come_from_the_states_alone(tiny_vocabulary):
    tokenizer = world.embedding(tiny_vocabulary).tokenizer
    said = ["I have 2 bags", "Is it Oban?", "Yes, oban", "Seats?", "Two, to Perth"]
    turns = [Turn(SYSTEM if n % 2 else USER, text) for n, text in enumerate(said)]
    exchanges = list(tokenizer.exchanges(turns))
    labeller = Labeller(tokens := joined(exchanges), Finder(tokens, turns))

    def label(slot, exchange, value, before=None):
        (item,) = (item for item in worded(WRITER, "s").items if item.name == slot)
        now, old = (State(slot_values={slot: (v,)} if v else {}) for v in (value, before))
        found = labeller.label(item, now, old, Acts(), exchanges[exchange][-1])
        return found.gold, found.changed, [span_text(tokens, span, turns) for span in found.spans]

    assert label("city", 0, None) == (Gold.EMPTY, False, [])
    assert label("city", 1, "Oban") == (Gold.SPAN, True, ["Oban", "oban"])
    assert label("city", 2, "Oban", "oban") == (Gold.SPAN, False, ["Oban", "oban"])
    assert label("city", 1, "Perth") == (Gold.UNKNOWN, True, [])  # It is not said until later.
    assert label("city", 2, None, "Oban") == (Gold.EMPTY, True, [])
    assert label("city", 2, "dontcare") == (Gold.DONTCARE, True, [])
    assert label("seats", 2, "2") == (Gold.OPTION, True, ["Two"])
    assert label("seats", 2, "3") == (Gold.UNKNOWN, True, [])


def test_acts_add_offers_questions_and_the_words_that_imply_an_option(tiny_vocabulary):
    def turn(speaker, text, *acts, service="s"):
        return Turn(speaker, text, (Frame(service, actions=acts),))

    turns = [
        turn(SYSTEM, "Is it Oban?", Action("OFFER", "city", ("Oban",))),
        turn(USER, "No. We are a couple", Action("INFORM", "seats", ("a couple",))),
        turn(USER, "Hello?"),
        turn(SYSTEM, "Or Perth?", Action("OFFER", "city", ("Perth",)), service="other"),
        turn(USER, "No"),
    ]
    exchanges = list(world.embedding(tiny_vocabulary).tokenizer.exchanges(turns))
    labeller = Labeller(tokens := joined(exchanges), Finder(tokens, turns))
    city, seats = worded(WRITER, "s").items
    state, before, acts, found = State(slot_values={"seats": ("2",)}), State(), Acts(), []
    for n, said in enumerate(turns):
        acts = acts.after(said, "s", follows_user=n == 2)
        if said.speaker == USER:
            last = exchanges[len(found)][-1]
            found.append(
                [labeller.label(item, state, before, acts, last) for item in (city, seats)]
            )
            before = state
    assert [[label.raised for label in labels] for labels in found] == [[1, 0], [-1, -1], [0, 0]]
    for offered, implied in found:
        assert (offered.gold, implied.gold) == (Gold.EMPTY, Gold.OPTION)
        assert [span_text(tokens, span, turns) for span in offered.spans] == ["Oban"]
        starts = {int(tokens["begin"][first]) for first, _ in implied.spans}
        assert starts == {turns[1].utterance.index(words) for words in ("a couple", "couple")}


def test_an_unlabelled_turn_goes_with_the_next_and_an_unused_service_is_a_near_miss():
    turns = tuple(Turn(USER, "yes") for _ in range(4))
    dialogue = Labelled(
        "", turns, {1: {"a_1": State()}, 3: {"b": State()}}, ("a_1", "a_2", "b", "c")
    )
    assert [sorted(dialogue.turns_about(name)) for name in ("a_1", "b")] == [[0, 1], [2, 3]]
    assert dialogue.near_miss() == ["c"]


def test_a_dialogue_longer_than_a_row_is_cut_at_any_place(tiny_vocabulary):
    turns = tuple(Turn(USER, f"the city is {word}") for word in world.WORDS * 2)
    states = {
        n: {"s": State(slot_values={"city": (t.utterance[12:],)})} for n, t in enumerate(turns)
    }
    writer = RowWriter(WRITER, world.embedding(tiny_vocabulary), RowLengths(**LENGTHS))
    rows, cut = zip(
        *(writer.write([Labelled("", turns, states)], str(n)) for n in range(4)), strict=True
    )
    assert all(cut)
    assert len({row.embedded[:160].tobytes() for row in rows}) > 1
    for targets in (row.targets for row in rows):
        assert set(targets.gold[targets.roles == Role.TEXT]) == {Gold.SPAN}


def test_a_slot_whose_options_no_row_can_hold_is_refused(tiny_vocabulary):
    wide = Service("s", (Slot("seats", "", True, tuple(map(str, range(100, 200)))),))
    writer = ExampleWriter(services={"s": wide})
    with pytest.raises(InputError, match=r"s's seats needs \d+ tokens .* Raise POINTER_LENGTHS"):
        RowWriter(writer, world.embedding(tiny_vocabulary), RowLengths(**LENGTHS)).check("s")


def test_a_steps_batch_depends_on_its_number_alone_and_has_absent_services(
    tiny_sgd, tiny_vocabulary
):
    examples = training_examples(dataclasses.replace(get_task("sgd_d3st"), data_dir=str(tiny_sgd)))

    def batches(first_step, seed=0):
        source = RowSource(
            [examples], world.embedding(tiny_vocabulary), RowLengths(**LENGTHS), seed
        )
        return [b.examples for b in itertools.islice(source.batches(2, first_step), 9 - first_step)]

    def as_bytes(steps):
        return [leaf.tobytes() for leaf in jax.tree.leaves(steps)]

    whole = batches(0)
    assert as_bytes(whole[7:]) == as_bytes(batches(7)) != as_bytes(batches(7, seed=1))
    targets = [row.targets for rows in whole for row in rows]
    assert {bool(yes) for t in targets for yes in t.yes[t.roles == Role.SERVICE]} == {False, True}


def test_ksts_stand_for_descriptions_in_training_and_example_questions_join_them_in_tracking():
    ksts = {"s": Ksts({"city": ("where to?",)})}
    writer = dataclasses.replace(WRITER, prompts="kst_random_concat", ksts=ksts)
    drawn = {worded(writer, "s", str(draw)).items[0].phrase.text for draw in range(10)}
    assert drawn == {"city: the city", "city: where to?"}
    asked = Service("s", (Slot("city", "the city", example_questions=("Which town?",)),))
    assert worded(ExampleWriter(services={"s": asked}), "s").items[0].phrase.text == (
        "city: the city; Which town?"
    )


def test_it_learns_its_training_split_and_is_calibrated_on_dev(run):
    figures = d3st_jax.evaluate(run, SPLIT="train", SCHEMA_VARIANTS="original").summary()
    assert figures["joint_goal_accuracy"] > 0.9
    assert figures["active_intent_accuracy"] > 0.9
    assert figures["requested_slots_f1"] > 0.9
    assert read_own(run / "checkpoint_200")[0].calibration.values.fitted_on > 0


def test_it_learns_which_service_a_turn_is_about(run):
    withheld = {"WITHHOLD_SERVICE": True, "CANDIDATE_SERVICES": "split"}
    rows = d3st_jax.predict(run, SPLIT="train", **withheld)
    assert np.mean([row.service in row.chosen_services for row in rows]) > 0.9
    assert np.mean([len(row.chosen_services) for row in rows]) < 1.3


def test_a_resumed_run_goes_as_an_unbroken_one(run, macros, tmp_path):
    for steps in (3, 6):
        changed = {"TRAIN_STEPS": steps, "EVALUATOR_NUM_EXAMPLES": 0}
        d3st_jax.train(GIN, **macros | changed, MODEL_DIR=tmp_path)
    assert losses(tmp_path) == losses(run)[:6]


def test_the_mesh_microbatches_and_bfloat16_change_the_loss_only_by_rounding(run, macros, tmp_path):
    changed = {"NUM_PARTITIONS": 2, "SHARD_PARAMETERS": True, "NUM_MICROBATCHES": 2}
    changed |= {"DTYPE": "bfloat16", "REMATERIALIZE": True}
    changed |= {"TRAIN_STEPS": 3, "EVALUATOR_NUM_EXAMPLES": 1}
    d3st_jax.train(GIN, **macros | changed, MODEL_DIR=tmp_path)
    assert losses(tmp_path) == pytest.approx(losses(run)[:3], rel=1e-2)


def test_training_goes_on_from_a_pointer_and_leaves_its_embedding_alone(run, macros, tmp_path):
    changed = {"TRAIN_STEPS": 1, "EVALUATOR_NUM_EXAMPLES": 0, "INITIAL_CHECKPOINT_PATH": str(run)}
    d3st_jax.train(GIN, **macros | changed, MODEL_DIR=tmp_path)
    assert losses(tmp_path)[0] < losses(run)[0] / 4
    assert np.array_equal(*(open_pointer(each).embedding.table for each in (run, tmp_path)))


def test_the_full_size_file_decodes_any_pointer_and_the_commands_agree(
    d3st, run, tiny_sgd, tmp_path
):
    flags = [f"--gin.CHECKPOINT_PATH={run}", f"--gin.DATA_DIR={tiny_sgd}", "--gin.SPLIT=train"]
    flags += ["--gin_file=gin/sgd/pointer.gin", f"--gin.INFER_OUTPUT_DIR={tmp_path}"]
    assert d3st("infer", *flags)[0] == 0
    assert d3st("score", tiny_sgd, tmp_path / "predictions.jsonl", "--split=train")[0] == 0
    schema, dialogues = (
        tiny_sgd / "train" / name for name in ("schema.json", "dialogues_001.json")
    )
    status, output, _ = d3st("track", run, "--schema", schema, dialogues)
    assert (status, "slot_values" in output) == (0, True)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"ENCODER_LAYERS": 3}, "has only 2. Lower it"),
        ({"POINTER_LENGTHS": {"dialog": 256}}, "dialogue"),
        ({"POINTER_LENGTHS": {"schema": 100}}, "multiple of 64"),
        ({"MIXTURE_OR_TASK_NAME": "sgd_t5dst"}, "Use one of d3st"),
        ({"IDLE_EXAMPLES": 0.5}, "cannot honour IDLE_EXAMPLES"),
        ({"DROPOUT_RATE": 0.2}, "cannot honour DROPOUT_RATE"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(macros, tmp_path, changed, message):
    with pytest.raises(InputError, match=message):
        d3st_jax.train(GIN, **macros | changed, MODEL_DIR=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("pointer.json", '{"pointer_version": 2}', "Upgrade"),
        ("embedding.safetensors", "", "missing or damaged"),
    ],
)
def test_a_damaged_model_is_refused(run, tmp_path, name, text, message):
    model = shutil.copytree(run / "checkpoint_200", tmp_path / "model")
    (model / name).write_text(text)
    with pytest.raises(InputError, match=message):
        open_pointer(model)


def test_another_familys_model_is_refused(tiny_run):
    with pytest.raises(InputError, match="not a pointer model"):
        open_pointer(tiny_run)
