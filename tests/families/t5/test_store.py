import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from d3st_jax.errors import InputError
from d3st_jax.families.t5.huggingface import huggingface_names
from d3st_jax.families.t5.store import open_model
from d3st_jax.families.t5.weights import EMBEDDING, OUTPUT_HEAD
from d3st_jax.training.t5x_format import flatten


@pytest.fixture
def copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run / "checkpoint_200", tmp_path / "model")


@pytest.fixture
def hub_folder(tiny_run, tiny_vocabulary, tmp_path):
    """The tiny model in two Hugging Face shards, with no spare rows and no markers."""
    params = flatten(open_model(tiny_run).load())
    params |= {EMBEDDING: params[EMBEDDING][:200].T, OUTPUT_HEAD: params[OUTPUT_HEAD][:, :200]}
    arrays = [
        (theirs, np.array(params[ours]).T.copy())
        for ours, theirs in huggingface_names(1, 1).items()
    ]
    for shard in (0, 1):
        safetensors.numpy.save_file(dict(arrays[shard::2]), tmp_path / f"model-{shard}.safetensors")
    homes = {name: f"model-{i % 2}.safetensors" for i, (name, _) in enumerate(arrays)}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    (tmp_path / "config.json").write_text('{"num_layers": 1, "feed_forward_proj": "gated-gelu"}')
    shutil.copy(tiny_vocabulary, tmp_path)
    return tmp_path


def test_a_checkpoint_is_self_contained(tiny_run, copy):
    shutil.rmtree(copy / "optimizer")
    model, original = open_model(copy), open_model(tiny_run)
    assert (model.card.prompts, model.card.lengths.inputs, model.card.step) == ("d3st", 128, 200)
    assert model.vocabulary.proto == original.vocabulary.proto
    np.testing.assert_equal(
        flatten(model.load()), {k: np.array(v) for k, v in flatten(original.load()).items()}
    )


def test_a_later_version_is_refused(copy):
    (copy / "d3st.json").write_text(json.dumps({"model_version": 99}))
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        open_model(copy)


def test_lost_weights_are_named(copy):
    for data in copy.glob("state/**/d/*"):
        data.write_bytes(data.read_bytes()[:40])
    with pytest.raises(InputError, match="model is damaged"):
        open_model(copy).load()


def test_an_embedding_without_room_for_the_markers_grows(hub_folder, tiny_run):
    model = open_model(hub_folder)
    assert model.config == open_model(tiny_run).config
    grown, original = (flatten(m.load())[EMBEDDING] for m in (model, open_model(tiny_run)))
    np.testing.assert_array_equal(grown[:200], original[:200])
    assert np.isfinite(grown).all()


def test_a_pickle_is_never_opened(hub_folder):
    for path in hub_folder.glob("*.safetensors*"):
        path.rename(hub_folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickles"):
        open_model(hub_folder)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", '{"feed_forward_proj": "relu"}', "does not describe T5 v1.1"),
        ("model-0.safetensors", "cut off", "model-0.safetensors is damaged"),
        ("model-1.safetensors", None, "model-1.safetensors is missing"),
        ("spiece.model", None, "VOCABULARY_PATH"),
        ("config.json", None, "holds no model"),
    ],
)
def test_a_bad_folder_is_explained(hub_folder, name, content, message):
    (hub_folder / name).write_text(content) if content else (hub_folder / name).unlink()
    with pytest.raises(InputError, match=message):
        open_model(hub_folder)
