"""An experiment: gin's macros, checked against what the chosen engine honours."""

import dataclasses
import functools
import typing
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from d3st_jax.data.task_table import Task, get_tasks
from d3st_jax.data.tokens import Lengths
from d3st_jax.errors import InputError, suggest
from d3st_jax.experiments import gin_files
from d3st_jax.experiments.gin_files import Import, Reference, Setting, Statement
from d3st_jax.experiments.modules import import_user_module

_T = TypeVar("_T")

ENGINES = ("builtin", "t5x")
# Beside a file of predictions, the settings that it was decoded with.
DECODING_FILE = "decoding.gin"
# The macros that change a task, by the field that each sets. None leaves the task's own value.
TASK_MACROS = {
    field.name: "RANDOM_SEED" if field.name == "seed" else field.name.upper()
    for field in dataclasses.fields(Task)
    if field.name not in ("name", "corpus", "prompts")
}


@functools.cache
def _defaults(name: str) -> dict[str, Setting]:
    statements = gin_files.read_file(f"d3st_jax/gin/{name}.gin")
    return {s.name: s for s in statements if isinstance(s, Setting) and s.is_macro}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment:
    """The settings of one command.

    Attributes:
        macros: Every macro that the engine knows, with references to others filled in.
        statements: The user's imports and bindings of configurables, which only T5X has.
    """

    macros: Mapping[str, Any]
    statements: tuple[Statement, ...] = ()

    @classmethod
    def read(
        cls,
        files: Sequence[str],
        bindings: Sequence[str] = (),
        search_paths: Sequence[str] = (),
        engine: str = "builtin",
    ) -> "Experiment":
        """Reads the defaults, the engine's file, the user's files and then the bindings."""
        folders = [Path(folder) for folder in search_paths]
        given = [statement for name in files for statement in gin_files.read_file(name, folders)]
        given += [
            statement for binding in bindings for statement in gin_files.read_binding(binding)
        ]
        known = _defaults("defaults") | _defaults(f"engines/{engine}")
        macros = known | {s.name: s for s in given if isinstance(s, Setting) and s.is_macro}
        _check_honoured(given, known, engine)
        statements = tuple(s for s in given if isinstance(s, Import) or not s.is_macro)
        # A macro of the user's own has done its work once filled in, unless a binding uses it.
        bound = _references([s.value for s in statements if isinstance(s, Setting)])
        kept = {name: s for name, s in macros.items() if name in known or f"%{name}" in bound}
        experiment = cls(
            macros={name: _resolve(s.value, macros, (s,)) for name, s in kept.items()},
            statements=statements,
        )
        if engine == "builtin":
            for statement in given:
                if isinstance(statement, Import) and not statement.module.startswith("__gin__"):
                    import_user_module(statement.module, statement.place)
        if module := experiment.get("MIXTURE_OR_TASK_MODULE", str | None):
            import_user_module(module, "MIXTURE_OR_TASK_MODULE")
        return experiment

    @classmethod
    def saved(cls, path: Path) -> "Experiment":
        """Reads what `as_gin` wrote, without importing the modules that it names."""
        given = [s for s in gin_files.read_file(str(path)) if isinstance(s, Setting) and s.is_macro]
        macros = _defaults("defaults") | _defaults("engines/builtin") | {s.name: s for s in given}
        return cls(macros={name: _resolve(s.value, macros, (s,)) for name, s in macros.items()})

    def get(self, name: str, kind: Any) -> Any:
        """Gives a macro's value, which must be of the type `kind`."""
        value = self.macros[name]
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            if value is None:
                raise InputError(f"{name} is not set. Set it with --gin.{name}=...") from None
            raise InputError(f"{name} is {value!r}. {error}. Correct it.") from None

    def build(self, cls: type[_T]) -> _T:
        """Makes a dataclass of settings, each field from the macro of its name in capitals."""
        kinds = typing.get_type_hints(cls)
        return cls(**{name: self.get(name.upper(), kind) for name, kind in kinds.items()})

    def replace(self, **macros: Any) -> "Experiment":
        """Gives the experiment with some macros changed."""
        return dataclasses.replace(self, macros={**self.macros, **macros})

    def changed(self, names: Iterable[str]) -> list[str]:
        """Picks those of the built-in engine's macros that are not at their defaults."""
        defaults = _defaults("defaults") | _defaults("engines/builtin")
        return [name for name in names if self.macros[name] != defaults[name].value]

    def path(self, name: str) -> Path:
        """Gives a macro that names a local file or folder."""
        text = self.get(name, str)
        if not text or "://" in text:
            raise InputError(f"{name} is {text!r}. Name a local or mounted folder.")
        return Path(text).expanduser()

    @property
    def task_name(self) -> str:
        """The task or mixture."""
        if self.macros["MIXTURE_OR_TASK_NAME"] is None:
            raise InputError(
                "No task is set. Name an experiment, as in --gin_file=gin/sgd/d3st.gin."
            )
        return self.get("MIXTURE_OR_TASK_NAME", str)

    @property
    def lengths(self) -> Lengths:
        """The limits on inputs and targets."""
        return Lengths.of(self.get("TASK_FEATURE_LENGTHS", dict[str, int]))

    def task_settings(self) -> dict[str, Any]:
        """Gives the fields of `Task` that macros set."""
        kinds = typing.get_type_hints(Task)
        return {
            field: self.get(macro, kinds[field])
            for field, macro in TASK_MACROS.items()
            if self.macros[macro] is not None
        }

    def tasks(self) -> tuple[Task, ...]:
        """Gives the task, or a mixture's tasks, as the macros change them."""
        settings = self.task_settings()
        return tuple(dataclasses.replace(task, **settings) for task in get_tasks(self.task_name))

    def as_gin(self) -> str:
        """Writes every macro, as a gin file that repeats the experiment by itself."""
        lines = [s.text for s in self.statements if isinstance(s, Import)]
        lines += [f"{name} = {value!r}" for name, value in self.macros.items()]
        lines += [f"{s.name} = {s.value!r}" for s in self.statements if isinstance(s, Setting)]
        return "\n".join(lines) + "\n"


