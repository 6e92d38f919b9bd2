"""A run's folder as an experiment sees it: what it holds, and whether it may be resumed."""

import contextlib
import dataclasses
import json
import logging
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from d3st_jax.errors import InputError
from d3st_jax.experiments.experiment import Experiment
from d3st_jax.families.card import CONFIG_FILE, RUN_VERSION, ModelCard, RunRecord, checkpoints
from d3st_jax.training import run_folder
from d3st_jax.training.log import read_metrics

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Run:
    """A run whose training has ended. It can be given wherever its folder can.

    Attributes:
        ending: `finished`, `stopped early`, or `terminated` by a SIGTERM.
        card: Its latest checkpoint's, with the step and the validations.
    """

    folder: Path
    ending: str
    card: ModelCard = dataclasses.field(repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def best_checkpoint(self) -> Path:
        """The checkpoint with the best validation, or the latest if there was none."""
        return self.folder / f"checkpoint_{self.card.best_step}"

    def metrics(self) -> list[dict[str, Any]]:
        """Reads a row of figures for each step and each validation."""
        return read_metrics(self.folder)


def check_resumable(experiment: Experiment, examples: int | None = None) -> None:
    """Refuses a MODEL_DIR that holds anything but a run of this experiment."""
    folder = experiment.path("MODEL_DIR")
    if (record := run_folder.recorded(folder)) is None:
        return
    config = folder / CONFIG_FILE
    before = Experiment.saved(config).macros if config.exists() else experiment.macros
    # An earlier release recorded fewer settings as fixed, but its config has them all.
    was = _plain({**before, **record.experiment})
    now = _plain(_identity(experiment, examples))
    changed = [name for name, value in now.items() if was.get(name, value) != value]
    steps, decay = experiment.macros["TRAIN_STEPS"], was.get("DECAY_STEPS")
    ends: tuple[Any, ...] = (decay, before["TRAIN_STEPS"])
    if all(isinstance(n, int) for n in ends) and steps > max(ends) and checkpoints(folder):
        if now.get("DECAY_STEPS") != steps:
            raise InputError(
                f"The learning rate of {folder} is zero from step {decay}, so more steps would "
                f"teach it nothing. To extend it, add --gin.DECAY_STEPS={steps}."
            )
        changed.remove("DECAY_STEPS")
        if examples is None and not changed:
            _log.info("The learning rate now falls to zero at step %d, not at %d.", steps, decay)
    if changed:
        details = "; ".join(f"{n} was {was[n]!r} and is {now[n]!r}" for n in changed)
        flags = [f"--gin.{n}={before[n]!r}" for n in changed if n in before]
        remedy = f"add {shlex.join(flags)}" if len(flags) == len(changed) else "restore that"
        raise InputError(
            f"{folder} holds a different experiment: {details}. "
            f"To resume the run, {remedy}. Otherwise choose another MODEL_DIR."
        )


def changed_data(run: Path, digests: Mapping[str, str]) -> list[str]:
    """Names the parts of the data that differ from those which a run's checkpoints were made on."""
    record = run_folder.recorded(run)
    if record is None or record.data is None or not checkpoints(run):
        return []
    return [name for name, digest in digests.items() if record.data.get(name) != digest]


def other_data(run: Path, changed: Sequence[str]) -> InputError:
    """Words the refusal of a run whose data has changed."""
    return InputError(
        f"The data of {run} has changed since it was trained: the {', the '.join(changed)}. "
        "Restore the data to resume the run. Otherwise choose another MODEL_DIR, with this run as "
        "INITIAL_CHECKPOINT_PATH to build on its weights."
    )


def claim(
    experiment: Experiment, examples: int | None, digests: Mapping[str, str]
) -> contextlib.AbstractContextManager[None]:
    """Holds MODEL_DIR for a new or resumed run on this many training examples, of this data."""
    folder = experiment.path("MODEL_DIR")
    before = run_folder.recorded(folder)
    if before and before.data is None and checkpoints(folder):
        _log.warning("%s has no digest of its data, so it is taken to be unchanged.", folder)

    def check() -> None:
        gone = dict.fromkeys((before and before.data) or (), "")
        if changed := changed_data(folder, gone | {**digests}):
            raise other_data(folder, changed)
        check_resumable(experiment, examples)

    identity = _plain(_identity(experiment, examples))
    record = RunRecord(RUN_VERSION, identity, dict(digests), tuple(experiment.honoured))
    return run_folder.claim(folder, record, experiment.as_gin(), check)


def _identity(experiment: Experiment, examples: int | None) -> dict[str, Any]:
    fixed = experiment.affecting("training")
    identity = {name: value for name, value in fixed.items() if name in experiment.honoured}
    if examples is not None:
        identity["the number of training examples"] = examples
    return {"the engine": experiment.engine} | identity


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Gives values as they come back from JSON, where a tuple is a list and a path is UTF-8."""
    text = json.dumps(dict(settings), ensure_ascii=False, default=repr)
    return json.loads(text.encode(errors="surrogateescape").decode(errors="replace"))
