"""What training asks of any network: a state, and one jitted step that reuses its memory."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from d3st_jax.families.card import Validation
from d3st_jax.families.protocol import Params
from d3st_jax.training.activations import on_mesh
from d3st_jax.training.mesh import Hardware, microbatch_sharding
from d3st_jax.training.runtime import Program, release_memory

_Shaped = jax.Array | jax.ShapeDtypeStruct


class TrainState(NamedTuple):
    """All that a step changes. `step` counts the steps of training so far."""

    step: jax.Array
    params: Params
    optimizer: Any


class BaseTrainer(abc.ABC):
    """A network's loss and optimiser, laid on a mesh.

    Attributes:
        abstract_state: The state's shapes, types and shardings.
    """

    def __init__(
        self,
        param_shapes: Params,
        optimizer: optax.GradientTransformation,
        hardware: Hardware,
        mesh: Mesh | AbstractMesh,
    ) -> None:
        self.mesh = mesh
        self._optimizer, self._precision = optimizer, hardware.training_precision()
        shapes = jax.eval_shape(self._start, param_shapes)
        self.shardings: TrainState = hardware.shardings(mesh, shapes)
        self.abstract_state: TrainState = jax.tree.map(
            lambda x, place: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place),
            shapes,
            self.shardings,
        )
        self._programs: dict[tuple[tuple[int, ...], ...], jax.stages.Compiled] = {}
        self._jitted = Program(
            self._step,
            in_shardings=(self.shardings, microbatch_sharding(mesh)),
            out_shardings=(self.shardings, NamedSharding(mesh, PartitionSpec())),
            donate_argnums=0,
        )

    @abc.abstractmethod
    def place(self, batch: Any) -> tuple[jax.Array, ...]:
        """Pads a batch and sends it to the devices, as arrays of [microbatches, rows, ...]."""

    @abc.abstractmethod
    def _gradient(self, state: TrainState, *arrays: jax.Array) -> tuple[jax.Array, Params]:
        """Gives a batch's loss and its gradient."""

    @abc.abstractmethod
    def _rate(self, state: TrainState) -> jax.Array:
        """Gives the next step's learning rate."""

    def validated(self, state: TrainState, validations: Sequence[Validation]) -> TrainState:
        """Lets the optimiser answer the validations so far."""
        return state

    def _start(self, params: Params) -> TrainState:
        return TrainState(jnp.int32(0), params, self._optimizer.init(params))

    def start(self, params: Params) -> TrainState:
        """Makes the state before the first step. It consumes the parameters."""
        return jax.jit(self._start, out_shardings=self.shardings, donate_argnums=0)(params)

    def trace(self, *arrays: _Shaped) -> jax.stages.Traced:
        """Traces the step for these shapes."""
        with on_mesh(self.mesh), jax.default_matmul_precision(self._precision):
            return self._jitted.trace(self.abstract_state, arrays)

    def lower(self, *arrays: _Shaped, platform: str | None = None) -> jax.stages.Lowered:
        """Lowers the step for these shapes, which allocates nothing and needs no devices."""
        return self.trace(*arrays).lower(lowering_platforms=(platform,) if platform else None)

    def compiled(self, *arrays: _Shaped) -> jax.stages.Compiled:
        """Gives the step's program for these shapes, compiling it the first time."""
        shapes = tuple(array.shape for array in arrays)
        if shapes not in self._programs:
            self._programs[shapes] = self.lower(*arrays).compile()
            release_memory()
        return self._programs[shapes]

    def step(
        self, state: TrainState, *arrays: jax.Array
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        """Consumes a state, and gives the next and the step's figures without waiting for them."""
        return self.compiled(*arrays)(state, arrays)

    def _step(
        self, state: TrainState, arrays: tuple[jax.Array, ...]
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        return self._update(state, *self._gradient(state, *arrays))

    def _update(
        self, state: TrainState, loss: jax.Array, grads: Params
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        updates, optimizer = self._optimizer.update(grads, state.optimizer, state.params)
        figures = {
            "loss": loss,
            "gradient_norm": optax.tree.norm(grads),
            "learning_rate": self._rate(state),
        }
        params: Any = optax.apply_updates(state.params, updates)
        return TrainState(state.step + 1, params, optimizer), figures
