"""A run's folder: resumed or refused, never overwritten, and whole whenever the run is killed."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax
import msgspec
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from d3st_jax.data.vocabulary import Vocabulary
from d3st_jax.errors import InputError
from d3st_jax.families.t5.store import ModelCard, checkpoints, write_model
from d3st_jax.families.trade.words import Words
from d3st_jax.files import read_json, replacing, write_json
from d3st_jax.training.trainer import TrainState

RUN_VERSION = 1
_RUN_FILE = "run.json"


class _Run(msgspec.Struct):
    run_version: int
    experiment: dict[str, Any]


def _in_step(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def check_resumable(folder: Path, experiment: Mapping[str, Any]) -> None:
    """Refuses a folder that holds anything but a run of this experiment."""
    if not (folder / _RUN_FILE).exists():
        if folder.is_file() or any(folder.glob("[!.]*")):
            raise InputError(f"{folder} exists and is not a run. Choose another MODEL_DIR.")
        return
    run = read_json(folder / _RUN_FILE, _Run)
    if run.run_version > RUN_VERSION:
        raise InputError(f"{folder} is a run of version {run.run_version}. Upgrade d3st-jax.")
    now = msgspec.json.decode(msgspec.json.encode(experiment))
    # A setting that the run does not record is newer than the run, and no reason to refuse it.
    if changed := [name for name, was in run.experiment.items() if now.get(name, was) != was]:
        details = "; ".join(f"{n} was {run.experiment[n]!r} and is {now[n]!r}" for n in changed)
        raise InputError(
            f"{folder} holds a different experiment: {details}. "
            "Restore that to resume the run, or choose another MODEL_DIR."
        )


@contextlib.contextmanager
def claim(folder: Path, experiment: Mapping[str, Any], config: str) -> Iterator[None]:
    """Holds a folder for one run. The system frees the lock however the process ends.

    Args:
        folder: A new or empty folder, or an earlier run of the same experiment.
        experiment: The settings that a resumed run may not change.
        config: The operative gin config, which is saved.
    """
    check_resumable(folder, experiment)
    _in_step("checked")
    with contextlib.ExitStack() as held:
        if jax.process_index() == 0:
            folder.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
            except filelock.Timeout:
                raise InputError(
                    f"Another run is using {folder}. Stop it, or choose another MODEL_DIR."
                ) from None
            check_resumable(folder, experiment)
            write_json(folder / _RUN_FILE, _Run(RUN_VERSION, dict(experiment)))
            with replacing(folder / "config.gin") as file:
                file.write(config.encode())
            for leftover in folder.glob(".checkpoint_*"):
                shutil.rmtree(leftover)
        _in_step("claimed")
        yield


def save_checkpoint(
    run: Path, state: TrainState, vocabulary: Vocabulary | Words, card: ModelCard
) -> None:
    """Writes `checkpoint_N`, and only then removes all but it and the best."""
    final = run / f"checkpoint_{card.step}"
    staging = final.with_name(f".{final.name}")
    staging.mkdir(exist_ok=True)
    write_model(staging, state.params, vocabulary, card)
    with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer:
        checkpointer.save(staging.resolve() / "optimizer", {"state": state.optimizer})
    _in_step("written")
    if jax.process_index() == 0:
        staging.rename(final)
        for step, old in checkpoints(run).items():
            if step not in (card.step, card.best_step):
                # Renamed first, so that a half-removed folder never passes for a checkpoint.
                shutil.rmtree(old.rename(old.with_name(f".{old.name}")))
    _in_step("saved")


def restore_checkpoint(folder: Path, abstract: TrainState) -> TrainState:
    """Reads a checkpoint straight into the given shardings, whatever mesh wrote it."""
    weights = {"target": abstract.params, "state": {"step": abstract.step}}
    try:
        with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer:
            weights = checkpointer.restore(folder.resolve() / "state", weights)
            optimizer = checkpointer.restore(
                folder.resolve() / "optimizer", {"state": abstract.optimizer}
            )
    except Exception as error:  # Orbax wraps its storage's errors in the base class.
        raise InputError(
            f"Cannot resume from {folder}: {error}. Copy it again, or move it away to resume from "
            "the checkpoint before."
        ) from None
    return TrainState(weights["state"]["step"], weights["target"], optimizer["state"])
