"""The record that declares a macro, and a set of macros' values."""

import dataclasses
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from d3st_jax.data.tokens import Lengths
from d3st_jax.errors import InputError

_T = TypeVar("_T")

ENGINES = ("builtin", "t5x")


@dataclasses.dataclass(frozen=True)
class Macro:
    """A setting of an experiment.

    Attributes:
        kind: Its type. If that does not allow a default of None, it must be set before it is used.
        affects: `training` if a resumed run may not change it. One that may is `stopping` if it
            decides how far a run goes, `results` if it otherwise bears on the scores, and `speed`
            if it changes only speed, logs or where files lie.
        engines: The engines that honour it.
        optional: For a shared macro, that only the families which name it honour it.
    """

    name: str
    kind: Any
    default: Any
    help: str
    _: dataclasses.KW_ONLY
    affects: Literal["training", "stopping", "results", "speed"] = "training"
    engines: tuple[str, ...] = ENGINES
    optional: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Macros' values, with their declarations."""

    macros: Mapping[str, Any]
    declared: Mapping[str, Macro] = dataclasses.field(repr=False)

    def __getitem__(self, name: str) -> Any:
        """Gives a macro's value, as its declared type."""
        return self.get(name, self.declared[name].kind)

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
        """Makes a dataclass, each field from the macro of its name in capitals if there is one."""
        kinds = typing.get_type_hints(cls).items()
        return cls(
            **{n: self.get(n.upper(), kind) for n, kind in kinds if n.upper() in self.macros}
        )

    def changed(self, names: Iterable[str]) -> list[str]:
        """Picks the macros that are not at their defaults."""
        return [name for name in names if self.macros[name] != self.declared[name].default]

    def path(self, name: str) -> Path:
        """Gives a macro that names a local file or folder."""
        text = self.get(name, str)
        if not text or "://" in text:
            raise InputError(f"{name} is {text!r}. Name a local or mounted folder.")
        return Path(text).expanduser()

    @property
    def lengths(self) -> Lengths:
        """The limits on inputs and targets."""
        return Lengths.of(self.get("TASK_FEATURE_LENGTHS", dict[str, int]))
