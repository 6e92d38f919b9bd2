"""T5 in Flax, and reading and writing its weights."""
