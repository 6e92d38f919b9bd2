"""What a command may replace, whom it shares a folder with, and what it prints."""

import contextlib
import io
import json
import os
import shlex
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from d3st_jax import files
from d3st_jax.cli import flags, track
from d3st_jax.cli.main import _as_bindings, _parser
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.errors import InputError
from tests.scoring.helpers import gold_rows

STORED = Path(__file__).parents[1] / "fixtures/stored/0.1.0"
TRACK = "track run --schema sgd/test/schema.json sgd/test/dialogues_001.json --out"


@pytest.fixture(autouse=True)
def here(tiny_sgd, tiny_multiwoz, tmp_path, monkeypatch):
    for source in (STORED, tiny_sgd, tiny_multiwoz):
        shutil.copytree(source, tmp_path / source.name.replace("0.1.0", ""), dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def command(line, **keywords):
    arguments = [sys.executable, "-m", "d3st_jax", *shlex.split(line)]
    root = {"PYTHONPATH": str(Path(__file__).parents[2])}
    environment = os.environ | root | keywords.pop("env", {})
    return subprocess.run(arguments, env=environment, **{"stderr": subprocess.PIPE} | keywords)


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("examples sgd --split train --out", "sgd/train/dialogues_001.json"),
        ("examples sgd --split train --out", "sgd/sgd_x/data/v2/test/schema.json"),
        ("examples sgd --split test --prompts turn --kst_table table.json --out", "table.json"),
        ("examples multiwoz/MULTIWOZ2.4 --split test --out", "multiwoz/MultiWOZ_2.2/schema.json"),
        ("ksts sgd --from_table table.json --out", "table.json"),
        ("ksts sgd --out", "sgd/dev/schema.json"),
        ("data check sgd --json", "sgd/dev/dialogues_001.json"),
        ("score sgd run/test/predictions.jsonl --split test --json", "sgd/test/schema.json"),
        (TRACK, "sgd/test/schema.json"),
        (TRACK, "run/checkpoint_60/state/manifest.ocdbt"),
        (TRACK, "run/metrics.jsonl"),
    ],
)
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_the_output(d3st, line, victim, link):
    before = Path(victim).read_bytes()
    if link:
        link(victim, "other")
    status, _, errors = d3st(*line.split(), "other" if link else victim)
    assert (status, "would replace an input" in errors) == (2, True)
    assert Path(victim).read_bytes() == before


def test_a_gin_file_is_not_replaced_by_the_record_of_a_decoding(d3st):
    Path("run/test/predictions.jsonl").unlink()
    flags = ["--gin_file=run/test/decoding.gin", "--gin.INFER_OUTPUT_DIR=run/test"]
    assert "would replace an input" in d3st("infer", *flags)[2]


def test_an_earlier_output_in_a_corpus_is_replaced_through_its_link_with_its_mode(d3st):
    (real := Path("sgd/table.json")).write_text("old")
    real.chmod(0o604)
    Path("link").symlink_to(real)
    assert d3st("ksts", "sgd", "--out", "link")[0] == 0
    assert Path("link").is_symlink()
    assert (stat.S_IMODE(real.stat().st_mode), "slots" in real.read_text()) == (0o604, True)


def test_an_empty_folder_is_filled_and_not_replaced():
    (folder := Path("empty")).mkdir(0o710)
    before = folder.stat()
    with files.new_folder(folder) as staging:
        (staging / "a").touch()
    assert (folder.stat()[:2], os.listdir(folder)) == (before[:2], ["a"])  # noqa: PTH208


def test_standard_output_is_written_to_even_if_it_is_a_file():
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        assert command("examples sgd --split test --out /dev/stdout", stdout=log).returncode == 0
    first, *rows = Path("log").read_text().splitlines()
    assert (first, len(rows)) == ("earlier", 13)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_results_that_cannot_be_printed_are_a_failure():
    with Path("/dev/full").open("w") as full:
        done = command("score sgd run/test/predictions.jsonl --split test", stdout=full)
        unheard = command("ksts sgd --out /dev/full", stderr=full)
    assert (done.returncode, done.stderr.count(b"No space left")) == (2, 1)
    assert unheard.returncode == 2


