"""Decodes SGD's dev split with a pointer in JAX and as each ONNX export, and compares the states.

python scripts/serving/compare_onnx.py DATA_DIR [--model pointer-small] [--frames 1000]
"""

import argparse
import dataclasses
import tempfile
import time
from pathlib import Path

from d3st_jax import export
from d3st_jax.data.examples import Examples, decoding_examples
from d3st_jax.data.task_table import get_task
from d3st_jax.families.pointer import onnx_runner
from d3st_jax.families.pointer.network import Pointer
from d3st_jax.families.pointer.predict import PointerPredictor, as_row, predict
from d3st_jax.families.pointer.reader import Reader
from d3st_jax.families.pointer.runner import JaxNetwork
from d3st_jax.families.pointer.store import open_pointer
from d3st_jax.families.states import ServiceState
from d3st_jax.scoring.score import score_rows
from d3st_jax.training.runtime import tune_process


def _in_jax(name: str) -> PointerPredictor:
    model = open_pointer(name)
    network = JaxNetwork(Pointer(model.description.size), model.load())
    reader = Reader(network, model.embedding, model.description)
    return PointerPredictor(reader, model.description.calibration)


def _decisions(state: ServiceState) -> object:
    sources = {slot: (each.turn, each.span) for slot, each in state.evidence.items()}
    return state.active_intent, state.slot_values, state.requested_slots, sources


def _gap(first: ServiceState, second: ServiceState) -> float:
    gaps = [each.confidence - second.evidence[s].confidence for s, each in first.evidence.items()]
    return max(map(abs, [*gaps, (first.intent_confidence or 0) - (second.intent_confidence or 0)]))


def _decode(
    name: str, model: PointerPredictor, examples: Examples, wanted: list[ServiceState] | None = None
) -> list[ServiceState]:
    start = time.process_time()
    decoded = list(predict(model.reader, model.calibration, examples))
    seconds, states = time.process_time() - start, [state for _, state in decoded]
    rows = (as_row(examples.writer, frame, state) for frame, state in decoded)
    accuracy = score_rows(examples.corpus, examples.split, rows).joint_goal_accuracy
    pairs = zip(states, wanted or states, strict=True)
    gaps = [_gap(a, b) for a, b in pairs if _decisions(a) == _decisions(b)]
    differing = f"{len(states) - len(gaps)} of {len(states):,}"
    print(f"| {name} | {100 * accuracy:.2f} | {differing} | {max(gaps):.1e} | {seconds:.0f} |")
    return states


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_dir")
    parser.add_argument("--model", default="pointer-small")
    parser.add_argument("--frames", type=int, default=1000, help="the size of a seeded sample")
    flags = parser.parse_args()
    tune_process()
    task = dataclasses.replace(get_task("sgd_d3st"), data_dir=flags.data_dir)
    examples = decoding_examples(task, "dev", limit=flags.frames)
    print("| Network | JGA | Frames unlike JAX's | Largest gap in the rest's confidence | CPU s |")
    print("|---|--:|--:|--:|--:|")
    wanted = _decode("JAX", _in_jax(flags.model), examples)
    with tempfile.TemporaryDirectory() as folder:
        for to in ("onnx", "onnx_int8"):
            exported = onnx_runner.open_exported(export(flags.model, to, Path(folder, to)))
            _decode(f"`{to}`", exported, examples, wanted)


if __name__ == "__main__":
    main()
