"""T5's training step and search as shapes alone, at the longest lengths."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from d3st_jax.families.macros import Settings
from d3st_jax.families.protocol import Params
from d3st_jax.families.t5.network import T5
from d3st_jax.families.t5.search import kernels
from d3st_jax.families.t5.search import programs as search
from d3st_jax.families.t5.search.decoder import shapes_for
from d3st_jax.families.t5.search.records import Search
from d3st_jax.families.t5.search.shapes import Shapes
from d3st_jax.families.t5.trainer import Objective, T5Trainer, optimizer_for
from d3st_jax.families.t5.wiring import given_size, initial_model
from d3st_jax.training.mesh import Hardware, bytes_on_device, microbatch_sharding, row_sharding
from d3st_jax.training.programs import Programs, Stage, placed


def programs(settings: Settings, hardware: Hardware, mesh: Mesh) -> Programs:
    """Describes a network of MODEL_SIZE, or without one of the initial checkpoint's size."""
    config, lengths = given_size(settings) or initial_model(settings).config, settings.lengths
    objective, optimizer = settings.build(Objective), optimizer_for(settings)
    trainer = T5Trainer(config, objective, optimizer, hardware, mesh)
    parts = hardware.microbatches(mesh, settings["BATCH_SIZE"], lengths.inputs)
    batch = tuple(_tokens(*parts, length) for length in (lengths.inputs, lengths.targets))
    network = trainer.network.clone(fused_attention=False, rematerialize=False)
    params, sharding = trainer.abstract_state.params, row_sharding(mesh)
    how = settings.build(Search)
    shapes = shapes_for(network, params, lengths, how, sharding, hardware.simulated_memory)
    return Programs(
        trainer=trainer,
        batch=placed(batch, microbatch_sharding(mesh)),
        row=f"{lengths.inputs} input and {lengths.targets} target tokens",
        decoding_rows=shapes.first_try(alone=False).rows,
        stages=_stages(network, params, shapes, sharding),
    )


def _tokens(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.int32)


def _stages(
    network: T5, trained: Params, shapes: Shapes, sharding: NamedSharding
) -> Iterator[Stage]:
    """Follows `Decoder` through inputs of the longest kind, whose outputs need all their room."""
    cast = jax.eval_shape(functools.partial(kernels.cast, network=network), trained)
    params = placed(cast, jax.tree.map(lambda x: x.sharding, trained))
    pairs = zip(jax.tree.leaves(params), jax.tree.leaves(trained), strict=True)
    copies = [new for new, old in pairs if new.dtype != old.dtype]

    def result(program: Any, *arguments: Any) -> Any:
        made = program.eval_shape(sharding, *arguments)
        return placed(made, search.row_shardings(sharding, made))

    def stage(program: Any, *arguments: Any, beside: Any) -> Stage:
        return Stage(program.lower(sharding, *arguments), bytes_on_device((copies, beside)))

    def started(source: int, target: int) -> Any:
        inputs, hints = _tokens(shape.group, source), _tokens(shape.group, target)
        memory = result(search.encode, network, params, inputs)
        return result(search.start_rows, source, shape.width, memory, inputs, hints, None)

    shape, lengths = shapes.first_try(alone=False), shapes.lengths
    inputs, rows = _tokens(shape.group, lengths.inputs), started(lengths.inputs, lengths.targets)
    if (beams := shapes.search.num_decodes) > 1:
        yield stage(search.encode, network, params, inputs, beside=())
        yield stage(search.beam_search, network, beams, params, rows, None, beside=rows)
        return
    pool = result(search.empty_pool, network, shape.rows, rows)
    yield stage(search.encode, network, params, inputs, beside=(pool, rows))
    yield stage(search.advance, network, params, pool, None, _tokens(), beside=pool)
    if len(shape.sources) > 1:  # For a moment, the pool is there at its last two lengths.
        narrow = started(shape.sources[-2], shape.target)
        pool = result(search.empty_pool, network, shape.rows, narrow)
        yield stage(search.widen, lengths.inputs, pool.rows, beside=(pool, rows))
