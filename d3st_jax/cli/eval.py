"""`d3st eval`."""

import argparse
from pathlib import Path

from d3st_jax.cli import launch

add_arguments = launch.add_arguments


def run(args: argparse.Namespace) -> None:
    """Decodes a split under each schema variant, and prints the scores."""
    experiment = launch.read_experiment(args)
    result = launch.start(args).evaluate(experiment)
    print(result if isinstance(result, Path) else result.text())
