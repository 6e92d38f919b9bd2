"""Reads T5 v1.1 from a Hugging Face folder or the hub, without PyTorch and without pickles."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import huggingface_hub
import msgspec
import numpy as np
import safetensors
from flax import serialization, traverse_util

from d3st_jax.data.vocabulary import VOCABULARY_FILE
from d3st_jax.errors import InputError
from d3st_jax.families.t5.weights import EMBEDDING, OUTPUT_HEAD, T5Weights
from d3st_jax.files import read_json

_SAFETENSORS = "model*.safetensors"
# Some of Google's T5 v1.1 repositories offer only this beside PyTorch's pickle.
_FLAX_FILE = "flax_model.msgpack"
_PROJECTIONS = {"query": "q", "key": "k", "value": "v", "out": "o"}
_SUBLAYERS = {
    "encoder": [("attention", "attention", "SelfAttention")],
    "decoder": [
        ("self_attention", "self_attention", "SelfAttention"),
        ("cross_attention", "encoder_decoder_attention", "EncDecAttention"),
    ],
}

_log = logging.getLogger(__name__)


class _Config(msgspec.Struct):
    """The parts of config.json that the weights' shapes do not show."""

    num_layers: int = 0
    num_decoder_layers: int | None = None
    feed_forward_proj: str = "relu"
    relative_attention_max_distance: int = 128


def huggingface_names(encoder_layers: int, decoder_layers: int) -> dict[str, str]:
    """Maps T5X's parameter names to Hugging Face's. All but the embedding are stored transposed."""
    names = {EMBEDDING: "shared", OUTPUT_HEAD: "lm_head"}
    for stack, count in (("encoder", encoder_layers), ("decoder", decoder_layers)):
        names[f"{stack}/{stack}_norm/scale"] = f"{stack}.final_layer_norm"
        names[f"{stack}/relpos_bias/rel_embedding"] = (
            f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        )
        for i in range(count):
            ours, theirs = f"{stack}/layers_{i}", f"{stack}.block.{i}.layer"
            for j, (norm, module, their_module) in enumerate(_SUBLAYERS[stack]):
                names[f"{ours}/pre_{norm}_layer_norm/scale"] = f"{theirs}.{j}.layer_norm"
                for name, letter in _PROJECTIONS.items():
                    names[f"{ours}/{module}/{name}/kernel"] = (
                        f"{theirs}.{j}.{their_module}.{letter}"
                    )
            mlp = f"{theirs}.{len(_SUBLAYERS[stack])}"
            names[f"{ours}/pre_mlp_layer_norm/scale"] = f"{mlp}.layer_norm"
            for name in ("wi_0", "wi_1", "wo"):
                names[f"{ours}/mlp/{name}/kernel"] = f"{mlp}.DenseReluDense.{name}"
    return {ours: f"{theirs}.weight" for ours, theirs in names.items()}


def download(name: str, *, weights: bool = True) -> Path:
    """Gives a hub model's folder in the local cache, fetching what is not there yet."""
    patterns = ["config.json", VOCABULARY_FILE]
    folder = _snapshot(name, [*patterns, _SAFETENSORS] if weights else patterns)
    if weights and not any(folder.glob(_SAFETENSORS)):
        folder = _snapshot(name, [_FLAX_FILE])
    return folder


def _snapshot(name: str, patterns: Sequence[str]) -> Path:
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=list(patterns)))
    except Exception as error:  # The hub's errors and its HTTP client's share no other base.
        _log.debug("The hub failed.", exc_info=True)
        raise InputError(
            f"The model {name} is no folder here, and the Hugging Face hub did not give it "
            f"({str(error).strip().partition(chr(10))[0]}). Check its name and the connection, "
            "or name a folder."
        ) from None


def read_weights(folder: Path) -> T5Weights:
    """Opens the weights in a Hugging Face folder."""
    config = read_json(folder / "config.json", _Config)
    if config.feed_forward_proj != "gated-gelu" or config.relative_attention_max_distance != 128:
        raise InputError(
            f"{folder / 'config.json'} does not describe T5 v1.1, with its gated-gelu layers. "
            "Use a model such as google/t5-v1_1-base or google/flan-t5-small."
        )
    shapes, read = _open_arrays(folder)
    names = huggingface_names(config.num_layers, config.num_decoder_layers or config.num_layers)
    return T5Weights(
        origin=str(folder),
        shapes={
            ours: shapes[theirs][:: 1 if ours == EMBEDDING else -1]
            for ours, theirs in names.items()
            if theirs in shapes
        },
        read=lambda name: read(names[name]) if name == EMBEDDING else read(names[name]).T,
    )


def _open_arrays(folder: Path) -> tuple[dict[str, tuple[int, ...]], Callable[[str], np.ndarray]]:
    """Gives shapes and a reader, both under PyTorch's names and in its orientation."""
    if paths := sorted(folder.glob(_SAFETENSORS)):
        return _open_safetensors(paths)
    if (folder / _FLAX_FILE).exists():
        arrays = _read_flax_file(folder / _FLAX_FILE)
        return {name: array.shape for name, array in arrays.items()}, arrays.__getitem__
    raise InputError(
        f"{folder} has no model.safetensors. PyTorch's .bin files are pickles, which are never "
        "opened here: load the model in transformers and call save_pretrained() to convert it."
    )


def _open_safetensors(
    paths: Sequence[Path],
) -> tuple[dict[str, tuple[int, ...]], Callable[[str], np.ndarray]]:
    shapes, homes = {}, {}
    for path in paths:
        try:
            with safetensors.safe_open(path, "numpy") as file:
                for name in file.offset_keys():
                    shapes[name], homes[name] = tuple(file.get_slice(name).get_shape()), path
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is damaged ({error}). Download it again.") from None

    def read(name: str) -> np.ndarray:
        with safetensors.safe_open(homes[name], "numpy") as file:
            return file.get_tensor(name)

    return shapes, read


def _read_flax_file(path: Path) -> dict[str, np.ndarray]:
    try:
        tree = serialization.msgpack_restore(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Download it again.") from None
    return {
        ".".join((*module, "weight")): array.T if kind == "kernel" else array
        for (*module, kind), array in traverse_util.flatten_dict(tree).items()
    }
