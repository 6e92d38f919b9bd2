import dataclasses
import json
import shutil

import pytest

from d3st_jax.data.examples import decoding_examples, training_examples
from d3st_jax.data.task_table import get_task
from d3st_jax.dialogue.records import MAIN_DOMAINS
from d3st_jax.errors import InputError
from d3st_jax.prompts import get_format

ALL = {*MAIN_DOMAINS, "bus", "hospital"}


@pytest.fixture
def task(tiny_multiwoz):
    def make(prompts="d3st", **settings):
        folder = str(tiny_multiwoz / "MULTIWOZ2.4")
        return dataclasses.replace(get_task(f"multiwoz_{prompts}"), data_dir=folder, **settings)

    return make


def domains_of(slots):
    return {slot.partition("-")[0] for slot in slots}


def labels(example):
    return get_format("d3st").parse(example.targets, example.legend).state.slot_values


def find(examples, dialogue_id, turn):
    (example,) = [e for e in examples if (e.dialogue_id, e.turn) == (dialogue_id, turn)]
    return example


def test_an_example_ends_with_its_user_turn_and_holds_the_state_after_it(task):
    example = find(decoding_examples(task(), "test"), "sng9201", 2)
    assert example.inputs.endswith(
        " [user] hi there. [system] hi, what do you need? [user] a guest house, cheap or moderate."
    )
    assert labels(example) == {
        "hotel-pricerange": ("cheap", "moderate"),
        "hotel-type": ("guesthouse",),
    }
    assert example.targets.endswith(" [intents] [req_slots]")
    assert domains_of(example.legend.slots) == ALL
    assert example.recipe == {"corpus": "multiwoz"}


def test_dontcare_is_a_value(task):
    assert labels(find(decoding_examples(task(), "test"), "sng9201", 4))["hotel-area"] == (
        "dontcare",
    )


def test_the_prefix_and_the_second_description(task):
    assert "=hotel-sort of lodging " in decoding_examples(task(), "test").get(0).prompt
    bare = decoding_examples(task(domain_prefix=False), "test").get(0)
    assert "=sort of lodging " in bare.prompt and "hotel-" not in bare.prompt
    assert bare.recipe["domain_prefix"] == "off"
    second = decoding_examples(task(), "test", variant="second").get(0)
    assert "sort of lodging" not in second.prompt
    assert (second.legend, second.variant) == (bare.legend, "second")


@pytest.mark.parametrize("prefix", [True, False])
def test_active_prompts_describe_the_gold_domains_and_say_so(task, prefix):
    examples = decoding_examples(task(active_domains_only=True, domain_prefix=prefix), "test")
    for example, whole in zip(examples, decoding_examples(task(), "test"), strict=True):
        assert labels(example) == labels(whole)
        assert domains_of(example.legend.slots) == domains_of(labels(whole))
        assert "reveals" in example.recipe["domains"]
    assert find(examples, "sng9201", 0).inputs == "[user] hi there."


@pytest.mark.parametrize("domain", MAIN_DOMAINS)
@pytest.mark.parametrize("strategy", ["seen", "all"])
@pytest.mark.parametrize("prompts", ["kst_random_concat", "turn_slot"])
def test_nothing_of_a_left_out_domain_reaches_training(task, domain, strategy, prompts):
    settings = task(prompts, left_out_domain=domain, domains=strategy)
    examples = training_examples(settings)
    blocked = {domain, "hospital"}
    whole = training_examples(task())
    assert {(e.dialogue_id, e.turn) for e in examples} == {
        (e.dialogue_id, e.turn) for e in whole if not domains_of(labels(e)) & blocked
    }
    for example in (*examples, *decoding_examples(settings, "dev", validation=True)):
        assert domains_of(example.legend.slots) == (ALL if strategy == "all" else ALL - blocked)
        assert not domains_of(labels(example)) & blocked
    mined = training_examples(task("kst_random")).writer.ksts["multiwoz"].slots
    banned = {kst for slot, ksts in mined.items() if slot.startswith(domain) for kst in ksts}
    for used in (
        examples,
        decoding_examples(dataclasses.replace(settings, decode_prompts="turn"), "test"),
    ):
        ksts = used.writer.ksts["multiwoz"].slots
        assert banned and any(ksts.values())
        assert not domains_of(ksts) & blocked
        assert not banned & {kst for each in ksts.values() for kst in each}


