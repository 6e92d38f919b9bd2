"""What `train`, `infer` and `eval` share: their flags, and starting an engine."""

import argparse
from typing import Any

from d3st_jax.cli.experiment import ENGINES, Experiment
from d3st_jax.cli.gin_files import add_gin_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags for gin, the engine and several hosts."""
    add_gin_arguments(parser)
    parser.add_argument("--engine", choices=ENGINES, default="builtin", help="default: builtin")
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument(
        "--multiprocess_gpu",
        action="store_true",
        help="joins the other processes; under Slurm or on a TPU slice no more is needed",
    )
    hosts.add_argument("--coordinator_address", metavar="HOST:PORT", help="where process 0 listens")
    hosts.add_argument("--process_count", type=int, metavar="N")
    hosts.add_argument("--process_index", type=int, metavar="I")


def read_experiment(args: argparse.Namespace) -> Experiment:
    """Reads the experiment that the flags name."""
    return Experiment.read(args.gin_file, args.gin_bindings, args.gin_search_paths, args.engine)


def start_builtin(args: argparse.Namespace) -> Any:
    """Starts JAX, and returns the built-in engine's module."""
    import jax

    from d3st_jax.models.runtime import tune_process

    tune_process()
    if args.multiprocess_gpu or args.coordinator_address:
        jax.distributed.initialize(args.coordinator_address, args.process_count, args.process_index)
    from d3st_jax.cli import builtin_engine

    return builtin_engine
