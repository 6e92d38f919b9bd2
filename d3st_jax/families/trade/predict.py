"""Greedy decoding with TRADE, all pairs at once, into prediction rows.

Shapes: B batch, S source, P pairs, W words of a value.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec
from tqdm import tqdm

from d3st_jax.data.batches import LENGTH_BUCKETS, bucket, padded
from d3st_jax.data.examples import Examples
from d3st_jax.data.vocabulary import EOS_ID
from d3st_jax.families.protocol import Params
from d3st_jax.families.trade import network as trade
from d3st_jax.families.trade.network import Trade
from d3st_jax.families.trade.words import DONTCARE_ID, MOST_VALUE_WORDS, UNFILLED_ID, WordTokenizer
from d3st_jax.prompts import get_format
from d3st_jax.prompts.rows import Row
from d3st_jax.training.runtime import Program, full_precision

# Examples that are sorted together, which bounds memory whatever the split's size.
_WINDOW = 8192
_ROWS_PER_DEVICE = 32


@functools.partial(Program, static_argnums=(0, 1))
@full_precision()
def _decode(
    sharding: NamedSharding, unbound: Trade, params: Params, inputs: jax.Array
) -> jax.Array:
    """Gives each pair's words up to a `</s>`, or the gate's word for it: [B, S] -> [B, P, W]."""
    network = unbound.bind({"params": params})
    encoded = network.encode(jax.lax.with_sharding_constraint(inputs, sharding))
    state, mixture = network.step(encoded, *network.first_inputs(encoded))
    gate = network.gate(mixture.context).argmax(axis=-1)
    first = jnp.select(
        [gate == trade.UNFILLED, gate == trade.DONTCARE],
        [UNFILLED_ID, DONTCARE_ID],
        mixture.distribution(inputs).argmax(axis=-1),
    )

    def one_word(carry: Any) -> Any:
        position, state, words, is_open = carry
        state, mixture = network.step(encoded, state, network.embed(words[..., position - 1]))
        word = jnp.where(is_open, mixture.distribution(inputs).argmax(axis=-1), EOS_ID)
        return position + 1, state, words.at[..., position].set(word), word != EOS_ID

    words = jnp.full((*first.shape, MOST_VALUE_WORDS), EOS_ID).at[..., 0].set(first)
    is_open = (gate == trade.POINTER) & (first != EOS_ID)
    words = jax.lax.while_loop(
        lambda carry: (carry[0] < MOST_VALUE_WORDS) & carry[3].any(),
        one_word,
        (1, state, words, is_open),
    )[2]
    return jax.lax.with_sharding_constraint(words, NamedSharding(sharding.mesh, PartitionSpec()))


def predict(
    network: Trade,
    params: Params,
    sharding: NamedSharding,
    tokenizer: WordTokenizer,
    examples: Examples,
    label: str = "decoding",
) -> Iterator[Row]:
    """Yields each example's row with its prediction, in the examples' order."""
    rows, remaining = _ROWS_PER_DEVICE * sharding.mesh.size, iter(examples)
    with tqdm(total=len(examples), desc=label, unit="frame", leave=False, disable=None) as bar:
        while window := list(itertools.islice(remaining, _WINDOW)):
            inputs = [tokenizer.for_decoding(example).inputs for example in window]
            order = sorted(range(len(window)), key=lambda i: len(inputs[i]))
            outputs: dict[int, list[list[int]]] = {}
            for group in (order[start : start + rows] for start in range(0, len(order), rows)):
                length = bucket(len(inputs[group[-1]]), LENGTH_BUCKETS, tokenizer.lengths.inputs)
                batch = padded([inputs[i] for i in group], rows, length)
                words = _decode(sharding, network, params, batch).tolist()
                outputs.update(zip(group, words, strict=False))
                bar.update(len(group))
            for i, example in enumerate(window):
                by_slot = dict(zip(network.config.slots, outputs[i], strict=True))
                state = tokenizer.state(example, by_slot)
                yield example.row(get_format(example.format).target(state, example.legend))
