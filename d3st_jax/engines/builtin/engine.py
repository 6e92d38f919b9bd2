"""The built-in engine's commands, for any network."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from d3st_jax.data.examples import Examples, decoding_examples
from d3st_jax.data.task_table import Task
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.engines.seqio import route as seqio_route
from d3st_jax.errors import InputError
from d3st_jax.experiments.experiment import DECODING_FILE, TASK_MACROS, Experiment
from d3st_jax.families.protocol import Training, network_of
from d3st_jax.families.t5.network import Params
from d3st_jax.families.t5.store import ModelCard, best_checkpoint
from d3st_jax.files import check_free, replacing, write_json, write_json_lines
from d3st_jax.prompts.rows import Row
from d3st_jax.scoring.results import ORIGINAL, Scores
from d3st_jax.scoring.score import score_rows
from d3st_jax.training import loop, run_folder

# What a resumed run may not change. The rest, such as TRAIN_STEPS and the hardware, is free.
_DEFINING_MACROS = (
    "MIXTURE_OR_TASK_NAME",
    "INITIAL_CHECKPOINT_PATH",
    "TASK_FEATURE_LENGTHS",
    "BATCH_SIZE",
    "EVALUATOR_NUM_EXAMPLES",
    "SAMPLE_SEED",
    *(m for m in TASK_MACROS.values() if m != "DATA_DIR" and not m.startswith("DECODE_")),
)

_log = logging.getLogger(__name__)


def train(experiment: Experiment) -> loop.Outcome:
    """Trains, or resumes, the run in MODEL_DIR. Nothing is written until the inputs are checked."""
    run, network = experiment.path("MODEL_DIR"), network_of(experiment)
    tasks, schedule = seqio_route.own_tasks(experiment), experiment.build(loop.Schedule)
    identity = run_identity(experiment, "builtin", ["NETWORK", *network.DEFINING_MACROS])
    run_folder.check_resumable(run, identity)
    corpora = [task.open_corpus() for task in tasks]
    training = network.training(experiment, tasks, corpora)
    validate = _validator(experiment, tasks, corpora, training)
    next(training.source.read(0))  # Lengths that nothing fits should not leave a run behind.
    identity["the number of training examples"] = training.source.size
    size, devices = training.source.size or "SeqIO's", training.trainer.mesh.size
    _log.info("Training on %s examples with %d %s device(s).", size, devices, jax.default_backend())
    card = ModelCard.of(
        experiment.task_name,
        tasks[0] if tasks else None,
        experiment.lengths,
        experiment.get("NETWORK", str),
    )
    with run_folder.claim(run, identity, experiment.as_gin()):
        return loop.train(
            run,
            model=training.model,
            card=card,
            trainer=training.trainer,
            source=training.source,
            schedule=schedule,
            validate=validate,
        )


def run_identity(experiment: Experiment, engine: str, of_network: Sequence[str]) -> dict[str, Any]:
    """Gives the settings that a resumed run may not change, with these macros of its network."""
    names = (*_DEFINING_MACROS, *of_network)
    return {"the engine": engine} | {name: experiment.macros[name] for name in names}


def _validator(
    experiment: Experiment, tasks: Sequence[Task], corpora: Sequence[Corpus], training: Training
) -> loop.Validate | None:
    """Makes the function that scores the dev split. A mixture's figures are its tasks' mean."""
    limit = experiment.get("EVALUATOR_NUM_EXAMPLES", int | None)
    dev_sets = [
        decoding_examples(
            task,
            "dev",
            limit=limit,
            sample_seed=experiment.get("SAMPLE_SEED", int),
            whole_dialogues=False,
            validation=True,
            corpus=corpus,
        )
        for task, corpus in zip(tasks, corpora, strict=True)
        if limit != 0 and "dev" in corpus.splits()
    ]
    if not dev_sets:
        _log.info("No dev examples, so there is no validation and no early stopping.")
        return None
    for examples in dev_sets:  # Better refused now than after the first period of training.
        for example in examples:
            training.check(example)

    def validate(params: Params) -> Mapping[str, float]:
        summaries = [
            score_rows(e.corpus, "dev", training.predict(params, e), partial=True).summary()
            for e in dev_sets
        ]
        shared = [name for name in summaries[0] if all(name in summary for summary in summaries)]
        return {name: sum(s[name] for s in summaries) / len(summaries) for name in shared}

    return validate


class Inference:
    """The examples that an experiment is to decode, under each schema variant."""

    def __init__(self, experiment: Experiment, *, every_variant: bool) -> None:
        if seqio_route.is_foreign(experiment):
            raise InputError(
                f"The built-in engine trains on {experiment.task_name}, but decodes only our own "
                "tasks. Name one of those, or use --engine=t5x."
            )
        self._task, *others = experiment.tasks()
        if others:
            names = " or ".join(each.name for each in (self._task, *others))
            raise InputError(
                f"Decode a mixture one task at a time: set MIXTURE_OR_TASK_NAME to {names}."
            )
        self._experiment = experiment
        self._checkpoint: str | None = None
        self.split = experiment.get("SPLIT", str)
        self.corpus = self._task.open_corpus()
        variants = experiment.get("SCHEMA_VARIANTS", list[str] | str | None)
        if not variants:
            variants = [ORIGINAL, *(self.corpus.variants(self.split) if every_variant else ())]
        variants = [variants] if isinstance(variants, str) else variants
        self.examples = {name: self._select(name) for name in variants}

    def _select(self, variant: str) -> Examples:
        return decoding_examples(
            self._task,
            self.split,
            variant=None if variant == ORIGINAL else variant,
            limit=self._experiment.get("EVALUATOR_NUM_EXAMPLES", int | None),
            sample_seed=self._experiment.get("SAMPLE_SEED", int),
            corpus=self.corpus,
        )

    def rows(self) -> Iterator[Row]:
        """Loads the checkpoint at once, and decodes with it as the rows are asked for."""
        model = Path(name := self._experiment.get("CHECKPOINT_PATH", str)).expanduser()
        model = best_checkpoint(model) or model  # Now, since its run may still be training.
        self._checkpoint = str(model.resolve()) if model.exists() else name
        predict = network_of(self._experiment).predictor(self._experiment, self._task, self.split)
        return (row for named in self.examples.items() for row in predict(_announced(*named)))

    def save_settings(self, folder: Path) -> None:
        """Records what was decoded and how, with paths that hold from any working folder."""
        settings = self._experiment.replace(
            DATA_DIR=str(self.corpus.path.resolve()), CHECKPOINT_PATH=self._checkpoint
        )
        if jax.process_index() == 0:
            with replacing(folder / DECODING_FILE) as file:
                file.write(settings.as_gin().encode())


def _announced(variant: str, examples: Examples) -> Examples:
    _log.info("Decoding %d examples under the %s schema.", len(examples), variant)
    return examples


def _write_rows(path: Path, rows: Any) -> None:
    if jax.process_index() == 0:
        write_json_lines(path, rows)
    else:  # The other processes must still take part in decoding.
        for _ in rows:
            pass


def infer(experiment: Experiment) -> Path:
    """Writes predictions to INFER_OUTPUT_DIR, and returns their file."""
    path = experiment.path("INFER_OUTPUT_DIR") / "predictions.jsonl"
    check_free(path)
    inference = Inference(experiment, every_variant=False)
    _write_rows(path, inference.rows())
    inference.save_settings(path.parent)
    return path


def evaluate(experiment: Experiment) -> Scores:
    """Decodes and scores. If EVAL_OUTPUT_DIR is set, the predictions and scores go there."""
    folder = experiment.path("EVAL_OUTPUT_DIR") if experiment.macros["EVAL_OUTPUT_DIR"] else None
    if folder:
        check_free(folder / "predictions.jsonl")
        check_free(folder / "scores.json")
    inference = Inference(experiment, every_variant=True)
    rows = list(inference.rows())
    if folder:
        inference.save_settings(folder)  # First, since a study takes predictions to mean finished.
        _write_rows(folder / "predictions.jsonl", rows)
    scores = score_rows(inference.corpus, inference.split, rows)
    if folder and jax.process_index() == 0:
        write_json(folder / "scores.json", scores.to_json())
    return scores