@pytest.mark.parametrize(
    "line",
    [
        "infer --gin_file=run/config.gin --gin.INFER_OUTPUT_DIR=out",
        "eval --gin_file=run/config.gin --gin.EVAL_OUTPUT_DIR=out",
        "export run --to huggingface --out out",
        "report run --out out",
        "score sgd run/test/predictions.jsonl --split test --official_out out",
    ],
)
def test_a_folder_that_another_command_holds_is_refused(d3st, line):
    with files.locked(Path("out")):
        status, _, errors = d3st(*line.split())
    assert (status, "Another run is using out" in errors) == (2, True)
    assert not Path("out").exists()


def test_a_folder_is_held_before_it_appears():
    with files.new_folder(Path("out")), contextlib.ExitStack() as second:
        with pytest.raises(InputError, match="Another run is using out"):
            second.enter_context(files.new_folder(Path("out")))
        assert not Path("out").exists()


def test_a_report_is_written_in_the_c_locale():
    for seed in (0, 1):
        shutil.copytree("run/test", f"größe/seed_{seed}")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    line = "report größe --title Übersicht --data sgd --out bericht"
    done = command(line, env=ascii_only, stdout=subprocess.PIPE)
    assert done.returncode == 0, done.stderr
    for text in (done.stdout.decode(), Path("bericht/tables.md").read_text(encoding="utf-8")):
        assert all(part in text for part in ("## Übersicht", "größe | 2 |", "±"))


def test_escape_codes_are_shown_and_not_obeyed(d3st, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\x1b]0;title\x07 \x9b2J\n/\x1b[2J\n"))
    monkeypatch.setattr(track, "_changes", lambda *_: ["\x1b[31mred\u202e"])
    _, output, errors = d3st("track", "run", "--schema", "sgd/test/schema.json")
    assert (output, "/\\x1b[2J" in errors) == ("  \\x1b[31mred\\u202e\n", True)
    assert "\\x1b[2J does not exist" in d3st("data", "check", "\x1b[2J")[2]


def test_the_commands_of_a_study_find_its_files_wherever_it_lies(d3st):
    (folder := Path("a, b's #1")).mkdir()
    (folder / "rate=1.gin").write_text("include 'gin/sgd/d3st.gin'\nBATCH_SIZE = 5\n")
    (folder / "s.toml").write_text('seeds = [0]\n[models]\nm = ["rate=1.gin"]\n[rows]\nm = {}\n')
    jobs = d3st("study", folder / "s.toml", "--out", folder, "--gin.DATA_DIR=sgd", "--list")[1]
    arguments = _as_bindings(shlex.split(jobs.splitlines()[0])[1:])
    experiment = flags.start(_parser("train").parse_args(arguments), decoding=False)
    assert experiment["BATCH_SIZE"] == 5
    assert experiment.path("MODEL_DIR") == folder.resolve() / "runs/m/seed_0"


def test_a_report_does_not_grow_with_a_dialogue(d3st):
    path, sizes = Path("sgd/test/dialogues_001.json"), []
    dialogue, *_ = json.loads(path.read_text())
    exchange = dialogue["turns"][2:4]
    exchange[1]["utterance"] += " la" * 100
    for repeats in (50, 100):
        exchange[1]["utterance"] *= 2
        path.write_text(json.dumps([dialogue | {"turns": exchange * repeats}]))
        rows = [msgspec.structs.replace(r, prediction="") for r in gold_rows(open_corpus("sgd"))]
        files.write_json_lines(Path("p.jsonl"), rows)
        assert d3st("report", "p.jsonl", "--data=sgd", "--split=test", "--out=report")[0] == 0
        sizes.append(Path("report/report.html").stat().st_size / repeats)
    assert sizes[1] < 1.2 * sizes[0]  # For each wrong turn. Without limits it would be 4 times.
    page = Path("report/report.html").read_text(encoding="utf-8")
    assert "169 turns are left out" in page and "characters left out" in page
