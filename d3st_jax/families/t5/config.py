"""The size of a T5 v1.1 network."""

import dataclasses

from d3st_jax.errors import check_at_least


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
