"""Finds a decoded value in the conversation, to give it back as it was written there."""

import array
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from d3st_jax.data.vocabulary import UNKNOWN, Vocabulary
from d3st_jax.dialogue.records import USER, Turn
from d3st_jax.prompts.text import TextCache, as_tokenised, escape

_WORD = re.compile(r"\S+")
_LEAST_KNOWN_LETTERS = 2
_LONGEST_MARKER = 16
# What a model leaves out of a value: it has no token for the first, and constraints bar the second.
_UNWRITTEN = f"{UNKNOWN}<"
_NO_SCRIPT = " "


class Copy(NamedTuple):
    """Where a value stands in the conversation.

    Attributes:
        rivals: How many different texts look the same to the model, this one included.
    """

    text: str
    turn: int
    span: tuple[int, int]
    rivals: int = 1


class _Seen(NamedTuple):
    """An utterance as the model sees it, with each character's original span and `_script`."""

    text: str
    starts: Sequence[int]
    ends: Sequence[int]
    scripts: str


_Search = Callable[[str, _Seen], Iterator[tuple[int, int]]]


class CopyFinder:
    """Searches utterances as the model sees them: in lower case, with `⁇` for what it cannot."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._fold = TextCache(self._fold_character, 2**19).__getitem__
        self._see = TextCache(self._see_utterance, 2**19).__getitem__

    def find(self, value: str, turns: Sequence[Turn]) -> Copy | None:
        """Gives the user's newest mention of a value, or else the system's."""
        order = sorted(range(len(turns)), key=lambda i: (turns[i].speaker != USER, -i))
        for search in (_exact, _misspelt, _with_gaps):
            copies = (
                Copy(turns[i].utterance[start:end], i, (start, end))
                for i in order
                for start, end in self._spans(value, turns[i].utterance, search)
            )
            if UNKNOWN not in value:
                if copy := next(copies, None):
                    return copy
            elif found := list(copies):
                # An emoji looks like a name in another script, but is seldom a value.
                found = [copy for copy in found if any(map(str.isalnum, copy.text))] or found
                return found[0]._replace(rivals=len({copy.text.lower() for copy in found}))
        return None

    def misses(self, turns: Sequence[Turn]) -> bool:
        """Says whether the model cannot read some letter or digit of the turns."""
        return any(
            seen.scripts[unknown.start()] != _NO_SCRIPT
            for seen in (self._see(turn.utterance) for turn in turns)
            for unknown in re.finditer(UNKNOWN, seen.text)
        )

    def _spans(self, value: str, utterance: str, search: _Search) -> list[tuple[int, int]]:
        seen = self._see(utterance)
        found = search(self._see(value).text.strip(), seen)
        whole = [(_with_sign(start, seen, utterance), end) for start, end in found]
        return [(seen.starts[start], seen.ends[end - 1]) for start, end in reversed(whole)]

    def _fold_character(self, character: str) -> str:
        if character.isspace():
            return " "
        if character == UNKNOWN:  # Normalising would make it two question marks.
            return character
        tokens = self._vocabulary.encode(as_tokenised(character.lower()).lower())
        # Phones curl apostrophes, and a model writes the straight ones that it was trained on.
        return self._vocabulary.decode(tokens).strip().replace("\u2019", "'")

    def _see_utterance(self, utterance: str) -> _Seen:
        text, scripts, starts, ends = [], [], array.array("I"), array.array("I")
        for start, end in _characters(utterance):
            ahead = utterance[start : start + _LONGEST_MARKER]
            is_escaped = ahead[0] in "[<" and escape(ahead)[1:2] == " " != ahead[1:2]
            folded = self._fold(utterance[start:end])
            for character in f"{folded} " if is_escaped else folded:
                text.append(character)
                starts.append(start)
                ends.append(end)
                scripts.append(_script(utterance[start]))
        return _Seen("".join(text), starts, ends, "".join(scripts))


def _characters(text: str) -> Iterator[tuple[int, int]]:
    """Yields the span of each character with the accents that follow it."""
    starts = [i for i, c in enumerate(text) if not (i and unicodedata.category(c)[0] == "M")]
    return zip(starts, [*starts[1:], len(text)], strict=False)


def _script(character: str) -> str:
    """Tells letters and digits from the rest, and from those of scripts that use no spaces."""
    if not character.isalnum():
        return _NO_SCRIPT
    return "W" if unicodedata.east_asian_width(character) == "W" else "N"


def _splits_a_word(seen: _Seen, position: int) -> bool:
    inside = 0 < position < len(seen.text)
    return inside and seen.scripts[position - 1] == seen.scripts[position] != _NO_SCRIPT


def _exact(value: str, seen: _Seen) -> Iterator[tuple[int, int]]:
    """Yields whole-word matches. A space may be absent, since escaping adds some."""
    words = [re.sub(f"{UNKNOWN}+", f"{UNKNOWN}+", re.escape(word)) for word in value.split()]
    # Between two unknown runs the space is real, and without it the search would backtrack.
    pattern = " *".join(words).replace(f"{UNKNOWN}+ *{UNKNOWN}", f"{UNKNOWN}+ +{UNKNOWN}")
    # Nor may it start again at each character of a long run.
    return _whole_words(f"(?<!{UNKNOWN}){pattern}" if value[:1] == UNKNOWN else pattern, seen)


def _with_gaps(value: str, seen: _Seen) -> Iterator[tuple[int, int]]:
    """Yields matches with something unwritten between their words, as `a < b` for `a b`."""
    if UNKNOWN in value or not any(mark in seen.text for mark in _UNWRITTEN):
        return iter(())
    pieces = map(re.escape, re.findall(r"\d+|[^\W\d]+|\S", value))
    return _whole_words(f"[ {_UNWRITTEN}]{{0,4}}".join(pieces), seen)


def _whole_words(pattern: str, seen: _Seen) -> Iterator[tuple[int, int]]:
    for match in re.finditer(pattern, seen.text) if pattern else ():
        if not any(_splits_a_word(seen, edge) for edge in match.span()):
            yield match.span()


def _with_sign(start: int, seen: _Seen, utterance: str) -> int:
    """Moves the start of an amount back over an unwritten sign, as in `< 5`, `~$20` or `₹500`."""
    sign = start - (2 if seen.text[start - 1 : start] == " " else 1)
    if sign < 0 or seen.text[sign] not in _UNWRITTEN:
        return start
    first, before = (unicodedata.category(utterance[seen.starts[at]]) for at in (start, sign))
    return sign if first in ("Nd", "Sc") and before in ("Sm", "Sc") else start


def _misspelt(value: str, seen: _Seen) -> Iterator[tuple[int, int]]:
    """Yields words that differ from the value only where the model could not read a letter.

    A model that was never trained to write `⁇` gives `gyri` or `gyori` for `Győri`.
    """
    if UNKNOWN not in seen.text:
        return
    words = [span for word in _WORD.finditer(seen.text) if (span := _letters(seen, *word.span()))]
    count = len(value.split())
    for (start, _), (_, end) in zip(words, words[count - 1 :] if count else (), strict=False):
        window = seen.text[start:end]
        readable = [sum(map(str.isalnum, word)) for word in window.split()]
        if UNKNOWN in window and min(readable) and sum(readable) >= _LEAST_KNOWN_LETTERS:
            pattern = re.sub(
                f"{UNKNOWN}+", lambda run: rf"\S{{0,{2 * len(run[0])}}}", re.escape(window)
            )
            if re.fullmatch(pattern, value):
                yield start, end


def _letters(seen: _Seen, start: int, end: int) -> tuple[int, int] | None:
    """Trims the punctuation and emoji round a word."""
    inside = [position for position in range(start, end) if seen.scripts[position] != _NO_SCRIPT]
    return (inside[0], inside[-1] + 1) if inside else None
