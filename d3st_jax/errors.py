"""The error for a user's mistake, and helpers that word it."""

import difflib
from collections.abc import Collection


class InputError(ValueError):
    """A mistake in a file, flag or setting. Commands print its message and exit with status 2."""


def suggest(name: str, known: Collection[str]) -> str:
    """Words a remedy for an unknown name: the nearest known one, or else the first few."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    shown = sorted(known)[:12]
    return f"Choose from: {', '.join(shown) or 'nothing'}{', ...' * (len(known) > len(shown))}."


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    """Refuses a value that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {what} {value!r}. {suggest(str(value), choices)}")


def check_at_least(what: str, value: float | None, lowest: float) -> None:
    """Refuses a number below its lowest sensible value. None, for an unset one, passes."""
    if value is not None and not value >= lowest:
        raise InputError(f"{what} must be at least {lowest}, but is {value}.")
