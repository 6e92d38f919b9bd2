import pytest

from d3st_jax.dialogue.corpora import open_corpus


@pytest.fixture(scope="session")
def sgd(tiny_sgd):
    return open_corpus(tiny_sgd)


@pytest.fixture(scope="session")
def woz(tiny_multiwoz):
    return open_corpus(tiny_multiwoz / "MULTIWOZ2.4")


@pytest.fixture(scope="session")
def woz22(tiny_multiwoz):
    return open_corpus(tiny_multiwoz / "MultiWOZ_2.2")
