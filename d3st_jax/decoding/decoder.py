"""Feeds any number of inputs through the search loop, refilling rows as they finish."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from d3st_jax.data.batches import bucket, padded
from d3st_jax.data.tokens import Lengths
from d3st_jax.data.vocabulary import EOS_ID
from d3st_jax.decoding import greedy
from d3st_jax.errors import check_at_least
from d3st_jax.models.t5 import T5, Params

# The loop is slow to compile and loses little to padding. On a CPU the encoder is the opposite.
_COARSE_BUCKETS = (128, 256, 384, 512, 768, 1024, 1536, 2048)
_FINE_BUCKETS = (*range(32, 513, 32), *range(576, 1025, 64), 1280, 1536, 1792, 2048)
# Nearly every output ends within this, so the few that do not are decoded again with more room.
_USUAL_TARGET = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search:
    """How to decode.

    Attributes:
        decode_batch_size: Rows searched together. None suits the hardware.
        draft_length: Tokens guessed ahead in each pass. None suits the number of rows.
    """

    decode_batch_size: int | None = None
    draft_length: int | None = None

    def __post_init__(self) -> None:
        check_at_least("DECODE_BATCH_SIZE", self.decode_batch_size, 1)
        check_at_least("DRAFT_LENGTH", self.draft_length, 0)


class Request(NamedTuple):
    """An input to decode.

    Attributes:
        inputs: Its tokens.
        hint: A guess at the output, which can only change how soon the output is found.
        thread: Requests of one thread have like outputs, so each serves as the next one's hint.
    """

    inputs: Sequence[int]
    hint: Sequence[int] = ()
    thread: Hashable = None


class Output(NamedTuple):
    """Tokens, ending in `</s>` unless the length limit came first, and their log-probabilities."""

    tokens: list[int]
    log_probs: list[float]


class _Shape(NamedTuple):
    """A pool's static dimensions. `group` rows are encoded and inserted at once."""

    rows: int
    group: int
    target: int
    width: int


def _by_row(tree: Any, sharding: NamedSharding | None) -> Any:
    return jax.lax.with_sharding_constraint(tree, sharding) if sharding else tree


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _empty_pool(
    network: T5, sharding: NamedSharding | None, shape: _Shape, source: int
) -> greedy.Pool:
    pool = greedy.empty_pool(network, shape.rows, source, shape.target, shape.width)
    return _by_row(pool, sharding)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _encode(network: T5, sharding: NamedSharding | None, params: Params, inputs: jax.Array) -> Any:
    return network.apply({"params": params}, _by_row(inputs, sharding), method=T5.encode)


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def _insert(
    sharding: NamedSharding | None, width: int, pool: greedy.Pool, places: jax.Array, *rows: Any
) -> greedy.Pool:
    memory, inputs, hints = rows
    started = greedy.start_rows(memory, inputs, hints, width)
    return _by_row(greedy.insert(pool, places, started), sharding)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _widen(sharding: NamedSharding | None, source: int, rows: greedy.Rows) -> greedy.Rows:
    return _by_row(greedy.widen(rows, source), sharding)


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=3)
def _advance(
    network: T5, sharding: NamedSharding | None, params: Params, pool: greedy.Pool, until_done: int
) -> tuple[greedy.Pool, tuple[greedy.Progress, jax.Array]]:
    pool, passes = greedy.advance(network, params, pool, jax.numpy.asarray(until_done))
    # Whole on every device, so that each process can read it and take the same next step.
    everywhere = sharding and NamedSharding(sharding.mesh, PartitionSpec())
    return _by_row(pool, sharding), _by_row((pool.rows.progress, passes), everywhere)


