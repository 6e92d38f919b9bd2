"""A run's folder: resumed or refused, never overwritten, and whole whenever the run is killed."""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax
import msgspec
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from d3st_jax.errors import InputError
from d3st_jax.families.card import CARD_FILE, CONFIG_FILE, RUN_FILE, ModelCard, checkpoints
from d3st_jax.families.protocol import Params
from d3st_jax.files import parse_versioned, read_text, replacing, write_json
from d3st_jax.training.t5x_format import write_weights
from d3st_jax.training.trainer import TrainState

RUN_VERSION = 1


class _Run(msgspec.Struct):
    run_version: int
    experiment: dict[str, Any]


def _in_step(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def recorded_settings(folder: Path) -> dict[str, Any] | None:
    """Gives the settings that a run may not change, or None for a new or empty folder."""
    path = folder / RUN_FILE
    if path.exists():
        text = read_text(path)
        return parse_versioned(text, _Run, str(path), "run_version", RUN_VERSION).experiment
    if folder.is_file() or any(folder.glob("[!.]*")):
        raise InputError(f"{folder} exists and is not a run. Choose another MODEL_DIR.")
    return None


@contextlib.contextmanager
def claim(
    folder: Path, experiment: Mapping[str, Any], config: str, check: Callable[[], None]
) -> Iterator[None]:
    """Holds a folder for one run. The system frees the lock however the process ends.

    Args:
        folder: A new or empty folder, or an earlier run of the same experiment.
        experiment: The settings that a resumed run may not change.
        config: The operative gin config, which is saved.
        check: Refuses the folder if it holds another experiment.
    """
    check()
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
            check()
            write_json(folder / RUN_FILE, _Run(RUN_VERSION, dict(experiment)))
            with replacing(folder / CONFIG_FILE) as file:
                file.write(config.encode())
            for leftover in folder.glob(".checkpoint_*"):
                shutil.rmtree(leftover)
        _in_step("claimed")
        yield


def write_model(
    folder: Path, params: Params, save_own: Callable[[Path], None], card: ModelCard
) -> None:
    """Fills a folder with weights, a card and a family's own files. Every process must call it."""
    write_weights(folder, params, card.step)
    if jax.process_index() == 0:
        save_own(folder)
        write_json(folder / CARD_FILE, card)


def save_checkpoint(
    run: Path, state: TrainState, save_own: Callable[[Path], None], card: ModelCard
) -> None:
    """Writes `checkpoint_N`, and only then removes all but it and the best."""
    final = run / f"checkpoint_{card.step}"
    staging = final.with_name(f".{final.name}")
    staging.mkdir(exist_ok=True)
    write_model(staging, state.params, save_own, card)
    with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer:
        checkpointer.save(staging.resolve() / "optimizer", {"state": state.optimizer})
    _in_step("written")
    if jax.process_index() == 0:
        staging.rename(final)
        prune(run, card)
    _in_step("saved")


def prune(run: Path, card: ModelCard) -> None:
    """Removes all checkpoints but the card's own and its best."""
    for step, old in checkpoints(run).items():
        if step not in (card.step, card.best_step):
            # Renamed first, so that a half-removed folder never passes for a checkpoint.
            shutil.rmtree(old.rename(old.with_name(f".{old.name}")))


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
