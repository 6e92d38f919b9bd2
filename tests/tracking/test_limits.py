"""A turn's cost is bounded, however long the conversation or its utterances."""

import json
import tracemalloc

import pytest

from d3st_jax.dialogue.records import MAX_TURNS, USER, Turn
from d3st_jax.errors import InputError
from d3st_jax.families.t5.copying import CopyFinder
from d3st_jax.prompts.text import TextCache
from d3st_jax.tracking.logs import read_logs
from d3st_jax.tracking.turns import MAX_UTTERANCE
from tests.tracking.scripted import BUSES, Scripted, state

TOO_LONG = "a" * (MAX_UTTERANCE + 1)


def test_an_utterance_past_the_limit_is_refused_and_changes_nothing(vocabulary, tmp_path):
    scripted = Scripted(vocabulary)
    turns = [{"speaker": "USER", "utterance": TOO_LONG}]
    (path := tmp_path / "log.jsonl").write_text(json.dumps({"dialogue_id": 7, "turns": turns}))
    for place, refused in [
        ("The conversation", lambda: scripted.conversation.add_user(TOO_LONG)),
        ("The conversation", lambda: scripted.conversation.add_system(TOO_LONG)),
        (
            "saved conversation",
            lambda: scripted.tracker.restore(json.dumps({"id": "", "turns": turns})),
        ),
        ("log.jsonl, dialogue 7", lambda: read_logs(path)),
    ]:
        with pytest.raises(InputError, match=f"{place}, turn 0: .* 100,001 .* limit of 100,000"):
            refused()
    assert (scripted.conversation.turns, scripted.decoder.calls) == ((), [])


def test_old_turns_cost_nothing_up_to_the_limit(vocabulary, monkeypatch):
    scripted, seen = Scripted(vocabulary, BUSES, inputs=128), set()
    turns = [{"speaker": "USER", "utterance": f"turn {n}"} for n in range(MAX_TURNS - 1)]
    scripted.conversation = scripted.tracker.restore(json.dumps({"id": "", "turns": turns}))
    find = CopyFinder.find
    monkeypatch.setattr(CopyFinder, "find", lambda s, v, t: seen.update(t) or find(s, v, t))
    found = scripted.user("To Leeds", Buses=state(stop="leeds", fare="none said"))["Buses"]
    assert (found.evidence["stop"].turn, found.evidence["stop"].span) == (MAX_TURNS - 1, (3, 8))
    assert 1 < len(seen) < 128
    with pytest.raises(InputError, match="over the limit of 10,000 turns"):
        scripted.user("More")


def test_an_utterance_is_kept_in_a_few_bytes_a_character(vocabulary):
    finder, turns = CopyFinder(vocabulary), [Turn(USER, "to leeds " * 2000)]
    tracemalloc.start()
    try:
        finder.find("york", turns)
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept < 16 * len(turns[0].utterance)


def test_a_cache_is_bounded_by_the_size_of_its_texts():
    computed = []
    cache = TextCache(lambda text: computed.append(text) or len(text), 1000)
    for letter in "abcdefgh":
        assert cache[letter * 400] == cache[letter * 400] == 400
        assert len(cache) <= 3
    assert len(computed) == 8
