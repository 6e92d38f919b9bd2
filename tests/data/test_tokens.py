import msgspec
import pytest

from d3st_jax.data.examples import decoding_examples
from d3st_jax.data.task_table import Task
from d3st_jax.data.tokens import Lengths, Tokenizer
from d3st_jax.data.vocabulary import EOS_ID, Vocabulary
from d3st_jax.errors import InputError
from d3st_jax.families.t5.store import open_vocabulary
from d3st_jax.prompts.text import MARKERS, escape
from d3st_jax.scoring.score import score_rows


@pytest.fixture(scope="module")
def vocabulary(tiny_vocabulary):
    return Vocabulary.read(tiny_vocabulary)


@pytest.fixture(scope="module")
def example(tiny_sgd):
    examples = decoding_examples(Task(name="t", corpus="sgd", data_dir=str(tiny_sgd)), "train")
    return max(examples, key=lambda example: len(example.context))


def test_each_marker_is_one_token_after_t5s_sentinels(flan_t5_small):
    vocabulary = open_vocabulary(flan_t5_small)
    assert vocabulary.encode(" ".join(MARKERS)) == list(range(32100, 32105))
    again = Vocabulary(vocabulary.proto)
    assert (again.proto, again.added_markers) == (vocabulary.proto, {})


@pytest.mark.parametrize("text", ["[states]", "a [system] b", "</s>", "［user］", "<extra_id_0>"])
def test_escaped_text_holds_no_special_token(flan_t5_small, text):
    tokens = open_vocabulary(flan_t5_small).encode(escape(text))
    assert all(EOS_ID < token < 32000 for token in tokens)


def test_ids_past_the_vocabulary_and_past_the_end_decode_to_nothing(vocabulary):
    tokens = vocabulary.encode("[states] 0=a")
    assert vocabulary.decode([*tokens, 32127, EOS_ID, *tokens]) == "[states] 0=a"


@pytest.mark.parametrize("content", [b"", b"not a model", None])
def test_a_bad_vocabulary_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "spiece.model").write_bytes(content)
    with pytest.raises(InputError, match=r"spiece\.model"):
        Vocabulary.read(tmp_path / "spiece.model")


def test_real_targets_and_inputs_survive_the_tokeniser(real_sgd, flan_t5_small):
    vocabulary = open_vocabulary(flan_t5_small)
    tokenizer = Tokenizer(vocabulary, Lengths(inputs=2048))
    examples = decoding_examples(Task(name="t", corpus="sgd", data_dir=str(real_sgd)), "test")
    rows = []
    for number, example in enumerate(examples):
        tokens = tokenizer.for_training(example)
        rows.append(example.row(vocabulary.decode(tokens.targets)))
        if number % 20 == 0:
            assert tokens.inputs == [*vocabulary.encode(example.inputs), EOS_ID]
    metrics = score_rows(examples.corpus, "test", rows).to_json()["metrics"]["#ALL_SERVICES"]
    assert len(rows) == 26802
    for name in ("joint_goal_accuracy", "active_intent_accuracy", "requested_slots_f1"):
        assert metrics[name] == 1.0


def test_an_overlong_input_loses_whole_turns_from_the_oldest(vocabulary, example):
    for kept in range(1, len(example.context) + 1):
        expected = [
            *vocabulary.encode(" ".join((example.prompt, *example.context[-kept:]))),
            EOS_ID,
        ]
        for spare in (0, 1):
            tokenizer = Tokenizer(vocabulary, Lengths(inputs=len(expected) + spare))
            for tokens in (tokenizer.for_training(example), tokenizer.for_decoding(example)):
                assert tokens.inputs == expected
                assert tokens.shortened == (kept < len(example.context))


def test_dropping_is_for_training_only(vocabulary, example):
    lengths = Lengths(inputs=len(vocabulary.encode(example.inputs)))
    tokenizer = Tokenizer(vocabulary, lengths, drop_overlong=True)
    assert tokenizer.for_training(example) is None
    assert tokenizer.for_decoding(example).shortened


def test_a_target_is_never_cut(vocabulary, example):
    assert Tokenizer(vocabulary, Lengths(targets=4)).for_training(example) is None


def test_a_huge_newest_turn_keeps_its_speaker_and_last_words(vocabulary, example):
    huge = msgspec.structs.replace(example, context=("[user] " + "a " * 5000 + "ferry",))
    tokens = Tokenizer(vocabulary, Lengths(inputs=128)).for_decoding(huge)
    text = vocabulary.decode(tokens.inputs)
    assert len(tokens.inputs) == 128
    assert text.startswith(f"{example.prompt} [user]")
    assert text.endswith("a ferry")


def test_a_schema_that_leaves_no_room_is_refused_with_its_size(vocabulary, example):
    size = len(vocabulary.encode(example.prompt))
    with pytest.raises(InputError, match=rf"takes {size} tokens.* only {size},"):
        Tokenizer(vocabulary, Lengths(inputs=size)).for_decoding(example)
