"""Names that a release had, and names that the docs use, can be imported."""

import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import d3st_jax
from d3st_jax import _released
from d3st_jax.engines.workflow import has_t5x

ROOT = Path(__file__).parents[1]
# What the docs of 0.1.0 named.
DOCUMENTED = [
    "Conversation",
    "InputError",
    "ServiceState",
    "Tracker",
    "data.examples.decoding_examples",
    "data.examples.training_examples",
    "data.tasks.Task",
    "data.tasks.get_task",
    "data.writer.ExampleWriter",
    "dialogue.corpora.open_corpus",
    "models.runtime.tune_process",
    "prompts.D3stFormat",
    "prompts.PromptFormat",
    "prompts.format_names",
    "prompts.get_format",
    "prompts.register_format",
    "prompts.format.Legend",
    "prompts.format.Parsed",
    "prompts.format.Prompt",
    "prompts.grounded.draw",
    "prompts.text.format_phrase",
    "prompts.text.name_as_words",
    "scoring.comparison.compare",
    "scoring.reading.read_predictions",
    "scoring.score.score_predictions",
    "scoring.score.score_rows",
    "tracking.states.Evidence",
    "tasks.OUTPUT_FEATURES",
    "tasks.check_cache",
    "tasks.configure",
    "tasks.register_decoding",
    "tasks.register_tasks",
]


def in_the_docs():
    text = "".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    names = set(re.findall(r"\bd3st_jax\.([\w.]*\w)", text))
    for module, imported in re.findall(r"from d3st_jax\.?([\w.]*) import ([\w, ]+)", text):
        names.update(f"{module}.{name}".lstrip(".") for name in imported.split(", "))
    return names


@pytest.mark.parametrize("name", sorted({*DOCUMENTED, *in_the_docs(), *d3st_jax.__all__}))
def test_a_documented_name_can_be_imported(name):
    if name.startswith("tasks"):
        pytest.importorskip("seqio")
    assert pkgutil.resolve_name(f"d3st_jax.{name}") is not None


@pytest.mark.parametrize("old", _released.MOVED)
def test_a_moved_module_has_its_new_homes_names(old):
    if old in ("cli.t5x_parts", "cli.t5x_training") and not has_t5x():
        pytest.skip("needs T5X")
    module = importlib.import_module(f"d3st_jax.{old}")
    for home in _released.MOVED[old].split()[:1]:
        names = vars(importlib.import_module(f"d3st_jax.{home}"))
        public = {name for name in names if name[0] != "_"} - {*_released.RENAMED.get(old, ())}
        assert all(getattr(module, name) is names[name] for name in public)
    assert module.__name__ == f"d3st_jax.{old}"


def test_a_tracker_can_still_be_made_from_a_vocabulary_and_a_decoder(tiny_vocabulary):
    from d3st_jax.data.vocabulary import Vocabulary
    from d3st_jax.dialogue.schemas import load_schema
    from d3st_jax.models.store import ModelCard
    from tests.tracking.scripted import BUSES, ScriptedDecoder, state

    vocabulary = Vocabulary.read(tiny_vocabulary)
    decoder = ScriptedDecoder(vocabulary, lambda _: state("FindBus", stop="leeds"))
    tracker = d3st_jax.Tracker(load_schema(BUSES), ModelCard(), vocabulary, decoder, 1)
    assert tracker.conversation().add_user("To Leeds")["Buses"].slot_values == {"stop": "Leeds"}


def test_only_calling_the_workflow_loads_jax():
    code = "import sys; from d3st_jax import Tracker, train; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
