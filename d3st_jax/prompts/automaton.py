"""The outputs that D3ST's parser reads without a fault, as an automaton over characters.

An automaton cannot count, so an edge may *claim* a slot, and a path may claim each just once.
Slot `k` is claim `1 + 2k` when it gets a value, and claim `2 + 2k` when it is requested.
"""

import collections
import dataclasses
import string
from collections.abc import Hashable, Iterable, Sequence

from d3st_jax.dialogue.records import DONTCARE
from d3st_jax.errors import InputError
from d3st_jax.prompts.d3st import D3stFormat
from d3st_jax.prompts.format import PromptFormat
from d3st_jax.prompts.grammar import option_letters

OTHER = "other"
END = "</s>"
NO_CLAIM = 0
START, FINISH = 0, 1

_TEXT = (*string.digits, *string.ascii_lowercase, " ", "=", "|", OTHER)
SYMBOLS = (*_TEXT, "[states]", "[intents]", "[req_slots]", END)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Automaton:
    """Maps a state and a symbol to the next state and the claim made on the way."""

    edges: dict[tuple[int, str], tuple[int, int]]
    states: int
    claims: int


class _Builder:
    """Numbers states as they are first named. A later edge replaces an earlier one."""

    def __init__(self) -> None:
        self.numbers: dict[Hashable, int] = collections.defaultdict(lambda: len(self.numbers))
        self.numbers.update(start=START, finish=FINISH)
        self.edges: dict[tuple[int, str], tuple[int, int]] = {}

    def link(
        self, old: Hashable, symbols: Iterable[str], new: Hashable, claim: int = NO_CLAIM
    ) -> None:
        for symbol in symbols:
            self.edges[self.numbers[old], symbol] = (self.numbers[new], claim)

    def spell(self, root: Hashable, word: str) -> Hashable:
        """Adds a word to the tree of words under `root`, and names the state at its end."""
        state = root
        for length, character in enumerate(word, start=1):
            previous, state = state, (root, word[:length])
            self.link(previous, character, state)
        return state


def target_automaton(prompts: PromptFormat, options: Sequence[int], intents: int) -> Automaton:
    """Accepts a prompt's own indices, each slot's own options and at most one intent.

    Args:
        prompts: The prompt's format.
        options: Each slot's number of options, in prompt order; 0 for free text.
        intents: The number of intents.
    """
    if type(prompts).parse is not D3stFormat.parse:
        raise InputError(
            f"Constraints know D3ST's targets only, and {prompts.name} has its own. Turn them off."
        )
    builder = _Builder()
    builder.link("start", " ", "start")
    builder.link("start", ["[states]"], "gap")
    _free_text(builder)
    _end_pair(builder, "gap")
    for index, count in enumerate(options):
        value: Hashable = "text"
        if count:
            value = _options(builder, index, count, len(options))
        builder.link(builder.spell("gap", str(index)), "=", value, 1 + 2 * index)
        # Within free text, digits after a space are an index only if `=` follows.
        for length in range(1, len(str(index)) + 1):
            prefix = ("space", str(index)[:length])
            if prefix not in builder.numbers:
                _digits_in_text(builder, prefix)
        builder.link(builder.spell("space", str(index)), "=", value, 1 + 2 * index)
    _intent_and_requests(builder, len(options), intents)
    claims = 1 + 2 * len(options)
    return Automaton(edges=builder.edges, states=len(builder.numbers), claims=claims)


def _intent_and_requests(builder: _Builder, slots: int, intents: int) -> None:
    named = [builder.spell("intents", f"i{index}") for index in range(intents)]
    for state in ("intents", "chosen", *named):
        builder.link(state, " ", "intents" if state == "intents" else "chosen")
        builder.link(state, ["[req_slots]"], "requests")
    builder.link("requests", " ", "requests")
    builder.link("requests", [END], "finish")
    for index in range(slots):
        request = builder.spell("requests", str(index))
        builder.link(request, " ", "requests", 2 + 2 * index)
        builder.link(request, [END], "finish", 2 + 2 * index)


def _end_pair(builder: _Builder, state: Hashable) -> None:
    builder.link(state, " ", "gap")
    builder.link(state, ["[intents]"], "intents")


def _in_text(builder: _Builder, state: Hashable) -> None:
    builder.link(state, _TEXT, "text")
    builder.link(state, " ", "space")
    builder.link(state, ["[intents]"], "intents")


def _digits_in_text(builder: _Builder, state: Hashable) -> None:
    _in_text(builder, state)
    builder.link(state, string.digits, "number")
    del builder.edges[builder.numbers[state], "="]


def _free_text(builder: _Builder) -> None:
    """Any text. As in the parser, no pair starts straight after the separator ` || `."""
    for state in ("text", "space", "bar", "bars", "separator"):
        _in_text(builder, state)
    _digits_in_text(builder, "number")
    builder.link("space", string.digits, "number")
    builder.link("space", "|", "bar")
    builder.link("bar", "|", "bars")
    builder.link("bars", " ", "separator")
    builder.link("separator", "|", "bar")


def _options(builder: _Builder, index: int, count: int, slots: int) -> Hashable:
    """A lone `dontcare`, or labels joined by the separator. Returns the state where they start."""
    first, later, after = ((stage, index) for stage in ("first", "later", "after"))
    builder.link(first, DONTCARE[0], "d")
    _end_pair(builder, builder.spell("d", DONTCARE[1:]))
    for position in range(count):
        label = builder.spell(later, f"{index}{option_letters(position)}")
        builder.link(label, " ", after)
        builder.link(label, ["[intents]"], "intents")
    builder.link(first, str(index)[0], (later, str(index)[0]))
    builder.link(builder.spell(after, "||"), " ", later)
    _end_pair(builder, after)
    for digit in range(min(10, slots)):
        builder.link(after, str(digit), ("gap", str(digit)))
    return first
