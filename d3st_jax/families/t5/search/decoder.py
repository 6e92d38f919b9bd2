"""Feeds any number of inputs through search, refilling rows as they finish."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding

from d3st_jax.data.batches import bucket, padded
from d3st_jax.data.tokens import Lengths
from d3st_jax.data.vocabulary import EOS_ID, PAD_ID, Vocabulary
from d3st_jax.errors import check_at_least
from d3st_jax.families.protocol import Params
from d3st_jax.families.t5.network import T5, Memory
from d3st_jax.families.t5.search import constraints, kernels, programs
from d3st_jax.families.t5.search.greedy import Pool, Progress, Rows
from d3st_jax.families.t5.search.records import Output, Request, Search
from d3st_jax.families.t5.search.shapes import Shape, Shapes, rows_that_fit
from d3st_jax.prefetch import prefetched
from d3st_jax.prompts import get_format
from d3st_jax.prompts.automaton import Automaton, target_automaton
from d3st_jax.prompts.format import PromptFormat
from d3st_jax.training.devices import device_memory
from d3st_jax.training.mesh import bytes_on_device

# `[states] [intents] [req_slots] </s>`
_SHORTEST_TARGET = 4


class _Encoded(NamedTuple):
    inputs: np.ndarray
    memory: Memory


def shapes_for(
    network: T5,
    params: Params,
    lengths: Lengths,
    search: Search,
    sharding: NamedSharding | None,
    memory: int | None,
) -> Shapes:
    """Chooses search's shapes for accelerators with that many bytes, or else for those at hand."""
    room = None
    if memory is not None:
        # The float32 parameters stay while a run validates, beside the copy that search reads.
        weights = bytes_on_device(params) * (1 if network.dtype == np.float32 else 1.5)
        room = rows_that_fit(network, lengths, sharding, int(memory - weights))
    return Shapes(
        search=search,
        lengths=lengths,
        shards=sharding.mesh.shape[sharding.spec[0]] if sharding else 1,
        on_cpu=memory is None and jax.default_backend() == "cpu",
        room=room,
    )


