import json
import os
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from d3st_jax.dialogue.corpora import open_corpus
from tests.scoring.helpers import gold_rows

VARIANTS = ("v1", "v2", "v3", "v4", "v5")


def _rows(data, **settings):
    """Gold rows, but for the third, which the model left blank."""
    rows = json.loads(msgspec.json.encode(gold_rows(open_corpus(data), **settings)))
    rows[2]["prediction"] = ""
    return rows


def _save(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def woz(tiny_multiwoz):
    return tiny_multiwoz / "MULTIWOZ2.4"


@pytest.fixture
def score(d3st):
    def run(*arguments):
        status, out, err = d3st("score", *arguments, "--split", "test", "--json", "scores.json")
        assert status == 0, err
        document = json.loads(Path("scores.json").read_text())
        assert f"{100 * document['headline']['joint_goal_accuracy']:.2f}" in out
        return document

    return run


@pytest.fixture
def refusal(d3st):
    """Gives the message of a command that must fail and leave nothing."""

    def run(*arguments):
        before = sorted(Path().rglob("*"))
        status, out, err = d3st("score", "--split", "test", "--json", "refused.json", *arguments)
        assert (status, out, sorted(Path().rglob("*"))) == (2, "", before)
        return err

    return run


def test_examples_with_one_more_field_are_predictions(d3st, score, tiny_sgd):
    assert d3st("examples", tiny_sgd, "--split", "test", "--out", "examples.jsonl")[0] == 0
    rows = [json.loads(line) for line in Path("examples.jsonl").read_text().splitlines()]
    document = score(tiny_sgd, _save("p.jsonl", [r | {"prediction": r["targets"]} for r in rows]))
    assert document["metrics"]["#ALL_SERVICES"]["joint_goal_accuracy"] == 1
    assert (document["scores_version"], document["signature"]["split"]) == (1, "test")


def test_every_way_to_give_the_same_predictions_scores_the_same(score, tiny_sgd, woz):
    for data, official in ((tiny_sgd, "hypotheses"), (woz, "official.json")):
        rows = _rows(data)
        expected = score(data, _save("rows.jsonl", rows), "--official_out", official)
        assert expected["headline"]["joint_goal_accuracy"] == (len(rows) - 1) / len(rows)
        t5x = [
            {
                "inputs": {"inputs": [5, 1], "row": json.dumps(row | {"prediction": None})},
                "prediction": row["prediction"],
            }
            for row in rows
        ]
        windows = "\r\n\r\n".join(json.dumps(row | {"score": -1.5}) for row in rows)
        Path("windows.TXT").write_bytes(windows.encode("utf-8-sig"))
        assert score(data, _save("task-predict.jsonl-00000-of-00001", t5x)) == expected
        assert score(data, _save("b.json", rows[4:]), _save("a.json", rows[:4])) == expected
        assert score(data, "windows.TXT") == expected
        assert score(data, official)["metrics"] == expected["metrics"]


def test_a_hypothesis_folder_is_read_as_the_official_evaluator_reads_it(score, tiny_sgd):
    dialogues = json.loads((tiny_sgd / "test/dialogues_001.json").read_text())
    dialogues[0]["turns"][1] = {"speaker": "SYSTEM"}
    dialogues[0]["turns"][0]["frames"].append({"service": "Rockets_1"})
    folder = Path("hypotheses")
    folder.mkdir()
    (folder / "a.json").write_text(json.dumps(dialogues[:2], indent=2))
    (folder / "b.json").write_text(json.dumps({d.pop("dialogue_id"): d for d in dialogues[2:]}))
    (folder / "dialogues_and_metrics.json").write_text("[0]")
    document = score(tiny_sgd, folder)
    assert document["metrics"]["#ALL_SERVICES"]["slot_tagging_f1"] == 1
    assert document["coverage"]["share"] == 1


def test_sgd_x_from_several_files_of_either_format(score, refusal, tiny_sgd):
    names = [_save(f"{v}.jsonl", _rows(tiny_sgd, variant=v)) for v in VARIANTS]
    document = score(tiny_sgd, *names)
    assert document["sgd_x"]["#SEEN_SERVICES"] == {
        "joint_goal_accuracy": 7 / 8,
        "schema_sensitivity": 0,
        "worst_joint_goal_accuracy": 7 / 8,
        "sensitivity_support": 7 / 8,
    }
    for variant in VARIANTS:
        alone = score(tiny_sgd, *names, "--variant", variant, "--official_out", variant)
        assert alone["metrics"] == document["variants"][variant]["metrics"]
    assert score(tiny_sgd, *VARIANTS)["sgd_x"] == document["sgd_x"]
    assert "one schema variant" in refusal(tiny_sgd, *names, "--official_out", "all")
    assert "No row is under variant v2" in refusal(tiny_sgd, names[0], "--variant", "v2")
    assert '"services" is' in refusal(tiny_sgd, "v1", "--variant", "v2")


def test_against(score, refusal, tiny_sgd):
    rows = _rows(tiny_sgd)
    document = score(tiny_sgd, tiny_sgd / "test", "--against", _save("b.jsonl", rows))
    difference = document["against"]["differences"]["joint_goal_accuracy"]
    assert difference["difference"] == pytest.approx(1 / 13)
    assert difference["p_value"] == 1  # They differ on one dialogue.
    assert document["against"]["signature"]["prompts"] == "d3st"
    assert "same frames" in refusal(tiny_sgd, "b.jsonl", "--against", _save("c.jsonl", rows[3:]))


def test_rules_reach_the_scorer(score, refusal, tiny_sgd, woz):
    name = _save("p.jsonl", _rows(tiny_sgd)[1:])
    assert "--partial" in refusal(tiny_sgd, name)
    signature = score(tiny_sgd, name, "--partial", "--across_turn", "--fuzzy", "none")["signature"]
    assert [signature[k] for k in ("partial", "across_turn", "fuzzy")] == [True, True, "none"]
    for data in (tiny_sgd, woz):
        name = _save("p.jsonl", _rows(data)[1:])
        assert "cannot skip a frame" in refusal(data, name, "--partial", "--official_out", "out")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"prediction": None}, 'line 2: there is no "prediction"'),
        ({"prediction": ["a", "b"]}, "line 2: Expected `str | null`, got `array`"),
        ({"row_version": 2, "legend": "a new layout"}, "line 2 has row_version 2"),
        ({"format": "mine"}, "--import_module"),
        ({"turn": "two"}, "line 2: Expected `int`"),
        ({"inputs": {"inputs_pretokenized": "0=port"}}, "include_all_inputs=True"),
        ({"inputs": {"row": "{}"}}, "line 2, inputs.row"),
    ],
)
def test_a_bad_row(refusal, tiny_sgd, fields, message):
    rows = _rows(tiny_sgd)
    rows[1] |= fields
    assert message in refusal(tiny_sgd, _save("p.jsonl", rows))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.jsonl", "\n", "is empty"),
        ("p.json", "", "is empty"),
        ("p.json", '{"row_version": 1, "id": "a', "line 1: the JSON is cut off"),
        ("p.json", "[]", "holds no dialogues"),
        ("p.json", '[{"row_version": 1}]', "rows go one a line"),
        ("p.json", '{"mul0708": [{"state": {}}]}', "read as SGD's hypotheses"),
    ],
)
def test_a_bad_file(refusal, tiny_sgd, name, text, message):
    Path(name).write_text(text)
    assert message in refusal(tiny_sgd, name)


