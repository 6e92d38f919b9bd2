"""Draws a slot's values, and words them as a user states them or an assistant asks for them."""

import dataclasses
from collections.abc import Collection, Sequence

from english import capitalised, inserted, listed, question, sentence, spelt
from grammar import Grammar
from material import Field

_MARK = "\0"


@dataclasses.dataclass(frozen=True)
class Value:
    """A slot's value: its label, the user's words, the assistant's, and phrases that imply it."""

    field: Field
    label: str
    words: str
    plain: str
    phrases: tuple[str, ...] = ()


class Voice(Grammar):
    """A grammar that knows slots."""

    def value(self, field: Field, avoid: Collection[str] = ()) -> Value:
        """Draws a value, with a label outside `avoid` if the slot has one to be found."""
        for _ in range(30):
            if (value := self._any_value(field)).label not in avoid:
                break
        return value

    def _any_value(self, field: Field) -> Value:
        if field.options:
            option = self.rng.choice(field.options)
            words = option.words[0] if self.chance(0.35) else self.rng.choice(option.words)
            # Options that were drawn from a pool are literal text, and have no synonyms.
            said = words if words == option.words[0] else self.draw(words)
            return Value(field, option.label, said, option.words[0], option.phrases)
        if bounds := field.bounds:
            low, high = bounds
            number = low + int((high - low + 1) * self.rng.random() ** 1.5)
            if number > 100 and self.chance(0.6):
                number = max(low, round(number, -1))
            text = spelt(number) if self.chance(0.4 if number < 13 else 0.12) else str(number)
        else:
            text = self.draw(field.kind)
        return Value(field, text, text, text)

    def noun(self, field: Field) -> str:
        return self.draw(field.nouns)

    def about(self, pattern: str, field: Field, words: str = "", **blanks: str) -> str:
        """Words a pattern in which `{n}` is a slot's noun and `{v}` some words for its value."""
        return inserted(words, self.draw(pattern, n=self.noun(field), v=_MARK, **blanks), _MARK)

    def detail(self, value: Value) -> str:
        """Gives a phrase that can follow a goal, such as `to Leeds`, or nothing if none fits."""
        phrases = value.phrases if value.field.is_flag else value.field.phrases
        if details := [phrase for phrase in phrases if phrase[0] != "!"]:
            return self.about(self.rng.choice(details), value.field, value.words)
        return ""

    def clause(self, value: Value) -> str:
        """Gives a clause that states a value and makes clear whose it is."""
        field = value.field
        implied = [phrase[1:] for phrase in value.phrases if phrase[0] == "!"]
        if field.is_flag and (detail := self.detail(value)) and not (implied and self.chance(0.85)):
            return self.about("<flag_detail>", field, detail)
        if implied and (field.is_flag or self.chance(0.55)):
            return self.about(self.rng.choice(implied), field)
        own = [phrase[1:] for phrase in field.phrases if phrase[0] == "!"]
        if own and self.chance(0.65):
            return self.about(self.rng.choice(own), field, value.words)
        if self.chance(0.3) and (detail := self.detail(value)):
            return detail
        return self.about("<statement>", field, value.words)

    def answer(self, value: Value) -> str:
        """Answers a question about this slot alone."""
        field = value.field
        if field.is_flag:
            bare = self.say("flag_yes" if value.label == "True" else "flag_no")
            return self.rng.choice(
                [bare, bare, self.clause(value), f"{bare}, {self.clause(value)}"]
            )
        if self.chance(0.3):
            return self.clause(value)
        return value.words if self.chance(0.55) else self.about("<answer>", field, value.words)

    def told(self, values: Sequence[Value]) -> str:
        """States several values, as prose or as a filled-in form."""
        if len(values) > 1 and self.chance(0.12):
            sign, gap = self.rng.choice([": ", ": ", " = ", " - "]), self.draw(",|;|<nl>")
            entries = [f"{self.noun(value.field)}{sign}{value.words}" for value in values]
            return (gap if gap == "\n" else f"{gap} ").join(entries)
        return self.prose([self.clause(value) for value in values])

    def prose(self, clauses: Sequence[str]) -> str:
        """Joins clauses into one sentence or several. A lone clause is left as it is."""
        clauses = [clause for clause in clauses if clause]
        if len(clauses) < 2:
            return "".join(clauses)
        text, *rest = clauses
        done = []
        for clause in rest:
            is_whole = text[-1] in ".?!" or clause[-1] == "." or sentence(text)[-1] == "?"
            if is_whole or "\n" in text + clause or self.chance(0.5):
                done.append(sentence(text))
                text = clause
            else:
                text += f", {clause}" if self.chance(0.8) else f" - {clause}"
        return " ".join([*done, sentence(text)])

    def ask(self, field: Field) -> str:
        """Asks for a slot in one question."""
        clause = self.draw(field.clause)
        if field.is_flag:
            return self.say("ask_flag", c=clause, q=question(clause))
        return self.about("<ask>", field, c=clause, q=question(clause))

    def item(self, field: Field) -> str:
        """Asks for a slot as one entry of a list."""
        clause = self.draw(field.clause)
        text = f"{question(clause)}?" if field.is_flag else self.about("<item>", field, c=clause)
        return capitalised(text)

    def hint(self, field: Field) -> str:
        """Names a slot's options, or gives an example that nobody has chosen."""
        if field.is_flag:
            return ""
        if field.options:
            names = [option.words[0] for option in field.options]
            return self.say("hint_options", items=listed(names, "or"))
        return self.about("<hint_example>", field, self.value(field).plain)

    def lines(self, items: Sequence[str]) -> str:
        """Sets items out as a list, each on a line of its own."""
        marker = self.rng.choice(["-", "*", "{}.", "{}.", "{})"])
        return "".join(f"\n{marker.format(n)} {item}" for n, item in enumerate(items, 1)) + "\n"

    def summary(self, values: Sequence[Value]) -> str:
        """Repeats values as an assistant does."""
        if len(values) > 1 and self.chance(0.4):
            form = self.rng.choice(["{}: {}", "{}: {}", "**{}:** {}"])
            return self.lines(
                [form.format(capitalised(self.noun(v.field)), v.plain) for v in values]
            )
        return listed([self._repeated(value) for value in values]) + "."

    def _repeated(self, value: Value) -> str:
        if value.field.is_flag:
            return f"{self.noun(value.field)}: {value.plain}"
        return self.about("<repeat>", value.field, value.plain)
