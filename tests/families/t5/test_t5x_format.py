"""T5X's checkpoint layouts. Those that real T5X writes are read in tests/engines/test_t5x.py."""

import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
import tensorstore
from flax import serialization

from d3st_jax.errors import InputError
from d3st_jax.training import t5x_format

KERNEL = np.arange(12, dtype=np.float32).reshape(3, 4)
PARAMS = {"encoder": {"kernel": KERNEL}, "scale": np.ones(3, np.float32)}


def write_legacy(folder, stored):
    address = {"driver": "file", "path": str(folder / "target.encoder.kernel")}
    spec = {"driver": "zarr", "kvstore": address, "metadata": {"chunks": [2, 4]}}
    array = tensorstore.open(spec, create=True, shape=stored.shape, dtype=stored.dtype).result()
    array.write(stored).result()
    elsewhere = {"driver": "file", "path": str(folder / "where it was first written")}
    entry = {"driver": "zarr", "kvstore": elsewhere, "metadata": {"shape": [3, 4]}}
    target = {"encoder": {"kernel": entry}, "scale": PARAMS["scale"]}
    index = {"version": 3, "optimizer": {"target": target, "state": {"step": 7}}}
    (folder / "checkpoint").write_bytes(serialization.msgpack_serialize(index))


def assert_holds_params(folder):
    assert t5x_format.is_checkpoint(folder)
    weights = t5x_format.read_weights(folder)
    assert weights.shapes == {"encoder/kernel": (3, 4), "scale": (3,)}
    np.testing.assert_equal(weights.read("encoder/kernel").astype(np.float32), KERNEL)
    np.testing.assert_equal(weights.read("scale"), PARAMS["scale"])


@pytest.mark.parametrize("use_ocdbt", [True, False])
@pytest.mark.parametrize("use_zarr3", [True, False])
def test_each_of_orbaxs_layouts_is_read(tmp_path, use_ocdbt, use_zarr3):
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=use_ocdbt, use_zarr3=use_zarr3)
    ocp.Checkpointer(handler).save(tmp_path / "state", {"target": PARAMS, "state": {"step": 1}})
    assert_holds_params(tmp_path)


def test_a_checkpoint_can_be_moved_to_any_folder(tmp_path):
    t5x_format.write_weights(tmp_path / "plain", PARAMS, 3)
    assert_holds_params((tmp_path / "plain").rename(tmp_path / "100% my run #1"))


@pytest.mark.parametrize("stored", [KERNEL, KERNEL.astype(jnp.bfloat16).view(np.uint16)])
def test_a_legacy_checkpoint_is_read_from_where_it_lies(tmp_path, stored):
    write_legacy(tmp_path, stored)
    assert_holds_params(tmp_path)


def test_a_lost_chunk_is_not_read_as_zeros(tmp_path):
    write_legacy(tmp_path, KERNEL)
    (tmp_path / "target.encoder.kernel" / "1.0").unlink()
    with pytest.raises(InputError, match="encoder/kernel cannot be read"):
        t5x_format.read_weights(tmp_path).read("encoder/kernel")


@pytest.mark.parametrize("index", [b"", b"\x82\xa7version", b'model_checkpoint_path: "a"', b"\x01"])
def test_an_unreadable_index_is_refused(tmp_path, index):
    (tmp_path / "checkpoint").write_bytes(index)
    with pytest.raises(InputError, match="its index cannot be read"):
        t5x_format.read_weights(tmp_path)


def test_an_empty_orbax_folder_is_refused(tmp_path):
    (tmp_path / "state").mkdir()
    with pytest.raises(InputError, match="its index cannot be read"):
        t5x_format.read_weights(tmp_path)
