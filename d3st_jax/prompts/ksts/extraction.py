"""The rules that cut a KST out of an utterance."""

import bisect
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"\w+")
_CLAUSE_END = re.compile(r"[,;?!]+(?!\d)[\s.,;?!]*|(?<!\.)\.+(?:\s[\s.,;?!]*|$)")
_ABBREVIATED = re.compile(r"(?:\b(?:st|dr|mr|mrs|ms|mt|vs|approx)|\b[a-z]\.[a-z])$")
_LEAD_IN = re.compile(r"^(?:(?:and|but|so|also|ok|okay|sure|yes|great|alright|then|now|well) )+")
_ASKING = re.compile(
    r"(?:(?:in|on|at|for|to|from|by|with|around|about|until) )?"
    r"(?:what|which|where|when|who|how)s?\b"
    r"|(?:please|can|could|would|will|shall|should|may|do|does|did|is|are|any|want|tell|give"
    r"|let me know|find|search|show|get|book|i (?:need|want|would like|am looking)"
    r"|i'd like|i'm looking) "
)
# Words that make up greetings, thanks and agreement.
_COURTESY = _words(
    "a actually ah alright all also and awesome but certainly cool course excellent fine good great"
    " hello hey hi hmm is it lot maybe much no now of oh ok okay perfect please problem right s so"
    " sorry sounds sure thank thanks that then thing very well yeah yep yes you"
)
# Words that ask for help without saying with what.
_VAGUE = _COURTESY | _words(
    "able about am an any anything are around assist be by can could d do does find finding for get"
    " give have help here i idea ideas if in interested know let like ll look looking m may me mind"
    " my near nearby need on one ones or out possible prefer preference preferences recommend"
    " recommendations search see should show some something suggest suggestions tell the them there"
    " these they this those to up us want we what will with would your"
)
_EMPTY = _VAGUE | _words("as at because during from has have into just only was which while")
_RUNS_ON = re.compile(r"[.:,']?\w")


def extract_as_reference(utterance: str) -> str:
    """Keeps whatever follows the last comma or sentence end, as the report's code does."""
    text = re.split(r"[.,?!]\s", utterance.lower())[-1].partition("\n")[0]
    return re.sub(r"^and\s", "", text).strip(" .?")


def extract_question(utterance: str) -> str:
    """Keeps the last clause that asks something, and the rest of its sentence.

    Courtesies go. A question that names nothing ("can you help?") keeps the clause before it.
    """
    text = " ".join(utterance.lower().split())
    clauses = _clauses(text)
    worded = [span for span in clauses if not _made_of(text[slice(*span)], _COURTESY)] or clauses
    if not worded:
        return ""
    asking = [i for i, (a, b) in enumerate(worded) if _ASKING.match(_LEAD_IN.sub("", text[a:b]))]
    first = last = asking[-1] if asking else len(worded) - 1

    def in_one_sentence(left: int) -> bool:
        return not text[worded[left][1] : worded[left + 1][0]].strip(",; ")

    while last + 1 < len(worded) and in_one_sentence(last):
        last += 1
    while not asking and first > 0 and in_one_sentence(first - 1):
        first -= 1
    unchecked = worded[last][1]
    while first > 0 and _made_of(text[worded[first][0] : unchecked], _VAGUE):
        first, unchecked = first - 1, worded[first][0]
    question = _LEAD_IN.sub("", text[worded[first][0] : worded[last][1]])
    return question.strip().removesuffix(" please")


def words_around(utterance: str, value: str, all_values: Iterable[str]) -> str:
    """Gives the words that lead up to a value and any noun after it, or nothing if they say little.

    The phrase stays within a clause, and stops short of the turn's other values.
    """
    text, clauses, others = _laid_out(utterance, tuple(all_values))
    if (span := _find(text, value)) is None:
        return ""
    before_it = bisect.bisect_right(clauses, span[0], key=lambda clause: clause[0])
    is_inside = before_it and span[0] < clauses[before_it - 1][1]
    clause = clauses[before_it - 1] if is_inside else span
    start = max([clause[0], *(end for _, end in others if end <= span[0])])
    end = min([clause[1], *(begin for begin, _ in others if begin >= span[1])])
    before = text[start : span[0]].split()[-4:]
    after = itertools.takewhile(
        lambda word: not _made_of(word, _EMPTY), text[span[1] : end].split()[:2]
    )
    phrase = _LEAD_IN.sub("", " ".join([*before, *after])).strip(" :-$")
    return "" if _made_of(phrase, _EMPTY) else phrase


# A turn is asked about once for each of its values.
@functools.lru_cache(maxsize=1)
def _laid_out(
    utterance: str, values: tuple[str, ...]
) -> tuple[str, list[tuple[int, int]], list[tuple[int, int]]]:
    """Gives an utterance's plain text, its clauses, and where those of the values stand."""
    text = " ".join(utterance.lower().split())
    return text, _clauses(text), [found for v in set(values) if (found := _find(text, v))]


def topic_words(text: str) -> frozenset[str]:
    """Gives the words of lower-case text that say what it is about, without plural endings."""
    words = set(_WORD.findall(text)) - _EMPTY
    return frozenset(word.removesuffix("s").removesuffix("e") for word in words)


def _find(text: str, value: str) -> tuple[int, int] | None:
    """Finds a value as whole words, so that 2 is not found in 12:20."""
    value = " ".join(value.lower().split())
    start = text.find(value) if value else -1
    while start >= 0:
        end = start + len(value)
        backwards = text[max(start - 2, 0) : start][::-1]
        if not _RUNS_ON.match(text, end) and not _RUNS_ON.match(backwards):
            return start, end
        start = text.find(value, start + 1)
    return None


def _clauses(text: str) -> list[tuple[int, int]]:
    """Finds where each clause starts and ends, without its punctuation."""
    spans = []
    start = 0
    for end in _CLAUSE_END.finditer(text):
        if end[0] == ". " and _ABBREVIATED.search(text, max(0, end.start() - 8), end.start()):
            continue
        spans.append((start, end.start()))
        start = end.end()
    return [(a, b) for a, b in [*spans, (start, len(text))] if _WORD.search(text, a, b)]


def _made_of(text: str, vocabulary: frozenset[str]) -> bool:
    return vocabulary.issuperset(_WORD.findall(text))


EXTRACTION_RULES: Mapping[str, Callable[[str], str]] = {
    "question": extract_question,
    "reference": extract_as_reference,
}
