"""Imports a user's module, which registers their prompt format or task."""

import argparse
import importlib
import sys
from pathlib import Path

from d3st_jax.errors import InputError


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


def add_argument(parser: argparse.ArgumentParser) -> None:
    """Adds the flag for commands that read no gin."""
    parser.add_argument(
        "--import_module",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module, such as one in the current folder, that registers a format",
    )


def import_named(args: argparse.Namespace) -> None:
    """Imports the modules that the flag names."""
    for module in args.import_module:
        import_user_module(module)
