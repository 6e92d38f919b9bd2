"""Reads and writes weights as T5X lays them out in a `checkpoint_N` folder."""

from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import tensorstore
from etils import epath

from d3st_jax.errors import InputError
from d3st_jax.models.t5 import Params
from d3st_jax.models.weights import StoredWeights, flatten


def is_checkpoint(folder: Path) -> bool:
    """Says whether a folder holds weights in a layout of T5X's."""
    return (folder / "state").is_dir()


def write_weights(folder: Path, params: Params, step: int) -> None:
    """Writes the Orbax tree that T5X restores. Every process must call it."""
    tree = {"target": params, "state": {"step": np.asarray(step, np.int32)}}
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
        checkpointer.save(folder.resolve() / "state", tree)


def read_weights(folder: Path) -> StoredWeights:
    """Opens a checkpoint's weights, leaving any optimiser state on the disk."""
    path = folder.resolve() / "state"
    handler = ocp.PyTreeCheckpointHandler()
    damaged = f"{folder} is damaged or incomplete. Copy it again, or use another checkpoint."
    try:
        stored = flatten(handler.metadata(epath.Path(path))["target"])
    except (OSError, ValueError, KeyError):
        raise InputError(damaged) from None

    def read(name: str) -> np.ndarray:
        store = {
            "driver": "ocdbt",
            "base": f"file://{path}",
            "path": "target." + name.replace("/", "."),
        }
        try:
            return tensorstore.open({"driver": "zarr", "kvstore": store}).result().read().result()
        except ValueError:
            raise InputError(damaged) from None

    shapes = {name: tuple(array.shape) for name, array in stored.items()}
    return StoredWeights(origin=str(folder), shapes=shapes, read=read)
