"""How guesses become states, and probabilities confidences."""

import numpy as np
import pytest

from d3st_jax.dialogue.records import USER, State, Turn
from d3st_jax.families.pointer.calibration import Calibration, Scaling
from d3st_jax.families.pointer.guesses import Guess, Seen, _balanced, _with_span
from d3st_jax.families.pointer.items import Item, Phrase, Role
from d3st_jax.families.pointer.text import Finder
from d3st_jax.families.pointer.updates import addressed, updated
from d3st_jax.families.states import ServiceState
from tests.families.pointer import random_world as world

CITY = Item(Role.TEXT, "city", Phrase("city"))
BOOK = Item(Role.INTENT, "Book", Phrase("book"))


def city(value, change, turn=0, yes=-9.0):
    span = (0, len(value)) if value else None
    return Guess(CITY, yes, 1.0, change, value, 0.9 if value else 0.0, turn, span)


def after(*turns):
    state = ServiceState()
    for parts in turns:
        state = updated(state, parts, Calibration())
    return state


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (city("Oban", 5, turn=2), ("Oban", 2)),
        (city("Oban", -5, turn=2), ("Perth", 0)),
        (city("PERTH", 5, turn=2), ("Perth", 0)),
        (city("Per-th", 5, turn=2), ("Per-th", 2)),
        (city(None, -5), ("Perth", 0)),
        (city(None, 5), None),
    ],
)
def test_a_held_value_is_replaced_or_emptied_only_by_a_change(second, expected):
    state = after([[city("Perth", -5)]], [[second]])
    found = (state.slot_values["city"], state.evidence["city"].turn) if state.evidence else None
    assert found == expected


def test_a_long_turn_keeps_what_any_of_its_parts_said_and_the_next_turn_does_not():
    early = [city("Perth", 5, yes=5), Guess(BOOK, 5, 1.0)]
    late = [city(None, -5), Guess(BOOK, -5, 1.0)]
    state = after([early, late])
    assert (state.active_intent, state.requested_slots) == ("Book", ("city",))
    state = after([early], [late])
    assert (state.active_intent, state.requested_slots) == ("NONE", ())
    assert state.slot_values == {"city": "Perth"}


@pytest.mark.parametrize(
    ("logits", "expected"),
    [
        ({"a": 3, "b": 2, "c": -3}, ["a", "b"]),
        ({"a": -9, "b": -2}, ["b"]),
        ({"a": 3, "b": 0.5}, ["a"]),
        ({"a": -4, "b": -5}, []),
        ({"a": -20, "b": -30}, []),
    ],
)
def test_a_turn_is_about_its_likeliest_service_and_any_other_likely_one(logits, expected):
    assert addressed(logits) == expected


def test_a_value_that_was_said_twice_has_the_probability_of_both_spans(tiny_vocabulary):
    turns = [Turn(USER, "City or hotel or city")]
    (tokens,) = world.embedding(tiny_vocabulary).tokenizer.exchanges(turns)
    finder = Finder(tokens, turns)
    firsts, lasts = np.array([*finder.spans("hotel"), *sorted(finder.spans("city"))]).T
    chances = np.zeros((3, 24))
    chances[range(3), lasts - firsts] = 0.4, 0.35, 0.25
    found = _with_span(Guess(CITY, 0, 1), firsts, chances, Seen(turns, tokens, None, 99, 2))
    assert (found.value, found.span, found.probability) == ("City", (0, 4), pytest.approx(0.6))


@pytest.mark.parametrize(
    ("text", "pointed", "expected"),
    [
        ("ring (020) 7946", "020) 7946", "(020) 7946"),
        ("open plan (old).", "plan (old", "plan (old)"),
        ("the city (Perth) is", "Perth", "Perth"),
        ("a) hotel (", "a) hotel", "a) hotel"),
    ],
)
def test_a_value_takes_the_partner_of_a_bracket_in_it(text, pointed, expected):
    begin, end = _balanced(text, text.index(pointed), text.index(pointed) + len(pointed))
    assert text[begin:end] == expected


@pytest.mark.parametrize(("values", "intents"), [(0.9, 0.3), (0.3, 0.9)])
def test_calibration_gives_values_and_intents_each_their_own_share_right(values, intents):
    state = after([[city("Perth", 5), Guess(BOOK, 2, 1.0)]])
    gold = [
        State("Book" if n < intents else "Find", (), {"city": ("perth" if n < values else "Ayr",)})
        for n in np.arange(1000) / 1000
    ]
    fitted = Calibration.fit((state, each) for each in gold)
    found = updated(ServiceState(), [[city("Perth", 5), Guess(BOOK, 2, 1.0)]], fitted)
    confidences = found.evidence["city"].confidence, found.intent_confidence
    assert confidences == pytest.approx((values, intents), abs=0.02)


def test_a_fit_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(1, 2, 5000)
    right = rng.random(5000) < 1 / (1 + np.exp(-logits))
    claimed = 1 / (1 + np.exp(-(2 * logits + 1)))
    scaling = Scaling.fit(list(zip(claimed, right, strict=True)))
    assert (scaling.slope, scaling.shift) == pytest.approx((0.5, -0.5), abs=0.1)


@pytest.mark.parametrize("answers", [[], [(1.0, True)] * 3, [(0.9, False), (0.1, True)] * 50])
def test_a_fit_to_few_or_perverse_answers_keeps_the_order(answers):
    scaling = Scaling.fit(answers)
    assert 0 < scaling(0.2) < scaling(0.8) < 1
