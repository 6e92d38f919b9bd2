"""Beam search for the likeliest output, as one jitted loop. There is no length penalty.

Shapes: B inputs, K beams each, R = B * K rows, V vocabulary.
"""

import functools

import jax
import jax.numpy as jnp

from d3st_jax.data.vocabulary import EOS_ID, PAD_ID
from d3st_jax.families.protocol import Params
from d3st_jax.families.t5.network import T5, Cache
from d3st_jax.families.t5.search import constraints
from d3st_jax.families.t5.search.constraints import Spelling
from d3st_jax.families.t5.search.greedy import Progress, Rows
from d3st_jax.families.t5.search.kernels import run_decoder

_State = tuple[Progress, Cache, jax.Array, jax.Array]


def search(
    network: T5, params: Params, started: Rows, spelling: Spelling | None, beams: int
) -> tuple[Progress, jax.Array]:
    """Gives each input's best output, and how many passes that took.

    A finished output keeps its beam and its score. Scores only fall, so once the best beam is
    finished nothing can overtake it.
    """
    inputs, limit = started.hints.shape
    rows = jax.tree.map(lambda x: jnp.repeat(x, beams, axis=0), started)

    def one_pass(state: _State) -> _State:
        progress, cache, scores, passes = state
        newest = jax.lax.dynamic_slice_in_dim(progress.tokens, passes, 1, axis=1)
        starts = jnp.full(len(newest), passes)
        logits, cache = run_decoder(network, params, newest, rows.memory, cache, starts)
        log_probs = jax.nn.log_softmax(logits[:, 0])
        if spelling and rows.rules and progress.position:
            allowed = jax.vmap(functools.partial(constraints.allowed, spelling))
            log_probs = jnp.where(
                allowed(rows.rules, progress.position, starts), log_probs, -jnp.inf
            )
        size = log_probs.shape[-1]
        only_padding = jnp.where(jnp.arange(size) == PAD_ID, 0.0, -jnp.inf)
        log_probs = jnp.where(progress.done[:, None], only_padding, log_probs)

        scores, best = jax.lax.top_k((scores.reshape(-1, 1) + log_probs).reshape(inputs, -1), beams)
        parent = (best // size + beams * jnp.arange(inputs)[:, None]).ravel()
        token = (best % size).ravel()
        progress, cache = jax.tree.map(lambda x: x[parent], (progress, cache))
        if spelling and rows.rules and progress.position:
            step = jax.vmap(functools.partial(constraints.step, spelling))
            progress = progress._replace(
                position=step(rows.rules, progress.position, starts, token)[0]
            )
        return _extend(progress, token, log_probs[parent, token], passes), cache, scores, passes + 1

    # All beams start alike, so only the first may branch.
    scores = jnp.full((inputs, beams), -jnp.inf, jnp.float32).at[:, 0].set(0.0)
    progress, _, _, passes = jax.lax.while_loop(
        lambda state: ~state[0].done[::beams].all() & (state[3] < limit),
        one_pass,
        (rows.progress, network.empty_cache(inputs * beams, limit), scores, jnp.int32(0)),
    )
    return jax.tree.map(lambda x: x[::beams], progress), passes


def _extend(
    progress: Progress, token: jax.Array, log_prob: jax.Array, passes: jax.Array
) -> Progress:
    return progress._replace(
        tokens=progress.tokens.at[:, passes + 1].set(token),
        log_probs=progress.log_probs.at[:, passes + 1].set(log_prob),
        lengths=progress.lengths + ~progress.done,
        done=progress.done | (token == EOS_ID),
    )
