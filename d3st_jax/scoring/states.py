"""Scores the states that any system predicted, given as plain rows."""

import collections
import difflib
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from d3st_jax import files
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.corpus import Corpus, split_name
from d3st_jax.dialogue.records import USER, Dialogue, Frame, Split
from d3st_jax.errors import InputError, suggest
from d3st_jax.scoring.predictions import FrameKey, Predictions, describe, unknown_dialogue
from d3st_jax.scoring.results import ORIGINAL, Scores
from d3st_jax.scoring.score import score_predictions
from d3st_jax.scoring.spellings import Names, Speller, plain

_OPTIONAL_PARTS = ("active_intent", "requested_slots")
_KEYS = ("dialogue_id", "turn", "service", "slot_values", "variant", *_OPTIONAL_PARTS)
# Likely names for the optional keys that are too unlike them to pass for misspellings.
_OTHER_NAMES = {"active_intent": ("intent",), "requested_slots": ("requests", "requested")}

_log = logging.getLogger(__name__)


def score_states(
    data: str | Path | Corpus,
    split: str,
    states: str | Path | Iterable[Mapping[str, Any]],
    *,
    variant: str | None = None,
    fuzzy: str = "levenshtein",
    across_turn: bool = False,
    partial: bool = False,
    b_and_b: bool = True,
) -> Scores:
    """Scores states as an LLM or any other system writes them.

    Names and values are read as the schema spells them, and the signature says what that changed.

    Args:
        data: SGD's root, a MultiWOZ version's folder, or an open corpus.
        split: The split that was predicted.
        states: Rows, or a JSON Lines file of them. Each has `dialogue_id`, `turn` (the position
            among both speakers' turns, from 0), `service` (optional on MultiWOZ) and
            `slot_values`. `active_intent` and `requested_slots` are scored if they are given.
        variant: The only schema variant to score. By default, all that the rows are under.
        fuzzy: How values are matched: `levenshtein`, `difflib` or `none`.
        across_turn: Whether a turn's frames are judged together. MultiWOZ's always are.
        partial: Whether to score just the frames given. Otherwise a dialogue that lacks one is
            refused.
        b_and_b: Whether MultiWOZ's names follow the rules that its evaluator gained in 2023, by
            which `bed and breakfast` is `b and b`.
    """
    corpus, split = data if isinstance(data, Corpus) else open_corpus(data), split_name(split)
    if isinstance(states, str | os.PathLike):
        rows = read_states(Path(states).expanduser())
    else:
        rows = ((f"states[{position}]", row) for position, row in enumerate(states))
    predictions = parse_states(rows, corpus, split, variant)
    return score_predictions(
        corpus,
        split,
        predictions,
        fuzzy=fuzzy,
        across_turn=across_turn,
        partial=partial,
        b_and_b=b_and_b,
    )


def read_states(path: Path) -> Iterator[tuple[str, Any]]:
    """Yields each line's place, for messages, and its row."""
    try:
        yield from files.read_json_lines(path, dict[str, Any])
    except InputError as error:
        raise InputError(f"{error} A file of states has one JSON object a line.") from None


def parse_states(
    rows: Iterable[tuple[str, Any]], corpus: Corpus, split: str, variant: str | None = None
) -> list[Predictions]:
    """Reads rows of states, each given after its place, and groups them by schema variant."""
    corpus.services(split, variant)  # A wrong name is refused before any row is read.
    services = {v: Names(corpus.services(split, v)) for v in (variant, None)}
    by_variant = collections.defaultdict(list)
    checked = set()
    for place, row in rows:
        if not isinstance(row, Mapping):
            raise InputError(
                f"{place} is a {type(row).__name__}, not a dict. Give a list of dicts, such as a "
                'DataFrame\'s to_dict("records").'
            )
        if (keys := tuple(row)) not in checked:
            _check_keys(row, corpus, place)
            checked.add(keys)
        by_variant[_variant(row, place, corpus, split, services)].append((place, row))
    if variant is not None and by_variant and variant not in by_variant:
        present = ", ".join(sorted(name or ORIGINAL for name in by_variant))
        raise InputError(f"No row is under variant {variant}, only {present}. Name no variant.")
    return [
        _parse_variant(group, corpus.split(split, name), corpus.kind)
        for name, group in by_variant.items()
        if variant in (None, name)
    ]


def _check_keys(row: Mapping[Any, Any], corpus: Corpus, place: str) -> None:
    """Refuses a missing key, and a misspelt optional one, which would go unscored."""
    others = {str(key).lower(): key for key in row if key not in _KEYS}
    optional = {"variant", *_OPTIONAL_PARTS, *(["service"] if corpus.kind == "multiwoz" else [])}
    for key in (key for key in _KEYS if key not in row):
        near = difflib.get_close_matches(key, others, cutoff=0.8 if key in optional else 0.6)
        near += [name for name in _OTHER_NAMES.get(key, ()) if name in others]
        if near:
            raise InputError(f'{place} has "{others[near[0]]}" but no "{key}". Rename that key.')
        if key not in optional:
            raise InputError(
                f'{place} has no "{key}". A row needs "dialogue_id", "turn", "service" and '
                f'"slot_values", and this one has {", ".join(map(repr, row)) or "nothing"}.'
            )