class Decoder:
    """Decodes with one set of parameters, for one thread at a time.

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
        vocabulary: Vocabulary | None = None,
    ) -> None:
        # cuDNN's kernel is for whole sequences, and nothing here needs a backward pass.
        self._network = network.clone(fused_attention=False, rematerialize=False)
        self._params = kernels.cast(params, network)
        self._sharding = row_sharding
        # Several devices must all start their programs in one order, which threads would upset.
        self._on_several_devices = row_sharding is not None and row_sharding.mesh.size > 1
        devices = list(row_sharding.mesh.devices.flat) if row_sharding else jax.local_devices()[:1]
        self._shapes = shapes_for(
            network, params, lengths, search or Search(), row_sharding, device_memory(devices)
        )
        self._spelling = None
        if self._shapes.search.constrained:
            assert vocabulary is not None, "Constraints need the vocabulary."
            check_at_least("With constraints, the target length", lengths.targets, _SHORTEST_TARGET)
            size = network.config.vocab_size
            self._spelling = constraints.spelling_of(vocabulary, size, lengths.targets)
        self._capacity = constraints.Capacity()
        self.passes = 0

    def decode(
        self, requests: Sequence[Request], on_done: Callable[[], object] = lambda: None
    ) -> list[Output]:
        """Decodes the requests, shortest first, and returns their outputs in the given order."""
        self._make_room(requests)
        outputs = {}
        for i, output in self._search(requests, self._shapes.first_try(alone=len(requests) == 1)):
            outputs[i] = output
            on_done()
        limit = self._shapes.lengths.targets
        cut = [
            i for i, (tokens, _) in outputs.items() if tokens[-1] != EOS_ID and len(tokens) < limit
        ]
        again = [requests[i]._replace(hint=outputs[i].tokens, thread=None) for i in cut]
        for i, output in self._search(again, self._shapes.second_try(len(again))):
            outputs[cut[i]] = output
        return [outputs[i] for i in range(len(requests))]

    def warm_up(self, samples: Iterable[Request] = ()) -> None:
        """Keeps to a few shapes from now on and compiles them all, so that no later call does.

        Give a sample request of each schema: constraints for a very large one need larger tables.
        """
        self._make_room(samples)
        few = self._shapes = dataclasses.replace(self._shapes, live=True)
        shapes = {few.first_try(alone=True), few.first_try(alone=False), few.second_try(1)}
        encoder_lengths = {few.encoder_length(n + 1) for n in range(few.lengths.inputs)}
        for shape in shapes:
            pool = None
            for length in sorted(encoder_lengths):
                padding = [Request([PAD_ID] * length)]
                if few.search.num_decodes > 1:
                    self._beams(padding, shape)
                    continue
                places = list(range(shape.group))
                rows = self._start(padding, self._encode(padding, shape), shape)
                self._advance(self._admit(None, shape, places, rows), 0)
                pool = self._advance(self._admit(pool, shape, places, rows), 0)[0]

    def _make_room(self, requests: Iterable[Request]) -> None:
        for request in requests if self._spelling else ():
            self._capacity = self._capacity.holding(_automaton(*_outline(request)))

    def _search(self, requests: Sequence[Request], shape: Shape) -> Iterator[tuple[int, Output]]:
        # Sorting by length also puts a dialogue's turns in order, which makes the hints good.
        order = sorted(range(len(requests)), key=lambda i: len(requests[i].inputs))
        if self._shapes.search.num_decodes == 1:
            yield from self._greedy(requests, order, shape)
            return
        for start in range(0, len(order), shape.rows):
            group = order[start : start + shape.rows]
            progress = self._beams([requests[i] for i in group], shape)
            yield from ((i, _output(progress, row)) for row, i in enumerate(group))

    def _greedy(
        self, requests: Sequence[Request], order: list[int], shape: Shape
    ) -> Iterator[tuple[int, Output]]:
        waiting = collections.deque(
            order[start : start + shape.group] for start in range(0, len(order), shape.group)
        )
        encoded = self._encode_ahead([[requests[i] for i in group] for group in waiting], shape)
        running: dict[int, int] = {}
        latest: dict[Hashable, Sequence[int]] = {}
        pool = None
        while waiting or running:
            while waiting and shape.rows - len(running) >= shape.group:
                places = [row for row in range(shape.rows) if row not in running][: shape.group]
                admitted = waiting.popleft()
                running.update(zip(places, admitted, strict=False))
                group = [requests[i] for i in admitted]
                group = [r._replace(hint=latest.get(r.thread, r.hint)) for r in group]
                pool = self._admit(pool, shape, places, self._start(group, next(encoded), shape))
            pool, progress = self._advance(pool, shape.group if waiting else shape.rows)
            for row in [row for row in running if progress.done[row]]:
                i, output = running.pop(row), _output(progress, row)
                if requests[i].thread is not None:
                    latest[requests[i].thread] = output.tokens
                yield i, output

    def _encode_ahead(self, groups: Sequence[list[Request]], shape: Shape) -> Iterator[_Encoded]:
        """Encodes in order, and on a CPU beside the loop, since neither fills the cores alone."""
        encoded = (self._encode(group, shape) for group in groups)
        if len(groups) == 1 or not self._shapes.on_cpu or self._on_several_devices:
            return encoded
        return prefetched(map(jax.block_until_ready, encoded), shape.rows // 2)

    def _encode(self, group: Sequence[Request], shape: Shape) -> _Encoded:
        length = self._shapes.encoder_length(max(len(request.inputs) for request in group))
        inputs = padded([request.inputs for request in group], shape.group, length)
        return _Encoded(
            inputs, programs.encode(self._sharding, self._network, self._params, inputs)
        )

    def _start(self, group: Sequence[Request], encoded: _Encoded, shape: Shape) -> Rows:
        length = encoded.inputs.shape[1]
        # The phrases take the place of the input's start, which is its prompt and seldom quoted.
        quoted = padded([[*r.inputs, *r.phrases][-length:] for r in group], shape.group, length)
        hints = padded(
            [request.hint[: shape.target] for request in group], shape.group, shape.target
        )
        rules = None
        if self._spelling:
            outlines = [_outline(r) if r.inputs[0] != PAD_ID else None for r in group]
            outlines += [None] * (shape.group - len(group))
            tables = [_rules(outline, self._capacity) for outline in outlines]
            rules = jax.tree.map(lambda *rows: np.stack(rows), *tables)
        source = bucket(length, shape.sources, shape.sources[-1])
        return programs.start_rows(
            self._sharding, source, shape.width, encoded.memory, quoted, hints, rules
        )

    def _admit(self, pool: Pool | None, shape: Shape, places: list[int], rows: Rows) -> Pool:
        source = rows.inputs.shape[1]
        if pool is None:
            pool = programs.empty_pool(self._sharding, self._network, shape.rows, rows)
        elif source > pool.rows.inputs.shape[1]:
            pool = pool._replace(rows=programs.widen(self._sharding, source, pool.rows))
        return programs.insert(self._sharding, pool, np.array(places, np.int32), rows)

    @functools.cached_property
    def _for_few_tokens(self) -> Params:
        return kernels.for_few_tokens(self._params) if self._shapes.on_cpu else self._params

    def _advance(self, pool: Pool | None, until_done: int) -> tuple[Pool, Progress]:
        assert pool is not None
        params = (
            self._for_few_tokens
            if self._shapes.has_few_rows(len(pool.rows.inputs))
            else self._params
        )
        pool, report = programs.advance(
            self._sharding, self._network, params, pool, self._spelling, until_done
        )
        return pool, self._fetch(report)

    def _beams(self, group: Sequence[Request], shape: Shape) -> Progress:
        beams = self._shapes.search.num_decodes
        rows = self._start(group, self._encode(group, shape), shape)
        return self._fetch(
            programs.beam_search(
                self._sharding, self._network, beams, self._params, rows, self._spelling
            )
        )

    def _fetch(self, report: tuple[Progress, jax.Array]) -> Progress:
        progress, passes = jax.device_get(report)
        self.passes += int(passes)
        return progress


def _output(progress: Progress, row: int) -> Output:
    written = slice(1, 1 + progress.lengths[row])
    return Output(progress.tokens[row, written].tolist(), progress.log_probs[row, written].tolist())


_Outline = tuple[PromptFormat, tuple[int, ...], int]


def _outline(request: Request) -> _Outline:
    """Gives all that constraints depend on: the format, and how many options and intents."""
    legend = request.legend
    assert legend is not None, "Constraints need each request's legend."
    options = tuple(len(legend.options.get(slot, ())) for slot in legend.slots)
    return get_format(request.format), options, len(legend.intents)


@functools.lru_cache(maxsize=1024)
def _automaton(prompts: PromptFormat, options: tuple[int, ...], intents: int) -> Automaton:
    return target_automaton(prompts, options, intents)


@functools.lru_cache(maxsize=256)
def _rules(outline: _Outline | None, capacity: constraints.Capacity) -> constraints.Rules:
    return constraints.rules_of(_automaton(*outline) if outline else None, capacity)
