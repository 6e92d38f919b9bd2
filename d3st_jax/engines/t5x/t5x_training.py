"""What gin/t5x/train.gin hands to T5X, so that a run behaves as on the built-in engine."""

import functools
import logging
import math
import signal
import threading
import time
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from t5x import trainer, utils

from d3st_jax.engines.inference import mean_figures
from d3st_jax.engines.seqio import route
from d3st_jax.engines.t5x import t5x_parts
from d3st_jax.engines.t5x.jobs import MEAN_OVER_TOKENS, TrainingJob
from d3st_jax.errors import InputError
from d3st_jax.tasks import state as task_state

_SECONDS_BETWEEN_LINES = 60

_log = logging.getLogger(__name__)


class Terminated(Exception):
    """A SIGTERM has ended the run, whose last step is saved."""


class _SaveAndStop(Terminated, trainer.PreemptionError):
    """T5X answers this with a checkpoint, and then raises it again."""


def _job() -> TrainingJob:
    job = t5x_parts.open_job()
    assert isinstance(job, TrainingJob)
    return job


def model_dir() -> str:
    """Gives MODEL_DIR as the absolute path that Orbax needs."""
    return _job().plain_folder


def total_steps() -> int:
    """Gives TRAIN_STEPS, or the present step if the run is over already."""
    job = _job()
    return job.first_step if job.schedule.ending(job.card) else job.schedule.train_steps


def owes_validation() -> bool:
    """Says whether the checkpoint that the run resumes from has yet to be validated."""
    return _job().owes_validation


def validates_from_cache() -> bool:
    """Says whether dev examples are cached ones. Ours are not, since a cache shuffles them."""
    experiment = _job().experiment
    return experiment.macros["USE_CACHED_TASKS"] and route.is_foreign(experiment)


def for_validation(config: utils.DatasetConfig) -> utils.DatasetConfig | None:
    """Gives the dataset for decoding, unless validation is off."""
    return config if _job().validates else None


def for_dev_loss(config: utils.DatasetConfig) -> utils.DatasetConfig | None:
    """Gives the dataset for the dev loss, if EVAL_STEPS asks for it."""
    return config if _job().experiment.macros["EVAL_STEPS"] else None


def learning_rate(step: jax.Array) -> jax.Array:
    """Gives the built-in engine's rate."""
    return _job().optimizer.rate(step)


def resumed_dataset(*arguments: Any) -> Any:
    """Gives T5X's batches from the step that the run has reached, by making those before it."""
    return utils.get_dataset(*arguments).skip(_job().first_step)


class KeepBest(trainer.BaseAction):
    """Records each validation, keeps the best checkpoint, and stops once PATIENCE runs out."""

    def run(self, train_state: Any, metrics_by_task: Mapping[str, Mapping[str, Any]]) -> bool:
        """Says whether to stop. A mixture's figures are the mean over those of our tasks."""
        job = _job()
        ours = [metrics_by_task[task.name] for task in job.tasks if task.name in metrics_by_task]
        if ours:
            job.validated(int(utils.get_local_data(train_state.step)), mean_figures(ours))
        return job.schedule.ending(job.card) == "stopped early"


@jax.jit
def _is_finite(params: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()


class Trainer(trainer.Trainer):
    """T5X's trainer, which also answers a SIGTERM and stops at a loss that is not finite."""

    _signalled: threading.Event | None = None
    _last_line = -math.inf

    @functools.cached_property
    def _partitioned_train_step(self) -> Any:
        step = super()._partitioned_train_step
        if _job().experiment.macros["LOSS_NORMALIZING_FACTOR"] != MEAN_OVER_TOKENS:
            return step

        def step_with_count(state: Any, batch: Mapping[str, jax.Array]) -> Any:
            weights = batch["decoder_loss_weights"]
            count = jnp.full(len(weights), jnp.sum(weights))
            return step(state, {**batch, t5x_parts.STEP_TOKENS: count})

        axes = self._train_state_axes
        return self._partitioner.partition(
            step_with_count,
            in_axis_resources=(axes, self._partitioner.data_partition_spec),
            out_axis_resources=(axes, None),
            donate_argnums=(0,),
        )

    def train(self, batch_iter: Any, num_steps: int, start_step: int = 0) -> Any:
        """Takes some steps. T5X saves and validates between calls."""
        job, step = _job(), start_step + num_steps
        if self._is_saved(start_step):
            job.settle()
            if self._is_terminated():
                raise Terminated
        summary = super().train(batch_iter, num_steps, start_step)
        figures = {name: float(summary.result()[name].value) for name in ("loss", "learning_rate")}
        # A step whose loss is finite can still spoil the weights, which must then not be saved.
        terminated = self._is_terminated()
        saving = terminated or self._is_saved(step)
        if not math.isfinite(figures["loss"]) or (
            saving and not _is_finite(self.train_state.params)
        ):
            raise InputError(
                f"By step {step} the loss or the weights are not finite, so training stopped and "
                "left the checkpoints as they were. Try a lower LEARNING_RATE, or DTYPE = "
                "'float32'."
            )
        job.log.write(step, "train", figures)
        if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            _log.info("Step %d of %d: loss %.3f.", step, job.schedule.train_steps, figures["loss"])
        if terminated and not self._is_saved(step):
            raise _SaveAndStop
        return summary

    def _is_saved(self, step: int) -> bool:
        """Says whether T5X has a checkpoint at this step. It counts periods from its own start."""
        job = _job()
        on_period = (step - job.first_step) % job.schedule.eval_period == 0
        return on_period or step == job.schedule.train_steps

    def _is_terminated(self) -> bool:
        """Says whether any process has had a SIGTERM since the first step began."""
        if self._signalled is None:
            self._signalled = signalled = threading.Event()
            signal.signal(signal.SIGTERM, lambda *_: signalled.set())
        return bool(multihost_utils.process_allgather(np.bool_(self._signalled.is_set())).any())

    def close(self) -> None:
        """Ends a run that has finished or stopped early."""
        super().close()
        _job().settle()
        if any((counts := task_state.current.overlong).values()):
            _log.warning(
                "Of the over-long examples read, %d lost their oldest turns and %d were dropped.",
                counts["shortened"],
                counts["dropped"],
            )
