"""Tells what a folder holds, and opens it with the right reader."""

from pathlib import Path

from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.dialogue.sgd import SgdCorpus
from d3st_jax.errors import InputError, check_choice

KINDS = ("sgd", "multiwoz")


def open_corpus(path: str | Path, kind: str | None = None) -> Corpus:
    """Opens a corpus's folder, or the corpus of `kind` in a folder of downloads."""
    if kind is not None:
        check_choice("kind of corpus", kind, KINDS)
    path = Path(path).expanduser()
    if not path.is_dir():
        raise InputError(f"{path} is not a folder. Name the folder that holds the corpus.")
    for folder in (path, path / "sgd"):
        if kind != "multiwoz" and SgdCorpus(folder).splits():
            return SgdCorpus(folder)
    raise InputError(f"{path} holds no corpus that can be read. Expected train/dialogues_001.json.")
