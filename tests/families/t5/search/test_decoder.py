import contextlib
import dataclasses
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from d3st_jax.data.tokens import Lengths
from d3st_jax.data.vocabulary import EOS_ID
from d3st_jax.families.t5.layers import BLOCKS
from d3st_jax.families.t5.network import T5, param_shapes, random_params
from d3st_jax.families.t5.search import kernels
from d3st_jax.families.t5.search.decoder import Decoder
from d3st_jax.families.t5.search.records import Request, Search
from d3st_jax.training.mesh import Hardware, row_sharding
from tests.plain import log_probs_of, logits_of, plain_greedy

LENGTHS = Lengths(inputs=128, targets=48)


@pytest.fixture(scope="module")
def expected(model, params, requests):
    outputs = plain_greedy(T5(model.config), params, [r.inputs for r in requests], LENGTHS.targets)
    assert len(set(map(tuple, outputs))) > 5, "the tiny model should not say the same every time"
    return outputs


def decoder(model, params, lengths=LENGTHS, **search):
    search = Search(**{"decode_batch_size": 4} | search)
    return Decoder(T5(model.config), params, lengths, search, vocabulary=model.vocabulary)


def tokens(outputs):
    return [output.tokens for output in outputs]


@pytest.mark.parametrize("draft_length", [0, 3])
def test_cached_search_equals_uncached(model, params, requests, expected, draft_length):
    outputs = decoder(model, params, draft_length=draft_length).decode(requests)
    assert tokens(outputs) == expected
    reference = log_probs_of(T5(model.config), params, [r.inputs for r in requests], expected)
    for output, log_probs in zip(outputs, reference, strict=True):
        np.testing.assert_allclose(output.log_probs, log_probs, atol=1e-4)


def test_a_hint_changes_the_passes_but_never_the_output(model, params, requests, expected):
    rng = random.Random(0)
    passes = {}
    for name, hints in {
        "right": expected,
        "spoilt": [[t if rng.random() < 0.7 else rng.randrange(99) for t in e] for e in expected],
        "long": [e[:-1] * 30 for e in expected],
        "none": [[]] * len(expected),
    }.items():
        search = decoder(model, params)
        hinted = [r._replace(hint=h, thread=None) for r, h in zip(requests, hints, strict=True)]
        assert [search.decode([request])[0].tokens for request in hinted] == expected
        passes[name] = search.passes
    assert passes["right"] == sum(-(-len(output) // 8) for output in expected)
    assert passes["right"] < passes["spoilt"] < passes["none"]


def test_phrases_save_passes_and_never_change_the_output(model, params, requests, expected):
    plain, helped = decoder(model, params), decoder(model, params)
    for request, output in zip(requests, expected, strict=True):
        bare = request._replace(hint=(), thread=None, phrases=())
        assert tokens(plain.decode([bare])) == [output]
        assert tokens(helped.decode([bare._replace(phrases=[5] * 999 + output)])) == [output]
    assert helped.passes < 0.7 * plain.passes


def test_long_inputs_join_rows_under_way_and_long_outputs_get_a_second_try(model):
    params = random_params(model.config, jax.random.key(1))
    rng = random.Random(0)
    rows = [[rng.randrange(3, 200) for _ in range(n)] + [EOS_ID] for n in (5, 20, 127, 128, 139)]
    expected = plain_greedy(T5(model.config), params, rows, 140)
    assert max(map(len, expected)) == 140
    search = decoder(model, params, Lengths(inputs=140, targets=140))
    assert tokens(search.decode([Request(row) for row in rows])) == expected


def test_a_lone_input_gives_the_same_from_kernels_in_blocks(model):
    config = dataclasses.replace(model.config, emb_dim=128, mlp_dim=192)
    rng, inputs = np.random.default_rng(0), [[7, 50, 21, EOS_ID]]
    params = jax.tree.map(lambda x: jnp.float32(rng.normal(0, 0.2, x.shape)), param_shapes(config))
    blocks = kernels.for_few_tokens(params)[BLOCKS]["decoder"]["layers_0"]["mlp"]
    assert blocks["wi_0"]["kernel"].shape == (3, 128, 64)
    (output,) = Decoder(T5(config), params, Lengths(inputs=8, targets=6)).decode([Request(*inputs)])
    (reference,) = log_probs_of(T5(config), params, inputs, [output.tokens])
    np.testing.assert_allclose(output.log_probs, reference, atol=1e-4)


@pytest.mark.parametrize("partitions", [1, 2])
def test_several_devices_equal_one(model, requests, expected, partitions):
    hardware = Hardware(num_partitions=partitions)
    mesh = hardware.mesh()
    assert mesh.size == 4
    params = model.load(hardware.shardings(mesh, param_shapes(model.config)))
    search = Decoder(
        T5(model.config), params, LENGTHS, Search(decode_batch_size=4), row_sharding(mesh)
    )
    assert tokens(search.decode(requests)) == expected


def test_bfloat16_mostly_agrees(model, params, requests, expected):
    search = Decoder(
        T5(model.config, jnp.dtype("bfloat16")), params, LENGTHS, Search(decode_batch_size=4)
    )
    same = sum(a == b for a, b in zip(tokens(search.decode(requests)), expected, strict=True))
    assert same >= 0.8 * len(expected)


def plain_beam(model, params, inputs, width):
    """Beam search in Python, one whole forward pass a step."""
    beams = [(0.0, [])]
    rows = np.array([inputs + [0] * (128 - len(inputs))] * width)
    for position in range(LENGTHS.targets):
        targets = np.zeros((width, LENGTHS.targets), np.int32)
        for i, (_, written) in enumerate(beams):
            targets[i, : len(written)] = written
        logits = np.asarray(logits_of(T5(model.config), params, rows, targets))[:, position]
        log_probs = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
        candidates = [beam for beam in beams if EOS_ID in beam[1]] + [
            (score + log_probs[i, token], [*written, token])
            for i, (score, written) in enumerate(beams)
            if EOS_ID not in written
            for token in np.argsort(-log_probs[i])[:width].tolist()
        ]
        beams = sorted(candidates, reverse=True)[:width]
        if EOS_ID in beams[0][1]:
            break
    return beams[0]


def test_beam_search_equals_a_plain_one(model, params, requests, expected):
    outputs = decoder(model, params, num_decodes=3, decode_batch_size=6).decode(requests)
    for request, output in zip(requests, outputs, strict=True):
        score, written = plain_beam(model, params, request.inputs, 3)
        assert output.tokens == written
        assert sum(output.log_probs) == pytest.approx(score, abs=1e-3)
    assert tokens(outputs) != expected, "the beam should matter somewhere"


@contextlib.contextmanager
def compilations():
    seen = []

    def note(event, _, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def test_nothing_compiles_after_the_warm_up(model, requests):
    params = random_params(model.config, jax.random.key(1))
    search = decoder(model, params, Lengths(inputs=400, targets=130), constrained=True)
    with compilations() as seen:
        search.warm_up()
    assert seen
    rng = random.Random(0)
    varied = [r._replace(inputs=(r.inputs * 20)[: rng.choice([9, 70, 300, 400])]) for r in requests]
    with compilations() as seen:
        outputs = search.decode(varied[:9]) + [search.decode([r])[0] for r in varied[9:16]]
    assert not seen
    assert max(len(output.tokens) for output in outputs) > 128


def test_no_requests(model, params):
    assert decoder(model, params).decode([]) == []
