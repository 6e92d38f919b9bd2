"""Adafactor (Shazeer and Stern, 2018), as the report ran it or as T5X does."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from d3st_jax.errors import InputError, check_at_least


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adafactor:
    """The optimiser's settings. The defaults are the report's.

    Attributes:
        warmup_steps: The rate climbs linearly to `learning_rate`, and reaches it on this step.
        decay_steps: If set, the rate then falls linearly, and is zero after this many steps in all.
        scale_by_parameter: Whether a step is relative to the parameter's size, as in T5X.
        min_dim_size_to_factor: Narrower matrices keep their whole second moment.
        clip_global_norm: A bound on the gradient's norm, or None for none.
    """

    learning_rate: float = 1e-4
    warmup_steps: int = 1000
    decay_steps: int | None = None
    scale_by_parameter: bool = False
    min_dim_size_to_factor: int = 2
    clip_global_norm: float | None = 1.0

    def __post_init__(self) -> None:
        check_at_least("LEARNING_RATE", self.learning_rate, 0)
        check_at_least("WARMUP_STEPS", self.warmup_steps, 0)
        check_at_least("DECAY_STEPS", self.decay_steps, 0)
        check_at_least("MIN_DIM_SIZE_TO_FACTOR", self.min_dim_size_to_factor, 2)
        if self.clip_global_norm is not None and not self.clip_global_norm > 0:
            raise InputError("CLIP_GLOBAL_NORM must be above 0. Set it to None for no clipping.")

    def rate(self, step: jax.typing.ArrayLike) -> jax.Array:
        """Gives the learning rate after `step` steps of fine-tuning."""
        done = jnp.asarray(step, jnp.float32)
        share = jnp.minimum((done + 1) / max(self.warmup_steps, 1), 1.0)
        if self.decay_steps is not None:
            left = (self.decay_steps - done) / max(self.decay_steps - self.warmup_steps, 1)
            share = jnp.clip(left, 0.0, share)
        return self.learning_rate * share

    def build(self) -> optax.GradientTransformation:
        """Makes the Optax transformation."""
        adafactor = optax.adafactor(
            self.rate,
            min_dim_size_to_factor=self.min_dim_size_to_factor,
            multiply_by_parameter_scale=self.scale_by_parameter,
        )
        if self.clip_global_norm is None:
            return adafactor
        return optax.chain(optax.clip_by_global_norm(self.clip_global_norm), adafactor)
