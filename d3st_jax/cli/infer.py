"""`d3st infer`."""

import argparse

from d3st_jax.cli import launch

add_arguments = launch.add_arguments


def run(args: argparse.Namespace) -> None:
    """Decodes a split, and prints where the predictions are."""
    experiment = launch.read_experiment(args)
    print(launch.start_builtin(args).infer(experiment))
