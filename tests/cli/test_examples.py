import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "new-format.md"


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def run_apart(*arguments, cwd=None, **environment):
    command = [sys.executable, "-m", "d3st_jax", *map(str, arguments)]
    variables = os.environ | {"PYTHONPATH": str(PAGE.parents[1])} | environment
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)


def test_rows_need_only_a_prediction_to_be_scored(d3st, tiny_sgd, tmp_path):
    out = tmp_path / "rows.jsonl"
    flags = ["--split", "test", "--prompts", "turn", "--variant", "v2"]
    status, stdout, stderr = d3st("examples", tiny_sgd, *flags, "--out", out)
    rows = rows_of(out)
    assert (status, stdout) == (0, "")
    assert "mining one from the train split" in stderr and f"Wrote {len(rows)} examples" in stderr
    assert {(row["format"], row["variant"]) for row in rows} == {("turn", "v2")}
    out.write_text("".join(json.dumps(row | {"prediction": row["targets"]}) + "\n" for row in rows))
    assert d3st("score", tiny_sgd, out, "--split", "test", "--json", tmp_path / "s.json")[0] == 0
    scores = json.loads((tmp_path / "s.json").read_text())
    assert scores["metrics"]["#ALL_SERVICES"]["joint_goal_accuracy"] == 1
    assert scores["signature"]["ksts"] == "table mined from the train split"


def test_a_seed_gives_the_same_file_in_any_process(d3st, tiny_sgd, tmp_path):
    arguments = ["examples", tiny_sgd, "--split", "train", "--prompts", "turn_slot", "--out"]
    for name in ("1", "2"):
        assert run_apart(*arguments, tmp_path / name, PYTHONHASHSEED=name).returncode == 0
    d3st(*arguments, tmp_path / "seed", "--seed", 1)
    d3st(*arguments, tmp_path / "epoch", "--epoch", 1)
    texts = [(tmp_path / name).read_text() for name in ("1", "2", "seed", "epoch")]
    assert texts[0] == texts[1]
    assert len(set(texts)) == 3


def test_multiwoz_flags(d3st, tiny_multiwoz, tmp_path):
    out = tmp_path / "rows.jsonl"
    flags = ["--left_out_domain", "taxi", "--domains", "all", "--no_domain_prefix"]
    for split, turns in (("train", "seen domains"), ("test", "left-out domain")):
        data = tiny_multiwoz / "MULTIWOZ2.4"
        d3st("examples", data, "--split", split, *flags, "--active_domains_only", "--out", out)
        assert rows_of(out)[0]["recipe"] == {
            "corpus": "multiwoz",
            "left_out_domain": "taxi",
            "turns": turns,
            "described_domains": "all",
            "domains": "active (reveals the gold domains)",
            "domain_prefix": "off",
        }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--split tset", "Did you mean 'test'"),
        ("--split test --prompts kstrandom", "Did you mean 'kst_random'"),
        ("--split test --prompts kst_random_concat", "training only"),
        ("--split dev --prompts kst_da", "training only"),
        ("--split test --variant v6", "no schema variant 'v6'"),
        ("--split test --prompts turn --kst_table absent.json", "Cannot read absent.json"),
        ("--split test --kst_table table.json", "would go unused"),
        ("--split train --epoch -1", "at least 0"),
        ("--split test --epoch 1", "--epoch"),
        ("--split test --left_out_domain hotel", "Only MultiWOZ"),
        ("--split test --active_domains_only", "not MultiWOZ"),
        ("--split test --domains all", "Add --left_out_domain"),
        ("--split test --import_module absent_format", "No module named 'absent_format'"),
        ("--split test --import_module ./mine.py", "my_format for my_format.py"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_the_old_file(
    d3st, tiny_sgd, tmp_path, monkeypatch, flags, message
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    out = tmp_path / "rows.jsonl"
    out.write_text("old")
    status, _, stderr = d3st("examples", tiny_sgd, *flags.split(), "--out", out)
    assert status == 2 and message in stderr and len(stderr.splitlines()) == 1
    assert list(tmp_path.iterdir()) == [out] and out.read_text() == "old"


def test_the_page_on_new_formats(tiny_sgd, tmp_path):
    page = PAGE.read_text()
    code, snippet = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(code.splitlines()) < 30
    (tmp_path / "named_turn.py").write_text(code)
    shutil.copytree(tiny_sgd, tmp_path / "corpora" / "sgd")

    def run(command):
        result = run_apart(*command.split()[1:], cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    write, score = re.findall(r"^d3st (?:examples|score) .*", page, re.MULTILINE)
    run(write)
    rows = rows_of(tmp_path / "rows.jsonl")
    assert any("=deck; which deck would you like " in row["inputs"] for row in rows)
    answered = (json.dumps(row | {"prediction": row["targets"]}) for row in rows)
    (tmp_path / "predictions.jsonl").write_text("\n".join(answered))
    assert re.search(r"joint_goal_accuracy +100\.0", run(score))
    printed = subprocess.check_output(
        [sys.executable, "-c", snippet],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(PAGE.parents[1]), "D3ST_DATA_DIR": "corpora/sgd"},
        text=True,
    )
    assert printed.startswith("0=") and "[user]" in printed
