"""Draws text from patterns, so that a few words of material stand for many sentences.

`a|b` is either, `(a|b)` groups, `[a]` may be left out, and `<name>` is another pattern. `<2-30>` is
a number, `<3d>` three digits, `<2L>` two capitals and `<6x>` six hexadecimal digits. `<name.slug>`
is in lower-case ASCII, without spaces. `{name}` is filled in by the caller.
"""

import functools
import random
import re
import string
import unicodedata
from collections.abc import Mapping

_Choice = tuple[tuple["str | _Choice", ...], ...]

_SYNTAX = re.compile(r"([()\[\]|]|<[\w.-]+>)")
_RANGE = re.compile(r"(\d+)-(\d+)")
_CHARACTERS = {"d": string.digits, "L": string.ascii_uppercase, "x": "0123456789abcdef"}
_LITERALS = {"lp": "(", "rp": ")", "nl": "\n"}
_BLANK = re.compile(r"\{(\w+)\}")
_LOOSE_SPACE = re.compile(r" +(?=[ ,?!\n]|\.(?!\w))|(?<=\n) +")


def alternatives(pattern: str) -> list[str]:
    """Splits a pattern at its outermost bars."""
    parts, depth = [""], 0
    for token in _SYNTAX.split(pattern):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == "|" and not depth:
            parts.append("")
        else:
            parts[-1] += token
    if depth:
        raise ValueError(f"The brackets of {pattern!r} do not match. Correct that pattern.")
    return [part.strip() for part in parts if part.strip()]


@functools.cache
def _parse(pattern: str) -> _Choice:
    tokens = iter(_SYNTAX.split("|".join(alternatives(pattern))))

    def choice() -> _Choice:
        branches: list[list[str | _Choice]] = [[]]
        for token in tokens:
            if token in (")", "]"):
                break
            if token == "|":
                branches.append([])
            elif token == "(":
                branches[-1].append(choice())
            elif token == "[":
                branches[-1].append(((choice(),), ()))
            elif token:
                branches[-1].append(token)
        return tuple(map(tuple, branches))

    return choice()


class Grammar:
    """Named patterns, and the draws that choose among their wordings."""

    def __init__(self, banks: Mapping[str, str], rng: random.Random) -> None:
        self._banks = banks
        self.rng = rng

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def draw(self, pattern: str, /, **blanks: str) -> str:
        """Gives one of a pattern's wordings."""
        text = self._expand(_parse(pattern))
        if "{" in text:
            text = _BLANK.sub(lambda blank: blanks[blank[1]], text)
        return _LOOSE_SPACE.sub("", text).strip(" ")

    def say(self, bank: str, **blanks: str) -> str:
        """Gives one of a named pattern's wordings."""
        return self.draw(self._banks[bank], **blanks)

    def _expand(self, choice: _Choice) -> str:
        text = ""
        for part in choice[int(self.rng.random() * len(choice))] if choice else ():
            if not isinstance(part, str):
                text += self._expand(part)
            else:
                text += self._look_up(part[1:-1]) if part[0] == "<" else part
        return text

    def _look_up(self, name: str) -> str:
        if name in self._banks:
            return self._expand(_parse(self._banks[name]))
        if name in _LITERALS:
            return _LITERALS[name]
        if name.endswith(".slug"):
            text = unicodedata.normalize("NFKD", self._look_up(name.removesuffix(".slug")))
            return re.sub(r"[^a-z0-9]", "", text.lower())
        if bounds := _RANGE.fullmatch(name):
            return str(self.rng.randint(int(bounds[1]), int(bounds[2])))
        if name[:-1].isdigit() and name[-1] in _CHARACTERS:
            return "".join(self.rng.choices(_CHARACTERS[name[-1]], k=int(name[:-1])))
        raise ValueError(f"No pattern is named <{name}>. Add it to values.toml or phrases.toml.")
