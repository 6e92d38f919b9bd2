"""T5 v1.1 (Raffel et al., 2020; Shazeer, 2020), under T5X's parameter names.

Shapes: B batch, S source, T target, W target positions fed at once, D width, V vocabulary.
Token 0 is padding, and also what the decoder starts from.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from d3st_jax.errors import InputError
from d3st_jax.families.protocol import Params
from d3st_jax.families.t5 import layers
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.dropout import Dropout, LayerMasks, Mask, StackMasks, drop
from d3st_jax.families.t5.layers import KeysValues, View
from d3st_jax.training.activations import held
from d3st_jax.training.mesh import Hardware, compute_dtype

Cache = tuple[KeysValues, ...]
_Method = TypeVar("_Method", bound=Callable[..., Any])


class Memory(NamedTuple):
    """An encoded input: each decoder layer's keys and values for it, and its length [B]."""

    layers: Cache
    lengths: jax.Array


def _shared(method: _Method) -> _Method:
    """Makes a method one jitted function of its part's parameters, which all like layers share.

    Within a larger program it is traced once and not once a layer. Outside one, it is also
    compiled once, and only for the shapes of its own arguments.
    """

    @functools.partial(jax.jit, static_argnums=0)
    @functools.wraps(method)
    def program(part: nn.Module, variables: Any, *arrays: Any) -> Any:
        return part.apply(variables, *arrays, method=method)

    @functools.wraps(method)
    def call(part: nn.Module, *arrays: Any) -> Any:
        if part.is_initializing():
            return method(part, *arrays)
        return program(part.clone(name=None), part.variables, *arrays)

    return cast(_Method, call)


class _Part(nn.Module):
    """The settings that the network hands down to its parts."""

    config: T5Config
    dtype: jnp.dtype = jnp.dtype("float32")
    fused_attention: bool = False
    rematerialize: bool = False

    def _part(self, cls: type["_Part"]) -> Any:
        return cls(self.config, self.dtype, self.fused_attention, self.rematerialize)

    def _layers(self, cls: type["_Part"], count: int) -> list[Any]:
        return [self._part(nn.remat(cls) if self.rematerialize else cls) for _ in range(count)]

    def _attention(self) -> layers.Attention:
        return layers.Attention(self.config, self.dtype, self.fused_attention)


class _EncoderLayer(_Part):
    def setup(self) -> None:
        self.pre_attention_layer_norm = layers.norm(self.dtype)
        self.attention = self._attention()
        self.pre_mlp_layer_norm = layers.norm(self.dtype)
        self.mlp = layers.Mlp(self.config, self.dtype)

    @_shared
    def __call__(self, x: jax.Array, view: View, masks: LayerMasks) -> jax.Array:
        normed = self.pre_attention_layer_norm(x)
        seen = self.attention.project(normed, masks.own_keys)
        x += drop(self.attention(normed, seen, view), masks.after_self)
        return x + drop(self.mlp(self.pre_mlp_layer_norm(x), masks.hidden), masks.after_mlp)


def _write(cache: jax.Array, new: jax.Array, starts: jax.Array) -> jax.Array:
    """Puts [B, H, W, E] into [B, H, T, E], from each row's own position."""
    write = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=1)
    return jax.vmap(write)(cache, new, starts)


