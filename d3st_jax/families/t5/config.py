"""The size of a T5 v1.1 network, and how it is computed."""

import dataclasses

import jax
import jax.numpy as jnp

from d3st_jax.errors import InputError, check_at_least, check_choice


@dataclasses.dataclass(frozen=True, kw_only=True)
class T5Config:
    """A network's size, under T5X's names. The defaults are T5 v1.1 base."""

    vocab_size: int = 32128
    emb_dim: int = 768
    num_heads: int = 12
    num_encoder_layers: int = 12
    num_decoder_layers: int = 12
    head_dim: int = 64
    mlp_dim: int = 2048

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            check_at_least(name, value, 1)


def compute_dtype(name: str | None = None) -> jnp.dtype:
    """Gives the type of activations: by default bfloat16 on accelerators, float32 on a CPU."""
    if name is None:
        name = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    if name in ("float16", "fp16", "half"):
        raise InputError("T5 v1.1 overflows in float16. Use bfloat16 or float32.")
    check_choice("DTYPE", name, ("bfloat16", "float32"))
    return jnp.dtype(name)
