"""Writes the demo's sample corpus, in SGD's layout, from the phrase banks in scripts/sample/.

A value enters an utterance as a mark, `[slot=value]`. Acts, spans and states are all read from
those marks, so the labels cannot disagree with the text.
"""

import argparse
import dataclasses
import json
import random
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Json = dict[str, Any]

BANKS = Path(__file__).parent / "sample"
SAMPLE = Path(__file__).parent.parent / "d3st_jax" / "sample"
SEED = 0
DIALOGUES = {"train": 150, "dev": 16, "test": 32}
MAX_USER_TURNS = 4
ENOUGH_CHARACTERS = 170  # Past this, a dialogue gets no optional turns, to keep inputs short.
TWO_SERVICES_EVERY = 5

_MARK = re.compile(r"\[(\w+)=([^]]+)]")
_FIRST_LETTER = re.compile(r"^(\[\w+=)?(.)")
_NEEDLESS_ON = re.compile(r"\b[Oo]n (?=\[\w+=(today|tomorrow|next |this |the day ))")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Slot:
    """A slot and its wordings, in which `{}` stands for the value.

    For a slot that no intent takes, such as a price, the user asks and the system states.

    Attributes:
        pool: Names the values of a free-text slot in values.toml.
        options: The values of a categorical slot.
        details: Phrases that can follow an intent's goal, such as `to {}`.
        questions: Ask for the value.
        statements: Give the value in a whole sentence.
        checks: Ask the user to confirm the value.
        dontcares: Say that any value will do.
        fact: The value is not a choice, so "please" or "I think" would sound odd after it.
    """

    name: str
    description: str
    pool: str = ""
    options: Sequence[str] = ()
    details: Sequence[str] = ()
    questions: Sequence[str]
    statements: Sequence[str]
    checks: Sequence[str] = ()
    dontcares: Sequence[str] = ()
    fact: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Intent:
    """An intent and its wordings.

    Attributes:
        goals: Verb phrases, such as `book a taxi`.
        openings: Whole sentences, in which `{}` stands for the details.
        results: What the system says once it has the slots.
        finds: For a search, the slot whose value its results offer.
        leads_to: For a search, the intent that its results offer.
    """

    name: str
    description: str
    required: Sequence[str]
    optional: Sequence[str]
    goals: Sequence[str]
    openings: Sequence[str]
    results: Sequence[str]
    finds: str = ""
    leads_to: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Service:
    """A service's slots and intents, by name."""

    name: str
    description: str
    slots: Mapping[str, Slot]
    intents: Mapping[str, Intent]
    test_only: bool = False

    def schema(self) -> Json:
        slots = [
            {
                "name": slot.name,
                "description": slot.description,
                "is_categorical": bool(slot.options),
                "possible_values": slot.options,
            }
            for slot in self.slots.values()
        ]
        intents = [
            {
                "name": intent.name,
                "description": intent.description,
                "is_transactional": not intent.finds,
                "required_slots": intent.required,
                "optional_slots": dict.fromkeys(intent.optional, "dontcare"),
                "result_slots": list(self.slots),
            }
            for intent in self.intents.values()
        ]
        head = {"service_name": self.name, "description": self.description}
        return head | {"slots": slots, "intents": intents}


def _read_bank(name: str) -> Json:
    return tomllib.loads((BANKS / f"{name}.toml").read_text(encoding="utf-8"))


def _read_service(entry: Json) -> Service:
    slots = {slot["name"]: Slot(**slot) for slot in entry["slots"]}
    intents = {intent["name"]: Intent(**intent) for intent in entry["intents"]}
    fields: Json = {**entry, "slots": slots, "intents": intents}
    return Service(**fields)


class Dealer:
    """Draws one split's wordings and values, using up each list before repeating an entry."""

    def __init__(self, split: str) -> None:
        self.rng = random.Random(f"{SEED}/{split}")
        self._training = split == "train"
        self._phrases = _read_bank("phrases")
        self._pools = _read_bank("values")
        self._decks: dict[tuple[str, ...], list[str]] = {}

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def deal(self, entries: Sequence[str]) -> str:
        deck = self._decks.setdefault(tuple(entries), [])
        if not deck:
            deck += self.rng.sample(entries, len(entries))
        return deck.pop()

    def wording(self, wordings: Sequence[str]) -> str:
        return self.deal(wordings[:-1] if self._training and len(wordings) > 2 else wordings)

    def phrase(self, name: str) -> str:
        return self.wording(self._phrases[name])

    def value(self, slot: Slot) -> str:
        if slot.options:
            return self.deal(slot.options)
        pool = self._pools[slot.pool]["train" if self._training else "held_out"]
        return self.deal([value.strip() for value in pool.split(",")])


def _act(act: str, slot: str = "", *values: str) -> Json:
    return {"act": act, "slot": slot, "values": list(values)}


def _sentence(template: str, filler: str) -> str:
    text = _NEEDLESS_ON.sub("", template.format(filler))
    return _FIRST_LETTER.sub(lambda start: (start[1] or "") + start[2].upper(), text)


