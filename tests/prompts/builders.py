"""Builds the inputs of mining: dialogues of one turn, and a folder of mined schemas."""

import json

from d3st_jax.dialogue.records import Action, Dialogue, Frame, Turn


def said(utterance, service, act, slot="", *values, speaker="SYSTEM"):
    frame = Frame(service, actions=(Action(act, slot, values),))
    return Dialogue(utterance, (Turn(speaker, utterance, (frame,)),))


def write_mined_schemas(corpus_folder, folder):
    """Lays out Coca's folder, with KSTs that name their item's position and their file."""
    for number in range(1, 6):
        schema = json.loads((corpus_folder / "test" / "schema.json").read_text())
        for service in schema:
            service["service_name"] += str(number)
            for position, item in enumerate(service["slots"] + service["intents"]):
                item["description"] = f"Mined {position} v{number}"
        (folder / f"v{number}").mkdir(parents=True)
        (folder / f"v{number}" / "schema.json").write_text(json.dumps(schema))
    return folder
