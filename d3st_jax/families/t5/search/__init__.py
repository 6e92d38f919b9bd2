"""Search over a model."""
