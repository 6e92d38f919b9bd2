"""Tracks live conversations: the public API."""

import copy
import logging
import threading
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from d3st_jax.data.domains import DomainRule
from d3st_jax.data.task_table import Task
from d3st_jax.data.tokens import Tokenizer
from d3st_jax.data.vocabulary import EOS_ID, Vocabulary
from d3st_jax.data.writer import Example, ExampleWriter, UserFrame, has_questions
from d3st_jax.dialogue.records import NO_INTENT, SYSTEM, USER, Service, Turn
from d3st_jax.dialogue.schemas import Schema, load_schema
from d3st_jax.errors import InputError, check_choice
from d3st_jax.families.states import CONVERSATION_VERSION, History, ServiceState
from d3st_jax.families.t5.config import compute_dtype
from d3st_jax.families.t5.network import T5
from d3st_jax.families.t5.outputs import Reader, check_format
from d3st_jax.families.t5.predict import request_for
from d3st_jax.families.t5.search.decoder import Decoder, Request, Search
from d3st_jax.families.t5.selection import Selector
from d3st_jax.families.t5.store import ModelCard, open_model
from d3st_jax.files import parse_json
from d3st_jax.prompts import get_format
from d3st_jax.prompts.text import format_turn

_log = logging.getLogger(__name__)


class _Step(NamedTuple):
    """A conversation with its new user turn, and an example for each service to be decoded."""

    history: History
    examples: list[Example]
    is_given: bool


class _Versioned(msgspec.Struct):
    conversation_version: int


