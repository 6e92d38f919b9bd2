import contextlib
import json
import shutil

import pytest


@pytest.fixture
def sgd(tiny_sgd, tmp_path):
    """A copy of the tiny SGD corpus that a test may change."""
    return shutil.copytree(tiny_sgd, tmp_path / "sgd")


@pytest.fixture
def multiwoz(tiny_multiwoz, tmp_path):
    """A copy of the tiny MultiWOZ versions that a test may change."""
    return shutil.copytree(tiny_multiwoz, tmp_path / "multiwoz")


@pytest.fixture
def editing():
    """Opens a JSON file, and writes back what the block made of it."""

    @contextlib.contextmanager
    def edit(path):
        value = json.loads(path.read_text())
        yield value
        path.write_text(json.dumps(value))

    return edit