def _variant(
    row: Mapping[str, Any], place: str, corpus: Corpus, split: str, known: dict[str | None, Names]
) -> str | None:
    """Gives the variant that a row names, or else the first in `known` that has its service."""
    if (named := plain(row.get("variant"))) is not None:
        if named != ORIGINAL and str(named) not in known:
            if named not in (choices := [ORIGINAL, *corpus.variants(split)]):
                remedy = suggest(str(named), choices)
                raise InputError(f"{place}: there is no schema variant {named!r}. {remedy}")
            known[named] = Names(corpus.services(split, named))
        return None if named == ORIGINAL else named
    if corpus.kind == "multiwoz":  # Its variants differ only in their descriptions.
        return next(iter(known))
    service = str(row["service"])
    if not any(names.find(service) for names in known.values()):
        known |= {v: Names(corpus.services(split, v)) for v in corpus.variants(split)}
    return next((v for v, names in known.items() if names.find(service)), next(iter(known)))


def _parse_variant(rows: list[tuple[str, Any]], split: Split, kind: str) -> Predictions:
    dialogues = {dialogue.id: dialogue for dialogue in split.dialogues}
    # Python and pandas read SGD's `1_00000` as the number 100000.
    numbers = [(str(int(i)), i) for i in dialogues if re.fullmatch(r"\d+(_\d+)*", i)]
    ids = Names(dialogues, [*numbers, *((f"{i}.json", i) for i in dialogues)])
    services = Names(split.services)
    spellers = {name: Speller(service) for name, service in split.services.items()}
    frames, faults, changes = {}, {}, set()
    places: dict[FrameKey, str] = {}
    for place, row in rows:
        if (dialogue_id := ids.find(_text(row["dialogue_id"]))) is None:
            raise InputError(f"{place}: {unknown_dialogue(_text(row['dialogue_id']), split)}")
        turn = _turn(row["turn"], dialogues[dialogue_id], place)
        service = _service(row, services, kind, place)
        if (key := (dialogue_id, turn, service)) in places:
            raise InputError(f"{place} repeats {places[key]}: {describe(key)}. Keep one of them.")
        places[key] = place
        if key != (row["dialogue_id"], row["turn"], row.get("service", service)):
            changes.add("ids")
        for gold in dialogues[dialogue_id].turns[turn].frames:
            if gold.service == service and gold.state is not None:
                state, found = spellers[service].state(row, gold.state, place)
                frames[key], faults[key] = Frame(service, state), tuple(found)
    # SGD's evaluator ignores frames of other services too, but a dialogue must not vanish so.
    scored, surplus = {key[0] for key in frames}, [key for key in places if key not in frames]
    if lost := [key for key in surplus if key[0] not in scored]:
        raise InputError(
            f"{places[lost[0]]}: the corpus has no state for {describe(lost[0])}, nor for any "
            "other row of that dialogue. Give a row for each service that a turn is labelled with."
        )
    if surplus:
        _log.warning(
            "Ignored %d rows for services that their turns are not labelled with, from %s on.",
            *(len(surplus), places[surplus[0]]),
        )
    strays = {k: words for speller in spellers.values() for k, words in speller.strays.items()}
    for stray, words in strays.items():
        _log.warning("Some states do not fit the schema (%s), such as %s", stray, words)
    changes = changes.union(*(speller.changes for speller in spellers.values()))
    recipe = {
        "input": "states",
        "normalised": ", ".join(sorted(changes)) or "nothing",
        "ignored_keys": ", ".join(sorted({str(k) for _, r in rows for k in r if k not in _KEYS})),
        "ignored_rows": str(len(surplus)) if surplus else "",
    }
    return Predictions(
        frames=frames,
        variant=split.variant,
        faults={key: found for key, found in faults.items() if found},
        recipe={name: value for name, value in recipe.items() if value},
        unpredicted=[p for p in _OPTIONAL_PARTS if kind == "multiwoz" or not _is_given(p, rows)],
    )


def _text(value: Any) -> str:
    return str(plain(value)).strip().removesuffix(".0")


def _turn(given: Any, dialogue: Dialogue, place: str) -> int:
    position = int(_text(given)) if re.fullmatch(r"0|[1-9][0-9]{0,8}", _text(given)) else -1
    if not 0 <= position < len(dialogue.turns) or dialogue.turns[position].speaker != USER:
        user_turns = [str(n) for n, turn in enumerate(dialogue.turns) if turn.speaker == USER]
        raise InputError(
            f'{place}: "turn" is {given!r}, but the user turns of dialogue {dialogue.id} are '
            f"{', '.join(user_turns)}. Count both speakers' turns from 0. If you count only the "
            "user's from 0, double the number."
        )
    return position


def _service(row: Mapping[str, Any], services: Names, kind: str, place: str) -> str:
    given = plain(row.get("service"))
    if kind == "multiwoz" and given is None:
        return next(iter(services.known))
    if found := services.find(str(given)):
        return found
    remedy = suggest(str(given), services.known)
    if kind == "multiwoz":
        remedy = (
            "MultiWOZ has one state a turn, over all domains: give a turn one row, with no "
            '"service" and with slots such as "hotel-area".'
        )
    raise InputError(f"{place}: the schema has no service {given!r}. {remedy}")


def _is_given(part: str, rows: list[tuple[str, Any]]) -> bool:
    """Says whether the system predicts a part. One that is null throughout is not predicted."""
    if all(plain(row.get(part)) is None for _, row in rows):
        return False
    if lacking := next((place for place, row in rows if part not in row), None):
        raise InputError(
            f'{lacking} has no "{part}", though other rows have. Give it in every row, as null '
            "where there is none, or in no row."
        )
    return True
