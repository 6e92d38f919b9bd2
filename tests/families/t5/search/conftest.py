import pytest

from d3st_jax.data.examples import training_examples
from d3st_jax.data.task_table import Task
from d3st_jax.data.tokens import Lengths, Tokenizer
from d3st_jax.families.t5.predict import request_for
from d3st_jax.families.t5.store import open_model


@pytest.fixture(scope="session")
def model(tiny_run):
    return open_model(tiny_run)


@pytest.fixture(scope="session")
def params(model):
    return model.load()


@pytest.fixture(scope="session")
def requests(model, tiny_sgd):
    tokenizer = Tokenizer(model.vocabulary, Lengths(inputs=128, targets=48))
    examples = training_examples(Task(name="tiny", corpus="sgd", data_dir=str(tiny_sgd)))
    return [request_for(e, tokenizer.for_decoding(e).inputs, tokenizer) for e in examples]
