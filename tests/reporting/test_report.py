"""`d3st report`'s tables."""

import csv
import json
import shutil
import statistics
import subprocess

import pytest

from d3st_jax.dialogue.records import State
from d3st_jax.reporting.mistakes import Mistake, mistakes
from d3st_jax.scoring.results import FrameResult


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_figures_are_the_mean_and_spread_over_seeds(report):
    rows = {(row["system"], row["figure"]): row for row in read_csv(report / "figures.csv")}
    base = rows["base", "joint_goal_accuracy"]
    assert (base["seeds"], float(base["mean"])) == ("2", pytest.approx(100 * 11.5 / 13))
    spread = statistics.stdev([100 * 11 / 13, 100 * 12 / 13])
    assert float(base["standard_deviation"]) == pytest.approx(spread)
    assert float(rows["base", "sgd_x_joint_goal_accuracy"]["mean"]) == 100
    text = (report / "tables.md").read_text()
    assert "| base | 2 | 88.5 ± 5.4 |" in text
    # The kayaks' five frames gain half a frame.
    assert "| Kayaks_1 | unseen domain | 90.0 | 100.0 (+10.0) |" in text


def test_the_paired_test_is_that_of_score(d3st, inputs, tmp_path):
    first, second = (inputs / f"runs/base/seed_{n}/test/predictions.jsonl" for n in (0, 1))
    flags = ["--split=test", "--json", tmp_path / "scores.json"]
    assert d3st("score", inputs / "sgd", second, "--against", first, *flags)[0] == 0
    scores = json.loads((tmp_path / "scores.json").read_text())
    found = scores["against"]["differences"]["joint_goal_accuracy"]
    files = [shutil.copy(path, tmp_path / name) for path, name in ((first, "a"), (second, "b"))]
    flags = ["--data", inputs / "sgd", "--split=test", "--out", tmp_path / "report"]
    low, high = (100 * end for end in found["interval"])
    line = f"| b | a | JGA | +7.7 | {low:.1f} to {high:.1f} | {found['p_value']:.4f} |"
    assert line in d3st("report", *files, *flags)[1]


def test_text_stays_text_in_each_format(report, markup):
    wrong = read_csv(report / "wrong_turns.csv")
    assert wrong[0]["utterance"] == f"'{markup}"
    assert wrong[-1]["system"] == "'=new|<i>_$1$%"
    assert r"| =new\|\<i\>\_\$1\$% | 1 |" in (report / "tables.md").read_text()
    assert r"=new\textbar{}\textless{}i\textgreater{}\_\$1\$\% & 1 &" in (
        (report / "tables.tex").read_text()
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_the_tables(report, tmp_path):
    shutil.copy(report / "tables.tex", tmp_path)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{tables}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "-draftmode", "paper"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("predicted", "expected"),
    [
        ({"to": "Skye"}, [Mistake("missed", "from", "Oban")]),
        ({"from": "Oban", "to": "Mull"}, [Mistake("wrong value", "to", "Skye", "Mull")]),
        ({"from": "Oban", "to": "Skye", "via": "Mull"}, [Mistake("invented", "via", "", "Mull")]),
        ({"from": "Oban", "via": "skye"}, [Mistake("wrong slot", "to", "Skye", "via")]),
        (
            {"from": "Skye", "to": "Oban"},
            [
                Mistake("wrong slot", "from", "Oban", "to"),
                Mistake("wrong slot", "to", "Skye", "from"),
            ],
        ),
    ],
)
def test_each_kind_of_mistake(predicted, expected):
    gold = {"from": "Oban", "to": "Skye"}
    frame = FrameResult(
        **{"dialogue_id": "1", "turn": 0, "service": "S", "seen": True, "strict": False},
        gold=State(slot_values={slot: (value,) for slot, value in gold.items()}),
        predicted=State(slot_values={slot: (value,) for slot, value in predicted.items()}),
        metrics={},
        wrong_slots={s: 0.0 for s in gold | predicted if gold.get(s) != predicted.get(s)},
        faults=("not_a_pair",),
    )
    assert mistakes(frame) == [*expected, Mistake("malformed", predicted="not_a_pair")]


def test_a_run_is_reported_before_and_after_it_is_decoded(d3st, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    status, table, errors = d3st("report", run, "--out", tmp_path / "report")
    assert (status, "no predictions" in errors) == (0, True)
    assert "| System | Seeds | Best dev JGA | Frames scored, % |" in table
    flags = [f"--gin_file={run}/config.gin", f"--gin.CHECKPOINT_PATH={run}"]
    assert d3st("infer", *flags, f"--gin.INFER_OUTPUT_DIR={tmp_path}/test")[0] == 0
    status, table, _ = d3st("report", tmp_path / "test", "--out", tmp_path / "report")
    assert (status, "| JGA |" in table, "Best dev JGA" in table) == (0, True, True)
    assert "published" not in table  # The corpus is not SGD.


def test_real_sgd_gets_the_published_figures_of_its_method(d3st, real_sgd, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    flags = [f"--gin_file={run}/config.gin", f"--gin.CHECKPOINT_PATH={run}"]
    flags += [f"--gin.DATA_DIR={real_sgd}", "--gin.EVALUATOR_NUM_EXAMPLES=1"]
    flags += ["--gin.TASK_FEATURE_LENGTHS={'inputs': 1024, 'targets': 48}"]
    assert d3st("infer", *flags, f"--gin.INFER_OUTPUT_DIR={run}/test")[0] == 0
    table = d3st("report", run, "--out", tmp_path / "report")[1]
    assert ", published † |  | 71.1 |" in table
    assert "† Published, and not measured here: W. Zhang" in table


@pytest.mark.parametrize(
    ("name", "message"),
    [("nowhere", "does not exist"), ("sgd", "holds no run"), ("runs", "Give --data and --split")],
)
def test_a_wrong_folder_leaves_no_report(d3st, inputs, tmp_path, name, message):
    status, _, errors = d3st("report", inputs / name, "--out", tmp_path / "report")
    assert (status, message in errors, (tmp_path / "report").exists()) == (2, True, False)
