"""TRADE's vocabulary of whole words, and its examples as numbers."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from d3st_jax.data.tokens import Lengths, Tokens
from d3st_jax.data.vocabulary import EOS_ID
from d3st_jax.data.writer import Example
from d3st_jax.dialogue.records import DONTCARE, State
from d3st_jax.errors import InputError
from d3st_jax.files import read_json, write_json
from d3st_jax.prompts import get_format
from d3st_jax.prompts.text import format_phrase
from d3st_jax.prompts.values import UNFILLED

WORDS_FILE = "words.json"
UNKNOWN_ID, UNFILLED_ID, DONTCARE_ID = 2, 3, 4
MOST_VALUE_WORDS = 10

_FIRST_WORDS = ("<pad>", "</s>", "<unk>", UNFILLED, DONTCARE)
# A mark within a word stays there, as in `09:15` and `king's`.
_WORD = re.compile(r"\[(?:user|system)\]|\w+(?:[^\w\s,;!?]\w+)*|\S")
_SPACE_BEFORE_MARK = re.compile(r" (?=[.,;:!?])")


@functools.lru_cache(maxsize=2**16)
def split_words(text: str) -> tuple[str, ...]:
    """Cuts a turn or a value, as the formats write it, into words and punctuation marks."""
    return tuple(_WORD.findall(text))


class Words(msgspec.Struct, frozen=True):
    """The words that TRADE has embeddings for, and the slots that it tracks, as `domain-slot`."""

    words: tuple[str, ...]
    slots: tuple[str, ...]

    @classmethod
    def of(cls, examples: Iterable[Example], slots: Sequence[str], least_count: int) -> "Words":
        """Takes the words that occur in at least `least_count` dialogues, or their labels."""
        by_dialogue = collections.defaultdict[str, set[str]](set)
        for example in examples:
            values = (values[0] for values in _gold(example).slot_values.values())
            by_dialogue[example.dialogue_id].update(example.context, values)
        counts = collections.Counter(
            word
            for texts in by_dialogue.values()
            for word in {word for text in texts for word in split_words(text)}
        )
        common = sorted(w for w, n in counts.items() if n >= least_count and w not in _FIRST_WORDS)
        return cls((*_FIRST_WORDS, *common), tuple(slots))

    @classmethod
    def read(cls, folder: Path) -> "Words":
        """Reads a saved model's words."""
        return read_json(folder / WORDS_FILE, cls)

    def save(self, folder: Path) -> None:
        """Writes the words into a model's folder."""
        write_json(folder / WORDS_FILE, self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WordTokenizer:
    """Numbers words. One outside the vocabulary is its size plus the word's first position.

    Attributes:
        lengths: Only `inputs` applies, as the most words of a conversation that are read.
        history_turns: The most turns of the user's that are read, each with the reply before it.
    """

    vocabulary: Words
    lengths: Lengths
    history_turns: int | None = None

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.vocabulary.words)}

    def _read(self, example: Example) -> tuple[list[str], bool]:
        turns = (
            example.context[-2 * self.history_turns :] if self.history_turns else example.context
        )
        words = [word for turn in turns for word in split_words(turn)]
        return words[-self.lengths.inputs :], len(words) > self.lengths.inputs

    def _unknown(self, words: Sequence[str]) -> dict[str, int]:
        numbered = reversed(list(enumerate(words, start=len(self._ids))))
        return {word: number for number, word in numbered if word not in self._ids}

    def for_training(self, example: Example) -> Tokens:
        """Gives a target of each slot's words and `</s>`: only `</s>` for a slot not asked for."""
        words, shortened = self._read(example)
        ids, gold = collections.ChainMap(self._ids, self._unknown(words)), _gold(example)
        targets = []
        for slot in self.vocabulary.slots:
            if slot in example.legend.slots:
                value = split_words(gold.slot_values.get(slot, (UNFILLED,))[0])
                targets += [ids.get(word, UNKNOWN_ID) for word in value[:MOST_VALUE_WORDS]]
            targets.append(EOS_ID)
        return self.for_decoding(example)._replace(targets=targets, shortened=shortened)

    def for_decoding(self, example: Example) -> Tokens:
        """Gives an example's input, and no target."""
        self.check_prompt(example)
        words, shortened = self._read(example)
        known, unknown = self._ids, self._unknown(words)
        return Tokens([known.get(word) or unknown[word] for word in words], [], shortened)

    def check_prompts(self, examples: Iterable[Example]) -> None:
        """Does `check_prompt` for each example."""
        for example in examples:
            self.check_prompt(example)

    def check_prompt(self, example: Example) -> None:
        """Refuses a slot that the network has no embeddings for."""
        if strangers := set(example.legend.slots).difference(self.vocabulary.slots):
            raise InputError(
                f"This TRADE model does not know the slot {min(strangers)}. Use the corpus and "
                "version that it was trained on."
            )

    def state(self, example: Example, outputs: Mapping[str, Sequence[int]]) -> State:
        """Spells out the words written for each slot."""
        words = (*self.vocabulary.words, *self._read(example)[0])
        slot_values: dict[str, tuple[str, ...]] = {}
        for slot, output in outputs.items():
            first = next(values_of([*output, EOS_ID]))[:-1]
            text = " ".join(words[number] for number in first if number > UNKNOWN_ID)
            if text not in ("", UNFILLED):
                slot_values[slot] = (_SPACE_BEFORE_MARK.sub("", text),)
        return State(slot_values=slot_values)


def values_of(targets: Sequence[int]) -> Iterator[Sequence[int]]:
    """Cuts a target into each slot's words, each with its `</s>`."""
    start = 0
    for position, number in enumerate(targets, start=1):
        if number == EOS_ID:
            yield targets[start:position]
            start = position


def _gold(example: Example) -> State:
    state = get_format(example.format).parse(example.targets, example.legend).state
    return State(slot_values={s: (format_phrase(v[0]),) for s, v in state.slot_values.items()})