def test_no_kst_comes_from_a_turn_that_has_the_left_out_domain(task):
    def ksts(domain):
        settings = task("kst_random", left_out_domain=domain)
        return training_examples(settings).writer.ksts["multiwoz"].slots

    # The one request for this slot is in a dialogue that has already found an attraction.
    assert "restaurant-pricerange" in ksts("taxi")
    assert "restaurant-pricerange" not in ksts("attraction")


def test_a_table_cannot_bring_the_left_out_domain_in(task, tmp_path):
    path = tmp_path / "table.json"
    slots = {"multiwoz": {"hotel-area": ["where to sleep"], "taxi-leaveat": ["when to ride"]}}
    path.write_text(json.dumps({"slots": slots}))
    settings = task("turn", left_out_domain="hotel", domains="all", kst_table=str(path))
    prompt = training_examples(settings).get(0).prompt
    assert "when to ride" in prompt and "where to sleep" not in prompt
    path.write_text(
        json.dumps({"slots": slots, "source": {"corpus": "multiwoz", "split": "train"}})
    )
    with pytest.raises(InputError, match="--left_out_domain hotel"):
        training_examples(settings)


@pytest.mark.parametrize(
    ("strategy", "described"),
    [("unseen", {"train"}), ("all", ALL), ("seen", ALL - {"train", "hospital"})],
)
def test_decoding_covers_the_turns_without_another_domain(task, strategy, described):
    examples = decoding_examples(task(left_out_domain="train", decode_domains=strategy), "test")
    assert [(e.dialogue_id, e.turn) for e in examples] == [
        ("sng9201", 0),
        ("sng9203", 0),
        ("sng9203", 2),
        ("mul9206", 0),
    ]
    for example in examples:
        assert domains_of(example.legend.slots) == described
        assert example.recipe["left_out_domain"] == "train"


def test_a_blocked_turn_stays_in_later_contexts(task, tiny_multiwoz, tmp_path):
    shutil.copytree(tiny_multiwoz, tmp_path / "woz")
    path = tmp_path / "woz" / "MULTIWOZ2.4" / "data.json"
    data = json.loads(path.read_text())
    log = data["MUL9206.json"]["log"]
    log[5]["metadata"] = log[1]["metadata"]  # The hotel leaves the state again.
    path.write_text(json.dumps(data))
    settings = dataclasses.replace(task(left_out_domain="train"), data_dir=str(path.parent))
    examples = [e for e in decoding_examples(settings, "test") if e.dialogue_id == "mul9206"]
    assert [(e.turn, len(e.context)) for e in examples] == [(0, 1), (4, 5)]


def test_a_dialogue_without_acts_gives_examples(task):
    assert labels(find(training_examples(task("kst_random")), "sng9016", 0))


def test_the_real_test_split(real_multiwoz):
    task = dataclasses.replace(
        get_task("multiwoz_d3st"), data_dir=str(real_multiwoz / "MULTIWOZ2.4")
    )
    examples = decoding_examples(task, "test")
    assert len(examples) == len({example.id for example in examples}) == 7368
    legend = examples.get(0).legend
    assert len(legend.slots) == 35
    schema = json.loads((real_multiwoz / "MultiWOZ_2.2" / "schema.json").read_text())
    assert set(legend.options) == set(legend.slots) & {
        slot["name"].replace("-book", "-")
        for service in schema
        for slot in service["slots"]
        if slot["is_categorical"] and not "".join(slot["possible_values"]).isdigit()
    }
