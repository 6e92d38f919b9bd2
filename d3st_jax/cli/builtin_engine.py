"""Wires an experiment's macros to the built-in engine."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from d3st_jax.cli import seqio_route
from d3st_jax.cli.experiment import TASK_MACROS, Experiment
from d3st_jax.data.batches import Source, TaskSource
from d3st_jax.data.examples import Examples, decoding_examples, training_examples
from d3st_jax.data.tasks import Task
from d3st_jax.data.tokens import Tokenizer
from d3st_jax.decoding.decoder import Decoder, Search
from d3st_jax.decoding.predict import predict
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.errors import InputError, check_at_least, check_choice
from d3st_jax.files import check_free, write_json, write_json_lines
from d3st_jax.models.config import T5Config
from d3st_jax.models.store import Model, ModelCard, open_model, open_vocabulary
from d3st_jax.models.t5 import Params, param_shapes
from d3st_jax.prompts.rows import Row
from d3st_jax.scoring.results import ORIGINAL, Scores
from d3st_jax.scoring.score import score_rows
from d3st_jax.tracking.evaluation import WithheldService, check_candidates
from d3st_jax.training import loop, run_folder
from d3st_jax.training.mesh import Hardware, row_sharding
from d3st_jax.training.optimizer import Adafactor
from d3st_jax.training.step import Objective, Trainer

# What a resumed run may not change. The rest, such as TRAIN_STEPS and the hardware, is free.
_DEFINING_MACROS = (
    "MIXTURE_OR_TASK_NAME",
    "INITIAL_CHECKPOINT_PATH",
    "TASK_FEATURE_LENGTHS",
    "DROP_OVERLONG",
    "USE_CACHED_TASKS",
    "BATCH_SIZE",
    "EVALUATOR_NUM_EXAMPLES",
    "SAMPLE_SEED",
    *(field.name.upper() for cls in (Objective, Adafactor) for field in dataclasses.fields(cls)),
    *(m for m in TASK_MACROS.values() if m != "DATA_DIR" and not m.startswith("DECODE_")),
)

_log = logging.getLogger(__name__)


def train(experiment: Experiment) -> loop.Outcome:
    """Trains, or resumes, the run in MODEL_DIR. Nothing is written until the inputs are checked."""
    run = experiment.path("MODEL_DIR")
    tasks, lengths = seqio_route.own_tasks(experiment), experiment.lengths
    schedule, hardware = experiment.build(loop.Schedule), experiment.build(Hardware)
    objective, optimizer = experiment.build(Objective), experiment.build(Adafactor)
    identity = run_identity(experiment, "builtin")
    run_folder.check_resumable(run, identity)
    corpora = [task.open_corpus() for task in tasks]
    mesh = hardware.mesh()
    model = initial_model(experiment)
    trainer = Trainer(model.config, objective, optimizer, hardware, mesh)
    tokenizer = Tokenizer(
        model.vocabulary, lengths, drop_overlong=experiment.get("DROP_OVERLONG", bool)
    )
    source = _source(experiment, tasks, corpora, tokenizer)
    validate = _validator(experiment, tasks, corpora, tokenizer, trainer, mesh)
    next(source.read(0))  # Lengths that nothing fits should not leave a run behind.
    identity["the number of training examples"] = source.size
    _log.info(
        "Training on %s examples with %d %s device(s), in %s.",
        source.size or "SeqIO's",
        mesh.size,
        jax.default_backend(),
        trainer.network.dtype,
    )
    with run_folder.claim(run, identity, experiment.as_gin()):
        return loop.train(
            run,
            model=model,
            card=ModelCard.of(experiment.task_name, tasks[0] if tasks else None, lengths),
            trainer=trainer,
            source=source,
            schedule=schedule,
            validate=validate,
        )


def run_identity(experiment: Experiment, engine: str) -> dict[str, Any]:
    """Gives the settings that a resumed run may not change."""
    return {"the engine": engine} | {name: experiment.macros[name] for name in _DEFINING_MACROS}


def initial_model(experiment: Experiment) -> Model:
    """Opens INITIAL_CHECKPOINT_PATH, or without one describes a random network of MODEL_SIZE."""
    if name := experiment.get("INITIAL_CHECKPOINT_PATH", str | None):
        return open_checkpoint(experiment, name)
    vocabulary = open_vocabulary(experiment.get("VOCABULARY_PATH", str))
    size = {"vocab_size": -(-len(vocabulary) // 128) * 128} | _size(experiment, required=True)
    check_at_least("MODEL_SIZE's vocab_size", size["vocab_size"], len(vocabulary))
    return Model(config=T5Config(**size), vocabulary=vocabulary)


def _size(experiment: Experiment, *, required: bool = False) -> dict[str, int]:
    size = experiment.get("MODEL_SIZE", dict[str, int] if required else dict[str, int] | None) or {}
    for name in size:
        check_choice("entry of MODEL_SIZE", name, [f.name for f in dataclasses.fields(T5Config)])
    return size


def open_checkpoint(experiment: Experiment, name: str) -> Model:
    """Opens a model, which must be of MODEL_SIZE if that is set."""
    model = open_model(name, experiment.get("VOCABULARY_PATH", str | None))
    for dimension, size in _size(experiment).items():
        if size != (found := getattr(model.config, dimension)):
            raise InputError(
                f"MODEL_SIZE has {dimension} = {size}, but {name} has {found}. "
                "Leave out the size's gin file, or name a checkpoint of that size."
            )
    return model


def _source(
    experiment: Experiment, tasks: Sequence[Task], corpora: Sequence[Corpus], tokenizer: Tokenizer
) -> Source:
    examples = [training_examples(t, corpus=c) for t, c in zip(tasks, corpora, strict=True)]
    direct = TaskSource(examples, tokenizer, experiment.get("RANDOM_SEED", int))
    if not seqio_route.is_needed(experiment):
        return direct
    if tasks:
        next(direct.read(0))  # Inside tf.data, a mistake's message would be buried.
    return seqio_route.training_source(experiment, corpora, tokenizer)


def _validator(
    experiment: Experiment,
    tasks: Sequence[Task],
    corpora: Sequence[Corpus],
    tokenizer: Tokenizer,
    trainer: Trainer,
    mesh: Mesh,
) -> loop.Validate | None:
    """Makes the function that scores the dev split. A mixture's figures are its tasks' mean."""
    limit, search = experiment.get("EVALUATOR_NUM_EXAMPLES", int | None), experiment.build(Search)
    seed = experiment.get("SAMPLE_SEED", int)
    dev_sets = [
        decoding_examples(
            task,
            "dev",
            limit=limit,
            sample_seed=seed,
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
            tokenizer.check_prompt(example)

    def validate(params: Params) -> Mapping[str, float]:
        decoder = Decoder(
            trainer.network,
            params,
            tokenizer.lengths,
            search,
            row_sharding(mesh),
            tokenizer.vocabulary,
        )
        summaries = [
            score_rows(
                e.corpus, "dev", predict(decoder, tokenizer, e, "validating"), partial=True
            ).summary()
            for e in dev_sets
        ]
        shared = [name for name in summaries[0] if all(name in summary for summary in summaries)]
        return {name: sum(s[name] for s in summaries) / len(summaries) for name in shared}

    return validate


class Inference:
    """A checkpoint and the examples that it is to decode, under each schema variant."""

    def __init__(self, experiment: Experiment, *, every_variant: bool) -> None:
        if seqio_route.is_foreign(experiment):
            raise InputError(
                f"The built-in engine trains on {experiment.task_name}, but decodes only our own "
                "tasks. Name one of those, or use --engine=t5x."
            )
        task, *others = experiment.tasks()
        if others:
            names = " or ".join(each.name for each in (task, *others))
            raise InputError(
                f"Decode a mixture one task at a time: set MIXTURE_OR_TASK_NAME to {names}."
            )
        self._experiment = experiment
        self._hardware, self._search = experiment.build(Hardware), experiment.build(Search)
        self.split = experiment.get("SPLIT", str)
        self.corpus = task.open_corpus()
        self._candidates = _candidates(experiment, self.corpus)
        variants = experiment.get("SCHEMA_VARIANTS", list[str] | str | None)
        if not variants:
            variants = [ORIGINAL, *(self.corpus.variants(self.split) if every_variant else ())]
        variants = [variants] if isinstance(variants, str) else variants
        self.examples = {name: self._select(task, name) for name in variants}
        self.model = open_checkpoint(experiment, experiment.get("CHECKPOINT_PATH", str))

    def _select(self, task: Task, variant: str) -> Examples:
        return decoding_examples(
            task,
            self.split,
            variant=None if variant == ORIGINAL else variant,
            limit=self._experiment.get("EVALUATOR_NUM_EXAMPLES", int | None),
            sample_seed=self._experiment.get("SAMPLE_SEED", int),
            corpus=self.corpus,
        )

    def rows(self) -> Iterator[Row]:
        mesh, config = self._hardware.mesh(), self.model.config
        params = self.model.load(self._hardware.shardings(mesh, param_shapes(config)))
        tokenizer = Tokenizer(self.model.vocabulary, self._experiment.lengths)
        network = self._hardware.network(config)
        decoder = Decoder(
            network,
            params,
            tokenizer.lengths,
            self._search,
            row_sharding(mesh),
            tokenizer.vocabulary,
        )
        for variant, examples in self.examples.items():
            _log.info("Decoding %d frames under the %s schema.", len(examples), variant)
            if self._candidates is None:
                yield from predict(decoder, tokenizer, examples)
                continue
            withheld = WithheldService(
                decoder,
                tokenizer,
                examples,
                self.split,
                candidates=self._candidates,
                trained_idle=(self.model.card or ModelCard()).idle_examples > 0,
            )
            yield from withheld.rows()
            _log.info("Without the gold service, %s.", withheld.counts)


def _candidates(experiment: Experiment, corpus: Corpus) -> str | None:
    """Says among which services a turn's are to be found, or None if the gold ones are given."""
    # T5X's engine has neither macro, and always gives the gold service.
    candidates = experiment.macros.get("CANDIDATE_SERVICES", "dialogue")
    if "WITHHOLD_SERVICE" in experiment.macros and experiment.get("WITHHOLD_SERVICE", bool):
        check_candidates(candidates, corpus.kind)
        return str(candidates)
    if candidates != "dialogue":
        raise InputError("CANDIDATE_SERVICES has no effect alone. Set WITHHOLD_SERVICE to True.")
    return None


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
    _write_rows(path, Inference(experiment, every_variant=False).rows())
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
        _write_rows(folder / "predictions.jsonl", rows)
    scores = score_rows(inference.corpus, inference.split, rows)
    if folder and jax.process_index() == 0:
        write_json(folder / "scores.json", scores.to_json())
    return scores
