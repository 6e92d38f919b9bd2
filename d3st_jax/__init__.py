"""Description-driven dialogue state tracking in JAX."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from d3st_jax.errors import InputError
    from d3st_jax.families.states import ServiceState
    from d3st_jax.tracking.tracker import Conversation, Tracker

__version__ = "0.1.0"
__all__ = ["Conversation", "InputError", "ServiceState", "Tracker"]

# Imported when first used, since the tracker loads JAX and most commands do not need it.
_HOMES = {
    "Conversation": "d3st_jax.tracking.tracker",
    "InputError": "d3st_jax.errors",
    "ServiceState": "d3st_jax.families.states",
    "Tracker": "d3st_jax.tracking.tracker",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
