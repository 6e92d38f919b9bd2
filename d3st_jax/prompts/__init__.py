"""Prompt formats, their parsers, and the knowledge-seeking turns (KSTs) they draw on."""

from d3st_jax.dialogue.records import State
from d3st_jax.prompts import grounded, sdt, t5dst, trade  # noqa: F401 (they register formats)
from d3st_jax.prompts.d3st import D3stFormat
from d3st_jax.prompts.format import (
    Legend,
    Parsed,
    Prompt,
    PromptFormat,
    format_names,
    get_format,
    register_format,
)

__all__ = [
    "D3stFormat",
    "Legend",
    "Parsed",
    "Prompt",
    "PromptFormat",
    "State",
    "format_names",
    "get_format",
    "register_format",
]
