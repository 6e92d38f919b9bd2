"""Makes T5's trainer and predictor from an experiment's macros."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence

import jax

from d3st_jax.data.alphabet import Alphabet
from d3st_jax.data.batches import Source, TaskSource
from d3st_jax.data.examples import Examples
from d3st_jax.data.tokens import Tokenizer
from d3st_jax.data.writer import ExampleWriter
from d3st_jax.errors import InputError, check_at_least, check_choice
from d3st_jax.families.card import ModelCard
from d3st_jax.families.macros import Settings
from d3st_jax.families.protocol import Follower, Params, Predictor, Training
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.follower import T5Follower
from d3st_jax.families.t5.network import network_for, param_shapes
from d3st_jax.families.t5.predict import predict
from d3st_jax.families.t5.search.decoder import Decoder
from d3st_jax.families.t5.search.records import Search
from d3st_jax.families.t5.store import T5Model, open_model, open_vocabulary
from d3st_jax.families.t5.trainer import Objective, T5Trainer, optimizer_for
from d3st_jax.prompts.rows import Row
from d3st_jax.training.loop import Schedule
from d3st_jax.training.mesh import Hardware, row_sharding
from d3st_jax.training.runtime import keep_freed_memory

_log = logging.getLogger(__name__)


def initial_model(settings: Settings) -> T5Model:
    """Opens INITIAL_CHECKPOINT_PATH, or without one describes a random network of MODEL_SIZE."""
    if name := settings["INITIAL_CHECKPOINT_PATH"]:
        return open_checkpoint(settings, name)
    vocabulary = open_vocabulary(settings.get("VOCABULARY_PATH", str))
    size = {"vocab_size": -(-len(vocabulary) // 128) * 128} | _size(settings, dict[str, int])
    check_at_least("MODEL_SIZE's vocab_size", size["vocab_size"], len(vocabulary))
    return T5Model(config=T5Config(**size), vocabulary=vocabulary)


def given_size(settings: Settings) -> T5Config | None:
    """Gives MODEL_SIZE if it is set, with T5's own vocabulary unless it names another's size."""
    size = _size(settings, dict[str, int] | None)
    return T5Config(**size) if size else None


def _size(settings: Settings, kind: object) -> dict[str, int]:
    size = settings.get("MODEL_SIZE", kind) or {}
    for name in size:
        check_choice("entry of MODEL_SIZE", name, [f.name for f in dataclasses.fields(T5Config)])
    return size


def open_checkpoint(settings: Settings, name: str) -> T5Model:
    """Opens a model, which must be of MODEL_SIZE if that is set."""
    model = open_model(name, settings["VOCABULARY_PATH"])
    for dimension, size in _size(settings, dict[str, int] | None).items():
        if size != (found := getattr(model.config, dimension)):
            raise InputError(
                f"MODEL_SIZE has {dimension} = {size}, but {name} has {found}. "
                "Leave out the size's gin file, or name a checkpoint of that size."
            )
    return model


def training(
    settings: Settings,
    examples: Sequence[Examples],
    open_source: Callable[[Tokenizer], Source] | None = None,
) -> Training:
    """Readies T5 for the examples, or for the source that `open_source` gives in their place."""
    keep_freed_memory()
    hardware, search = settings.build(Hardware), settings.build(Search)
    objective, optimizer = settings.build(Objective), optimizer_for(settings)
    mesh, model, lengths = hardware.mesh(), initial_model(settings), settings.lengths
    trainer = T5Trainer(model.config, objective, optimizer, hardware, mesh)
    is_halved = trainer.network.dtype.name == "bfloat16"
    if jax.default_backend() == "gpu" and is_halved and not hardware.fused_attention:
        _log.info("On a GPU, FUSED_ATTENTION is faster. See gin/hardware/one_gpu.gin.")
    tokenizer = Tokenizer(model.vocabulary, lengths, drop_overlong=settings["DROP_OVERLONG"])
    source: Source = TaskSource(examples, tokenizer, settings["RANDOM_SEED"])
    if examples:  # Inside tf.data, a mistake's message would be buried.
        next(source.read(0))
    if open_source:
        source = open_source(tokenizer)
        next(source.read(0))

    def validate(params: Params, dev: Examples) -> Iterator[Row]:
        sharding = row_sharding(mesh)
        decoder = Decoder(trainer.network, params, lengths, search, sharding, model.vocabulary)
        return predict(decoder, tokenizer, dev, "validating")

    return Training(
        trainer=trainer,
        initial=model.load,
        size=source.size,
        batches=functools.partial(settings.build(Schedule).batches, source, lengths),
        save=model.vocabulary.save,
        check=tokenizer.check_prompts,
        predict=validate,
        alphabet=Alphabet.of(model.vocabulary),
    )


@dataclasses.dataclass(frozen=True)
class T5Predictor(Predictor):
    """A T5 that is ready to decode."""

    decoder: Decoder
    tokenizer: Tokenizer
    card: ModelCard

    def alphabet(self) -> Alphabet:
        return Alphabet.of(self.tokenizer.vocabulary)

    def rows(self, examples: Examples) -> Iterator[Row]:
        return predict(self.decoder, self.tokenizer, examples)

    def follower(self, writer: ExampleWriter) -> Follower:
        trained_idle = self.card.idle_examples > 0
        return T5Follower(self.decoder, self.tokenizer, writer, trained_idle=trained_idle)


def predictor(settings: Settings, *, live: bool) -> T5Predictor:
    """Loads CHECKPOINT_PATH."""
    hardware, search = settings.build(Hardware), settings.build(Search)
    name, lengths = settings.get("CHECKPOINT_PATH", str), settings.lengths
    if live:
        model = open_model(name)
        params, sharding = model.load(), None
    else:
        keep_freed_memory()
        model, mesh = open_checkpoint(settings, name), hardware.mesh()
        params = model.load(hardware.shardings(mesh, param_shapes(model.config)))
        sharding = row_sharding(mesh)
    network = network_for(model.config, hardware)
    decoder = Decoder(network, params, lengths, search, sharding, model.vocabulary)
    return T5Predictor(decoder, Tokenizer(model.vocabulary, lengths), model.card or ModelCard())
