"""T5's stored weights: the size that they show, and rows for the markers."""

import dataclasses
import re

import jax
import numpy as np
from flax import traverse_util

from d3st_jax.data.vocabulary import Vocabulary
from d3st_jax.errors import InputError
from d3st_jax.families.protocol import Params
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.network import param_shapes
from d3st_jax.prompts.text import MARKERS
from d3st_jax.training.t5x_format import StoredWeights, flatten

EMBEDDING = "token_embedder/embedding"
OUTPUT_HEAD = "decoder/logits_dense/kernel"


class T5Weights(StoredWeights):
    """Stored weights that should be T5's."""

    def config(self) -> T5Config:
        """Works out the network's size, and refuses weights of any other architecture."""
        try:
            vocab_size, emb_dim = self.shapes[EMBEDDING]
            num_heads = self.shapes["encoder/relpos_bias/rel_embedding"][0]
            config = T5Config(
                vocab_size=vocab_size,
                emb_dim=emb_dim,
                num_heads=num_heads,
                num_encoder_layers=self._count_layers("encoder"),
                num_decoder_layers=self._count_layers("decoder"),
                head_dim=self.shapes["encoder/layers_0/attention/key/kernel"][1] // num_heads,
                mlp_dim=self.shapes["encoder/layers_0/mlp/wi_0/kernel"][1],
            )
        except KeyError as error:
            raise self._not_t5(error.args[0]) from None
        for name, expected in flatten(param_shapes(config)).items():
            if self.shapes.get(name) != expected.shape:
                raise self._not_t5(f"{name} of shape {expected.shape}")
        return config

    def _count_layers(self, stack: str) -> int:
        found = {
            match[1] for name in self.shapes if (match := re.match(rf"{stack}/layers_(\d+)", name))
        }
        return len(found) or 1

    def _not_t5(self, missing: str) -> InputError:
        return InputError(
            f"{self.origin} is not a T5 v1.1 model: it has no {missing}. "
            "Use one such as google/t5-v1_1-base or google/flan-t5-small."
        )

    def with_markers(self, vocabulary: Vocabulary) -> "T5Weights":
        """Gives each new marker an input and an output row, and changes no other row.

        T5's spare rows were never trained: their input rows are tiny and their output rows all
        alike. A marker starts instead as the word inside it, so `[user]` starts as `user`.
        """
        rows, width = self.shapes[EMBEDDING]
        # A marker may also have been added to a tokeniser whose model was never resized.
        ids = {marker: vocabulary.encode(marker)[-1] for marker in MARKERS}
        new = {m: i for m, i in ids.items() if m in vocabulary.added_markers or i >= rows}
        if not new and rows >= len(vocabulary):
            return self
        if rows < len(vocabulary):
            rows = -(-len(vocabulary) // 128) * 128

        def table_with_markers(table: np.ndarray) -> np.ndarray:
            table = np.pad(table.astype(np.float32), ((0, rows - len(table)), (0, 0)), mode="mean")
            for marker, token in new.items():
                word = table[vocabulary.encode(marker.strip("[]").replace("_", " "))]
                mean = word.mean(axis=0)
                table[token] = mean * np.linalg.norm(word, axis=1).mean() / np.linalg.norm(mean)
            return table

        def read(name: str) -> np.ndarray:
            if name == EMBEDDING:
                return table_with_markers(self.read(name))
            if name == OUTPUT_HEAD:
                return table_with_markers(self.read(name).T).T
            return self.read(name)

        shapes = {**self.shapes, EMBEDDING: (rows, width), OUTPUT_HEAD: (width, rows)}
        return dataclasses.replace(self, shapes=shapes, read=read)

    def load(self, config: T5Config, shardings: Params | None = None) -> Params:
        """Reads the parameters in float32, each straight to its devices, one at a time."""
        places = flatten(shardings) if shardings else {}

        def place(name: str) -> jax.Array:
            array = np.ascontiguousarray(self.read(name), np.float32)
            if name not in places:
                return jax.device_put(array)
            return jax.make_array_from_callback(array.shape, places[name], array.__getitem__)

        loaded = {name: place(name) for name in flatten(param_shapes(config))}
        return traverse_util.unflatten_dict(loaded, sep="/")
