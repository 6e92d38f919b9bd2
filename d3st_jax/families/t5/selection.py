"""Decides which services a user turn is about, from the model's output for each of them."""

import collections
import itertools
from collections.abc import Collection, Mapping

from d3st_jax.dialogue.records import NO_INTENT, USER, Service, State, Turn
from d3st_jax.families.states import History, Reading, ServiceState
from d3st_jax.families.t5.copying import CopyFinder
from d3st_jax.prompts.ksts.extraction import topic_words
from d3st_jax.prompts.text import name_as_words

# Points, where a word that only one service is described with gives 1.
_FOR_STAYING = 0.9
_FOR_NEW_VALUES = 0.75
_FOR_NEW_INTENT = 0.25


class Selector:
    """Chooses among services. `trained_idle` says that the model leaves the others empty itself."""

    def __init__(
        self, services: Mapping[str, Service], finder: CopyFinder, *, trained_idle: bool
    ) -> None:
        self._finder = finder
        self._trained_idle = trained_idle
        self._topics = {name: _topics(service) for name, service in services.items()}

    def choose(self, history: History, readings: Mapping[str, Reading]) -> list[str]:
        """Names the services of `history`'s last turn, whose readings it does not hold yet."""
        if self._trained_idle:
            return [name for name, r in readings.items() if r.state.decoded() != State()]
        if len(readings) == 1:
            return list(readings)
        # Any other model fills in whatever schema it is shown, so the services must compete.
        exchange = _newest_exchange(history.turns)
        points = self._word_points(exchange[-1], readings)
        for name, reading in readings.items():
            before = history.readings[name].state if name in history.readings else None
            points[name] += self._change_points(before, reading.state, exchange)
            if name in history.states and history.states[name].addressed:
                points[name] += _FOR_STAYING
        best = max(readings, key=points.__getitem__)
        return [best] if points[best] > 0 else []

    def _word_points(self, turn: Turn, names: Collection[str]) -> dict[str, float]:
        """Shares a point for each word among the services that are described with it."""
        said = topic_words(turn.utterance.lower())
        words = {name: sorted(said & self._topics[name]) for name in names}
        sharers = collections.Counter(itertools.chain(*words.values()))
        return {name: sum(1 / sharers[word] for word in words[name]) for name in names}

    def _change_points(
        self, before: ServiceState | None, now: ServiceState, exchange: list[Turn]
    ) -> float:
        known = before.decoded().slot_values if before else {}
        new_values = [
            evidence.confidence
            for slot, evidence in now.evidence.items()
            if known.get(slot) != (evidence.decoded,)
            and self._finder.find(evidence.decoded, exchange)
        ]
        points = _FOR_NEW_VALUES * max(new_values, default=0.0)
        # A first output always names some intent, so only a change of mind says anything.
        if before and now.active_intent not in (before.active_intent, NO_INTENT):
            points += _FOR_NEW_INTENT * (now.intent_confidence or 0.0)
        return points


def _topics(service: Service) -> frozenset[str]:
    """Gives the words that a service is described with."""
    texts = [name_as_words(service.name), service.description]
    texts += [name_as_words(intent.name) for intent in service.intents]
    texts += [intent.description for intent in service.intents]
    texts += [slot.description for slot in service.slots]
    words = topic_words(" ".join(texts).lower())
    return frozenset(word for word in words if len(word) > 2 and not word.isdigit())


def _newest_exchange(turns: tuple[Turn, ...]) -> list[Turn]:
    """Gives the last turn, after whatever the system has said since the user's turn before."""
    replies = itertools.takewhile(lambda turn: turn.speaker != USER, reversed(turns[:-1]))
    return [*reversed(list(replies)), turns[-1]]
