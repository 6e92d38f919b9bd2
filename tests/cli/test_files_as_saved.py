"""Each kind of file that a command reads, as people save it and as it gets damaged."""

import json
import re
import shutil

import pytest

EXAMPLES = ["examples", "sgd", "--split=test", "--out=out"]
COMMANDS = {
    "sgd/test/schema.json": EXAMPLES,
    "sgd/test/dialogues_001.json": EXAMPLES,
    "sgd/sgd_x/data/v2/test/schema.json": [*EXAMPLES, "--variant=v2"],
    "table.json": [*EXAMPLES, "--prompts=turn", "--kst_table=table.json"],
    "shown.json": [*EXAMPLES, "--prompts=sdt_seq", "--demonstrations=shown.json"],
    "predictions.jsonl": ["score", "sgd", "predictions.jsonl", "--split=test", "--json=out"],
    "multiwoz/MULTIWOZ2.4/data.json": ["examples", "multiwoz/MULTIWOZ2.4", *EXAMPLES[2:]],
    "multiwoz/MultiWOZ_2.2/schema.json": ["examples", "multiwoz/MULTIWOZ2.4", *EXAMPLES[2:]],
}
DAMAGE = {
    "cut off": lambda text: text.rstrip()[:-9],
    "empty": lambda _: "",
    "wrongly typed": lambda _: "[[1]]",
    "deep": lambda _: "[" * 200_000 + "]" * 200_000,
    "deep inside": lambda text: text.replace("{", '{"x":' + "[" * 200_000 + "]" * 200_000 + ",", 1),
}


@pytest.fixture
def folder(d3st, tiny_sgd, tiny_multiwoz, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_sgd, "sgd")
    shutil.copytree(tiny_multiwoz, "multiwoz")
    assert d3st("ksts", "sgd", "--out=table.json")[0] == d3st(*EXAMPLES)[0] == 0
    rows = map(json.loads, (tmp_path / "out").read_text().splitlines())
    (tmp_path / "predictions.jsonl").write_text(
        "\n".join(json.dumps(row | {"prediction": row["targets"]}) for row in rows)
    )
    shown = {"turns": [{"speaker": "USER", "utterance": "On Tay"}], "slot_values": {"lake": "Tay"}}
    (tmp_path / "shown.json").write_text(json.dumps({"services": {"Kayaks_1": [shown]}}, indent=1))
    (tmp_path / "out").unlink()
    return tmp_path


@pytest.mark.parametrize("name", COMMANDS)
def test_a_file_as_saved_on_windows_reads_like_a_clean_one(d3st, folder, name):
    assert d3st(*COMMANDS[name])[0] == 0
    clean = (folder / "out").read_bytes()
    text = re.sub('"(USER|SYSTEM)"', lambda match: match[0].title(), (folder / name).read_text())
    text = "\n" + text.replace("\n", "\n\n") + "\n \n"
    (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert d3st(*COMMANDS[name])[0] == 0
    assert (folder / "out").read_bytes() == clean


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", COMMANDS)
def test_a_damaged_file_is_named_and_nothing_is_written(d3st, folder, name, damage):
    (folder / name).write_text(DAMAGE[damage]((folder / name).read_text()))
    before = set(folder.iterdir())
    status, output, errors = d3st(*COMMANDS[name])
    assert (status, output, len(errors.splitlines())) == (2, "", 1)
    assert name in errors
    assert set(folder.iterdir()) == before
