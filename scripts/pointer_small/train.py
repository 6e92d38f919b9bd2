"""Trains one stage of pointer-small, and packs it into one file.

The first stage is gin/sgd/pointer_quick.gin, from flan-t5-small. Each later one continues the
packed file of the stage before, on a corpus that write_corpus.py draws with the stage's number as
its seed.
"""

import argparse
import logging
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import msgspec

import d3st_jax
from d3st_jax.families.pointer.guesses import Thresholds
from d3st_jax.families.pointer.packed import write_packed
from d3st_jax.families.pointer.store import open_pointer

BASE = "google/flan-t5-small"


class Stage(NamedTuple):
    """A later stage, with the flags for a corpus that fills about as many rows as it trains on."""

    steps: int
    learning_rate: float
    flags: str
    batch_size: int = 1
    thresholds: Thresholds = Thresholds()


# The written files that came after stage 4.
_LATER_FILES = (
    "browse changes civic desks edges home meanings office requests retail switches trades twins "
    "unsaid"
)
LATER_STAGES = {
    2: Stage(
        2200,
        3e-3,
        "--dialogues=8500 --written=0.7 --invented=0.06 --multiwoz=0.07 "
        f"--without functions journeys spoken worded {_LATER_FILES}",
    ),
    3: Stage(
        3000,
        3e-3,
        "--dialogues=13000 --written=0.81 --invented=0.03 --multiwoz=0.065 "
        f"--without {_LATER_FILES}",
    ),
    4: Stage(
        5400,
        3e-3,
        "--dialogues=18500 --written=0.725 --invented=0.025 --multiwoz=0.11 --afterthoughts=0.25 "
        f"--without {_LATER_FILES}",
    ),
    5: Stage(
        3100,
        3e-3,
        "--dialogues=24000 --written=0.75 --invented=0.02 --multiwoz=0.11 --afterthoughts=0.15",
        batch_size=2,
        # The best mean JGA on the dev splits of SGD, MultiWOZ and the written conversations.
        thresholds=Thresholds(text=0.55, option=0.4),
    ),
}


def main() -> None:
    """Leaves the stage's corpus, run and packed file in the working folder that is named."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", type=int, choices=[1, *LATER_STAGES])
    parser.add_argument("data", type=Path, help="the folder that holds SGD and MultiWOZ")
    parser.add_argument(
        "work", type=Path, help="a folder for corpora, runs and stage_N.safetensors"
    )
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    logging.getLogger("d3st_jax").setLevel(logging.INFO)
    macros = {"MODEL_DIR": args.work / f"run_{args.stage}", "DATA_DIR": args.data}
    if stage := LATER_STAGES.get(args.stage):
        if not (corpus := args.work / f"corpus_{args.stage}").exists():
            command = [sys.executable, Path(__file__).with_name("write_corpus.py"), args.data]
            flags = [f"--seed={args.stage}", *stage.flags.split()]
            subprocess.run([*command, corpus, *flags], check=True)
        macros |= {
            "DATA_DIR": corpus,
            "INITIAL_CHECKPOINT_PATH": args.work / f"stage_{args.stage - 1}.safetensors",
            "POINTER_LENGTHS": {"dialogue": 512, "schema": 448, "queries": 224},
            "TRAIN_STEPS": stage.steps,
            "BATCH_SIZE": stage.batch_size,
            "DECAY_STEPS": stage.steps,
            "EVAL_PERIOD": stage.steps,
            "EVALUATOR_NUM_EXAMPLES": None,
            "LEARNING_RATE": stage.learning_rate,
            "RANDOM_SEED": args.stage,
        }
    run = d3st_jax.train("gin/sgd/pointer_quick.gin", **macros)
    if run.ending != "finished":
        sys.exit("The stage was stopped. Run the same command to resume it.")
    model, packed = open_pointer(run.folder), args.work / f"stage_{args.stage}.safetensors"
    assert model.weights
    thresholds = stage.thresholds if stage else Thresholds()
    description = msgspec.structs.replace(model.description, thresholds=thresholds)
    write_packed(packed, run.card, description, model.embedding, model.weights, BASE)
    print(packed)


if __name__ == "__main__":
    main()
