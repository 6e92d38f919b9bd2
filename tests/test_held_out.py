"""The held-out conversations' labels fit their schema and their text."""

import runpy
from pathlib import Path

from d3st_jax.dialogue.schemas import read_schema

FOLDER = Path(__file__).parents[1] / "scripts" / "held_out"


def test_every_label_is_an_option_an_intent_or_words_that_were_said():
    services = read_schema(FOLDER / "schema.json")
    conversations = list(runpy.run_path(str(FOLDER / "score.py"))["read_conversations"]())
    assert (len(conversations), len(services)) == (40, 5)
    for lines in conversations:
        said = ""
        for text, labels in lines:
            said += f"{text.lower()}\n"
            for (name, slot), spellings in (labels or {}).items():
                options = {s.name: s.possible_values for s in services[name].slots}
                options["intent"] = [intent.name for intent in services[name].intents]
                allowed = [option.lower() for option in options[slot]] or said
                assert all(value in allowed or value == "dontcare" for value in spellings), text
