"""How the formats that name their slots write a value, and `name=value` pairs, and read both."""

import random
import re
from collections.abc import Sequence

from d3st_jax.dialogue.records import DONTCARE, Slot, State
from d3st_jax.prompts.format import Legend, Parsed
from d3st_jax.prompts.grammar import NO_SUCH_OPTION, find_option, option_letters
from d3st_jax.prompts.text import as_tokenised, format_phrase

UNFILLED = "none"

_LIKE_UNFILLED = re.compile(f'"*{UNFILLED}"*')
_PAIR_START = re.compile(r"\s(?=[^\s=]+=)")
_AFTER_A_WORD = re.compile(r"(?<=\S)=")


def legend_of(slots: Sequence[Slot], rng: random.Random) -> Legend:
    """Draws an order for the slots, and for each categorical one's options."""
    slots = sorted(slots, key=lambda _: rng.random())
    options = {
        slot.name: tuple(sorted(slot.possible_values, key=lambda _: rng.random()))
        for slot in slots
        if slot.is_categorical
    }
    return Legend(tuple([slot.name for slot in slots]), (), options)


def as_value(text: str) -> str:
    """Writes a value. A real `None`, as SGD has for subtitles, gains quotes to tell it apart."""
    text = format_phrase(text)
    return f'"{text}"' if _LIKE_UNFILLED.fullmatch(as_tokenised(text)) else text


def lettered(options: Sequence[str]) -> str:
    """Lists options as `a) economy b) flexible`."""
    return " ".join(f"{option_letters(i)}) {format_phrase(o)}" for i, o in enumerate(options))


def write_value(values: Sequence[str], options: Sequence[str], *, as_letter: bool) -> str:
    """Writes the first spelling of a slot's value, or `none` if it has none."""
    if not values:
        return UNFILLED
    position = find_option(values[0], options)
    if position is not None:
        return option_letters(position) if as_letter else as_value(options[position])
    if options and as_letter and values[0] != DONTCARE:
        return NO_SUCH_OPTION
    return as_value(values[0]) or UNFILLED


def read_value(text: str, options: Sequence[str], *, as_letter: bool) -> tuple[str, ...] | None:
    """Reverses `write_value`. None stands for text that is no value of the slot."""
    if text == UNFILLED:
        return ()
    if options and as_letter and text != DONTCARE:
        by_letter = {option_letters(i): option for i, option in enumerate(options)}
        return (by_letter[text],) if text in by_letter else None
    if _LIKE_UNFILLED.fullmatch(text) and text[0] == text[-1] == '"':
        text = text[1:-1]
    position = find_option(text, options)
    return (options[position],) if position is not None else (text,) if text else None


def output_text(text: str) -> str:
    """Drops the special tokens that other people's decoders leave in an output."""
    return text.partition("</s>")[0].replace("<pad>", "").strip()


def pair_name(slot: str) -> str:
    """Writes a slot's name as one word."""
    return format_phrase(slot.replace("=", " ")).replace(" ", "_")


def write_pair(slot: str, state: State, legend: Legend, *, as_letter: bool = True) -> str:
    """Writes `name=value`, by default with a letter for an option."""
    values, options = state.slot_values.get(slot, ()), legend.options.get(slot, ())
    value = write_value(values, options, as_letter=as_letter)
    # `a=b` within a value becomes `a =b`, which cannot start a pair.
    spaced, count = _AFTER_A_WORD.subn(" =", as_tokenised(value))
    return f"{pair_name(slot)}={spaced if count else value}"


def parse_pairs(text: str, legend: Legend, *, as_letter: bool = True) -> Parsed:
    """Reads `name=value` pairs, keeping those that are well formed."""
    slots = {pair_name(slot): slot for slot in legend.slots}
    found: dict[str, tuple[str, ...]] = {}
    faults = []
    for pair in _PAIR_START.split(text) if text else ():
        name, is_pair, value = pair.partition("=")
        if not is_pair or name not in slots:
            faults.append("unknown_slot" if is_pair else "not_a_pair")
            continue
        if (slot := slots[name]) in found:
            faults.append("repeated_slot")
        values = read_value(value.strip(), legend.options.get(slot, ()), as_letter=as_letter)
        if values is None:
            faults.append("unknown_option" if slot in legend.options else "empty_value")
        found[slot] = values or ()
    return Parsed(State(slot_values={s: v for s, v in found.items() if v}), tuple(faults))
