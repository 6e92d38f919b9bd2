"""Lays a network's kernels out for search, which reads all of the decoder's in every pass."""

from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from d3st_jax.families.protocol import Params
from d3st_jax.families.t5.layers import BLOCKS, cast_kernels
from d3st_jax.families.t5.network import T5, Cache, Memory

_BLOCK_WIDTH = 64
# A product of hundreds of blocks, as the output head's would be, is slower than a plain one.
_MOST_BLOCKS = 48


def cast(params: Params, network: T5) -> Params:
    """Casts what each pass would otherwise cast."""
    return cast_kernels(params, network.dtype)


def for_few_tokens(params: Params) -> Params:
    """Adds a copy of the decoder's kernels in blocks of columns, for `run_decoder` alone.

    With a dozen tokens or so, XLA on a CPU spends most of a product gathering such blocks.
    """
    widths = range(_BLOCK_WIDTH, (_MOST_BLOCKS + 1) * _BLOCK_WIDTH, _BLOCK_WIDTH)
    blocks = {
        path: array.reshape(len(array), -1, _BLOCK_WIDTH).swapaxes(0, 1)
        for path, array in flatten_dict({"decoder": params["decoder"]}).items()
        if path[-1] == "kernel" and path[1].startswith("layers_") and array.shape[1] in widths
    }
    return params | {BLOCKS: unflatten_dict(blocks)}


def run_decoder(
    network: T5, params: Params, tokens: jax.Array, memory: Memory, cache: Cache, starts: jax.Array
) -> tuple[jax.Array, Cache]:
    """Applies `T5.decode`."""
    variables = {"params": params, BLOCKS: params.get(BLOCKS, {})}
    result: Any = network.apply(variables, tokens, memory, cache, starts, method=T5.decode)
    return result
