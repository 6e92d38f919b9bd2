"""Writes a model for T5X or for Hugging Face transformers, with neither installed."""

import base64
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from d3st_jax.data.tokens import Lengths
from d3st_jax.data.vocabulary import EOS_ID, PAD_ID, VOCABULARY_FILE, Vocabulary
from d3st_jax.errors import InputError
from d3st_jax.families.card import CARD_FILE
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.huggingface import huggingface_names
from d3st_jax.families.t5.store import T5Model
from d3st_jax.families.t5.weights import EMBEDDING, T5Weights
from d3st_jax.files import new_folder, plain_path, write_json
from d3st_jax.training import t5x_format

# One file is in memory at a time.
_MOST_BYTES_IN_A_FILE = 5 * 10**9
_SPECIAL_IDS = {"pad_token_id": PAD_ID, "eos_token_id": EOS_ID, "decoder_start_token_id": PAD_ID}


def to_t5x(model: T5Model, out: Path) -> Path:
    """Writes `out/checkpoint_N`, since T5X reads the step from that name, and returns it."""
    weights, step = _weights(model), model.card.step if model.card else 0
    name = f"checkpoint_{step}"
    with new_folder(out) as folder:
        (folder / name).mkdir()
        params = {key: _read(weights, key) for key in _names(model.config)}
        t5x_format.write_weights(folder / name, traverse_util.unflatten_dict(params, sep="/"), step)
        _describe(folder / name, model)
    return out / name


def to_huggingface(model: T5Model, out: Path) -> Path:
    """Writes a folder that transformers loads as a model and as a tokeniser, and returns it."""
    lengths = model.card.lengths if model.card else Lengths()
    with new_folder(out) as folder:
        _write_tokenizer(folder, model.vocabulary, lengths)
        _write_safetensors(folder, _weights(model), _names(model.config))
        write_json(folder / "config.json", _config(model.config))
        # Its default of 20 tokens would cut most states short.
        limit = {"max_new_tokens": lengths.targets}
        write_json(folder / "generation_config.json", _SPECIAL_IDS | limit)
        _describe(folder, model)
    return out


def _weights(model: T5Model) -> T5Weights:
    if model.weights is None:
        raise InputError("The model has no weights yet. Train it first.")
    return model.weights


def _names(config: T5Config) -> dict[str, str]:
    return huggingface_names(config.num_encoder_layers, config.num_decoder_layers)


def _read(weights: T5Weights, name: str, *, transposed: bool = False) -> np.ndarray:
    array = weights.read(name)
    return np.ascontiguousarray(array.T if transposed else array, np.float32)


def _describe(folder: Path, model: T5Model) -> None:
    (folder / VOCABULARY_FILE).write_bytes(model.vocabulary.proto)
    if model.card:
        write_json(folder / CARD_FILE, model.card)


def _config(config: T5Config) -> dict[str, Any]:
    return _SPECIAL_IDS | {
        "architectures": ["T5ForConditionalGeneration"],
        "model_type": "t5",
        "is_encoder_decoder": True,
        "vocab_size": config.vocab_size,
        "d_model": config.emb_dim,
        "d_kv": config.head_dim,
        "d_ff": config.mlp_dim,
        "num_heads": config.num_heads,
        "num_layers": config.num_encoder_layers,
        "num_decoder_layers": config.num_decoder_layers,
        "feed_forward_proj": "gated-gelu",
        "layer_norm_epsilon": 1e-6,
        "relative_attention_num_buckets": 32,
        "relative_attention_max_distance": 128,
        "tie_word_embeddings": False,
    }


def _write_safetensors(folder: Path, weights: T5Weights, names: dict[str, str]) -> None:
    sizes = {name: 4 * math.prod(weights.shapes[name]) for name in names}
    groups = _grouped(sizes.items())
    homes: dict[str, str] = {}
    for number, group in enumerate(groups, start=1):
        part = f"-{number:05}-of-{len(groups):05}" if len(groups) > 1 else ""
        arrays = {names[n]: _read(weights, n, transposed=n != EMBEDDING) for n in group}
        path = folder / f"model{part}.safetensors"
        # safetensors renames a private file into place, whatever the user's umask.
        path.touch()
        mode = path.stat().st_mode
        safetensors.numpy.save_file(arrays, plain_path(folder) / path.name, {"format": "pt"})
        path.chmod(mode)
        homes |= dict.fromkeys(arrays, path.name)
    if len(groups) > 1:
        index = {"metadata": {"total_size": sum(sizes.values())}, "weight_map": homes}
        write_json(folder / "model.safetensors.index.json", index)


def _grouped(sizes: Iterable[tuple[str, int]]) -> list[list[str]]:
    groups: list[list[str]] = []
    room = 0
    for name, size in sizes:
        if size > room:
            groups.append([])
            room = _MOST_BYTES_IN_A_FILE
        groups[-1].append(name)
        room -= size
    return groups


def _write_tokenizer(folder: Path, vocabulary: Vocabulary, lengths: Lengths) -> None:
    """Describes the SentencePiece model to the tokenizers library.

    Markers stay ordinary pieces, whose score of 0 beats any other way to spell them. As added
    tokens they would change the spaces around them.
    """
    model = ModelProto.FromString(vocabulary.proto)
    ids = {"pad_token": PAD_ID, "eos_token": EOS_ID, "unk_token": model.trainer_spec.unk_id}
    special = {role: model.pieces[token].piece for role, token in ids.items()}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    characters = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    word_starts = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    end = special["eos_token"]
    first, second = ([{"Sequence": {"id": name, "type_id": 0}}, _special(end)] for name in "AB")
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": ids[role], "content": piece, "special": True, **flags}
            for role, piece in special.items()
        ],
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": characters}
        if characters
        else None,
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "WhitespaceSplit"}, word_starts],
        },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": first,
            "pair": first + second,
            "special_tokens": {end: {"id": end, "ids": [EOS_ID], "tokens": [end]}},
        },
        "decoder": word_starts,
        "model": {
            "type": "Unigram",
            "unk_id": ids["unk_token"],
            "vocab": [(entry.piece, entry.score) for entry in model.pieces],
        },
    }
    write_json(folder / "tokenizer.json", tokenizer)
    settings = {
        "tokenizer_class": "T5Tokenizer",
        "extra_ids": 0,
        "model_max_length": lengths.inputs,
        "clean_up_tokenization_spaces": False,
    }
    write_json(folder / "tokenizer_config.json", settings | special)


def _special(piece: str) -> dict[str, Any]:
    return {"SpecialToken": {"id": piece, "type_id": 0}}
