"""The registry of families."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from d3st_jax.errors import check_choice, check_name_free
from d3st_jax.families.card import ModelCard, find_card
from d3st_jax.families.protocol import Family

_FAMILIES: dict[str, Family] = {}
_FamilyClass = TypeVar("_FamilyClass", bound=type[Family])


def register_family(cls: _FamilyClass) -> _FamilyClass:
    """A class decorator that makes a family's name a value of NETWORK."""
    check_name_free("family", cls, _FAMILIES.get(cls.name))
    _FAMILIES[cls.name] = cls()
    return cls


def families() -> Mapping[str, Family]:
    """Gives the registered families by name."""
    return _FAMILIES


def get_family(name: str) -> Family:
    """Finds a registered family."""
    check_choice("NETWORK", name, _FAMILIES)
    return _FAMILIES[name]


def family_of(model: str | Path) -> Family:
    """Finds a model's family. One that was not trained here is taken for a T5."""
    return get_family((find_card(model) or ModelCard()).network)
