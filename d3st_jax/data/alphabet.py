"""Counts the text that a model cannot read, and words the warning, for any family."""

import collections
import dataclasses
import functools
import logging
import string
from collections.abc import Callable, Iterable, Iterator, Mapping

from d3st_jax.data.examples import Examples
from d3st_jax.data.vocabulary import UNKNOWN, Vocabulary
from d3st_jax.dialogue.records import Dialogue, Intent, Service, Slot, State, is_visible
from d3st_jax.prompts.text import as_tokenised

# The lower-case pieces of one character in the vocabulary of T5, T5 1.1 and Flan-T5.
_T5_CHARACTERS = frozenset(
    string.ascii_lowercase
    + string.digits
    + "!\"#$%&'()*+,-./:;=>?@[]_|£«®°»ßàáâäçèéêîóôöùûüăşţșțавдеиклмнорсту–—‘’“”„•′€▁"  # noqa: RUF001
)
# SGD and MultiWOZ have a few stray characters, which do not deserve a warning on every run.
LEAST_SHARE = 0.001
# T5 has the commonest Cyrillic letters, so that only about a fifth of Russian is unreadable.
_GARBLED_FROM = 0.1

_log = logging.getLogger(__name__)

# Texts by what a message calls them, such as `utterances`.
Texts = Mapping[str, Iterable[str]]


@dataclasses.dataclass(frozen=True)
class Tally:
    """How many visible characters some text has, and how often each unreadable one occurs."""

    characters: int = 0
    unreadable: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.characters + other.characters, self.unreadable + other.unreadable)

    @property
    def share(self) -> float:
        """The share that is unreadable."""
        return self.unreadable.total() / max(self.characters, 1)


class Alphabet:
    """The characters that a model can tell apart. `can_read` is asked about each in NFKC form."""

    def __init__(self, can_read: Callable[[str], bool], *, lower_case: bool = True) -> None:
        self._can_read = functools.lru_cache(maxsize=2**16)(can_read)
        self._lower_case = lower_case

    @classmethod
    def of(cls, vocabulary: Vocabulary, *, lower_case: bool = True) -> "Alphabet":
        """Gives that of a SentencePiece vocabulary."""
        return cls(
            lambda character: UNKNOWN not in vocabulary.decode(vocabulary.encode(character)),
            lower_case=lower_case,
        )

    @classmethod
    def of_t5(cls) -> "Alphabet":
        """Gives that of T5's own vocabulary, with no need for its file."""
        return cls(_T5_CHARACTERS.__contains__)

    def tally(self, texts: Iterable[str]) -> Tally:
        """Counts some texts' characters."""
        counts = self._visible("\n".join(texts))
        unreadable = {c: count for c, count in counts.items() if not self._can_read(c)}
        return Tally(sum(counts.values()), collections.Counter(unreadable))

    def reads(self, text: str) -> bool:
        """Says whether the model can read all of a text."""
        return all(map(self._can_read, self._visible(text)))

    def garbles(self, utterance: str) -> bool:
        """Says whether too much is unreadable to trust the rest. Emoji count only if alone."""
        counts = self._visible(utterance)
        letters = {c: count for c, count in counts.items() if c.isalnum()} or counts
        lost = sum(count for c, count in letters.items() if not self._can_read(c))
        return lost > 0 and lost >= _GARBLED_FROM * sum(letters.values())

    def complaint(self, texts: Texts, least_share: float = LEAST_SHARE) -> str | None:
        """Words how much of each part is unreadable, and the remedy, unless all of it is fine."""
        return complaint({part: self.tally(found) for part, found in texts.items()}, least_share)

    def _visible(self, text: str) -> dict[str, int]:
        counts = collections.Counter(as_tokenised(text.lower() if self._lower_case else text))
        return {character: count for character, count in counts.items() if is_visible(character)}


def complaint(tallies: Mapping[str, Tally], least_share: float = 0.0) -> str | None:
    """Is `Alphabet.complaint` for parts that are already counted."""
    bad = {part: t for part, t in tallies.items() if t.unreadable and t.share >= least_share}
    if not bad:
        return None
    shares = " and ".join(
        f"{t.share:.1%} of the {part} ({t.unreadable.total():,} of {t.characters:,} characters)"
        for part, t in bad.items()
    )
    commonest = sum(bad.values(), Tally()).unreadable.most_common(5)
    return (
        f"cannot read {shares}, such as {', '.join(repr(c) for c, _ in commonest)}. All such "
        "characters look alike to the model. Fine-tune a multilingual checkpoint, such as "
        "google/mt5-small, or write the text without them."
    )


def warn(said: str | None) -> None:
    """Logs a complaint, if there is one."""
    if said:
        _log.warning("Warning: the model's vocabulary %s", said)


def check_examples(alphabet: Alphabet | None, examples: Examples) -> None:
    """Warns of what a model cannot read in the examples that it is to learn from or decode."""
    if alphabet is None:
        return
    longest: dict[str, tuple[str, ...]] = {}
    for frame in examples.frames:
        longest[frame.dialogue_id] = max(longest.get(frame.dialogue_id, ()), frame.context, key=len)
    texts = {
        "utterances": (turn.partition(" ")[2] for turns in longest.values() for turn in turns),
        "values": _values(frame.state for frame in examples.frames),
        "schema": schema_texts(examples.writer.services.values()),
    }
    warn(alphabet.complaint(texts))


def corpus_texts(dialogues: Iterable[Dialogue], services: Iterable[Service]) -> Texts:
    """Gives all that a model would be shown of a split, or would have to write."""
    turns = [turn for dialogue in dialogues for turn in dialogue.turns]
    return {
        "utterances": [turn.utterance for turn in turns],
        "values": _values(frame.state for turn in turns for frame in turn.frames if frame.state),
        "schema": schema_texts(services),
    }


def schema_texts(services: Iterable[Service]) -> Iterator[str]:
    """Yields what prompts show of a schema."""
    for service in services:
        items: tuple[Slot | Intent, ...] = (*service.slots, *service.intents)
        for item in items:
            yield item.description
            yield from item.example_questions
        for slot in service.slots:
            yield from slot.possible_values if slot.is_categorical else ()


def _values(states: Iterable[State]) -> list[str]:
    """Gives each value once, since a state repeats it from turn to turn."""
    return sorted({v for state in states for values in state.slot_values.values() for v in values})
