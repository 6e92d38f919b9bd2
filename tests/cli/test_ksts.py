import json
import re
import shutil

import pytest

from tests.prompts.builders import write_mined_schemas


def test_a_mined_table_gives_the_prompts_that_no_table_gives(d3st, tiny_sgd, tmp_path):
    table = tmp_path / "table.json"
    status, stdout, _ = d3st("ksts", tiny_sgd, "--out", table)
    content = json.loads(table.read_text())
    assert status == 0
    assert content["source"] == {"corpus": "sgd", "split": "train"}
    assert content["slots"]["Kayaks_1"]["day"] == content["slots"]["Florists_1"]["day"] != []
    assert re.search(r"slots in train +10 +100\.0%", stdout)
    empty = [
        f"{service}/{name}"
        for kind in ("slots", "intents")
        for service, items in content[kind].items()
        for name, ksts in items.items()
        if not ksts
    ]
    assert stdout.partition("Items without a KST: 3\n")[2].split() == empty
    inputs = []
    for flags in ([], ["--kst_table", table]):
        out = tmp_path / "rows.jsonl"
        d3st("examples", tiny_sgd, "--split", "test", "--prompts", "turn", *flags, "--out", out)
        inputs.append([json.loads(line)["inputs"] for line in out.read_text().splitlines()])
    assert inputs[0] == inputs[1]


def test_the_count_is_chosen(d3st, tiny_sgd, tmp_path):
    d3st("ksts", tiny_sgd, "--count", 2, "--out", tmp_path / "table.json")
    slots = json.loads((tmp_path / "table.json").read_text())["slots"]
    assert max(len(ksts) for items in slots.values() for ksts in items.values()) == 2


def test_a_table_of_the_test_split_is_guarded(d3st, tiny_sgd, tmp_path):
    mined = write_mined_schemas(tiny_sgd, tmp_path / "mined")
    table = tmp_path / "table.json"
    use = ["examples", tiny_sgd, "--split", "test", "--prompts", "turn", "--kst_table", table]
    for flags in (["--split", "test"], ["--from_table", mined]):
        assert d3st("ksts", tiny_sgd, *flags, "--out", table)[0] == 0
        assert d3st(*use, "--out", tmp_path / "rows")[0] == 2
        assert d3st(*use, "--ksts_from_scored_split", "--out", tmp_path / "rows")[0] == 0
    slots = json.loads(table.read_text())["slots"]
    assert (len(slots["Kayaks_1"]["lake"]), slots["Ferries_1"]["deck"]) == (5, [])


def test_a_table_without_a_domain_can_train_without_it(d3st, tiny_multiwoz, tmp_path):
    data, table = tiny_multiwoz / "MULTIWOZ2.4", tmp_path / "table.json"
    d3st("ksts", data, "--left_out_domain", "hotel", "--out", table)
    assert "hotel-" not in table.read_text() and "sleep" not in table.read_text()
    flags = ["--prompts", "kst_da", "--kst_table", table, "--left_out_domain", "hotel"]
    assert d3st("examples", data, "--split", "train", *flags, "--out", tmp_path / "rows")[0] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--count 0", "at least 1"), ("--left_out_domain hotel", "only to mining MultiWOZ")],
)
def test_wrong_flags(d3st, tiny_sgd, tmp_path, flags, message):
    status, _, stderr = d3st("ksts", tiny_sgd, *flags.split(), "--out", tmp_path / "table.json")
    assert status == 2 and message in stderr and not list(tmp_path.iterdir())


def test_a_corpus_without_acts(d3st, tiny_sgd, tmp_path):
    data = shutil.copytree(tiny_sgd, tmp_path / "sgd")
    path = data / "train" / "dialogues_001.json"
    path.write_text(path.read_text().replace('"actions"', '"ignored"'))
    status, _, stderr = d3st("ksts", data, "--out", tmp_path / "table.json")
    assert status == 2 and "gives no KSTs" in stderr
    flags = ["--split", "train", "--prompts", "kst_random", "--out", tmp_path / "rows"]
    status, _, stderr = d3st("examples", data, *flags)
    assert status == 0 and "gives no KSTs" in stderr
