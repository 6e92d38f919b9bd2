"""T5DST's and Show-Don't-Tell's formats, and where demonstrations come from."""

import dataclasses
import json
import random

import msgspec
import pytest

from d3st_jax.data.examples import decoding_examples
from d3st_jax.data.task_table import Task
from d3st_jax.data.writer import ExampleWriter, UserFrame
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.records import Service, Slot, State, Turn
from d3st_jax.errors import InputError
from d3st_jax.prompts import get_format
from d3st_jax.prompts.format import Demonstration, Ksts
from d3st_jax.prompts.text import format_turn
from d3st_jax.scoring.score import score_rows
from tests.scoring.helpers import gold_rows

FORMATS = ["t5dst", "t5dst_domain", "sdt_seq", "sdt_ind"]
SUBTITLES = Slot("subtitle_language", "Subtitles", True, ("None", "English"))
MEDIA = Service("Media_2", (SUBTITLES, Slot("title", "Film")), description="Rent films")
SHOWN = Demonstration(
    (Turn("USER", "Play Heat with English subtitles"),),
    {"title": "Heat", "subtitle_language": "English"},
)


def written(name, **slot_values):
    writer = ExampleWriter(
        services={"Media_2": MEDIA}, prompts=name, ksts={"Media_2": Ksts(demonstrations=[SHOWN])}
    )
    state = State(slot_values={slot: (value,) for slot, value in slot_values.items()})
    frame = UserFrame(dialogue_id="1", turn=0, service="Media_2", context=("[user] hi",))
    frames = writer.asked([msgspec.structs.replace(frame, state=state)])
    return [(e.inputs, e.targets) for e in map(writer.for_decoding, frames)]


def test_the_published_forms():
    assert written("t5dst", subtitle_language="None") == [
        ("[user] hi [slot] subtitles a) english b) none", "b"),
        ("[user] hi [slot] film", "none"),
    ]
    start = "[user] hi [domain] media_2 rent films [slot]"
    assert written("t5dst_domain", subtitle_language="None") == [
        (f'{start} subtitle language subtitles [PVs] english, "none"', '"none"'),
        (f"{start} title film", "none"),
    ]
    start, end = "[example] [user] play heat with english subtitles [slots]", "[context] [user] hi"
    subtitles = "subtitle_language=a of possible values a) english b) none"
    assert written("sdt_seq", title="Up") == [
        (f"{start} {subtitles} title=heat {end}", "[state] subtitle_language=none title=up")
    ]
    assert written("sdt_ind", title="dontcare") == [
        (f"{start} {subtitles} {end}", "[state] subtitle_language=none"),
        (f"{start} title=heat {end}", "[state] title=dontcare"),
    ]


@pytest.mark.parametrize("name", [*FORMATS, "trade"])
@pytest.mark.parametrize(
    "value", ["none", '"none"', "dontcare", "a", "ginza | sushi", "6:30 pm", "x title=y"]
)
def test_a_value_is_never_taken_for_syntax(name, value):
    prompt_format = get_format(name)
    service = Service("S", (Slot("title", "Film"),))
    legend = prompt_format.prompt(service, Ksts(), random.Random(0)).legend
    target = prompt_format.target(State(slot_values={"title": (value,)}), legend)
    parsed = prompt_format.parse(target, legend)
    assert parsed.faults == ()
    spaced = value if name.startswith("t5dst") else value.replace("title=", "title =")
    assert parsed.state.slot_values == {"title": (spaced,)}


@pytest.mark.parametrize("name", [*FORMATS, "trade"])
def test_no_output_is_fatal(name):
    rng, prompt_format = random.Random(0), get_format(name)
    pieces = ["[state]", "title", "subtitle_language", "=", " ", "a", "z", '"', "none", "</s>"]
    legend = prompt_format.prompt(MEDIA, Ksts(), rng).legend
    outputs = ["".join(rng.choices(pieces, k=rng.randrange(9))) for _ in range(500)]
    parsed = [prompt_format.parse(output, legend) for output in outputs]
    assert all(each.state.slot_values.keys() <= set(legend.slots) for each in parsed)
    assert any(each.faults for each in parsed)


