"""Tracks live conversations: the public API."""

import copy
import dataclasses
import logging
import os
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from d3st_jax import _released
from d3st_jax.data.alphabet import Tally, complaint, schema_texts, warn
from d3st_jax.data.domains import DomainRule
from d3st_jax.data.task_table import Task
from d3st_jax.data.writer import ExampleWriter, has_questions
from d3st_jax.dialogue.records import NO_INTENT, SYSTEM, Service, Turn
from d3st_jax.dialogue.schemas import Schema, load_schema
from d3st_jax.errors import InputError, check_choice
from d3st_jax.families.card import ModelCard, find_card
from d3st_jax.families.macros import Settings
from d3st_jax.families.protocol import Ask, Predictor
from d3st_jax.families.registry import get_family
from d3st_jax.families.states import CONVERSATION_VERSION, History, ServiceState
from d3st_jax.files import parse_versioned
from d3st_jax.prompts import format_names, get_format
from d3st_jax.tracking.turns import Followed, Script, check_limits, replay, take_turns

_log = logging.getLogger(__name__)


class Tracker:
    """A model and the services that it tracks. Make one with `load`; threads may share it."""

    def __init__(
        self,
        services: Mapping[str, Service],
        card: ModelCard,
        vocabulary: Any = None,
        decoder: Any = None,
        seed: int = 0,
        *,
        predictor: Predictor | None = None,
    ) -> None:
        writer = ExampleWriter(
            services=services,
            prompts=card.decode_prompts or "d3st",
            seed=seed,
            domains=DomainRule(prefix=card.domain_prefix),
        )
        predictor = predictor or _released.predictor(card, vocabulary, decoder)
        self._services, self._follower = services, predictor.follower(writer)
        # Guards the model, and each conversation from reading its history to replacing it.
        self._lock = threading.Lock()
        self._follower.check("")
        self._alphabet, self._heard, self._warned_at = predictor.alphabet(), Tally(), 0
        if self._alphabet:
            warn(self._alphabet.complaint({"schema": schema_texts(services.values())}))

    @classmethod
    def load(
        cls,
        model: str | Path,
        schema: Schema,
        *,
        constrained: bool = True,
        num_decodes: int = 1,
        prompts: str | None = None,
        seed: int = 0,
    ) -> "Tracker":
        """Loads a fine-tuned model for some services.

        Args:
            model: `pointer-small`, a saved model, or a run, which stands for its best checkpoint.
            schema: A JSON file's path, a dictionary, a `Service`, or a list of the last two.
            constrained: Whether the model can write only this schema's slots, options and intents.
            num_decodes: The width of the beam. 1 is greedy search.
            prompts: A prompt format to use in place of the one that the model records.
            seed: With a conversation's id, decides the order of items in its prompts.
        """
        services = load_schema(schema)
        card = find_card(model) or ModelCard()
        family = get_family(card.network)
        declared = {macro.name: macro for macro in family.macros}
        if num_decodes != 1 and "NUM_DECODES" not in declared:
            raise InputError(f"A {family.name} model searches no beam. Leave num_decodes at 1.")
        macros = {name: macro.default for name, macro in declared.items()} | {
            "CHECKPOINT_PATH": os.fspath(model),
            "TASK_FEATURE_LENGTHS": dataclasses.asdict(card.lengths),
            "CONSTRAINED": constrained,
            "NUM_DECODES": num_decodes,
        }
        predictor = family.predictor(Settings(macros=macros, declared=declared), live=True)
        card = _with_prompts(card, prompts, model, services)
        return cls(services, card, seed=seed, predictor=predictor)

    @property
    def services(self) -> dict[str, Service]:
        """The schema, by service name."""
        return dict(self._services)

    def warm_up(self) -> None:
        """Compiles now all that any turn could need, so that none waits for the compiler."""
        with self._lock:
            self._follower.warm_up()

    def conversation(self, id: str = "") -> "Conversation":
        """Opens a conversation. Those with the same id are shown the same prompts, and no more."""
        _check_text(id, "A conversation's id")
        self._follower.check(id)
        return Conversation(self, History(id=id))

    def restore(self, saved: str) -> "Conversation":
        """Continues a conversation from `Conversation.to_json`, in this process or another."""
        place = "The saved conversation"
        _check_text(saved, place)
        history = parse_versioned(
            saved, History, place, "conversation_version", CONVERSATION_VERSION
        )
        check_limits(place, history.turns)
        for name, state in history.states.items():
            _check_fits(name, state, self._services)
        self._follower.check(history.id)
        return Conversation(self, history)

    def add_user_batch(
        self,
        conversations: Sequence["Conversation"],
        utterances: Sequence[str],
        services: Sequence[Collection[str] | None] | None = None,
    ) -> list[dict[str, ServiceState]]:
        """Does `add_user` for many conversations at once. After an error, none has changed."""
        services = [None] * len(conversations) if services is None else services
        self._check_batch(conversations, utterances, services)
        with self._lock:
            asks = list(map(self._ask, conversations, utterances, services))
            self._hear(utterances)
            followed = take_turns(self._follower, asks, self._alphabet)
            for conversation, after in zip(conversations, followed, strict=True):
                conversation._followed = after
            return [conversation.states for conversation in conversations]

    def _hear(self, utterances: Iterable[str]) -> None:
        """Warns of unreadable text, and again only when it has grown tenfold, to spare a log."""
        if self._alphabet:
            self._heard += self._alphabet.tally(utterances)
            if (count := self._heard.unreadable.total()) > 10 * self._warned_at:
                warn(complaint({"utterances": self._heard}))
                self._warned_at = count

    def _check_batch(
        self,
        conversations: Sequence["Conversation"],
        utterances: Sequence[str],
        services: Sequence[Collection[str] | None],
    ) -> None:
        if isinstance(utterances, str) or not len(conversations) == len(utterances) == len(
            services
        ):
            raise InputError(
                f"A batch of {len(conversations)} conversations needs a list of as many "
                "utterances, and of as many entries in services if that is given."
            )
        if len(set(conversations)) < len(conversations):
            raise InputError("A conversation is in the batch twice. Add its turns one at a time.")
        for conversation, utterance in zip(conversations, utterances, strict=True):
            if conversation._tracker is not self:
                raise InputError(
                    "A conversation in the batch belongs to another tracker. "
                    "Move it with tracker.restore(conversation.to_json())."
                )
            _check_text(utterance, "An utterance")

    def _ask(
        self, conversation: "Conversation", utterance: str, given: Collection[str] | None
    ) -> Ask:
        if given is None:
            return conversation._followed.ask(utterance, list(self._services))
        names = list(dict.fromkeys([given] if isinstance(given, str) else given))
        for name in names:
            check_choice("service", name, self._services)
        return conversation._followed.ask(utterance, names, is_given=True)

    def _replay(
        self, dialogues: Sequence[tuple[str, Sequence[Turn]]]
    ) -> Iterator[dict[int, dict[str, ServiceState]]]:
        """Yields the states at each user turn of whole dialogues, given by id and turns."""
        scripts = (Script(id, turns, list(self._services)) for id, turns in dialogues)
        with self._lock:
            self._hear(turn.utterance for _, turns in dialogues for turn in turns)
        tracked = replay(self._follower, scripts, self._alphabet)
        for _ in dialogues:
            with self._lock:
                histories = next(tracked)
            yield {turn: self._states(history) for turn, history in histories.items()}

    def _states(self, history: History) -> dict[str, ServiceState]:
        states = copy.deepcopy(history.states)
        return {name: states.get(name, ServiceState()) for name in self._services}


