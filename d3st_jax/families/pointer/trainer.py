"""The pointer's optimiser, and its gradient summed over rows.

Shapes: M microbatches, B rows in each.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh

from d3st_jax.families.pointer.batches import Batch
from d3st_jax.families.pointer.items import Role
from d3st_jax.families.pointer.loss import row_losses
from d3st_jax.families.pointer.network import Packed, Pointer, param_shapes
from d3st_jax.families.pointer.rows import Row
from d3st_jax.families.t5.layers import cast_shards
from d3st_jax.training.mesh import Hardware, place_microbatches
from d3st_jax.training.optimizer import RelativeAdam
from d3st_jax.training.trainer import BaseTrainer, TrainState

Params = dict[str, Any]

# What is added to the encoder starts at or near zero, so its steps are not relative to its size.
# They are these multiples of the learning rate.
_RATES = {
    "features": 0.25,
    **dict.fromkeys(("kind_bias", "mark_bias"), 8.0),
    **dict.fromkeys(("role_vectors", "phase_vectors"), 40.0),
}
# The share of the steps up to DECAY_STEPS over which the rate falls.
_FALLING_SHARE = 0.6


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adam(RelativeAdam):
    """The pointer's optimiser, whose rate climbs, holds, and falls to zero."""

    learning_rate: float = 4e-3
    warmup_steps: int = 20

    def _falling_steps(self, end: int) -> float:
        return _FALLING_SHARE * end

    def _size(self, path: tuple[Any, ...], param: jax.Array) -> jax.typing.ArrayLike:
        return _RATES.get(path[0].key, super()._size(path, param))


class PointerTrainer(BaseTrainer):
    """Trains the pointer on rows of one shape, so that one program is compiled."""

    def __init__(
        self, network: Pointer, optimizer: Adam, hardware: Hardware, mesh: Mesh | AbstractMesh
    ) -> None:
        self.network = network
        self._adam, self._hardware = optimizer, hardware
        super().__init__(param_shapes(network.config), optimizer.build(), hardware, mesh)

    def _rate(self, state: TrainState) -> jax.Array:
        return self._adam.rate(state.step)

    def place(self, batch: Batch) -> tuple[jax.Array, ...]:
        """Gives the leaves of `Row`, each as [M, B, ...]."""
        assert isinstance(self.mesh, Mesh)
        mesh, rows = self.mesh, list(batch.examples)
        count, height = self._hardware.microbatches(mesh, len(rows), len(rows[0].roles))
        idle = rows[0].targets._replace(roles=np.full_like(rows[0].targets.roles, Role.PHRASE))
        rows += [rows[0]._replace(targets=idle)] * (count * height - len(rows))
        return tuple(
            place_microbatches(mesh, np.stack(leaves).reshape(count, height, *leaves[0].shape))
            for leaves in zip(*map(jax.tree.leaves, rows), strict=True)
        )

    def _row_loss(self, params: Params, row: Row) -> jax.Array:
        inputs = row.embedded, row.roles, Packed(*row.codes)
        outputs: Any = self.network.apply({"params": params}, *inputs)
        return jnp.sum(jnp.array([*row_losses(outputs, row).values()]))

    def _loss(self, params: Params, rows: Row, queries: jax.Array) -> jax.Array:
        if self._hardware.shard_parameters:
            params = cast_shards(params, self.network.dtype, self.shardings.params)
        if len(rows.roles) == 1:  # XLA on a CPU is quicker without the idle axis.
            return self._row_loss(params, jax.tree.map(lambda x: x[0], rows)) / queries
        axis = "data" if self.mesh.shape["data"] > 1 else None  # Keeps each row on its device.
        each = jax.vmap(self._row_loss, in_axes=(None, 0), spmd_axis_name=axis)
        return each(params, rows).sum() / queries

    def _gradient(self, state: TrainState, *arrays: jax.Array) -> tuple[jax.Array, Params]:
        parts = Row.of_leaves(arrays)
        queries = jnp.maximum(jnp.sum(parts.targets.roles >= Role.TEXT), 1)
        one_part = functools.partial(jax.value_and_grad(self._loss), state.params, queries=queries)
        if len(parts.roles) == 1:
            return one_part(jax.tree.map(lambda x: x[0], parts))

        def add_part(total: Any, part: Row) -> tuple[Any, None]:
            loss, grads = jax.tree.map(jnp.add, total, one_part(part))
            return (loss, jax.lax.with_sharding_constraint(grads, self.shardings.params)), None

        zero = (jnp.float32(0), jax.tree.map(jnp.zeros_like, state.params))
        return jax.lax.scan(add_part, zero, parts)[0]
