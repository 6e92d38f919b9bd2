"""Scores a tracker on 40 model-written, model-labelled conversations about five services.

Nothing may be trained or tuned on them. In conversations.txt, a blank line ends a conversation, and
`=>` follows a user's turn with what it changes. `|` parts a value's spellings, and none removes it.
"""

import argparse
import collections
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from d3st_jax import ServiceState, Tracker
from d3st_jax.dialogue.records import NO_INTENT
from d3st_jax.dialogue.schemas import read_schema
from d3st_jax.files import read_text

HERE = Path(__file__).parent
SURE = 0.9

# The right spellings, in lower case, by service and slot. The intent goes as a slot, `intent`.
Labels = dict[tuple[str, str], list[str]]


class Line(NamedTuple):
    """A turn. Only the user's have labels, which are the whole state after them."""

    text: str
    labels: Labels | None


def read_conversations() -> Iterator[list[Line]]:
    """Yields each conversation's turns."""
    for block in read_text(HERE / "conversations.txt").strip().split("\n\n"):
        lines, labels = [], Labels()
        for line in block.splitlines():
            speaker, _, rest = line.partition(": ")
            text, _, changes = rest.partition(" => ")
            service, _, pairs = changes.partition(": ")
            for slot, _, value in (pair.partition("=") for pair in pairs.split("; ") if pair):
                labels = labels | {(service, slot): value.lower().split("|")}
            held = {key: spellings for key, spellings in labels.items() if spellings != [""]}
            lines.append(Line(text, held if speaker == "U" else None))
        yield lines


def _mistakes(states: Mapping[str, ServiceState], labels: Labels) -> dict[tuple[str, str], str]:
    found = {(n, slot): v for n, state in states.items() for slot, v in state.slot_values.items()}
    for name, state in states.items():
        if state.active_intent != NO_INTENT:
            found[name, "intent"] = state.active_intent
    return {
        key: f"{'.'.join(key)} is {found.get(key)!r}, not {labels.get(key, [None])[0]!r}"
        for key in sorted({*found, *labels})
        if found.get(key, "").lower() not in labels.get(key, ())
    }


def _score(tracker: Tracker, lines: list[Line], *, show: bool) -> collections.Counter[str]:
    counts, conversation = collections.Counter[str](), tracker.conversation()
    for text, labels in lines:
        if labels is None:
            conversation.add_system(text)
            continue
        states = conversation.add_user(text)
        wrong = _mistakes(states, labels)
        counts.update(turns=1, right_turns=not wrong)
        for name, state in states.items():
            for slot in state.slot_values:
                if state.evidence[slot].confidence > SURE:
                    counts.update(sure=1, right_sure=(name, slot) not in wrong)
        if show and wrong:
            print(text, *wrong.values(), sep="\n    ")
    return counts


def main() -> None:
    """Tracks each conversation among its own services, and then among all five."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="pointer-small")
    parser.add_argument("--show", action="store_true", help="print each wrong turn")
    args = parser.parse_args()
    services = read_schema(HERE / "schema.json")
    trackers: dict[tuple[str, ...], Tracker] = {}
    for label, only_own in (("Its own services", True), ("All five", False)):
        counts = collections.Counter[str]()
        for lines in read_conversations():
            own = {name for line in lines for name, _ in line.labels or ()}
            names = tuple(name for name in services if name in own or not only_own)
            if names not in trackers:
                trackers[names] = Tracker.load(args.model, [services[name] for name in names])
            counts += _score(trackers[names], lines, show=args.show)
        print(
            f"{label}: {counts['right_turns']} of {counts['turns']} turns wholly right; "
            f"{counts['right_sure']} of {counts['sure']} values with confidence above {SURE} right."
        )


if __name__ == "__main__":
    main()
