#!/usr/bin/env python3
"""Times T5's training step at one shape, on random weights and tokens, and its compiling.

Give it a model's size and any hardware settings, as `d3st train` takes them.
"""

import argparse
import sys
import time

import jax

from d3st_jax.cli import flags
from d3st_jax.cli.main import _as_bindings
from d3st_jax.data.tokens import Lengths
from d3st_jax.diagnostics import checks
from d3st_jax.experiments.experiment import Experiment
from d3st_jax.families.t5.trainer import Objective, T5Trainer, optimizer_for
from d3st_jax.families.t5.wiring import given_size
from d3st_jax.training.mesh import Hardware

_WARM_UP_STEPS, _TIMED_STEPS = 3, 10


def main() -> None:
    """Prints the times, and the step's working memory."""
    parser = argparse.ArgumentParser(description=__doc__)
    flags.add_gin(parser)
    parser.add_argument("--inputs", type=int, default=384, help="tokens in a row's input")
    parser.add_argument("--targets", type=int, default=64, help="tokens in a row's target")
    args = parser.parse_args(_as_bindings(sys.argv[1:]))
    settings = Experiment.read(args.gin_file, args.gin_bindings, args.gin_search_paths)
    config = given_size(settings) or parser.error("give a size, such as gin/models/base.gin")
    hardware, objective = settings.build(Hardware), settings.build(Objective)
    trainer = T5Trainer(config, objective, optimizer_for(settings), hardware, hardware.mesh())
    lengths = Lengths(inputs=args.inputs, targets=args.targets)
    arrays = trainer.place(checks._batch(settings["BATCH_SIZE"], lengths))
    lowered = trainer.lower(*arrays)
    start = time.perf_counter()
    program = lowered.compile()
    print(f"Compiling took {time.perf_counter() - start:.0f} s.")
    state = trainer.start(jax.device_put(checks._random_weights(config), trainer.shardings.params))
    for count in (_WARM_UP_STEPS, _TIMED_STEPS):
        start = time.perf_counter()
        for _ in range(count):
            state, _ = program(state, arrays)
        jax.block_until_ready(state)
    milliseconds = 1000 * (time.perf_counter() - start) / _TIMED_STEPS
    gigabytes = program.memory_analysis().temp_size_in_bytes / 1e9
    print(f"A step takes {milliseconds:.1f} ms, and {gigabytes:.1f} GB of working memory.")


if __name__ == "__main__":
    main()
