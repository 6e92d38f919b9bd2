"""The built-in engine: optimiser, step, loop and checkpoints."""
