"""Normalises MultiWOZ's slot names and values as the official evaluator does, oddities included."""

from collections.abc import Mapping, Sequence

from d3st_jax.scoring import aliases

_SHORT_NAMES = {"arriveby": "arrive", "leaveat": "leave"}
_TIMES_IN_WORDS = {"one o'clock p.m": "13:00", "ten o'clock a.m": "10:00"}


def _lookup(table: Mapping[str, Mapping[str, Sequence[str]]]) -> dict[tuple[str, str], str]:
    return {
        (kind, spelling): canonical
        for kind, values in table.items()
        for canonical, spellings in values.items()
        for spelling in spellings
    }


_OFFICIAL = _lookup(aliases.OFFICIAL)
_WITH_B_AND_B = _OFFICIAL | _lookup(aliases.WITH_B_AND_B)
_EXTENDED = _OFFICIAL | _lookup(aliases.EXTENSION)


def normalise_slot(name: str) -> str:
    """Gives `leave` for `leaveAt` and `leave at`. The name has no domain."""
    name = name.lower().replace(" ", "")
    return _SHORT_NAMES.get(name, name)


def normalise_value(
    slot: str, value: str, *, extended: bool = False, b_and_b: bool | None = None
) -> str | None:
    """Normalises a value, or gives None for one that the official evaluator crashes on.

    Args:
        slot: A normalised slot name.
        value: The value as predicted or annotated.
        extended: Whether to add the rules of the report's extension.
        b_and_b: Whether to add the evaluator's later rules for names. The extension has them, so
            by default they go with it.
    """
    known = _EXTENDED if extended else _OFFICIAL
    if slot in ("name", "destination", "departure"):
        value = value.strip().lower().replace(" & ", " and ").replace("&", " and ")
        value = value.replace(" '", "'")
        if extended if b_and_b is None else b_and_b:
            value, known = value.replace("bed and breakfast", "b and b"), _WITH_B_AND_B
        return known.get(("name", value), value)
    if slot in ("arrive", "leave", "time"):
        value = value.strip().lower()
        return known.get(("time", value)) or _clock_time(value)
    if slot in ("parking", "internet"):
        return "yes" if value == "free" else value
    if slot == "food":
        value = value.strip().lower()
    return known.get((slot, value), value)


def _clock_time(text: str) -> str | None:
    for words, time in _TIMES_IN_WORDS.items():
        if text.startswith(words):
            return time
    text = text[3:] if text.startswith("by") else text
    for word in ("after", "afer"):
        text = text.removeprefix(word).strip() if text.startswith(word) else text
    text = _without_endings(text, "am", "a.m.")
    if text.endswith(("pm", "p.m.")):
        text = _without_endings(text, "pm", "p.m.")
        hour, colon, minutes = text.partition(":")
        if text.count(":") == 1 or text.isdigit():
            try:
                # Even to 12: half past noon becomes 24:30.
                return f"{int(hour) + 12}:{minutes if colon else '00'}"
            except ValueError:
                return None
    return _padded(text) if text else "00:00"


def _without_endings(text: str, *endings: str) -> str:
    for ending in endings:
        text = text.removesuffix(ending).strip() if text.endswith(ending) else text
    return text


def _padded(text: str) -> str:
    text = text[:-1] if text[-1] in ".,?" else text
    if text.isdigit():
        return f"{text[:2]}:{text[2:]}" if len(text) == 4 else f"{text.zfill(2)}:00"
    if ":" in text:
        text = text.replace(" ", "")
    if len(text) == 4 and text[1] == ":":
        hour, minutes = text.split(":")[:2]
        return f"{hour.zfill(2)}:{minutes}"
    return text
