"""`d3st eval`."""

import argparse

from d3st_jax.cli import launch

add_arguments = launch.add_arguments


def run(args: argparse.Namespace) -> None:
    """Decodes a split under each schema variant, and prints the scores."""
    experiment = launch.read_experiment(args)
    print(launch.start_builtin(args).evaluate(experiment).text())
