import json
import shutil

import pytest

from d3st_jax.data.examples import decoding_examples, training_examples
from d3st_jax.data.task_table import Task
from d3st_jax.errors import InputError
from tests.prompts.builders import write_mined_schemas

SECRET = "which waters tempt you"


@pytest.fixture
def folder(tiny_sgd, tmp_path):
    """The tiny corpus, with a KST in its test split that no other split has."""
    shutil.copytree(tiny_sgd, tmp_path / "sgd")
    path = tmp_path / "sgd" / "test" / "dialogues_001.json"
    frame = {"service": "Kayaks_1", "actions": [{"act": "REQUEST", "slot": "lake"}]}
    turn = {"speaker": "SYSTEM", "utterance": SECRET, "frames": [frame]}
    path.write_text(
        json.dumps([*json.loads(path.read_text()), {"dialogue_id": "x", "turns": [turn]}])
    )
    return tmp_path / "sgd"


@pytest.fixture
def task(folder):
    return lambda **settings: Task(name="tiny", corpus="sgd", data_dir=str(folder), **settings)


def write_table(tmp_path, phrase=SECRET, **fields):
    slots = {"Kayaks_1": {"lake": [phrase]}, "Ferries_1": {"deck": [phrase]}}
    (tmp_path / "table.json").write_text(json.dumps({"slots": slots, **fields}))
    return str(tmp_path / "table.json")


def prompts_of(examples):
    return " ".join(example.prompt for example in examples)


@pytest.mark.parametrize("prompts", ["kst_random", "random_turn", "turn", "turn_slot"])
def test_the_scored_split_is_quoted_only_when_asked_for(task, prompts):
    examples = decoding_examples(task(decode_prompts=prompts), "test")
    assert SECRET not in prompts_of(examples)
    assert "what is the fee" in prompts_of(examples)
    assert examples.get(0).recipe["ksts"].endswith("train split")
    asked = decoding_examples(task(decode_prompts=prompts, ksts_from_scored_split=True), "test")
    assert asked.writer.ksts["Kayaks_1"].slots["lake"].count(SECRET) == 1
    assert asked.get(0).recipe["ksts"].endswith("test split (quotes the scored split)")


def test_training_never_mines_another_split(task):
    settings = task(prompts="kst_random", ksts_from_scored_split=True)
    assert SECRET not in prompts_of(training_examples(settings, "test"))


def test_decoding_the_training_split_with_its_own_ksts_needs_asking(task):
    with pytest.raises(InputError, match="ksts_from_scored_split"):
        decoding_examples(task(prompts="turn"), "train")


@pytest.mark.parametrize("split", ["test", "TEST"])
def test_a_table_from_the_scored_split_needs_asking(task, tmp_path, split):
    table = write_table(tmp_path, source={"corpus": "sgd", "split": split})
    settings = {"prompts": "turn", "kst_table": table, "decode_kst_table": table}
    for make, on in ((decoding_examples, "test"), (training_examples, "train")):
        with pytest.raises(InputError, match="quotes the test split"):
            make(task(**settings), on)
    assert "quotes" not in decoding_examples(task(**settings), "dev").get(0).recipe["ksts"]
    asked = decoding_examples(task(**settings, ksts_from_scored_split=True), "test")
    assert SECRET in prompts_of(asked)
    assert asked.get(0).recipe["ksts"].endswith("from the test split (quotes the scored split)")


@pytest.mark.parametrize("variant", [None, "v1", "v5"])
def test_naming_the_mined_schemas_is_asking(task, folder, variant):
    mined = str(write_mined_schemas(folder, folder / "mined_ksts"))
    examples = decoding_examples(
        task(prompts="turn", decode_kst_table=mined), "test", variant=variant
    )
    for example in examples:
        service = examples.corpus.services("test", variant)[example.service]
        first = example.prompt.partition(" 1=")[0]
        assert f"mined {[s.name for s in service.slots].index(example.legend.slots[0])} v" in first
        assert "quotes the scored split" in example.recipe["ksts"]


def test_a_table_replaces_the_corpus_and_is_named_by_its_content(task, tmp_path):
    recipes = set()
    for phrase in ("one wording", "another wording"):
        examples = training_examples(
            task(prompts="kst_random", kst_table=write_table(tmp_path, phrase))
        )
        assert phrase in prompts_of(examples)
        assert "which port" not in prompts_of(examples)
        recipes.add(examples.get(0).recipe["ksts"])
    assert len(recipes) == 2
    assert all(recipe.endswith("from an unrecorded source") for recipe in recipes)


def test_without_a_training_split_a_table_is_needed(task, folder, tmp_path):
    shutil.rmtree(folder / "train")
    with pytest.raises(InputError, match=r"mined from the train split, which .* lacks"):
        decoding_examples(task(prompts="turn"), "test")
    settings = task(prompts="turn", decode_kst_table=write_table(tmp_path))
    assert SECRET in prompts_of(decoding_examples(settings, "test"))
