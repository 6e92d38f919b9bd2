"""Greedy and beam search over T5, with drafts and constraints."""
