"""`d3st eval`."""

import argparse
from pathlib import Path

from d3st_jax.cli import flags
from d3st_jax.engines.workflow import evaluate

add_arguments = flags.add_engine


def run(args: argparse.Namespace) -> None:
    """Decodes a split under each schema variant, and prints the scores."""
    result = evaluate(flags.start(args, decoding=True))
    print(result if isinstance(result, Path) else result.text())
