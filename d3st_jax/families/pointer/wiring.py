"""Makes the pointer's trainer and predictor from an experiment's macros."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import msgspec
from jax.sharding import NamedSharding, PartitionSpec

from d3st_jax.data.examples import Examples
from d3st_jax.dialogue.records import State
from d3st_jax.errors import InputError, check_at_least, check_choice
from d3st_jax.families.macros import Settings
from d3st_jax.families.pointer.batches import RowSource
from d3st_jax.families.pointer.calibration import Calibration
from d3st_jax.families.pointer.dialogues import checked_questions
from d3st_jax.families.pointer.network import Pointer
from d3st_jax.families.pointer.predict import PointerPredictor, as_row, predict
from d3st_jax.families.pointer.reader import Reader
from d3st_jax.families.pointer.rows import RowLengths
from d3st_jax.families.pointer.runner import JaxNetwork
from d3st_jax.families.pointer.saved import write_own
from d3st_jax.families.pointer.store import PointerModel, is_pointer, open_pointer
from d3st_jax.families.pointer.trainer import Adam, PointerTrainer
from d3st_jax.families.protocol import Params, Training
from d3st_jax.families.states import ServiceState
from d3st_jax.families.t5.config import T5Config
from d3st_jax.families.t5.wiring import initial_model
from d3st_jax.prompts.rows import Row
from d3st_jax.training.mesh import Hardware, compute_dtype
from d3st_jax.training.runtime import keep_freed_memory

# Macros that every family is given, with what the pointer does in their place.
_UNUSED = {
    "TASK_FEATURE_LENGTHS": "Set POINTER_LENGTHS instead.",
    "IDLE_EXAMPLES": "It always learns from absent services, so unset it.",
}


def row_lengths(settings: Settings) -> RowLengths:
    """Reads POINTER_LENGTHS."""
    for name in (given := settings["POINTER_LENGTHS"]):
        check_choice("entry of POINTER_LENGTHS", name, vars(RowLengths()))
    return RowLengths(**given)


def with_encoder_layers(settings: Settings, size: T5Config) -> T5Config:
    """Cuts an encoder to ENCODER_LAYERS."""
    check_at_least("ENCODER_LAYERS", layers := settings["ENCODER_LAYERS"], 1)
    if layers and layers > size.num_encoder_layers:
        name = settings["INITIAL_CHECKPOINT_PATH"] or "MODEL_SIZE"
        raise InputError(
            f"ENCODER_LAYERS is {layers}, but the encoder of {name} has only "
            f"{size.num_encoder_layers}. Lower it, or set it to None."
        )
    return dataclasses.replace(size, num_encoder_layers=layers or size.num_encoder_layers)


def initial_pointer(settings: Settings, window: int) -> PointerModel:
    """Opens INITIAL_CHECKPOINT_PATH, which is a pointer or the T5 for a new one."""
    if (name := settings["INITIAL_CHECKPOINT_PATH"]) and is_pointer(name):
        model = open_pointer(name)
    else:
        model = PointerModel.on(initial_model(settings), window, settings["RANDOM_SEED"])
    size, lower_case = with_encoder_layers(settings, model.description.size), settings["LOWER_CASE"]
    tokenizer = dataclasses.replace(model.embedding.tokenizer, lower_case=lower_case)
    return PointerModel(
        description=msgspec.structs.replace(
            model.description, size=size, window=window, lower_case=lower_case
        ),
        embedding=dataclasses.replace(model.embedding, tokenizer=tokenizer),
        weights=model.weights,
    )


class _Validator:
    """Decodes dev examples, and saves the calibration that the newest parameters' answers give."""

    def __init__(self, model: PointerModel, trainer: PointerTrainer) -> None:
        self._description, self._embedding = model.description, model.embedding
        self._trainer = trainer
        self._answers: list[tuple[ServiceState, State]] = []

    def predict(self, params: Params, dev: Examples) -> Iterator[Row]:
        everywhere = NamedSharding(self._trainer.mesh, PartitionSpec())
        whole = jax.tree.map(lambda x: x.addressable_data(0), jax.device_put(params, everywhere))
        network = JaxNetwork(self._trainer.network, whole)
        reader = Reader(network, self._embedding, self._description)
        for frame, state in predict(reader, Calibration(), dev, "validating"):
            self._answers.append((state, frame.state))
            yield as_row(dev.writer, frame, state)
        # A mixture's dev sets come one after another, and `save` follows them all.
        calibration = Calibration.fit(self._answers)
        self._description = msgspec.structs.replace(self._description, calibration=calibration)

    def save(self, folder: Path) -> None:
        write_own(folder, self._description, self._embedding)
        self._answers = []


def training(settings: Settings, examples: Sequence[Examples]) -> Training:
    """Readies a pointer for the examples."""
    for name in settings.changed(_UNUSED):
        raise InputError(f"The pointer network cannot honour {name}. {_UNUSED[name]}")
    keep_freed_memory()
    hardware, lengths = settings.build(Hardware), row_lengths(settings)
    optimizer, mesh = settings.build(Adam), hardware.mesh()
    model = initial_pointer(settings, lengths.dialogue)
    source = RowSource(examples, model.embedding, lengths, settings["RANDOM_SEED"])
    network = Pointer(model.description.size, compute_dtype(hardware.dtype), hardware.rematerialize)
    trainer = PointerTrainer(network, optimizer, hardware, mesh)
    validator = _Validator(model, trainer)

    def check(dev: Examples) -> None:
        checked_questions(dev.writer, model.embedding.tokenizer)

    return Training(
        trainer=trainer,
        initial=model.load,
        size=source.size,
        batches=functools.partial(source.batches, settings["BATCH_SIZE"]),
        save=validator.save,
        check=check,
        predict=validator.predict,
        alphabet=model.embedding.tokenizer.alphabet(),
    )


def predictor(settings: Settings) -> PointerPredictor:
    """Loads CHECKPOINT_PATH onto one device. Its size and window are its own."""
    model = open_pointer(settings.get("CHECKPOINT_PATH", str))
    network = Pointer(model.description.size, compute_dtype(settings.build(Hardware).dtype))
    reader = Reader(JaxNetwork(network, model.load()), model.embedding, model.description)
    return PointerPredictor(reader, model.description.calibration)
