"""TRADE's network against the paper's equations, written out in NumPy."""

import jax
import numpy as np
import pytest

from d3st_jax.errors import InputError
from d3st_jax.families.trade.network import Trade, TradeConfig
from d3st_jax.families.trade.store import TradeModel, random_params, read_glove
from d3st_jax.families.trade.words import UNKNOWN_ID, Words

CONFIG = TradeConfig(vocab_size=12, slots=("hotel-area", "hotel-day", "train-day"), size=8)
# Word 7 occurs twice, 13 is outside the vocabulary, and the second row is padded.
INPUTS = np.array([[7, 13, 5, 7, 9], [6, 8, 11, 0, 0]], np.int32)
WORDS = Words(("<pad>", "</s>", "<unk>", "none", "dontcare", "hotel", "é"), CONFIG.slots)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def gru(p, h, x):
    (xr, xz, xn) = np.split(x @ p["input_kernel"] + p["input_bias"], 3)
    (hr, hz, hn) = np.split(h @ p["state_kernel"] + p["state_bias"], 3)
    z = sigmoid(xz + hz)
    return z * h + (1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn)


def by_the_paper(p, words, domain, slot, fed):
    """One pair's gate, and its distribution at the first step and after each word of `fed`."""
    embeddings = p["words"]

    def embed(word):
        return embeddings[word if word < len(embeddings) else UNKNOWN_ID]

    def read(direction, sequence):
        states = [np.zeros(CONFIG.size)]
        for word in sequence:
            states.append(gru(p[direction], states[-1], embed(word)))
        return np.array(states[1:])

    forward, backward = read("forward", words), read("backward", words[::-1])
    history, h = forward + backward[::-1], forward[-1] + backward[-1]
    contexts, distributions = [], []
    for w in [p["domains"][domain] + p["slots"][slot], *map(embed, fed)]:
        h = gru(p["decoder"], h, w)
        attention = softmax(history @ h)
        contexts.append(attention @ history)
        switch = np.concatenate([h, w, contexts[-1]]) @ p["switch"]["kernel"] + p["switch"]["bias"]
        mixed = np.zeros(len(embeddings) + INPUTS.shape[1])
        mixed[: len(embeddings)] = sigmoid(switch) * softmax(embeddings @ h)
        np.add.at(mixed, words, (1 - sigmoid(switch)) * attention)
        distributions.append(mixed)
    return softmax(contexts[0] @ p["gate"]["kernel"] + p["gate"]["bias"]), distributions


def test_the_distributions_are_the_papers_and_sum_to_one():
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: random_params(CONFIG, jax.random.key(0)))
    params = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(np.float32), shapes)
    assert (len(params["domains"]), len(params["slots"])) == (2, 2)
    fed = (13, 4)

    @jax.jit
    def run(params):
        network = Trade(CONFIG).bind({"params": params})
        encoded = network.encode(INPUTS)
        steps = [network.step(encoded, *network.first_inputs(encoded))]
        for word in fed:
            steps.append(network.step(encoded, steps[-1][0], network.embed(np.full((2, 3), word))))
        at = [[m.probability(INPUTS, np.full((2, 3), w)) for w in (7, 13)] for _, m in steps]
        gates = jax.nn.softmax(network(INPUTS)[0])
        return gates, [m.distribution(INPUTS) for _, m in steps], at

    gates, distributions, at = map(np.array, run(params))
    np.testing.assert_allclose(distributions.sum(axis=-1), 1, atol=1e-5)
    np.testing.assert_allclose(np.moveaxis(at, 1, -1), distributions[..., [7, 13]], atol=1e-6)
    for row, words in enumerate(INPUTS):
        for pair, (domain, slot) in enumerate([(0, 0), (0, 1), (1, 1)]):
            gate, expected = by_the_paper(params, words[words > 0], domain, slot, fed)
            np.testing.assert_allclose(gates[row, pair], gate, atol=1e-5)
            np.testing.assert_allclose(distributions[:, row, pair], expected, atol=1e-5)


def test_glove_fills_the_first_columns_of_known_words(tmp_path):
    text = "\ufeffhotel 1 2\r\n\r\nhotel . . 8 9\r\nzebra 3 4\r\né 5 6\r\n"
    (tmp_path / "glove.txt").write_bytes(text.encode())
    vectors = read_glove(tmp_path / "glove.txt", WORDS, 8)
    plain, filled = (
        np.array(TradeModel(vocabulary=WORDS, size=8, vectors=v).load()["words"])
        for v in ({}, vectors)
    )
    plain[5:, :2] = [[1, 2], [5, 6]]
    np.testing.assert_array_equal(filled, plain)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("the 1 2\nhotel 1", "line 2: 'hotel' lacks the 2 numbers"),
        ("hotel 1 nan", "line 1"),
        ("zebra 1 2", "none of the corpus's words"),
        ("", "none of the corpus's words"),
        ("hotel" + " 1" * 9, "Set TRADE_SIZE"),
    ],
)
def test_a_bad_glove_file_is_named(tmp_path, text, message):
    (tmp_path / "glove.txt").write_text(text)
    with pytest.raises(InputError, match=f"glove.txt.*{message}"):
        read_glove(tmp_path / "glove.txt", WORDS, 8)
