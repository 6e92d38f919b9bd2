"""A family from outside the package. It learns which words go with which intent, and no slots."""

import random
import zlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from d3st_jax import ServiceState, State
from d3st_jax.families import Answer, Family, Follower, Macro, Predictor, Training, register_family
from d3st_jax.families.card import best_checkpoint
from d3st_jax.families.states import Reading
from d3st_jax.prompts import get_format
from d3st_jax.prompts.text import format_turn
from d3st_jax.training.mesh import Hardware, place_microbatches
from d3st_jax.training.t5x_format import read_weights
from d3st_jax.training.trainer import BaseTrainer


def bucket(text, size):
    return zlib.crc32(text.encode()) % size


def counts(context, size):
    return np.bincount([bucket(word, size) for word in " ".join(context).split()], minlength=size)


class Batch(NamedTuple):
    examples: list
    shortened: int = 0
    dropped: int = 0


class ToyTrainer(BaseTrainer):
    def __init__(self, size, rate):
        self.size, self.rate = size, rate
        shapes = {"table": jax.ShapeDtypeStruct((size, size), jnp.float32)}
        super().__init__(shapes, optax.adam(rate), Hardware(), Hardware().mesh())

    def place(self, batch):
        words = np.float32([counts(e.context, self.size) for e in batch.examples])
        intents = [e.row(e.targets).state.active_intent for e in batch.examples]
        labels = np.int32([bucket(intent, self.size) for intent in intents])
        return tuple(place_microbatches(self.mesh, x[None]) for x in (words, labels))

    def _gradient(self, state, words, labels):
        def loss(params):
            logits = words[0] @ params["table"]
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels[0]).mean()

        return jax.value_and_grad(loss)(state.params)

    def _rate(self, state):
        return jnp.float32(self.rate)


class Toy(Predictor, Follower):
    rule = "any intent"

    def __init__(self, table, writer=None):
        self.table, self.writer = np.asarray(table), writer

    def intent(self, context, names):
        logits = counts(context, len(self.table)) @ self.table
        return max(["NONE", *sorted(names)], key=lambda name: logits[bucket(name, len(logits))])

    def rows(self, examples):
        for e in examples:
            state = State(self.intent(e.context, e.legend.intents))
            yield e.row(get_format(e.format).target(state, e.legend))

    def follower(self, writer):
        return Toy(self.table, writer)

    def read(self, asks):
        answers = []
        for ask in asks:
            context, readings = list(map(format_turn, ask.history.turns)), {}
            for name in ask.services:
                intent = self.intent(context, [i.name for i in self.writer.services[name].intents])
                readings[name] = Reading(text="", state=ServiceState(active_intent=intent))
            chosen = [n for n, r in readings.items() if r.state.active_intent != "NONE"]
            answers.append(Answer(readings, chosen))
        return answers


@register_family
class ToyFamily(Family):
    name = "toy"
    macros = (Macro("TOY_SIZE", int, 256, "How many buckets words and intents are hashed to."),)

    def training(self, settings, examples):
        size, everything = settings["TOY_SIZE"], list(examples[0])

        def batches(first_step):
            for step in range(first_step, settings["TRAIN_STEPS"] + 2):
                yield Batch(random.Random(step).choices(everything, k=settings["BATCH_SIZE"]))

        return Training(
            trainer=ToyTrainer(size, settings["LEARNING_RATE"]),
            initial=lambda places, _: jax.device_put({"table": jnp.zeros((size, size))}, places),
            size=len(everything),
            batches=batches,
            save=lambda folder: None,
            check=lambda dev: None,
            predict=lambda params, dev: Toy(params["table"]).rows(dev),
        )

    def predictor(self, settings, *, live=False):
        folder = settings.path("CHECKPOINT_PATH")
        return Toy(read_weights(best_checkpoint(folder) or folder).read("table"))
