"""`d3st infer`."""

import argparse

from d3st_jax.cli import launch
from d3st_jax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    launch.add_arguments(parser)
    parser.add_argument(
        "--shard_id",
        type=int,
        metavar="I",
        help="which of --gin.infer.num_shards parts to decode (T5X only)",
    )


def run(args: argparse.Namespace) -> None:
    """Decodes a split, and prints where the predictions are."""
    experiment = launch.read_experiment(args)
    if args.engine == "t5x":
        print(*launch.start(args).infer(experiment, args.shard_id), sep="\n")
    elif args.shard_id is None:
        print(launch.start(args).infer(experiment))
    else:
        raise InputError(
            "The builtin engine cannot honour --shard_id. Remove it, or use --engine=t5x."
        )
