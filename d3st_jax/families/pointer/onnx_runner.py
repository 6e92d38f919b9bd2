"""Runs an exported pointer on ONNX Runtime for `reader`, and imports no JAX.

Shapes: T new positions, K kept ones, L layers, H heads, E head width.
"""

import math
import mmap
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from d3st_jax.errors import InputError, needs_extra
from d3st_jax.families.pointer.heads import FEATURES
from d3st_jax.families.pointer.memory import Encoded
from d3st_jax.families.pointer.predict import PointerPredictor
from d3st_jax.families.pointer.reader import Reader
from d3st_jax.families.pointer.saved import POINTER_FILE, read_own
from d3st_jax.families.t5.config import T5Config
from d3st_jax.files import parse_versioned, plain_path, read_text

ONNX_VERSION = 1
ONNX_FILE = "onnx.json"
GRAPH_FILE = "network.onnx"
WEIGHTS_FILE = "network.data"


class Exported(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What an exported folder says of its network.

    Attributes:
        onnx_version: Covers the folder's layout, and the graph's inputs and outputs.
        checksums: The CRC-32 of each of the network's files. The runtime checks neither.
    """

    onnx_version: int = ONNX_VERSION
    checksums: dict[str, int]

    @classmethod
    def of(cls, folder: Path) -> "Exported":
        """Describes the files as they now are."""
        return cls(checksums={name: _crc(folder / name) for name in (GRAPH_FILE, WEIGHTS_FILE)})


def _crc(path: Path) -> int:
    value = 0
    try:
        with path.open("rb") as file:
            while block := file.read(2**20):
                value = zlib.crc32(block, value)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Copy it again.") from None
    return value


def is_exported(name: str | Path) -> bool:
    """Says whether a name is that of an exported folder, even if it has lost one of its files."""
    return any((Path(name).expanduser() / file).is_file() for file in (ONNX_FILE, GRAPH_FILE))


def kept_names(layers: int) -> list[str]:
    """Names the graph's inputs for what was kept, each [1, H, K, E]."""
    return [f"{half}_{i}" for i in range(layers) for half in ("keys", "values")]


def import_runtime() -> Any:
    """Imports ONNX Runtime, which sends telemetry unless it is told not to before it starts."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with needs_extra("onnx", "An exported model"):
        import onnxruntime
    onnxruntime.disable_telemetry_events()  # For Windows, where that variable is not read.
    return onnxruntime


class OnnxNetwork:
    """A `memory.Network`. Nothing is compiled, so it leaves out the padding that JAX needs."""

    def __init__(self, graph: Path, config: T5Config) -> None:
        runtime = import_runtime()
        options = runtime.SessionOptions()
        # A pass is too short to share among cores. Those are better spent on other conversations.
        options.intra_op_num_threads = 1
        # It would keep a plan for every shape that it meets, and the most memory that any took.
        options.enable_mem_pattern = options.enable_cpu_mem_arena = False
        path = str(plain_path(graph.parent) / graph.name)
        self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._config, self._kept_names = config, kept_names(config.num_encoder_layers)
        features, attended = (each.shape for each in self._session.get_outputs())
        found = (self._session.get_inputs()[0].shape[1], features[1], *attended[:2], attended[3])
        sizes = (len(self._kept_names), config.num_heads, config.head_dim)
        if found != (config.emb_dim, FEATURES, *sizes):
            raise InputError(
                f"{graph} is not the network that its {POINTER_FILE} describes. Export it again."
            )

    def blank(self, size: int) -> Encoded:
        return Encoded(*map(_untouched, self._shapes(size)))

    def _shapes(self, size: int) -> tuple[tuple[int, ...], ...]:
        config = self._config
        attended = (config.num_encoder_layers, 2, config.num_heads, size, config.head_dim)
        return (size, FEATURES), attended

    def __call__(
        self, embedded: np.ndarray, roles: np.ndarray, codes: np.ndarray, kept: Sequence[Encoded]
    ) -> Encoded:
        encoded = Encoded(*(np.zeros(shape, np.float32) for shape in self._shapes(len(embedded))))
        if not (count := _extent(codes.T).stop):
            return encoded
        *to_kept, to_own = np.split(codes[:count], np.cumsum([*map(len, kept)], dtype=int), axis=1)
        seen = [_extent(part) for part in to_kept]
        columns = [part[:, where] for part, where in zip(to_kept, seen, strict=True)]
        parts = [each.part(where).attended for each, where in zip(kept, seen, strict=True)]
        joined = np.concatenate([encoded.part(slice(0)).attended, *parts], axis=3)
        inputs = {
            "embedded": embedded[:count],
            "roles": roles[:count].astype(np.int32),
            "codes": np.concatenate([*columns, to_own[:, :count]], axis=1, dtype=np.int32),
        }
        halves = (half[None] for layer in joined for half in layer)
        inputs.update(zip(self._kept_names, halves, strict=True))
        encoded.features[:count], attended = self._session.run(None, inputs)
        encoded.attended[:, :, :, :count] = attended.reshape(-1, 2, *attended.shape[1:])
        return encoded


def _untouched(shape: tuple[int, ...]) -> np.ndarray:
    """Takes zeros straight from the system, so that room which stays empty costs nothing."""
    pages = mmap.mmap(-1, max(4 * math.prod(shape), 1), access=mmap.ACCESS_COPY)
    return np.ndarray(shape, np.float32, pages)


def _extent(codes: np.ndarray) -> slice:
    """Gives the shortest run of columns outside which all is hidden."""
    used = np.flatnonzero(codes.any(axis=0))
    return slice(used[0], used[-1] + 1) if len(used) else slice(0, 0)


def open_exported(name: str | Path) -> PointerPredictor:
    """Loads a folder that `onnx_export` wrote."""
    folder = Path(name).expanduser()
    text = read_text(path := folder / ONNX_FILE)
    stored = parse_versioned(text, Exported, str(path), "onnx_version", ONNX_VERSION)
    for file, checksum in Exported.of(folder).checksums.items():
        if stored.checksums.get(file) != checksum:
            raise InputError(f"{folder / file} is damaged, or another model's. Copy it again.")
    description, embedding = read_own(folder)
    network = OnnxNetwork(folder / GRAPH_FILE, description.size)
    return PointerPredictor(Reader(network, embedding, description), description.calibration)
