import random

import pytest

from d3st_jax.data.vocabulary import UNKNOWN
from d3st_jax.dialogue.records import SYSTEM, USER, Turn
from d3st_jax.families.t5.copying import Copy, CopyFinder
from d3st_jax.families.t5.store import open_vocabulary
from d3st_jax.prompts.text import format_phrase


@pytest.fixture(params=["tiny", "t5"])
def any_vocabulary(request, vocabulary):
    if request.param == "tiny":
        return vocabulary
    return open_vocabulary(request.getfixturevalue("flan_t5_small"))


@pytest.mark.parametrize(
    ("utterance", "decoded", "written"),
    [
        ("To Győri, please", "gy⁇ri", "Győri"),
        ("To Győri, please", "gyri", "Győri"),
        ("To (Győri Road)!", "gyori road", "Győri Road"),
        ("To Gyo\u030bri", "gy⁇ri", "Gyo\u030bri"),
        ("To NEW   York.", "new york", "NEW   York"),
        ("To Paris🙂", "paris", "Paris"),
        ("我去Paris吧", "paris", "Paris"),
        ("To 東京 🙂", "⁇", "東京"),
        ("To ＰＡＲＩＳ", "paris", "ＰＡＲＩＳ"),
        ("İİİ at 6:30 PM", "6:30 pm", "6:30 PM"),
        ("Ginza | Sushi (a+b)", "ginza | sushi", "Ginza | Sushi"),
        ("At Joe’s Cafe", "joe's cafe", "Joe’s Cafe"),
        ("Rated <5", "5", "<5"),
        ("Make it < $20", "$20", "< $20"),
        ("Pay ₹500", "500", "₹500"),
        ("Where x < y holds", "x y", "x < y"),
        ("Where a<5", "a5", "a<5"),
        ("To <Paris>", "paris", "Paris"),
        ("🙂 5 seats", "5", "5"),
        ("At 12", "2", None),
        ("To Győri", "ri", None),
        ("To Győri", "gary", None),
        ("To 東京", "to x", None),
        ("Anywhere", "", None),
    ],
)
def test_a_value_comes_back_as_written(any_vocabulary, utterance, decoded, written):
    copy = CopyFinder(any_vocabulary).find(decoded, [Turn(USER, utterance)])
    assert (copy and copy.text) == written


def test_the_users_newest_mention_wins_and_the_systems_serves_otherwise(vocabulary):
    turns = [Turn(USER, "leeds"), Turn(USER, "LEEDS, Leeds"), Turn(SYSTEM, "leeds or York?")]
    finder = CopyFinder(vocabulary)
    assert finder.find("leeds", turns) == Copy("Leeds", 1, (7, 12))
    assert finder.find("york", turns) == Copy("York", 2, (9, 13))


def test_any_words_survive_the_trip_through_the_vocabulary(any_vocabulary):
    rng, finder = random.Random(0), CopyFinder(any_vocabulary)
    for _ in range(300):
        words = [
            "".join(rng.choices("abcXYZ09őŁßñЖİéﬁ", k=rng.randint(1, 6))) + f"q{position}"
            for position in range(6)
        ]
        start = rng.randrange(6)
        utterance, value = " ".join(words), " ".join(words[start : start + rng.randint(1, 3)])
        decoded = any_vocabulary.decode(any_vocabulary.encode(format_phrase(value)))
        copy = finder.find(decoded, [Turn(USER, utterance)])
        assert copy.text == value == utterance[slice(*copy.span)]
        assert UNKNOWN not in copy.text