class Conversation:
    """One dialogue and its states. `Tracker.conversation` and `Tracker.restore` give one."""

    def __init__(self, tracker: Tracker, history: History) -> None:
        self._tracker = tracker
        self._followed = Followed(history)

    @property
    def id(self) -> str:
        """The id that it was opened with."""
        return self._followed.history.id

    @property
    def turns(self) -> tuple[Turn, ...]:
        """Every turn so far, including those too old for the model to see."""
        return self._followed.history.turns

    @property
    def states(self) -> dict[str, ServiceState]:
        """A copy of every service's state, in the schema's order."""
        return self._tracker._states(self._followed.history)

    def add_user(
        self, utterance: str, services: Collection[str] | None = None
    ) -> dict[str, ServiceState]:
        """Adds the user's turn, and returns the new `states`.

        Args:
            utterance: What the user said.
            services: What the turn is about, if that is known. Only these are then decoded.
        """
        return self._tracker.add_user_batch([self], [utterance], [services])[0]

    def add_system(self, utterance: str) -> None:
        """Adds the system's turn. It changes no state until the user answers."""
        _check_text(utterance, "An utterance")
        with self._tracker._lock:
            self._followed = self._followed.with_turn(Turn(SYSTEM, utterance))
            self._tracker._hear([utterance])

    def to_json(self) -> str:
        """Saves the turns and states, for `Tracker.restore`."""
        return msgspec.json.encode(self._followed.history).decode()


def _with_prompts(
    card: ModelCard, prompts: str | None, model: str | Path, services: Mapping[str, Service]
) -> ModelCard:
    if (prompts := prompts or card.decode_prompts) is None:
        raise InputError(
            f"{model} does not record a prompt format, so it was not fine-tuned here. Name a model "
            "from `d3st train` or `d3st demo`, or set prompts to the format that it learnt."
        )
    if prompts == card.decode_prompts and prompts not in format_names():
        raise InputError(
            f"{model} uses the prompt format {prompts!r}, which is not registered. Import the "
            "module that defines it, as --import_module does."
        )
    Task(name="tracker", corpus="sgd", decode_prompts=prompts)  # Refuses a format for training.
    if get_format(prompts).kst_source == "none" and has_questions(services.values()):
        _log.info(f"{prompts} prompts hold no KSTs, so the example questions are not shown.")
    return msgspec.structs.replace(card, decode_prompts=prompts)


def _check_text(text: object, what: str) -> None:
    if not isinstance(text, str):
        raise InputError(f"{what} must be a str, not {type(text).__name__}. Convert it first.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{what} is not valid Unicode at character {error.start}. Check how it was decoded."
        ) from None


def _check_fits(name: str, state: ServiceState, services: Mapping[str, Service]) -> None:
    """Refuses a saved state that names what the schema no longer has."""
    try:
        check_choice("service", name, services)
        intents = [NO_INTENT, *(intent.name for intent in services[name].intents)]
        check_choice(f"intent of {name}", state.active_intent, intents)
        for slot in (*state.slot_values, *state.requested_slots):
            check_choice(f"slot of {name}", slot, [each.name for each in services[name].slots])
    except InputError as error:
        raise InputError(
            f"The saved conversation does not fit this schema. {error} "
            "Restore it under the schema that it was saved with, or add its turns again."
        ) from None
