"""TFDS builders for SGD and MultiWOZ, with states, acts and schemas, made from local folders."""

import contextlib
import itertools
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.corpus import Corpus, split_name
from d3st_jax.dialogue.records import Dialogue, Frame, State
from d3st_jax.errors import InputError

_DIALOGUES_PER_READ = 512


def _features() -> tfds.features.FeaturesDict:
    many, text = tfds.features.Sequence, tfds.features.Text
    frame = {
        "service": text(),
        "has_state": np.bool_,
        "active_intent": text(),
        "requested_slots": many(text()),
        "slot_values": many({"slot": text(), "values": many(text())}),
        "actions": many({"act": text(), "slot": text(), "values": many(text())}),
        "has_spans": np.bool_,
        "spans": many({"slot": text(), "start": np.int32, "exclusive_end": np.int32}),
    }
    turn = {"speaker": text(), "utterance": text(), "frames": many(frame)}
    return tfds.features.FeaturesDict(
        {"dialogue_id": text(), "services": many(text()), "turns": many(turn)}
    )


def _frame_features(frame: Frame) -> dict[str, Any]:
    state = frame.state or State()
    return {
        "service": frame.service,
        "has_state": frame.state is not None,
        "active_intent": state.active_intent,
        "requested_slots": list(state.requested_slots),
        "slot_values": [{"slot": s, "values": list(v)} for s, v in state.slot_values.items()],
        "actions": [
            {"act": a.act, "slot": a.slot, "values": list(a.values)} for a in frame.actions
        ],
        "has_spans": frame.spans is not None,
        "spans": [msgspec.to_builtins(span) for span in frame.spans or ()],
    }


class _CorpusBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """One example a dialogue. `info.metadata["schemas"]` has each split's services.

    The corpus's folder is the download config's `manual_dir`. Nothing is downloaded.
    """

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Name the corpus's folder, which `d3st data download` can fill."
    _KIND: ClassVar[str]

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=_features(),
            metadata=tfds.core.MetadataDict(),
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        corpus = open_corpus(Path(dl_manager.manual_dir), self._KIND)
        if self.builder_config and corpus.version != self.builder_config.name:
            raise InputError(
                f"{corpus.path} is MultiWOZ {corpus.version}, not {self.builder_config.name}. "
                "Name that version's folder, or choose the other config."
            )
        splits = {{"dev": "validation"}.get(split, split): split for split in corpus.splits()}
        self.info.metadata["schemas"] = {
            name: _schema(corpus, split) for name, split in splits.items()
        }
        return {name: self._generate_examples(corpus, split) for name, split in splits.items()}

    def _generate_examples(self, corpus: Corpus, split: str) -> Iterator[tuple[str, Any]]:
        for dialogue in corpus.split(split).dialogues:
            turns = [
                {
                    "speaker": turn.speaker,
                    "utterance": turn.utterance,
                    "frames": [_frame_features(frame) for frame in turn.frames],
                }
                for turn in dialogue.turns
            ]
            services = list(dialogue.services)
            yield dialogue.id, {"dialogue_id": dialogue.id, "services": services, "turns": turns}


class D3stSgd(_CorpusBuilder):
    """The Schema-Guided Dialogue corpus (Rastogi et al., 2020), or any folder in its layout."""

    _KIND = "sgd"


class D3stMultiwoz(_CorpusBuilder):
    """MultiWOZ (Budzianowski et al., 2018) as one service whose slots have domains."""

    _KIND = "multiwoz"
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name=v) for v in ("2.4", "2.2", "2.1")]


def _schema(corpus: Corpus, split: str) -> Any:
    return msgspec.json.decode(msgspec.json.encode(list(corpus.services(split).values())))


def dialogues_through_tfds(corpus: Corpus, split: str, data_dir: str) -> tuple[Dialogue, ...]:
    """Reads a split from the corpus's dataset in `data_dir`, which is built if it is not there."""
    if corpus.kind == "sgd":
        builder = D3stSgd(data_dir=data_dir)
    else:
        builder = D3stMultiwoz(data_dir=data_dir, config=corpus.version)
    if not builder.is_prepared():
        config = tfds.download.DownloadConfig(manual_dir=corpus.path, try_download_gcs=False)
        with contextlib.redirect_stdout(sys.stderr):  # TFDS prints its progress.
            builder.download_and_prepare(download_config=config)
    built = builder.info.splits[split].num_examples if split in builder.info.splits else 0
    if built != (present := len(corpus.split(split_name(split)).dialogues)):
        raise InputError(
            f"{builder.data_dir} has {built} {split} dialogues, but {corpus.path} has {present}. "
            "Remove that folder to build it again, or name another --tfds_data_dir."
        )
    return tuple(read_dialogues(builder.as_dataset(split)))


def read_dialogues(dataset: tf.data.Dataset) -> Iterator[Dialogue]:
    """Turns a builder's examples back into records."""
    for batch in dataset.ragged_batch(_DIALOGUES_PER_READ):
        for dialogue in _rows(tf.nest.map_structure(_as_lists, batch)):
            turns = [
                turn | {"frames": [_frame(frame) for frame in _rows(turn["frames"])]}
                for turn in _rows(dialogue["turns"])
            ]
            yield msgspec.convert(dialogue | {"turns": turns}, Dialogue)


def _as_lists(tensor: Any) -> list[Any]:
    if isinstance(tensor, tf.RaggedTensor):
        values, ends = _as_lists(tensor.values), tensor.row_splits.numpy().tolist()
        return [values[start:end] for start, end in itertools.pairwise(ends)]
    values = tensor.numpy().tolist()
    return [value.decode() for value in values] if tensor.dtype == tf.string else values


def _rows(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Turns TFDS's dictionary of lists into a list of dictionaries, one level down."""
    parts = [_rows(column) if isinstance(column, dict) else column for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*parts, strict=True)]


def _frame(frame: Mapping[str, Any]) -> dict[str, Any]:
    state = {
        "active_intent": frame["active_intent"],
        "requested_slots": frame["requested_slots"],
        "slot_values": {pair["slot"]: pair["values"] for pair in _rows(frame["slot_values"])},
    }
    return {
        "service": frame["service"],
        "state": state if frame["has_state"] else None,
        "actions": _rows(frame["actions"]),
        "slots": _rows(frame["spans"]) if frame["has_spans"] else None,
    }
