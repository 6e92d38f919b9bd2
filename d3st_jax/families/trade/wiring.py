"""Wires an experiment's macros to TRADE. See `networks.Network`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

from d3st_jax.data.batches import TaskSource
from d3st_jax.data.examples import Examples, training_examples
from d3st_jax.data.task_table import Task
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.dialogue.records import MAIN_DOMAINS
from d3st_jax.engines.seqio import route as seqio_route
from d3st_jax.errors import InputError, check_at_least
from d3st_jax.experiments.experiment import Experiment
from d3st_jax.families.protocol import Training
from d3st_jax.families.trade.network import Trade
from d3st_jax.families.trade.predict import predict
from d3st_jax.families.trade.store import TradeModel, open_trade, read_glove
from d3st_jax.families.trade.trainer import TradeRecipe, TradeTrainer
from d3st_jax.families.trade.words import Words, WordTokenizer
from d3st_jax.prompts.rows import Row
from d3st_jax.training.mesh import Hardware, row_sharding

DEFINING_MACROS = (
    *("TRADE_SIZE", "HISTORY_TURNS", "LEAST_WORD_COUNT", "GLOVE_PATH"),
    *(field.name.upper() for field in dataclasses.fields(TradeRecipe)),
)


def _check_task(tasks: Sequence[Task]) -> None:
    if [(task.corpus, task.prompts) for task in tasks] != [("multiwoz", "trade")]:
        raise InputError(
            "TRADE tracks MultiWOZ's fixed slots. Set MIXTURE_OR_TASK_NAME to multiwoz_trade."
        )


def _tokenizer(experiment: Experiment, model: TradeModel) -> WordTokenizer:
    check_at_least("HISTORY_TURNS", turns := experiment.get("HISTORY_TURNS", int | None), 1)
    return WordTokenizer(
        vocabulary=model.vocabulary, lengths=experiment.lengths, history_turns=turns
    )


def _initial_model(experiment: Experiment, examples: Examples) -> TradeModel:
    check_at_least("TRADE_SIZE", size := experiment.get("TRADE_SIZE", int), 1)
    if name := experiment.get("INITIAL_CHECKPOINT_PATH", str | None):
        model = open_trade(name)
        if model.size != size:
            raise InputError(f"{name} is of size {model.size}. Set TRADE_SIZE to that.")
        if changed := experiment.changed(["GLOVE_PATH", "LEAST_WORD_COUNT"]):
            raise InputError(f"{name} has its words and embeddings already. Unset {changed[0]}.")
        return model
    # A left-out domain has its slots too, so that it can be decoded and fine-tuned on.
    (service,) = examples.writer.services.values()
    slots = [slot.name for slot in service.slots if slot.domain in MAIN_DOMAINS]
    words = Words.of(examples, slots, experiment.get("LEAST_WORD_COUNT", int))
    has_glove = experiment.get("GLOVE_PATH", str | None) is not None
    vectors = read_glove(experiment.path("GLOVE_PATH"), words, size) if has_glove else {}
    return TradeModel(vocabulary=words, size=size, vectors=vectors)


def training(experiment: Experiment, tasks: Sequence[Task], corpora: Sequence[Corpus]) -> Training:
    _check_task(tasks)
    if seqio_route.is_needed(experiment):
        raise InputError("TRADE reads the corpus's own folder. Drop --tfds_data_dir.")
    recipe, mesh = experiment.build(TradeRecipe), Hardware().mesh()
    examples = training_examples(tasks[0], corpus=corpora[0])
    model = _initial_model(experiment, examples)
    trainer, tokenizer = TradeTrainer(model.config, recipe, mesh), _tokenizer(experiment, model)
    return Training(
        model=model,
        trainer=trainer,
        source=TaskSource([examples], tokenizer, recipe.random_seed),
        check=tokenizer.check_prompt,
        predict=lambda params, dev: predict(
            trainer.network, params, row_sharding(mesh), tokenizer, dev, "validating"
        ),
    )


def predictor(
    experiment: Experiment, task: Task, split: str
) -> Callable[[Examples], Iterator[Row]]:
    _check_task([task])
    model, sharding = (
        open_trade(experiment.get("CHECKPOINT_PATH", str)),
        row_sharding(Hardware().mesh()),
    )
    tokenizer = _tokenizer(experiment, model)
    return functools.partial(predict, Trade(model.config), model.load(), sharding, tokenizer)