class _DecoderLayer(_Part):
    def setup(self) -> None:
        self.pre_self_attention_layer_norm = layers.norm(self.dtype)
        self.self_attention = self._attention()
        self.pre_cross_attention_layer_norm = layers.norm(self.dtype)
        self.encoder_decoder_attention = self._attention()
        self.pre_mlp_layer_norm = layers.norm(self.dtype)
        self.mlp = layers.Mlp(self.config, self.dtype)

    @_shared
    def remember(self, encoded: jax.Array, mask: Mask) -> KeysValues:
        return self.encoder_decoder_attention.project(encoded, mask)

    @_shared
    def _look_back(
        self,
        x: jax.Array,
        view: View,
        cache: KeysValues | None,
        starts: jax.Array,
        masks: tuple[Mask, Mask],
    ) -> tuple[jax.Array, KeysValues | None]:
        normed = self.pre_self_attention_layer_norm(x)
        seen = self.self_attention.project(normed, masks[0])
        if cache is not None:
            seen = cache = jax.tree.map(lambda old, new: _write(old, new, starts), cache, seen)
        return x + drop(self.self_attention(normed, seen, view), masks[1]), cache

    @_shared
    def _look_across(self, x: jax.Array, view: View, source: KeysValues, mask: Mask) -> jax.Array:
        normed = self.pre_cross_attention_layer_norm(x)
        return x + drop(self.encoder_decoder_attention(normed, source, view), mask)

    @_shared
    def _feed(self, x: jax.Array, hidden: Mask, after: Mask) -> jax.Array:
        return x + drop(self.mlp(self.pre_mlp_layer_norm(x), hidden), after)

    def __call__(
        self,
        x: jax.Array,
        views: tuple[View, View],
        source: KeysValues,
        cache: KeysValues | None,
        starts: jax.Array,
        masks: LayerMasks,
    ) -> tuple[jax.Array, KeysValues | None]:
        x, cache = self._look_back(x, views[0], cache, starts, (masks.own_keys, masks.after_self))
        x = self._look_across(x, views[1], source, masks.after_cross)
        return self._feed(x, masks.hidden, masks.after_mlp), cache


class _Encoder(_Part):
    def setup(self) -> None:
        self.relpos_bias = layers.PositionBias(self.config.num_heads, bidirectional=True)
        self.layers = self._layers(_EncoderLayer, self.config.num_encoder_layers)
        self.encoder_norm = layers.norm(self.dtype)

    def __call__(self, x: jax.Array, lengths: jax.Array, masks: StackMasks) -> jax.Array:
        x, bias = self._begin(x, masks.first)
        for i, layer in enumerate(self.layers):
            x = layer(x, View(bias, lengths), masks.layer(i))
        return self._end(x, masks.last)

    @_shared
    def _begin(self, x: jax.Array, mask: Mask) -> tuple[jax.Array, jax.Array]:
        return drop(x, mask), self.relpos_bias.square(x.shape[1], len(x))

    @_shared
    def _end(self, x: jax.Array, mask: Mask) -> jax.Array:
        return drop(self.encoder_norm(x), mask)


class _Decoder(_Part):
    def setup(self) -> None:
        self.relpos_bias = layers.PositionBias(self.config.num_heads, bidirectional=False)
        self.layers = self._layers(_DecoderLayer, self.config.num_decoder_layers)
        self.decoder_norm = layers.norm(self.dtype)
        self.logits_dense = layers.dense(self.config.vocab_size, jnp.dtype("float32"))

    def remember(self, encoded: jax.Array, masks: StackMasks) -> Cache:
        return tuple(
            layer.remember(encoded, masks.layer(i).source_keys)
            for i, layer in enumerate(self.layers)
        )

    def __call__(
        self,
        x: jax.Array,
        memory: Memory,
        cache: Cache | None,
        starts: jax.Array,
        masks: StackMasks,
    ) -> tuple[jax.Array, Cache]:
        if cache is None:
            x, bias = self._begin(x, masks.first)
        else:
            bias = self.relpos_bias.window(starts, x.shape[1], cache[0].keys.shape[2])
        views = View(bias=bias), View(lengths=memory.lengths)
        updated = []
        for i, layer in enumerate(self.layers):
            x, seen = layer(
                x, views, memory.layers[i], cache[i] if cache else None, starts, masks.layer(i)
            )
            updated.append(seen)
        return self._end(x, masks.last), tuple(updated)

    @_shared
    def _begin(self, x: jax.Array, mask: Mask) -> tuple[jax.Array, jax.Array]:
        return drop(x, mask), self.relpos_bias.square(x.shape[1], len(x))

    @_shared
    def _end(self, x: jax.Array, mask: Mask) -> jax.Array:
        return drop(self.decoder_norm(x), mask)


