import collections
import copy
import dataclasses
import json
import random

import msgspec
import pytest

from d3st_jax.data.examples import decoding_examples, training_examples, training_writer
from d3st_jax.data.task_table import Task
from d3st_jax.data.writer import ExampleWriter, UserFrame, user_frames
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.records import Dialogue, Frame, Service, Slot, State, Turn
from d3st_jax.errors import InputError
from d3st_jax.files import read_json
from d3st_jax.prompts import get_format
from d3st_jax.prompts.format import Ksts
from d3st_jax.scoring.score import score_rows

DECODABLE = ["d3st", "kst_random", "random_turn", "random_turn_slot", "turn", "turn_slot"]
VARIANTS = [None, "v1", "v2", "v3", "v4", "v5"]


@pytest.fixture
def task(tiny_sgd):
    def make(prompts="d3st", **settings):
        return Task(name="tiny", corpus="sgd", data_dir=str(tiny_sgd), prompts=prompts, **settings)

    return make


def by_id(examples, epoch=0):
    return {e.id: e.inputs for e in (examples.get(i, epoch) for i in range(len(examples)))}


def test_an_example_needs_no_corpus():
    service = Service("Taxi", (Slot("to", "Where to"),))
    frame = UserFrame(dialogue_id="live", turn=0, service="Taxi", context=("[user] to ely",))
    writer = ExampleWriter(services={"Taxi": service})
    assert writer.for_decoding(frame).inputs == "0=where to [user] to ely"
    with pytest.raises(InputError, match="Did you mean 'Taxi'"):
        writer.for_decoding(msgspec.structs.replace(frame, service="taxi"))


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("[user] on friday [system] may 3rd?", "may 3rd"),
        ("[system] may 3rd? [user] yes, friday", "friday"),
        ("[user] next friday", "next friday"),
        ("[user] any day", "next friday"),
    ],
)
def test_one_spelling_trains_on_the_last_said_and_leaves_decoding_alone(said, kept):
    state = State(slot_values={"day": ("Friday", "May 3rd", "next Friday")})
    frame = UserFrame(dialogue_id="d", turn=0, service="Taxi", context=(said,), state=state)
    services = {"Taxi": Service("Taxi", (Slot("day", "When"),))}
    writer = ExampleWriter(services=services, one_spelling=True)
    assert writer.for_training(frame).targets == f"[states] 0={kept} [intents] [req_slots]"
    assert "0=friday || may 3rd || next friday" in writer.for_decoding(frame).targets
    assert writer.for_training(frame).inputs == writer.for_decoding(frame).inputs


def test_one_spelling_is_a_setting_of_a_task(task):
    assert not training_writer(task()).one_spelling
    assert training_writer(task(one_spelling=True)).one_spelling


def test_each_frame_of_a_turn_keeps_its_own_state_and_slots_can_leave_it():
    def user(**states):
        frames = tuple(Frame(name, State(slot_values=values)) for name, values in states.items())
        return Turn("USER", "Hi", frames)

    turns = (user(A={"x": ("1",), "y": ("2",)}, B={"z": ("3",)}), Turn("SYSTEM", "Yes?"))
    dialogue = Dialogue("d", (*turns, user(A={"y": ("4",)}), Turn("SYSTEM", "Bye")))
    first, second, third = user_frames(dialogue)
    assert [(f.turn, f.service) for f in (first, second, third)] == [(0, "A"), (0, "B"), (2, "A")]
    assert first.context == second.context == ("[user] hi",)
    assert third.context == ("[user] hi", "[system] yes?", "[user] hi")
    assert (second.state.slot_values, third.state.slot_values) == ({"z": ("3",)}, {"y": ("4",)})
    assert [f.state.slot_values for f in user_frames(dialogue, accumulate_slots=True)] == [
        first.state.slot_values,
        second.state.slot_values,
        {"x": ("1",), "y": ("4",)},
    ]


@pytest.mark.parametrize(
    ("prompts", "times"), [("kst_random_concat", 2), ("kst_da", 6), ("turn", 1)]
)
def test_formats_multiply_rows(task, prompts, times):
    examples = training_examples(task(prompts))
    assert len(examples) == len(by_id(examples)) == times * len(training_examples(task()))


def test_training_draws_follow_seed_and_epoch_but_not_order(task):
    examples = training_examples(task("kst_random"))
    first = by_id(examples)
    again = training_examples(task("kst_random"))
    order = random.Random(0).sample(range(len(again)), len(again))
    assert {e.id: e.inputs for e in map(again.get, order)} == first
    for other in (by_id(examples, 1), by_id(training_examples(task("kst_random", seed=1)))):
        assert other.keys() == first.keys()
        assert sum(other[key] != first[key] for key in first) > 0.8 * len(first)
    assert by_id(training_examples(task("kst_random", redraw=False)), 7) == first


def test_the_writer_alone_gives_the_same_examples_and_can_go_to_workers(task):
    examples = training_examples(task("kst_random_concat"))
    writer = training_writer(task("kst_random_concat"))
    frame = user_frames(examples.corpus.split("train").dialogues[0])[1]
    assert writer.for_training(frame, draw=4, part=1) == examples.get(3, epoch=4)
    assert copy.deepcopy(writer) == writer  # By the protocol that sends it to Beam's workers.


