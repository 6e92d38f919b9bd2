"""Finds a decoded value in the conversation, to give it back as it was written there."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from d3st_jax.data.vocabulary import UNKNOWN, Vocabulary
from d3st_jax.dialogue.records import USER, Turn
from d3st_jax.prompts.text import as_tokenised, escape

_WORD = re.compile(r"\S+")
_LEAST_KNOWN_LETTERS = 2
_LONGEST_MARKER = 16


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
    spans: list[tuple[int, int]]
    scripts: list[str]


_Search = Callable[[str, _Seen], Iterator[tuple[int, int]]]


class CopyFinder:
    """Searches utterances as the model sees them: in lower case, with `⁇` for what it cannot."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._fold = functools.lru_cache(maxsize=2**14)(self._fold_character)
        self._see = functools.lru_cache(maxsize=2**12)(self._see_utterance)

    def find(self, value: str, turns: Sequence[Turn]) -> Copy | None:
        """Gives the user's newest mention of a value, or else the system's."""
        order = sorted(range(len(turns)), key=lambda i: (turns[i].speaker != USER, -i))
        for search in (_exact, _misspelt):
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

    def _spans(self, value: str, utterance: str, search: _Search) -> list[tuple[int, int]]:
        seen = self._see(utterance)
        found = search(self._see(value).text.strip(), seen)
        return [(seen.spans[start][0], seen.spans[end - 1][1]) for start, end in found][::-1]

    def _fold_character(self, character: str) -> str:
        if character.isspace():
            return " "
        if character == UNKNOWN:  # Normalising would make it two question marks.
            return character
        tokens = self._vocabulary.encode(as_tokenised(character.lower()).lower())
        # Phones curl apostrophes, and a model writes the straight ones that it was trained on.
        return self._vocabulary.decode(tokens).strip().replace("\u2019", "'")

    def _see_utterance(self, utterance: str) -> _Seen:
        text, spans, scripts = [], [], []
        for start, end in _characters(utterance):
            ahead = utterance[start : start + _LONGEST_MARKER]
            is_escaped = ahead[0] in "[<" and escape(ahead).startswith(f"{ahead[0]} ")
            folded = self._fold(utterance[start:end])
            for character in f"{folded} " if is_escaped else folded:
                text.append(character)
                spans.append((start, end))
                scripts.append(_script(utterance[start]))
        return _Seen("".join(text), spans, scripts)


def _characters(text: str) -> Iterator[tuple[int, int]]:
    """Yields the span of each character with the accents that follow it."""
    starts = [i for i, c in enumerate(text) if not (i and unicodedata.category(c)[0] == "M")]
    return zip(starts, [*starts[1:], len(text)], strict=False)


def _script(character: str) -> str:
    """Tells letters and digits from the rest, and from those of scripts that use no spaces."""
    if not character.isalnum():
        return ""
    return "wide" if unicodedata.east_asian_width(character) == "W" else "narrow"


def _splits_a_word(seen: _Seen, position: int) -> bool:
    inside = 0 < position < len(seen.text)
    return inside and seen.scripts[position - 1] == seen.scripts[position] != ""


def _exact(value: str, seen: _Seen) -> Iterator[tuple[int, int]]:
    """Yields whole-word matches. A space may be absent, since escaping adds some."""
    words = [re.sub(f"{UNKNOWN}+", f"{UNKNOWN}+", re.escape(word)) for word in value.split()]
    # Between two unknown runs the space is real, and without it the search would backtrack.
    pattern = " *".join(words).replace(f"{UNKNOWN}+ *{UNKNOWN}", f"{UNKNOWN}+ +{UNKNOWN}")
    for match in re.finditer(pattern, seen.text) if words else ():
        if not any(_splits_a_word(seen, edge) for edge in match.span()):
            yield match.span()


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
    inside = [position for position in range(start, end) if seen.scripts[position]]
    return (inside[0], inside[-1] + 1) if inside else None
