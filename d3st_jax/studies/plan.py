"""A study's file, and the `train` and `eval` jobs that it stands for."""

import dataclasses
import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from d3st_jax.errors import InputError, check_choice, check_version, suggest
from d3st_jax.experiments.experiment import Experiment
from d3st_jax.files import read_toml
from d3st_jax.reporting.summaries import TITLES
from d3st_jax.reporting.systems import Published

STUDY_VERSION = 1
BUNDLED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}

_FolderName = Annotated[str, msgspec.Meta(pattern=r"\A\w[\w.-]{0,99}\Z")]
_SET_BY_EVERY_STUDY = ("MODEL_DIR", "CHECKPOINT_PATH", "EVAL_OUTPUT_DIR", "RANDOM_SEED")
_DEFINING = ("MIXTURE_OR_TASK_NAME", "DECODE_PROMPTS", *_SET_BY_EVERY_STUDY)


class StudyRow(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A model, and how it is decoded.

    Attributes:
        model: By default, the model with the row's name.
        published: A percentage, or `nan`, for each of the study's first figures.
    """

    label: str = ""
    model: str = ""
    gin: tuple[str, ...] = ()
    published: tuple[float, ...] = ()
    published_by: str = ""


class Study(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Models, seeds and ways to decode. Each list of gin holds files and `NAME=VALUE` bindings.

    Attributes:
        gin: What every job gets.
        decoding: What every row gets.
    """

    study_version: int = STUDY_VERSION
    title: str = "Results"
    seeds: tuple[int, ...] = (0, 1, 2)
    figures: tuple[str, ...] = ()
    published_by: str = ""
    gin: tuple[str, ...] = ()
    decoding: tuple[str, ...] = ()
    models: dict[_FolderName, tuple[str, ...]]
    rows: Annotated[dict[_FolderName, StudyRow], msgspec.Meta(min_length=1)]

    def __post_init__(self) -> None:
        if not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise InputError(f"The seeds are {list(self.seeds)}. Give one or more, each once.")
        for figure in self.figures:
            check_choice("figure", figure, TITLES)
        for name, row in self.rows.items():
            check_choice(f"model of row {name}:", row.model or name, self.models)
            if len(row.published) > len(self.figures):
                raise InputError(f"Row {name} has more published numbers than there are figures.")
            if row.published and not (row.published_by or self.published_by):
                raise InputError(f"Row {name} has published numbers. Add published_by.")

    def published(self, name: str) -> Published | None:
        """Gives what the file says was published for a row."""
        row = self.rows[name]
        pairs = zip(self.figures, row.published, strict=False)
        figures = {figure: value / 100 for figure, value in pairs if not math.isnan(value)}
        return Published(figures, row.published_by or self.published_by) if figures else None


def find_study(name: str) -> Path:
    """Gives a bundled study's file, or the user's own."""
    path = BUNDLED.get(name) or Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"There is no study, and no file, {name!r}. {suggest(name, BUNDLED)}")
    return path


def read_study(path: Path) -> Study:
    """Reads and checks a study's file."""
    version = read_toml(path, dict[str, Any]).get("study_version")
    check_version(path, "study_version", version if isinstance(version, int) else 0, STUDY_VERSION)
    return read_toml(path, Study)


class Job(NamedTuple):
    """A `train` or `eval` command, and the folder that it fills."""

    command: str
    folder: Path
    files: Sequence[str]
    bindings: Sequence[str]
    search_paths: Sequence[str]

    def experiment(self) -> Experiment:
        """Reads the job's settings."""
        decoding = self.command == "eval"
        return Experiment.read(self.files, self.bindings, self.search_paths, decoding=decoding)

    def arguments(self) -> list[str]:
        """Gives what follows `d3st` on the command line."""
        paths = [f"--gin_search_paths={folder}" for folder in self.search_paths]
        files = [f"--gin_file={file}" for file in self.files]
        return [self.command, *paths, *files, *(f"--gin.{b}" for b in self.bindings)]

    def __str__(self) -> str:
        return shlex.join(["d3st", *self.arguments()])


