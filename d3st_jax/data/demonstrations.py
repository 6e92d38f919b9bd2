"""Decides where a task's demonstrations come from, and keeps the scored split out of them."""

import hashlib
import itertools
import weakref
from collections.abc import Mapping
from pathlib import Path

import msgspec

from d3st_jax.data.grounding import mining_inputs
from d3st_jax.data.task_table import Task
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.dialogue.records import Service
from d3st_jax.errors import InputError
from d3st_jax.prompts.demonstrations import (
    Demonstrations,
    choose_demonstrations,
    read_demonstrations,
)
from d3st_jax.prompts.format import Ksts
from d3st_jax.prompts.ksts.tables import all_services

# Kept as long as its corpus, by left-out domain, so that six schema variants choose once.
_CHOSEN: weakref.WeakKeyDictionary[Corpus, dict[str | None, Demonstrations]]
_CHOSEN = weakref.WeakKeyDictionary()


def with_demonstrations(
    ksts: Mapping[str, Ksts],
    recipe: Mapping[str, str],
    task: Task,
    corpus: Corpus,
    *,
    scored: str | None,
) -> tuple[dict[str, Ksts], dict[str, str]]:
    """Adds demonstrations for training, or for decoding the split `scored`, and their recipe.

    A service takes the file's if it has any there, and otherwise the training split's.
    """
    services = corpus.services(scored or "train")
    found: Demonstrations = {}
    sources = []
    if task.demonstrations:
        path = Path(task.demonstrations).expanduser()
        found = read_demonstrations(path, all_services(corpus))
        if scored:
            _check_not_quoted(path, found, corpus, scored)
        digest = hashlib.sha256(msgspec.json.encode(found, order="sorted")).hexdigest()[:8]
        sources.append(f"file {path.name} #{digest}")
    trained = corpus.services("train") if "train" in corpus.splits() else {}
    if any(name in trained and name not in found for name in services):
        found = _from_training(task, corpus, scored) | found
        sources.append("the train split")
    sources += _built_from_schema(found, services)
    grounded = {
        name: msgspec.structs.replace(ksts.get(name, Ksts()), demonstrations=found.get(name, ()))
        for name in services
    }
    return grounded, {**recipe, "demonstrations": "; ".join(sources)}


def _from_training(task: Task, corpus: Corpus, scored: str | None) -> Demonstrations:
    if scored == "train":
        raise InputError(
            "Demonstrations are chosen from the train split, which is the one being decoded. "
            "Decode another split, or name a file with demonstrations for every service."
        )
    chosen = _CHOSEN.setdefault(corpus, {})
    if (domain := task.left_out_domain) not in chosen:
        chosen[domain] = choose_demonstrations(*mining_inputs(corpus, "train", domain))
    return chosen[domain]


def _built_from_schema(found: Demonstrations, services: Mapping[str, Service]) -> list[str]:
    """Words how much the formats will have to make up, if anything."""
    whole = other_slots = 0
    for name, service in services.items():
        shown = {slot for each in found.get(name, ()) for slot in each.slot_values}
        whole += not shown
        other_slots += sum(slot.name not in shown for slot in service.slots) if shown else 0
    if not whole and not other_slots:
        return []
    return [f"built from the schema for {whole} services and {other_slots} other slots"]


def _check_not_quoted(path: Path, found: Demonstrations, corpus: Corpus, scored: str) -> None:
    """Refuses two turns in a row from the scored split. One alone could be chance."""
    exchanges = {
        (first.utterance.lower(), second.utterance.lower()): name
        for name, demonstrations in found.items()
        for each in demonstrations
        for first, second in itertools.pairwise(each.turns)
    }
    for dialogue in corpus.split(scored).dialogues if exchanges else ():
        for pair in itertools.pairwise(turn.utterance.lower() for turn in dialogue.turns):
            if pair in exchanges:
                raise InputError(
                    f"{path}: a demonstration for {exchanges[pair]} quotes dialogue {dialogue.id} "
                    f"of the {scored} split, which would flatter scores on it. Write another."
                )
