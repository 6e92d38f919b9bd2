"""The pointer's training step and passes as shapes alone.

The shapes are those that the real writer and reader give for a made-up dialogue.
"""

import string
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, SingleDeviceSharding
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from d3st_jax.data.vocabulary import Vocabulary
from d3st_jax.data.writer import ExampleWriter
from d3st_jax.dialogue.records import USER, Service, Slot, State, Turn
from d3st_jax.families.macros import Settings
from d3st_jax.families.pointer import runner, wiring
from d3st_jax.families.pointer.dialogues import Labelled, worded
from d3st_jax.families.pointer.embedding import Embedding
from d3st_jax.families.pointer.memory import Encoded
from d3st_jax.families.pointer.network import Layer, Pointer, param_shapes
from d3st_jax.families.pointer.reader import Reader
from d3st_jax.families.pointer.rows import RowWriter
from d3st_jax.families.pointer.saved import Description
from d3st_jax.families.pointer.text import Tokenizer
from d3st_jax.families.pointer.trainer import Adam, PointerTrainer
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.wiring import given_size
from d3st_jax.training.mesh import Hardware, bytes_on_device, compute_dtype, microbatch_sharding
from d3st_jax.training.programs import Programs, Stage, placed

_SERVICE = Service("taxi", (Slot("place", "where to"),), description="taxis")
_DIALOGUE = Labelled(
    "made up", (Turn(USER, "to leeds"),), {0: {"taxi": State(slot_values={"place": ("leeds",)})}}
)


def programs(settings: Settings, hardware: Hardware, mesh: Mesh) -> Programs:
    """Describes a network of MODEL_SIZE, or without one of the initial checkpoint's size."""
    lengths = wiring.row_lengths(settings)
    config = _size(settings, lengths.dialogue)
    network = Pointer(config, compute_dtype(hardware.dtype), hardware.rematerialize)
    writer, embedding = ExampleWriter(services={"taxi": _SERVICE}), _embedding(config.emb_dim)
    row, _ = RowWriter(writer, embedding, lengths).write([_DIALOGUE], "plan")
    parts = hardware.microbatches(mesh, settings["BATCH_SIZE"], len(row.roles))
    batch = tuple(_described(leaf, *parts) for leaf in jax.tree.leaves(row))
    recorder = _Recorder(network)
    reader = Reader(recorder, embedding, Description(size=config, window=lengths.dialogue))
    reader.warm_up([((), (worded(writer, "taxi"),))], queries=1)
    return Programs(
        trainer=PointerTrainer(network, settings.build(Adam), hardware, mesh),
        batch=placed(batch, microbatch_sharding(mesh)),
        row=f"{len(row.roles)} positions",
        decoding_rows=1,
        stages=_stages(network, recorder.largest, SingleDeviceSharding(mesh.devices.flat[0])),
    )


def _size(settings: Settings, window: int) -> T5Config:
    if config := given_size(settings):
        return wiring.with_encoder_layers(settings, config)
    return wiring.initial_pointer(settings, window).description.size


def _embedding(width: int) -> Embedding:
    """Makes one of zeros, for a vocabulary of single letters."""
    model = ModelProto()
    for piece in ("<pad>", "</s>"):
        model.pieces.add(piece=piece, type=model.SentencePiece.CONTROL)
    model.pieces.add(piece="<unk>", type=model.SentencePiece.UNKNOWN)
    for letter in f"▁{string.ascii_lowercase}":
        model.pieces.add(piece=letter)
    model.normalizer_spec.name = "identity"
    vocabulary = Vocabulary(model.SerializeToString())
    return Embedding(Tokenizer(vocabulary), np.zeros((len(vocabulary), width), np.float32))


def _described(array: np.ndarray, *leading: int) -> jax.ShapeDtypeStruct:
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    return jax.ShapeDtypeStruct((*leading, *array.shape), dtype)


class _Recorder(runner.JaxNetwork):
    """Computes nothing, and keeps the shapes of the largest pass that it is asked for."""

    def __init__(self, network: Pointer) -> None:
        self._network, self._pairs = network, 0
        self.largest: Any = None

    def __call__(
        self, embedded: np.ndarray, roles: np.ndarray, codes: np.ndarray, kept: Sequence[Encoded]
    ) -> Encoded:
        if codes.size > self._pairs:
            seen = [tuple(each.attended[0]) for each in kept]
            self._pairs = codes.size
            self.largest = jax.tree.map(_described, ((embedded, roles, codes), seen))
        return self.blank(len(embedded))


def _stages(network: Pointer, largest: Any, device: SingleDeviceSharding) -> Iterator[Stage]:
    """Follows `JaxNetwork`, which has all the parameters on one device, and its layers' again."""

    def kept(params: Any) -> Any:
        ready = runner.JaxNetwork(network, params)
        return ready._ends, ready._layers

    whole = param_shapes(network.config)
    (ends, layers), (inputs, seen) = placed((jax.eval_shape(kept, whole), largest), device)
    x, bias = placed(runner._begin.eval_shape(network, ends, *inputs), device)
    held = bytes_on_device((whole, layers, inputs, seen, x, bias))
    layer = Layer(network.config, network.dtype)
    yield Stage(runner._begin.lower(network, ends, *inputs), held)
    yield Stage(runner._layer.lower(layer, layers[0], x, bias, seen), held)
    yield Stage(runner._finish.lower(network, ends, x), held)
