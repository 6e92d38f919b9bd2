"""T5's loss, and its gradient summed over microbatches.

Shapes: M microbatches, B rows in each, S source, T target, V vocabulary.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh

from d3st_jax.data.batches import Batch, padded
from d3st_jax.data.vocabulary import PAD_ID
from d3st_jax.errors import InputError, check_at_least, check_choice
from d3st_jax.families.macros import Settings
from d3st_jax.families.protocol import Params
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.dropout import Dropout
from d3st_jax.families.t5.layers import cast_shards
from d3st_jax.families.t5.network import T5, network_for, param_shapes
from d3st_jax.training.mesh import Hardware, place_microbatches
from d3st_jax.training.optimizer import Adafactor, Optimizer, RelativeAdam
from d3st_jax.training.trainer import BaseTrainer, TrainState

# On a CPU, the output head is compiled for multiples of this many tokens.
_HEAD_TOKENS = 64
# So few layers compile quickly as one program, which spares each step the Python between them.
_FEW_LAYERS = 4
# Input tokens that a step by layers takes at once. Their activations are most of its memory.
_TOKENS_BY_LAYER = 1024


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


def optimizer_for(settings: Settings) -> Optimizer:
    """Reads OPTIMIZER and its settings."""
    check_choice("OPTIMIZER", settings["OPTIMIZER"], ("adafactor", "adam"))
    if settings["OPTIMIZER"] == "adafactor":
        return settings.build(Adafactor)
    if unused := settings.changed(("SCALE_BY_PARAMETER", "MIN_DIM_SIZE_TO_FACTOR")):
        raise InputError(f"{unused[0]} is Adafactor's, but OPTIMIZER is 'adam'. Remove one.")
    return settings.build(RelativeAdam)


def summed_loss(logits: jax.Array, targets: jax.Array, z_loss: float) -> jax.Array:
    """Sums the loss over all tokens but padding: [B, T, V], [B, T] -> []."""
    log_z = jax.nn.logsumexp(logits, axis=-1)
    gold = jnp.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
    return jnp.sum(log_z - gold + z_loss * log_z**2, where=targets != PAD_ID)


@functools.partial(jax.jit, donate_argnums=0)
def _added(total: Any, part: Any) -> Any:
    return jax.tree.map(jnp.add, total, part)


@jax.jit
def _taken(features: jax.Array, places: jax.Array) -> jax.Array:
    return features.reshape(-1, features.shape[-1])[places]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _head_loss(
    network: T5, z_loss: float, params: Params, features: jax.Array, targets: jax.Array
) -> jax.Array:
    logits: Any = network.apply({"params": params}, features, method=T5.logits)
    return summed_loss(logits, targets, z_loss)


class T5Trainer(BaseTrainer):
    """Trains T5."""

    def __init__(
        self,
        config: T5Config,
        objective: Objective,
        optimizer: Optimizer,
        hardware: Hardware,
        mesh: Mesh | AbstractMesh,
    ) -> None:
        self.network = network_for(config, hardware)
        self._objective = objective
        self._rate_after = optimizer.rate
        self._hardware = hardware
        super().__init__(param_shapes(config), optimizer.build(), hardware, mesh)
        # Left to itself, XLA on a CPU holds every parameter's update at once, which is also slower.
        in_turn = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
        self._jitted_update = jax.jit(self._update, donate_argnums=0, compiler_options=in_turn)

    def _rate(self, state: TrainState) -> jax.Array:
        return self._rate_after(state.step)

    def place(self, batch: Batch) -> tuple[jax.Array, jax.Array]:
        """Pads a batch and sends it to the devices, as inputs [M, B, S] and targets [M, B, T]."""
        assert isinstance(self.mesh, Mesh)
        room = _TOKENS_BY_LAYER if self._steps_by_layer() else None
        count, rows = self._hardware.microbatches(
            self.mesh, len(batch.examples), batch.input_length, room
        )
        inputs = padded([e.inputs for e in batch.examples], count * rows, batch.input_length)
        targets = padded([e.targets for e in batch.examples], count * rows, batch.target_length)
        return (
            place_microbatches(self.mesh, inputs.reshape(count, rows, -1)),
            place_microbatches(self.mesh, targets.reshape(count, rows, -1)),
        )

    def step(
        self, state: TrainState, *arrays: jax.Array
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        """On one CPU device, runs the layers' shared programs in turn, and not one for them all.

        A new shape then compiles in a fraction of the time, as it would in a scan over the layers,
        but without a scan's copies of their parameters and activations.
        """
        if not self._steps_by_layer():
            return super().step(state, *arrays)
        inputs, targets = map(np.asarray, arrays)
        loss = functools.partial(self._loss_by_layer, tokens=int(np.count_nonzero(targets)))
        with jax.default_matmul_precision(self._precision):
            first, *others = zip(inputs, targets, self._keys(state, len(inputs)), strict=True)
            total = jax.value_and_grad(loss)(state.params, *first)
            for part in others:
                jax.block_until_ready(total)  # Or several parts' activations would be held at once.
                total = _added(total, jax.value_and_grad(loss)(state.params, *part))
            return self._jitted_update(state, *total)

    def _steps_by_layer(self) -> bool:
        config = self.network.config
        is_deep = config.num_encoder_layers + config.num_decoder_layers > _FEW_LAYERS
        return is_deep and self.mesh.size == 1 and jax.default_backend() == "cpu"

    def _keys(self, state: TrainState, count: int) -> jax.Array:
        key = jax.random.fold_in(jax.random.key(self._objective.random_seed), state.step)
        return jax.random.split(key, count)

    def _loss_by_layer(
        self, params: Params, inputs: np.ndarray, targets: np.ndarray, key: jax.Array, tokens: int
    ) -> jax.Array:
        """Is `_loss` outside any program, where the output head can skip most of the padding."""
        dropout, network = Dropout(self._objective.dropout_rate, key), self.network
        features = network.apply({"params": params}, inputs, targets, dropout, method=T5.features)
        count = (np.count_nonzero(targets) // _HEAD_TOKENS + 1) * _HEAD_TOKENS
        places = np.argsort(targets.ravel() == PAD_ID, stable=True)[None, :count]
        scored = _taken(features, places), targets.ravel()[places]
        return _head_loss(network, self._objective.z_loss, params, *scored) / tokens

    def _loss(
        self,
        params: Params,
        inputs: jax.Array,
        targets: jax.Array,
        key: jax.Array,
        tokens: jax.Array,
    ) -> jax.Array:
        if self._hardware.shard_parameters:
            params = cast_shards(params, self.network.dtype, self.shardings.params)
        dropout = Dropout(self._objective.dropout_rate, key)
        logits: Any = self.network.apply({"params": params}, inputs, targets, dropout)
        return summed_loss(logits, targets, self._objective.z_loss) / tokens

    def _gradient(self, state: TrainState, *arrays: jax.Array) -> tuple[jax.Array, Params]:
        inputs, targets = arrays
        keys = self._keys(state, len(inputs))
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