def _state(dialogue):
    return dialogue["turns"][0]["frames"][0]["state"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.update(dialogue_id="9_9"), "'9_9' is not in the test split"),
        (lambda d: d.pop("dialogue_id"), 'number 1 has no "dialogue_id"'),
        (lambda d: d.update(services=[]), '"services" is []'),
        (lambda d: d.update(turns=[]), "no turn has a predicted state"),
        (lambda d: d.update(turns=d["turns"][:2]), "dialogue 1_00000, turn 2"),
        (lambda d: d.update(turns=d["turns"] * 2), "but the corpus has"),
        (lambda d: d["turns"][1].update(speaker="USER"), "turn 1: the speaker"),
        (lambda d: d["turns"][2].update(utterance="Hi"), "turn 2: the utterance"),
        (lambda d: _state(d).pop("slot_values"), "missing required field `slot_values`"),
        (lambda d: _state(d)["slot_values"].update(time=[]), "length >= 1"),
    ],
)
def test_a_bad_hypothesis(refusal, tiny_sgd, spoil, message):
    dialogues = json.loads((tiny_sgd / "test/dialogues_001.json").read_text())
    spoil(dialogues[0])
    assert message in refusal(tiny_sgd, _save("p.json", [dialogues]))


@pytest.mark.parametrize(
    ("dialogues", "message"),
    [
        ({"sng9202": [{"state": {}}]}, "dialogue sng9202, turn 2"),
        ({"sng9202": [{"state": {}}] * 4}, "the corpus has 2 user turns"),
        (
            {"sng9202": [{"response": ""}]},
            "sng9202, user turn number 1: Object missing required field `state`",
        ),
        ({"sng9202": [{"state": {"hotel": {"stars": {"n": 4}}}}]}, "Expected `str`, got `object`"),
        ({"sng9202": [{"state": {}}] * 2, "SNG9202.json": []}, "there twice"),
        ({"sng9202": []}, "no turn has a predicted state"),
    ],
)
def test_a_bad_multiwoz_file(refusal, woz, dialogues, message):
    assert message in refusal(woz, _save("p.json", [dialogues]))


