"""Writes a labelled dialogue about one or two errands, an exchange at a time."""

from collections.abc import Sequence

from english import listed, sentence
from errand import Errand
from invented_copies import SMALL_TALK, Copy
from material import Field, Goal
from voice import Value, Voice

from d3st_jax.dialogue.records import SYSTEM, USER, Dialogue, Frame, State, Turn

_ORDINALS = ("first", "second", "third", "fourth")
_CHAT = Frame(SMALL_TALK.name, State(SMALL_TALK.intents[0].name))


class Conversation:
    """The turns so far. Each step adds the assistant's message and the user's reply."""

    def __init__(self, voice: Voice) -> None:
        self._voice = voice
        self._turns: list[Turn] = []
        self._owed = ""  # What the assistant's next message has to start with.

    def write(self, name: str, plan: Sequence[tuple[Copy, Goal]]) -> Dialogue:
        """Plays out the goals. It ends with a user's message, since a last reply has no labels."""
        voice = self._voice
        states: dict[str, dict[str, Value]] = {copy.service.name: {} for copy, _ in plan}
        errands = [Errand(voice, copy, goal, states[copy.service.name]) for copy, goal in plan]
        if voice.chance(0.08):
            self._assistant(voice.say("welcome"))
        if voice.chance(0.08):
            self._chat("greeting" if voice.chance(0.6) else "off_topic")
            self._assistant(voice.say("offer_help"))
        if len(errands) == 1:
            self._open(errands[0])
            self._collect(errands[0], voice.rng.choice([1, 2, 3, 4, 5]))
            self._conclude(errands[0])
        else:
            self._two(*errands)
        services = dict.fromkeys(frame.service for turn in self._turns for frame in turn.frames)
        return Dialogue(name, tuple(self._turns), tuple(services))

    def _two(self, first: Errand, second: Errand) -> None:
        voice, are_apart = self._voice, first.copy is not second.copy
        if are_apart and voice.chance(0.15):
            texts = [first.opening(self._some(first), "open")]
            texts.append(second.opening(self._some(second), "open_next"))
            self._user(texts, first, second)
            for errand in (first, second):
                self._owed += " " + self._refer(
                    "turn_to", errand, second if errand is first else first
                )
                self._collect(errand, 1, plainly=True)
                self._owed = errand.reply()
            return
        self._open(first)
        self._collect(first, voice.rng.choice([0, 1, 2]))
        if interrupts := bool(are_apart and first.missing()):
            self._assistant(voice.ask(first.missing()[0]))
        else:
            self._assistant(self._done(first), voice.draw("[<anything_else>]"))
        self._open(second, first, "open_instead" if interrupts else "open_next")
        self._collect(second, voice.rng.choice([0, 1, 2]))
        if are_apart and (first.missing() or first.held()) and voice.chance(0.5):
            self._assistant(self._done(second))
            back = self._refer("back", first, second)
            news = first.tell(first.missing()[:2]) if interrupts else ""
            if news or first.held():
                news = news or voice.told([first.fill(voice.rng.choice(first.held()).field)])
                self._user([back, news], first)
        elif voice.chance(0.4):
            self._conclude(second)

    def _refer(self, bank: str, errand: Errand, other: Errand) -> str:
        """Names an errand by its service's thing, or by its goal if the two share that."""
        thing = errand.copy.spec.thing
        if thing == other.copy.spec.thing:
            thing = f"request to {self._voice.draw(errand.goal.wording)}"
        return self._voice.say(bank, t=thing)

    def _some(self, errand: Errand) -> list[Field]:
        share = self._voice.rng.choice([0.0, 0.3, 0.5, 0.5, 0.7, 1.0])
        return [field for field in errand.unsaid() if self._voice.chance(share)]

    def _open(self, errand: Errand, earlier: Errand | None = None, bank: str = "open") -> None:
        voice = self._voice
        carried = errand.carry(earlier) if earlier and voice.chance(0.75) else ""
        fields = self._some(errand)
        texts = [errand.opening(fields, bank), carried]
        is_bare = not (fields or carried or earlier)
        if errand.held() and not earlier and voice.chance(0.06):
            texts.append(errand.correct())
        if errand.askable() and not is_bare and voice.chance(0.08):
            texts.append(errand.request())
        if is_bare and voice.chance(0.7):
            self._turns.append(Turn(USER, sentence(texts[0]), (errand.frame(states_intent=True),)))
        else:
            self._user(
                [voice.say("hello") if not earlier and voice.chance(0.2) else "", *texts], errand
            )

    def _collect(self, errand: Errand, exchanges: int, *, plainly: bool = False) -> None:
        voice = self._voice
        for _ in range(exchanges):
            if not (missing := errand.missing()):
                return
            if voice.chance(0.4):
                voice.rng.shuffle(missing)
            field, draw = missing[0], 1.0 if plainly else voice.rng.random()
            if draw < 0.2 and len(missing) > 1:
                self._ask_several(errand, missing[: voice.rng.choice([2, 2, 3, 4])])
            elif 0.2 <= draw < 0.32 and not field.is_flag:
                self._propose(errand, field)
            elif 0.32 <= draw < 0.43 and not field.is_flag and not field.bounds:
                self._offer_list(errand, field)
            else:
                self._ask(errand, field)

    def _acknowledgement(self, errand: Errand) -> str:
        voice = self._voice
        latest = [value for value in errand.held() if value.field in errand.latest]
        if self._owed or voice.chance(0.5):
            return ""
        if latest and voice.chance(0.35):
            return voice.say("echo", items=voice.summary(latest))
        return voice.draw("<ack>|<ack>|<ack>|<ack>|<ack> <filler>|<ack> <preamble>")

    def _ask(self, errand: Errand, field: Field) -> None:
        voice, lead = self._voice, self._acknowledgement(errand)
        hint = voice.hint(field) if voice.chance(0.3 if field.options else 0.07) else ""
        frames = () if lead or hint or self._owed else (errand.request_frame(field),)
        self._assistant(lead, voice.ask(field), hint, frames=frames)
        if voice.chance(0.22) and self._digress(errand, field):
            return
        if errand.is_preference(field) and voice.chance(0.2):
            texts = [errand.waive(field, asked=True)]
        elif not field.is_flag and voice.chance(0.08):
            words = errand.fill(field).words
            texts = [voice.about("<contrast_bare>", field, words, o=errand.candidate(field).words)]
        else:
            texts = [voice.answer(errand.fill(field))]
        if (unsaid := errand.unsaid()) and voice.chance(0.25):
            texts.append(
                errand.tell(voice.rng.sample(unsaid, min(len(unsaid), 1 + voice.chance(0.3))))
            )
        elif errand.askable() and voice.chance(0.08):
            texts.append(errand.request())
        self._user(texts, errand)

    def _digress(self, errand: Errand, asked: Field) -> bool:
        """Replies with something other than the answer, if the errand allows the move drawn."""
        voice, draw = self._voice, self._voice.rng.random()
        others = [field for field in errand.unsaid() if field is not asked]
        if draw < 0.2 and others:
            field = voice.rng.choice(others)
            if field.family == asked.family and not field.is_flag:  # So it must be named.
                text = voice.about("<statement>", field, errand.fill(field).words)
            else:
                text = errand.tell([field])
        elif draw < 0.52 and errand.held():
            text = errand.correct(asked=[asked])
        elif draw < 0.62 and errand.withdrawable():
            text = errand.withdraw()
        elif draw < 0.7 and errand.askable():
            text = errand.request()
        elif draw < 0.8 and not asked.is_flag:
            errand.drop(asked)
            text = voice.about("<unknown>", asked)
            if voice.chance(0.3) and errand.is_preference(asked):
                text = voice.about("<not_that>", asked, errand.candidate(asked).words)
        elif draw < 0.88:
            text = voice.say("stall")
        else:
            self._chat("off_topic")
            return True
        self._user([text], errand)
        return True

    def _ask_several(self, errand: Errand, fields: Sequence[Field]) -> None:
        voice = self._voice
        if len(fields) == 2 and voice.chance(0.4):
            text = " ".join(sentence(voice.ask(field)) for field in fields)
        elif any(field.is_flag for field in fields) or voice.chance(0.5):
            items = [voice.item(field) for field in fields]
            text = voice.say("ask_list", items=voice.lines(items))
        else:
            text = voice.say("ask_nouns", items=listed([voice.noun(field) for field in fields]))
        self._assistant(self._acknowledgement(errand), text)
        if voice.chance(0.45):
            words = [errand.fill(field).words for field in fields]
            forms = [", ".join(words), ", ".join(words), listed(words), "\n".join(words)]
            self._user([voice.rng.choice([*forms, voice.lines(words).strip()])], errand)
        else:
            count = len(fields) - voice.chance(0.3)
            self._user([errand.tell(voice.rng.sample(fields, count))], errand)

    def _propose(self, errand: Errand, field: Field) -> None:
        voice, offer = self._voice, errand.candidate(field)
        pattern = "<suggest>" if errand.is_preference(field) else "<guess>"
        self._assistant(self._acknowledgement(errand), voice.about(pattern, field, offer.plain))
        if voice.chance(0.5):
            errand.take(offer)
            texts = [voice.draw("<yes>|<accept>" if errand.is_preference(field) else "<yes>")]
            if errand.unsaid() and voice.chance(0.3):
                texts.append(errand.tell(errand.unsaid()[:1]))
        elif voice.chance(0.4):
            texts = [voice.about("<refuse>", field, offer.plain)]
        else:
            words = errand.take(errand.candidate(field, offer)).words
            texts = [voice.about("<counter>", field, words, o=offer.plain)]
        self._user(texts, errand)

    def _offer_list(self, errand: Errand, field: Field) -> None:
        voice, offers = self._voice, list[Value]()
        for _ in range(min(voice.rng.choice([2, 3, 3, 4]), len(field.options) or 4)):
            offers.append(errand.candidate(field, *offers))
        is_taste = errand.is_preference(field)
        items = [offer.plain for offer in offers]
        if voice.chance(0.65):
            form = voice.rng.choice(["{}", "{}", "**{}**"])
            note = voice.rng.choice(["", "", "<note_taste>" if is_taste else "<note_record>"])
            text = voice.lines(
                [f"{form.format(item)} {voice.draw(note)}".strip() for item in items]
            )
        else:
            text = listed(items, "or") + "."
        pattern = "<list_taste>" if is_taste else "<list_record>"
        self._assistant(self._acknowledgement(errand), voice.about(pattern, field, items=text))
        position, draw = voice.rng.randrange(len(offers)), voice.rng.random()
        if draw < 0.08:
            reply = voice.say("pick_none")
        elif draw < 0.55:
            errand.take(offers[position])
            is_last = position == len(offers) - 1 and voice.chance(0.5)
            ordinal = "last" if is_last else _ORDINALS[position]
            reply = voice.say("pick_place", place=ordinal, number=str(position + 1))
        else:
            reply = voice.about("<pick_value>", field, errand.take(offers[position]).words)
        self._user([reply], errand)

    def _done(self, errand: Errand) -> str:
        voice = self._voice
        if errand.held() and voice.chance(0.25):
            return voice.say("done_with", items=voice.summary(errand.held()))
        return voice.say("noted" if errand.fields[0] in errand.missing() else "done")

    def _conclude(self, errand: Errand) -> None:
        voice = self._voice
        if errand.fields[0] in errand.missing() or (errand.missing() and voice.chance(0.7)):
            return
        if errand.held() and voice.chance(0.4):
            self._assistant(voice.say("confirm", items=voice.summary(errand.held())))
            if voice.chance(0.35):
                asks = errand.askable() and voice.chance(0.4)
                self._user([voice.say("yes"), errand.request() if asks else ""], errand)
            else:
                self._user([voice.draw("[<no>]"), self._amendment(errand)], errand)
            if voice.chance(0.6):
                return
        invites = voice.chance(0.4)
        self._assistant(self._done(errand), voice.say("anything_else") if invites else "")
        if errand.askable() and voice.chance(0.45):
            self._user([errand.request()], errand)
        elif errand.held() and voice.chance(0.5):
            self._user([self._amendment(errand)], errand)
        elif voice.chance(0.15):
            self._chat("off_topic")
        else:
            errand.is_over = invites
            self._user([voice.say("nothing_else" if invites else "thanks")], errand)

    def _amendment(self, errand: Errand) -> str:
        voice = self._voice
        if errand.withdrawable() and voice.chance(0.22):
            return errand.withdraw()
        if errand.unsaid() and voice.chance(0.2):
            return voice.say("addition", s=voice.clause(errand.fill(errand.unsaid()[0])))
        return errand.correct()

    def _chat(self, bank: str) -> None:
        self._turns.append(Turn(USER, sentence(self._voice.say(bank)), (_CHAT,)))
        self._owed = self._voice.say(f"{bank}_reply")

    def _assistant(self, *texts: str, frames: tuple[Frame, ...] = ()) -> None:
        said = " ".join(sentence(text.strip(" ")) for text in (self._owed, *texts) if text)
        self._turns.append(Turn(SYSTEM, said.replace("\n ", "\n").strip(), frames))
        self._owed = ""

    def _user(self, texts: Sequence[str], *errands: Errand) -> None:
        voice, texts = self._voice, [text for text in texts if text]
        if voice.chance(0.07):
            texts.insert(voice.rng.choice([0, len(texts)]), sentence(voice.say("aside")))
        is_curt = len(texts) == 1 and len(texts[0]) < 30 and voice.chance(0.5)
        text = texts[0] if is_curt else sentence(voice.prose(texts))
        self._turns.append(Turn(USER, text, tuple(errand.frame() for errand in errands)))
        self._owed = " ".join(errand.reply() for errand in errands).strip()