class Tracker:
    """A model and the services that it tracks. Make one with `load`; threads may share it."""

    def __init__(
        self,
        services: Mapping[str, Service],
        card: ModelCard,
        vocabulary: Vocabulary,
        decoder: Decoder,
        seed: int = 0,
    ) -> None:
        self._decoder = decoder
        self._writer = ExampleWriter(
            services=services,
            prompts=card.decode_prompts or "d3st",
            seed=seed,
            domains=DomainRule(prefix=card.domain_prefix),
        )
        self._tokenizer = Tokenizer(vocabulary, card.lengths)
        self._reader = Reader(vocabulary)
        self._selector = Selector(
            services, self._reader.finder, trained_idle=card.idle_examples > 0
        )
        # Guards the decoder, and each conversation from reading its history to replacing it.
        self._lock = threading.Lock()
        self._check_prompts("")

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
            model: A saved model, or a run, which stands for its best checkpoint.
            schema: A JSON file's path, a dictionary, a `Service`, or a list of the last two.
            constrained: Whether the model can write only this schema's slots, options and intents.
            num_decodes: The width of the beam. 1 is greedy search.
            prompts: A prompt format to use in place of the one that the model records.
            seed: With a conversation's id, decides the order of items in its prompts.
        """
        services = load_schema(schema)
        search = Search(constrained=constrained, num_decodes=num_decodes)
        opened = open_model(model)
        card = _with_prompts(opened.card or ModelCard(), prompts, model, services)
        network = T5(opened.config, compute_dtype())
        decoder = Decoder(network, opened.load(), card.lengths, search, None, opened.vocabulary)
        return cls(services, card, opened.vocabulary, decoder, seed)

    @property
    def services(self) -> dict[str, Service]:
        """The schema, by service name."""
        return dict(self._writer.services)

    def warm_up(self) -> None:
        """Compiles now all that any turn could need, so that none waits for the compiler."""
        history = History(id="", turns=(Turn(USER, ""),))
        with self._lock:
            examples = self._step(history, None).examples
            self._decoder.warm_up([self._request(example, history) for example in examples])

    def conversation(self, id: str = "") -> "Conversation":
        """Opens a conversation. Those with the same id are shown the same prompts, and no more."""
        _check_text(id, "A conversation's id")
        self._check_prompts(id)
        return Conversation(self, History(id=id))

    def restore(self, saved: str) -> "Conversation":
        """Continues a conversation from `Conversation.to_json`, in this process or another."""
        place = "The saved conversation"
        _check_text(saved, place)
        version = parse_json(saved, _Versioned, place).conversation_version
        if version > CONVERSATION_VERSION:
            raise InputError(f"{place} is of version {version}, from a later d3st-jax. Upgrade.")
        history = parse_json(saved, History, place)
        for name, state in history.states.items():
            _check_fits(name, state, self._writer.services)
        self._check_prompts(history.id)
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
            steps = [
                self._step(conversation._history.with_turn(Turn(USER, utterance)), given)
                for conversation, utterance, given in zip(
                    conversations, utterances, services, strict=True
                )
            ]
            for conversation, history in zip(conversations, self._decode(steps), strict=True):
                conversation._history = history
            return [conversation.states for conversation in conversations]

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

    def _check_prompts(self, id: str) -> None:
        for name in self._writer.services:
            frame = UserFrame(dialogue_id=id, turn=0, service=name, context=())
            self._tokenizer.check_prompt(self._writer.for_decoding(frame))

    def _step(self, history: History, given: Collection[str] | None) -> _Step:
        names = self._writer.services if given is None else given
        context = tuple(map(format_turn, history.turns))
        examples = [
            self._writer.for_decoding(
                UserFrame(
                    dialogue_id=history.id, turn=len(context) - 1, service=name, context=context
                )
            )
            for name in dict.fromkeys([names] if isinstance(names, str) else names)
        ]
        return _Step(history, examples, given is not None)

    def _decode(self, steps: Sequence[_Step]) -> list[History]:
        requests = [self._request(e, step.history) for step in steps for e in step.examples]
        outputs = iter(self._decoder.decode(requests) if requests else ())
        histories = []
        for history, examples, is_given in steps:
            readings = {
                e.service: self._reader.read(
                    e, next(outputs), self._writer.services[e.service], history.turns
                )
                for e in examples
            }
            addressed = list(readings) if is_given else self._selector.choose(history, readings)
            histories.append(history.with_readings(readings, addressed))
        return histories

    def _request(self, example: Example, history: History) -> Request:
        inputs = self._tokenizer.for_decoding(example).inputs
        # No thread, since unrelated conversations may share an id.
        request = request_for(example, inputs, self._tokenizer)._replace(thread=None)
        if previous := history.readings.get(example.service):
            return request._replace(
                hint=[*self._tokenizer.vocabulary.encode(previous.text), EOS_ID]
            )
        return request


class Conversation:
    """One dialogue and its states. `Tracker.conversation` and `Tracker.restore` give one."""

    def __init__(self, tracker: Tracker, history: History) -> None:
        self._tracker = tracker
        self._history = history

    @property
    def id(self) -> str:
        """The id that it was opened with."""
        return self._history.id

    @property
    def turns(self) -> tuple[Turn, ...]:
        """Every turn so far, including those too old for the model to see."""
        return self._history.turns

    @property
    def states(self) -> dict[str, ServiceState]:
        """A copy of every service's state, in the schema's order."""
        states = copy.deepcopy(self._history.states)
        return {name: states.get(name, ServiceState()) for name in self._tracker.services}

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
            self._history = self._history.with_turn(Turn(SYSTEM, utterance))

    def to_json(self) -> str:
        """Saves the turns and states, for `Tracker.restore`."""
        return msgspec.json.encode(self._history).decode()


def _with_prompts(
    card: ModelCard, prompts: str | None, model: str | Path, services: Mapping[str, Service]
) -> ModelCard:
    if (prompts := prompts or card.decode_prompts) is None:
        raise InputError(
            f"{model} does not record a prompt format, so it was not fine-tuned here. Name a model "
            "from `d3st train` or `d3st demo`, or set prompts to the format that it learnt."
        )
    Task(name="tracker", corpus="sgd", decode_prompts=prompts)  # Refuses a format for training.
    check_format(prompts)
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
