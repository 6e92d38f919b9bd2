"""Greedy search as one jitted loop over a pool of rows, each at its own position.

A pass feeds each row its newest token and a draft of what follows. The draft is kept only as far
as the network itself would have chosen it, so the result is that of plain greedy search.

Shapes: R rows, S source, T target, W tokens fed in a pass, N tokens of hints.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from d3st_jax.data.vocabulary import EOS_ID, PAD_ID
from d3st_jax.models.layers import KeysValues
from d3st_jax.models.t5 import T5, Cache, Memory, Params

# How many of the newest tokens are compared when looking for a draft.
_LONGEST_MATCH = 6


class Progress(NamedTuple):
    """What each row has written.

    Attributes:
        tokens: [R, 1 + T + W], beginning with the start token.
        log_probs: The same shape: each token's log-probability.
        lengths: [R], how many tokens are settled.
        done: [R], also true of a row that is not in use.
    """

    tokens: jax.Array
    log_probs: jax.Array
    lengths: jax.Array
    done: jax.Array


class Rows(NamedTuple):
    """All that a row brings to the pool. Drafts are cut from `hints` [R, T] and `inputs` [R, S]."""

    memory: Memory
    inputs: jax.Array
    hints: jax.Array
    progress: Progress


class Pool(NamedTuple):
    """The loop's state."""

    rows: Rows
    cache: Cache


def start_rows(memory: Memory, inputs: jax.Array, hints: jax.Array, width: int) -> Rows:
    """Readies encoded inputs for search. A row of padding is done from the start."""
    shape = (len(inputs), 1 + hints.shape[1] + width)
    progress = Progress(
        tokens=jnp.zeros(shape, jnp.int32),
        log_probs=jnp.zeros(shape, jnp.float32),
        lengths=jnp.zeros(len(inputs), jnp.int32),
        done=inputs[:, 0] == PAD_ID,
    )
    return Rows(memory, inputs, hints, progress)


def empty_pool(network: T5, rows: int, source: int, target: int, width: int) -> Pool:
    """Makes a pool with no row in use."""
    memory = Memory(network.empty_cache(rows, source), jnp.ones(rows, jnp.int32))
    inputs, hints = jnp.zeros((rows, source), jnp.int32), jnp.zeros((rows, target), jnp.int32)
    return Pool(start_rows(memory, inputs, hints, width), network.empty_cache(rows, target + width))


def widen(rows: Rows, source: int) -> Rows:
    """Pads the rows' inputs to a longer source length."""
    extra = source - rows.inputs.shape[1]
    layers = tuple(
        KeysValues(*(jnp.pad(x, ((0, 0), (0, 0), (0, extra), (0, 0))) for x in layer))
        for layer in rows.memory.layers
    )
    inputs = jnp.pad(rows.inputs, ((0, 0), (0, extra)))
    return rows._replace(memory=rows.memory._replace(layers=layers), inputs=inputs)


def insert(pool: Pool, places: jax.Array, rows: Rows) -> Pool:
    """Puts new rows at `places`. The cache needs no clearing, since a row overwrites as it goes."""
    rows = widen(rows, pool.rows.inputs.shape[1])
    return pool._replace(
        rows=jax.tree.map(lambda old, new: old.at[places].set(new), pool.rows, rows)
    )


def _draft(
    tokens: jax.Array, length: jax.Array, hint: jax.Array, inputs: jax.Array, width: int
) -> jax.Array:
    """Gives one row's newest token, then what follows the best match of its ending: [W].

    Among equally long matches the hint wins, being the last turn's output, and then the newest
    mention in the dialogue.
    """
    start = jnp.zeros(1, jnp.int32)
    text = jnp.concatenate([start, jnp.where(hint == PAD_ID, -1, hint), inputs])
    text = jnp.where(jnp.arange(len(text)) > len(hint), jnp.where(text == PAD_ID, -1, text), text)
    matching, matched = jnp.ones(len(text), bool), jnp.zeros(len(text), jnp.int32)
    for back in range(_LONGEST_MATCH):
        matching &= (jnp.roll(text, back) == tokens[jnp.maximum(length - back, 0)]) & (
            back <= length
        )
        matched += matching
    position = jnp.arange(len(text))
    preference = jnp.where(position <= len(hint), 2 * len(text) - position, position)
    best = jnp.argmax(matched * 4 * len(text) + preference)
    following = jax.lax.dynamic_slice_in_dim(jnp.pad(text, (0, width)), best + 1, width - 1)
    return jnp.concatenate([tokens[length][None], jnp.maximum(following, PAD_ID)])


def _accept(
    progress: Progress, fed: jax.Array, chosen: jax.Array, log_probs: jax.Array, limit: int
) -> Progress:
    """Settles the chosen tokens [R, W] that rest on a correct draft, up to the first `</s>`."""
    continues = (fed[:, 1:] == chosen[:, :-1]) & (chosen[:, :-1] != EOS_ID)
    gained = 1 + jnp.cumprod(continues, axis=1).sum(axis=1)
    lengths = jnp.minimum(progress.lengths + jnp.where(progress.done, 0, gained), limit)

    def append(old: jax.Array, new: jax.Array) -> jax.Array:
        write = jax.vmap(lambda *row: jax.lax.dynamic_update_slice_in_dim(*row, axis=0))
        return write(old, new, progress.lengths + 1)

    tokens = append(progress.tokens, chosen)
    ended = jnp.take_along_axis(tokens, lengths[:, None], axis=1)[:, 0] == EOS_ID
    done = progress.done | ended | (lengths == limit)
    return Progress(tokens, append(progress.log_probs, log_probs), lengths, done)


def advance(
    network: T5, params: Params, pool: Pool, until_done: jax.Array
) -> tuple[Pool, jax.Array]:
    """Runs passes until that many rows are done, and says how many passes it took."""
    rows = pool.rows
    limit = rows.hints.shape[1]
    width = rows.progress.tokens.shape[1] - limit - 1

    def one_pass(state: tuple[Progress, Cache, jax.Array]) -> tuple[Progress, Cache, jax.Array]:
        progress, cache, passes = state
        fed = jax.vmap(_draft, (0, 0, 0, 0, None))(
            progress.tokens, progress.lengths, rows.hints, rows.inputs, width
        )
        logits, cache = network.apply(
            {"params": params}, fed, rows.memory, cache, progress.lengths, method=T5.decode
        )
        chosen, log_probs = _best(logits)
        return _accept(progress, fed, chosen, log_probs, limit), cache, passes + 1

    progress, cache, passes = jax.lax.while_loop(
        lambda state: state[0].done.sum() < until_done,
        one_pass,
        (rows.progress, pool.cache, jnp.int32(0)),
    )
    return Pool(rows._replace(progress=progress), cache), passes


def _best(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Gives the likeliest tokens and their log-probabilities: [R, W, V] -> [R, W], [R, W]."""
    top = logits.max(axis=-1, keepdims=True)
    # On a CPU two plain reductions are several times as fast as argmax's paired one.
    ids = jnp.arange(logits.shape[-1], dtype=jnp.float32)
    chosen = jnp.where(logits == top, ids, ids[-1]).min(axis=-1).astype(jnp.int32)
    return chosen, -jnp.log(jnp.exp(logits - top).sum(axis=-1))
