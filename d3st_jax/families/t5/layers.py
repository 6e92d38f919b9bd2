"""T5 v1.1's building blocks, under T5X's parameter names.

Shapes: B batch, Q query positions, K key positions, D width, H heads, E head width.
"""

import functools
import math
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from d3st_jax.families.protocol import Params
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.dropout import Mask, drop
from d3st_jax.training.activations import held, layout, parts, target_platform
from d3st_jax.training.runtime import rounds_products

# The collection of kernels that are stored as blocks of columns, [blocks, inputs, columns].
BLOCKS = "blocks"

_POSITION_BUCKETS = 32
_MAX_DISTANCE = 128
_MASKED = -1e9
_NORM_EPSILON = 1e-6
_FLOAT32 = jnp.dtype("float32")


class KeysValues(NamedTuple):
    """What attention looks at. Both are [B, H, K, E], so that a head's rows lie together."""

    keys: jax.Array
    values: jax.Array


class View(NamedTuple):
    """Which keys each query sees, and with what bias.

    Attributes:
        bias: [G, H, Q, K], if there is one. Each of its G parts is for B / G rows in turn.
        lengths: [B], if only that many leading keys are real.
    """

    bias: jax.Array | None = None
    lengths: jax.Array | None = None


def _rounded(x: jax.Array) -> jax.Array:
    """Readies an input of `_product`. XLA on a CPU ignores the precision that it is asked for."""
    return x.astype(jnp.bfloat16) if rounds_products() and target_platform() == "cpu" else x


def _product(left: jax.Array, right: jax.Array, dtype: jnp.dtype) -> jax.Array:
    """Multiplies matrices. A CPU's matrix unit takes only bfloat16 in and float32 out."""
    return jnp.matmul(_rounded(left), _rounded(right), preferred_element_type=dtype)


@jax.custom_vjp
def _mix(scores: jax.Array, values: jax.Array) -> jax.Array:
    return _mix_forward(scores, values)[0]


