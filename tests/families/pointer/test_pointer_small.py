"""The bundled model, which needs its base from the hub."""

import re
from pathlib import Path

import pytest

from d3st_jax import ServiceState
from d3st_jax.families.card import packed_file

ROOT = Path(__file__).parents[3]


def test_the_file_is_within_its_limit():
    assert packed_file("pointer-small").stat().st_size < 16e6


@pytest.mark.parametrize("page", ["README.md", "docs/tracking.md"])
def test_the_first_python_example_gives_the_whole_state(flan_t5_small, monkeypatch, page):
    monkeypatch.chdir(ROOT)
    names = {}
    exec(re.search(r"```python\n(.*?)```", Path(page).read_text(), re.DOTALL)[1], names)
    bikes = names["states"]["Bikes"]
    assert bikes.slot_values == {"town": "Győr", "day": "Friday", "kind": "Electric"}
    assert (bikes.active_intent, bikes.requested_slots) == ("HireBike", ("price",))
    assert names["states"]["Saunas"] == ServiceState()