def test_decoding_keeps_a_dialogues_prompt_from_turn_to_turn(task):
    examples = decoding_examples(task("turn"), "test")
    prompts = collections.defaultdict(set)
    for example in examples:
        prompts[example.dialogue_id, example.service].add(example.prompt)
    assert len(prompts) < len(examples)
    assert {len(each) for each in prompts.values()} == {1}
    assert (
        by_id(examples, 3)
        == by_id(examples)
        != by_id(decoding_examples(task("turn", seed=1), "test"))
    )


def test_variants_differ_in_wording_alone(task):
    original, variant = (decoding_examples(task("turn"), "test", variant=v) for v in (None, "v4"))
    for a, b in zip(original, variant, strict=True):
        assert (a.targets, a.context, b.variant) == (b.targets, b.context, "v4")
        assert a.prompt != b.prompt and a.service != b.service
        assert ("which port" in a.prompt) == ("which port" in b.prompt)
    assert any("which deck would you like" in example.prompt for example in variant)


def test_a_limit_takes_a_seeded_sample_of_whole_dialogues(task):
    def sample(seed=0, **options):
        examples = decoding_examples(task(seed=seed), "test", **options)
        return [(example.dialogue_id, example.turn) for example in examples]

    everything, some = sample(), sample(limit=5)
    chosen = {dialogue for dialogue, _ in some}
    assert 5 <= len(some) < len(everything)
    assert sorted(some) == [key for key in everything if key[0] in chosen]
    assert sample(seed=9, limit=5, variant="v2") == some
    assert sample(limit=5, whole_dialogues=False) == some[:5]
    assert len({sample(limit=1, sample_seed=seed)[0] for seed in range(12)}) > 2
    assert sorted(sample(limit=999)) == everything
    with pytest.raises(InputError, match="at least 1"):
        sample(limit=0)


def test_validation_uses_plain_prompts(task):
    examples = decoding_examples(task("random_turn"), "validation", validation=True)
    assert list(examples) == list(decoding_examples(task(), "dev"))


def check_gold_is_perfect(task, **options):
    corpus = task.open_corpus()
    rows = [
        example.row(example.targets)
        for variant in VARIANTS
        for example in decoding_examples(task, "test", variant=variant, corpus=corpus, **options)
    ]
    scores = score_rows(corpus, "test", rows)
    summary = scores.summary()
    assert (summary["sgd_x_joint_goal_accuracy"], summary["schema_sensitivity"]) == (1, 0)
    assert summary["malformed_outputs"] == 0
    for variant in scores.variants.values():
        metrics = variant.measured.metrics["#ALL_SERVICES"]
        for name in ("joint_goal_accuracy", "active_intent_accuracy", "requested_slots_f1"):
            assert metrics[name] == 1


@pytest.mark.parametrize("prompts", DECODABLE)
def test_gold_targets_score_perfectly_under_every_variant(task, prompts):
    check_gold_is_perfect(task(decode_prompts=prompts))


def test_the_real_test_split(real_sgd):
    task = Task(name="real", corpus="sgd", data_dir=str(real_sgd))
    examples = decoding_examples(task, "test")
    if len(examples.corpus.split("test").dialogues) == 2921:  # A part of the release.
        assert len(examples) == 26_802
    assert len({example.id for example in examples}) == len(examples)
    mined = str(real_sgd / "mined_ksts")
    grounded = dataclasses.replace(task, decode_prompts="turn_slot", decode_kst_table=mined)
    check_gold_is_perfect(grounded, limit=1000)


def real_frames(real_sgd, split, dialogue_id):
    path = real_sgd / split / f"dialogues_{int(dialogue_id.split('_')[0]):03}.json"
    return user_frames(next(d for d in read_json(path, list[Dialogue]) if d.id == dialogue_id))


def test_real_turns_that_other_trackers_got_wrong(real_sgd):
    frames = [frame for frame in real_frames(real_sgd, "dev", "8_00001") if frame.turn == 12]
    assert {frame.service for frame in frames} == {"RentalCars_1", "Buses_1"}
    assert frames[0].state != frames[1].state
    (frame,) = [frame for frame in real_frames(real_sgd, "train", "32_00011") if frame.turn == 12]
    assert list(frame.state.slot_values) == ["account_type"]


class InOrder(random.Random):
    def random(self):
        return 0.0


def as_the_row_orders_it(service, row):
    slots = {slot.name: slot for slot in service.slots}
    for name, labels in json.loads(row["cat_values_mapping"]).items():
        values = tuple(sorted(slots[name].possible_values, key=labels.__getitem__))
        slots[name] = msgspec.structs.replace(slots[name], possible_values=values)
    intents = {intent.name: intent for intent in service.intents}
    return Service(
        service.name,
        tuple(slots[name] for name in json.loads(row["slot_mapping"]).values()),
        tuple(intents[name] for name in json.loads(row["intent_mapping"]).values()),
    )


def test_the_references_rows(golden, real_sgd):
    corpus, d3st = open_corpus(real_sgd), get_format("d3st")
    lines = (golden / "sgd" / "reference_rows.jsonl").read_text().splitlines()
    assert len(lines) == 30
    for row in map(json.loads, lines):
        frames = real_frames(real_sgd, row["split"], row["dialogue_id"])
        (frame,) = [
            f for f in frames if (str(f.turn), f.service) == (row["turn_idx"], row["turn_domain"])
        ]
        service = as_the_row_orders_it(corpus.services(row["split"])[frame.service], row)
        prompt = d3st.prompt(service, Ksts(), InOrder())
        assert " ".join([prompt.text, *frame.context]) == " ".join(row["model_input"].split())
        assert d3st.target(frame.state, prompt.legend) == " ".join(row["state"].split())
