"""Greedy search as one jitted loop over a pool of rows, each at its own position.

A pass feeds each row its newest token and a draft of what follows. The draft is kept only as far
as the network itself would have chosen it, so the result is that of plain greedy search.

Shapes: R rows, S source, T target, W tokens fed in a pass, V vocabulary.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from d3st_jax.data.vocabulary import EOS_ID, PAD_ID
from d3st_jax.families.protocol import Params
from d3st_jax.families.t5.layers import KeysValues
from d3st_jax.families.t5.network import T5, Cache, Memory
from d3st_jax.families.t5.search import constraints
from d3st_jax.families.t5.search.constraints import Position, Rules, Spelling
from d3st_jax.families.t5.search.kernels import run_decoder

# How many of the newest tokens are compared when looking for a draft.
_LONGEST_MATCH = 6


class Progress(NamedTuple):
    """What each row has written.

    Attributes:
        tokens: [R, 1 + T + W], beginning with the start token.
        log_probs: The same shape: each token's log-probability.
        lengths: [R], how many tokens are settled.
        done: [R], also true of a row that is not in use.
        position: Where the settled tokens lead in the row's automaton, if it has one.
    """

    tokens: jax.Array
    log_probs: jax.Array
    lengths: jax.Array
    done: jax.Array
    position: Position | None


class Rows(NamedTuple):
    """All that a row brings to the pool. Drafts are cut from `hints` [R, T] and `inputs` [R, S]."""

    memory: Memory
    inputs: jax.Array
    hints: jax.Array
    rules: Rules | None
    progress: Progress


class Pool(NamedTuple):
    """The loop's state."""

    rows: Rows
    cache: Cache


def start_rows(
    memory: Memory, inputs: jax.Array, hints: jax.Array, rules: Rules | None, width: int
) -> Rows:
    """Readies encoded inputs for search. A row of padding is done from the start."""
    shape = (len(inputs), 1 + hints.shape[1] + width)
    progress = Progress(
        tokens=jnp.zeros(shape, jnp.int32),
        log_probs=jnp.zeros(shape, jnp.float32),
        lengths=jnp.zeros(len(inputs), jnp.int32),
        done=inputs[:, 0] == PAD_ID,
        position=rules and jax.vmap(constraints.start)(rules),
    )
    return Rows(memory, inputs, hints, rules, progress)


def empty_pool(network: T5, like: Rows, rows: int) -> Pool:
    """Makes a pool for that many rows of this shape, with none in use."""
    empty = jax.tree.map(lambda x: jnp.zeros((rows, *x.shape[1:]), x.dtype), like)
    unused = empty.progress._replace(done=jnp.ones(rows, bool))
    cache = network.empty_cache(rows, like.progress.tokens.shape[1] - 1)
    return Pool(empty._replace(progress=unused), cache)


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


