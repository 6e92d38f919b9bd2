"""T5X's dropout, in which all of an example's positions share a mask.

All of a step's masks are cut from one draw. A draw at each of the hundred places that need one
would take longer to compile than the rest of the network.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from d3st_jax.families.t5.config import T5Config
from d3st_jax.training.activations import held

Mask = jax.Array | None


def drop(x: jax.Array, mask: Mask) -> jax.Array:
    """Applies a mask that is already scaled, or none."""
    return x if mask is None else (x * mask).astype(x.dtype)


class LayerMasks(NamedTuple):
    """One layer's masks.

    Attention drops the same keys for every query. That equals dropping those keys' values, which
    is far cheaper than masking the weights and works with a fused kernel.
    """

    own_keys: Mask = None
    after_self: Mask = None
    hidden: Mask = None
    after_mlp: Mask = None
    source_keys: Mask = None
    after_cross: Mask = None


class StackMasks(NamedTuple):
    """The encoder's or the decoder's masks. By default nothing is dropped."""

    first: Mask = None
    last: Mask = None
    layers: tuple[LayerMasks, ...] = ()

    def layer(self, index: int) -> LayerMasks:
        """Gives one layer's masks."""
        return self.layers[index] if self.layers else LayerMasks()


@functools.partial(jax.jit, static_argnums=(1, 2))
def _draw(key: jax.Array, rate: float, shape: tuple[int, int]) -> jax.Array:
    return jnp.where(held(jax.random.bernoulli(key, 1 - rate, shape), "data"), 1 / (1 - rate), 0.0)


class Dropout(NamedTuple):
    """A step's dropout."""

    rate: float
    key: jax.Array

    def masks(
        self, config: T5Config, rows: int, source: int, target: int
    ) -> tuple[StackMasks, StackMasks]:
        """Draws the encoder's and the decoder's masks for a batch of these dimensions."""
        width, hidden = (1, config.emb_dim), (1, config.mlp_dim)
        source_keys, target_keys = (config.num_heads, source, 1), (config.num_heads, target, 1)
        encoder = [source_keys, width, hidden, width]
        decoder = [target_keys, width, hidden, width, source_keys, width]
        shapes: list[tuple[int, ...]] = [width for _ in range(4)]
        shapes += config.num_encoder_layers * encoder + config.num_decoder_layers * decoder

        sizes = [math.prod(shape) for shape in shapes]
        drawn = _draw(self.key, self.rate, (rows, sum(sizes)))
        # Outside a program, JAX would compile each cut.
        xp = jnp if isinstance(drawn, jax.core.Tracer) else np
        pieces = xp.split(xp.asarray(drawn), np.cumsum(sizes[:-1]), axis=1)
        masks = (piece.reshape(rows, *shape) for piece, shape in zip(pieces, shapes, strict=True))
        ends = [next(masks) for _ in range(4)]

        def layers(count: int, layer: list[tuple[int, ...]]) -> tuple[LayerMasks, ...]:
            return tuple(LayerMasks(*(next(masks) for _ in layer)) for _ in range(count))

        return (
            StackMasks(ends[0], ends[1], layers(config.num_encoder_layers, encoder)),
            StackMasks(ends[2], ends[3], layers(config.num_decoder_layers, decoder)),
        )
