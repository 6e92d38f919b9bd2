"""`d3st train`."""

import argparse
import signal

from d3st_jax.cli import launch

add_arguments = launch.add_arguments


def run(args: argparse.Namespace) -> int:
    """Trains, and prints the best checkpoint's folder."""
    experiment = launch.read_experiment(args)
    ending, card = launch.start(args).train(experiment)
    best = experiment.path("MODEL_DIR") / f"checkpoint_{card.best_step}"
    if ending == "terminated":
        print(f"Terminated, and saved at step {card.step}. Run the same command to resume.")
        return 128 + signal.SIGTERM
    print(f"Training {ending} at step {card.step}. The best checkpoint is {best}.")
    return 0
