"""Trains on a small file system that fills at each stage in turn. See test_full_disk.py.

It is run in a mount namespace of its own, as `fill_disk.py DISK OUT FLAG...`.
"""

import contextlib
import faulthandler
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

from d3st_jax.cli.main import main
from d3st_jax.families.card import checkpoints
from d3st_jax.families.t5 import wiring
from d3st_jax.training import log, loop, run_folder, saving

# The disk fills just before a function's first call, but for this many kB.
STAGES = {
    "claiming": (run_folder, "locked", 0),
    "the config": (run_folder, "replacing", 0),
    "opening the log": (loop, "MetricsLog", 0),
    "the events": (log, "RecordWriter", 0),
    "starting to save": (loop, "save_checkpoint", 0),
    "the first weights": (saving, "_failing_once", 16),
    "pruning": (run_folder, "prune", 0),
    "later weights": (saving, "_failing_once", 200),
    "the optimiser": (run_folder.ocp, "StandardCheckpointHandler", 24),
    "the checksums": (run_folder, "write_checksums", 0),
    "the steps": (loop, "_steps", 0),
}


@contextlib.contextmanager
def filling(disk, module, name, spare):
    original, filler = getattr(module, name), disk / "filler"

    def fill(*arguments, **keywords):
        if not filler.exists():
            filler.write_bytes(bytes(shutil.disk_usage(disk).free - spare * 1024))
        return original(*arguments, **keywords)

    with mock.patch.object(module, name, fill):
        yield
    filler.unlink()


def keeping_first(make):
    made = []

    def first(*arguments):
        made[:] = made or [make(*arguments)]
        return made[0]

    return first


def train(disk, flags):
    faulthandler.dump_traceback_later(60, exit=True)  # Only so that a hang ends.
    return main([*flags, f"--gin.MODEL_DIR={disk / 'run'}"])


if __name__ == "__main__":
    disk, out, flags = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]
    wiring.training = keeping_first(wiring.training)  # So that the step is compiled once.
    assert main([*flags, f"--gin.MODEL_DIR={out / 'unbroken'}"]) == 0
    for stage, moment in STAGES.items():
        os.write(2, f"== {stage}\n".encode())
        # The last stage has no checkpoint in sight, so that only its logs can stop it.
        endless = ["--gin.TRAIN_STEPS=9999", "--gin.EVAL_PERIOD=9999"] * (stage == "the steps")
        with filling(disk, *moment):
            status = train(disk, [*flags, *endless])
        print(f"{stage}: {status} {list(checkpoints(disk / 'run'))}", flush=True)
    os.write(2, b"== with room\n")
    status = train(disk, flags)
    shutil.copytree(disk / "run", out / "broken")
    sys.exit(status)
