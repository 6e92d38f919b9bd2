"""Takes the confidence from whatever rests on text that the model cannot read."""

from collections.abc import Sequence

from msgspec.structs import replace

from d3st_jax.data.alphabet import Alphabet
from d3st_jax.dialogue.records import Turn
from d3st_jax.families.states import Evidence, History, ServiceState


def doubted(after: History, before: History, alphabet: Alphabet) -> History:
    """Gives `after`, whose last turn is a new one of the user's, with its confidences checked."""
    states = {
        name: _doubted(state, before.states.get(name, ServiceState()), after.turns, alphabet)
        for name, state in after.states.items()
        if state.addressed
    }
    return replace(after, states=after.states | states)


def _doubted(
    state: ServiceState, old: ServiceState, turns: Sequence[Turn], alphabet: Alphabet
) -> ServiceState:
    is_garbled = alphabet.garbles(turns[-1].utterance)

    def is_doubtful(slot: str, found: Evidence) -> bool:
        if not alphabet.reads(state.slot_values.get(slot, "")):
            return True
        if found.turn is not None:
            return alphabet.garbles(turns[found.turn].utterance)
        # What was not copied is put down to the turn at which it appeared.
        was = old.evidence.get(slot)
        return was.confidence == 0 if was and was.decoded == found.decoded else is_garbled

    evidence = {
        slot: replace(found, confidence=0.0) if is_doubtful(slot, found) else found
        for slot, found in state.evidence.items()
    }
    is_new = state.active_intent != old.active_intent
    if state.intent_confidence and (is_garbled if is_new else old.intent_confidence == 0):
        state = replace(state, intent_confidence=0.0)
    return replace(state, evidence=evidence)
