"""A real file system that fills while a run writes to it."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from d3st_jax.families.t5.store import open_model
from d3st_jax.training.log import read_metrics


@pytest.fixture
def on_small_disk(tmp_path):
    """The start of a command that sees a tmpfs of 4 MB at `disk`, which ends with it."""
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=4m small "$0" && exec "$@"'
    start = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk]
    if not shutil.which("unshare") or subprocess.run([*start, "true"]).returncode:
        pytest.skip("needs to mount a tmpfs, which `unshare` may not do here")
    return start


def test_a_disk_that_fills_at_each_stage_costs_nothing(on_small_disk, tiny_flags, tmp_path):
    flags = ["train", *tiny_flags, "--gin.TRAIN_STEPS=4", "--gin.EVAL_PERIOD=2"]
    flags += ["--gin.EVALUATOR_NUM_EXAMPLES=0", "--gin.LENGTH_BUCKETS=(128,)"]
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    script = Path(__file__).with_name("fill_disk.py")
    command = [*on_small_disk, sys.executable, script, tmp_path / "disk", tmp_path, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    _, *stages, _ = done.stdout.splitlines()
    assert [line.partition(": ")[2] for line in stages] == 6 * ["2 []"] + 5 * ["2 [2]"]
    assert "Traceback" not in done.stderr, done.stderr
    for said in done.stderr.split("== ")[1:-1]:
        assert said.count("No space left on device") == 1, said
        assert f"d3st: error: Cannot write {tmp_path / 'disk' / 'run'}" in said

    ours, theirs = (open_model(run).weights for run in (broken, unbroken))
    for name in theirs.shapes:
        np.testing.assert_array_equal(ours.read(name), theirs.read(name))
    losses = [[row["loss"] for row in read_metrics(run)] for run in (broken, unbroken)]
    assert losses[0] == losses[1]
    assert not list(broken.glob(".*"))