def _mix_forward(scores: jax.Array, values: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    weights = _rounded(jax.nn.softmax(scores).astype(values.dtype))
    mixed = _product(weights, values, values.dtype)
    return mixed, (weights, values, mixed)


def _mix_backward(saved: tuple[jax.Array, ...], grad: jax.Array) -> tuple[jax.Array, ...]:
    # As in FlashAttention (Dao et al., 2022), the softmax's row sums come from the output, which
    # is narrow, and the weights are the one [Q, K] array that is kept.
    weights, values, mixed = saved
    to_weights = _product(grad, values.mT, _FLOAT32)
    row_sums = jnp.sum(grad.astype(jnp.float32) * mixed, axis=-1, keepdims=True)
    return weights * (to_weights - row_sums), _product(grad.mT, weights, grad.dtype).mT


_mix.defvjp(_mix_forward, _mix_backward)


def _add(scores: jax.Array, bias: jax.Array) -> jax.Array:
    return scores + (bias if len(bias) == 1 else jnp.repeat(bias, len(scores) // len(bias), axis=0))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _add_on_cpu(groups: int, scores: jax.Array, bias: jax.Array) -> jax.Array:
    return _add(scores, bias)


def _add_on_cpu_backward(groups: int, _: None, grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    # The sum over rows, as a product and at once. Left to itself, XLA on a CPU keeps every layer's
    # `grad` until the end of the step, and then sums them all slowly.
    rows = len(grad) // groups
    stacked = grad.reshape((groups, rows, -1) if groups > 1 else (rows, -1))
    total = jnp.matmul(jnp.ones(rows), stacked, precision="highest")
    return jax.lax.optimization_barrier((grad, total.reshape(groups, *grad.shape[1:])))


_add_on_cpu.defvjp(lambda _, scores, bias: (_add(scores, bias), None), _add_on_cpu_backward)


@jax.custom_vjp
def _score(queries: jax.Array, keys: jax.Array) -> jax.Array:
    return _product(queries, keys.mT, _FLOAT32)


def _score_backward(saved: tuple[jax.Array, ...], grad: jax.Array) -> tuple[jax.Array, ...]:
    # As for the values, the narrow side is the one that is transposed.
    queries, keys = saved
    grad = grad.astype(keys.dtype)
    return _product(grad, keys, keys.dtype), _product(queries.mT, grad, keys.dtype).mT


_score.defvjp(lambda queries, keys: (_score(queries, keys), (queries, keys)), _score_backward)


def attend(queries: jax.Array, seen: KeysValues, view: View) -> jax.Array:
    """Unscaled attention with a float32 softmax: [B, H, Q, E] -> [B, H, Q, E]."""
    scores = _score(queries, seen.keys)
    if (bias := view.bias) is not None:
        on_cpu = target_platform() == "cpu"
        scores = _add_on_cpu(len(bias), scores, bias) if on_cpu else _add(scores, bias)
    if view.lengths is not None:
        real = jnp.arange(scores.shape[-1]) < view.lengths[:, None]
        scores += jnp.where(real, 0.0, _MASKED)[:, None, None]
    return _mix(scores, seen.values)


def attend_fused(queries: jax.Array, seen: KeysValues, view: View) -> jax.Array:
    """The same as `attend`, as one cuDNN kernel on a GPU that never stores the scores.

    Each device runs the kernel on its own rows and heads, and so needs a part of the bias its own.
    """
    kernel = functools.partial(_fused, "cudnn" if target_platform() == "gpu" else "xla")
    if not any(split := layout(queries, "data", "model")):
        return kernel(queries, seen, view)
    specs = split, split, View._make([split, jax.P(split[0])])
    on_each = jax.shard_map(kernel, in_specs=specs, out_specs=split, check_vma=False)
    return on_each(queries, seen, view)


def _fused(
    implementation: Literal["cudnn", "xla"], queries: jax.Array, seen: KeysValues, view: View
) -> jax.Array:
    mixed = jax.nn.dot_product_attention(
        queries.swapaxes(1, 2),
        seen.keys.swapaxes(1, 2),
        seen.values.swapaxes(1, 2),
        bias=None if view.bias is None else view.bias.astype(queries.dtype),
        # Lengths, since cuDNN would fold a mask into a bias for every example.
        key_value_seq_lengths=view.lengths,
        scale=1.0,
        implementation=implementation,
    )
    return mixed.swapaxes(1, 2)


_Axes = tuple[str | None, str | None]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _project(x: jax.Array, kernel: jax.Array, axes: _Axes) -> jax.Array:
    return _project_forward(x, kernel, axes)[0]


def _project_forward(
    x: jax.Array, kernel: jax.Array, axes: _Axes
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    # A kernel that is sharded over `data` is gathered once, and kept for the backward pass.
    kernel = held(kernel, *axes)
    return _product(x, kernel, x.dtype), (_rounded(x), kernel)


def _project_backward(
    _: _Axes, saved: tuple[jax.Array, ...], grad: jax.Array
) -> tuple[jax.Array, ...]:
    # The usual gradients, but with the kernel's as a batch of one matrix product. XLA on a CPU
    # gives that to its fast library, and any other form of it to one that takes twice as long.
    x, kernel = saved
    rows = x.reshape(1, -1, x.shape[-1]).mT, grad.reshape(1, -1, grad.shape[-1])
    return _product(grad, kernel.T, grad.dtype), _product(*rows, grad.dtype)[0]


_project.defvjp(_project_forward, _project_backward)


class _Dense(nn.Dense):
    """Flax's, which takes its kernel from `BLOCKS` if it is there."""

    def __call__(self, inputs: jax.Array) -> jax.Array:
        if not self.has_variable(BLOCKS, "kernel"):
            return super().__call__(inputs)
        blocks: jax.Array = self.get_variable(BLOCKS, "kernel")
        rows = inputs.reshape(-1, inputs.shape[-1])
        each = _product(jnp.broadcast_to(rows, (len(blocks), *rows.shape)), blocks, inputs.dtype)
        return each.swapaxes(0, 1).reshape(*inputs.shape[:-1], -1)


def dense(
    features: int, dtype: jnp.dtype, variance: float = 1.0, *, back: bool = False
) -> nn.Dense:
    """A projection of [B, Q, D] without a bias, initialised as in T5X, or one `back` to that.

    The `model` axis splits its other side.
    """
    before, after = ("model", None) if back else (None, "model")

    def product(x: jax.Array, kernel: jax.Array, *_: object, **__: object) -> jax.Array:
        projected = _project(held(x, "data", None, before), kernel, (before, after))
        return held(projected, "data", None, after)

    initializer = nn.initializers.variance_scaling(variance, "fan_in", "normal")
    return _Dense(
        features, use_bias=False, dtype=dtype, kernel_init=initializer, dot_general=product
    )


def cast_kernels(params: Params, dtype: jnp.dtype) -> Params:
    """Casts the kernels that the layers would. Norms, biases and any output head stay float32."""

    def one(path: tuple[Any, ...], array: jax.Array) -> jax.Array:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        return array.astype(dtype) if "/layers_" in name and name.endswith("/kernel") else array

    return jax.tree.map_with_path(one, params)


def cast_shards(params: Params, dtype: jnp.dtype, shardings: Params) -> Params:
    """Does `cast_kernels` on each shard where it lies. XLA would gather them first, in float32."""
    return jax.lax.with_sharding_constraint(cast_kernels(params, dtype), shardings)


@jax.custom_vjp
def _normalize(x: jax.Array, scale: jax.Array) -> jax.Array:
    return _normalize_forward(x, scale)[0]


def _normalize_forward(x: jax.Array, scale: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    factor = jax.lax.rsqrt(jnp.mean(jnp.square(x), axis=-1, keepdims=True) + _NORM_EPSILON)
    return x * (factor * scale), (x, factor, scale)


def _normalize_backward(saved: tuple[jax.Array, ...], grad: jax.Array) -> tuple[jax.Array, ...]:
    # Both sums as products of one array. XLA on a CPU takes four times as long over its own form.
    x, factor, scale = saved
    weighed = jax.lax.optimization_barrier(grad * x * factor).reshape(-1, len(scale))
    along = jnp.matmul(weighed, scale, precision="highest").reshape(factor.shape) / len(scale)
    to_scale = jnp.matmul(jnp.ones(len(weighed)), weighed, precision="highest")
    return factor * (grad * scale - x * (factor * along)), to_scale


_normalize.defvjp(_normalize_forward, _normalize_backward)


class _Norm(nn.RMSNorm):
    """Flax's, with a gradient that suits a CPU."""

    @nn.compact
    def __call__(self, x: jax.Array, *, mask: jax.Array | None = None) -> jax.Array:
        scale = self.param("scale", self.scale_init, x.shape[-1:], self.param_dtype)
        return _normalize(x.astype(_FLOAT32), scale.astype(_FLOAT32)).astype(self.dtype)


def norm(dtype: jnp.dtype) -> nn.RMSNorm:
    """T5's layer norm, computed in float32."""
    kind = _Norm if target_platform() == "cpu" else nn.RMSNorm
    return kind(epsilon=_NORM_EPSILON, dtype=dtype)


def _position_buckets(bidirectional: bool) -> np.ndarray:
    """Maps offsets from -_MAX_DISTANCE to _MAX_DISTANCE to buckets (Raffel et al., 2020)."""
    offsets = np.arange(-_MAX_DISTANCE, _MAX_DISTANCE + 1)
    count = _POSITION_BUCKETS // 2 if bidirectional else _POSITION_BUCKETS
    distance = np.abs(offsets) if bidirectional else np.maximum(-offsets, 0)
    exact = count // 2
    growth = np.log(np.maximum(distance, exact) / exact) / math.log(_MAX_DISTANCE / exact)
    # The epsilon keeps a distance on a bucket's very edge from rounding down.
    far = np.minimum(exact + (growth * (count - exact) + 1e-6).astype(int), count - 1)
    return np.where(distance < exact, distance, far) + count * (bidirectional & (offsets > 0))


class PositionBias(nn.Module):
    """The learnt bias that all layers of a stack share. One-way, it also hides the future."""

    num_heads: int
    bidirectional: bool

    def setup(self) -> None:
        initializer = nn.initializers.variance_scaling(1.0, "fan_avg", "uniform")
        self.table = self.param("rel_embedding", initializer, (self.num_heads, _POSITION_BUCKETS))

    def _look_up(self, offsets: jax.Array) -> jax.Array:
        """Gives each head's bias for key position minus query position: [...] -> [H, ...]."""
        by_offset = self.table.astype(jnp.float32)[:, _position_buckets(self.bidirectional)]
        bias = by_offset[:, jnp.clip(offsets, -_MAX_DISTANCE, _MAX_DISTANCE) + _MAX_DISTANCE]
        return bias if self.bidirectional else jnp.where(offsets > 0, _MASKED, bias)

    def square(self, length: int, rows: int = 1) -> jax.Array:
        """Gives a whole sequence's bias on itself, [G, H, Q, Q], once for each shard of the rows.

        Each row is the one above, shifted. Laying them out by reshaping makes the gradient a sum,
        where a lookup's would be a scatter with thousands of collisions. With a copy each,
        devices exchange the gradient of one line, and not that of every layer's square.
        """
        line = self._look_up(jnp.arange(-length + 1, length + 1))
        lines = held(jnp.broadcast_to(line, (parts(rows, "data"), *line.shape)), "data", "model")
        skewed = jnp.tile(lines, length)[..., :-length].reshape(*lines.shape[:2], length, -1)
        return held(skewed[..., length - 1 :], "data", "model")

    def window(self, starts: jax.Array, queries: int, keys: int) -> jax.Array:
        """Gives the bias for a few queries from each row's own start: [B] -> [B, H, Q, K]."""
        positions = starts[:, None] + jnp.arange(queries)
        return self._look_up(jnp.arange(keys) - positions[:, :, None]).swapaxes(0, 1)


class Attention(nn.Module):
    """Multi-head attention, in two halves so that keys and values can be kept."""

    config: T5Config
    dtype: jnp.dtype
    fused: bool = False

    def setup(self) -> None:
        width = self.config.num_heads * self.config.head_dim
        # T5 does not scale the scores; it starts the queries small instead.
        self.query = dense(width, self.dtype, 1 / self.config.head_dim)
        self.key = dense(width, self.dtype)
        self.value = dense(width, self.dtype)
        self.out = dense(self.config.emb_dim, self.dtype, back=True)

    def _heads(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:2], self.config.num_heads, -1).swapaxes(1, 2)

    def project(self, x: jax.Array, mask: Mask = None) -> KeysValues:
        """Makes keys and values from [B, K, D]."""
        return KeysValues(self._heads(self.key(x)), drop(self._heads(self.value(x)), mask))

    def __call__(self, x: jax.Array, seen: KeysValues, view: View) -> jax.Array:
        """[B, Q, D] -> [B, Q, D]."""
        mixed = (attend_fused if self.fused else attend)(self._heads(self.query(x)), seen, view)
        return self.out(mixed.swapaxes(1, 2).reshape(*x.shape[:2], -1))


@functools.partial(jax.checkpoint, prevent_cse=False)
def _gated(gate: jax.Array, x: jax.Array, mask: Mask) -> jax.Array:
    """Its gradient is worked out from its inputs. Otherwise half a dozen arrays are kept for it."""
    return drop(nn.gelu(gate) * x, mask)


class Mlp(nn.Module):
    """The gated-GELU feed-forward block."""

    config: T5Config
    dtype: jnp.dtype

    def setup(self) -> None:
        self.wi_0 = dense(self.config.mlp_dim, self.dtype)
        self.wi_1 = dense(self.config.mlp_dim, self.dtype)
        self.wo = dense(self.config.emb_dim, self.dtype, back=True)

    def __call__(self, x: jax.Array, mask: Mask = None) -> jax.Array:
        """[B, Q, D] -> [B, Q, D]."""
        return self.wo(_gated(self.wi_0(x), self.wi_1(x), mask))
