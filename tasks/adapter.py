"""Any SeqIO task or mixture as a source of examples for the built-in engine."""

import dataclasses
from collections.abc import Iterator

import seqio

from d3st_jax.data.batches import Drawn
from d3st_jax.data.task_table import task_names
from d3st_jax.data.tokens import Lengths, Tokens
from d3st_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class SeqioSource:
    """The endless, shuffled train split. It repeats as long as the task honours SeqIO's seeds."""

    provider: seqio.Task | seqio.Mixture
    lengths: Lengths
    _: dataclasses.KW_ONLY
    seed: int = 0
    use_cached: bool = False

    @property
    def size(self) -> None:
        """Unknown, since preprocessors may drop or multiply examples."""

    def read(self, start: int) -> Iterator[Drawn]:
        """Yields the stream from its example number `start`, which means making those before."""
        is_ours = all(task.name in task_names() for task in seqio.get_subtasks(self.provider))
        counts = {"passthrough_features": ["shortened", "dropped"]}
        dataset = self.provider.get_dataset(
            dataclasses.asdict(self.lengths),
            split="train",
            use_cached=self.use_cached,
            shuffle=True,
            seed=self.seed,
            shard_info=seqio.ShardInfo(index=0, num_shards=1),
            num_epochs=None,
            **(counts if is_ours and isinstance(self.provider, seqio.Mixture) else {}),
        )
        for example in dataset.skip(start).as_numpy_iterator():
            inputs, targets = example["inputs"].tolist(), example["targets"].tolist()
            if is_ours:
                yield Drawn(
                    Tokens(inputs, targets, bool(example["shortened"])), int(example["dropped"])
                )
            else:
                yield Drawn(Tokens(inputs, targets))
        raise InputError(f"The train split of {self.provider.name} is empty. Check its source.")
