"""The network against T5's encoder, and training's layout against tracking's."""

import jax
import numpy as np
import pytest

from d3st_jax.data.writer import ExampleWriter
from d3st_jax.dialogue.records import USER, State, Turn
from d3st_jax.families.pointer import heads, sight
from d3st_jax.families.pointer.dialogues import Labelled, checked_questions
from d3st_jax.families.pointer.items import Role
from d3st_jax.families.pointer.network import Continued, Packed, Pointer
from d3st_jax.families.pointer.predict import dialogue_guesses
from d3st_jax.families.pointer.rows import RowLengths, RowWriter
from d3st_jax.families.pointer.store import PointerModel
from d3st_jax.families.t5.dropout import StackMasks
from d3st_jax.families.t5.network import T5
from d3st_jax.families.t5.store import open_model
from tests.families.pointer import random_world as world


def test_with_every_mask_open_the_encoder_is_t5s(tiny_run):
    t5 = open_model(tiny_run)
    model = PointerModel.on(t5, window=512, seed=0)
    tokens = np.random.default_rng(0).integers(3, len(t5.vocabulary), 150)
    embedded, places = model.embedding.table[tokens], np.arange(len(tokens))

    def theirs(network):
        return network.encoder(network._embed(tokens[None]), np.array([150]), StackMasks())

    def ours(network):
        codes = Continued(sight.code(sight.SAME_RUN, places - places[:, None]))
        x, bias = network.begin(embedded, np.full(150, Role.USER), codes)
        for layer in network.encoder.layers:
            x, _ = layer(x, bias)
        return network.encoder.encoder_norm(x)

    expected = jax.jit(lambda p: T5(t5.config).apply({"params": p}, method=theirs))(t5.load())
    found = jax.jit(lambda p: Pointer(t5.config).apply({"params": p}, method=ours))(model.load())
    np.testing.assert_allclose(found, expected, atol=1e-4)


@jax.jit
def said_in_training(params, row):
    outputs = Pointer(world.CONFIG).apply({"params": params}, *row[:2], Packed(*row.codes))
    count = len(row.scene.ends)
    tokens, phrases, queries = jax.numpy.split(outputs, [count, count + row.means.shape[1]])
    phrases = row.means @ phrases
    queries = heads.with_phrases(queries, phrases, row.scene)
    return heads.read_heads(queries, tokens, phrases, row.scene)


@pytest.mark.parametrize("seed", range(3))
def test_a_training_row_answers_as_tracking_does_whatever_shares_it(tiny_vocabulary, seed):
    model = world.predictor(tiny_vocabulary, seed)
    services = world.services(seed)
    writer = ExampleWriter(services={service.name: service for service in services})
    dialogues = []
    for service in services:
        turns = [t for t in world.turns(f"{seed}{service.name}") if 0 < len(t.utterance) < 20][:4]
        turns.append(Turn(USER, "yes two"))
        states = {n: {service.name: State()} for n, t in enumerate(turns) if t.speaker == USER}
        dialogues.append(Labelled(service.name, tuple(turns), states))
    lengths = RowLengths(dialogue=world.WINDOW, schema=512, queries=64)
    row, is_cut = RowWriter(writer, model.reader.embedding, lengths).write(dialogues, "")
    said = said_in_training(world.params(seed), row)
    is_item = (row.targets.roles >= Role.TEXT) & (row.targets.roles != Role.SERVICE)

    questions = checked_questions(writer, model.reader.embedding.tokenizer)
    guesses = [
        guess
        for dialogue in dialogues
        for *_, guesses in dialogue_guesses(model.reader, dialogue, questions)
        for guess in guesses
    ]
    assert not is_cut
    np.testing.assert_allclose(
        np.sort(said.yes[is_item]), sorted(g.yes for g in guesses), atol=1e-3
    )
    changes = sorted(guess.change for guess in guesses)
    np.testing.assert_allclose(np.sort(said.change[is_item]), changes, atol=1e-3)
