"""What keeps a report from misleading: settings, the share scored, and honest robustness."""

import base64
import csv
from pathlib import Path

import pytest
from msgspec.structs import replace

from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.records import State
from d3st_jax.prompts import get_format
from d3st_jax.reporting.plots import plots
from d3st_jax.reporting.report import write_report
from d3st_jax.reporting.systems import System
from d3st_jax.reporting.trials import Trial
from d3st_jax.scoring.comparison import compare
from d3st_jax.scoring.score import score_rows
from tests.scoring.helpers import gold_rows


@pytest.fixture(scope="module")
def sgd(tiny_sgd):
    return open_corpus(tiny_sgd)


def answering(corpus, knows):
    """Rows under all six schemas, with the empty state wherever `knows` is false."""
    return [
        row
        if knows(row)
        else replace(row, prediction=get_format("d3st").target(State(), row.legend))
        for variant in (None, *corpus.variants("test"))
        for row in gold_rows(corpus, variant=variant)
    ]


def system(label, corpus, *seeds, **fields):
    return System(label=label, trials=[Trial.of(corpus, "test", rows) for rows in seeds], **fields)


def good(row):
    return (row.variant, row.dialogue_id) != ("v3", "1_00003")


def one_frame(row):
    return (row.dialogue_id, row.turn) == ("1_00000", 0)


def files(folder, systems, figures=()):
    write_report(folder, "Results", systems, figures)
    return [(folder / name).read_text() for name in ("tables.md", "tables.tex", "report.html")]


def csv_rows(folder):
    return list(csv.DictReader((folder / "figures.csv").read_text().splitlines()))


@pytest.mark.parametrize("knows", [lambda row: False, one_frame])
def test_a_model_that_predicts_almost_nothing_shows_no_sensitivity(sgd, tmp_path, knows):
    rows, better = answering(sgd, knows), answering(sgd, good)
    scores, other = score_rows(sgd, "test", rows), score_rows(sgd, "test", better)
    assert scores.summary()["schema_sensitivity"] == 0 < other.summary()["schema_sensitivity"]
    assert "schema_sensitivity" in scores.to_json()["withheld"]
    assert ["schema_sensitivity", "n/a", "-"] in [x.split() for x in scores.text().splitlines()]
    assert "n/a" in scores._repr_html_() and "n/a" not in other.text()
    assert "schema_sensitivity" not in compare(other, scores).differences
    # One such seed would pull the mean down too.
    systems = [system("good", sgd, better), system("mute", sgd, better, rows)]
    markdown, latex, page = files(tmp_path, systems, ["schema_sensitivity"])
    assert "| System | Seeds | Sensitivity | Worst variant | Frames scored, % |" in markdown
    assert "| mute | 2 | n/a |" in markdown and "mute & 2 & n/a &" in latex and ">n/a<" in page
    assert "| mute | good | Sensitivity |" not in markdown
    assert "| mute | good | Worst variant | -" in markdown
    shown = [row["system"] for row in csv_rows(tmp_path) if row["figure"] == "schema_sensitivity"]
    assert shown == ["good"]


def test_a_model_that_is_steadily_wrong_is_marked(sgd, tmp_path):
    steady = system("steady", sgd, answering(sgd, lambda row: row.dialogue_id == "1_00000"))
    better = system("good", sgd, answering(sgd, good))
    perfect = system("perfect", sgd, answering(sgd, lambda row: True))
    markdown = files(tmp_path, [better, steady, perfect], ["schema_sensitivity"])[0]
    assert "| steady | 1 | ! 0.0 " in markdown and "! Not more robust" in markdown
    assert "| perfect | 1 | 0.0 " in markdown and "| good | 1 | 12.9 " in markdown
    assert "| steady | 38.5 | 38.5 | 38.5 | 38.5 | 38.5 | 38.5 | 15.4 |" in markdown
    image = dict(plots([steady]))["JGA by schema variant"].partition(",")[2]
    assert b"Predicting nothing" in base64.b64decode(image)


def test_the_share_scored_is_beside_the_figures(sgd, tmp_path):
    rows = gold_rows(sgd)
    whole, part = system("whole", sgd, rows), system("part", sgd, rows[:3])
    uneven = system("uneven", sgd, rows + gold_rows(sgd, variant="v1")[:3])
    markdown, latex, page = files(tmp_path, [whole, part, uneven])
    assert "| 100.0 (13 of 13) |" in markdown and "| 23.0 to 100.0 (3 to 13 of 13) |" in markdown
    assert "& 23.0 (3 of 13) " in latex and "23.0<small> (3 of 13)" in page
    assert "not all scored on the same frames" in markdown
    assert {(row["system"], row["frames"], row["split_frames"]) for row in csv_rows(tmp_path)} == {
        ("whole", "13", "13"),
        ("part", "3", "13"),
        ("uneven", "3", "13"),
    }
    assert "not all scored" not in files(tmp_path, [whole, whole])[0]


def test_settings_are_shown_where_they_differ(sgd, tmp_path):
    rows = gold_rows(sgd)
    first = {"TRAIN_STEPS": 100, "RATE": 1, "BUCKETS": (128,), "DATA": Path("a"), "NAME": "<b>"}
    second = {"TRAIN_STEPS": 9000, "RATE": 1.0, "BUCKETS": [128], "DATA": "a"}
    systems = [system("a", sgd, rows, settings=first), system("b", sgd, rows, settings=second)]
    systems.append(system("c", sgd, rows))
    markdown, latex, page = files(tmp_path, systems)
    assert (
        "| Setting | a | b | c |\n|---|---|---|---|\n| NAME | \\<b\\> | - | unknown |\n"
        "| TRAIN_STEPS | 100 | 9000 | unknown |\n\n"
    ) in markdown
    assert r"TRAIN\_STEPS & 100 & 9000 & unknown" in latex and "<td>&lt;b&gt;</td>" in page
    assert {row["system"]: row["TRAIN_STEPS"] for row in csv_rows(tmp_path)} == {
        "a": "100",
        "b": "9000",
        "c": "unknown",
    }
    assert "Settings that differ" not in files(tmp_path, systems[1:])[0]
