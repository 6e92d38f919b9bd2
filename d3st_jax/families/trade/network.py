"""TRADE (Wu et al., 2019): a GRU encoder, a generator that can copy, and a three-way gate.

Shapes: B batch, S source, P (domain, slot) pairs, W words of a value, D width, V vocabulary.
Word 0 is padding. A word outside the vocabulary is V plus its first position in the source, so
that it can be copied, and is embedded as the unknown word.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from d3st_jax.data.vocabulary import PAD_ID
from d3st_jax.families.trade.gru import Gru
from d3st_jax.families.trade.words import UNKNOWN_ID

GATES = POINTER, UNFILLED, DONTCARE = 0, 1, 2
_MASKED = -1e9


@dataclasses.dataclass(frozen=True, kw_only=True)
class TradeConfig:
    """A network's size. `slots` are named `domain-slot`, and share both halves' embeddings."""

    vocab_size: int
    slots: tuple[str, ...]
    size: int = 400


class Noise(NamedTuple):
    """What training drops: features of embeddings, and whole words."""

    key: jax.Array
    dropout_rate: float
    word_dropout: float


class Encoded(NamedTuple):
    """A conversation's words [B, S], their states H [B, S, D], and the final state [B, D]."""

    inputs: jax.Array
    states: jax.Array
    final: jax.Array


class Mixture(NamedTuple):
    """One step's prediction for each pair: P = p P_vocab + (1 - p) P_history.

    Attributes:
        logits: [B, P, V], of P_vocab.
        history: [B, P, S], P_history.
        generating: [B, P], p.
        context: [B, P, D], what the pair attends to.
    """

    logits: jax.Array
    history: jax.Array
    generating: jax.Array
    context: jax.Array

    def distribution(self, inputs: jax.Array) -> jax.Array:
        """Gives every word's probability, those outside the vocabulary too: [B, P, V + S]."""
        share = self.generating[..., None]
        room = ((0, 0), (0, 0), (0, inputs.shape[1]))
        generated = jnp.pad(share * jax.nn.softmax(self.logits), room)
        add_copies = jax.vmap(lambda row, words, copied: row.at[:, words].add(copied))
        return add_copies(generated, inputs, (1 - share) * self.history)

    def probability(self, inputs: jax.Array, words: jax.Array) -> jax.Array:
        """Gives `distribution` at just one word a pair: [B, S], [B, P] -> [B, P]."""
        size = self.logits.shape[-1]
        logit = jnp.take_along_axis(self.logits, jnp.minimum(words, size - 1)[..., None], axis=-1)
        generated = jnp.exp(logit[..., 0] - jax.nn.logsumexp(self.logits, axis=-1)) * (words < size)
        copied = jnp.sum(self.history, axis=-1, where=inputs[:, None] == words[..., None])
        return self.generating * generated + (1 - self.generating) * copied


def _numbered(names: Sequence[str]) -> tuple[int, np.ndarray]:
    distinct, numbers = np.unique(names, return_inverse=True)
    return len(distinct), numbers


def _drop(x: jax.Array, noise: Noise | None, place: int) -> jax.Array:
    if noise is None or not noise.dropout_rate:
        return x
    kept = jax.random.bernoulli(
        jax.random.fold_in(noise.key, place), 1 - noise.dropout_rate, x.shape
    )
    return jnp.where(kept, x / (1 - noise.dropout_rate), 0.0)


class Trade(nn.Module):
    """The network. Bind it, and call `encode`, `first_inputs` and then `step` for each word."""

    config: TradeConfig

    def setup(self) -> None:
        # Words have about GloVe's spread, and pairs more. With 0.1 for both, the pairs
        # barely sway the generator, and its first epoch is mostly spent telling them apart.
        size, of_words, of_pairs = self.config.size, *map(nn.initializers.normal, (0.4, 1.0))
        domains, _, slots = zip(*(name.partition("-") for name in self.config.slots), strict=True)
        self.words = self.param("words", of_words, (self.config.vocab_size, size))
        count, numbers = _numbered(domains)
        by_domain = self.param("domains", of_pairs, (count, size))[numbers]
        count, numbers = _numbered(slots)
        self.pairs = by_domain + self.param("slots", of_pairs, (count, size))[numbers]
        self.forward, self.backward, self.decoder = (Gru(size) for _ in range(3))
        self.switch = nn.Dense(1)
        self.gate = nn.Dense(len(GATES))

    def embed(self, words: jax.Array) -> jax.Array:
        """[...] -> [..., D]."""
        return self.words[jnp.where(words < self.config.vocab_size, words, UNKNOWN_ID)]

    def encode(self, inputs: jax.Array, noise: Noise | None = None) -> Encoded:
        """Reads right-padded words [B, S] in both directions, and sums the two."""
        seen = inputs
        if noise is not None:  # A dropped word keeps its number, which teaches copying it unseen.
            dropped = jax.random.bernoulli(noise.key, noise.word_dropout, inputs.shape)
            seen = jnp.where(dropped, UNKNOWN_ID, inputs)
        x, real = _drop(self.embed(seen), noise, 1), inputs != PAD_ID
        last, states = self.forward.read(x, real)
        first, reversed_states = self.backward.read(x, real, reverse=True)
        return Encoded(inputs, states + reversed_states, last + first)

    def first_inputs(
        self, encoded: Encoded, noise: Noise | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Gives the generator's first state and input for every pair, both [B, P, D]."""
        shape = (len(encoded.final), *self.pairs.shape)
        state = jnp.broadcast_to(encoded.final[:, None], shape)
        return state, _drop(jnp.broadcast_to(self.pairs, shape), noise, 2)

    def step(self, encoded: Encoded, state: jax.Array, x: jax.Array) -> tuple[jax.Array, Mixture]:
        """Feeds each pair's state [B, P, D] an input [B, P, D], and predicts its next word."""
        state = self.decoder(state, x)
        scores = jnp.einsum("bpd,bsd->bps", state, encoded.states)
        history = jax.nn.softmax(jnp.where(encoded.inputs[:, None] == PAD_ID, _MASKED, scores))
        context = history @ encoded.states
        generating = jax.nn.sigmoid(self.switch(jnp.concatenate([state, x, context], axis=-1)))
        return state, Mixture(state @ self.words.T, history, generating[..., 0], context)

    def __call__(self, inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Gives the gate's logits [B, P, 3], and the first word's distribution [B, P, V + S]."""
        encoded = self.encode(inputs)
        mixture = self.step(encoded, *self.first_inputs(encoded))[1]
        return self.gate(mixture.context), mixture.distribution(inputs)
