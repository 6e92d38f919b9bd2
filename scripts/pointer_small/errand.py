"""One thing that a user wants of one service: what has been said of it, and ways to say more.

Each method that words a value also records it, so the labels cannot disagree with the text.
"""

from collections.abc import Sequence

from english import inserted, question, sentence
from invented_copies import Copy
from material import Field, Goal
from voice import Value, Voice

from d3st_jax.dialogue.records import DONTCARE, NO_INTENT, Action, Frame, State


class Errand:
    """A goal's progress.

    Attributes:
        values: The state, by the material's slot names. Errands of one service share it.
        wanted: The slots that the assistant will ask for.
        latest: The slots that the user's last message gave.
    """

    def __init__(self, voice: Voice, copy: Copy, goal: Goal, values: dict[str, Value]) -> None:
        self._voice = voice
        self.copy, self.goal, self.values = copy, goal, values
        self.fields = [copy.spec.fields[name] for name in goal.takes]
        self.wanted = [self.fields[0], *(f for f in self.fields[1:] if voice.chance(0.7))]
        self.latest: list[Field] = []
        self.requested: list[Field] = []
        self.is_over = False
        self._fresh: list[Field] = []
        self._answered: set[str] = set()

    def missing(self) -> list[Field]:
        return [field for field in self.wanted if field.name not in self.values]

    def unsaid(self) -> list[Field]:
        return [field for field in self.fields if field.name not in self.values]

    def held(self) -> list[Value]:
        """Gives the goal's values, other than `dontcare`."""
        values = [self.values[field.name] for field in self.fields if field.name in self.values]
        return [value for value in values if value.label != DONTCARE]

    def is_preference(self, field: Field) -> bool:
        return field.name in self.goal.preferences

    def frame(self, *, states_intent: bool = False) -> Frame:
        """Labels the message that the user has just written."""
        self.latest, self._fresh = self._fresh, []
        names = self.copy.names
        intent = names.intents[self.goal.name]
        state = State(
            NO_INTENT if self.is_over else intent,
            tuple(names.slots[field.name] for field in self.requested),
            {names.slots[name]: (value.label,) for name, value in self.values.items()},
        )
        actions = (Action("INFORM_INTENT", "intent", (intent,)),) if states_intent else ()
        return Frame(names.service, state, actions)

    def request_frame(self, field: Field) -> Frame:
        """Labels an assistant's question for one slot, which makes it a KST."""
        names = self.copy.names
        return Frame(names.service, actions=(Action("REQUEST", names.slots[field.name]),))

    def candidate(self, field: Field, *others: Value) -> Value:
        """Draws a value that no slot of its kind holds, without recording it."""
        alike = [v for v in self.values.values() if v.field.family == field.family]
        if field.is_flag:
            alike = [value for value in alike if value.field is field]
        return self._voice.value(field, {value.label for value in (*alike, *others)})

    def take(self, value: Value) -> Value:
        self.values[value.field.name] = value
        self._fresh.append(value.field)
        return value

    def fill(self, field: Field) -> Value:
        return self.take(self.candidate(field))

    def drop(self, field: Field) -> None:
        self.values.pop(field.name, None)
        self.wanted = [each for each in self.wanted if each is not field]

    def tell(self, fields: Sequence[Field]) -> str:
        """States values unasked, now and then beside one that is not meant."""
        voice = self._voice
        if len(fields) == 1 and not fields[0].is_flag and voice.chance(0.15):
            field = fields[0]
            if self.is_preference(field) and voice.chance(0.5):
                return self.waive(field, asked=False)
            value = self.fill(field)
            return voice.about("<contrast>", field, value.words, o=self.candidate(field).words)
        return voice.told([self.fill(field) for field in fields])

    def opening(self, fields: Sequence[Field], bank: str) -> str:
        """States the goal with these slots, and with any others that its wording has inside it."""
        voice = self._voice
        if self.goal.fused and fields and not self._fresh and voice.chance(0.55):
            wish = self._fused_wish(bank)
        else:
            wish = self._plain_wish(fields, bank)
        rest = [field for field in fields if field not in self._fresh]
        told = self.tell(voice.rng.sample(rest, len(rest))) if rest else ""
        return voice.prose([told, wish] if bank == "open" and voice.chance(0.12) else [wish, told])

    def _plain_wish(self, fields: Sequence[Field], bank: str) -> str:
        voice, details = self._voice, list[str]()
        for field in fields:
            value = self.candidate(field)
            if len(details) < 3 and voice.chance(0.7) and (detail := voice.detail(value)):
                self.take(value)
                details.append(f", {detail}" if field.is_flag else detail)
        if voice.chance(0.25):
            voice.rng.shuffle(details)
        details.sort(key=lambda detail: detail[0] == ",")
        return voice.say(bank, g=" ".join([voice.draw(self.goal.wording), *details]))

    def _fused_wish(self, bank: str) -> str:
        voice, pattern = self._voice, self._voice.rng.choice(self.goal.fused)
        marks = {field.name: f"\0{field.name}\0" for field in self.fields}
        text = voice.draw(pattern.removeprefix("!"), **marks)
        for field in self.fields:
            if marks[field.name] in text:
                text = inserted(self.fill(field).words, text, marks[field.name])
        if pattern[0] == "!":
            return text if bank == "open" else f"{voice.say('also')} {text}"
        return voice.say(bank, g=text)

    def waive(self, field: Field, *, asked: bool) -> str:
        """Says that any value will do."""
        self.take(Value(field, DONTCARE, "", ""))
        is_bare = asked and self._voice.chance(0.7)
        named = "<dontcare_flag>" if field.is_flag else "<dontcare_named>"
        return self._voice.about("<dontcare>" if is_bare else named, field)

    def correct(self, *, asked: Sequence[Field] = ()) -> str:
        """Changes a value. The slot goes unnamed only where no other could be meant."""
        voice, held = self._voice, self.held()
        recent = [value for value in held if value.field in self.latest]
        old = voice.rng.choice(recent if recent and voice.chance(0.5) else held)
        field = old.field
        rivals = [v.field for v in held if v is not old] + list(asked)
        new = self.fill(field)
        if field.is_flag or voice.chance(0.25):
            return voice.say("correct_clause", s=voice.clause(new))
        is_clear = all(rival.family != field.family for rival in rivals)
        is_told_apart = all(v.plain != old.plain for v in held if v is not old)
        banks = ["<correct_named>"] + ["<correct_bare>"] * 2 * is_clear
        banks += ["<correct_contrast>"] * is_told_apart
        return voice.about(voice.rng.choice(banks), field, new.words, o=old.plain)

    def withdrawable(self) -> list[Value]:
        return [v for v in self.held() if v.field is not self.fields[0] and not v.field.is_flag]

    def withdraw(self) -> str:
        """Takes a value back, and leaves its slot empty."""
        value = self._voice.rng.choice(self.withdrawable())
        self.drop(value.field)
        return self._voice.about("<withdraw>", value.field, value.plain)

    def askable(self) -> list[Field]:
        return [self.copy.spec.fields[n] for n in self.goal.gives if n not in self._answered]

    def request(self) -> str:
        """Asks the assistant for one slot or two."""
        voice, askable = self._voice, self.askable()
        self.requested = voice.rng.sample(askable, min(len(askable), 1 + voice.chance(0.25)))
        self._answered.update(field.name for field in self.requested)
        questions = []
        for field in self.requested:
            clause = voice.draw(field.clause)
            pattern = "{q}?" if field.is_flag else "<request>"
            questions.append(voice.about(pattern, field, c=clause, q=question(clause)))
        return voice.prose(questions)

    def reply(self) -> str:
        """Answers what the user has asked, if anything."""
        voice, asked, self.requested = self._voice, self.requested, []
        return " ".join(sentence(voice.about("<result>", f, voice.value(f).plain)) for f in asked)

    def carry(self, earlier: "Errand") -> str:
        """Fills a slot by referring to another errand's value, if any suits."""
        pairs = [
            (field, value)
            for field in self.fields
            for value in earlier.held()
            if field.kind == value.field.kind
            and field.options == value.field.options
            and (field.name == value.field.name or field.kind[0] == "<")
            and not field.is_flag
            and self.values.get(field.name, value) is value
        ]
        if not pairs:
            return ""
        field, value = self._voice.rng.choice(pairs)
        self.take(Value(field, value.label, value.words, value.plain, value.phrases))
        is_alone = sum(v.field.family == field.family for v in earlier.held()) == 1
        is_plain = field.name == value.field.name or (is_alone and self._voice.chance(0.4))
        return self._voice.about(
            "<same>" if is_plain else "<same_as>",
            field,
            o=self._voice.noun(value.field),
            t=self._voice.draw(earlier.copy.spec.thing),
        )
