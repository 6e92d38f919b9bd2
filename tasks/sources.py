"""Where a task's dialogues come from. They are all that a cache holds, so no setting dates one."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import seqio
import tensorflow as tf

from d3st_jax.data.examples import Examples
from d3st_jax.dialogue.corpus import split_name
from d3st_jax.dialogue.records import Dialogue
from d3st_jax.tasks import builders, state

CACHE_VERSION = 1
# Pieces of a split for Beam's workers.
_SHARDS = 8


def seqio_split(split: str) -> str:
    """Gives SeqIO's name for a split."""
    return {"dev": "validation"}.get(split_name(split), split_name(split))


def tfds_data_dir() -> str | None:
    """Gives the folder that `--tfds_data_dir` named, if it did."""
    return seqio.utils.LazyTfdsLoader().data_dir


class _RecordSource(seqio.DataSource):
    """Records in memory, served as JSON. Shuffling permutes a whole shard anew each epoch."""

    supports_arbitrary_sharding = True

    def __init__(self, feature: str, splits: Sequence[str] = ()) -> None:
        super().__init__(splits)
        self._feature = feature

    def _records(self, split: str) -> Sequence[Any]:
        raise NotImplementedError

    def list_shards(self, split: str) -> Sequence[str]:
        return [f"{split}-{number}" for number in range(_SHARDS)]

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        *,
        sequence_length: Mapping[str, int] | None = None,
        use_cached: bool = False,
        num_epochs: int | None = 1,
    ) -> tf.data.Dataset:
        records = self._records(split_name(split))
        if shard_info:
            records = records[shard_info.index :: shard_info.num_shards]
        texts = tf.constant([msgspec.json.encode(record) for record in records], tf.string)
        dataset = tf.data.Dataset.from_tensor_slices(texts)
        if shuffle:
            dataset = dataset.shuffle(max(len(records), 1), seed=seed)
        about = {"split": split_name(split), "version": CACHE_VERSION}
        return dataset.map(lambda text: {self._feature: text, **about})


class DialogueSource(_RecordSource):
    """A task's dialogues, from its corpus's folder or, if a folder is named for it, from TFDS.

    They come in the order of `decoding_examples`' sample, so that an evaluator which takes the
    first frames gets the same ones.
    """

    def __init__(self, task_name: str) -> None:
        super().__init__("dialogue")
        self._task_name = task_name

    @property
    def splits(self) -> Sequence[str]:
        return tuple(map(seqio_split, state.current.corpus(self._task_name).splits()))

    def _records(self, split: str) -> list[Dialogue]:
        corpus, seed = state.current.corpus(self._task_name), state.current.sample_seed
        if folder := tfds_data_dir():
            dialogues = builders.dialogues_through_tfds(corpus, seqio_split(split), folder)
        else:
            dialogues = corpus.split(split).dialogues
        return sorted(dialogues, key=lambda d: random.Random(f"sample/{seed}/{d.id}").random())


class ExampleSource(_RecordSource):
    """One split's examples for decoding, already chosen, under each schema variant in turn."""

    def __init__(self, split: str, examples: Sequence[Examples]) -> None:
        super().__init__("example", [seqio_split(split)])
        self._examples = examples

    def _records(self, split: str) -> list[Any]:
        return [example for examples in self._examples for example in examples]
