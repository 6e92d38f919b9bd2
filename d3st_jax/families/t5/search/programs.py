"""Search's jitted programs. They are module-level so that all decoders share what is compiled.

Each takes the sharding of rows, or None on one device.
"""

import contextlib
import functools
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from d3st_jax.families.protocol import Params
from d3st_jax.families.t5.layers import KeysValues
from d3st_jax.families.t5.network import T5, Memory
from d3st_jax.families.t5.search import beam, greedy
from d3st_jax.families.t5.search.constraints import Rules, Spelling
from d3st_jax.families.t5.search.greedy import Pool, Progress, Rows
from d3st_jax.training.activations import on_mesh
from d3st_jax.training.runtime import Program, full_precision

Sharding = NamedSharding | None


def row_shardings(sharding: NamedSharding, tree: Any) -> Any:
    """Splits each array's rows. Keys and values also stay with the device that has their head."""
    ways = sharding.mesh.shape.get("model", 1)

    def place(node: Any) -> NamedSharding:
        if isinstance(node, KeysValues) and ways > 1 and node.keys.shape[1] % ways == 0:
            return NamedSharding(sharding.mesh, PartitionSpec(*sharding.spec, "model"))
        return sharding

    return jax.tree.map(place, tree, is_leaf=lambda node: isinstance(node, KeysValues))


def _by_row(sharding: Sharding, tree: Any) -> Any:
    if sharding is None:
        return tree
    return jax.lax.with_sharding_constraint(tree, row_shardings(sharding, tree))


def _report(
    sharding: Sharding, progress: Progress, passes: jax.Array
) -> tuple[Progress, jax.Array]:
    """Puts results whole on every device, so that all processes take the same next step."""
    everywhere = sharding and NamedSharding(sharding.mesh, PartitionSpec())
    return _by_row(everywhere, (progress._replace(position=None), passes))


@functools.partial(Program, static_argnums=(0, 1))
@full_precision()
def encode(sharding: Sharding, network: T5, params: Params, inputs: jax.Array) -> Memory:
    """Runs the encoder and projects the cross-attention keys."""
    # Only here are rows held to their devices. A decoder pass has so few tokens that moving them
    # can cost less than gathering sharded weights.
    with on_mesh(sharding.mesh) if sharding else contextlib.nullcontext():
        memory = network.apply({"params": params}, _by_row(sharding, inputs), method=T5.encode)
    return _by_row(sharding, memory)


@functools.partial(Program, static_argnums=(0, 1, 2))
def start_rows(
    sharding: Sharding,
    source: int,
    width: int,
    memory: Memory,
    inputs: jax.Array,
    hints: jax.Array,
    rules: Rules | None,
) -> Rows:
    """Readies encoded inputs for a search with this source length."""
    rows = greedy.start_rows(memory, inputs, hints, rules, width)
    return _by_row(sharding, greedy.widen(rows, source))


@functools.partial(Program, static_argnums=(0, 1, 2))
def empty_pool(sharding: Sharding, network: T5, rows: int, like: Rows) -> Pool:
    """See `greedy.empty_pool`."""
    return _by_row(sharding, greedy.empty_pool(network, like, rows))


@functools.partial(Program, static_argnums=(0, 1))
def widen(sharding: Sharding, source: int, rows: Rows) -> Rows:
    """See `greedy.widen`."""
    return _by_row(sharding, greedy.widen(rows, source))


@functools.partial(Program, static_argnums=0, donate_argnums=1)
def insert(sharding: Sharding, pool: Pool, places: jax.Array, rows: Rows) -> Pool:
    """See `greedy.insert`. It consumes the pool."""
    return _by_row(sharding, greedy.insert(pool, places, rows))


@functools.partial(Program, static_argnums=(0, 1), donate_argnums=3)
@full_precision()
def advance(
    sharding: Sharding,
    network: T5,
    params: Params,
    pool: Pool,
    spelling: Spelling | None,
    until_done: jax.Array,
) -> tuple[Pool, tuple[Progress, jax.Array]]:
    """See `greedy.advance`. It consumes the pool."""
    pool, passes = greedy.advance(network, params, pool, spelling, until_done)
    return _by_row(sharding, pool), _report(sharding, pool.rows.progress, passes)


@functools.partial(Program, static_argnums=(0, 1, 2))
@full_precision()
def beam_search(
    sharding: Sharding,
    network: T5,
    beams: int,
    params: Params,
    rows: Rows,
    spelling: Spelling | None,
) -> tuple[Progress, jax.Array]:
    """See `beam.search`."""
    return _report(sharding, *beam.search(network, params, rows, spelling, beams))
