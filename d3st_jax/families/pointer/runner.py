"""Runs the network in JAX for `reader`, on NumPy's arrays.

One layer is compiled, and called for each. So a new shape costs the same whatever the depth.
"""

import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from d3st_jax.families.pointer.heads import FEATURES
from d3st_jax.families.pointer.memory import Encoded
from d3st_jax.families.pointer.network import Continued, Layer, Pointer
from d3st_jax.families.protocol import Params
from d3st_jax.families.t5.layers import KeysValues
from d3st_jax.training.runtime import Program, full_precision

# On a CPU, JAX reads an array that starts at a multiple of this in place.
_ALIGNMENT = 64


@functools.partial(Program, static_argnums=0)
@full_precision()
def _begin(network: Pointer, params: Params, embedded: Any, roles: Any, codes: Any) -> Any:
    return network.apply(
        {"params": params}, embedded, roles, Continued(codes), method=Pointer.begin
    )


def _kernel_first(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
    """Projects [1, T, D] with a transposed kernel, as the product's left side.

    XLA on a CPU repacks the right side in every call. With few positions and the kernel there,
    that takes as long as the product. The barriers keep it from swapping the sides back.
    """
    if not (isinstance(context.module, nn.Dense) and context.method_name == "__call__"):
        return method(*args, **kwargs)
    kernel: jax.Array = context.module.get_variable("params", "kernel")
    apart = jax.lax.optimization_barrier
    return apart(kernel @ apart(args[0][0].T)).T[None]


@functools.partial(Program, static_argnums=0)
@full_precision()
def _layer(
    layer: Layer, turned: Params, x: jax.Array, bias: Continued, kept: Sequence[Any]
) -> tuple[jax.Array, jax.Array]:
    """Takes and gives keys and values as [2, H, K, E], in two halves for what was kept."""
    seen = [KeysValues(keys[None], values[None]) for keys, values in kept]
    with nn.intercept_methods(_kernel_first):
        result: Any = layer.apply({"params": turned}, x, bias, seen)
    return result[0], jnp.concatenate(result[1])


@functools.partial(Program, static_argnums=0)
@full_precision()
def _finish(network: Pointer, params: Params, x: jax.Array) -> Any:
    return network.apply({"params": params}, x, method=Pointer.finish)


class JaxNetwork:
    """A `memory.Network`."""

    def __init__(self, network: Pointer, params: Params) -> None:
        self._network, self._layer = network, Layer(network.config, network.dtype)
        encoder = dict(params["encoder"])

        def turned(array: jax.Array) -> jax.Array:
            return array.T.astype(network.dtype) if array.ndim == 2 else array

        self._layers = [
            jax.tree.map(turned, encoder.pop(f"layers_{i}"))
            for i in range(network.config.num_encoder_layers)
        ]
        self._ends = params | {"encoder": encoder}

    def blank(self, size: int) -> Encoded:
        config, dtype = self._network.config, self._network.dtype
        shape = (config.num_encoder_layers, 2, config.num_heads, size, config.head_dim)
        count = int(np.prod(shape)) * dtype.itemsize
        raw = np.zeros(count + _ALIGNMENT, np.uint8)
        aligned = raw[-raw.ctypes.data % _ALIGNMENT :][:count].view(dtype).reshape(shape)
        return Encoded(np.zeros((size, FEATURES), np.float32), aligned)

    def __call__(
        self, embedded: np.ndarray, roles: np.ndarray, codes: np.ndarray, kept: Sequence[Encoded]
    ) -> Encoded:
        x, bias = _begin(self._network, self._ends, embedded, roles, codes)
        made = []
        for i, params in enumerate(self._layers):
            # Keys and values are separate arguments, since XLA would copy them out of one.
            seen = [tuple(each.attended[i]) for each in kept]
            x, own = _layer(self._layer, params, x, bias, seen)
            made.append(own)
        return Encoded(np.asarray(_finish(self._network, self._ends, x)), np.stack(made))
