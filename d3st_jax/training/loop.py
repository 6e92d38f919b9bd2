"""The host's side of training: feeding steps, validating, saving and stopping."""

import contextlib
import dataclasses
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import msgspec
from jax.experimental import multihost_utils
from tqdm import tqdm

from d3st_jax.data.batches import LENGTH_BUCKETS, Batch, Source, batches, batches_per_pool
from d3st_jax.data.tokens import Lengths
from d3st_jax.errors import InputError, check_at_least
from d3st_jax.families.card import ModelCard, Validation, checkpoints, read_card
from d3st_jax.families.protocol import Params, StepBatch, Training
from d3st_jax.prefetch import prefetched
from d3st_jax.training.log import MetricsLog
from d3st_jax.training.run_folder import (
    amend_checkpoint,
    check_own_files,
    restore_checkpoint,
    save_checkpoint,
)
from d3st_jax.training.trainer import BaseTrainer, TrainState

_SECONDS_BETWEEN_LINES = 60

_log = logging.getLogger(__name__)

Validate = Callable[[Params], Mapping[str, float]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule:
    """What a run trains on, and when it validates and stops.

    Attributes:
        eval_period: Steps between checkpoints, each of which is validated.
        patience: Stops after this many validations without a better JGA. None never does.
        length_buckets: The lengths that a batch may be padded to. Each pair in use compiles once.
        keep_checkpoints: Whether to keep them all, and not only the latest and the best.
    """

    train_steps: int
    batch_size: int = 32
    eval_period: int = 1000
    patience: int | None = 3
    random_seed: int = 0
    length_buckets: tuple[int, ...] = LENGTH_BUCKETS
    keep_checkpoints: bool = False

    def __post_init__(self) -> None:
        for name in ("train_steps", "batch_size", "eval_period", "patience"):
            check_at_least(name.upper(), getattr(self, name), 1)
        if list(self.length_buckets) != sorted({n for n in self.length_buckets if n > 0}):
            raise InputError(f"LENGTH_BUCKETS must be positive and rising: {self.length_buckets}.")

    def batches(self, source: Source, lengths: Lengths, first_step: int) -> Iterator[Batch]:
        """Yields each step's batch of a source's tokens, from `first_step` on."""
        steps = batches(
            source,
            batch_size=self.batch_size,
            lengths=lengths,
            seed=self.random_seed,
            buckets=self.length_buckets,
            first_step=first_step,
        )
        # A pool's batches all come at once, so the next pool is made while this one is trained on.
        return prefetched(steps, depth=2 * batches_per_pool(source, self.batch_size))

    def owes_validation(self, card: ModelCard) -> bool:
        """Says whether a checkpoint is one to validate, and has not been yet."""
        is_due = card.step % self.eval_period == 0 or card.step == self.train_steps
        return is_due and card.step > max((each.step for each in card.validations), default=0)

    def ending(self, card: ModelCard) -> Literal["finished", "stopped early"] | None:
        """Says why a run that has come this far is over, if it is."""
        if card.step >= self.train_steps:
            return "finished"
        since_best = sum(validation.step > card.best_step for validation in card.validations)
        return "stopped early" if self.patience and since_best >= self.patience else None


class Outcome(NamedTuple):
    """How a run ended (`finished`, `stopped early` or `terminated`), and its last model's card."""

    ending: str
    card: ModelCard


def train(
    run: Path,
    training: Training,
    *,
    card: ModelCard,
    schedule: Schedule,
    validate: Validate | None = None,
) -> Outcome:
    """Trains in a claimed folder, from its latest checkpoint or else from the start."""
    trainer, saved = training.trainer, checkpoints(run)

    def is_owed(card: ModelCard) -> bool:
        return validate is not None and schedule.owes_validation(card)

    if saved:
        card = read_card(saved[max(saved)])
        for step in saved.keys() & {card.step, card.best_step}:
            check_own_files(saved[step], training.save)
        if (over := schedule.ending(card)) and not is_owed(card):
            return Outcome(over, card)
        _log.info("Resuming from step %d.", card.step)
        state = restore_checkpoint(saved[card.step], trainer.abstract_state)
        state = trainer.validated(state, card.validations)
    else:
        state = trainer.start(training.initial(trainer.shardings.params, schedule.random_seed))
    stop = False
    with (
        contextlib.closing(placed_batches(training, card.step)) as feed,
        contextlib.closing(_Monitor(run, card, schedule)) as monitor,
        _sigterm() as terminated,
    ):
        while True:
            # A period's last step is validated even after a SIGTERM, and after a kill on resuming,
            # so that the run makes the same choices.
            if validate and is_owed(card):
                card = monitor.validated(card, validate(state.params))
                state = trainer.validated(state, card.validations)
                amend_checkpoint(run, training.save, card, keep_all=schedule.keep_checkpoints)
            if (ending := schedule.ending(card)) or stop:
                return Outcome(ending or "terminated", card)
            state, step, stop = _steps(
                trainer, state, card.step, schedule, feed, monitor, terminated
            )
            card = msgspec.structs.replace(card, step=step)
            save_checkpoint(run, state, training.save, card, keep_all=schedule.keep_checkpoints)


def placed_batches(
    training: Training, first_step: int
) -> Generator[tuple[StepBatch, tuple[jax.Array, ...]]]:
    """Yields each step's batch with its arrays on the devices, which a thread sends ahead."""
    batches = training.batches(first_step)
    return prefetched((batch, training.trainer.place(batch)) for batch in batches)


def _steps(
    trainer: BaseTrainer,
    state: TrainState,
    step: int,
    schedule: Schedule,
    feed: Iterator[tuple[StepBatch, tuple[jax.Array, ...]]],
    monitor: "_Monitor",
    terminated: Callable[[int], bool],
) -> tuple[TrainState, int, bool]:
    """Runs to the next checkpoint's step, or until a SIGTERM, which the last result tells."""
    last = min((step // schedule.eval_period + 1) * schedule.eval_period, schedule.train_steps)
    monitor.restart_clock()
    in_flight = None
    stop = False
    while step < last and not stop:
        batch, arrays = next(feed)
        state, figures = trainer.step(state, *arrays)
        step += 1
        # Reading the step before, while this one runs, keeps the devices from waiting.
        if in_flight:
            monitor.stepped(*in_flight)
        in_flight = (step, batch, figures)
        stop = terminated(step)
    if in_flight:
        monitor.stepped(*in_flight)
    return state, step, stop


@contextlib.contextmanager
def _sigterm() -> Iterator[Callable[[int], bool]]:
    """Yields a test of whether to save and stop after a step."""
    if jax.process_count() > 1:  # JAX catches the signal, and has all processes agree on a step.
        yield multihost_utils.reached_preemption_sync_point
        return
    received = threading.Event()
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda *_: received.set())
            restore.callback(signal.signal, signal.SIGTERM, previous)
        yield lambda _: received.is_set()


class _Monitor:
    """Checks each step's figures, and shows and records them."""

    def __init__(self, run: Path, card: ModelCard, schedule: Schedule) -> None:
        step = card.step
        self._log = MetricsLog(run, step, revalidating=schedule.owes_validation(card))
        self._bar = tqdm(
            total=schedule.train_steps, initial=step, desc="training", unit="step", disable=None
        )
        self._total = schedule.train_steps
        self._clock = self._last_line = time.monotonic()
        self._shortened = self._dropped = 0

    def restart_clock(self) -> None:
        self._clock = time.monotonic()

    def stepped(self, step: int, batch: StepBatch, on_device: Mapping[str, Any]) -> None:
        figures = {name: float(value) for name, value in jax.device_get(on_device).items()}
        if not all(map(math.isfinite, figures.values())):
            raise InputError(
                f"At step {step} the loss is {figures['loss']} and the gradient's norm is "
                f"{figures['gradient_norm']}, so training stopped and left the checkpoints as they "
                "were. Try a lower LEARNING_RATE, or DTYPE = 'float32'."
            )
        before, self._clock = self._clock, time.monotonic()
        self._shortened += batch.shortened
        self._dropped += batch.dropped
        speed = len(batch.examples) / max(self._clock - before, 1e-9)
        counts = {"shortened_examples": batch.shortened, "dropped_examples": batch.dropped}
        self._log.write(step, "train", figures | {"examples_per_second": speed} | counts)
        self._bar.set_postfix(loss=f"{figures['loss']:.3f}", refresh=False)
        self._bar.update()
        if self._bar.disable and self._clock - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = self._clock
            _log.info("Step %d of %d: loss %.3f.", step, self._total, figures["loss"])

    def validated(self, card: ModelCard, figures: Mapping[str, float]) -> ModelCard:
        self._log.write(card.step, "validation", figures)
        result = Validation(card.step, figures["joint_goal_accuracy"])
        self._bar.clear()
        _log.info("Step %d: validation JGA %.1f.", card.step, 100 * result.joint_goal_accuracy)
        return msgspec.structs.replace(card, validations=(*card.validations, result))

    def close(self) -> None:
        self._bar.close()
        self._log.close()
        if self._shortened or self._dropped:
            _log.warning(
                "Of the over-long examples, %d lost their oldest turns and %d were dropped.",
                self._shortened,
                self._dropped,
            )