def test_multiwoz_ids_and_slots_may_be_spelt_as_in_the_corpus(score, woz):
    turn = {"state": {"taxi": {"leaveAt": "8:45"}}}
    document = score(woz, _save("p.json", [{"SNG9204.json": [turn, turn]}]))
    assert document["headline"]["joint_goal_accuracy"] == 0.5


def test_bad_paths(refusal, tiny_sgd):
    name = _save("p.jsonl", _rows(tiny_sgd))
    folder = tiny_sgd / "test"
    Path("full").mkdir()
    Path("full/notes.txt").write_text("mine")
    assert "Cannot read" in refusal(tiny_sgd, "absent.jsonl")
    assert "holds no hypotheses" in refusal(tiny_sgd, "full")
    assert "already predicted" in refusal(tiny_sgd, folder, folder)
    assert "Score them apart" in refusal(tiny_sgd, folder, name)
    assert "already exists" in refusal(tiny_sgd, name, "--official_out", "full")
    assert "among the predictions" in refusal(tiny_sgd, name, "--json", name)
    assert "is a folder" in refusal(tiny_sgd, name, "--json", "full")
    assert "inside" in refusal(tiny_sgd, name, "--official_out", "o", "--json", "o/scores.json")


def test_a_users_format_is_scored_without_loading_a_framework(tiny_sgd):
    Path("shouting.py").write_text(
        "from d3st_jax.prompts import D3stFormat, register_format\n"
        "@register_format\n"
        "class Shouting(D3stFormat):\n"
        "    name = 'shouting'\n"
        "    def parse(self, text, legend):\n"
        "        return super().parse(text.lower(), legend)\n"
    )
    rows = [r | {"format": "shouting", "prediction": r["targets"].upper()} for r in _rows(tiny_sgd)]
    program = (
        "import sys; from d3st_jax.cli.main import main; status = main(sys.argv[1:]); "
        "assert not {'jax', 'tensorflow', 'seqio'} & sys.modules.keys(); sys.exit(status)"
    )
    arguments = [
        "score",
        tiny_sgd,
        _save("p.jsonl", rows),
        "--split=test",
        "--import_module=shouting",
    ]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[1].split()[:2] == ["joint_goal_accuracy", "100.00"]
