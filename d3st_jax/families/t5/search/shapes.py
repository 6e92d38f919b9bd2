"""The few static shapes that search runs in."""

import dataclasses
from typing import NamedTuple

from jax.sharding import NamedSharding

from d3st_jax.data.batches import bucket
from d3st_jax.data.tokens import Lengths
from d3st_jax.families.t5.network import T5
from d3st_jax.families.t5.search.records import Search

# The loop is slow to compile and loses little to padding. On a CPU the encoder is the opposite.
_LOOP_BUCKETS = (128, 256, 384, 512, 768, 1024, 1536, 2048)
_CPU_ENCODER_BUCKETS = (*range(32, 513, 32), *range(576, 1025, 64), 1280, 1536, 1792, 2048)
_LIVE_LOOP_BUCKETS = (384,)
_LIVE_ENCODER_BUCKETS = (*range(64, 513, 64), 768, 1024, 1536, 2048)
_LIVE_CPU_ENCODER_BUCKETS = (64, *range(128, 513, 32), 768, 1024, 1536, 2048)
# Nearly every output ends within this, so the few that do not are decoded again with more room.
_USUAL_TARGET = 128
_MOST_ROWS_ON_ACCELERATOR = 128
# More would share the weights better, but start a turn before the last one can serve as its hint.
_ROWS_ON_CPU = 8
# The share of the memory beside the weights that rows may take. The rest is for XLA's own buffers.
_SHARE_FOR_ROWS = 0.8


class Shape(NamedTuple):
    """A search's static dimensions.

    Attributes:
        rows: Inputs searched together.
        group: Inputs encoded together, which is also how many rows are refilled at once.
        target: The most tokens that a row writes.
        width: Tokens fed in a pass.
        sources: The source lengths that the loop is compiled for, up to the limit.
    """

    rows: int
    group: int
    target: int
    width: int
    sources: tuple[int, ...]


def rows_that_fit(
    network: T5, lengths: Lengths, sharding: NamedSharding | None, free_bytes: int
) -> int:
    """Gives how many rows of the longest kind a device has room to search, as a power of two."""
    config = network.config
    ways = sharding.mesh.shape.get("model", 1) if sharding else 1
    heads = config.num_heads // ways if config.num_heads % ways == 0 else config.num_heads
    position = 2 * config.num_decoder_layers * heads * config.head_dim * network.dtype.itemsize
    # Keys and values are there twice while a pool is widened, or while beams are reordered.
    kept = 2 * position * (lengths.inputs + lengths.targets)
    # The encoder holds some three float32 squares for each head, of a quarter of the rows.
    scores = 3 * heads * lengths.inputs**2
    rows = int(_SHARE_FOR_ROWS * free_bytes / (kept + scores))
    return 1 << (max(rows, 1).bit_length() - 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shapes:
    """Chooses shapes.

    Attributes:
        shards: Devices that rows are split over.
        room: The rows that an accelerator's memory holds, if that is known.
        live: Whether to keep to so few shapes that all can be compiled beforehand.
    """

    search: Search
    lengths: Lengths
    shards: int
    on_cpu: bool
    room: int | None = None
    live: bool = False

    def has_few_rows(self, rows: int) -> bool:
        """Says whether a pass waits on reading the weights, so that more tokens are almost free."""
        return rows <= 2 * self.shards

    def first_try(self, *, alone: bool) -> Shape:
        """Gives the shape for one input or for many, with room for the usual output."""
        most = min(self.room or _MOST_ROWS_ON_ACCELERATOR, _MOST_ROWS_ON_ACCELERATOR)
        usual = _ROWS_ON_CPU if self.on_cpu else most
        rows = 1 if alone else self.search.decode_batch_size or self.shards * usual
        per_shard = -(-rows // (self.shards * self.search.num_decodes))
        if self.search.num_decodes > 1:
            group, draft = per_shard, 0
        else:
            # A CPU encodes one input as efficiently as many, and so can refill each row at once.
            group = 1 if self.on_cpu else max(per_shard // 4, 1)
            longest = 7 if self.on_cpu else 11
            draft = longest if self.has_few_rows(rows) else 3
            draft = draft if self.search.draft_length is None else self.search.draft_length
        buckets = _LIVE_LOOP_BUCKETS if self.live else _LOOP_BUCKETS
        sources = (*(n for n in buckets if n < self.lengths.inputs), self.lengths.inputs)
        target = min(self.lengths.targets, _USUAL_TARGET)
        return Shape(per_shard * self.shards, group * self.shards, target, draft + 1, sources)

    def second_try(self, count: int) -> Shape:
        """Gives the shape for `count` inputs whose outputs need all the room there is."""
        shape = self.first_try(alone=self.live or count <= (32 if self.on_cpu else 1))
        return shape._replace(target=self.lengths.targets, sources=shape.sources[-1:])

    def encoder_length(self, longest: int) -> int:
        """Gives the length that inputs are padded to for the encoder."""
        fine = _CPU_ENCODER_BUCKETS if self.on_cpu else _LOOP_BUCKETS
        few = _LIVE_CPU_ENCODER_BUCKETS if self.on_cpu else _LIVE_ENCODER_BUCKETS
        return bucket(longest, few if self.live else fine, self.lengths.inputs)
