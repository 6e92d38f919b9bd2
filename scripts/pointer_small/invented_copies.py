"""Makes each invented service into several schemas, as different engineers would write it."""

import dataclasses
from collections.abc import Callable, Iterator

from english import capitalised, sentence, spelt
from grammar import alternatives
from material import Field, Goal, Option, Spec
from presenting import Wordings, camel_case, present, snake_case
from shares import Shares
from voice import Voice

from d3st_jax.dialogue.records import Intent, Service
from d3st_jax.dialogue.variants import ServiceNames

# A turn without frames gives no example. One that is about this is a negative for all the others.
SMALL_TALK = Service(
    "SmallTalk",
    (),
    (Intent("Chat", "Greet the assistant, or talk about something other than a task"),),
    "Greetings and idle conversation",
)

_MOST_OPTIONS = 12
_OPTION_STYLES: tuple[Callable[[str], str], ...] = (
    str,
    str,
    str.upper,
    lambda label: capitalised(label.replace("_", " ")),
    lambda label: label.replace("_", " "),
)
# The pools whose members could be all that a business offers.
_LISTABLE = frozenset(
    ["city", "country", "language", "colour", "team", "company", "product", "place", "project"]
)


@dataclasses.dataclass(frozen=True, eq=False)
class Copy:
    """A schema, the material that its dialogues are written from, and the names between them."""

    spec: Spec
    service: Service
    names: ServiceNames


def invented_copies(spec: Spec, count: int, shares: Shares, voice: Voice) -> list[list[Copy]]:
    """Gives `count` presentations of a service, each as one schema or as a tool for each intent.

    Training never draws `NAME_2` as a negative for `NAME_1`. So every copy that could serve the
    same dialogue has the same stem, and a service is split into tools in all its copies or in none.
    """
    is_tool = voice.chance(shares.tools)
    style = camel_case if voice.chance(shares.camel_case) else snake_case
    parts = [_tool(spec, goal, style(goal.name)) for goal in spec.goals] if is_tool else [spec]
    copies = []
    for number in range(1, count + 1):
        option_style = voice.rng.choice(_OPTION_STYLES) if voice.chance(shares.reworded) else str
        fields = {n: _recast(f, option_style, shares, voice) for n, f in spec.fields.items()}
        recast = [dataclasses.replace(p, fields={n: fields[n] for n in p.fields}) for p in parts]
        copies.append([_copy(part, number, is_tool, shares, voice) for part in recast])
    return copies


def _tool(spec: Spec, goal: Goal, name: str) -> Spec:
    fields = {slot: spec.fields[slot] for slot in (*goal.takes, *goal.gives)}
    return dataclasses.replace(spec, name=name, goals=(goal,), fields=fields)


def _recast(field: Field, style: Callable[[str], str], shares: Shares, voice: Voice) -> Field:
    """Respells a slot's options, takes them away, or gives it some."""
    if field.is_flag:
        return field
    if not field.options:
        is_listed = voice.chance(shares.text_as_options * (2 if field.bounds else 1))
        options = tuple(_options(field, voice)) if is_listed else ()
        return dataclasses.replace(field, options=options) if len(options) > 1 else field
    if voice.chance(shares.options_as_text):
        kind = "|".join(words for option in field.options for words in option.words)
        return dataclasses.replace(field, kind=kind, options=())
    options = tuple(dataclasses.replace(o, label=style(o.label)) for o in field.options)
    return dataclasses.replace(field, options=options)


def _options(field: Field, voice: Voice) -> Iterator[Option]:
    if bounds := field.bounds:
        numbers = range(bounds[0], bounds[1] + 1)
        if len(numbers) <= _MOST_OPTIONS:
            yield from (Option(str(number), (str(number), spelt(number))) for number in numbers)
    elif field.family in _LISTABLE or "<" not in field.kind:
        drawn = [voice.draw(field.kind) for _ in range(voice.rng.randint(4, 7))]
        yield from (Option(text, (text,)) for text in {t.lower(): t for t in drawn}.values())


def _copy(spec: Spec, number: int, is_tool: bool, shares: Shares, voice: Voice) -> Copy:
    questions = 2 * voice.chance(shares.example_questions)
    service, names = present(
        f"{spec.name}_{number}",
        [capitalised(voice.draw(about)) for about in alternatives(spec.about)],
        [_slot(field, spec, questions, voice) for field in spec.fields.values()],
        [_intent(goal, questions, voice) for goal in spec.goals],
        is_tool=is_tool,
        shares=shares,
        rng=voice.rng,
    )
    return Copy(spec, service, names)


def _slot(field: Field, spec: Spec, questions: int, voice: Voice) -> Wordings:
    def describe() -> str:
        pattern = "<describe_flag>" if field.is_flag else "<describe>"
        example = ""
        if not field.options and voice.chance(0.15):
            pattern, example = "<describe_example>", voice.value(field).plain
        blanks = {"c": voice.draw(field.clause), "t": voice.draw(spec.thing)}
        return capitalised(voice.about(pattern, field, example, **blanks))

    first = voice.draw(alternatives(field.clause)[0])
    return Wordings(
        names=[field.name, *(snake_case(voice.noun(field)) for _ in range(2))],
        descriptions=[capitalised(f"whether {first}" if field.is_flag else first)]
        + [describe() for _ in range(3)],
        options=tuple(option.label for option in field.options),
        questions=tuple(sentence(voice.ask(field)) for _ in range(questions)),
    )


def _intent(goal: Goal, questions: int, voice: Voice) -> Wordings:
    def impersonal(pattern: str) -> str:
        text = f" {voice.draw(pattern)} ".replace(" my ", " the user's ").replace(" our ", " the ")
        return text.replace(" me ", " the user ").strip()

    texts = [voice.say("describe_intent", g=impersonal(goal.wording)) for _ in range(2)]
    return Wordings(
        names=[goal.name, snake_case(goal.name)],
        descriptions=list(map(capitalised, [impersonal(alternatives(goal.wording)[0]), *texts])),
        questions=tuple(
            sentence(voice.say("open", g=voice.draw(goal.wording))) for _ in range(questions)
        ),
    )
