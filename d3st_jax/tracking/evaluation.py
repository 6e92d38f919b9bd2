"""Decodes a corpus as the live tracker would: without being told what a turn is about."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import msgspec
from tqdm import tqdm

from d3st_jax.data.examples import Example, Examples
from d3st_jax.data.tokens import Tokenizer
from d3st_jax.data.writer import UserFrame
from d3st_jax.dialogue.records import USER, Dialogue
from d3st_jax.errors import InputError, check_choice
from d3st_jax.families.states import History, ServiceState
from d3st_jax.families.t5.outputs import Reader, check_format
from d3st_jax.families.t5.predict import request_for
from d3st_jax.families.t5.search.decoder import Decoder, Output
from d3st_jax.families.t5.selection import Selector
from d3st_jax.prompts import get_format
from d3st_jax.prompts.rows import Row
from d3st_jax.prompts.text import format_turn

# Dialogues that are decoded together, which bounds memory whatever the split's size.
_WINDOW = 128


@dataclasses.dataclass(kw_only=True)
class ServiceCounts:
    """How well the services were chosen. JGA cannot show it all, as it scores only gold frames.

    Attributes:
        turns: User turns.
        right: Those whose chosen services are exactly the gold ones.
        missed: Those with a gold service that was not chosen.
        spurious: Those with a chosen service that is not gold.
    """

    turns: int = 0
    right: int = 0
    missed: int = 0
    spurious: int = 0

    def add(self, gold: set[str], chosen: set[str]) -> None:
        """Counts a turn."""
        self.turns += 1
        self.right += gold == chosen
        self.missed += bool(gold - chosen)
        self.spurious += bool(chosen - gold)

    def __str__(self) -> str:
        return (
            f"{self.right / max(self.turns, 1):.1%} of {self.turns} user turns had exactly the "
            f"right services; {self.missed} missed one and {self.spurious} had a wrong one"
        )


def check_candidates(candidates: str, corpus_kind: str) -> None:
    """Refuses settings under which the gold service cannot be withheld."""
    check_choice("CANDIDATE_SERVICES", candidates, ("dialogue", "split"))
    if corpus_kind == "multiwoz":
        raise InputError(
            "MultiWOZ is one service, so none can be withheld. Unset WITHHOLD_SERVICE."
        )


class WithheldService:
    """Gives a row for each gold frame, holding the tracker's state for that service at that turn.

    Attributes:
        counts: How the choice of services has gone in the rows given so far.
    """

    def __init__(
        self,
        decoder: Decoder,
        tokenizer: Tokenizer,
        examples: Examples,
        split: str,
        *,
        candidates: str = "dialogue",
        trained_idle: bool,
    ) -> None:
        check_candidates(candidates, examples.corpus.kind)
        check_format(examples.writer.prompts)
        self._decoder, self._tokenizer, self._writer = decoder, tokenizer, examples.writer
        self._all_services = candidates == "split"
        self._gold = {(f.dialogue_id, f.turn, f.service): f for f in examples.frames}
        by_id = {d.id: d for d in examples.corpus.split(split, self._writer.variant).dialogues}
        self._dialogues = [by_id[i] for i in dict.fromkeys(key[0] for key in self._gold)]
        self._reader = Reader(tokenizer.vocabulary)
        self._selector = Selector(
            self._writer.services, self._reader.finder, trained_idle=trained_idle
        )
        rule = "empty outputs" if trained_idle else "points"
        self._recipe = {"gold_service": f"withheld, among the {candidates}'s, chosen by {rule}"}
        self.counts = ServiceCounts()

    def rows(self) -> Iterator[Row]:
        """Decodes every candidate at every user turn, and yields the rows in the frames' order."""
        remaining = iter(self._dialogues)
        total = sum(len(self._names(d)) * len(_user_turns(d)) for d in self._dialogues)
        with tqdm(total=total, desc="decoding", unit="frame", leave=False, disable=None) as bar:
            while window := list(itertools.islice(remaining, _WINDOW)):
                # No input depends on an earlier choice, so all turns can be decoded at once.
                examples = [example for d in window for example in self._examples(d)]
                requests = [
                    request_for(e, self._tokenizer.for_decoding(e).inputs, self._tokenizer)
                    for e in examples
                ]
                decoded = zip(examples, self._decoder.decode(requests, bar.update), strict=True)
                for dialogue in window:
                    yield from self._follow(dialogue, decoded)

    def _names(self, dialogue: Dialogue) -> Sequence[str]:
        """Gives the candidates in the schema's order, since the dialogue's would give them away."""
        own = {*dialogue.services, *(f.service for turn in dialogue.turns for f in turn.frames)}
        return [name for name in self._writer.services if self._all_services or name in own]

    def _examples(self, dialogue: Dialogue) -> Iterator[Example]:
        context = tuple(map(format_turn, dialogue.turns))
        for turn, name in itertools.product(_user_turns(dialogue), self._names(dialogue)):
            yield self._writer.for_decoding(
                UserFrame(
                    dialogue_id=dialogue.id, turn=turn, service=name, context=context[: turn + 1]
                )
            )

    def _follow(
        self, dialogue: Dialogue, decoded: Iterator[tuple[Example, Output]]
    ) -> Iterator[Row]:
        history, count = History(id=dialogue.id), len(self._names(dialogue))
        for position, turn in enumerate(dialogue.turns):
            history = history.with_turn(turn)
            if turn.speaker != USER:
                continue
            readings = {
                e.service: self._reader.read(
                    e, output, self._writer.services[e.service], history.turns
                )
                for e, output in itertools.islice(decoded, count)
            }
            chosen = self._selector.choose(history, readings)
            history = history.with_readings(readings, chosen)
            self.counts.add({frame.service for frame in turn.frames}, set(chosen))
            for frame in turn.frames:
                yield self._row(self._gold[dialogue.id, position, frame.service], history)

    def _row(self, gold: UserFrame, history: History) -> Row:
        example = self._writer.for_decoding(gold)
        state = history.states.get(gold.service, ServiceState())
        if state.addressed:
            text = history.readings[gold.service].text
        else:
            text = get_format(example.format).target(state.decoded(), example.legend)
        return msgspec.structs.replace(example.row(text), recipe=example.recipe | self._recipe)


def _user_turns(dialogue: Dialogue) -> list[int]:
    return [position for position, turn in enumerate(dialogue.turns) if turn.speaker == USER]
