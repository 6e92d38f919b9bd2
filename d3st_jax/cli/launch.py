"""What `train`, `infer` and `eval` share: their flags, and starting an engine."""

import argparse
from typing import Any

from d3st_jax.engines.seqio import route as seqio_route
from d3st_jax.errors import InputError
from d3st_jax.experiments.experiment import ENGINES, Experiment
from d3st_jax.experiments.gin_files import add_gin_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags for gin, the engine, SeqIO and several hosts."""
    add_gin_arguments(parser)
    parser.add_argument("--engine", choices=ENGINES, default="builtin", help="default: builtin")
    seqio = parser.add_argument_group("SeqIO")
    seqio.add_argument(
        "--seqio_additional_cache_dirs",
        type=lambda text: [folder for folder in text.split(",") if folder],
        default=[],
        metavar="DIR,...",
        help="trains from what seqio_cache_tasks wrote there",
    )
    seqio.add_argument(
        "--tfds_data_dir",
        metavar="DIR",
        help="trains from the corpus's TFDS dataset there, which is built if it is missing",
    )
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument(
        "--multiprocess_gpu",
        action="store_true",
        help="joins the other processes; under Slurm or on a TPU slice no more is needed",
    )
    hosts.add_argument("--coordinator_address", metavar="HOST:PORT", help="where process 0 listens")
    hosts.add_argument("--process_count", type=int, metavar="N")
    hosts.add_argument("--process_index", type=int, metavar="I")
    hosts.add_argument(
        "--initialization_timeout",
        type=int,
        default=300,
        metavar="SECONDS",
        help="how long to wait for the other processes (default: 300)",
    )


def read_experiment(args: argparse.Namespace) -> Experiment:
    """Reads the experiment that the flags name."""
    # T5X reads caches by default, so its users name the folder and no more.
    implied = ["USE_CACHED_TASKS = True"] if args.seqio_additional_cache_dirs else []
    seqio_route.set_folders(args.seqio_additional_cache_dirs, args.tfds_data_dir)
    bindings = [*implied, *args.gin_bindings]
    return Experiment.read(args.gin_file, bindings, args.gin_search_paths, args.engine)


def start(args: argparse.Namespace) -> Any:
    """Starts JAX, and returns the engine's module, which has `train`, `infer` and `evaluate`."""
    import jax

    from d3st_jax.training.runtime import tune_process

    tune_process()
    if args.multiprocess_gpu or args.coordinator_address:
        jax.distributed.initialize(
            args.coordinator_address,
            args.process_count,
            args.process_index,
            initialization_timeout=args.initialization_timeout,
        )
    elif args.process_count is not None or args.process_index is not None:
        raise InputError("--process_count and --process_index need --coordinator_address. Add it.")
    if args.engine == "t5x":
        from d3st_jax.engines.t5x import engine as t5x_engine

        t5x_engine.check_installed()
        return t5x_engine
    from d3st_jax.engines.builtin import engine as builtin_engine

    return builtin_engine
