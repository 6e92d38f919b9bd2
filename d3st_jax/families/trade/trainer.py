"""TRADE's loss and optimiser.

Shapes: B batch, S source, P pairs, L pairs with a long value, W words of a value.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from d3st_jax.data.batches import Batch, bucket, padded
from d3st_jax.data.vocabulary import PAD_ID
from d3st_jax.errors import InputError, check_at_least
from d3st_jax.families.card import Validation
from d3st_jax.families.protocol import Params
from d3st_jax.families.trade import network as trade
from d3st_jax.families.trade.network import Encoded, Mixture, Noise, Trade, TradeConfig
from d3st_jax.families.trade.store import random_params
from d3st_jax.families.trade.words import DONTCARE_ID, MOST_VALUE_WORDS, UNFILLED_ID, values_of
from d3st_jax.training.mesh import Hardware, place_microbatches
from d3st_jax.training.trainer import BaseTrainer, TrainState

# Nine values in ten, `none` among them, are one word and `</s>`. Only the rest take more steps.
_SHORT = 2
_LONG_PAIR_BUCKETS = (6,)
_VALUE_BUCKETS = (7,)
_LEAST_RATE_SHARE = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class TradeRecipe:
    """How TRADE is trained. The defaults are the published ones.

    Attributes:
        teacher_forcing: The share of steps in which the generator is fed gold words, not its own.
        gate_weight: The weight of the gate's cross-entropy, alpha.
        value_weight: The weight of the generator's, beta.
    """

    learning_rate: float = 1e-3
    clip_global_norm: float | None = 10.0
    dropout_rate: float = 0.2
    word_dropout: float = 0.2
    teacher_forcing: float = 0.5
    gate_weight: float = 1.0
    value_weight: float = 1.0
    random_seed: int = 0

    def __post_init__(self) -> None:
        for name in ("learning_rate", "clip_global_norm", "gate_weight", "value_weight"):
            check_at_least(name.upper(), getattr(self, name), 0)
        for name in ("dropout_rate", "word_dropout"):
            if not 0 <= (share := getattr(self, name)) < 1:
                raise InputError(f"{name.upper()} must be from 0 to below 1, but is {share}.")
        if not 0 <= self.teacher_forcing <= 1:
            raise InputError(f"TEACHER_FORCING must be from 0 to 1, but is {self.teacher_forcing}.")

    def rate(self, validations: Sequence[Validation]) -> float:
        """Halves the rate after every two validations in a row without a better JGA, to a tenth."""
        share, best, waited = 1.0, -1.0, 0
        for validation in validations:
            waited = 0 if validation.joint_goal_accuracy > best else waited + 1
            best = max(best, validation.joint_goal_accuracy)
            if waited == 2:
                share, waited = max(share / 2, _LEAST_RATE_SHARE), 0
        return self.learning_rate * share


class TradeTrainer(BaseTrainer):
    """Trains TRADE with Adam. Every device holds the whole network, and some of the batch."""

    mesh: Mesh

    def __init__(self, config: TradeConfig, recipe: TradeRecipe, mesh: Mesh) -> None:
        self.network = Trade(config)
        self._recipe = recipe
        clip = optax.clip_by_global_norm(recipe.clip_global_norm or float("inf"))
        optimizer = optax.inject_hyperparams(lambda rate: optax.chain(clip, optax.adam(rate)))
        shapes = jax.eval_shape(lambda: random_params(config, jax.random.key(0)))
        super().__init__(shapes, optimizer(recipe.learning_rate), Hardware(), mesh)

    def place(self, batch: Batch) -> tuple[jax.Array, ...]:
        """Gives inputs [1, B, S], targets [1, B, P, W], and the longest values' pairs [1, B, L]."""
        rows, pairs = -(-len(batch.examples) // self.mesh.size) * self.mesh.size, self._pairs
        inputs = padded([e.inputs for e in batch.examples], rows, batch.input_length)
        # A bare `</s>` stands for a pair that is not asked for.
        values = [v if len(v) > 1 else () for e in batch.examples for v in values_of(e.targets)]
        width = bucket(max(map(len, values)), _VALUE_BUCKETS, MOST_VALUE_WORDS + 1)
        targets = padded(values, rows * pairs, width).reshape(rows, pairs, width)
        is_long = targets[..., _SHORT] != PAD_ID
        count = bucket(is_long.sum(axis=1).max(), _LONG_PAIR_BUCKETS, pairs)
        longest = np.argsort(~is_long, axis=1, stable=True)[:, :count].astype(np.int32)
        return tuple(place_microbatches(self.mesh, x[None]) for x in (inputs, targets, longest))

    @property
    def _pairs(self) -> int:
        return len(self.network.config.slots)

    def _rate(self, state: TrainState) -> jax.Array:
        return state.optimizer.hyperparams["rate"]

    def validated(self, state: TrainState, validations: Sequence[Validation]) -> TrainState:
        rate = jax.device_put(np.float32(self._recipe.rate(validations)), self.shardings.step)
        return state._replace(optimizer=state.optimizer._replace(hyperparams={"rate": rate}))

    def _gradient(self, state: TrainState, *arrays: jax.Array) -> tuple[jax.Array, Params]:
        key = jax.random.fold_in(jax.random.key(self._recipe.random_seed), state.step)
        return jax.value_and_grad(self._loss)(state.params, key, *(array[0] for array in arrays))

    def _loss(
        self,
        params: Params,
        key: jax.Array,
        inputs: jax.Array,
        targets: jax.Array,
        longest: jax.Array,
    ) -> jax.Array:
        network, recipe = self.network.bind({"params": params}), self._recipe
        noise_key, forcing_key = jax.random.split(key)
        noise = Noise(noise_key, recipe.dropout_rate, recipe.word_dropout)
        forced = jax.random.bernoulli(forcing_key, recipe.teacher_forcing)
        encoded = network.encode(inputs, noise)
        carry = network.first_inputs(encoded, noise)
        carry, short_loss, contexts = _generate(
            network, encoded, carry, targets[..., :_SHORT], forced
        )
        hidden, fed, rest = (
            jnp.take_along_axis(x, longest[..., None], axis=1)
            for x in (*carry, targets[..., _SHORT:])
        )
        long_loss = _generate(network, encoded, (hidden, fed), rest, forced)[1]
        value_loss = (short_loss + long_loss) / jnp.maximum(jnp.sum(targets != PAD_ID), 1)
        gate_loss = _gate_loss(network.gate(contexts[0]), targets)
        return recipe.gate_weight * gate_loss + recipe.value_weight * value_loss


def _generate(
    network: Trade, encoded: Encoded, carry: Any, targets: jax.Array, forced: jax.Array
) -> tuple[Any, jax.Array, jax.Array]:
    """Runs the generator along targets [B, P, W]: its next state and input, loss and contexts."""

    def own_choice(mixture: Mixture) -> jax.Array:
        return mixture.distribution(encoded.inputs).argmax(axis=-1)

    def one_word(carry: Any, gold: jax.Array) -> tuple[Any, Any]:
        state, mixture = network.step(encoded, *carry)
        likelihood = jnp.log(mixture.probability(encoded.inputs, gold) + 1e-12)
        fed = jax.lax.cond(forced, lambda _: gold, own_choice, jax.lax.stop_gradient(mixture))
        loss = -jnp.sum(likelihood, where=gold != PAD_ID)
        return (state, network.embed(fed)), (loss, mixture.context)

    carry, (losses, contexts) = jax.lax.scan(one_word, carry, jnp.moveaxis(targets, -1, 0))
    return carry, losses.sum(), contexts


def _gate_loss(logits: jax.Array, targets: jax.Array) -> jax.Array:
    """Averages the gate's cross-entropy over the pairs asked for: [B, P, 3], [B, P, W] -> []."""
    word = jnp.where(targets[..., _SHORT] == PAD_ID, targets[..., 0], PAD_ID)
    cases = [word == UNFILLED_ID, word == DONTCARE_ID]
    gold = jnp.select(cases, [trade.UNFILLED, trade.DONTCARE], trade.POINTER)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, gold)
    asked = targets[..., 0] != PAD_ID
    return jnp.sum(losses, where=asked) / jnp.maximum(asked.sum(), 1)
