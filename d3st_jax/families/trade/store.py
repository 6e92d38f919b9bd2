"""A TRADE model before its weights are read: a saved one, or a new one with any GloVe vectors."""

import dataclasses
import functools
import logging
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from d3st_jax.errors import InputError
from d3st_jax.families.card import CARD_FILE, best_checkpoint, read_card
from d3st_jax.families.protocol import Params
from d3st_jax.families.trade.network import Trade, TradeConfig
from d3st_jax.families.trade.words import Words
from d3st_jax.training import t5x_format
from d3st_jax.training.t5x_format import StoredWeights

_log = logging.getLogger(__name__)


def random_params(config: TradeConfig, key: jax.Array) -> Params:
    """Initialises a network."""
    return dict(Trade(config).init(key, jnp.ones((1, 1), jnp.int32))["params"])


@dataclasses.dataclass(frozen=True, kw_only=True)
class TradeModel:
    """TRADE's words and size.

    Attributes:
        weights: None for a network that starts from random weights.
        vectors: By word's number, what the first columns of its embedding start from.
    """

    vocabulary: Words
    size: int
    weights: StoredWeights | None = None
    vectors: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)

    @property
    def config(self) -> TradeConfig:
        """The network's size."""
        words = self.vocabulary
        return TradeConfig(vocab_size=len(words.words), slots=words.slots, size=self.size)

    def load(self, shardings: Params | None = None, seed: int = 0) -> Params:
        """Gives the parameters, on the default device or on the given ones."""
        if self.weights:
            read = {name: self.weights.read(name) for name in self.weights.shapes}
            return jax.device_put(traverse_util.unflatten_dict(read, sep="/"), shardings)
        initialise = jax.jit(random_params, static_argnums=0)
        params = jax.tree.map(np.array, initialise(self.config, jax.random.key(seed)))
        for word, vector in self.vectors.items():
            params["words"][word, : len(vector)] = vector
        return jax.device_put(params, shardings)


def open_trade(name: str | Path) -> TradeModel:
    """Opens a saved TRADE model, or a run's best one."""
    named = Path(name).expanduser()
    folder = best_checkpoint(named) or named
    if not (folder / CARD_FILE).exists() or read_card(folder).network != "trade":
        raise InputError(f"{name} is not a TRADE model. Name a run of gin/multiwoz/trade.gin.")
    weights, words = t5x_format.read_weights(folder), Words.read(folder)
    rows, size = weights.shapes.get("words", (0, 0))
    if rows != len(words.words):
        raise InputError(f"{folder} has {len(words.words)} words for {rows} rows. Copy it again.")
    model = TradeModel(vocabulary=words, size=size, weights=weights)
    initialise = functools.partial(random_params, model.config)
    expected = t5x_format.flatten(jax.eval_shape(initialise, jax.random.key(0)))
    if {name: array.shape for name, array in expected.items()} != weights.shapes:
        raise InputError(f"The weights of {folder} do not fit its words and slots. Copy it again.")
    return model


def read_glove(path: Path, vocabulary: Words, size: int) -> dict[int, np.ndarray]:
    """Reads the vocabulary's vectors from GloVe's text format: a word and its numbers a line."""
    wanted = {word: number for number, word in enumerate(vocabulary.words)}
    vectors: dict[int, np.ndarray] = {}
    width = 0
    # Read by the line, as the largest release is 5.6 GB.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            word, _, rest = line.strip().partition(" ")
            width = width or len(rest.split())
            if word not in wanted or len(numbers := rest.split()) > width:  # A word with spaces.
                continue
            try:
                vector = np.array(numbers, np.float32).reshape(width)
                vectors.setdefault(wanted[word], np.asarray_chkfinite(vector))
            except ValueError:
                raise InputError(
                    f"{path}, line {number}: {word!r} lacks the {width} numbers that the first "
                    "word has. Name a whole file in GloVe's text format."
                ) from None
    if not vectors:
        raise InputError(f"{path} has none of the corpus's words. Name a GloVe text file.")
    if width > size:
        raise InputError(f"{path} has {width} numbers a word. Set TRADE_SIZE to at least that.")
    _log.info("%s has vectors for %d of the %d words.", path, len(vectors), len(wanted))
    return vectors
