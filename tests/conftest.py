"""Fixtures for the whole suite."""

import os
import re
import string
from pathlib import Path

import pytest
import sentencepiece

from d3st_jax.cli.main import main
from d3st_jax.data.examples import training_examples
from d3st_jax.data.task_table import Task
from d3st_jax.errors import InputError

# Set before JAX starts, so that every test can use several devices, and so that processes
# share what they compile.
os.environ.setdefault("JAX_PLATFORMS", "cpu")  # Only test_gpu.py is for any other.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # Tiny networks mostly compile.
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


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


@pytest.fixture(scope="session")
def tiny_vocabulary(tiny_sgd, tmp_path_factory):
    """A SentencePiece file laid out like T5's, learnt from the tiny corpus. It has no markers."""
    examples = training_examples(Task(name="tiny", corpus="sgd", data_dir=str(tiny_sgd)))
    texts = [re.sub(r"\[\w+\]", "", f"{e.inputs} {e.targets}") for e in examples]
    path = tmp_path_factory.mktemp("vocabulary") / "spiece.model"
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(
                [*texts, " ".join(string.ascii_lowercase + "0123456789|[]_-:'")]
            ),
            model_writer=file,
            vocab_size=270,
            hard_vocab_limit=False,
            character_coverage=1.0,
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    return path


@pytest.fixture(scope="session")
def tiny_flags(tiny_sgd, tiny_vocabulary):
    """Flags for an experiment on the tiny corpus, with a tiny random network and one shape."""
    size = dict.fromkeys(("num_encoder_layers", "num_decoder_layers"), 1)
    size |= {"emb_dim": 64, "num_heads": 4, "head_dim": 16, "mlp_dim": 64}
    macros = {
        "DATA_DIR": str(tiny_sgd),
        "INITIAL_CHECKPOINT_PATH": None,
        "VOCABULARY_PATH": str(tiny_vocabulary),
        "MODEL_SIZE": size,
        "TASK_FEATURE_LENGTHS": {"inputs": 128, "targets": 48},
        "BATCH_SIZE": 8,
        "LEARNING_RATE": 0.01,
        "WARMUP_STEPS": 0,
        "DECODE_BATCH_SIZE": 4,
    }
    return ["--gin_file=gin/sgd/d3st.gin", *(f"--gin.{k}={v!r}" for k, v in macros.items())]


@pytest.fixture(scope="session")
def tiny_run(tiny_flags, tmp_path_factory):
    """A run that has learnt the shape of the targets, though not to track."""
    run = tmp_path_factory.mktemp("tiny") / "run"
    steps = ["--gin.TRAIN_STEPS=200", "--gin.EVAL_PERIOD=200", "--gin.LENGTH_BUCKETS=(128,)"]
    assert main(["train", *tiny_flags, *steps, f"--gin.MODEL_DIR={run}"]) == 0
    return run


@pytest.fixture(scope="session")
def flan_t5_small():
    """The hub name of a real pretrained model, which is downloaded once."""
    from d3st_jax.families.t5.huggingface import download

    try:
        download("google/flan-t5-small")
    except InputError as error:
        pytest.skip(f"needs google/flan-t5-small: {error}")
    return "google/flan-t5-small"
