import dataclasses
import random

import jax
import numpy as np
import optax
import pytest
from jax.sharding import AbstractMesh

from d3st_jax.data.batches import Batch, padded
from d3st_jax.data.tokens import Tokens
from d3st_jax.experiments.experiment import Experiment
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.network import T5, random_params
from d3st_jax.families.t5.trainer import Objective, T5Trainer
from d3st_jax.training.mesh import Hardware, microbatch_sharding
from d3st_jax.training.optimizer import Adafactor, RelativeAdam
from d3st_jax.training.runtime import Program, compiler_options
from d3st_jax.training.t5x_format import flatten

CONFIG = T5Config(
    vocab_size=64,
    emb_dim=16,
    num_heads=4,
    head_dim=4,
    mlp_dim=32,
    num_encoder_layers=1,
    num_decoder_layers=1,
)
OPTIMIZER = Adafactor(learning_rate=0.01, warmup_steps=2)


def random_batches(size):
    rng = random.Random(0)

    def row(most):
        return [rng.randrange(2, 64) for _ in range(rng.randint(1, most))]

    steps = [[Tokens(row(12), row(6)) for _ in range(size)] for _ in range(2)]
    return [Batch(examples=e, input_length=16, target_length=8, dropped=0) for e in 2 * steps]


@pytest.fixture(scope="module")
def initial():
    return jax.device_get(jax.jit(random_params, static_argnums=0)(CONFIG, jax.random.key(0)))


def run(initial, objective, devices, size=8, **hardware):
    hardware = Hardware(**hardware)
    trainer = T5Trainer(
        CONFIG, objective, OPTIMIZER, hardware, hardware.mesh(jax.devices()[:devices])
    )
    state = trainer.start(jax.device_put(initial, trainer.shardings.params))
    losses = []
    for batch in random_batches(size):
        before = state
        state, figures = trainer.step(state, *trainer.place(batch))
        losses.append(float(figures["loss"]))
        assert all(leaf.is_deleted() for leaf in jax.tree.leaves(before.params))
    return losses, flatten(state.params)


@pytest.fixture(scope="module")
def one_device(initial):
    return run(initial, Objective(), 1)[0]


@pytest.mark.parametrize(
    ("hardware", "shard_shape"),
    [
        ({}, (16, 32)),
        ({"num_partitions": 2, "shard_parameters": True, "rematerialize": True}, (8, 16)),
        ({"num_partitions": 4}, (16, 8)),
    ],
    ids=["4x1", "2x2", "1x4"],
)
def test_a_mesh_gives_one_devices_losses(initial, one_device, hardware, shard_shape):
    losses, params = run(initial, Objective(), 4, **hardware)
    np.testing.assert_allclose(losses, one_device, atol=1e-4, rtol=0)
    assert params["encoder/layers_0/mlp/wi_0/kernel"].addressable_data(0).shape == shard_shape


def test_a_step_by_layers_equals_the_whole_program_and_shares_its_parts(caplog):
    deep = dataclasses.replace(CONFIG, num_encoder_layers=3, num_decoder_layers=2)
    hardware, rng = Hardware(num_microbatches=2), np.random.default_rng(0)
    mesh = hardware.mesh(jax.devices("cpu")[:1])
    trainer = T5Trainer(deep, Objective(z_loss=1e-2), OPTIMIZER, hardware, mesh)
    shapes = trainer.abstract_state.params
    params = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype(x.dtype), shapes)
    ours, whole = (
        trainer.start(jax.device_put(params, trainer.shardings.params)) for _ in range(2)
    )
    # Long enough padding that the output head skips some of it.
    batches = [dataclasses.replace(batch, target_length=24) for batch in random_batches(7)]
    for batch in batches[:2]:
        arrays = trainer.place(batch)
        ours, figures = trainer.step(ours, *arrays)
        whole, expected = trainer.compiled(*arrays)(whole, arrays)
        for name, figure in expected.items():
            assert float(figures[name]) == pytest.approx(float(figure), rel=1e-4)
    for name, array in flatten(whole.params).items():
        np.testing.assert_allclose(flatten(ours.params)[name], array, atol=1e-4, err_msg=name)
    if jax.default_backend() == "cpu":
        with jax.log_compiles():
            trainer.step(ours, *trainer.place(dataclasses.replace(batches[0], input_length=12)))
        compiled = [line for line in caplog.messages if line.startswith("Compiling")]
        assert sum("_look_across" in line for line in compiled) == 2  # Forward and backward.
        assert not any("_look_back" in line or "_update" in line for line in compiled)


