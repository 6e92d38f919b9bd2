"""Fixtures for the whole suite."""

import os
from pathlib import Path

import pytest

from d3st_jax.cli.main import main

# Set before JAX starts, so that every test can use several devices.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")


def _folder_from(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"needs {what}: set {variable}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def real_sgd():
    return _folder_from("D3ST_TEST_CORPORA", "the real corpora") / "sgd"


@pytest.fixture(scope="session")
def real_multiwoz():
    """The folder that holds each MultiWOZ version's folder."""
    return _folder_from("D3ST_TEST_CORPORA", "the real corpora") / "multiwoz"


@pytest.fixture(scope="session")
def golden():
    return _folder_from("D3ST_TEST_GOLDEN", "the official tools' results")


@pytest.fixture(scope="session")
def tiny_sgd():
    """A few model-labelled dialogues in SGD's layout, with five schema variants."""
    return Path(__file__).parent / "fixtures" / "sgd"


@pytest.fixture(scope="session")
def tiny_multiwoz():
    """A few model-labelled dialogues in the layouts of the MultiWOZ versions, side by side."""
    return Path(__file__).parent / "fixtures" / "multiwoz"


@pytest.fixture
def d3st(capsys):
    """Runs a command in this process and returns its status, stdout and stderr."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return (status, *capsys.readouterr())

    return run
