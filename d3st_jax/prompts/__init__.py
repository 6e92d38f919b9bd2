"""Prompt formats, their parsers, and the knowledge-seeking turns (KSTs) they draw on."""