def _references(value: Any) -> Iterable[str]:
    if isinstance(value, Reference):
        return [value.text]
    parts = value.values() if isinstance(value, dict) else value
    is_nested = isinstance(value, dict | list | tuple)
    return [text for part in parts for text in _references(part)] if is_nested else []


def _check_honoured(given: Sequence[Statement], known: Mapping[str, Setting], engine: str) -> None:
    """Refuses a setting that would have no effect. A macro of the user's own must be used."""
    settings = [statement for statement in given if isinstance(statement, Setting)]
    used = {text for setting in settings for text in _references(setting.value)}
    other = next(name for name in ENGINES if name != engine)
    for setting in settings:
        if setting.name in known or f"%{setting.name}" in used:
            continue
        if not setting.is_macro and engine == "t5x":
            continue
        if not setting.is_macro or setting.name in _defaults(f"engines/{other}"):
            raise InputError(
                f"{setting.place}: the {engine} engine cannot honour {setting.name}. "
                f"Remove it, or use --engine={other}."
            )
        raise InputError(
            f"{setting.place}: there is no macro {setting.name}. {suggest(setting.name, known)}"
        )


def _resolve(value: Any, macros: Mapping[str, Setting], chain: tuple[Setting, ...]) -> Any:
    if isinstance(value, dict):
        return {key: _resolve(part, macros, chain) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_resolve(part, macros, chain) for part in value)
    if not isinstance(value, Reference) or not value.text.startswith("%"):
        return value
    name = value.text[1:]
    if name == "gin.REQUIRED":
        return None
    if name not in macros:
        raise InputError(f"{chain[-1].place}: there is no macro {name}. {suggest(name, macros)}")
    if any(link.name == name for link in chain):
        raise InputError(f"{chain[-1].place}: {name} refers to itself. Give it a value.")
    return _resolve(macros[name].value, macros, (*chain, macros[name]))
