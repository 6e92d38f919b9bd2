"""The script behind the figures for searches, services and confidence runs to its end."""

import importlib
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_it_measures_a_stored_model(monkeypatch, capsys, tiny_sgd):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    script = importlib.import_module("measure_tracker")
    monkeypatch.setattr(script, "SEARCHES", {"constrained": script.SEARCHES["constrained"]})
    model = ROOT / "tests" / "fixtures" / "stored" / "0.1.0" / "run"
    flags = [f"--data={tiny_sgd}", "--frames=2", "--live_dialogues=1"]
    monkeypatch.setattr(sys, "argv", ["measure_tracker.py", str(model), *flags])
    assert script.main() == 0
    assert "user turns had exactly the right services" in capsys.readouterr().out
