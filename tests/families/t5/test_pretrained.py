"""flan-t5-small here against flan-t5-small in transformers."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from d3st_jax.data.batches import padded
from d3st_jax.data.examples import decoding_examples
from d3st_jax.data.task_table import Task
from d3st_jax.data.tokens import Lengths
from d3st_jax.families.t5 import huggingface
from d3st_jax.families.t5.network import T5
from d3st_jax.families.t5.search.decoder import Decoder
from d3st_jax.families.t5.search.records import Request
from d3st_jax.families.t5.store import open_model
from d3st_jax.families.t5.weights import EMBEDDING, OUTPUT_HEAD
from tests.plain import logits_of

HERE = Path(__file__).parent
LIMIT, STRIDE = 12, 4001  # As in run_transformers.py.


@pytest.fixture(scope="module")
def stored(flan_t5_small):
    """The weights as published, without rows for the markers."""
    return huggingface.read_weights(huggingface.download(flan_t5_small))


def check_against(results, stored):
    config = stored.config()
    network, params = T5(config), stored.load(config)
    length = max(len(result["inputs"]) for result in results)
    for result in results[:8]:
        inputs, outputs = (
            padded([result["inputs"]], 1, length),
            padded([result["outputs"]], 1, LIMIT),
        )
        logits = logits_of(network, params, inputs, outputs)[
            0, : len(result["outputs"]), :32100:STRIDE
        ]
        np.testing.assert_allclose(logits, result["logits"], atol=1e-3, rtol=0)
    decoder = Decoder(network, params, Lengths(inputs=length, targets=LIMIT))
    outputs = decoder.decode([Request(result["inputs"]) for result in results])
    assert [output.tokens for output in outputs] == [result["outputs"] for result in results]


def test_logits_and_greedy_outputs_match_those_recorded_from_transformers(stored):
    check_against(
        json.loads((HERE.parents[1] / "fixtures" / "transformers.json").read_text()), stored
    )


def test_fifty_real_prompts_match_transformers(stored, flan_t5_small, real_sgd, tmp_path):
    if not (python := os.environ.get("D3ST_TEST_PEER_PYTHON")):
        pytest.skip("needs transformers: set D3ST_TEST_PEER_PYTHON to a Python that has it")
    task = Task(name="t", corpus="sgd", data_dir=str(real_sgd))
    vocabulary = open_model(flan_t5_small).vocabulary
    examples = decoding_examples(task, "test", limit=50, whole_dialogues=False)
    inputs, outputs = tmp_path / "inputs.json", tmp_path / "outputs.json"
    inputs.write_text(json.dumps([[*vocabulary.encode(e.inputs), 1] for e in examples]))
    subprocess.run([python, HERE / "run_transformers.py", inputs, outputs], check=True)
    check_against(json.loads(outputs.read_text()), stored)


def test_markers_get_usable_rows_and_no_other_row_changes(stored, flan_t5_small):
    weights = open_model(flan_t5_small).weights
    markers = np.arange(32100, 32105)
    for old, new in (
        (stored.read(EMBEDDING), weights.read(EMBEDDING)),
        (stored.read(OUTPUT_HEAD).T, weights.read(OUTPUT_HEAD).T),
    ):
        np.testing.assert_array_equal(np.delete(old, markers, 0), np.delete(new, markers, 0))
        norms = np.linalg.norm(new[markers], axis=1)
        assert all(0.5 < norm / np.median(np.linalg.norm(old, axis=1)) < 2 for norm in norms)
        unit = new[markers] / norms[:, None]
        assert (unit @ unit.T - np.eye(5)).max() < 0.9
