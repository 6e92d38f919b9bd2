"""What search is asked and what it answers. None of this needs JAX."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from d3st_jax.errors import check_at_least
from d3st_jax.prompts.format import Legend


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search:
    """How to decode.

    Attributes:
        constrained: Whether to allow only outputs that the parser reads without a fault.
        num_decodes: The beam's width. 1 is greedy search.
        decode_batch_size: Rows searched together. None suits the hardware.
        draft_length: Tokens that greedy search guesses ahead in a pass. None suits the rows.
    """

    constrained: bool = False
    num_decodes: int = 1
    decode_batch_size: int | None = None
    draft_length: int | None = None

    def __post_init__(self) -> None:
        check_at_least("NUM_DECODES", self.num_decodes, 1)
        check_at_least("DECODE_BATCH_SIZE", self.decode_batch_size, 1)
        check_at_least("DRAFT_LENGTH", self.draft_length, 0)


class Request(NamedTuple):
    """An input to decode.

    Attributes:
        inputs: Its tokens.
        hint: A guess at the output, which can only change how soon the output is found.
        thread: Requests of one thread have like outputs, so each serves as the next one's hint.
        legend: What constraints allow.
        format: The prompt format that the legend is of.
        phrases: More text that the output may quote, the likeliest last. Like the hint, it is
            only for guessing.
    """

    inputs: Sequence[int]
    hint: Sequence[int] = ()
    thread: Hashable = None
    legend: Legend | None = None
    format: str = "d3st"
    phrases: Sequence[int] = ()


class Output(NamedTuple):
    """Tokens, ending in `</s>` unless the length limit came first, and their log-probabilities.

    The probabilities are the network's own, which constraints do not renormalise.
    """

    tokens: list[int]
    log_probs: list[float]
