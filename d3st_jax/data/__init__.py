"""The table of tasks, and the way from their examples to batches of tokens."""