def _best(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Gives the likeliest token and its logit: [..., V] -> [...], [...]."""
    top = logits.max(axis=-1)
    # On a CPU two plain reductions are several times as fast as argmax's paired one.
    ids = jnp.arange(logits.shape[-1], dtype=jnp.float32)
    return jnp.where(logits == top[..., None], ids, ids[-1]).min(axis=-1).astype(jnp.int32), top


class _Choice(NamedTuple):
    """A pass's tokens [R, W] and their logits, and how many [R] of them stand."""

    tokens: jax.Array
    logits: jax.Array
    standing: jax.Array


def _choose(progress: Progress, fed: jax.Array, logits: jax.Array, limit: int) -> _Choice:
    """Takes the likeliest tokens as far as they rest on a correct draft, up to the first `</s>`."""
    tokens, top = _best(logits)
    continues = (fed[:, 1:] == tokens[:, :-1]) & (tokens[:, :-1] != EOS_ID)
    count = jnp.minimum(1 + jnp.cumprod(continues, axis=1).sum(axis=1), limit - progress.lengths)
    return _Choice(tokens, top, jnp.where(progress.done, 0, count))


def _constrain(
    spelling: Spelling, rules: Rules, progress: Progress, logits: jax.Array, choice: _Choice
) -> tuple[_Choice, Position]:
    """Ends each row's choice at its first forbidden token, which the best allowed one replaces.

    A trained model seldom needs that, so a pass checks just the chosen tokens, and goes through
    the whole vocabulary only when one of them fails.
    """
    step = jax.vmap(functools.partial(constraints.step, spelling))
    row = jnp.arange(len(logits))

    def follow(at: Position, offset: jax.Array) -> tuple[Position, tuple[Position, jax.Array]]:
        after, fine = step(rules, at, progress.lengths + offset, choice.tokens[:, offset])
        return after, (at, fine)

    assert progress.position is not None
    walked: Any = jax.lax.scan(follow, progress.position, jnp.arange(logits.shape[1]))
    before, fine = walked[1]
    leading_fine = jnp.cumprod(fine, axis=0).sum(axis=0)
    failed = leading_fine < choice.standing
    count = jnp.where(failed, leading_fine + 1, choice.standing)
    last = jnp.maximum(count - 1, 0)
    at = jax.tree.map(lambda x: x[last, row], before)

    def best_allowed() -> tuple[jax.Array, jax.Array]:
        allowed = jax.vmap(functools.partial(constraints.allowed, spelling))
        mask = allowed(rules, at, progress.lengths + last)
        return _best(jnp.where(mask, logits[row, last], -jnp.inf))

    token, logit = jax.lax.cond(
        failed.any(), best_allowed, lambda: (choice.tokens[row, last], choice.logits[row, last])
    )
    tokens, top = choice.tokens.at[row, last].set(token), choice.logits.at[row, last].set(logit)
    return _Choice(tokens, top, count), step(rules, at, progress.lengths + last, token)[0]


def _settle(progress: Progress, choice: _Choice, log_z: jax.Array, limit: int) -> Progress:
    def append(old: jax.Array, new: jax.Array) -> jax.Array:
        write = jax.vmap(functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=0))
        return write(old, new, progress.lengths + 1)

    tokens, lengths = append(progress.tokens, choice.tokens), progress.lengths + choice.standing
    ended = jnp.take_along_axis(tokens, lengths[:, None], axis=1)[:, 0] == EOS_ID
    return progress._replace(
        tokens=tokens,
        log_probs=append(progress.log_probs, choice.logits - log_z),
        lengths=lengths,
        done=progress.done | ended | (lengths == limit),
    )


def advance(
    network: T5, params: Params, pool: Pool, spelling: Spelling | None, until_done: jax.Array
) -> tuple[Pool, jax.Array]:
    """Runs passes until that many rows are done, and says how many passes it took."""
    rows = pool.rows
    limit = rows.hints.shape[1]
    draft = functools.partial(_draft, width=rows.progress.tokens.shape[1] - limit - 1)

    def one_pass(state: tuple[Progress, Cache, jax.Array]) -> tuple[Progress, Cache, jax.Array]:
        progress, cache, passes = state
        fed = jax.vmap(draft)(progress.tokens, progress.lengths, rows.hints, rows.inputs)
        logits, cache = run_decoder(network, params, fed, rows.memory, cache, progress.lengths)
        choice = _choose(progress, fed, logits, limit)
        log_z = choice.logits + jnp.log(jnp.exp(logits - choice.logits[..., None]).sum(axis=-1))
        if spelling and rows.rules:
            choice, position = _constrain(spelling, rows.rules, progress, logits, choice)
            progress = progress._replace(position=position)
        return _settle(progress, choice, log_z, limit), cache, passes + 1

    progress, cache, passes = jax.lax.while_loop(
        lambda state: state[0].done.sum() < until_done,
        one_pass,
        (rows.progress, pool.cache, jnp.int32(0)),
    )
    return Pool(rows._replace(progress=progress), cache), passes
