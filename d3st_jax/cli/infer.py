"""`d3st infer`."""

import argparse

from d3st_jax.cli import flags
from d3st_jax.engines.workflow import infer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_engine(parser)
    parser.add_argument(
        "--shard_id",
        type=int,
        metavar="I",
        help="which of --gin.infer.num_shards parts to decode (T5X only)",
    )


def run(args: argparse.Namespace) -> None:
    """Decodes a split, and prints where the predictions are."""
    print(*infer(flags.start(args, decoding=True), shard_id=args.shard_id), sep="\n")
