"""The built-in engine: a short loop over Flax, Optax and Orbax."""
