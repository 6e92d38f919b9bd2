"""What only a GPU can show. Run it with `JAX_PLATFORMS=cuda pytest tests/test_gpu.py`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import d3st_jax
from d3st_jax.families.t5 import layers
from d3st_jax.training.log import read_metrics

pytestmark = pytest.mark.skipif(
    jax.default_backend() != "gpu", reason="needs a GPU: set JAX_PLATFORMS=cuda"
)

SIZE = {"emb_dim": 64, "num_heads": 2, "head_dim": 32, "mlp_dim": 64}
SIZE |= dict.fromkeys(("num_encoder_layers", "num_decoder_layers"), 1)
STEPS = {"TRAIN_STEPS": 200, "EVAL_PERIOD": 200, "LEARNING_RATE": 0.01}


def test_cudnn_gives_the_bias_its_gradient():
    keys = jax.random.split(jax.random.key(0), 4)
    q, k, v = (jax.random.normal(key, (2, 4, 64, 64), jnp.bfloat16) / 3 for key in keys[:3])
    bias = jax.random.normal(keys[3], (1, 4, 64, 64))

    def of_bias(attend):
        def loss(bias):
            mixed = attend(q, layers.KeysValues(k, v), layers.View(bias, jnp.array([64, 40])))
            return jnp.sum(mixed.astype(jnp.float32) ** 2)

        return jax.grad(loss)(bias)

    plain, fused = of_bias(layers.attend), of_bias(layers.attend_fused)
    assert jnp.linalg.norm(fused - plain) < 0.05 * jnp.linalg.norm(plain)


def assert_learnt(run):
    rows = read_metrics(run)
    losses = [row["loss"] for row in rows if row["kind"] == "train"]
    assert np.mean(losses[-20:]) < losses[0] / 2
    assert rows[-1]["kind"] == "validation"


def shared_share(run):
    """Gives the share of frames on which bfloat16 and float32 say the same."""
    halved, whole = (
        d3st_jax.predict(run, DTYPE=dtype, SPLIT="train", FUSED_ATTENTION=False)
        for dtype in ("bfloat16", "float32")
    )
    return np.mean([a.prediction == b.prediction for a, b in zip(halved, whole, strict=True)])


@pytest.fixture
def macros(tiny_sgd, tiny_vocabulary, tmp_path):
    return STEPS | {
        "MODEL_DIR": tmp_path / "run",
        "DATA_DIR": str(tiny_sgd),
        "INITIAL_CHECKPOINT_PATH": None,
        "VOCABULARY_PATH": str(tiny_vocabulary),
        "MODEL_SIZE": SIZE,
        "WARMUP_STEPS": 0,
    }


def test_t5_learns_with_cudnn_and_decodes_alike_in_both_types(macros):
    files = ["gin/sgd/d3st.gin", "gin/hardware/one_gpu.gin"]
    lengths = {"inputs": 128, "targets": 48}
    d3st_jax.train(*files, **macros, BATCH_SIZE=8, TASK_FEATURE_LENGTHS=lengths)
    assert_learnt(macros["MODEL_DIR"])
    assert shared_share(macros["MODEL_DIR"]) > 0.7


def test_the_pointer_learns_and_decodes_alike_in_both_types(macros):
    lengths = {"dialogue": 160, "schema": 320, "queries": 48}
    d3st_jax.train("gin/sgd/pointer.gin", **macros, BATCH_SIZE=3, POINTER_LENGTHS=lengths)
    assert_learnt(macros["MODEL_DIR"])
    assert shared_share(macros["MODEL_DIR"]) > 0.7


def test_trade_learns(tiny_multiwoz, tmp_path):
    macros = {"DATA_DIR": str(tiny_multiwoz), "TRADE_SIZE": 32, "LENGTH_BUCKETS": (96,)}
    macros |= {"TASK_FEATURE_LENGTHS": {"inputs": 96, "targets": 128}, "BATCH_SIZE": 4}
    d3st_jax.train("gin/multiwoz/trade.gin", **macros, **STEPS, MODEL_DIR=tmp_path / "run")
    assert_learnt(tmp_path / "run")
