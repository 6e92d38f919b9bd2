"""The peers' measures. They run in the peers' environment, on the same tokens as ours."""

import functools
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from worker import CORES, WARM_UP_STEPS, Job, serve, timed

Row = list[int]
Decode = Callable[[Sequence[Job]], list[Row]]


def _transformers(job: Job) -> Any:
    import torch
    import transformers

    torch.set_num_threads(job["peer_threads"])
    model = transformers.T5ForConditionalGeneration.from_pretrained(job["exported"])
    return model.to(job["device"])


def _padded(rows: Sequence[Row], device: str, filler: int = 0) -> Any:
    import torch

    width = max(map(len, rows))
    return torch.tensor([row + [filler] * (width - len(row)) for row in rows], device=device)


def transformers_train(job: Job) -> dict[str, Any]:
    """Trains on our length-sorted batches, each padded only to its own longest example."""
    import torch
    from transformers.optimization import Adafactor

    device = job["device"]
    model = _transformers(job)
    forward = torch.compile(model, dynamic=True) if job["torch_compile"] else model
    optimizer = Adafactor(model.parameters(), 1e-3, scale_parameter=False, relative_step=False)
    if job["torch_foreach"]:  # PyTorch's own, which updates all tensors in a few kernels.
        optimizer = torch.optim.Adafactor(model.parameters(), 1e-3, foreach=True)

    def loss_of(network: Any, batch: Sequence[Sequence[Row]]) -> Any:
        inputs = _padded([example[0] for example in batch], device)
        labels = _padded([example[1] for example in batch], device, -100)
        with torch.autocast(device, torch.bfloat16, enabled=job["dtype"] == "bfloat16"):
            return network(inputs, inputs != 0, labels=labels, use_cache=False).loss

    def step(batch: Sequence[Sequence[Row]]) -> float:
        batch = sorted(batch, key=lambda example: len(example[0]))
        tokens, size = sum(len(example[1]) for example in batch), job["peer_microbatch"]
        total = 0.0
        for part in (batch[start : start + size] for start in range(0, len(batch), size)):
            loss = loss_of(forward, part) * sum(len(example[1]) for example in part) / tokens
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return float(total)

    with torch.no_grad():
        first_loss = float(loss_of(model.eval(), job["batches"][0]))
    model.train()
    start = time.perf_counter()
    # A GPU chooses kernels and allocates memory for each new shape.
    for batch in job["batches"][: WARM_UP_STEPS if device == "cpu" else None]:
        step(batch)
    warm_up = time.perf_counter() - start
    return timed(job["batches"], step) | {"warm_up_seconds": warm_up, "first_loss": first_loss}


def _transformers_decoder(job: Job) -> Decode:
    import torch

    model = _transformers(job).to(getattr(torch, job["dtype"])).eval()
    size = job["transformers_batch"]

    def decode(frames: Sequence[Job]) -> list[Row]:
        rows = [frame["inputs"] for frame in frames]
        order = sorted(range(len(rows)), key=lambda i: len(rows[i]))
        outputs = {}
        for batch in (order[start : start + size] for start in range(0, len(order), size)):
            inputs = _padded([rows[i] for i in batch], job["device"])
            with torch.inference_mode():
                written = model.generate(
                    inputs, attention_mask=inputs != 0, max_new_tokens=job["target_limit"]
                )
            for i, row in zip(batch, written[:, 1:].tolist(), strict=True):
                outputs[i] = row[: row.index(1) + 1] if 1 in row else row
        return [outputs[i] for i in range(len(rows))]

    return decode


def convert(job: Job) -> dict[str, Any]:
    """Writes the exported model in CTranslate2's format."""
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(job["exported"]).convert(job["converted"], force=True)
    return {}


def _ctranslate2_decoder(job: Job, *, int8: bool, gold: bool, alone: bool) -> Decode:
    """With `gold`, each step's token is replaced by the right one, as if the model were perfect."""
    import ctranslate2

    pieces = json.loads((Path(job["converted"]) / "shared_vocabulary.json").read_text())
    ids = {piece: token for token, piece in enumerate(pieces)}
    workers = 1 if alone else job["ctranslate2_workers"]
    translator = ctranslate2.Translator(
        job["converted"],
        device=job["device"],
        compute_type="int8" if int8 else job["dtype"],
        inter_threads=workers,
        intra_threads=job["peer_threads"] if alone else max(CORES // workers, 1),
    )
    # It reads past a `</s>` that it is given. So that is left off, and the next token is the end.
    ending = {"end_token": list(range(len(pieces))), "min_decoding_length": 0} if gold else {}

    def decode(frames: Sequence[Job]) -> list[Row]:
        results = translator.translate_batch(  # It sorts by length itself.
            [[pieces[token] for token in frame["inputs"]] for frame in frames],
            [[pieces[token] for token in frame["gold"][:-1]] for frame in frames] if gold else None,
            max_batch_size=1 if alone else job["ctranslate2_batch"],
            beam_size=1,
            max_decoding_length=job["target_limit"],
            return_end_token=True,
            **ending,
        )
        rows = [[ids[piece] for piece in result.hypotheses[0]] for result in results]
        return [[*row[:-1], 1] for row in rows] if gold else rows

    return decode


def _decode(make: Callable[[Job], Decode], job: Job) -> dict[str, Any]:
    decode = make(job)
    for frames in [job["rounds"][0][:1]] if job["device"] == "cpu" else job["rounds"]:
        decode(frames)
    return timed(job["rounds"], decode)


def _turns(make: Callable[[Job], Decode], job: Job) -> dict[str, Any]:
    decode = make(job)
    decode(job["dialogues"][0][:1])
    return timed(job["dialogues"], lambda frames: [decode([frame])[0] for frame in frames])


def versions(job: Job) -> dict[str, Any]:
    """Names the peers' versions."""
    from importlib.metadata import version

    return {name: version(name) for name in ("torch", *job["peers"])}


if __name__ == "__main__":
    measures: dict[str, Callable[[Job], dict[str, Any]]] = {
        "versions": versions,
        "convert": convert,
        "train/transformers": transformers_train,
        "decode/transformers": functools.partial(_decode, _transformers_decoder),
    }
    for suffix in ("", "_int8", "_gold"):
        for kind, measure in (("decode", _decode), ("turn", _turns)):
            flags = {"int8": suffix == "_int8", "gold": suffix == "_gold", "alone": kind == "turn"}
            make = functools.partial(_ctranslate2_decoder, **flags)
            measures[f"{kind}/ctranslate2{suffix}"] = functools.partial(measure, make)
    serve(measures)
