"""Fuzzy scores and normalisation. The expected values are the official tools'."""

import pytest

from d3st_jax.scoring.fuzzy import partial_score, token_sort_score
from d3st_jax.scoring.normalisation import normalise_slot, normalise_value


@pytest.mark.parametrize(
    ("gold", "predicted", "score"),
    [
        ("Loch Tay", "tay, loch!", 100),
        ("café", "caf", 100),
        ("?", "", 100),
        ("ely", "", 0),
        ("a_b", "a b", 67),
        ("abcdefgh", "axxxxxxx", 12),  # 12.5 rounds to even.
    ],
)
def test_token_sort_score(gold, predicted, score):
    assert token_sort_score(gold, predicted) == score


@pytest.mark.parametrize(
    ("gold", "predicted", "score"),
    [("10", "1", 100), ("1", "10", 100), ("ely", "Ely", 67), ("ely", "", 0), ("", "", 100)],
)
def test_partial_score(gold, predicted, score):
    assert partial_score(gold, predicted) == score


@pytest.mark.parametrize(
    ("slot", "value", "expected"),
    [
        ("leaveAt", "5pm", "17:00"),
        ("arrive by", "12:30 pm", "24:30"),
        ("time", "by 9:15 a.m.", "09:15"),
        ("time", "after 930", "930:00"),
        ("time", "0930.", "09:30"),
        ("time", "", "00:00"),
        ("time", "Noon", "12:00"),
        ("time", "five:30 pm", None),
        ("booktime", "5pm", "5pm"),
        ("name", " B&B Rosa 's", "b and b rosa's"),
        ("destination", "cafe uno", "caffe uno"),
        ("food", "English", "british"),
        ("type", "guest house", "guesthouse"),
        ("type", "Guest House", "Guest House"),
        ("parking", "free", "yes"),
    ],
)
def test_normalisation(slot, value, expected):
    assert normalise_value(normalise_slot(slot), value) == expected


def test_the_extension_adds_rules():
    for slot, value, extended in [
        ("name", "oak bed and breakfast", "oak b and b"),
        ("type", "concert hall", "concerthall"),
    ]:
        assert normalise_value(slot, value) == value
        assert normalise_value(slot, value, extended=True) == extended
