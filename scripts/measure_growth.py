"""Measures how each command's time and memory grow with utterances, dialogues and schemas.

It writes corpora of the usual size and of `--factor` times that in one respect at a time. Growth is
in proportion when a command's time and memory grow no more than its input and output together.
"""

import argparse
import contextlib
import io
import json
import random
import shutil
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from d3st_jax.cli.main import main as d3st

# About SGD's: clauses of five words in an utterance, user turns in a dialogue, and a schema's size.
USUAL = {"utterance": 2, "dialogue": 10, "slots": 8, "services": 4}
DIALOGUES = 12


def service(number: int, slots: int) -> dict[str, Any]:
    return {
        "service_name": f"Shop_{number}",
        "slots": [{"name": f"s{k}", "description": f"item {k}"} for k in range(slots)],
        "intents": [{"name": "Buy", "description": "buy a thing"}],
    }


def turns(rng: random.Random, size: dict[str, int]) -> Iterator[dict[str, Any]]:
    name, values = f"Shop_{rng.randrange(size['services'])}", {}
    for _ in range(size["dialogue"]):
        slot, value = f"s{rng.randrange(size['slots'])}", f"kind {rng.randrange(1000)}"
        values[slot] = [value]
        filler = "can you help me out? " * (size["utterance"] - 1)
        told = {"act": "INFORM", "slot": slot, "values": [value]}
        state = {"active_intent": "Buy", "slot_values": dict(values)}
        frame = {"service": name, "actions": [told], "state": state}
        yield {"speaker": "USER", "utterance": f"{filler}A parcel of {value}.", "frames": [frame]}
        frame = {"service": name, "actions": [{"act": "REQUEST", "slot": slot}]}
        yield {"speaker": "SYSTEM", "utterance": f"Which {slot}? {filler}", "frames": [frame]}


def write_corpus(folder: Path, size: dict[str, int]) -> None:
    rng = random.Random(0)
    schema = [service(number, size["slots"]) for number in range(size["services"])]
    for split in ("train", "test"):
        dialogues = [
            {"dialogue_id": str(n), "turns": [*turns(rng, size)]} for n in range(DIALOGUES)
        ]
        (folder / split).mkdir()
        (folder / split / "schema.json").write_text(json.dumps(schema))
        (folder / split / "dialogues_001.json").write_text(json.dumps(dialogues))
    (folder / "log.json").write_text(json.dumps(dialogues[:1]))
    run(["examples", str(folder), "--split=test", f"--out={folder}/rows.jsonl"])
    rows = map(json.loads, (folder / "rows.jsonl").read_text().splitlines())
    lines = [json.dumps(row | {"prediction": row["targets"]}) for row in rows]
    (folder / "rows.jsonl").write_text("\n".join(lines))


def commands(folder: Path, model: str | None) -> dict[str, tuple[list[str], list[str]]]:
    """Gives each command's arguments, and patterns for the files that it reads."""
    data, out, test = str(folder), f"{folder}/out", ["test/*"]
    found = {
        "data check": (["data", "check", data, f"--json={out}"], ["*/*"]),
        "ksts": (["ksts", data, f"--out={out}"], ["train/*"]),
        "score": (
            ["score", data, f"{data}/rows.jsonl", "--split=test", f"--json={out}"],
            [*test, "rows.jsonl"],
        ),
    }
    report = ["report", f"{data}/rows.jsonl", f"--data={data}", "--split=test", f"--out={out}"]
    found["report"] = (report, [*test, "rows.jsonl"])
    for prompts in ("d3st", "turn", "sdt_seq", "t5dst"):
        arguments = ["examples", data, "--split=test", f"--prompts={prompts}", f"--out={out}"]
        found[f"examples {prompts}"] = (arguments, test)
    if model:
        schema = f"--schema={data}/test/schema.json"
        arguments = ["track", model, schema, f"{data}/log.json", f"--out={out}"]
        found["track"] = (arguments, ["log.json", "test/schema.json"])
        gin = ["--gin_file=gin/sgd/d3st.gin", f"--gin.DATA_DIR={data}"]
        gin += ["--gin.TASK_FEATURE_LENGTHS={'inputs': 256, 'targets': 48}"]
        decoding = [f"--gin.CHECKPOINT_PATH={model}", f"--gin.INFER_OUTPUT_DIR={out}"]
        found["infer"] = (["infer", *gin, *decoding], test)
        gin += [f"--gin.INITIAL_CHECKPOINT_PATH={model}", f"--gin.MODEL_DIR={out}"]
        gin += ["--gin.TRAIN_STEPS=2", "--gin.BATCH_SIZE=2", "--gin.LENGTH_BUCKETS=(256,)"]
        found["train"] = (["train", *gin], ["train/*"])
    return found


def run(arguments: list[str], out: Path | None = None) -> str | None:
    """Runs a command quietly, with no earlier output, and gives its message if it refuses."""
    if out and out.is_dir():
        shutil.rmtree(out)
    elif out:
        out.unlink(missing_ok=True)
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        return err.getvalue().splitlines()[-1] if d3st(arguments) else None


def measure(size: dict[str, int], model: str | None) -> dict[str, tuple[float, ...] | str]:
    """Gives each command's CPU time, peak of Python's memory, and bytes read and written."""
    figures: dict[str, tuple[float, ...] | str] = {}
    with tempfile.TemporaryDirectory() as scratch:
        write_corpus(folder := Path(scratch), size)
        out = folder / "out"
        for name, (arguments, patterns) in commands(folder, model).items():
            if refusal := run(arguments, out):  # This also imports and compiles.
                figures[name] = refusal
                continue
            start = time.process_time()
            run(arguments, out)
            seconds = time.process_time() - start
            tracemalloc.start()
            run(arguments, out)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            paths = [
                path for pattern in [*patterns, "out", "out/*"] for path in folder.glob(pattern)
            ]
            figures[name] = (seconds, peak, sum(path.stat().st_size for path in paths))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--factor", type=int, default=10)
    parser.add_argument("--model", help="a saved model, to measure track, infer and train too")
    args = parser.parse_args()
    usual = measure(USUAL, args.model)
    print("| Grown | Command | Time | Memory | Input and output |\n|---|---|--:|--:|--:|")
    for grown, value in USUAL.items():
        for name, now in measure(USUAL | {grown: value * args.factor}, args.model).items():
            if isinstance(now, str) or isinstance(before := usual[name], str):
                print(f"| {grown} | {name} | refused: {now} | | |")
            else:
                ratios = " | ".join(f"{a / b:.1f}" for a, b in zip(now, before, strict=True))
                print(f"| {grown} | {name} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
