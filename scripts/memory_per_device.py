#!/usr/bin/env python3
"""Prints the table in docs/scaling.md, from shapes and shardings alone."""

import math
from typing import Any

import jax
from jax.sharding import AbstractMesh

from d3st_jax.experiments.experiment import Experiment
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.trainer import Objective, T5Trainer
from d3st_jax.training.mesh import Hardware
from d3st_jax.training.optimizer import Adafactor

DEVICES = {"one_gpu": 1, "eight_gpus": 8, "tpu_slice": 64}


def bytes_on_one_device(tree: Any) -> int:
    """Sums one shard of each array."""
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)


def main() -> None:
    """Counts parameters, a gradient of their size, and Adafactor's state."""
    print("| Size | Parameters |", " | ".join(f"`{name}.gin`" for name in DEVICES), "|")
    print("|---" * (2 + len(DEVICES)) + "|")
    for size in ("small", "base", "large", "xl", "xxl"):
        cells = []
        for name, devices in DEVICES.items():
            experiment = Experiment.read([f"gin/models/{size}.gin", f"gin/hardware/{name}.gin"])
            config, hardware = (
                T5Config(**experiment.macros["MODEL_SIZE"]),
                experiment.build(Hardware),
            )
            shape = (devices // hardware.num_partitions, hardware.num_partitions)
            mesh = AbstractMesh(shape, ("data", "model"))
            state = T5Trainer(config, Objective(), Adafactor(), hardware, mesh).abstract_state
            cells.append(f"{bytes_on_one_device((state, state.params)) / 1e9:.2f} GB")
        count = sum(x.size for x in jax.tree.leaves(state.params))
        print(f"| {size} | {count / 1e6:,.0f} M | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
