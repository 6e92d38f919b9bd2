import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from d3st_jax.families.t5 import layers
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.dropout import Dropout
from d3st_jax.families.t5.network import T5, random_params
from d3st_jax.families.t5.trainer import summed_loss
from d3st_jax.training.mesh import compute_dtype
from tests.plain import logits_of

CONFIG = T5Config(
    vocab_size=50,
    emb_dim=16,
    num_heads=2,
    head_dim=8,
    mlp_dim=24,
    num_encoder_layers=2,
    num_decoder_layers=2,
)
RNG = np.random.default_rng(0)
INPUTS = RNG.integers(2, 50, (2, 10)) * (np.arange(10) < np.array([[10], [6]]))
TARGETS = RNG.integers(2, 50, (2, 6))


@pytest.fixture(scope="module")
def params():
    return jax.jit(random_params, static_argnums=0)(CONFIG, jax.random.key(0))


def test_a_position_sees_no_later_target(params):
    changed = TARGETS.copy()
    changed[:, 3] = 1
    before, after = (logits_of(T5(CONFIG), params, INPUTS, t) for t in (TARGETS, changed))
    np.testing.assert_array_equal(before[:, :4], after[:, :4])
    assert np.abs(before[:, 4:] - after[:, 4:]).max(axis=-1).min() > 1e-4


def test_padding_changes_nothing(params):
    more = ((0, 1), (0, 150))
    longer = logits_of(T5(CONFIG), params, np.pad(INPUTS, more), np.pad(TARGETS, more))
    np.testing.assert_allclose(
        longer[:2, :6], logits_of(T5(CONFIG), params, INPUTS, TARGETS), atol=1e-5
    )
    assert np.isfinite(longer).all()


def gradient(network, params):
    def loss(params):
        dropout = Dropout(0.1, jax.random.key(0))
        return summed_loss(network.apply({"params": params}, INPUTS, TARGETS, dropout), TARGETS, 0)

    return np.concatenate([x.ravel() for x in jax.tree.leaves(jax.jit(jax.grad(loss))(params))])


def test_gradients_equal_those_of_jaxs_own_attention_products_and_norms(params, monkeypatch):
    ours = gradient(T5(CONFIG), params)
    np.testing.assert_allclose(gradient(T5(CONFIG, rematerialize=True), params), ours, atol=1e-4)
    halved = gradient(T5(CONFIG, jnp.dtype("bfloat16")), params)
    assert np.linalg.norm(halved - ours) < 0.1 * np.linalg.norm(ours)
    monkeypatch.setattr(layers, "_project", lambda x, kernel, _: x @ kernel)
    monkeypatch.setattr(layers, "_Norm", nn.RMSNorm)
    monkeypatch.setattr(layers, "_gated", layers._gated.__wrapped__)
    # No other test has this network, so its layers are traced anew.
    np.testing.assert_allclose(gradient(T5(CONFIG, fused_attention=True), params), ours, atol=1e-4)


def test_dropout_masks_are_unbiased_and_all_differ():
    masks = jax.tree.leaves(Dropout(0.25, jax.random.key(0)).masks(CONFIG, 64, 10, 6))
    values = np.concatenate([mask.ravel() for mask in masks])
    assert len({np.asarray(mask).tobytes() for mask in masks}) == len(masks) == 4 + 2 * 4 + 2 * 6
    assert np.mean(values == 0) == pytest.approx(0.25, abs=0.01)
    assert values.mean() == pytest.approx(1, abs=0.02)


def test_a_cpu_computes_in_float32():
    assert compute_dtype() == ("float32" if jax.default_backend() == "cpu" else "bfloat16")