def test_each_step_draws_its_own_dropout(initial):
    still, hardware = Adafactor(learning_rate=0), Hardware()
    trainer = T5Trainer(CONFIG, Objective(), still, hardware, hardware.mesh(jax.devices()[:1]))
    state, losses = trainer.start(jax.device_put(initial, trainer.shardings.params)), set()
    for _ in range(3):
        state, figures = trainer.step(state, *trainer.place(random_batches(8)[0]))
        losses.add(float(figures["loss"]))
    assert len(losses) == 3


def test_rounded_products_change_the_losses_only_a_little(initial, one_device):
    losses, params = run(initial, Objective(), 1, round_products=True)
    assert 0 < np.abs(np.subtract(losses, one_device)).max() < 0.02
    assert {str(array.dtype) for array in params.values()} == {"float32"}


@pytest.mark.parametrize(("faster", "precision"), [(True, "bfloat16"), (False, "highest")])
def test_products_are_rounded_by_default_never_and_with_none_where_it_is_faster(
    monkeypatch, faster, precision
):
    monkeypatch.setattr("d3st_jax.training.mesh.multiplies_bfloat16", lambda: faster)
    assert Hardware(dtype="float32").training_precision() == "highest"
    expected = precision if jax.default_backend() == "cpu" else "highest"
    assert Hardware(dtype="float32", round_products=None).training_precision() == expected


@pytest.mark.parametrize(("dtype", "precision"), [("bfloat16", "high"), ("float32", "highest")])
def test_a_gpu_uses_its_matrix_units_throughout_a_bfloat16_step(monkeypatch, dtype, precision):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert Hardware(dtype=dtype).training_precision() == precision
    with jax.default_matmul_precision("float32"):
        assert Hardware(dtype=dtype).training_precision() == "float32"


