"""The `(data, model)` mesh, and the one table that decides what is sharded over it."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from d3st_jax.errors import InputError, check_at_least, check_choice
from d3st_jax.training.runtime import multiplies_bfloat16, product_precision

# Each parameter's dimensions, by the end of its name. The names and rules are T5X's.
_DIMENSIONS = {
    r"token_embedder/embedding": ("vocab", "embed"),
    r"logits_dense/kernel": ("embed", "vocab"),
    r"(query|key|value)/kernel": ("embed", "joined_kv"),
    r"out/kernel": ("joined_kv", "embed"),
    r"wi_\d/kernel": ("embed", "mlp"),
    r"wo/kernel": ("mlp", "embed"),
    r"rel_embedding": ("heads", "relpos_buckets"),
}
_RULES = {"vocab": "model", "mlp": "model", "heads": "model", "joined_kv": "model"}
_RULES_SHARDING_PARAMETERS = _RULES | {"embed": "data"}
# Input tokens that a device takes at once unless told otherwise. On a CPU, more is no faster.
_MICROBATCH_TOKENS_ON_CPU = 3072
_MICROBATCH_TOKENS_ON_ACCELERATOR = 16384


def compute_dtype(name: str | None = None) -> jnp.dtype:
    """Gives the type of activations: by default bfloat16 on accelerators, float32 on a CPU."""
    if name is None:
        name = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    if name in ("float16", "fp16", "half"):
        raise InputError("T5 v1.1 overflows in float16. Use bfloat16 or float32.")
    check_choice("DTYPE", name, ("bfloat16", "float32"))
    return jnp.dtype(name)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hardware:
    """How the work is laid on the devices.

    Attributes:
        dtype: The type of activations. None is bfloat16 on accelerators and float32 on a CPU.
        num_partitions: The size of the `model` axis. The remaining devices form the `data` axis.
        shard_parameters: Whether parameters and their gradients are split over `data` as well.
        num_microbatches: Parts that a step's gradient is summed from. None fits them to each
            batch's length.
        rematerialize: Whether the backward pass recomputes each layer, to save memory.
        fused_attention: Whether a GPU uses cuDNN's attention kernel, in bfloat16.
        simulated_memory: If set, the work is cut as for accelerators on which JAX may allocate
            this many bytes, whatever devices it is compiled for.
        round_products: Whether training rounds the inputs of float32 matrix products to bfloat16.
            None does so on a CPU that has instructions for those, AMX or AVX-512 BF16.
    """

    dtype: str | None = None
    num_partitions: int = 1
    shard_parameters: bool = False
    num_microbatches: int | None = None
    rematerialize: bool = False
    fused_attention: bool = False
    simulated_memory: int | None = None
    round_products: bool | None = False

    def __post_init__(self) -> None:
        if self.dtype is not None:
            compute_dtype(self.dtype)
        check_at_least("NUM_PARTITIONS", self.num_partitions, 1)
        check_at_least("NUM_MICROBATCHES", self.num_microbatches, 1)

    def training_precision(self) -> str:
        """Gives the precision of float32 products in a training step."""
        rounds, on_cpu = self.round_products, self._is_for_cpu()
        if rounds or (rounds is None and on_cpu and multiplies_bfloat16()):
            return "bfloat16"
        # What comes out of bfloat16 layers has fewer bits than a GPU's matrix units keep of it.
        is_halved = not on_cpu and compute_dtype(self.dtype) == jnp.bfloat16
        return product_precision("high" if is_halved else "highest")

    def _is_for_cpu(self) -> bool:
        return jax.default_backend() == "cpu" and not self.simulated_memory

    def mesh(self, devices: Sequence[Any] | None = None) -> Mesh:
        """Arranges the devices, by default those of all processes."""
        devices = devices or jax.devices()
        if len(devices) % self.num_partitions:
            raise InputError(
                f"NUM_PARTITIONS is {self.num_partitions}, which does not divide the "
                f"{len(devices)} devices. Choose a divisor."
            )
        shape = (len(devices) // self.num_partitions, self.num_partitions)
        # A TPU slice's sides, such as 8 by 8, need not be those of the mesh.
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
        return Mesh(grid, ("data", "model"))

    def mesh_by_host(self, devices: Sequence[Any] | None = None) -> Mesh:
        """Is `mesh` with each process's devices in one rectangle, which T5X's input needs."""
        mesh = self.mesh(devices)
        ordered = sorted(mesh.devices.flat, key=lambda device: device.process_index)
        local = sum(device.process_index == ordered[0].process_index for device in ordered)
        if local % self.num_partitions and self.num_partitions % local:
            raise InputError(
                f"NUM_PARTITIONS is {self.num_partitions}, and a process has {local} devices. On "
                "T5X, make it a divisor or a multiple of that."
            )
        return Mesh(np.array(ordered).reshape(mesh.devices.shape), mesh.axis_names)

    def shardings(self, mesh: Mesh | AbstractMesh, tree: Any) -> Any:
        """Places parameters, or an optimiser's state for them.

        A dimension that the mesh does not divide stays whole. So do Adafactor's factored moments,
        which are vectors.
        """
        rules = _RULES_SHARDING_PARAMETERS if self.shard_parameters else _RULES

        def place(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> NamedSharding:
            name = jax.tree_util.keystr(path, simple=True, separator="/")
            found = (dims for ending, dims in _DIMENSIONS.items() if re.search(f"{ending}$", name))
            axes = [rules.get(dimension) for dimension in next(found, ())]
            if len(axes) != leaf.ndim:
                return NamedSharding(mesh, PartitionSpec())
            fitting = (
                axis if axis and size % mesh.shape[axis] == 0 else None
                for axis, size in zip(axes, leaf.shape, strict=True)
            )
            return NamedSharding(mesh, PartitionSpec(*fitting))

        return jax.tree.map_with_path(place, tree)

    def microbatches(
        self, mesh: Mesh | AbstractMesh, rows: int, length: int, room: int | None = None
    ) -> tuple[int, int]:
        """Cuts a batch into equal parts that the `data` axis divides: their count and rows.

        Args:
            room: The input tokens that a device takes at once, in place of the usual number.
        """
        shards = mesh.shape["data"]
        per_shard = math.ceil(rows / shards)
        count = self.num_microbatches
        if count is None:
            on_cpu = self._is_for_cpu()
            usual = _MICROBATCH_TOKENS_ON_CPU if on_cpu else _MICROBATCH_TOKENS_ON_ACCELERATOR
            room = room or usual
            divisors = (n for n in range(1, per_shard) if per_shard % n == 0)
            count = next((n for n in divisors if per_shard // n * length <= room), per_shard)
        return count, math.ceil(per_shard / count) * shards


def bytes_on_device(tree: Any) -> int:
    """Sums one device's shard of each array, or of each array's description."""

    def size(x: Any) -> int:
        sharding = getattr(x, "sharding", None)
        return math.prod(sharding.shard_shape(x.shape) if sharding else x.shape) * x.dtype.itemsize

    return sum(map(size, jax.tree.leaves(tree)))


def row_sharding(mesh: Mesh | AbstractMesh) -> NamedSharding:
    """Splits the rows of [B, ...] over the `data` axis."""
    return NamedSharding(mesh, PartitionSpec("data"))


def microbatch_sharding(mesh: Mesh | AbstractMesh) -> NamedSharding:
    """Splits the rows of [microbatches, B, ...] over the `data` axis."""
    return NamedSharding(mesh, PartitionSpec(None, "data"))


def place_microbatches(mesh: Mesh, array: np.ndarray) -> jax.Array:
    """Sends each of this process's devices its own rows of [microbatches, B, L], and no others."""
    return jax.make_array_from_callback(array.shape, microbatch_sharding(mesh), array.__getitem__)
