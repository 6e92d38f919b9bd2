"""A run's folder: resumed or refused, never overwritten, and whole whenever the run is killed."""

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import msgspec
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from d3st_jax.errors import InputError
from d3st_jax.families.card import (
    CARD_FILE,
    CONFIG_FILE,
    RUN_FILE,
    ModelCard,
    RunRecord,
    checkpoints,
    find_card,
    is_run,
    latest_card,
    read_run,
)
from d3st_jax.families.protocol import Params
from d3st_jax.files import locked, plain_path, replacing, write_json, writing
from d3st_jax.training.checksums import check_checksums, checksum, replace_checked, write_checksums
from d3st_jax.training.saving import save_tree
from d3st_jax.training.t5x_format import read_weights, write_weights
from d3st_jax.training.trainer import TrainState

_log = logging.getLogger(__name__)


def _in_step(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def recorded(folder: Path) -> RunRecord | None:
    """Gives a run's record, or None for a new or empty folder."""
    if is_run(folder):
        return read_run(folder)
    if folder.is_file() or any(folder.glob("[!.]*")):
        raise InputError(
            f"{folder} exists and is not a run: it has no {RUN_FILE}. Choose another MODEL_DIR."
        )
    return None


@contextlib.contextmanager
def claim(
    folder: Path, record: RunRecord, config: str, check: Callable[[], None]
) -> Iterator[None]:
    """Holds a folder for one run, and changes nothing in it unless all that it holds is whole.

    Args:
        folder: A new or empty folder, or an earlier run of the same experiment.
        record: What a resumed run may not change.
        config: The operative gin config, which is saved.
        check: Refuses the folder if it holds another experiment.
    """
    check()
    _in_step("checked")
    with contextlib.ExitStack() as held:
        if jax.process_index() == 0:
            held.enter_context(locked(folder))
            check()
            step = _check_whole(folder)
            with writing(folder):  # First, since they may be what has filled the disk.
                for leftover in folder.glob(".checkpoint_*"):
                    _remove(leftover)
            if not is_run(folder):  # Without it, a folder with anything else in it is refused.
                write_json(folder / RUN_FILE, record)
            with replacing(folder / CONFIG_FILE) as file:
                file.write(config.encode())
            write_json(folder / RUN_FILE, msgspec.structs.replace(record, saved_step=step))
        _in_step("claimed")
        yield


def _check_whole(run: Path) -> int:
    """Refuses a run whose latest or best model is lost or damaged. Gives the latest's step."""
    saved, card = checkpoints(run), latest_card(run)
    step, reached = max(saved, default=0), record.saved_step if (record := recorded(run)) else 0
    if step < reached:
        lost = run / f"checkpoint_{reached}"
        if not saved:
            raise InputError(f"{lost} is missing. Put it back, or choose another MODEL_DIR.")
        _log.warning("%s is missing, so the run goes back to step %d.", lost, step)
    for kept in saved.keys() & {step, card.best_step if card else step}:
        find_card(saved[kept])
        weights = read_weights(saved[kept])
        for name in weights.shapes:
            weights.read(name)
    return step


@contextlib.contextmanager
def _own_files(save_own: Callable[[Path], None]) -> Iterator[list[Path]]:
    with tempfile.TemporaryDirectory() as scratch:
        with writing(Path(scratch)):
            save_own(Path(scratch))
        yield sorted(filter(Path.is_file, Path(scratch).iterdir()))


def check_own_files(folder: Path, save_own: Callable[[Path], None]) -> None:
    """Refuses a checkpoint whose vocabulary, or the like, is not what training would now use.

    A file of JSON need only be there, since it may hold what was fitted at the checkpoint's step.
    """
    with _own_files(save_own) as files:
        for now in files:
            was = folder / now.name
            if not was.is_file() or (was.suffix != ".json" and checksum(was) != checksum(now)):
                raise InputError(
                    f"{was} is missing, or is not what the experiment now gives. Restore it or "
                    "what it was made from, such as INITIAL_CHECKPOINT_PATH, or choose another "
                    "MODEL_DIR."
                )


def write_model(
    folder: Path, params: Params, save_own: Callable[[Path], None], card: ModelCard
) -> None:
    """Fills a folder with weights, a card and a family's own files. Every process must call it."""
    write_weights(folder, params, card.step)
    if jax.process_index() == 0:
        save_own(folder)
        write_json(folder / CARD_FILE, card)


def save_checkpoint(
    run: Path,
    state: TrainState,
    save_own: Callable[[Path], None],
    card: ModelCard,
    *,
    keep_all: bool = False,
) -> None:
    """Writes `checkpoint_N`, and only then prunes the run."""
    final = run / f"checkpoint_{card.step}"
    staging = final.with_name(f".{final.name}")
    with writing(final):
        try:
            staging.mkdir(exist_ok=True)
            write_model(staging, state.params, save_own, card)
            handler = ocp.StandardCheckpointHandler()
            save_tree(staging / "optimizer", handler, {"state": state.optimizer})
            _in_step("written")
            if jax.process_index() == 0:
                write_checksums(staging)
                staging.rename(final)
        except Exception:
            shutil.rmtree(staging, ignore_errors=True)
            raise
    if jax.process_index() == 0:
        prune(run, card, keep_all=keep_all)
    _in_step("saved")


def amend_checkpoint(
    run: Path, save_own: Callable[[Path], None], card: ModelCard, *, keep_all: bool = False
) -> None:
    """Adds a validation's results to `checkpoint_N`, which is whole at every moment.

    The card comes last. Until it has the validation, a resumed run does all of this again.
    """
    if jax.process_index() == 0:
        folder = run / f"checkpoint_{card.step}"
        with _own_files(save_own) as files:
            for fitted in (path for path in files if path.suffix == ".json"):
                replace_checked(folder / fitted.name, fitted.read_bytes())
        write_json(folder / CARD_FILE, card)
        prune(run, card, keep_all=keep_all)
    _in_step("amended")


def prune(run: Path, card: ModelCard, *, keep_all: bool = False) -> None:
    """Records the card's step. Unless `keep_all`, only its checkpoint and its best one stay."""
    for step, old in checkpoints(run).items():
        if not keep_all and step not in (card.step, card.best_step):
            # Renamed first, so that a half-removed folder never passes for a checkpoint.
            with writing(old):
                _remove(old.rename(old.with_name(f".{old.name}")))
    write_json(run / RUN_FILE, msgspec.structs.replace(read_run(run), saved_step=card.step))


def _remove(path: Path) -> None:
    """Leaves alone what a link leads to, such as a checkpoint that was moved to another disk."""
    if path.is_symlink() or not path.is_dir():
        path.unlink()
    else:
        shutil.rmtree(path)


def restore_checkpoint(folder: Path, abstract: TrainState) -> TrainState:
    """Reads a checkpoint straight into the given shardings, whatever mesh wrote it."""
    check_checksums(folder, optimizer=True)
    trees: dict[str, Any] = {
        "state": {"target": abstract.params, "state": {"step": abstract.step}},
        "optimizer": {"state": abstract.optimizer},
    }
    for name, tree in list(trees.items()):
        try:
            with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer:
                trees[name] = checkpointer.restore(plain_path(folder) / name, tree)
        except Exception:  # Orbax wraps its storage's errors in the base class.
            _log.debug("Orbax failed.", exc_info=True)
            raise InputError(
                f"Cannot resume from {folder}: its {name} folder is damaged, missing or of another "
                "network. Copy it again, or move the checkpoint away to resume from the one before."
            ) from None
    weights = trees["state"]
    return TrainState(weights["state"]["step"], weights["target"], trees["optimizer"]["state"])
