"""One step of training, as a single jitted function that reuses its state's memory.

Shapes: M microbatches, B rows in each, S source, T target, V vocabulary.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from d3st_jax.data.batches import Batch, padded
from d3st_jax.data.vocabulary import PAD_ID
from d3st_jax.errors import InputError, check_at_least
from d3st_jax.models.config import T5Config
from d3st_jax.models.dropout import Dropout
from d3st_jax.models.runtime import release_memory
from d3st_jax.models.t5 import Params, param_shapes
from d3st_jax.training.mesh import Hardware, microbatch_sharding, place_microbatches
from d3st_jax.training.optimizer import Adafactor

_Shaped = jax.Array | jax.ShapeDtypeStruct


@dataclasses.dataclass(frozen=True, kw_only=True)
class Objective:
    """The loss: cross-entropy plus `z_loss` times the squared log-partition, a target token."""

    dropout_rate: float = 0.1
    z_loss: float = 0.0
    random_seed: int = 0

    def __post_init__(self) -> None:
        check_at_least("Z_LOSS", self.z_loss, 0)
        if not 0 <= self.dropout_rate < 1:
            raise InputError(f"DROPOUT_RATE must be from 0 to below 1, but is {self.dropout_rate}.")


class TrainState(NamedTuple):
    """All that a step changes. `step` counts the steps of fine-tuning so far."""

    step: jax.Array
    params: Params
    optimizer: Any


def summed_loss(logits: jax.Array, targets: jax.Array, z_loss: float) -> jax.Array:
    """Sums the loss over all tokens but padding: [B, T, V], [B, T] -> []."""
    log_z = jax.nn.logsumexp(logits, axis=-1)
    gold = jnp.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
    return jnp.sum(log_z - gold + z_loss * log_z**2, where=targets != PAD_ID)


class Trainer:
    """A network, its loss and its optimiser, laid on a mesh.

    Attributes:
        abstract_state: The state's shapes, types and shardings.
    """

    def __init__(
        self,
        config: T5Config,
        objective: Objective,
        optimizer: Adafactor,
        hardware: Hardware,
        mesh: Mesh | AbstractMesh,
    ) -> None:
        self.network = hardware.network(config)
        self.mesh = mesh
        self._objective = objective
        self._rate = optimizer.rate
        self._optimizer = optimizer.build()
        self._hardware = hardware
        shapes = jax.eval_shape(self._start, param_shapes(config))
        self.shardings: TrainState = hardware.shardings(mesh, shapes)
        self.abstract_state: TrainState = jax.tree.map(
            lambda x, place: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place),
            shapes,
            self.shardings,
        )
        self._programs: dict[tuple[tuple[int, ...], ...], jax.stages.Compiled] = {}
        self._jitted = jax.jit(
            self._step,
            in_shardings=(self.shardings, microbatch_sharding(mesh), microbatch_sharding(mesh)),
            out_shardings=(self.shardings, NamedSharding(mesh, PartitionSpec())),
            donate_argnums=0,
        )

    def _start(self, params: Params) -> TrainState:
        return TrainState(jnp.int32(0), params, self._optimizer.init(params))

    def start(self, params: Params) -> TrainState:
        """Makes the state before the first step. It consumes the parameters."""
        return jax.jit(self._start, out_shardings=self.shardings, donate_argnums=0)(params)

    def place(self, batch: Batch) -> tuple[jax.Array, jax.Array]:
        """Pads a batch and sends it to the devices, as inputs [M, B, S] and targets [M, B, T]."""
        assert isinstance(self.mesh, Mesh)
        count, rows = self._hardware.microbatches(
            self.mesh, len(batch.examples), batch.input_length
        )
        inputs = padded([e.inputs for e in batch.examples], count * rows, batch.input_length)
        targets = padded([e.targets for e in batch.examples], count * rows, batch.target_length)
        return (
            place_microbatches(self.mesh, inputs.reshape(count, rows, -1)),
            place_microbatches(self.mesh, targets.reshape(count, rows, -1)),
        )

    def lower(
        self, inputs: _Shaped, targets: _Shaped, platform: str | None = None
    ) -> jax.stages.Lowered:
        """Lowers the step for these shapes, which allocates nothing and needs no devices."""
        traced = self._jitted.trace(self.abstract_state, inputs, targets)
        return traced.lower(lowering_platforms=(platform,) if platform else None)

    def compiled(self, inputs: _Shaped, targets: _Shaped) -> jax.stages.Compiled:
        """Gives the step's program for these shapes, compiling it the first time."""
        shapes = (inputs.shape, targets.shape)
        if shapes not in self._programs:
            self._programs[shapes] = self.lower(inputs, targets).compile()
            release_memory()
        return self._programs[shapes]

    def step(
        self, state: TrainState, inputs: jax.Array, targets: jax.Array
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        """Consumes a state, and gives the next and the step's figures without waiting for them."""
        return self.compiled(inputs, targets)(state, inputs, targets)

    def _loss(
        self,
        params: Params,
        inputs: jax.Array,
        targets: jax.Array,
        key: jax.Array,
        tokens: jax.Array,
    ) -> jax.Array:
        dropout = Dropout(self._objective.dropout_rate, key)
        logits: Any = self.network.apply({"params": params}, inputs, targets, dropout)
        return summed_loss(logits, targets, self._objective.z_loss) / tokens

    def _gradient(
        self, state: TrainState, inputs: jax.Array, targets: jax.Array
    ) -> tuple[jax.Array, Params]:
        key = jax.random.fold_in(jax.random.key(self._objective.random_seed), state.step)
        keys = jax.random.split(key, len(inputs))
        one_part = functools.partial(
            jax.value_and_grad(self._loss), state.params, tokens=jnp.sum(targets != PAD_ID)
        )
        if len(inputs) == 1:
            return one_part(inputs[0], targets[0], keys[0])

        def add_part(total: Any, part: tuple[jax.Array, ...]) -> tuple[Any, None]:
            loss, grads = jax.tree.map(jnp.add, total, one_part(*part))
            return (loss, jax.lax.with_sharding_constraint(grads, self.shardings.params)), None

        zero = (jnp.float32(0), jax.tree.map(jnp.zeros_like, state.params))
        return jax.lax.scan(add_part, zero, (inputs, targets, keys))[0]

    def _step(
        self, state: TrainState, inputs: jax.Array, targets: jax.Array
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        loss, grads = self._gradient(state, inputs, targets)
        updates, optimizer = self._optimizer.update(grads, state.optimizer, state.params)
        figures = {
            "loss": loss,
            "gradient_norm": optax.tree.norm(grads),
            "learning_rate": self._rate(state.step),
        }
        params: Any = optax.apply_updates(state.params, updates)
        return TrainState(state.step + 1, params, optimizer), figures
