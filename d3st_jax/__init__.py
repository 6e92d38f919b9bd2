"""Description-driven dialogue state tracking in JAX."""

__version__ = "0.1.0"