@pytest.mark.parametrize("name", FORMATS)
def test_gold_targets_are_perfect_on_real_dev(real_sgd, flan_t5_small, name):
    from d3st_jax.families.t5.store import open_vocabulary

    corpus = open_corpus(real_sgd)
    rows = gold_rows(corpus, "dev", prompts=name)
    vocabulary = open_vocabulary(flan_t5_small)
    through = {t: vocabulary.decode(vocabulary.encode(t)) for t in {row.targets for row in rows}}
    rows = [msgspec.structs.replace(row, prediction=through[row.targets]) for row in rows]
    scores = score_rows(corpus, "dev", rows)
    assert scores.joint_goal_accuracy == scores.to_json()["coverage"]["share"] == 1
    assert any(("None",) in frame.predicted.slot_values.values() for frame in scores.frames)


@pytest.mark.parametrize("name", FORMATS)
def test_what_is_not_predicted_is_not_scored(tiny_sgd, name):
    corpus = open_corpus(tiny_sgd)
    document = json.dumps(score_rows(corpus, "test", gold_rows(corpus, prompts=name)).to_json())
    assert "joint_goal_accuracy" in document
    assert "intent" not in document and "requested" not in document


@pytest.mark.parametrize("name", FORMATS)
def test_multiwoz_scores_as_with_d3st(tiny_multiwoz, name):
    corpus = open_corpus(tiny_multiwoz, "multiwoz")
    ours, theirs = (
        score_rows(corpus, "test", gold_rows(corpus, prompts=p)) for p in (name, "d3st")
    )
    assert ours.joint_goal_accuracy == theirs.joint_goal_accuracy > 0.9


def test_a_frame_that_lacks_a_slots_row_is_refused(tiny_sgd):
    corpus = open_corpus(tiny_sgd)
    with pytest.raises(InputError, match="Only 3 of the 4 slots"):
        score_rows(corpus, "test", gold_rows(corpus, prompts="t5dst")[1:])


@pytest.fixture
def task(tiny_sgd):
    return Task(name="sdt", corpus="sgd", data_dir=str(tiny_sgd), prompts="sdt_seq")


def test_demonstrations_come_from_training_or_else_the_schema(task):
    examples = decoding_examples(task, "test")
    trained = {format_turn(t) for d in examples.corpus.split("train").dialogues for t in d.turns}
    for service, ksts in examples.writer.ksts.items():
        assert {format_turn(t) for each in ksts.demonstrations for t in each.turns} <= trained
        assert bool(ksts.demonstrations) == (service != "Kayaks_1")
    for example in examples:
        assert "=none" not in example.prompt
        assert example.prompt.count("=") == len(example.legend.slots)
        assert "the train split; built from the schema for 1 " in example.recipe["demonstrations"]
    with pytest.raises(InputError, match="the one being decoded"):
        decoding_examples(task, "train")


def with_file(task, tmp_path, turns, slot_values, service="Kayaks_1"):
    turns = [{"speaker": "user", "utterance": text} for text in turns]
    path = tmp_path / "shown.json"
    document = {"services": {service: [{"turns": turns, "slot_values": slot_values}]}}
    path.write_text(json.dumps(document), encoding="utf-8-sig")
    return dataclasses.replace(task, demonstrations=str(path))


@pytest.mark.parametrize("variant", [None, "v3"])
def test_a_file_gives_an_unseen_service_its_demonstration(task, tmp_path, variant):
    task = with_file(task, tmp_path, ["Paddling on Tahoe"], {"lake": "Tahoe"})
    examples = decoding_examples(task, "test", variant=variant)
    example = next(e for e in examples if e.service.startswith("Kayaks"))
    lake = examples.writer.services[example.service].slots[0].name
    assert "[example] [user] paddling on tahoe" in example.prompt
    assert f" {lake}=tahoe " in example.prompt
    assert example.recipe["demonstrations"].startswith("file shown.json #")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["hi"], {}, "Kayak_1"), "Did you mean 'Kayaks_1'"),
        ((["hi"], {"lakes": "x"}), "Kayaks_1, demonstration 1: Unknown slot 'lakes'"),
        ((["hi"], {"guided": "maybe"}), "Unknown value of guided"),
        (([], {}), "no turns"),
    ],
)
def test_a_mistake_in_the_file_is_named(task, tmp_path, arguments, message):
    with pytest.raises(InputError, match=f"shown.json.*{message}"):
        decoding_examples(with_file(task, tmp_path, *arguments), "test")


def test_a_file_may_not_quote_the_scored_split(task, tmp_path):
    turns = [turn.utterance for turn in task.open_corpus().split("test").dialogues[2].turns[:2]]
    task = with_file(task, tmp_path, turns, {})
    assert decoding_examples(task, "dev")
    with pytest.raises(InputError, match="quotes dialogue 1_00002 of the test split"):
        decoding_examples(task, "test")
