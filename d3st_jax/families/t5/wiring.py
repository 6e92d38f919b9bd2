"""Wires an experiment's macros to T5. See `networks.Network`."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence

from d3st_jax.data.batches import Source, TaskSource
from d3st_jax.data.examples import Examples, training_examples
from d3st_jax.data.task_table import Task
from d3st_jax.data.tokens import Tokenizer
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.engines.seqio import route as seqio_route
from d3st_jax.errors import InputError, check_at_least, check_choice
from d3st_jax.experiments.experiment import Experiment
from d3st_jax.families.protocol import Training
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.network import Params, param_shapes
from d3st_jax.families.t5.predict import predict
from d3st_jax.families.t5.search.decoder import Decoder, Search
from d3st_jax.families.t5.store import Model, ModelCard, open_model, open_vocabulary
from d3st_jax.families.t5.trainer import Objective, Trainer
from d3st_jax.prompts.rows import Row
from d3st_jax.tracking.evaluation import WithheldService, check_candidates
from d3st_jax.training.mesh import Hardware, row_sharding
from d3st_jax.training.optimizer import Adafactor

DEFINING_MACROS = (
    "DROP_OVERLONG",
    "USE_CACHED_TASKS",
    *(field.name.upper() for cls in (Objective, Adafactor) for field in dataclasses.fields(cls)),
)

_log = logging.getLogger(__name__)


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


def training(experiment: Experiment, tasks: Sequence[Task], corpora: Sequence[Corpus]) -> Training:
    hardware, search = experiment.build(Hardware), experiment.build(Search)
    objective, optimizer = experiment.build(Objective), experiment.build(Adafactor)
    mesh, model = hardware.mesh(), initial_model(experiment)
    trainer = Trainer(model.config, objective, optimizer, hardware, mesh)
    drop_overlong = experiment.get("DROP_OVERLONG", bool)
    tokenizer = Tokenizer(model.vocabulary, experiment.lengths, drop_overlong=drop_overlong)

    def validate(params: Params, examples: Examples) -> Iterator[Row]:
        decoder = Decoder(
            trainer.network, params, tokenizer.lengths, search, row_sharding(mesh), model.vocabulary
        )
        return predict(decoder, tokenizer, examples, "validating")

    return Training(
        model=model,
        trainer=trainer,
        source=_source(experiment, tasks, corpora, tokenizer),
        check=tokenizer.check_prompt,
        predict=validate,
    )


def predictor(
    experiment: Experiment, task: Task, split: str
) -> Callable[[Examples], Iterator[Row]]:
    hardware, search = experiment.build(Hardware), experiment.build(Search)
    candidates = _candidates(experiment, task)
    model, mesh = (
        open_checkpoint(experiment, experiment.get("CHECKPOINT_PATH", str)),
        hardware.mesh(),
    )
    params = model.load(hardware.shardings(mesh, param_shapes(model.config)))
    network, tokenizer = (
        hardware.network(model.config),
        Tokenizer(model.vocabulary, experiment.lengths),
    )
    decoder = Decoder(
        network, params, tokenizer.lengths, search, row_sharding(mesh), model.vocabulary
    )

    def rows(examples: Examples) -> Iterator[Row]:
        if candidates is None:
            yield from predict(decoder, tokenizer, examples)
            return
        trained_idle = (model.card or ModelCard()).idle_examples > 0
        withheld = WithheldService(
            decoder, tokenizer, examples, split, candidates=candidates, trained_idle=trained_idle
        )
        yield from withheld.rows()
        _log.info("Without the gold service, %s.", withheld.counts)

    return rows


def _candidates(experiment: Experiment, task: Task) -> str | None:
    """Says among which services a turn's are to be found, or None if the gold ones are given."""
    candidates = experiment.get("CANDIDATE_SERVICES", str)
    if experiment.get("WITHHOLD_SERVICE", bool):
        check_candidates(candidates, task.corpus)
        return str(candidates)
    if candidates != "dialogue":
        raise InputError("CANDIDATE_SERVICES has no effect alone. Set WITHHOLD_SERVICE to True.")
    return None
