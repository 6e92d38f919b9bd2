"""Devices that are not there, and the compilers that make programs for them all the same."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.experimental import topologies
from jaxlib import xla_client

from d3st_jax.errors import InputError
from d3st_jax.training.runtime import GPU_COMPILER_OPTIONS

# An H100 SXM's published dimensions, as XLA's GpuTargetConfigProto.
_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 12 minor: 9 }
dnn_version_info { major: 9 minor: 8 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 85000000000  memory_bandwidth: 3350000000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""
_GPUS_ON_A_HOST = 8


@dataclasses.dataclass(frozen=True)
class Compiler:
    """Makes any number of devices, and compiles for them programs that are never run."""

    devices: Callable[[int], Sequence[Any]]
    options: Mapping[str, Any]

    def compile(self, program: jax.stages.Lowered) -> jax.stages.Compiled:
        """Compiles with its own options."""
        return program.compile(dict(self.options))


def _cpus(count: int) -> Sequence[Any]:
    # A client of their own, since JAX's has a number of devices that is fixed once it has started.
    client: Any = xla_client.make_cpu_client(num_devices=count)
    return client.devices()


def _h100s(count: int) -> Sequence[Any]:
    on_host = min(count, _GPUS_ON_A_HOST)
    if count % on_host:
        raise InputError(f"H100s come {on_host} to a host, so make --devices a multiple of that.")
    layout = {"target_config": _H100, "topology": f"{count // on_host}x1x{on_host}"}
    try:
        return topologies.get_topology_desc("h100", "cuda", **layout).devices
    except NotImplementedError:
        raise InputError(
            "--compiler=h100 needs JAX's CUDA plugin, though no GPU. Install it with "
            "`scripts/setup cuda`, or leave the flag out."
        ) from None


COMPILERS = {
    "cpu": Compiler(
        _cpus,
        {
            # Only the plan of buffers is read, so the machine code may be slow.
            "xla_backend_optimization_level": 0,
            # As on an accelerator, work is ordered to save memory, and gradients are summed one by
            # one. Left to itself, the CPU's compiler would hold them all whole to sum them at once.
            "xla_cpu_enable_concurrency_optimized_scheduler": False,
            # It would also drop the barriers of REMATERIALIZE, and recompute all layers at once.
            "xla_disable_hlo_passes": "cpu-all-reduce-combiner,cse_barrier_expander",
        },
    ),
    # Choosing among kernels would need a device to time them on.
    "h100": Compiler(_h100s, GPU_COMPILER_OPTIONS),
}
