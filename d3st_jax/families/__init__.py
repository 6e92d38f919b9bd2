"""The kinds of tracker. Each is one folder behind `Family`, and loads JAX only when it is used."""

from d3st_jax.families import pointer, t5, trade  # noqa: F401 (they register themselves)
from d3st_jax.families.macros import Macro, Settings
from d3st_jax.families.protocol import Answer, Ask, Family, Follower, Predictor, Training
from d3st_jax.families.registry import get_family, register_family

__all__ = [
    "Answer",
    "Ask",
    "Family",
    "Follower",
    "Macro",
    "Predictor",
    "Settings",
    "Training",
    "get_family",
    "register_family",
]
