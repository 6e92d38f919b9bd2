"""Tokens, spans and the search for values."""

import numpy as np
import pytest

from d3st_jax.data.vocabulary import EOS_ID, Vocabulary
from d3st_jax.dialogue.records import SYSTEM, USER, Turn
from d3st_jax.families.pointer.text import LONGEST_EXCHANGE, Finder, Tokenizer, joined, span_text
from d3st_jax.families.t5.store import open_vocabulary
from tests.families.pointer import random_world as world


@pytest.fixture(params=["tiny", "t5"])
def tokenizer(request, tiny_vocabulary):
    if request.param == "tiny":
        return Tokenizer(Vocabulary.read(tiny_vocabulary), lower_case=True)
    return Tokenizer(open_vocabulary(request.getfixturevalue("flan_t5_small")))


def found(tokenizer, value, *said):
    turns = [Turn(SYSTEM if n % 2 else USER, text) for n, text in enumerate(said)]
    tokens = joined(list(tokenizer.exchanges(turns)))
    return [span_text(tokens, span, turns) for span in Finder(tokens, turns).spans(value)]


@pytest.mark.parametrize(
    ("value", "said", "expected"),
    [
        ("4", "A table for 4.", ["4"]),
        ("4", "Seats 14 and 4b", []),
        ("$120", "Send (just) $120, please", ["$120"]),
        ("12", "Seats (12)", ["12"]),
        ("guesthouse", "A  Guest House or guest-house", ["Guest House", "guest-house"]),
        ("Łódź", "İ mean Łódź!", ["Łódź"]),
        ("東京", "To 東京 please", ["東京"]),
        ("cafe\u0301", "the cafe\u0301 there", ["cafe\u0301"]),
        ("?", "What?", []),
    ],
)
def test_a_value_is_found_as_whole_words_with_all_of_its_characters(
    tokenizer, value, said, expected
):
    assert found(tokenizer, value, said) == expected


def test_a_value_is_not_found_across_two_turns(tokenizer):
    assert found(tokenizer, "new york", "to new", "york?", "new york") == ["new york"]


@pytest.mark.parametrize("seed", range(3))
def test_exchanges_hold_every_token_once_however_the_turns_arrive(tokenizer, seed):
    turns = [*world.turns(seed), Turn(SYSTEM, "no " * 300), Turn(USER, "x" * 400)]
    exchanges = list(tokenizer.exchanges(turns))
    assert all(len(each) <= LONGEST_EXCHANGE and each["id"][-1] == EOS_ID for each in exchanges)
    spoken = [tokenizer.turn(t, n) for n, t in enumerate(turns) if t.utterance.strip()]
    assert np.array_equal(joined([each[:-1] for each in exchanges])["id"], joined(spoken)["id"])

    cut = 1 + next(n for n, t in enumerate(turns) if t.speaker == USER and t.utterance)
    early = list(tokenizer.exchanges(turns[:cut]))
    late = list(tokenizer.exchanges(turns, cut, early[-1][-1]))
    assert np.array_equal(joined(early + late), joined(exchanges))
