"""Decodes examples into prediction rows."""

import itertools
import logging
from collections.abc import Iterator

from tqdm import tqdm

from d3st_jax.data.examples import Example, Examples
from d3st_jax.data.tokens import Tokenizer
from d3st_jax.data.vocabulary import EOS_ID
from d3st_jax.dialogue.records import DONTCARE, NO_INTENT, State
from d3st_jax.families.t5.search.decoder import Decoder
from d3st_jax.families.t5.search.records import Request
from d3st_jax.prompts import get_format
from d3st_jax.prompts.rows import Row

# Examples that are sorted together, which bounds memory whatever the split's size.
_WINDOW = 8192
# How many of the newest words a new value is expected to begin with.
_MOST_WORDS = 32

_log = logging.getLogger(__name__)


def request_for(example: Example, inputs: list[int], tokenizer: Tokenizer) -> Request:
    """Asks for an example's output. Until its dialogue has one, the hint is the empty state."""
    empty = get_format(example.format).target(State(), example.legend)
    hint = [*tokenizer.vocabulary.encode(empty), EOS_ID]
    thread = (example.dialogue_id, example.service, *example.legend.slots)
    phrases = tokenizer.vocabulary.encode(_phrases(example))
    return Request(inputs, hint, thread, example.legend, example.format, [*phrases, EOS_ID])


def _phrases(example: Example) -> str:
    """Writes what an output may hold, but neither the input nor the last output spells alike.

    After `=`, a word has other tokens than after a space. So the last exchange's words are written
    there, each with the next. Then comes a state that fills every slot.
    """
    words = " ".join(example.context[-2:]).split()[-_MOST_WORDS:]
    values = "".join(f"={word} {following}" for word, following in itertools.pairwise([*words, ""]))
    legend = example.legend
    filled = {slot: legend.options.get(slot, ())[:1] or (DONTCARE,) for slot in legend.slots}
    state = State(next(iter(legend.intents), NO_INTENT), (), filled)
    return f"{values} {get_format(example.format).target(state, legend)}"


def predict(
    decoder: Decoder, tokenizer: Tokenizer, examples: Examples, label: str = "decoding"
) -> Iterator[Row]:
    """Yields each example's row with its prediction, in the examples' order."""
    shortened = 0
    remaining = iter(examples)
    with tqdm(total=len(examples), desc=label, unit="frame", leave=False, disable=None) as bar:
        while window := list(itertools.islice(remaining, _WINDOW)):
            requests = []
            for example in window:
                tokens = tokenizer.for_decoding(example)
                shortened += tokens.shortened
                requests.append(request_for(example, tokens.inputs, tokenizer))
            for example, output in zip(window, decoder.decode(requests, bar.update), strict=True):
                yield example.row(tokenizer.vocabulary.decode(output.tokens))
    if shortened:
        _log.warning(
            "%d of %d inputs were over %d tokens and lost their oldest turns.",
            shortened,
            len(examples),
            tokenizer.lengths.inputs,
        )
