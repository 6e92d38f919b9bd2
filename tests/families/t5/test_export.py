"""`d3st export`, read back by us and by transformers."""

import json
import os
import shutil
import subprocess

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax import serialization, traverse_util

from d3st_jax.data.examples import training_examples
from d3st_jax.data.task_table import Task
from d3st_jax.data.vocabulary import EOS_ID
from d3st_jax.families.t5 import export
from d3st_jax.families.t5.store import open_model, open_vocabulary
from d3st_jax.training.t5x_format import flatten

TRANSFORMERS = """
import json, sys, transformers
folder, decode, texts = json.load(sys.stdin)
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
result = {"ids": tokenizer(texts).input_ids}
result["texts"] = tokenizer.batch_decode(result["ids"], skip_special_tokens=True)
if decode:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    outputs = model.generate(**tokenizer(texts, padding=True, return_tensors="pt"))
    result["predictions"] = tokenizer.batch_decode(outputs, skip_special_tokens=True)
print(json.dumps(result))
"""


@pytest.fixture
def transformers():
    if not (python := os.environ.get("D3ST_TEST_PEER_PYTHON")):
        pytest.skip("needs transformers: set D3ST_TEST_PEER_PYTHON to a Python that has it")

    def run(folder, texts, decode=False):
        request = json.dumps([str(folder), decode, texts]).encode()
        return json.loads(subprocess.check_output([python, "-c", TRANSFORMERS], input=request))

    return run


def weights(name):
    return {key: np.asarray(array) for key, array in flatten(open_model(name).load()).items()}


@pytest.mark.parametrize(("to", "inside"), [("t5x", "checkpoint_200"), ("huggingface", "")])
def test_an_export_is_the_same_model(d3st, tiny_run, tmp_path, to, inside):
    out = tmp_path / "out"
    assert d3st("export", tiny_run, "--to", to, "--out", out)[:2] == (0, f"{out / inside}\n")
    np.testing.assert_equal(weights(out), weights(tiny_run))
    original, exported = open_model(tiny_run), open_model(out)
    assert exported.card == original.card
    assert exported.vocabulary.proto == original.vocabulary.proto


def test_a_folder_in_use_is_left_alone(d3st, tiny_run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    status, _, err = d3st("export", tiny_run, "--to", "t5x", "--out", tmp_path)
    assert status == 2
    assert "already exists" in err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_damaged_model_leaves_no_export(d3st, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    shutil.rmtree(run / "checkpoint_200" / "state" / "ocdbt.process_0")
    status, _, err = d3st("export", run, "--to", "huggingface", "--out", tmp_path / "out")
    assert status == 2
    assert "damaged" in err
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_checkpoint_without_a_vocabulary_can_be_given_one(d3st, tiny_run, tmp_path):
    shutil.copytree(tiny_run / "checkpoint_200" / "state", tmp_path / "checkpoint_9" / "state")
    command = ["export", tmp_path / "checkpoint_9", "--to", "t5x", "--out", tmp_path / "out"]
    assert d3st(*command)[0] == 2
    assert d3st(*command, "--vocabulary", tiny_run / "checkpoint_200")[0] == 0
    np.testing.assert_equal(weights(tmp_path / "out"), weights(tiny_run))


def test_bfloat16_safetensors_are_read(tiny_run, tmp_path):
    path = export.to_huggingface(open_model(tiny_run), tmp_path / "out") / "model.safetensors"
    arrays = {k: v.astype(jnp.bfloat16) for k, v in safetensors.numpy.load_file(path).items()}
    safetensors.numpy.save_file(arrays, path)
    rounded = {k: v.astype(jnp.bfloat16).astype(np.float32) for k, v in weights(tiny_run).items()}
    np.testing.assert_equal(weights(tmp_path / "out"), rounded)


def test_weights_in_the_layout_of_transformers_flax_models_are_read(tiny_run, tmp_path):
    path = export.to_huggingface(open_model(tiny_run), tmp_path / "out") / "model.safetensors"
    tree = {}
    for name, array in safetensors.numpy.load_file(path).items():
        module = tuple(name.split(".")[:-1])
        if module[-1] in ("shared", "relative_attention_bias"):
            tree[*module, "embedding"] = array
        else:
            tree[*module, "kernel" if array.ndim == 2 else "weight"] = array.T
    path.unlink()
    packed = serialization.to_bytes(traverse_util.unflatten_dict(tree))
    path.with_name("flax_model.msgpack").write_bytes(packed)
    np.testing.assert_equal(weights(tmp_path / "out"), weights(tiny_run))


def test_transformers_predicts_the_same_strings_from_several_files(
    transformers, d3st, tiny_flags, tiny_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(export, "_MOST_BYTES_IN_A_FILE", 200_000)
    out = export.to_huggingface(open_model(tiny_run), tmp_path / "out")
    assert len(list(out.glob("*.safetensors"))) > 1
    flags = [f"--gin.CHECKPOINT_PATH={out}", f"--gin.INFER_OUTPUT_DIR={tmp_path}"]
    flags += ["--gin.TASK_FEATURE_LENGTHS={'inputs': 512, 'targets': 48}"]
    assert d3st("infer", *tiny_flags, *flags)[0] == 0
    rows = [json.loads(line) for line in (tmp_path / "predictions.jsonl").read_text().splitlines()]
    theirs = transformers(out, [row["inputs"] for row in rows], decode=True)
    assert theirs["predictions"] == [row["prediction"] for row in rows]
    assert len(set(theirs["predictions"])) > 3


def test_transformers_gives_our_token_ids(transformers, flan_t5_small, tiny_sgd, tmp_path):
    vocabulary = open_vocabulary(flan_t5_small)
    export._write_tokenizer(tmp_path, vocabulary, export.Lengths())
    task = Task(name="tiny", corpus="sgd", data_dir=str(tiny_sgd), prompts="kst_random")
    plain = [text for e in training_examples(task) for text in (e.inputs, e.targets)]
    odd = ["  two  spaces\tand a tab ", "Győri ñ {x} ﬁne ①", "a[user] [user]b [user]", "it 's ."]
    theirs = transformers(tmp_path, plain + odd)
    assert theirs["ids"] == [[*vocabulary.encode(text), EOS_ID] for text in plain + odd]
    assert theirs["texts"][: len(plain)] == [vocabulary.decode(vocabulary.encode(t)) for t in plain]
