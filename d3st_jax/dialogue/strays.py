"""Finds what looks like data in a corpus's folder, but is not read."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from d3st_jax.dialogue.corpus import SPLITS, Problem
from d3st_jax.dialogue.reading import near_miss

DIALOGUE_FILES = "dialogues*.json"

_DATA_SUFFIX = re.compile(r"\.((nd)?json|[ct]sv|ya?ml|parquet|xlsx?|zip|t?gz)", re.IGNORECASE)
_SPLITS_AS_CALLED = {name: name for name in SPLITS} | {"training": "train", "testing": "test"}
_SPLITS_AS_CALLED |= dict.fromkeys(("val", "valid", "validation", "development"), "dev")
_VARIANT_SCHEMA = re.compile(rf"sgd_x/data/[^/]+/({'|'.join(SPLITS)})/schema\.json")


def strays(root: Path, *, one_schema: bool = False) -> Iterator[Problem]:
    """Looks through a folder of splits. MultiWOZ 2.2 has `one_schema`, which lies beside them."""
    for path in _entries(root):
        if one_schema and path.name in ("schema.json", "dialog_acts.json"):
            continue
        if path.name in SPLITS and path.is_dir():
            yield from _in_split(path, one_schema)
        elif path.is_dir() and near_miss(path.name, ("sgd_x",)):
            yield from _in_variants(root, path)
        elif path.is_dir():
            inside = _entries(path)
            meant = near_miss(path.name, tuple(_SPLITS_AS_CALLED))
            if meant and any(map(_is_data, inside)):
                yield _stray(path, f"Did you mean {_SPLITS_AS_CALLED[meant]!r}?")
            elif any(_stands_for(each) == "dialogues" for each in inside):
                yield _stray(path, f"The splits are {', '.join(SPLITS)}.")
        elif _stands_for(path) or (_is_data(path) and path.stem.lower() in _SPLITS_AS_CALLED):
            yield _stray(path, "Put it in a split's folder, such as train.")


def _in_split(folder: Path, one_schema: bool) -> Iterator[Problem]:
    for path in _entries(folder):
        if path.match(DIALOGUE_FILES) or (path.name == "schema.json" and not one_schema):
            continue
        if path.is_dir():
            if any(each.is_dir() or _is_data(each) for each in _entries(path)):
                yield _stray(path, f"Move its dialogues up into {folder.name}.")
        elif _stands_for(path) == "schema":
            where = "beside the splits" if one_schema else "in this folder"
            yield _stray(path, f"The schema is 'schema.json', {where}.")
        elif _stands_for(path) or _is_data(path):
            number = re.search(r"\d+", path.name)
            name = f"dialogues_{number[0] if number else '001'}.json"
            yield _stray(path, f"Dialogues are a JSON list in a file named like {name!r}.")


def _in_variants(root: Path, folder: Path) -> Iterator[Problem]:
    # Only schemas, since SGD-X's generator leaves renamed copies of the dialogues beside them.
    for path in sorted(folder.rglob("*")):
        is_read = _VARIANT_SCHEMA.fullmatch(path.relative_to(root).as_posix())
        if not is_read and _is_data(path) and _stands_for(path) == "schema":
            yield _stray(path, "A variant is at sgd_x/data/VARIANT/SPLIT/schema.json.")


def _entries(folder: Path) -> list[Path]:
    """Leaves out hidden files, and what the user may not list, such as `lost+found`."""
    _, folders, files = next(os.walk(folder), ("", [], []))
    return [folder / name for name in sorted(folders + files) if not name.startswith(".")]


def _is_data(path: Path) -> bool:
    return bool(_DATA_SUFFIX.search(path.name))


def _stands_for(path: Path) -> str | None:
    """Says whether a file's name is meant for that of dialogues or of a schema."""
    if path.suffix.lower() in (".md", ".py", ".png", ".pdf", ".html"):
        return None
    words = re.findall("[a-z]+", path.name.lower())
    meant = (near_miss(word, ("dialogues", "dialog", "schema")) for word in words)
    found = next(filter(None, meant), None)
    return "dialogues" if found == "dialog" else found


def _stray(path: Path, remedy: str) -> Problem:
    what = "folder" if path.is_dir() else "file"
    return Problem(f"unread {what}", str(path), f"this {what} is not read. {remedy}")
