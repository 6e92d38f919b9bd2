"""Keeps earlier releases' names working, for programs and stored gin files that import them."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

# Each module that has moved, and the modules that now hold its names. A package has none.
MOVED = {
    "decoding": "",
    "models": "",
    "cli.builtin_engine": "engines.builtin.engine engines.inference",
    "cli.experiment": "experiments.experiment",
    "cli.gin_files": "experiments.gin_files",
    "cli.launch": "cli.flags",
    "cli.modules": "experiments.modules",
    "cli.networks": "families.protocol",
    "cli.outcomes": "studies.outcomes",
    "cli.seqio_route": "engines.seqio.route",
    "cli.studies": "studies.plan",
    "cli.t5_network": "families.t5.wiring",
    "cli.t5x_engine": "engines.t5x.engine",
    "cli.t5x_jobs": "engines.t5x.jobs",
    "cli.t5x_parts": "engines.t5x.t5x_parts",
    "cli.t5x_training": "engines.t5x.t5x_training",
    "cli.trade_network": "families.trade.wiring",
    "data.tasks": "data.task_table",
    "data.words": "families.trade.words",
    "decoding.beam": "families.t5.search.beam",
    "decoding.constraints": "families.t5.search.constraints",
    "decoding.decoder": "families.t5.search.decoder families.t5.search.records",
    "decoding.greedy": "families.t5.search.greedy",
    "decoding.kernels": "families.t5.search.kernels",
    "decoding.plan": "families.t5.search.shapes families.t5.search.records",
    "decoding.predict": "families.t5.predict",
    "decoding.programs": "families.t5.search.programs",
    "decoding.trade": "families.trade.predict",
    "models.config": "families.t5.config training.mesh",
    "models.dropout": "families.t5.dropout",
    "models.export": "families.t5.export",
    "models.gru": "families.trade.gru",
    "models.huggingface": "families.t5.huggingface",
    "models.layers": "families.t5.layers",
    "models.runtime": "training.runtime",
    "models.store": "families.t5.store families.card training.run_folder",
    "models.t5": "families.t5.network",
    "models.t5x_format": "training.t5x_format",
    "models.trade": "families.trade.network",
    "models.trade_store": "families.trade.store",
    "models.weights": "families.t5.weights training.t5x_format",
    "prompts.extraction": "prompts.ksts.extraction",
    "prompts.mining": "prompts.ksts.mining",
    "prompts.table_mining": "prompts.ksts.table_mining",
    "prompts.tables": "prompts.ksts.tables",
    "reporting.tables": "reporting.summaries",
    "scoring.tables": "scoring.display",
    "tracking.copying": "families.t5.copying",
    "tracking.reading": "families.t5.outputs",
    "tracking.selection": "families.t5.selection",
    "tracking.states": "families.states",
    "training.step": "families.t5.trainer",
    "training.trade": "families.trade.trainer",
}
# Each name that has changed, by its former module.
RENAMED = {
    "cli.outcomes": {"Reader": "SystemReader"},
    "cli.t5x_jobs": {"Job": "T5xJob"},
    "decoding.plan": {"Plan": "Shapes"},
    "models.store": {"Model": "T5Model"},
    "models.weights": {"StoredWeights": "T5Weights"},
    "tracking.reading": {"Reader": "OutputReader"},
    "training.step": {"Trainer": "T5Trainer"},
}


class _Forwarder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes a moved module, when it is imported, from the names in its new homes."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        package, _dot, old = name.partition(".")
        if package != "d3st_jax" or old not in MOVED:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=not MOVED[old])

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("d3st_jax.")
        for home in reversed(MOVED[old].split()):
            names = vars(importlib.import_module(f"d3st_jax.{home}"))
            vars(module).update({n: value for n, value in names.items() if not n.startswith("_")})
        for former, present in RENAMED.get(old, {}).items():
            setattr(module, former, getattr(module, present))


def install() -> None:
    """Lets the former modules be imported."""
    sys.meta_path.append(_Forwarder())


def predictor(card: Any, vocabulary: Any, decoder: Any) -> Any:
    """Makes what `Tracker` now takes from the T5 vocabulary and decoder that it once took."""
    wiring = importlib.import_module("d3st_jax.families.t5.wiring")
    return wiring.T5Predictor(decoder, wiring.Tokenizer(vocabulary, card.lengths), card)
