"""Reads and writes weights as T5X lays them out in a `checkpoint_N` folder."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import tensorstore
from etils import epath
from flax import serialization, traverse_util

from d3st_jax.errors import InputError
from d3st_jax.families.protocol import Params
from d3st_jax.files import plain_path
from d3st_jax.training.checksums import check_checksums
from d3st_jax.training.saving import save_tree

_ORBAX_FOLDER = "state"
_LEGACY_INDEX = "checkpoint"

# Each parameter's shape, and a function that reads one.
_Opened = tuple[dict[str, tuple[int, ...]], Callable[[str], np.ndarray]]


def flatten(params: Params) -> dict[str, Any]:
    """Names each parameter by its path, such as `encoder/layers_0/mlp/wo/kernel`."""
    return traverse_util.flatten_dict(params, sep="/")


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredWeights:
    """A checkpoint's parameters, which are read one at a time.

    Attributes:
        origin: What messages call the checkpoint.
        shapes: Each parameter's shape.
        read: Reads one parameter.
    """

    origin: str
    shapes: Mapping[str, tuple[int, ...]]
    read: Callable[[str], np.ndarray]


def is_checkpoint(folder: Path) -> bool:
    """Says whether a folder holds weights in a layout of T5X's."""
    return (folder / _ORBAX_FOLDER).is_dir() or (folder / _LEGACY_INDEX).is_file()


def write_weights(folder: Path, params: Params, step: int) -> None:
    """Writes the Orbax tree that T5X restores. Every process must call it."""
    tree = {"target": params, "state": {"step": np.asarray(step, np.int32)}}
    save_tree(folder / _ORBAX_FOLDER, ocp.PyTreeCheckpointHandler(), tree)


def read_weights(folder: Path) -> StoredWeights:
    """Opens a checkpoint's weights, leaving any optimiser state on the disk."""
    check_checksums(folder)
    try:
        if (folder / _ORBAX_FOLDER).is_dir():
            shapes, read = _open_orbax(plain_path(folder) / _ORBAX_FOLDER)
        else:
            shapes, read = _open_legacy(plain_path(folder))
    except Exception:  # Orbax and TensorStore raise many kinds, the base class among them.
        raise _damaged(folder, "its index") from None

    def read_checked(name: str) -> np.ndarray:
        try:
            array = read(name)
        except Exception:
            raise _damaged(folder, name) from None
        if np.shape(array) != shapes[name]:
            raise _damaged(folder, name)
        return array

    return StoredWeights(origin=str(folder), shapes=shapes, read=read_checked)


def _damaged(folder: Path, part: str) -> InputError:
    return InputError(
        f"{folder} is damaged, incomplete or not T5X's: {part} cannot be read. "
        "Copy it again, or use another checkpoint."
    )


def _open_orbax(path: Path) -> _Opened:
    # Orbax itself would parse the whole tree's metadata again for each array that it is asked for.
    stored = flatten(ocp.PyTreeCheckpointHandler().metadata(epath.Path(path))["target"])
    is_one_database = (path / "manifest.ocdbt").exists()

    def read(name: str) -> np.ndarray:
        if not is_one_database:
            return _read_array(_files(path / _array_name(name)))
        return _read_array(
            {"driver": "ocdbt", "base": _files(path), "path": f"{_array_name(name)}/"}
        )

    return {name: tuple(array.shape) for name, array in stored.items()}, read


def _open_legacy(folder: Path) -> _Opened:
    """Opens an index in msgpack, which holds an array itself or describes its Zarr folder."""
    index = serialization.msgpack_restore((folder / _LEGACY_INDEX).read_bytes())
    stored = traverse_util.flatten_dict(
        index["optimizer"]["target"], is_leaf=lambda _, node: "kvstore" in node, sep="/"
    )

    def read(name: str) -> np.ndarray:
        if not isinstance(stored[name], dict):
            return stored[name]
        # The index's own address is not followed: it may name the bucket that this was copied from.
        array = _read_array(_files(folder / _array_name(name)))
        # Before Zarr had bfloat16, T5X stored its bits as integers.
        return array.view(jnp.bfloat16) if array.dtype == np.uint16 else array

    shapes = {
        name: tuple(leaf["metadata"]["shape"] if isinstance(leaf, dict) else np.shape(leaf))
        for name, leaf in stored.items()
    }
    return shapes, read


def _array_name(name: str) -> str:
    return "target." + name.replace("/", ".")


def _files(folder: Path) -> dict[str, Any]:
    return {"driver": "file", "path": f"{folder}/"}


def _read_array(store: dict[str, Any]) -> np.ndarray:
    # Unless it is told otherwise, Zarr reads a lost chunk as zeros.
    found = tensorstore.open({"driver": "auto", "kvstore": store}, read=True).result()
    spec = found.spec().to_json() | {"fill_missing_data_reads": False}
    return tensorstore.open(spec, read=True).result().read().result()
