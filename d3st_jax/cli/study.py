"""`d3st study`: trains and decodes what a table needs, and reports it."""

import argparse
import contextlib
import gc
import logging
import sys
from pathlib import Path

import msgspec

from d3st_jax.cli.main import main
from d3st_jax.errors import InputError
from d3st_jax.experiments.experiment import DECODING_FILE, Experiment
from d3st_jax.experiments.gin_files import add_gin_arguments
from d3st_jax.studies.outcomes import Reader
from d3st_jax.studies.plan import BUNDLED, Job, Plan, find_study, read_study

# What may differ between two attempts at a job: where its files lie, and how fast it runs.
_FREE_MACROS = (
    *("MODEL_DIR", "CHECKPOINT_PATH", "EVAL_OUTPUT_DIR", "DATA_DIR"),
    *("NUM_PARTITIONS", "SHARD_PARAMETERS", "NUM_MICROBATCHES", "REMATERIALIZE"),
    *("FUSED_ATTENTION", "LENGTH_BUCKETS", "DECODE_BATCH_SIZE", "DRAFT_LENGTH"),
)

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help=f"a study's TOML file, or one of {', '.join(BUNDLED)}")
    add(
        "--out",
        type=Path,
        default=Path("runs/studies"),
        metavar="DIR",
        help="for runs, results and reports, which studies can share (default: runs/studies)",
    )
    add("--seeds", type=int, nargs="+", metavar="N", help="in place of the study's")
    add("--list", action="store_true", help="print the unfinished jobs' commands, and run none")
    add_gin_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """Runs the unfinished jobs in turn, and prints the table."""
    path = find_study(args.name)
    study = read_study(path)
    plan = Plan(
        study=msgspec.structs.replace(study, seeds=tuple(args.seeds or study.seeds)),
        folder=args.out.expanduser().resolve(),
        files=args.gin_file,
        bindings=args.gin_bindings,
        search_paths=[*args.gin_search_paths, *[str(path.parent)] * (args.name not in BUNDLED)],
    )
    jobs, waiting = plan.jobs(), _unfinished(plan)
    _log.info("%d of the study's %d jobs are finished.", len(jobs) - len(waiting), len(jobs))
    if args.list:
        sys.stdout.writelines(f"{j}\n" for j in sorted(waiting, key=lambda j: j.command != "train"))
        return 0
    for number, job in enumerate(waiting, start=1):
        _log.info("Job %d of %d: %s %s", number, len(waiting), job.command, job.folder)
        with contextlib.redirect_stdout(sys.stderr):
            if status := main(job.arguments()):
                return status
        gc.collect()  # A trainer's programs and arrays are in a cycle, and would crowd the next.
    _unfinished(plan)  # A row that a cluster decoded too early shows only once its run has ended.
    _report(plan, plan.folder / "reports" / path.stem)
    return 0


def _unfinished(plan: Plan) -> list[Job]:
    """Also refuses, before any job has run, what would stop one or make the table untrue."""
    from d3st_jax.families.protocol import network_of

    experiments = [(job, job.experiment()) for job in plan.jobs()]
    for _, experiment in experiments:
        network_of(experiment)
    undecoded = {
        job.folder: experiment.path("MODEL_DIR")
        for job, experiment in experiments
        if job.command == "eval" and not _is_decoded(job.folder, experiment)
    }
    # A run that was removed once its rows were decoded is not needed again.
    untrained = {
        job.folder
        for job, experiment in experiments
        if job.command == "train"
        and not _is_trained(job.folder, experiment)
        and (job.folder.exists() or job.folder in undecoded.values())
    }
    return [job for job, _ in experiments if job.folder in untrained or job.folder in undecoded]


def _is_trained(run: Path, experiment: Experiment) -> bool:
    from d3st_jax.families.t5.store import checkpoints, read_card
    from d3st_jax.training.loop import Schedule

    schedule, saved = experiment.build(Schedule), checkpoints(run)
    for task in experiment.tasks():
        task.open_corpus()
    # `train` itself resumes or refuses a run whose settings have changed.
    if not saved or _changes(Experiment.saved(run / "config.gin"), experiment):
        return False
    return schedule.ending(read_card(saved[max(saved)])) is not None


def _is_decoded(folder: Path, experiment: Experiment) -> bool:
    from d3st_jax.families.t5.store import best_checkpoint

    corpus = experiment.tasks()[0].open_corpus().path.resolve()
    if not (folder / "predictions.jsonl").exists():
        return False
    before = Experiment.saved(folder / DECODING_FILE)
    changes = _changes(before, experiment)
    if before.path("DATA_DIR") != corpus:
        changes.append(f"the corpus was {before.path('DATA_DIR')} and is {corpus}")
    decoded, best = before.path("CHECKPOINT_PATH"), best_checkpoint(experiment.path("MODEL_DIR"))
    if best and best.name != decoded.name:
        changes.append(f"the run's best was {decoded.name} and is {best.name}")
    if changes:
        raise InputError(
            f"{folder} was decoded under other settings: {'; '.join(changes)}. Restore that, "
            "remove the folder to decode it again, or choose another --out."
        )
    return True


def _changes(before: Experiment, now: Experiment) -> list[str]:
    return [
        f"{name} was {before.macros[name]!r} and is {value!r}"
        for name, value in now.macros.items()
        if name not in _FREE_MACROS and before.macros[name] != value
    ]


def _report(plan: Plan, folder: Path) -> None:
    from d3st_jax.reporting.report import write_report

    study, reader = plan.study, Reader()
    systems = [
        reader.system(
            row.label or name,
            [plan.decoding(name, seed).folder / "predictions.jsonl" for seed in study.seeds],
            [plan.training(name, seed).folder for seed in study.seeds],
            study.published(name),
        )
        for name, row in study.rows.items()
    ]
    print(write_report(folder, study.title, systems, study.figures), end="")
    _log.info("Wrote the tables and %s", folder / "report.html")
