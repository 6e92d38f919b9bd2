"""`d3st train`."""

import argparse
import signal
from typing import TYPE_CHECKING

from d3st_jax.cli import flags
from d3st_jax.engines.workflow import train

if TYPE_CHECKING:
    from d3st_jax.engines.runs import Run

add_arguments = flags.add_engine


def run(args: argparse.Namespace) -> int:
    """Trains, and prints the best checkpoint's folder."""
    experiment = flags.start(args, decoding=False)
    ended = train(experiment)
    if ended.ending == "terminated":
        return terminated(ended)
    best = experiment.path("MODEL_DIR") / ended.best_checkpoint.name
    print(f"Training {ended.ending} at step {ended.card.step}. The best checkpoint is {best}.")
    if ended.ending == "stopped early":
        print("To train further, add --gin.PATIENCE=None.")
    return 0


def terminated(ended: "Run") -> int:
    """Says how to go on after a SIGTERM, and gives the exit status."""
    print(f"Terminated, and saved at step {ended.card.step}. Run the same command to resume.")
    return 128 + signal.SIGTERM