class T5(_Part):
    """The encoder-decoder network.

    Attributes:
        config: Its size.
        dtype: The type of activations. Softmax, norms and logits are float32 regardless.
        fused_attention: Whether to use cuDNN's attention kernel, which needs bfloat16.
        rematerialize: Whether the backward pass recomputes each layer, to save memory.
    """

    def setup(self) -> None:
        self.token_embedder = nn.Embed(
            self.config.vocab_size, self.config.emb_dim, embedding_init=nn.initializers.normal(1.0)
        )
        self.encoder = self._part(_Encoder)
        self.decoder = self._part(_Decoder)

    @_shared
    def _embed(self, tokens: jax.Array) -> jax.Array:
        return held(self.token_embedder(tokens).astype(self.dtype), "data")

    def _encode(self, inputs: jax.Array, encoder: StackMasks, decoder: StackMasks) -> Memory:
        # A row of padding still sees one key, or its softmax would be undefined.
        lengths = jnp.maximum(jnp.sum(inputs != 0, axis=1), 1)
        encoded = self.encoder(self._embed(inputs), lengths, encoder)
        return Memory(self.decoder.remember(encoded, decoder), lengths)

    def encode(self, inputs: jax.Array) -> Memory:
        """Reads right-padded tokens [B, S] once, for any number of decoder passes."""
        return self._encode(inputs, StackMasks(), StackMasks())

    def decode(
        self, tokens: jax.Array, memory: Memory, cache: Cache, starts: jax.Array
    ) -> tuple[jax.Array, Cache]:
        """Feeds tokens [B, W] at positions from `starts` [B], giving logits [B, W, V].

        What the cache holds from `starts` onward is ignored, so a row can step back.
        """
        features, cache = self.decoder(self._embed(tokens), memory, cache, starts, StackMasks())
        return self.logits(features), cache

    def __call__(
        self, inputs: jax.Array, targets: jax.Array, dropout: Dropout | None = None
    ) -> jax.Array:
        """Predicts each target token from those before it: [B, S], [B, T] -> [B, T, V]."""
        return self.logits(self.features(inputs, targets, dropout))

    def logits(self, features: jax.Array) -> jax.Array:
        """Scores the vocabulary: [B, T, D] -> [B, T, V]."""
        return self.decoder.logits_dense(features)

    def features(
        self, inputs: jax.Array, targets: jax.Array, dropout: Dropout | None = None
    ) -> jax.Array:
        """Gives what `logits` takes for each target token: [B, S], [B, T] -> [B, T, D]."""
        shifted = jnp.pad(targets[:, :-1], ((0, 0), (1, 0)))
        encoder = decoder = StackMasks()
        if dropout and dropout.rate:
            rows, source = inputs.shape
            encoder, decoder = dropout.masks(self.config, rows, source, targets.shape[1])
        memory = self._encode(inputs, encoder, decoder)
        return self.decoder(self._embed(shifted), memory, None, jnp.zeros(1, int), decoder)[0]

    @nn.nowrap
    def empty_cache(self, rows: int, length: int) -> Cache:
        """Makes room for each decoder layer's keys and values at `length` positions."""
        shape = (rows, self.config.num_heads, length, self.config.head_dim)
        return tuple(
            KeysValues(jnp.zeros(shape, self.dtype), jnp.zeros(shape, self.dtype))
            for _ in range(self.config.num_decoder_layers)
        )


def network_for(config: T5Config, hardware: Hardware) -> T5:
    """Makes the network that the hardware's settings ask for."""
    dtype = compute_dtype(hardware.dtype)
    on_gpu = jax.default_backend() == "gpu" or hardware.simulated_memory
    if hardware.fused_attention and on_gpu and dtype.name != "bfloat16":
        raise InputError("cuDNN's attention needs bfloat16. Unset DTYPE or FUSED_ATTENTION.")
    return T5(config, dtype, hardware.fused_attention, hardware.rematerialize)


def random_params(config: T5Config, key: jax.Array) -> Params:
    """Initialises a network as T5X does."""
    tokens = jnp.ones((1, 1), jnp.int32)
    return dict(T5(config).init(key, tokens, tokens)["params"])


@functools.cache
def param_shapes(config: T5Config) -> Params:
    """Gives each parameter's shape and type without allocating it."""
    return jax.eval_shape(lambda: random_params(config, jax.random.key(0)))
