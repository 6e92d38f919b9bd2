import dataclasses
import json
import shutil

import pytest

from d3st_jax.data.examples import decoding_examples, training_examples
from d3st_jax.data.idle import idle_frames
from d3st_jax.data.task_table import Task
from d3st_jax.data.tokens import Lengths
from d3st_jax.dialogue.records import SYSTEM, USER, Dialogue, Frame, State, Turn
from d3st_jax.errors import InputError
from d3st_jax.families.card import ModelCard

SERVICES = ("Buses_1", "Buses_2", "Cars_1", "Hotels_1")
TURNS = tuple(
    turn
    for service in ("Buses_1", "Cars_1")
    for turn in (Turn(USER, "a", (Frame(service, State("Go")),)), Turn(SYSTEM, "b"))
)


def drawn(share, seed=0):
    dialogues = [Dialogue(str(number), TURNS) for number in range(500)]
    return [f for d in dialogues for f in idle_frames(d, SERVICES, share=share, seed=seed)]


def test_idle_services_are_earlier_later_or_of_another_domain():
    assert {(frame.turn, frame.service) for frame in drawn(1)} == {
        (0, "Cars_1"),
        (0, "Hotels_1"),
        (2, "Buses_1"),
        (2, "Hotels_1"),
    }


def test_the_share_is_seeded():
    assert 250 < len(drawn(0.3)) < 350
    assert drawn(0.3) == drawn(0.3) != drawn(0.3, seed=1)
    assert (len(drawn(0)), len(drawn(1))) == (0, 1000)


def test_idle_examples_are_added_to_training_alone(tiny_sgd):
    plain = Task(name="tiny", corpus="sgd", data_dir=str(tiny_sgd))
    idle = dataclasses.replace(plain, idle_examples=1.0)
    before, after = ({e.id: e for e in training_examples(task)} for task in (plain, idle))
    assert before.items() <= after.items()
    assert {after[i].targets for i in after.keys() - before} == {"[states] [intents] [req_slots]"}
    assert list(decoding_examples(idle, "test")) == list(decoding_examples(plain, "test"))
    assert ModelCard.of("tiny", idle, Lengths()).idle_examples == 1


@pytest.mark.parametrize("share", [-0.1, 50, True, "half", float("nan")])
def test_the_share_is_checked(share):
    with pytest.raises(InputError, match="from 0 to 1"):
        Task(name="tiny", corpus="sgd", idle_examples=share)


def test_example_questions_replace_mined_ksts_in_training(tiny_sgd, tmp_path):
    shutil.copytree(tiny_sgd / "train", tmp_path / "train")
    schema = json.loads((tmp_path / "train/schema.json").read_text())
    for service in schema:
        service["slots"][0]["example_questions"] = ["Which one, then?"]
    (tmp_path / "train/schema.json").write_text(json.dumps(schema))
    task = Task(name="mine", corpus="sgd", data_dir=str(tmp_path), prompts="random_turn")
    examples = list(training_examples(task))
    assert {example.prompt.count("which one, then?") for example in examples} == {1}
    assert examples[0].recipe["example_questions"] == "from the schema"
