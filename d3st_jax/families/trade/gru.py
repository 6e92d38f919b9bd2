"""A GRU (Cho et al., 2014) that projects a whole sequence's inputs in one product."""

import flax.linen as nn
import jax
import jax.numpy as jnp


class Gru(nn.Module):
    """PyTorch's GRU, which TRADE was published with: its gates' order, biases and initial range.

    Shapes: B batch, S source, D width.
    """

    size: int

    def setup(self) -> None:
        def uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
            return jax.random.uniform(key, shape, minval=-1.0) * self.size**-0.5

        self.input_kernel = self.param("input_kernel", uniform, (self.size, 3 * self.size))
        self.input_bias = self.param("input_bias", uniform, (3 * self.size,))
        self.state_kernel = self.param("state_kernel", uniform, (self.size, 3 * self.size))
        self.state_bias = self.param("state_bias", uniform, (3 * self.size,))

    def _advance(self, state: jax.Array, projected: jax.Array) -> jax.Array:
        new = jnp.split(projected, 3, axis=-1)
        old = jnp.split(state @ self.state_kernel + self.state_bias, 3, axis=-1)
        reset, kept = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
        return kept * state + (1 - kept) * jnp.tanh(new[2] + reset * old[2])

    def __call__(self, state: jax.Array, x: jax.Array) -> jax.Array:
        """Takes one step: [..., D], [..., D] -> [..., D]."""
        return self._advance(state, x @ self.input_kernel + self.input_bias)

    def read(
        self, x: jax.Array, real: jax.Array, *, reverse: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        """Reads [B, S, D] where `real` [B, S], giving the final state and all of them."""

        def one(state: jax.Array, fed: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            state = jnp.where(fed[1][:, None], self._advance(state, fed[0]), state)
            return state, state

        projected = x.swapaxes(0, 1) @ self.input_kernel + self.input_bias
        final, states = jax.lax.scan(
            one, jnp.zeros_like(x[:, 0]), (projected, real.T), reverse=reverse
        )
        return final, states.swapaxes(0, 1)