def test_a_flag_of_the_users_overrides_our_option_for_the_gpus_compiler(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=0")
    assert compiler_options() == {"xla_gpu_enable_triton_gemm": False}
    monkeypatch.setattr(jax, "jit", lambda function, compiler_options: lambda: compiler_options)
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=true")
    assert Program(print)() == {"xla_gpu_autotune_level": 0}


def test_microbatches_on_two_devices_give_a_plain_steps_losses(initial):
    @jax.jit
    def plain_step(params, state, inputs, targets):
        def loss(params):
            logits = T5(CONFIG).apply({"params": params}, inputs, targets)
            each = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
            return (each + 1e-2 * jax.nn.logsumexp(logits, -1) ** 2).mean(where=targets > 0)

        value, grads = jax.value_and_grad(loss)(params)
        updates, state = OPTIMIZER.build().update(grads, state, params)
        return optax.apply_updates(params, updates), state, value

    params, state, expected = initial, OPTIMIZER.build().init(initial), []
    for batch in random_batches(7):
        inputs, targets = (padded([e[side] for e in batch.examples], 7, 12) for side in (0, 1))
        params, state, loss = plain_step(params, state, inputs, targets)
        expected.append(float(loss))
    losses, _ = run(initial, Objective(dropout_rate=0, z_loss=1e-2), 2, size=7, num_microbatches=3)
    np.testing.assert_allclose(losses, expected, atol=1e-4, rtol=0)
    assert losses[2] < losses[0]


def test_the_rate_warms_up_and_may_decay():
    steady = Adafactor(learning_rate=1.0, warmup_steps=4)
    np.testing.assert_allclose(steady.rate(np.array([0, 1, 3, 999])), [0.25, 0.5, 1, 1])
    decaying = Adafactor(learning_rate=1.0, warmup_steps=2, decay_steps=6)
    np.testing.assert_allclose(decaying.rate(np.arange(8)), [0.5, 1, 1, 0.75, 0.5, 0.25, 0, 0])


@pytest.mark.parametrize("scaled", [False, True])
def test_adafactor_follows_the_papers_equations(scaled):
    rng = np.random.default_rng(0)
    weights = 5 * rng.standard_normal((6, 4))
    settings = Adafactor(learning_rate=0.1, warmup_steps=0, scale_by_parameter=scaled).build()
    state, rows, columns = settings.init(weights.astype("f")), 0, 0
    for step in range(1, 5):
        grad = step * rng.standard_normal((6, 4)) / 10
        update, state = settings.update(grad.astype("f"), state, weights.astype("f"))
        grad /= max(1, np.linalg.norm(grad))
        fresh = step**-0.8
        rows = (1 - fresh) * rows + fresh * (grad**2).sum(1)
        columns = (1 - fresh) * columns + fresh * (grad**2).sum(0)
        direction = grad / np.sqrt(np.outer(rows, columns) / rows.sum())
        direction /= max(1, np.sqrt(np.mean(direction**2)))
        size = 0.1 * (np.sqrt(np.mean(weights**2)) if scaled else 1)
        np.testing.assert_allclose(update, -size * direction, rtol=1e-4)


def test_adam_follows_the_papers_equations_in_units_of_the_weights():
    rng = np.random.default_rng(0)
    weights = 5 * rng.standard_normal((6, 4))
    settings = RelativeAdam(learning_rate=0.1, warmup_steps=0).build()
    state, mean, square = settings.init(weights.astype("f")), 0, 0
    for step in range(1, 5):
        grad = step * rng.standard_normal((6, 4)) / 10
        update, state = settings.update(grad.astype("f"), state, weights.astype("f"))
        grad /= max(1, np.linalg.norm(grad))
        mean, square = 0.9 * mean + 0.1 * grad, 0.98 * square + 0.02 * grad**2
        direction = mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.98**step))
        size = 0.1 * np.sqrt(np.mean(weights**2))
        np.testing.assert_allclose(update, -size * direction, rtol=1e-3)


def test_long_batches_are_split_to_fit():
    mesh = AbstractMesh((2, 1), ("data", "model"))
    assert Hardware().microbatches(mesh, 32, 128) == (1, 32)
    assert Hardware().microbatches(mesh, 32, 1024) == (8, 4)
    assert Hardware().microbatches(mesh, 3, 9999) == (2, 2)
    assert Hardware().microbatches(mesh, 32, 128, room=1024) == (2, 16)


def test_xxl_lowers_for_64_devices_without_being_allocated():
    experiment = Experiment.read(["gin/models/xxl.gin", "gin/hardware/tpu_slice.gin"])
    config, hardware = T5Config(**experiment.macros["MODEL_SIZE"]), experiment.build(Hardware)
    mesh = AbstractMesh((64 // hardware.num_partitions, hardware.num_partitions), ("data", "model"))
    trainer = T5Trainer(config, Objective(), Adafactor(), hardware, mesh)
    place = microbatch_sharding(mesh)
    batch = [jax.ShapeDtypeStruct((1, 32, n), np.int32, sharding=place) for n in (1024, 128)]
    assert "mhlo.num_partitions = 64" in trainer.lower(*batch, platform="tpu").as_text()
    leaves = jax.tree.leaves(trainer.abstract_state.params)
    whole = sum(leaf.size for leaf in leaves)
    assert 11.0e9 < whole < 11.2e9
    assert (
        sum(np.prod(leaf.sharding.shard_shape(leaf.shape)) for leaf in leaves) < 1.01 * whole / 64
    )
