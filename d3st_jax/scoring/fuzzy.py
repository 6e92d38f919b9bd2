"""The official evaluators' string similarities, equal to fuzzywuzzy's but built on rapidfuzz.

rapidfuzz has scorers of the same names, but they prepare and align strings differently.
"""

import difflib
import functools
import re

from rapidfuzz.distance import Indel, Levenshtein

# fuzzywuzzy's results depend on whether python-Levenshtein is installed beside it.
FUZZY_RULES = ("levenshtein", "difflib", "none")

_WITHOUT_LATIN_1 = dict.fromkeys(range(128, 256))
_WORD = re.compile(r"\w+")


def _similarity(first: str, second: str, backend: str) -> float:
    if backend == "difflib":
        return difflib.SequenceMatcher(None, first, second).ratio()
    # Algebraically equal formulas round differently at some lengths, so this call is the rule.
    return Indel.normalized_similarity(first, second)


def _sorted_words(text: str) -> str:
    words = _WORD.findall(text.translate(_WITHOUT_LATIN_1))
    return " ".join(sorted(word.lower() for word in words))


@functools.lru_cache(maxsize=2**16)
def token_sort_score(gold: str, predicted: str, backend: str = "levenshtein") -> int:
    """Scores SGD's free-text values from 0 to 100, ignoring case, punctuation and word order."""
    gold, predicted = _sorted_words(gold), _sorted_words(predicted)
    return 100 if gold == predicted else round(100 * _similarity(gold, predicted, backend))


@functools.lru_cache(maxsize=2**16)
def partial_score(gold: str, predicted: str, backend: str = "levenshtein") -> int:
    """Scores MultiWOZ's values from 0 to 100, by how well the shorter fits inside the longer."""
    if gold == predicted:
        return 100
    if not gold or not predicted:
        return 0
    short, long = (predicted, gold) if len(predicted) <= len(gold) else (gold, predicted)
    blocks = (
        difflib.SequenceMatcher(None, short, long).get_matching_blocks()
        if backend == "difflib"
        else Levenshtein.opcodes(short, long).as_matching_blocks()
    )
    starts = {max(0, block.b - block.a) for block in blocks}
    return round(100 * max(_similarity(short, long[s : s + len(short)], backend) for s in starts))