class Decoder:
    """Decodes with one set of parameters. Compiled programs are shared between decoders.

    Attributes:
        passes: How many decoder passes it has run.
    """

    def __init__(
        self,
        network: T5,
        params: Params,
        lengths: Lengths,
        search: Search | None = None,
        row_sharding: NamedSharding | None = None,
    ) -> None:
        # cuDNN's kernel is for whole sequences, and nothing here needs a backward pass.
        self._network = network.clone(fused_attention=False, rematerialize=False)
        self._params = _cast_kernels(params, network)
        self._lengths = lengths
        self._search = search or Search()
        self._sharding = row_sharding
        self._on_cpu = jax.default_backend() == "cpu"
        self.passes = 0

    def decode(
        self, requests: Sequence[Request], on_done: Callable[[], object] = lambda: None
    ) -> list[Output]:
        """Decodes the requests, shortest first, and returns their outputs in the given order."""
        limit = self._lengths.targets
        outputs = self._search_pool(requests, min(limit, _USUAL_TARGET), on_done)
        unfinished = [
            i
            for i, out in enumerate(outputs)
            if out.tokens[-1] != EOS_ID and len(out.tokens) < limit
        ]
        again = [requests[i]._replace(hint=outputs[i].tokens, thread=None) for i in unfinished]
        for i, output in zip(
            unfinished, self._search_pool(again, limit, lambda: None), strict=True
        ):
            outputs[i] = output
        return outputs

    def _shape(self, count: int, target: int) -> _Shape:
        shards = self._sharding.mesh.shape[self._sharding.spec[0]] if self._sharding else 1
        rows = self._search.decode_batch_size or shards * (16 if self._on_cpu else 128)
        rows = 1 if count == 1 else rows
        per_shard = -(-rows // shards)
        # A CPU encodes one input as efficiently as many, and so can refill each row at once.
        group = 1 if self._on_cpu else max(per_shard // 4, 1)
        draft = self._search.draft_length
        if draft is None:  # With few rows a pass waits on the weights, so more tokens are free.
            draft = 7 if per_shard < 4 else 3
        return _Shape(per_shard * shards, group * shards, target, draft + 1)

    def _search_pool(
        self, requests: Sequence[Request], target: int, on_done: Callable[[], object]
    ) -> list[Output]:
        shape = self._shape(len(requests), target)
        # Sorting by length also puts a dialogue's turns in order, which makes the hints good.
        waiting = sorted(range(len(requests)), key=lambda i: -len(requests[i].inputs))
        running: dict[int, int] = {}
        outputs: dict[int, Output] = {}
        latest: dict[Hashable, Sequence[int]] = {}
        pool = None
        while waiting or running:
            while waiting and shape.rows - len(running) >= shape.group:
                places = [row for row in range(shape.rows) if row not in running][: shape.group]
                group = [waiting.pop() for _ in places if waiting]
                running.update(zip(places, group, strict=False))
                hinted = [
                    r._replace(hint=latest.get(r.thread, r.hint))
                    for r in (requests[i] for i in group)
                ]
                pool = self._admit(pool, shape, places, hinted)
            until_done = shape.group if waiting else shape.rows
            pool, report = _advance(self._network, self._sharding, self._params, pool, until_done)
            progress, passes = jax.device_get(report)
            self.passes += int(passes)
            for row in [row for row in running if progress.done[row]]:
                i, end = running.pop(row), 1 + progress.lengths[row]
                outputs[i] = Output(
                    progress.tokens[row, 1:end].tolist(), progress.log_probs[row, 1:end].tolist()
                )
                if requests[i].thread is not None:
                    latest[requests[i].thread] = outputs[i].tokens
                on_done()
        return [outputs[i] for i in range(len(requests))]

    def _admit(
        self, pool: greedy.Pool | None, shape: _Shape, places: list[int], group: list[Request]
    ) -> greedy.Pool:
        longest = max(len(request.inputs) for request in group)
        source = bucket(longest, _COARSE_BUCKETS, self._lengths.inputs)
        if pool is None:
            pool = _empty_pool(self._network, self._sharding, shape, source)
        elif source > pool.rows.inputs.shape[1]:
            pool = pool._replace(rows=_widen(self._sharding, source, pool.rows))
        if self._on_cpu:
            source = bucket(longest, _FINE_BUCKETS, source)
        inputs = padded([request.inputs for request in group], shape.group, source)
        hints = padded([r.hint[: shape.target] for r in group], shape.group, shape.target)
        memory = _encode(self._network, self._sharding, self._params, inputs)
        return _insert(self._sharding, shape.width, pool, np.int32(places), memory, inputs, hints)


def _cast_kernels(params: Params, network: T5) -> Params:
    """Casts what each pass would otherwise cast. Norms, biases and the output head stay float32."""

    def cast(path: tuple[Any, ...], array: jax.Array) -> jax.Array:
        in_layer = path[-1].key == "kernel" and path[-2].key != "logits_dense"
        return array.astype(network.dtype) if in_layer else array

    return jax.tree.map_with_path(cast, params)
