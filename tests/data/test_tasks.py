import dataclasses

import pytest

from d3st_jax.data.examples import decoding_examples
from d3st_jax.data.task_table import Task, get_task, get_tasks, task_names
from d3st_jax.errors import InputError
from d3st_jax.prompts import D3stFormat, format_names, register_format
from d3st_jax.prompts import format as registry


def test_every_name_gives_tasks():
    assert len(task_names()) == 8 * len(format_names())
    for name in task_names():
        assert name.startswith("sgd_multiwoz_") or get_task(name).name == name
    assert get_tasks("sgd_multiwoz_turn") == (get_task("sgd_turn"), get_task("multiwoz_turn"))
    task = get_task("multiwoz_kst_random_without_taxi")
    assert (task.corpus, task.prompts, task.left_out_domain) == ("multiwoz", "kst_random", "taxi")


def test_wrong_names_are_explained():
    with pytest.raises(InputError, match="Did you mean 'sgd_kst_random'"):
        get_task("sgd_kstrandom")
    with pytest.raises(InputError, match=r"mixture\. Choose sgd_d3st or multiwoz_d3st"):
        get_task("sgd_multiwoz_d3st")


@pytest.mark.parametrize(
    ("trained", "decoded"),
    [
        ("kst_random", "d3st"),
        ("kst_random_concat", "d3st"),
        ("kst_da", "d3st"),
        ("random_turn", "turn"),
        ("random_turn_slot", "turn_slot"),
        ("turn", "turn"),
        ("turn_slot", "turn_slot"),
    ],
)
def test_formats_are_tested_and_validated_as_in_the_report(trained, decoded):
    task = get_task(f"sgd_{trained}")
    assert (task.decoding_format, task.validation_format) == (decoded, "d3st")


def test_a_format_with_its_own_targets_is_never_decoded_as_d3st(monkeypatch):
    monkeypatch.setattr(registry, "_FORMATS", dict(registry._FORMATS))

    @register_format
    class Shouting(D3stFormat):
        name = "shouting"

        def target(self, state, legend):
            return super().target(state, legend).upper()

    task = get_task("sgd_shouting")
    assert task.decoding_format == task.validation_format == "shouting"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompts": "D3ST"}, "Did you mean 'd3st'"),
        ({"corpus": "woz"}, "Unknown corpus"),
        ({"decode_prompts": "kst_random_concat"}, "training only"),
        ({"decode_prompts": "kst_da"}, "training only"),
        ({"kst_table": "t.json"}, "would go unused"),
        ({"prompts": "kst_random", "decode_kst_table": "t.json"}, "would go unused"),
        ({"kst_extraction": "last"}, "Unknown KST extraction rule"),
        ({"seed": "1"}, "whole number"),
        ({"redraw": "False"}, "redraw must be True or False"),
        ({"left_out_domain": "hotels"}, "Did you mean 'hotel'"),
        ({"corpus": "sgd", "left_out_domain": "hotel"}, "Only MultiWOZ"),
        ({"domains": "unseen"}, "no labels in training"),
        ({"decode_domains": "C"}, "all, seen, unseen"),
    ],
)
def test_settings_are_checked(settings, message):
    with pytest.raises(InputError, match=message):
        dataclasses.replace(get_task("multiwoz_d3st"), **settings)


def test_the_folder_defaults_to_the_environments(monkeypatch, tiny_sgd):
    task = Task(name="mine", corpus="sgd")
    monkeypatch.delenv("D3ST_DATA_DIR", raising=False)
    with pytest.raises(InputError, match="D3ST_DATA_DIR"):
        decoding_examples(task, "test")
    monkeypatch.setenv("D3ST_DATA_DIR", str(tiny_sgd))
    assert decoding_examples(task, "test").corpus.path == tiny_sgd