class Task:
    """Appends to `turns` the part of a dialogue that concerns one service."""

    def __init__(self, dealer: Dealer, service: Service, intent: Intent, turns: list[Json]) -> None:
        self._dealer = dealer
        self._service = service
        self._intent = intent
        self._turns = turns
        self._values: dict[str, str] = {}  # As in the pools; the state has them as written.
        self._slot_values: dict[str, list[str]] = {}
        self._requested: list[str] = []
        self._over = False

    def collect(self, questions: int, *, after: "Task | None" = None) -> None:
        """Opens the task, and has the system ask up to `questions` times for what is missing."""
        dealer, intent = self._dealer, self._intent
        names = [*intent.required, *(name for name in intent.optional if dealer.chance(0.55))]
        names = names[: 2 + questions]
        dealer.rng.shuffle(names)
        asked, rest = names[:questions], names[questions:]
        volunteered = {name: rest.pop() for name in asked if rest and dealer.chance(0.35)}
        self._open(rest, after)
        for name in asked:
            slot = self._service.slots[name]
            self._system(dealer.wording(slot.questions), _act("REQUEST", name))
            self._answer(slot, volunteered.get(name))

    def conclude(self) -> None:
        """Spends the dialogue's remaining turns on an offer, a check, a question and thanks."""
        dealer = self._dealer
        if self._intent.finds:
            self._offer()
        elif self._has_room() and dealer.chance(0.4):
            self._check()
        if not self._over:
            self.succeed()
            if self._has_room() and not self._requested and dealer.chance(0.45):
                self._user(*self._request())
                self._system(self._reply(), marks="INFORM")
            if len(self._turns) > 2 and not (self._has_room() and dealer.chance(0.45)):
                return
            self._over = True
            self._user(dealer.phrase("close"), _act("THANK_YOU"), _act("GOODBYE"))
        self._system(dealer.phrase("goodbye"), _act("GOODBYE"))

    def succeed(self) -> None:
        """Reports that the task is done, and answers any question that the user just asked."""
        text = self._dealer.wording(self._intent.results)
        if self._requested:
            text += f" {self._reply()}"
        self._system(text, _act("NOTIFY_SUCCESS"), marks="INFORM")

    def _has_room(self) -> bool:
        characters = sum(len(turn["utterance"]) for turn in self._turns)
        return len(self._turns) < 2 * MAX_USER_TURNS - 1 and characters < ENOUGH_CHARACTERS

    def _new_mark(self, slot: Slot) -> str:
        """Draws a value that differs from those in use, so that a correction changes something."""
        while (value := self._dealer.value(slot)) in self._values.values():
            pass
        self._values[slot.name] = value
        return f"[{slot.name}={value}]"

    def _tell(self, wordings: Sequence[str], slot: Slot) -> str:
        return _sentence(self._dealer.wording(wordings), self._new_mark(slot))

    def _detail(self, slot: Slot) -> str:
        return self._dealer.wording(slot.details).format(self._new_mark(slot))

    def _open(self, names: Sequence[str], after: "Task | None") -> None:
        dealer, intent = self._dealer, self._intent
        slots = [slot for slot in self._service.slots.values() if slot.name in names]
        details = "".join(f" {self._detail(slot)}" for slot in slots)
        if not after and dealer.chance(0.35):
            text = _sentence(dealer.wording(intent.openings), details)
        else:
            template = dealer.phrase("open_second" if after else "open")
            text = _sentence(template, dealer.wording(intent.goals) + details)
        act = _act("INFORM_INTENT", "intent", intent.name)
        if after and dealer.chance(0.4):
            self._user(f"{dealer.phrase('thank')} {text}", act)
            frame = {"actions": [_act("THANK_YOU")], "service": after._service.name, "slots": []}
            self._turns[-1]["frames"].append(frame | {"state": after._state()})
        else:
            self._user(text, act)

    def _answer(self, slot: Slot, volunteered: str | None) -> None:
        dealer, acts = self._dealer, []
        if slot.dontcares and dealer.chance(0.45):
            vague = dealer.chance(0.5)
            text = dealer.phrase("dontcare") if vague else dealer.wording(slot.dontcares)
            acts.append(_act("INFORM", slot.name, "dontcare"))
        elif dealer.chance(0.45):
            text = self._tell(slot.statements, slot)
        else:
            # A detail such as "called {}" or "of {}" cannot stand alone; "to {}" can.
            alone = all(re.match("(at|by|for|from|on|to) {}", each) for each in slot.details)
            answer = self._detail(slot) if alone and dealer.chance(0.35) else self._new_mark(slot)
            text = _sentence("{}." if slot.fact else dealer.phrase("short_answer"), answer)
        if volunteered:
            other = self._service.slots[volunteered]
            text += f" {self._tell(other.statements, other)}"
        self._user(text, *acts)

    def _offer(self) -> None:
        dealer, search = self._dealer, self._intent
        text = self._tell(search.results, self._service.slots[search.finds])
        self._system(text, _act("OFFER_INTENT", "intent", search.leads_to), marks="OFFER")
        if dealer.chance(0.25):
            self._over = True
            self._user(dealer.phrase("decline"), _act("NEGATE_INTENT"))
            return
        self._intent = self._service.intents[search.leads_to]
        self._slot_values[search.finds] = [self._values[search.finds]]
        self._user(dealer.phrase("accept"), _act("AFFIRM_INTENT"))

    def _check(self) -> None:
        dealer = self._dealer
        name = dealer.rng.choice(list(self._values))
        slot = self._service.slots[name]
        text = _sentence(dealer.wording(slot.checks), f"[{name}={self._values[name]}]")
        self._system(text, marks="CONFIRM")
        if dealer.chance(0.65):
            if slot.options or dealer.chance(0.25):
                text = f"{dealer.phrase('negate')} {self._tell(slot.statements, slot)}"
            else:
                text = _sentence(dealer.phrase("correct"), self._new_mark(slot))
            self._user(text, _act("NEGATE"))
        elif dealer.chance(0.5):
            question, act = self._request()
            self._user(f"{dealer.phrase('affirm')} {question}", _act("AFFIRM"), act)
        else:
            self._user(dealer.phrase("affirm"), _act("AFFIRM"))

    def _request(self) -> tuple[str, Json]:
        slot = next(slot for slot in self._service.slots.values() if not slot.details)
        return self._dealer.wording(slot.questions), _act("REQUEST", slot.name)

    def _reply(self) -> str:
        slot = self._service.slots[self._requested[0]]
        return self._tell(slot.statements, slot)

    def _state(self) -> Json:
        return {
            "active_intent": "NONE" if self._over else self._intent.name,
            "requested_slots": self._requested,
            "slot_values": dict(sorted(self._slot_values.items())),
        }

    def _user(self, text: str, *acts: Json) -> None:
        frame = self._add_turn("USER", text, acts, "INFORM")
        actions = frame["actions"]
        self._slot_values |= {a["slot"]: a["values"] for a in actions if a["act"] == "INFORM"}
        self._requested = [a["slot"] for a in actions if a["act"] == "REQUEST"]
        frame["state"] = self._state()

    def _system(self, text: str, *acts: Json, marks: str = "") -> None:
        self._add_turn("SYSTEM", text, acts, marks)

    def _add_turn(self, speaker: str, text: str, acts: Sequence[Json], marks: str) -> Json:
        """Turns each mark into its value and an act named by `marks`, and returns the frame."""
        actions, spans = list(acts), []
        while mark := _MARK.search(text):
            name, value, start = mark[1], mark[2], mark.start()
            text = text[:start] + value + text[mark.end() :]
            if self._service.slots[name].options:
                value = self._values[name]
            else:
                spans.append({"exclusive_end": start + len(value), "slot": name, "start": start})
            actions.append(_act(marks, name, value))
        frame = {"actions": actions, "service": self._service.name, "slots": spans}
        self._turns.append({"frames": [frame], "speaker": speaker, "utterance": text})
        return frame


