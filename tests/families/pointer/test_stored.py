"""A stored pointer must answer as it did. Never change its files."""

from pathlib import Path

from d3st_jax import Tracker
from tests.families.pointer.random_world import assert_alike, follow

STORED = Path(__file__).parents[2] / "fixtures" / "stored" / "pointer-1"


def test_a_stored_pointer_gives_a_saved_conversation_the_states_that_it_has(tiny_sgd):
    tracker = Tracker.load(STORED / "model", tiny_sgd / "train" / "schema.json")
    saved = tracker.restore((STORED / "conversation.json").read_text())
    assert any(state.slot_values for state in saved.states.values())
    assert_alike(follow(tracker.conversation(), saved.turns)[-1], saved.states)
