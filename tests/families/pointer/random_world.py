"""Seeded random schemas, conversations and weights, for the pointer's property tests."""

import functools
import random
from pathlib import Path

import jax
import msgspec
import numpy as np

from d3st_jax.data.vocabulary import Vocabulary
from d3st_jax.dialogue.records import SYSTEM, USER, Intent, Service, Slot, Turn
from d3st_jax.families.card import ModelCard
from d3st_jax.families.pointer import heads
from d3st_jax.families.pointer.calibration import Calibration
from d3st_jax.families.pointer.embedding import Embedding
from d3st_jax.families.pointer.network import Pointer, param_shapes
from d3st_jax.families.pointer.predict import PointerPredictor
from d3st_jax.families.pointer.reader import Reader
from d3st_jax.families.pointer.runner import JaxNetwork
from d3st_jax.families.pointer.saved import Description
from d3st_jax.families.pointer.text import Tokenizer
from d3st_jax.families.t5.config import T5Config
from d3st_jax.tracking.tracker import Tracker

CONFIG = T5Config(
    vocab_size=384, emb_dim=32, num_heads=2, head_dim=8, mlp_dim=32, num_encoder_layers=2
)
WINDOW = 160
WORDS = [
    "the",
    "a",
    "city",
    "book",
    "for",
    "want",
    "to",
    "at",
    "seven",
    "table",
    "train",
    "hotel",
    "two",
    "2",
    "day",
    "time",
    "please",
    "yes",
    "no",
]
ODD = [
    "Zürich",
    "東京",
    "naïve",
    "e\u0301te\u0301",
    "$4.50",
    "7:30pm,",
    "İzmir",
    "[user]",
    "🙂",
    "ﬁne",
]


def embedding(vocabulary_file: Path, lower_case=True) -> Embedding:
    table = np.random.default_rng(0).standard_normal((384, CONFIG.emb_dim), np.float32)
    return Embedding(Tokenizer(Vocabulary.read(vocabulary_file), lower_case), table)


@functools.cache
def params(seed=0):
    """No parameter is at its first value, so every kind of pair and every feature matters."""
    rng = np.random.default_rng(seed)

    def draw(path, leaf):
        scale = leaf.shape[0] ** -0.5 if path[-1].key == "kernel" else 0.5
        return rng.normal(path[-1].key == "scale", scale, leaf.shape).astype(np.float32)

    drawn = jax.tree.map_with_path(draw, param_shapes(CONFIG))
    heads.feature(drawn["features"]["bias"], "empty")[:] = 1  # Some slots fill, and some do not.
    return jax.device_put(drawn)


class Watched(JaxNetwork):
    """Records each pass's count of real positions, and its shape."""

    def __init__(self, seed=0):
        super().__init__(Pointer(CONFIG), params(seed))
        self.passes = []

    def __call__(self, embedded, roles, codes, kept):
        self.passes.append((int(codes.any(axis=1).sum()), codes.shape))
        return super().__call__(embedded, roles, codes, kept)


class Unrun(Watched):
    """Answers at random, for tests of what is asked of the network. Nothing is compiled."""

    def __call__(self, embedded, roles, codes, kept):
        self.passes.append((int(codes.any(axis=1).sum()), codes.shape))
        encoded = self.blank(len(codes))
        encoded.features[:] = np.random.default_rng(len(self.passes)).normal(
            size=encoded.features.shape
        )
        return encoded


def predictor(vocabulary_file, seed=0, network=Watched, **described):
    description = Description(size=CONFIG, window=WINDOW, **described)
    return PointerPredictor(
        Reader(network(seed), embedding(vocabulary_file), description), Calibration()
    )


def tracker(model, services):
    return Tracker({s.name: s for s in services}, ModelCard(network="pointer"), predictor=model)


def words(rng, least, most, pool=WORDS):
    return " ".join(rng.choices(pool, k=rng.randint(least, most)))


def service(rng, name, slots=3):
    def slot(number):
        options = tuple(rng.sample(WORDS, 3)) if number % 2 else ()
        return Slot(f"slot_{number}", words(rng, 1, 3), bool(options), options)

    intents = tuple(Intent(f"Do{number}", words(rng, 1, 2)) for number in range(2))
    return Service(name, tuple(map(slot, range(slots))), intents, words(rng, 1, 3))


def services(seed, count=2):
    rng = random.Random(f"services/{seed}")
    return [service(rng, f"s{chr(97 + number % 26)}{number // 26}") for number in range(count)]


def turns(seed, count=14):
    """Either side may speak several times in a row, at length, in odd characters or not at all."""
    rng = random.Random(f"turns/{seed}")

    def turn(speaker):
        least, most = rng.choices([(0, 0), (1, 8), (70, 90)], [1, 10, 1])[0]
        return Turn(speaker, words(rng, least, most, WORDS * 3 + ODD))

    return [*(turn(rng.choice([USER, SYSTEM])) for _ in range(count - 1)), Turn(USER, "book two")]


def follow(conversation, said, given=None):
    """Adds turns, and gives the states after each of the user's."""
    found = []
    for turn in said:
        if turn.speaker == USER:
            found.append(conversation.add_user(turn.utterance, given))
        else:
            conversation.add_system(turn.utterance)
    return found


def assert_alike(first, second):
    """Equal, apart from the rounding of confidences."""
    first, second = (jax.tree.flatten(msgspec.to_builtins(each)) for each in (first, second))
    assert first[1] == second[1]
    for a, b in zip(first[0], second[0], strict=True):
        assert abs(a - b) < 1e-3 if isinstance(a, float) else a == b
