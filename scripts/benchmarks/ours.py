"""Our measures, through the same classes that the commands use."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import sentencepiece
from worker import Job, peak_megabytes, serve, timed

from d3st_jax.data.batches import Batch, bucket
from d3st_jax.data.examples import training_examples
from d3st_jax.data.task_table import Task
from d3st_jax.data.tokens import Lengths, Tokenizer, Tokens
from d3st_jax.experiments.experiment import Experiment
from d3st_jax.families.t5.network import network_for, param_shapes
from d3st_jax.families.t5.search.decoder import Decoder
from d3st_jax.families.t5.search.records import Request, Search
from d3st_jax.families.t5.store import T5Model, open_model
from d3st_jax.families.t5.trainer import Objective, T5Trainer, summed_loss
from d3st_jax.prompts.format import Legend
from d3st_jax.training.mesh import Hardware, row_sharding
from d3st_jax.training.optimizer import Adafactor
from d3st_jax.training.runtime import keep_freed_memory, tune_process

LENGTHS = Lengths()


def _one_device(job: Job) -> tuple[T5Model, Hardware, jax.sharding.Mesh]:
    hardware = Hardware(dtype=job["dtype"], fused_attention=job["fused_attention"])
    return open_model(job["model"]), hardware, hardware.mesh(jax.devices()[:1])


def _batch(examples: list[list[list[int]]], buckets: Sequence[int]) -> Batch:
    inputs, targets = (max(len(example[side]) for example in examples) for side in (0, 1))
    return Batch(
        examples=[Tokens(*example) for example in examples],
        input_length=bucket(inputs, buckets, LENGTHS.inputs),
        target_length=bucket(targets, buckets, LENGTHS.targets),
        dropped=0,
    )


def train(job: Job) -> dict[str, Any]:
    """Trains with dropout and Adafactor, after one step of each shape, which compiles it."""
    keep_freed_memory()
    model, hardware, mesh = _one_device(job)
    optimizer = Adafactor(learning_rate=1e-3, warmup_steps=20, decay_steps=500)
    trainer = T5Trainer(model.config, Objective(), optimizer, hardware, mesh)
    state = trainer.start(model.load(trainer.shardings.params))
    files = [] if job["device"] == "cpu" else ["gin/hardware/one_gpu.gin"]
    buckets = Experiment.read(files)["LENGTH_BUCKETS"]
    batches = [_batch(examples, buckets) for examples in job["batches"]]

    def loss(inputs: jax.Array, targets: jax.Array) -> float:
        logits: Any = trainer.network.apply({"params": state.params}, inputs, targets)
        return float(summed_loss(logits, targets, 0.0))

    def step(batch: Batch) -> float:
        nonlocal state
        state, figures = trainer.step(state, *trainer.place(batch))
        return float(figures["loss"])

    tokens = sum(len(example.targets) for example in batches[0].examples)
    first_loss = sum(map(loss, *trainer.place(batches[0]))) / tokens
    start = time.perf_counter()
    shapes = {(batch.input_length, batch.target_length): batch for batch in batches}
    for batch in shapes.values():
        step(batch)
    extra = {"warm_up_seconds": time.perf_counter() - start, "shapes": len(shapes)}
    return timed(batches, step) | extra | {"first_loss": first_loss}


def _decoder(job: Job, search: Search) -> Decoder:
    model, hardware, mesh = _one_device(job)
    params = model.load(hardware.shardings(mesh, param_shapes(model.config)))
    network = network_for(model.config, hardware)
    return Decoder(network, params, LENGTHS, search, row_sharding(mesh), model.vocabulary)


def _request(frame: Job) -> Request:
    legend = msgspec.convert(frame["legend"], Legend)
    thread = tuple(frame["thread"])
    return Request(frame["inputs"], frame["hint"], thread, legend, phrases=frame["phrases"])


def decode(job: Job) -> dict[str, Any]:
    """Decodes each round, and then a tenth of all the frames and all of them at once."""
    keep_freed_memory()
    tune_process()
    decoder = _decoder(job, Search(**job["search"]))
    frames = [frame for frames in job["rounds"] for frame in frames]

    def run(frames: list[Job]) -> list[list[int]]:
        return [output.tokens for output in decoder.decode([_request(frame) for frame in frames])]

    start = time.perf_counter()
    # An accelerator encodes inputs in groups, so its shapes depend on which come together.
    each_length = list({-(-len(frame["inputs"]) // 32): frame for frame in frames}.values())
    for some in [each_length] if job["device"] == "cpu" else job["rounds"]:
        run(some)
    result: dict[str, Any] = {"warm_up_seconds": time.perf_counter() - start}
    passes = decoder.passes
    result |= timed(job["rounds"], run) | {"passes": decoder.passes - passes}
    if job["scaling"]:
        tenth = frames[: len(frames) // 10]
        result["scaling"] = [
            {
                "frames": len(some),
                "seconds": timed([some], run)["seconds"][0],
                "peak_megabytes": peak_megabytes(),
            }
            for some in (tenth, frames)
        ]
    return result


def turns(job: Job) -> dict[str, Any]:
    """Decodes one frame at a time, as the live tracker does, drafting from the last output."""
    tune_process(live=True)
    decoder = _decoder(job, Search(**job["search"]))

    def run(frames: list[Job]) -> list[list[int]]:
        latest: dict[Any, list[int]] = {}
        outputs = []
        for request in map(_request, frames):
            hinted = request._replace(hint=latest.get(request.thread, request.hint))
            latest[request.thread] = decoder.decode([hinted])[0].tokens
            outputs.append(latest[request.thread])
        return outputs

    start = time.perf_counter()
    decoder.warm_up()
    extra = {"warm_up_seconds": time.perf_counter() - start}
    passes = decoder.passes
    return timed(job["dialogues"], run) | extra | {"passes": decoder.passes - passes}


def prepare(job: Job) -> dict[str, Any]:
    """Goes from the training split's files to token ids, beside the least that anyone must do."""
    vocabulary = open_model(job["model"]).vocabulary
    task = Task(name="benchmark", corpus="sgd", data_dir=job["data"], prompts="kst_random")
    texts = [text for e in training_examples(task) for text in (e.inputs, e.targets)]
    processor = sentencepiece.SentencePieceProcessor(model_proto=vocabulary.proto)

    def floor() -> None:
        for path in Path(job["data"]).glob("train/*.json"):
            json.loads(path.read_bytes())
        for text in texts:
            processor.encode(text)

    def ours() -> None:
        tokenizer = Tokenizer(vocabulary, LENGTHS)
        for example in training_examples(task):
            tokenizer.for_training(example)

    seconds = timed([floor, ours], lambda run: run())["seconds"]
    return {"examples": len(texts) // 2, "floor_seconds": seconds[0], "seconds": seconds[1]}


def machine(_: Job) -> dict[str, Any]:
    """Measures the best rate of a large matrix product, which no network's arithmetic beats."""
    on_cpu = jax.default_backend() == "cpu"
    size, dtype = (2048, "float32") if on_cpu else (8192, "bfloat16")
    matrix = jax.random.normal(jax.random.key(0), (size, size), dtype)
    product = jax.jit(jnp.matmul)
    best = min(timed(range(12), lambda _: product(matrix, matrix).block_until_ready())["seconds"])
    return {
        "device": "cpu" if on_cpu else "cuda",
        "device_kind": jax.devices()[0].device_kind,
        "dtype": dtype,
        "flops_per_second": 2 * size**3 / best,
        "jax": jax.__version__,
    }


if __name__ == "__main__":
    serve(
        {
            "machine": machine,
            "train/ours": train,
            "decode/ours": decode,
            "turn/ours": turns,
            "prepare": prepare,
        }
    )
