"""Imports a user's module, which registers their prompt format, task or family."""

import importlib
import sys
from pathlib import Path

from d3st_jax.errors import InputError
from d3st_jax.experiments import gin_files
from d3st_jax.families.card import CONFIG_FILE, find_card, homes
from d3st_jax.families.registry import families
from d3st_jax.prompts import format_names

# What T5X's gin files import for themselves.
_FRAMEWORKS = ("__gin__", "__main__", "d3st_jax.cli", "d3st_jax.engines", "seqio", "t5x")


def import_user_module(module: str, place: str = "--import_module") -> None:
    """Imports by name, looking in the current folder too. `place` is where the name was given."""
    # An installed command, unlike `python`, does not look there by itself.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    remedy = "Give a module's name, such as my_format for my_format.py in the current folder."
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise InputError(f"{place}: Cannot import {module!r}. {remedy}")
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"{place}: Cannot import {module}: {error}. {remedy}") from None


def is_users(module: str) -> bool:
    """Says whether a gin file's import may register anything of the user's."""
    return not any(module == name or module.startswith(f"{name}.") for name in _FRAMEWORKS)


def import_modules_in(settings: Path) -> None:
    """Imports the user's modules that a stored gin file names."""
    for statement in gin_files.read_file(str(settings)):
        if isinstance(statement, gin_files.Import):
            if is_users(statement.module):
                import_user_module(statement.module, statement.place)
        elif statement.name == "MIXTURE_OR_TASK_MODULE" and isinstance(statement.value, str):
            import_user_module(statement.value, statement.place)


def import_modules_of(model: Path) -> None:
    """Imports the modules of a model's run, if its format or its family is not registered."""
    card = find_card(model)
    if card and not (card.network in families() and card.decode_prompts in (None, *format_names())):
        for home in homes(model):
            if (home / CONFIG_FILE).exists():
                import_modules_in(home / CONFIG_FILE)
