"""SeqIO's preprocessors. They call the functions of the direct route, and so give its tokens."""

import functools
from collections.abc import Mapping

import msgspec
import numpy as np
import seqio
import tensorflow as tf

from d3st_jax.data.examples import kept_frames, training_frames
from d3st_jax.data.tokens import Lengths, Tokenizer, Tokens
from d3st_jax.data.vocabulary import EOS_ID
from d3st_jax.data.writer import Example
from d3st_jax.dialogue.records import Dialogue
from d3st_jax.errors import check_version
from d3st_jax.tasks import state
from d3st_jax.tasks.sources import CACHE_VERSION
from d3st_jax.tasks.vocabulary import VOCABULARY

_Features = dict[str, tf.Tensor]
_MOST_DROPPED_IN_A_ROW = 10_000
_TOKENIZED = {
    "inputs": tf.TensorSpec([None], tf.int32),
    "targets": tf.TensorSpec([None], tf.int32),
    "inputs_pretokenized": tf.TensorSpec([], tf.string),
    "targets_pretokenized": tf.TensorSpec([], tf.string),
    "row": tf.TensorSpec([], tf.string),
    "shortened": tf.TensorSpec([], tf.bool),
}


@seqio.map_over_dataset(num_seeds=1)
def draw(features: _Features, seed: tf.Tensor) -> _Features:
    """Gives each pass over a dialogue the number that its indices and KSTs are sampled with."""
    return features | {"draw": seed[0]}


def write_examples(dataset: tf.data.Dataset, *, task_name: str) -> tf.data.Dataset:
    """Turns each dialogue into its examples, sampling their KSTs and formatting their prompts."""
    task = state.current.task(task_name)
    writer_for = functools.cache(functools.partial(state.current.writer, task_name))

    def write(text: bytes, split: bytes, version: int, draw: int) -> np.ndarray:
        check_version(f"The cache of {task_name}", "version", version, CACHE_VERSION)
        dialogue, writer = msgspec.json.decode(text, type=Dialogue), writer_for(split.decode())
        if split == b"train":
            examples = [
                writer.for_training(frame, int(draw) if task.redraw else 0, part)
                for frame in training_frames(task, writer, dialogue)
                for part in range(writer.examples_per_frame)
            ]
        else:
            frames = writer.asked(kept_frames(task, writer, dialogue))
            examples = [writer.for_decoding(frame) for frame in frames]
        return np.array([msgspec.json.encode(example) for example in examples], object)

    def expand(features: _Features) -> tf.data.Dataset:
        arguments = [features[name] for name in ("dialogue", "split", "version", "draw")]
        texts = tf.ensure_shape(tf.numpy_function(write, arguments, tf.string), [None])
        return tf.data.Dataset.from_tensor_slices(texts).map(
            lambda text: {"example": text, "split": features["split"]}
        )

    return dataset.flat_map(expand)


def tokenize(
    dataset: tf.data.Dataset,
    sequence_length: Mapping[str, int] | None = None,
    *,
    decoding: bool = False,
) -> tf.data.Dataset:
    """Fits examples to the lengths, and drops those for training that cannot be made to fit.

    Args:
        decoding: Whether even the train split is to be decoded, so that none may be dropped.
    """
    lengths = Lengths.of(sequence_length) if sequence_length else Lengths()
    tokenizer = Tokenizer(VOCABULARY.open(), lengths, drop_overlong=state.current.drop_overlong)
    overlong = state.current.overlong

    def encode(text: bytes, split: bytes) -> tuple[object, ...]:
        example = msgspec.json.decode(text, type=Example)
        if split == b"train" and not decoding:
            tokens = tokenizer.for_training(example) or Tokens([], [])
            overlong.update(shortened=tokens.shortened, dropped=not tokens.inputs)
        else:
            gold = tokenizer.vocabulary.encode(example.targets)[: lengths.targets - 1]
            tokens = tokenizer.for_decoding(example)._replace(targets=[*gold, EOS_ID])
        return (
            np.array(tokens.inputs, np.int32),
            np.array(tokens.targets, np.int32),
            example.inputs.encode(),
            example.targets.encode(),
            msgspec.json.encode(example.row()),
            np.bool_(tokens.shortened),
        )

    def add_tokens(features: _Features) -> _Features:
        types = [spec.dtype for spec in _TOKENIZED.values()]
        values = tf.numpy_function(encode, [features["example"], features["split"]], types)
        return {"split": features["split"]} | {
            name: tf.ensure_shape(value, spec.shape)
            for (name, spec), value in zip(_TOKENIZED.items(), values, strict=True)
        }

    return dataset.map(add_tokens).scan(0, _count_dropped).filter(_fits)


def _fits(features: _Features) -> tf.Tensor:
    return tf.size(features["inputs"]) > 0


def _count_dropped(dropped: tf.Tensor, features: _Features) -> tuple[tf.Tensor, _Features]:
    """Tells each example how many were dropped just before it, and ends an endless search."""
    message = "No example fits the lengths. Raise TASK_FEATURE_LENGTHS."
    with tf.control_dependencies([tf.Assert(dropped < _MOST_DROPPED_IN_A_ROW, [message])]):
        return tf.where(_fits(features), 0, dropped + 1), features | {"dropped": dropped}
