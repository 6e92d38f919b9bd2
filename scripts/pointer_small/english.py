"""The little English that composing phrases needs: questions, articles, numbers and sentences."""

import re
from collections.abc import Sequence

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_AUXILIARY = "is|are|was|were|should|will|would|can|must|has|have(?= \\w+ed\\b)|may|might"
_SUBJECT = r"(?:the|your|their|its|each|this) [\w'-]+(?: [\w'-]+){0,2}?|it|you|they|we|I|there|this"
_STATEMENT = re.compile(
    rf"(?P<asks>|(?:wh|how|by when)(?:(?! (?:{_AUXILIARY}) ).)*? )"
    rf"(?P<subject>{_SUBJECT}) (?P<verb>\w+)\b(?P<rest>.*)"
)
_INVERTIBLE = re.compile(_STATEMENT.pattern.replace(r"(?P<verb>\w+)", f"(?P<verb>{_AUXILIARY})"))
_NO_PREPOSITION = re.compile(r"(today|tomorrow|tmrw|yesterday|next |this |last |the day )", re.I)
_VOWEL_SOUND = re.compile(r"(?!one|uni|us[ae]|eu)[aeiou]|8|1[18](?!\d)", re.I)
_ASKS = re.compile(
    r"((and|also|so|ok|hi|hey|oh|sorry),? )*((what|when|where|which|who|why|how) [a-z]|any chance |"
    r"(can|could|would|will|is|are|was|do|does|should|shall|may) (you|I|we|they|it|there|the)\b)",
    re.I,
)


def spelt(number: int) -> str:
    """Gives a number below 100 in words, and any other in digits."""
    if number < 20:
        return _SMALL.split()[number]
    if number >= 100:
        return str(number)
    tens = _TENS.split()[number // 10 - 2]
    return f"{tens}-{spelt(number % 10)}" if number % 10 else tens


def question(clause: str) -> str:
    """Turns `where it should go` into `where should it go`, and `you need it` likewise."""
    if match := _INVERTIBLE.fullmatch(clause):
        return "{asks}{verb} {subject}{rest}".format_map(match.groupdict())
    if (match := _STATEMENT.fullmatch(clause)) and match["subject"] in ("you", "they", "we"):
        return "{asks}do {subject} {verb}{rest}".format_map(match.groupdict())
    return clause


def inserted(value: str, template: str, mark: str) -> str:
    """Puts a value in the place of a mark, and mends the words on either side of it."""
    before, found, after = template.partition(mark)
    if not found:
        return template
    word = before.rstrip().rpartition(" ")[2] if before.endswith(" ") else ""
    if (word == "on" and _NO_PREPOSITION.match(value)) or (
        word in ("a", "the", "my", "our") and re.match(r"(the|a|an|my|our) ", value, re.I)
    ):
        before = before[: -len(word) - 1]
    elif word == "a" and _VOWEL_SOUND.match(value):
        before = before[:-1] + "n "
    if value in ("1", "one"):
        before = re.sub(r"\bare $", "is ", before)
        after = re.sub(r"^ people", " person", re.sub(r"^( \w+)ies\b", r"\1y", after))
        after = re.sub(r"^( \w{2,}?)(?:(?<=x)es|(?<=ch)es|(?<![sia])s)\b", r"\1", after)
    return before + value + inserted(value, after, mark)


def capitalised(text: str) -> str:
    """Capitalises the first word, unless it is something like an address or a file's name."""
    return text[0].upper() + text[1:] if re.match(r"[a-z']+[,.?!:]?(\s|$)", text) else text


def sentence(text: str) -> str:
    """Gives a clause a capital and a closing mark."""
    if text[-1] not in ".?!" and "\n" not in text:
        text += "?" if _ASKS.match(text) else "."
    return capitalised(text)


def listed(items: Sequence[str], conjunction: str = "and") -> str:
    """Joins items as `a, b and c`."""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def words_of(name: str) -> list[str]:
    """Splits a name in any style into lower-case words."""
    return re.findall(
        r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.replace("'s", "")).lower()
    )
