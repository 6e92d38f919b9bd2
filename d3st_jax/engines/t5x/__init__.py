"""The T5X engine."""
