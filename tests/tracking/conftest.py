import pytest

from d3st_jax.data.vocabulary import Vocabulary


@pytest.fixture(scope="session")
def vocabulary(tiny_vocabulary):
    return Vocabulary.read(tiny_vocabulary)