def _macro(binding: str) -> str:
    return binding.partition("=")[0].strip()


def _split(gin: Sequence[str]) -> tuple[list[str], list[str]]:
    files = [entry for entry in gin if "=" not in entry or entry.endswith(".gin")]
    return files, [entry for entry in gin if entry not in files]


def _path_binding(name: str, path: Path) -> str:
    """Quotes a path unless it is so plain that neither gin nor a shell could misread it."""
    text = str(path)
    return f"{name}={text if shlex.quote(text) == text else repr(text)}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """A study in a folder, with the user's gin files and bindings, which override its own."""

    study: Study
    name: str = "study"
    folder: Path = Path()
    files: Sequence[str] = ()
    bindings: Sequence[str] = ()
    search_paths: Sequence[str] = ()

    def __post_init__(self) -> None:
        lists = [*self.study.models.values(), *(row.gin for row in self.study.rows.values())]
        own = {*_DEFINING, *(_macro(binding) for gin in lists for binding in _split(gin)[1])}
        if clashes := own.intersection(map(_macro, self.bindings)):
            raise InputError(
                f"The study sets {min(clashes)} for each job, so it cannot be overridden. Use "
                "--out or --seeds, or else change a copy of the study's file."
            )

    def _job(self, command: str, folder: Path, own: Sequence[str], last: Sequence[str]) -> Job:
        files, bindings = _split(own)
        # A table for grounded decoding would be refused by the jobs whose prompts hold no KSTs.
        is_grounded = "DECODE_PROMPTS" in map(_macro, bindings)
        overrides = [b for b in self.bindings if is_grounded or _macro(b) != "DECODE_KST_TABLE"]
        bindings += [*overrides, *last]
        return Job(command, folder, [*files, *self.files], bindings, self.search_paths)

    def _run(self, row: str, seed: int) -> tuple[Path, Sequence[str]]:
        model = self.study.rows[row].model or row
        return self.folder / "runs" / model / f"seed_{seed}", self.study.models[model]

    def training(self, row: str, seed: int) -> Job:
        """Gives the job that trains a row's model."""
        run, gin = self._run(row, seed)
        last = [f"RANDOM_SEED={seed}", _path_binding("MODEL_DIR", run)]
        return self._job("train", run, [*gin, *self.study.gin], last)

    def decoding(self, row: str, seed: int) -> Job:
        """Gives the job that decodes and scores a row."""
        (run, gin), folder = self._run(row, seed), self.folder / "results" / row / f"seed_{seed}"
        last = [f"RANDOM_SEED={seed}", _path_binding("MODEL_DIR", run)]
        last.append(_path_binding("EVAL_OUTPUT_DIR", folder))
        own = [*gin, *self.study.rows[row].gin, *self.study.gin, *self.study.decoding]
        return self._job("eval", folder, own, last)

    def jobs(self) -> list[Job]:
        """Gives every job once, a seed at a time, and each model before its rows."""
        jobs = [
            job
            for seed in self.study.seeds
            for row in self.study.rows
            for job in (self.training(row, seed), self.decoding(row, seed))
        ]
        return list({job.folder: job for job in jobs}.values())


def plan_study(
    name: str | Path,
    out: str | Path = "runs/studies",
    *,
    seeds: Sequence[int] | None = None,
    files: Sequence[str] = (),
    bindings: Sequence[str] = (),
    search_paths: Sequence[str] = (),
) -> Plan:
    """Lays a bundled study, or the one in a file, out in a folder. See `Plan`."""
    study = read_study(path := find_study(str(name)))
    return Plan(
        study=msgspec.structs.replace(study, seeds=tuple(seeds or study.seeds)),
        name=path.stem,
        folder=Path(out).expanduser().resolve(),
        files=files,
        bindings=bindings,
        search_paths=search_paths if name in BUNDLED else [*search_paths, str(path.parent)],
    )
