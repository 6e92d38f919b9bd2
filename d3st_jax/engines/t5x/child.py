"""Runs the T5X engine in a process of its own, since T5X changes flags, gin and JAX for good."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from d3st_jax.engines.inference import PREDICTIONS_FILE
from d3st_jax.errors import InputError
from d3st_jax.experiments.experiment import Experiment
from d3st_jax.families.card import checkpoints, read_card
from d3st_jax.prompts.rows import Row
from d3st_jax.scoring.reading import read_rows
from d3st_jax.scoring.results import Scores
from d3st_jax.scoring.score import score_rows
from d3st_jax.training.loop import Outcome, Schedule

_ERROR = "d3st: error: "


def _run(command: str, experiment: Experiment, *flags: str) -> list[str]:
    """Gives the lines that a command prints, and passes its progress on."""
    with tempfile.TemporaryDirectory() as folder:
        config, printed = Path(folder, "experiment.gin"), Path(folder, "printed")
        config.write_text(experiment.as_gin(), encoding="utf-8")
        arguments = [sys.executable, "-m", "d3st_jax", command, "--engine=t5x", *flags]
        arguments.append(f"--gin_file={config}")
        with (
            printed.open("w") as out,
            subprocess.Popen(
                arguments, stdout=out, stderr=subprocess.PIPE, encoding="utf-8", errors="replace"
            ) as child,
        ):
            for line in child.stderr or ():
                if line.startswith(_ERROR):
                    raise InputError(line.removeprefix(_ERROR).strip())
                sys.stderr.write(line)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, arguments)
        return list(map(os.fsdecode, printed.read_bytes().splitlines()))


def train(experiment: Experiment) -> Outcome:
    """See `engine.train`."""
    _run("train", experiment)
    saved = checkpoints(experiment.path("MODEL_DIR"))
    card = read_card(saved[max(saved)])
    return Outcome(experiment.build(Schedule).ending(card) or "terminated", card)


def infer(experiment: Experiment, shard_id: int | None = None) -> list[Path]:
    """See `engine.infer`."""
    flags = [] if shard_id is None else [f"--shard_id={shard_id}"]
    return list(map(Path, _run("infer", experiment, *flags)))


def predict(experiment: Experiment) -> list[Row]:
    """Decodes, and keeps no file."""
    with tempfile.TemporaryDirectory() as folder:
        paths = infer(experiment.replace(INFER_OUTPUT_DIR=folder))
        return [row for path in paths for row in read_rows(path)]


def evaluate(experiment: Experiment) -> Scores | Path:
    """See `engine.evaluate`."""
    with tempfile.TemporaryDirectory() as scratch:
        experiment = experiment.replace(EVAL_OUTPUT_DIR=experiment["EVAL_OUTPUT_DIR"] or scratch)
        _run("eval", experiment)
        folder = experiment.path("EVAL_OUTPUT_DIR")
        if not (folder / PREDICTIONS_FILE).exists():
            return folder
        rows = read_rows(folder / PREDICTIONS_FILE)
    return score_rows(experiment.tasks()[0].open_corpus(), experiment["SPLIT"], rows)