def _write_dialogue(dealer: Dealer, services: Sequence[Service], number: int) -> Json:
    """Writes a dialogue about one service, or about one and then another."""
    turns: list[Json] = []
    *earlier, service = services
    first = None
    if earlier:
        intent = next(intent for intent in earlier[0].intents.values() if not intent.finds)
        first = Task(dealer, earlier[0], intent, turns)
        first.collect(dealer.rng.choice([0, 0, 1]))
        first.succeed()
    intent = service.intents[dealer.deal(list(service.intents))]
    spare = MAX_USER_TURNS - len(turns) // 2 - 1 - bool(intent.finds)
    task = Task(dealer, service, intent, turns)
    questions = dealer.rng.choice([0, 1, 1] if first else [0, 1, 1, 1, 2, 2, 2, 3])
    task.collect(min(spare, questions), after=first)
    task.conclude()
    names = [service.name for service in services]
    return {"dialogue_id": f"1_{number:05d}", "services": names, "turns": turns}


def _write_dialogues(split: str, services: Sequence[Service]) -> list[Json]:
    dealer = Dealer(split)
    by_name = {service.name: service for service in services}
    # The unseen service comes up twice as often, so that its score rests on enough turns.
    names = [*by_name, *(service.name for service in services if service.test_only)]
    dialogues = []
    for number in range(DIALOGUES[split]):
        chosen = [by_name[dealer.deal(names)]]
        if (number + 1) % TWO_SERVICES_EVERY == 0:
            chosen.insert(0, dealer.rng.choice([s for s in services if s not in chosen]))
        dialogues.append(_write_dialogue(dealer, chosen, number))
    return dialogues


def _save(path: Path, rows: Sequence[Json]) -> None:
    lines = ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"[\n{lines}\n]\n", encoding="utf-8", newline="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=SAMPLE, help="default: the bundled sample")
    out = parser.parse_args().out
    every_service = [_read_service(entry) for entry in _read_bank("services")["services"]]
    for split in DIALOGUES:
        services = [s for s in every_service if split == "test" or not s.test_only]
        _save(out / split / "schema.json", [service.schema() for service in services])
        _save(out / split / "dialogues_001.json", _write_dialogues(split, services))


if __name__ == "__main__":
    main()
