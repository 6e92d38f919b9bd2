"""The optimisers, and the learning rate's schedule that they share."""

import abc
import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from d3st_jax.errors import InputError, check_at_least


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer(abc.ABC):
    """The settings of any optimiser. The defaults are the report's.

    Attributes:
        warmup_steps: The rate climbs linearly to `learning_rate`, and reaches it on this step.
        decay_steps: If set, the rate then falls linearly, and is zero after this many steps in all.
        clip_global_norm: A bound on the gradient's norm, or None for none.
    """

    learning_rate: float = 1e-4
    warmup_steps: int = 1000
    decay_steps: int | None = None
    clip_global_norm: float | None = 1.0

    def __post_init__(self) -> None:
        check_at_least("LEARNING_RATE", self.learning_rate, 0)
        check_at_least("WARMUP_STEPS", self.warmup_steps, 0)
        check_at_least("DECAY_STEPS", self.decay_steps, 0)
        if self.clip_global_norm is not None and not self.clip_global_norm > 0:
            raise InputError("CLIP_GLOBAL_NORM must be above 0. Set it to None for no clipping.")

    def rate(self, step: jax.typing.ArrayLike) -> jax.Array:
        """Gives the learning rate after `step` steps of fine-tuning."""
        done = jnp.asarray(step, jnp.float32)
        share = jnp.minimum((done + 1) / max(self.warmup_steps, 1), 1.0)
        if self.decay_steps is not None:
            left = (self.decay_steps - done) / max(self._falling_steps(self.decay_steps), 1)
            share = jnp.clip(left, 0.0, share)
        return self.learning_rate * share

    def _falling_steps(self, end: int) -> float:
        return end - self.warmup_steps

    @abc.abstractmethod
    def build(self) -> optax.GradientTransformation:
        """Makes the Optax transformation."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adafactor(Optimizer):
    """Adafactor (Shazeer and Stern, 2018), by default as the report ran it.

    Attributes:
        scale_by_parameter: Whether a step is relative to the parameter's size, as in T5X.
        min_dim_size_to_factor: Narrower matrices keep their whole second moment.
    """

    scale_by_parameter: bool = False
    min_dim_size_to_factor: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least("MIN_DIM_SIZE_TO_FACTOR", self.min_dim_size_to_factor, 2)

    def build(self) -> optax.GradientTransformation:
        adafactor = optax.adafactor(
            self.rate,
            min_dim_size_to_factor=self.min_dim_size_to_factor,
            multiply_by_parameter_scale=self.scale_by_parameter,
        )
        if self.clip_global_norm is None:
            return adafactor
        return optax.chain(optax.clip_by_global_norm(self.clip_global_norm), adafactor)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RelativeAdam(Optimizer):
    """Adam (Kingma and Ba, 2015), with steps relative to each tensor's size.

    T5's tensors differ a thousandfold, so no one absolute rate suits them all.
    """

    def build(self) -> optax.GradientTransformation:
        def scaled(path: tuple[Any, ...], update: jax.Array, param: jax.Array) -> jax.Array:
            return update * self._size(path, param)

        return optax.chain(
            optax.clip_by_global_norm(self.clip_global_norm or float("inf")),
            optax.scale_by_adam(b1=0.9, b2=0.98, eps=1e-12),
            optax.stateless(functools.partial(jax.tree.map_with_path, scaled)),
            optax.scale_by_learning_rate(self.rate),
        )

    def _size(self, path: tuple[Any, ...], param: jax.Array) -> jax.typing.ArrayLike:
        return jnp.sqrt(jnp.mean(param**2))
