import json

import pytest

from d3st_jax.prompts.ksts import extraction
from d3st_jax.prompts.ksts.extraction import extract_as_reference, extract_question, words_around


@pytest.mark.parametrize(
    ("utterance", "reference", "question"),
    [
        ("OK. And when?", "when", "when"),
        ("sure,what time?", "sure,what time", "what time"),
        ("book it!", "book it!", "book it"),
        ("what city, please?", "please", "what city"),
        ("is it st. louis?", "louis", "is it st. louis"),
        ("where to? ", "", "where to"),
        ("How much in U.S. dollars?", "dollars", "how much in u.s. dollars"),
        ("Is it under 1,000.50?", "is it under 1,000.50", "is it under 1,000.50"),
        ("Which deck? Thanks!", "thanks!", "which deck"),
        ("What flowers, roses, tulips?", "tulips", "what flowers, roses, tulips"),
        ("Hi! I need a kayak. Can you help?", "can you help", "i need a kayak. can you help"),
        ("Happy to look . Which lake ?", "which lake", "which lake"),
        ("which lake\nand day", "which lake", "which lake and day"),
        ("Какой город?", "какой город", "какой город"),
        ("?! ...", "", ""),
    ],
)
def test_both_rules(utterance, reference, question):
    assert extract_as_reference(utterance) == reference
    assert extract_question(utterance) == question


def test_the_references_extractions(golden):
    lines = (golden / "sgd" / "kst_extraction.jsonl").read_text().splitlines()
    assert len(lines) == 280
    for case in map(json.loads, lines):
        assert extract_as_reference(case["utterance"]) == case["kst"]
        assert extract_question(case["utterance"]) not in ("", "please", "thanks")


@pytest.mark.parametrize(
    ("utterance", "value", "others", "phrase"),
    [
        ("Yes. Set an alarm for 7 am, please.", "7 am", [], "set an alarm for"),
        ("At 12:20 we need 2 tickets to Ely", "2", ["12:20", "Ely"], "we need tickets"),
        ("From Ely sailing to Rye", "Rye", ["Ely"], "sailing to"),
        ("I want it on Monday.", "Monday", [], ""),
        ("With parking.", "True", [], ""),
    ],
)
def test_words_around_a_value(utterance, value, others, phrase):
    assert words_around(utterance, value, [value, *others]) == phrase


def test_each_clause_of_a_long_utterance_is_read_a_few_times(monkeypatch):
    read, made_of = [], extraction._made_of
    monkeypatch.setattr(extraction, "_made_of", lambda t, v: read.append(len(t)) or made_of(t, v))
    utterance = "a kayak. " + "can you help? " * 500
    assert extract_question(utterance) == utterance.strip("? ")
    assert sum(read) < 3 * len(utterance)
