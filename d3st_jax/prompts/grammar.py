"""D3ST's targets, written and parsed: `[states] 0=0a 1=fresno [intents] i0 [req_slots] 2`."""

import functools
import re
import string
from collections.abc import Sequence

from d3st_jax.dialogue.records import DONTCARE, NO_INTENT, State
from d3st_jax.prompts.format import Legend, Parsed
from d3st_jax.prompts.text import as_tokenised, format_phrase

NO_SUCH_OPTION = "unknown"

_SEPARATOR = " || "
_PAIR_START = re.compile(r"(?<! \|\|)\s(?=\d+=)")
_SYNTAX_IN_VALUE = re.compile(r"\|(?=\|)|\s\d+(?==)")
_NOT_IN_SPELLING = re.compile(r"[\s']")


@functools.cache
def option_letters(position: int) -> str:
    """Letters an option by its position from 0: `a` to `z`, then `aa`, `ab` and so on."""
    rounds, letter = divmod(position, 26)
    return (option_letters(rounds - 1) if rounds else "") + string.ascii_lowercase[letter]


def write_target(state: State, legend: Legend) -> str:
    """Writes a state, without any slot or intent that the legend lacks."""
    words = ["[states]"]
    for index, slot in enumerate(legend.slots):
        if values := state.slot_values.get(slot):
            if options := legend.options.get(slot):
                written = [_label(value, index, options) for value in values]
            else:
                written = [text for value in values if (text := _free_text(value))]
            if written:
                words.append(f"{index}={_SEPARATOR.join(written)}")
    words.append("[intents]")
    if state.active_intent in legend.intents:
        words.append(f"i{legend.intents.index(state.active_intent)}")
    words.append("[req_slots]")
    words += [str(legend.slots.index(s)) for s in state.requested_slots if s in legend.slots]
    return " ".join(words)


@functools.lru_cache(maxsize=2**16)
def _free_text(value: str) -> str:
    """Writes ` 2=` as ` 2 =` and `||` as `| |`, so that neither can end the value."""
    text = format_phrase(value)
    spaced, count = _SYNTAX_IN_VALUE.subn(r"\g<0> ", as_tokenised(text))
    return spaced if count else text


def _spelling(value: str) -> str:
    return _NOT_IN_SPELLING.sub("", value.lower())


def find_option(value: str, options: Sequence[str]) -> int | None:
    """Finds a value among the options, if need be without case, spaces and apostrophes."""
    if value in options and value != DONTCARE:
        return options.index(value)
    if not options or (spelling := _spelling(value)) == DONTCARE:
        return None
    return next((i for i, option in enumerate(options) if _spelling(option) == spelling), None)


def _label(value: str, index: int, options: Sequence[str]) -> str:
    if (position := find_option(value, options)) is not None:
        return f"{index}{option_letters(position)}"
    return DONTCARE if _spelling(value) == DONTCARE else NO_SUCH_OPTION


def parse_target(text: str, legend: Legend) -> Parsed:
    """Reads a model's output, keeping what is well formed and naming the faults in the rest."""
    if "</s>" in text:
        text = text.rpartition("</s>")[0]
    # The first [states] and the last usable others count, as in the report's parser.
    before, _, rest = text.partition("[states]")
    rest, has_requests, requests = rest.rpartition("[req_slots]")
    pairs, has_intents, intent = rest.rpartition("[intents]")
    if not (has_intents and has_requests):
        return Parsed(State(), ("missing_marker",))
    faults = ["text_before_states"] if before.replace("<pad>", "").strip() else []
    slots = {str(index): slot for index, slot in enumerate(legend.slots)}
    slot_values = _parse_pairs(pairs, slots, legend, faults)
    intents = {"": NO_INTENT} | {f"i{index}": name for index, name in enumerate(legend.intents)}
    if intent.strip() not in intents:
        faults.append("unknown_intent")
    faults += ["unknown_request" for index in requests.split() if index not in slots]
    state = State(
        active_intent=intents.get(intent.strip(), NO_INTENT),
        requested_slots=tuple(slots[index] for index in requests.split() if index in slots),
        slot_values=slot_values,
    )
    return Parsed(state, tuple(faults))


def _parse_pairs(
    text: str, slots: dict[str, str], legend: Legend, faults: list[str]
) -> dict[str, tuple[str, ...]]:
    slot_values: dict[str, tuple[str, ...]] = {}
    for pair in _PAIR_START.split(text.strip()) if text.strip() else ():
        index, has_value, value = pair.partition("=")
        if not has_value or index not in slots:
            faults.append("unknown_slot" if has_value else "not_a_pair")
            continue
        slot = slots[index]
        if slot in slot_values:
            faults.append("repeated_slot")
        parts = tuple(part.strip() for part in value.split(_SEPARATOR))
        options = legend.options.get(slot)
        if not options or parts == (DONTCARE,):
            earlier = slot_values.get(slot, ()) if options else ()
            slot_values[slot] = earlier + parts
            continue
        by_label = {f"{index}{option_letters(i)}": option for i, option in enumerate(options)}
        faults += ["unknown_option" for part in parts if part not in by_label]
        if chosen := tuple(by_label[part] for part in parts if part in by_label):
            slot_values[slot] = slot_values.get(slot, ()) + chosen
    return slot_values
