"""An experiment: gin's macros, checked against what its engine and its family honour."""

import dataclasses
import os
import typing
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from d3st_jax.data.task_table import Task, get_tasks
from d3st_jax.errors import InputError, check_choice, suggest
from d3st_jax.experiments import gin_files
from d3st_jax.experiments.gin_files import Import, Reference, Setting, Statement
from d3st_jax.experiments.macros import SHARED, honours
from d3st_jax.experiments.modules import import_user_module, is_users
from d3st_jax.families.card import CONFIG_FILE, is_run, read_run
from d3st_jax.families.macros import ENGINES, Macro, Settings
from d3st_jax.families.protocol import Family
from d3st_jax.families.registry import families, get_family

# Beside a file of predictions, the settings that it was decoded with.
DECODING_FILE = "decoding.gin"
# The macros that change a task, by the field that each sets. None leaves the task's own value.
TASK_MACROS = {
    field.name: "RANDOM_SEED" if field.name == "seed" else field.name.upper()
    for field in dataclasses.fields(Task)
    if field.name not in ("name", "corpus", "prompts")
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment(Settings):
    """The settings of one command: the shared macros and its family's, with references filled in.

    Attributes:
        statements: The user's imports, and bindings of configurables, which only T5X has.
        files: The gin files that it was read from.
    """

    engine: str = "builtin"
    statements: tuple[Statement, ...] = dataclasses.field(default=(), repr=False)
    files: tuple[Path, ...] = dataclasses.field(default=(), repr=False, compare=False)

    @classmethod
    def read(
        cls,
        files: Sequence[str],
        bindings: Sequence[str] = (),
        search_paths: Sequence[str] = (),
        engine: str = "builtin",
        *,
        values: Mapping[str, Any] | None = None,
        decoding: bool = False,
    ) -> "Experiment":
        """Reads gin files, then bindings, then macros' Python values. The last to set one wins.

        Args:
            decoding: Whether nothing is to be trained, so that a run's own config.gin will do
                whichever engine wrote it.
        """
        check_choice("engine", engine, ENGINES)
        folders = [Path(folder) for folder in search_paths]
        given: list[Statement] = []
        paths = tuple(gin_files.find_file(name, folders) for name in files)
        for path in paths:
            found = _read_whole(path, folders)
            given += _for_decoding(path, found, engine) if decoding and _is_runs(path) else found
        for binding in bindings:
            given += gin_files.read_binding(binding)
        for name, value in (values or {}).items():
            plain = os.fspath(value) if isinstance(value, os.PathLike) else value
            given.append(Setting(name, plain, f"The keyword {name}"))
        _import_modules(given, engine)
        experiment = cls._of(given, engine)
        experiment._check(given)
        return dataclasses.replace(experiment, files=paths)

    @classmethod
    def saved(cls, path: Path) -> "Experiment":
        """Reads stored settings as they are, without importing the modules that they name."""
        return cls._of(_macros_of(_read_whole(path)).values(), "builtin")

    @classmethod
    def _of(cls, given: Iterable[Statement], engine: str) -> "Experiment":
        given = list(given)
        settings = _macros_of(given)
        family = families().get(str(_value("NETWORK", settings)))
        declared = SHARED | {macro.name: macro for macro in (family.macros if family else ())}
        statements = tuple(s for s in given if isinstance(s, Import) or not s.is_macro)
        # A macro of the user's own has done its work once filled in, unless a binding uses it.
        bound = _references([s.value for s in statements if isinstance(s, Setting)])
        names = [*declared, *(name for name in settings if f"%{name}" in bound)]
        macros = {name: _value(name, settings, declared) for name in names}
        return cls(macros=macros, declared=declared, engine=engine, statements=statements)

    def _check(self, given: Sequence[Statement]) -> None:
        """Refuses a setting that would have no effect. A macro of the user's own must be used."""
        settings = [statement for statement in given if isinstance(statement, Setting)]
        used = {text for setting in settings for text in _references(setting.value)}
        honoured, macros = self.honoured, _macros_of(given)
        known = {m.name: m for each in families().values() for m in each.macros} | {**self.declared}
        other = next(name for name in ENGINES if name != self.engine)
        # The family comes first, since its own macros are refused only because of it.
        for name, setting in sorted({s.name: s for s in settings}.items(), key=_network_first):
            macro = known.get(name)
            if macro is None and setting.is_macro:
                if f"%{name}" not in used:
                    remedy = suggest(name, known)
                    raise InputError(f"{setting.place}: there is no macro {name}. {remedy}")
            elif macro is None:
                if self.engine != "t5x":
                    raise InputError(
                        f"{setting.place}: the builtin engine cannot honour {name}. Remove it, or "
                        "use --engine=t5x."
                    )
            elif name in honoured:
                if self.macros[name] is not None:
                    self.get(name, macro.kind)
            elif (value := _value(name, macros, known)) != macro.default:
                if self.engine not in macro.engines:
                    raise InputError(
                        f"{setting.place}: the {self.engine} engine cannot honour {name} = "
                        f"{value!r}. Remove it, or use --engine={other}."
                    )
                owners = " and ".join(n for n, f in families().items() if honours(f, macro))
                raise InputError(
                    f"{setting.place}: the {self.family.name} network cannot honour {name}, which "
                    f"is for {owners}. Remove it."
                )

    @property
    def family(self) -> Family:
        """The kind of tracker."""
        return get_family(self["NETWORK"])

    @property
    def honoured(self) -> dict[str, Macro]:
        """The macros that have an effect on its engine and its family."""
        return {
            name: macro
            for name, macro in self.declared.items()
            if self.engine in macro.engines and honours(self.family, macro)
        }

    def affecting(self, *what: str) -> dict[str, Any]:
        """Gives the values of the macros whose `affects` is one of these."""
        return {n: self.macros[n] for n, macro in self.declared.items() if macro.affects in what}

    def replace(self, **macros: Any) -> "Experiment":
        """Gives the experiment with some macros changed."""
        return dataclasses.replace(self, macros={**self.macros, **macros})

    @property
    def task_name(self) -> str:
        """The task or mixture."""
        if self.macros["MIXTURE_OR_TASK_NAME"] is None:
            raise InputError(
                "No task is set. Name an experiment, as in --gin_file=gin/sgd/d3st.gin."
            )
        return self["MIXTURE_OR_TASK_NAME"]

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
        """Writes every macro that has an effect, as a gin file that repeats the experiment."""
        without_effect = self.declared.keys() - self.honoured.keys()
        lines = [s.text for s in self.statements if isinstance(s, Import)]
        lines += [f"{n} = {value!r}" for n, value in self.macros.items() if n not in without_effect]
        lines += [f"{s.name} = {s.value!r}" for s in self.statements if isinstance(s, Setting)]
        return "\n".join(lines) + "\n"


def _is_runs(path: Path) -> bool:
    return path.name == CONFIG_FILE and is_run(path.parent)


def _read_whole(path: Path, folders: Sequence[Path] = ()) -> list[Statement]:
    """Reads a gin file. A run's may not have lost a macro, whose default would take its place."""
    found = list(gin_files.read_file(str(path), folders))
    # T5X rewrites the file with the macros that it has used.
    if _is_runs(path) and (run := read_run(path.parent)).experiment.get("the engine") == "builtin":
        names, present = run.macros or filter(str.isupper, run.experiment), _macros_of(found)
        if missing := [name for name in names if name not in present]:
            raise InputError(
                f"{path} is damaged: it does not set {missing[0]}. Copy it again, or remove it "
                "and run the command that trained it."
            )
    return found


def _network_first(item: tuple[str, Setting]) -> bool:
    return item[0] != "NETWORK"


def _macros_of(statements: Iterable[Statement]) -> dict[str, Setting]:
    return {s.name: s for s in statements if isinstance(s, Setting) and s.is_macro}


def _import_modules(given: Sequence[Statement], engine: str) -> None:
    for statement in given:
        # T5X imports a file's modules itself, and knows when it is safe to.
        if isinstance(statement, Import) and engine != "t5x" and is_users(statement.module):
            import_user_module(statement.module, statement.place)
    if module := _value("MIXTURE_OR_TASK_MODULE", _macros_of(given)):
        import_user_module(str(module), "MIXTURE_OR_TASK_MODULE")


def _for_decoding(path: Path, stored: Sequence[Statement], engine: str) -> list[Statement]:
    """Keeps what decoding needs of a run's config, and points it at the run wherever that is."""
    imports = [s for s in stored if isinstance(s, Import) and is_users(s.module)]
    for statement in imports:
        import_user_module(statement.module, statement.place)
    _import_modules(stored, "t5x")
    run = Experiment._of(_macros_of(stored).values(), engine)
    values = {
        name: run.macros[name]
        for name, macro in run.declared.items()
        if engine in macro.engines or macro.affects == "results" or name == "NETWORK"
    }
    if values["CHECKPOINT_PATH"] == values["MODEL_DIR"]:
        values["CHECKPOINT_PATH"] = str(path.parent)
    # In training, 0 turned validation off.
    values["EVALUATOR_NUM_EXAMPLES"] = values["EVALUATOR_NUM_EXAMPLES"] or None
    return [*imports, *(Setting(name, value, str(path)) for name, value in values.items())]


def _references(value: Any) -> list[str]:
    if isinstance(value, Reference):
        return [value.text]
    parts = value.values() if isinstance(value, dict) else value
    is_nested = isinstance(value, dict | list | tuple)
    return [text for part in parts for text in _references(part)] if is_nested else []


def _value(
    name: str, settings: Mapping[str, Setting], declared: Mapping[str, Macro] = SHARED
) -> Any:
    """Gives a macro's value, or else its default, with references to others filled in."""
    macros = {n: Setting(n, m.default, "The defaults") for n, m in declared.items()} | {**settings}
    return _resolve(macros[name].value, macros, (macros[name],))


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
