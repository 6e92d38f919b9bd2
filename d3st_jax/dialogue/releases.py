"""The public releases: where each lies, what its files hash to, and how large its splits are."""

import hashlib
from pathlib import Path
from typing import Literal

from d3st_jax.dialogue.records import Record
from d3st_jax.files import read_json


class Release(Record, frozen=True, kw_only=True):
    """Some files of one commit of a GitHub repository.

    Attributes:
        folder: Where they go in a folder of downloads.
        blobs: Each file's path in the repository, and its hash in the commit's tree.
        prefix: What is dropped from the start of a path to give its place in `folder`.
        dialogues: The published size of each split.
    """

    folder: str
    repository: str
    commit: str
    blobs: dict[str, str]
    prefix: str
    dialogues: dict[str, int]


class _Catalogue(Record, frozen=True):
    version: Literal[1]
    releases: dict[str, Release]


def public_releases() -> dict[str, Release]:
    """Gives the releases that `d3st data download` knows, by name."""
    return read_json(Path(__file__).with_name("releases.json"), _Catalogue).releases


def blob_hash(content: bytes) -> str:
    """Gives the hash by which git knows a file's content."""
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
