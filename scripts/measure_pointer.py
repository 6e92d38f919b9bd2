"""Measures what the pointer cannot express, and how well a trained one's confidence is calibrated.

python scripts/measure_pointer.py expressible DATA_DIR sgd --split dev
python scripts/measure_pointer.py calibration DATA_DIR sgd --split test --model RUN --limit 3000
"""

import argparse
import collections
import dataclasses

import numpy as np

from d3st_jax.data.examples import Examples, decoding_examples
from d3st_jax.data.task_table import get_task
from d3st_jax.dialogue.records import NO_INTENT, State
from d3st_jax.families.pointer.dialogues import checked_questions, labelled_dialogues
from d3st_jax.families.pointer.items import Role
from d3st_jax.families.pointer.labels import Acts, Gold, Labeller
from d3st_jax.families.pointer.network import Pointer
from d3st_jax.families.pointer.predict import predict
from d3st_jax.families.pointer.reader import Reader
from d3st_jax.families.pointer.runner import JaxNetwork
from d3st_jax.families.pointer.store import open_pointer
from d3st_jax.families.pointer.text import Finder, Tokenizer, joined, squashed
from d3st_jax.families.t5.store import open_vocabulary
from d3st_jax.training.runtime import tune_process

EDGES = (0, 0.5, 0.7, 0.8, 0.9, 0.95, 1)


def expressible(examples: Examples, model: str) -> None:
    """Counts the gold values that no span so far and no option spells, and their frames."""
    tokenizer = Tokenizer(open_vocabulary(model))
    questions = checked_questions(examples.writer, tokenizer)
    values = frames = 0
    missing: collections.Counter[str] = collections.Counter()
    for dialogue in labelled_dialogues(examples):
        exchanges = list(tokenizer.exchanges(dialogue.turns))
        lasts = {int(tokens[-1]["turn"]): tokens[-1] for tokens in exchanges}
        labeller = Labeller(tokens := joined(exchanges), Finder(tokens, dialogue.turns))
        for turn, last in lasts.items():
            for name, state in dialogue.states.get(turn, {}).items():
                found = {
                    item.name
                    for item in questions[name].items
                    if item.role != Role.INTENT
                    and item.name in state.slot_values
                    and labeller.label(item, state, State(), Acts(), last).gold != Gold.UNKNOWN
                }
                lost = state.slot_values.keys() - found
                values, frames = values + len(state.slot_values), frames + bool(lost)
                missing.update(lost)
    print(f"{missing.total() / values:.2%} of {values:,} gold values cannot be expressed.")
    print(f"{frames / len(examples):.2%} of {len(examples):,} frames have such a value.")
    print(", ".join(f"{slot}: {count}" for slot, count in missing.most_common(8)))


def calibration(examples: Examples, model: str) -> None:
    """Prints how often values and intents are right at each level of confidence."""
    tune_process()
    opened = open_pointer(model)
    network = JaxNetwork(Pointer(opened.description.size), opened.load())
    reader = Reader(network, opened.embedding, opened.description)
    answers = collections.defaultdict(list)
    for frame, state in predict(reader, opened.description.calibration, examples):
        for slot, evidence in state.evidence.items():
            gold = map(squashed, frame.state.slot_values.get(slot, ()))
            answers["values"].append((evidence.confidence, squashed(evidence.decoded) in gold))
        if state.active_intent != NO_INTENT:
            right = state.active_intent == frame.state.active_intent
            answers["intents"].append((state.intent_confidence, right))
    for kind, pairs in answers.items():
        claimed, right = np.array(pairs, float).T
        bins, error = np.digitize(claimed, EDGES[1:-1]), 0.0
        print(f"| Confidence of {kind} | Count | Mean | Right |\n|---|--:|--:|--:|")
        for number in np.unique(bins):
            own, label = bins == number, f"{EDGES[number]} to {EDGES[number + 1]}"
            print(
                f"| {label} | {own.sum():,} | {claimed[own].mean():.1%} | {right[own].mean():.1%} |"
            )
            error += abs((claimed - right)[own].sum()) / len(own)
        print(f"Expected calibration error: {error:.1%}.\n")


def main() -> None:
    measures = {"expressible": expressible, "calibration": calibration}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data_dir")
    parser.add_argument("corpus", choices=("sgd", "multiwoz"))
    parser.add_argument("--split", default="dev")
    parser.add_argument("--limit", type=int, help="Takes a seeded sample of this many frames.")
    parser.add_argument("--model", default="google/flan-t5-small")
    flags = parser.parse_args()
    task = dataclasses.replace(get_task(f"{flags.corpus}_d3st"), data_dir=flags.data_dir)
    measures[flags.measure](decoding_examples(task, flags.split, limit=flags.limit), flags.model)


if __name__ == "__main__":
    main()
