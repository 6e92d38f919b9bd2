"""Runs d3st-jax and its peers in turn, each alone in a process, on the same weights and tokens."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import summary
import tuning
import workload

from d3st_jax import __version__
from d3st_jax.errors import InputError
from d3st_jax.families.t5.store import open_model
from d3st_jax.files import read_json, write_json

HERE = Path(__file__).parent
MEASURES = {
    "train": ["train/ours", "train/transformers"],
    "decode": [
        "decode/ours",
        "decode/transformers",
        "decode/ctranslate2",
        "decode/ctranslate2_int8",
    ],
    "turn": ["turn/ours", "turn/ctranslate2", "turn/ctranslate2_int8"],
    # A young D3ST rambles, which would flatter the pointer. So it is timed on the gold states.
    "pointer": [
        "decode/ctranslate2_gold",
        "decode/pointer",
        "turn/ctranslate2_gold",
        "turn/pointer",
    ],
    "prepare": ["prepare"],
}
PEERS = ("transformers", "ctranslate2")
DEFAULTS = {
    "cpu": {"batch_size": 8, "steps": 12, "frames": 500, "fused_attention": False},
    "cuda": {"batch_size": 32, "steps": 48, "frames": 6000, "fused_attention": True},
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("--data", required=True, help="SGD's folder")
    parser.add_argument("--json", type=Path, help="where to write all figures")
    parser.add_argument(
        "--model", help="a model fine-tuned on SGD; by default one is made and kept"
    )
    parser.add_argument("--pointer_model", default="pointer-small", help="default: %(default)s")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: both")
    parser.add_argument("--steps", type=int, help="training steps to time")
    parser.add_argument("--frames", type=int, help="test frames to decode")
    parser.add_argument("--batch_size", type=int, help="examples in a training step")
    parser.add_argument(
        "--fused_attention", action=argparse.BooleanOptionalAction, help="uses cuDNN's in ours"
    )
    parser.add_argument(
        "--peak_tflops",
        type=float,
        help="the device's rated peak, which makes the share of the limit the model FLOP "
        "utilisation; by default the limit is a matrix product's measured rate",
    )
    peers = parser.add_argument_group("the peers' settings, found by trials if absent or 0")
    for name in tuning.SETTINGS:
        if name.startswith("torch_"):
            peers.add_argument(f"--{name}", action=argparse.BooleanOptionalAction)
        else:
            peers.add_argument(f"--{name}", type=lambda text: int(text) or None, metavar="N")
    parser.add_argument("--work", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--peer_python", required=True, help=argparse.SUPPRESS)
    return parser.parse_args()


def _d3st(*arguments: object) -> None:
    command = [sys.executable, "-m", "d3st_jax", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=sys.stderr)


def _fine_tuned(args: argparse.Namespace, device: str) -> str:
    """Makes a model whose outputs are of a realistic length. A finished run is just reopened."""
    run = args.work / "quick_adam"
    files = ["--gin_file=gin/sgd/d3st.gin", "--gin_file=gin/recipes/quick_adam.gin"]
    files += ["--gin_file=gin/hardware/one_gpu.gin"] if device == "cuda" else []
    macros = {
        "DATA_DIR": args.data,
        "MODEL_DIR": str(run),
        "EVALUATOR_NUM_EXAMPLES": 0,
    }
    _d3st("train", *files, *(f"--gin.{name}={value!r}" for name, value in macros.items()))
    return str(run)


def _measure(args: argparse.Namespace, name: str, job: dict[str, Any], folder: Path) -> Any:
    print(f"Running {name}", file=sys.stderr)
    worker = [args.peer_python, HERE / "peers.py"]
    if name.endswith("/ours") or name in ("machine", "prepare"):
        worker = [sys.executable, HERE / "ours.py"]
    elif name.endswith("/pointer"):
        worker = [sys.executable, HERE / "pointer.py"]
    write_json(folder / "job.json", job)
    command = [*worker, name, folder / "job.json", folder / "result.json"]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return read_json(folder / "result.json", dict[str, Any])


def _at_its_best(args: argparse.Namespace, name: str, job: dict[str, Any], folder: Path) -> Any:
    """Runs a measure, a peer's with the settings that its trials found fastest."""

    def seconds(settings: dict[str, Any]) -> float | None:
        print(f"Trying {settings}", file=sys.stderr)
        try:
            return sum(_measure(args, name, tuning.shortened(job) | settings, folder)["seconds"])
        except subprocess.CalledProcessError:
            return None

    choices = {
        key: values if (given := getattr(args, key)) is None else [given]
        for key, values in tuning.choices_for(name, job).items()
    }
    best, trials = tuning.fastest(choices, seconds)
    return _measure(args, name, job | best, folder) | {"settings": best, "trials": trials}


def _run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    machine = _measure(args, "machine", {}, folder)
    name = args.model or "google/flan-t5-small"
    if not args.model and {"decode", "turn"} & set(args.only):
        name = _fine_tuned(args, machine["device"])
    jax.config.update("jax_platforms", "cpu")  # The GPU's memory is for the contestants.
    model = open_model(name)
    settings = {
        key: usual if (given := getattr(args, key)) is None else given
        for key, usual in DEFAULTS[machine["device"]].items()
    }
    sizes = {key: settings[key] for key in ("steps", "batch_size", "frames")}
    job = workload.make(args.data, model, **sizes)
    job |= settings | {"model": name, "data": args.data, "search": {}, "scaling": True}
    job |= {"pointer_model": args.pointer_model}
    job |= {"device": machine["device"], "dtype": machine["dtype"]}
    job |= {"exported": str(folder / "exported"), "converted": str(folder / "converted")}
    chosen = list(dict.fromkeys(each for kind in args.only for each in MEASURES[kind]))
    for peer in set(PEERS) - set(args.peers):
        chosen = [each for each in chosen if peer not in each]
    _d3st("export", name, "--to", "huggingface", "--out", job["exported"])
    if any("ctranslate2" in each for each in chosen):
        _measure(args, "convert", job, folder)
    raw = {each: _at_its_best(args, each, job, folder) for each in chosen}
    for peer in filter(None, map(raw.get, ("decode/ctranslate2", "decode/ctranslate2_gold"))):
        peer["joint_goal_accuracy"] = workload.accuracy(job, model, peer["results"])
    machine |= _measure(args, "versions", {"peers": args.peers}, folder)
    machine |= {"d3st_jax": __version__, "platform": platform.platform(), "cores": os.cpu_count()}
    machine = {key: value for key, value in machine.items() if "megabytes" not in key}
    limit = args.peak_tflops * 1e12 if args.peak_tflops else machine["flops_per_second"]
    figures = summary.summarise(raw, job, model.config, limit)
    return figures | {"machine": machine, "settings": settings, "network": model.config}


def main() -> None:
    """Prints the main figures, and writes them all."""
    args = _arguments()
    try:
        with tempfile.TemporaryDirectory(dir=args.work) as folder:
            figures = _run(args, Path(folder))
    except (InputError, subprocess.CalledProcessError) as error:
        print(f"benchmark: error: {error}", file=sys.stderr)
        sys.exit(2)
    print(summary.as_text(figures))
    if args.json:
        write_json(args.json, figures)


if __name__ == "__main__":
    main()
