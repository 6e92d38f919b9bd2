"""Makes TRADE's trainer and predictor from an experiment's macros."""

import functools
from collections.abc import Iterator, Sequence

from d3st_jax.data.batches import TaskSource
from d3st_jax.data.examples import Examples
from d3st_jax.data.writer import ExampleWriter
from d3st_jax.dialogue.records import MAIN_DOMAINS
from d3st_jax.errors import InputError, check_at_least
from d3st_jax.families.macros import Settings
from d3st_jax.families.protocol import Follower, Predictor, Training
from d3st_jax.families.trade.network import Trade
from d3st_jax.families.trade.predict import predict
from d3st_jax.families.trade.store import TradeModel, open_trade, read_glove
from d3st_jax.families.trade.trainer import TradeRecipe, TradeTrainer
from d3st_jax.families.trade.words import Words, WordTokenizer
from d3st_jax.prompts.rows import Row
from d3st_jax.training.loop import Schedule
from d3st_jax.training.mesh import Hardware, row_sharding


def _check_task(tasks: Sequence[Examples]) -> None:
    if [(each.corpus.kind, each.writer.prompts) for each in tasks] != [("multiwoz", "trade")]:
        raise InputError(
            "TRADE tracks MultiWOZ's fixed slots. Set MIXTURE_OR_TASK_NAME to multiwoz_trade."
        )


def _tokenizer(settings: Settings, model: TradeModel) -> WordTokenizer:
    check_at_least("HISTORY_TURNS", turns := settings["HISTORY_TURNS"], 1)
    return WordTokenizer(vocabulary=model.vocabulary, lengths=settings.lengths, history_turns=turns)


def _initial_model(settings: Settings, examples: Examples) -> TradeModel:
    check_at_least("TRADE_SIZE", size := settings["TRADE_SIZE"], 1)
    if name := settings["INITIAL_CHECKPOINT_PATH"]:
        model = open_trade(name)
        if model.size != size:
            raise InputError(f"{name} is of size {model.size}. Set TRADE_SIZE to that.")
        if changed := settings.changed(["GLOVE_PATH", "LEAST_WORD_COUNT"]):
            raise InputError(f"{name} has its words and embeddings already. Unset {changed[0]}.")
        return model
    # A left-out domain has its slots too, so that it can be decoded and fine-tuned on.
    (service,) = examples.writer.services.values()
    slots = [slot.name for slot in service.slots if slot.domain in MAIN_DOMAINS]
    words = Words.of(examples, slots, settings["LEAST_WORD_COUNT"])
    has_glove = settings["GLOVE_PATH"] is not None
    vectors = read_glove(settings.path("GLOVE_PATH"), words, size) if has_glove else {}
    return TradeModel(vocabulary=words, size=size, vectors=vectors)


def training(settings: Settings, examples: Sequence[Examples]) -> Training:
    """Readies TRADE for the examples."""
    _check_task(examples)
    recipe, mesh = settings.build(TradeRecipe), Hardware().mesh()
    model = _initial_model(settings, examples[0])
    trainer, tokenizer = TradeTrainer(model.config, recipe, mesh), _tokenizer(settings, model)
    source = TaskSource(examples, tokenizer, recipe.random_seed)
    next(source.read(0))
    return Training(
        trainer=trainer,
        initial=model.load,
        size=source.size,
        batches=functools.partial(settings.build(Schedule).batches, source, settings.lengths),
        save=model.vocabulary.save,
        check=tokenizer.check_prompts,
        predict=lambda params, dev: predict(
            trainer.network, params, row_sharding(mesh), tokenizer, dev, "validating"
        ),
    )


class TradePredictor(Predictor):
    """A TRADE that is ready to decode."""

    def __init__(self, settings: Settings) -> None:
        self._name = settings.get("CHECKPOINT_PATH", str)
        model = open_trade(self._name)
        self._network, self._params = Trade(model.config), model.load()
        self._tokenizer = _tokenizer(settings, model)

    def rows(self, examples: Examples) -> Iterator[Row]:
        _check_task([examples])
        sharding = row_sharding(Hardware().mesh())
        return predict(self._network, self._params, sharding, self._tokenizer, examples)

    def follower(self, writer: ExampleWriter) -> Follower:
        raise InputError(
            f"{self._name} is a TRADE model, which knows only its training slots and cannot track "
            "a schema. Decode it with `d3st infer` or `d3st eval`, or track with another model."
        )
