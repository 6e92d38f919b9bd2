"""Reads what runs and decodings have left, and finds what was published for their settings."""

import dataclasses
import functools
import logging
import operator
import os
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.corpus import Corpus, split_name
from d3st_jax.errors import InputError
from d3st_jax.experiments.experiment import DECODING_FILE, TASK_MACROS, Experiment
from d3st_jax.experiments.modules import import_modules_in
from d3st_jax.families.card import CONFIG_FILE, is_run
from d3st_jax.reporting.systems import Curve, Published, System
from d3st_jax.reporting.trials import Trial
from d3st_jax.scoring.reading import read_rows
from d3st_jax.studies.plan import BUNDLED, Plan, read_study
from d3st_jax.training.log import read_metrics

_BOTH = ("corpus", "left_out_domain", "active_domains_only", "domain_prefix")
_TRAINED_AS = operator.attrgetter(
    *_BOTH, "prompts", "domains", "accumulate_slots", "few_shot_share"
)
_DECODED_AS = operator.attrgetter(*_BOTH, "decoding_format", "decode_domains")
# They tell SGD's test split from a user's own in its layout, for which nothing was published.
_SGD_SERVICES = frozenset({"Alarm_1", "Buses_3", "Restaurants_2", "Trains_1"})

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SystemReader:
    """Scores predictions against `data` and `split`, or else what they were decoded from."""

    data: Path | None = None
    split: str | None = None
    _corpora: dict[tuple[Path, str | None], Corpus] = dataclasses.field(default_factory=dict)

    def system(
        self,
        label: str,
        predictions: Sequence[Path],
        runs: Sequence[Path],
        published: Published | None = None,
    ) -> System:
        """Reads each seed's file of predictions, and each seed's run."""
        trials = [self._trial(path) for path in predictions]
        if trials and runs and not published:
            published = _published_for(runs[0], predictions[0], trials[0])
        curves = [Curve.of(read_metrics(run)) for run in runs]
        settings = _settings(runs[0] if runs else None, predictions[0] if predictions else None)
        return System(
            label=label, trials=trials, curves=curves, published=published, settings=settings
        )

    def _trial(self, path: Path) -> Trial:
        _log.info("Scoring %s", path)
        settings, shards = decoding_of(path), shards_of(path)
        try:
            rows = [row for shard in shards for row in read_rows(shard)]
        except InputError:  # Its format may be the user's own.
            if not (named := _settings_file(path)):
                raise
            import_modules_in(named)
            rows = [row for shard in shards for row in read_rows(shard)]
        data = self.data or (settings and _corpus_folder(settings))
        split = self.split or (settings and settings.get("SPLIT", str))
        if not data or not split:
            raise InputError(
                f"{path} has no {DECODING_FILE} beside it to name its corpus and split. Give "
                "--data and --split."
            )
        key = (data, rows[0].recipe.get("corpus"))
        try:
            if key not in self._corpora:
                self._corpora[key] = open_corpus(*key)
            return Trial.of(self._corpora[key], split_name(split), rows)
        except InputError as error:
            hint = "" if data.exists() or self.data else " If it has moved, give --data."
            raise InputError(f"Cannot score {path}: {error}{hint}") from None


def _settings(run: Path | None, predictions: Path | None) -> dict[str, Any]:
    """Gives how a system was trained and decoded, as far as either is recorded."""
    settings: dict[str, Any] = {}
    if run and (run / CONFIG_FILE).exists():
        settings |= Experiment.saved(run / CONFIG_FILE).affecting("training", "stopping")
    elif run and run.exists():
        _log.warning("%s is missing, so the run's settings are not shown.", run / CONFIG_FILE)
    if predictions and (decoding := decoding_of(predictions)):
        settings |= decoding.affecting("results")
        # Decoding has its own values of these, which need not be the run's.
        fixed = decoding.affecting("training")
        for name in ("MIXTURE_OR_TASK_NAME", "TASK_FEATURE_LENGTHS", *TASK_MACROS.values()):
            if name in fixed and settings.setdefault(name, fixed[name]) != fixed[name]:
                settings[f"{name} in decoding"] = fixed[name]
    return {name: value for name, value in settings.items() if not name.startswith("RANDOM_SEED")}


def decoding_of(predictions: Path) -> Experiment | None:
    """Gives the settings that `infer` or `eval` saved beside a file of predictions."""
    path = _settings_file(predictions)
    return Experiment.saved(path) if path else None


def _settings_file(predictions: Path) -> Path | None:
    paths = [predictions.with_name(DECODING_FILE)]
    if not is_run(predictions.parent):  # T5X's scripts leave a config of their own.
        paths.append(predictions.with_name(CONFIG_FILE))
    return next((path for path in paths if path.exists()), None)


def _corpus_folder(settings: Experiment) -> Path | None:
    folder = settings["DATA_DIR"] or os.environ.get("D3ST_DATA_DIR")
    return Path(folder).expanduser() if folder else None


def shards_of(predictions: Path) -> list[Path]:
    """Gives all the files of one decoding: those that T5X cut it into, or else the one."""
    if not (match := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})", predictions.name)):
        return [predictions]
    names = (f"{match[1]}-{shard:05}-of-{match[2]}" for shard in range(int(match[2])))
    shards = list(map(predictions.with_name, names))
    if missing := [shard for shard in shards if not shard.exists()]:
        raise InputError(f"{missing[0]} is missing. Decode every shard first.")
    return shards


def _published_for(run: Path, predictions: Path, trial: Trial) -> Published | None:
    decoding, signature = decoding_of(predictions), trial.signature
    if not decoding or signature["split"] != "test" or signature["version"] not in (None, "2.4"):
        return None
    if signature["corpus"] == "sgd" and not set(trial.services) >= _SGD_SERVICES:
        return None
    try:
        return _all_published().get(_method(Experiment.saved(run / CONFIG_FILE), decoding))
    except InputError:  # Another project's task.
        return None


def _method(training: Experiment, decoding: Experiment) -> Hashable:
    """Gives what tells one published row from another. Size and budget are left out of it."""
    return (
        tuple(map(_TRAINED_AS, training.tasks())),
        tuple(map(_DECODED_AS, decoding.tasks())),
        decoding.get("WITHHOLD_SERVICE", bool),
    )


@functools.cache
def _all_published() -> dict[Hashable, Published]:
    found = {}
    for plan in (Plan(study=read_study(path)) for path in BUNDLED.values()):
        for row in plan.study.rows:
            if published := plan.study.published(row):
                jobs = (plan.training(row, 0), plan.decoding(row, 0))
                found[_method(*(job.experiment() for job in jobs))] = published
    return found
