"""Unpinned dependencies rot, so `scripts/setup` installs from a lock, and the tests train on it."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def test_the_lock_pins_every_dependency_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][name] for name in ("seqio", "beam", "dev")]
    pinned = {}
    for pin in map(Requirement, (ROOT / "requirements.lock").read_text().splitlines()):
        (exact,) = pin.specifier
        assert exact.operator == "=="
        pinned.setdefault(canonicalize_name(pin.name), []).append(exact.version)
    for wanted in (
        Requirement(line) for group in (project["dependencies"], *extras) for line in group
    ):
        if wanted.name != project["name"]:
            assert all(v in wanted.specifier for v in pinned[canonicalize_name(wanted.name)])
