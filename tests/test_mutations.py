"""Seeded damage to corpora, schemas and predictions: never a traceback or a silent change.

Each outcome must be the clean result, one message that names the place, or a warning. The one
exception is dropping something optional, which leaves a valid file that says something else.
"""

import json
import random
import shutil
from pathlib import Path

import pytest

SGD = ["examples", "sgd", "--split=test", "--prompts=turn", "--out=out"]
WOZ = ["examples", "woz/MultiWOZ_2.2", "--split=test", "--out=out"]
SCORE = ["--split=test", "--json=out"]
COMMANDS = {
    "sgd/test/dialogues_001.json": SGD,
    "sgd/train/dialogues_001.json": SGD,
    "sgd/test/schema.json": SGD,
    "sgd/sgd_x/data/v2/test/schema.json": [*SGD, "--variant=v2"],
    "woz/MultiWOZ_2.2/test/dialogues_001.json": WOZ,
    "woz/MultiWOZ_2.2/schema.json": WOZ,
    "woz/MULTIWOZ2.4/data.json": ["examples", "woz/MULTIWOZ2.4", *WOZ[2:]],
    "rows.jsonl": ["score", "sgd", "rows.jsonl", *SCORE],
    "states.jsonl": ["score", "sgd", "states.jsonl", *SCORE],
    "hypotheses/dialogues_001.json": ["score", "sgd", "hypotheses", *SCORE],
    "woz.json": ["score", "woz/MULTIWOZ2.4", "woz.json", *SCORE],
}
MUTATIONS_A_FILE = 40
# Keys that a file may lack, although they bear on the result.
OPTIONAL = {"frames", "actions", "slots", "slot", "values", "intents", "options", "recipe"}
OPTIONAL |= {"active_intent", "requested_slots", "slot_values", "is_categorical"}
# Objects whose keys are names that the file chooses.
OPEN = {"slot_values", "options", "recipe", "metadata", "book", "semi", "state"}


@pytest.fixture
def folder(d3st, tiny_sgd, tiny_multiwoz, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_sgd, "sgd")
    shutil.copytree(tiny_multiwoz, "woz")
    for corpus, official in [("woz/MULTIWOZ2.4", "woz.json"), ("sgd", "hypotheses")]:
        d3st("examples", corpus, "--split=test", "--out=rows.jsonl")
        save(
            Path("rows.jsonl"), [r | {"prediction": r["targets"]} for r in load(Path("rows.jsonl"))]
        )
        assert (
            d3st("score", corpus, "rows.jsonl", "--split=test", "--official_out", official)[0] == 0
        )
    states = [
        {"dialogue_id": d["dialogue_id"], "turn": n, "service": f["service"], **f["state"]}
        for d in load(Path("hypotheses/dialogues_001.json"))
        for n, turn in enumerate(d["turns"])
        for f in turn["frames"]
    ]
    save(Path("states.jsonl"), states)


def load(path):
    text = path.read_text()
    return list(map(json.loads, text.splitlines())) if path.suffix == ".jsonl" else json.loads(text)


def save(path, value):
    path.write_text("\n".join(map(json.dumps, value if path.suffix == ".jsonl" else [value])))


def entries(value, trail=()):
    """Yields each key of each object, with that object and the keys and positions above it."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(value, dict):
                yield value, key, trail
            yield from entries(inner, (*trail, key))


def misspelt(name, rng):
    at = rng.randrange(1, len(name)) if len(name) > 1 else 0
    return rng.choice([name[:at] + name[at + 1 :], f"{name}s", name.swapcase(), f"my_{name}_here"])


def retyped(value, rng):
    """Gives another type for a value: one that means the same, or one that means nothing."""
    if isinstance(value, list):
        return rng.choice([{"a": {"b": 1}}, [[value]], *value[: len(value) == 1]])
    if isinstance(value, dict):
        return rng.choice(["text", 3, [value, value]])
    if isinstance(value, str):
        is_number = value.isdigit() and str(int(value)) == value
        return int(value) if is_number else rng.choice([{"a": {"b": 1}}, [[value]]])
    return rng.choice([str(value).lower(), [value]])


def mutate(path, rng):
    """Damages a file, and says how, and whether it may now validly mean something else."""
    how = rng.choice(["drop", "rename", "retype"] * 4 + ["truncate", "rename file"])
    if how == "truncate":
        text = path.read_text().rstrip()
        path.write_text(cut := text[: rng.randrange(len(text))])
        return how, path.suffix == ".jsonl" and cut.rstrip().endswith("}")
    if how == "rename file":
        path.rename(path.with_name(path.name[0] + path.name[2:]))
        return how, False
    value = load(path)
    holder, key, trail = rng.choice(list(entries(value)))
    is_woz = path.name in ("woz.json", "data.json")
    is_name = (is_woz and not trail) or bool(set(trail[-2 if is_woz else -1 :]) & OPEN)
    is_name = is_name and (is_woz or trail[-1] != "state")
    old = holder.pop(key)
    if how == "rename":
        holder[misspelt(key, rng)] = old
    elif how == "retype":
        holder[key] = retyped(old, rng)
    save(path, value)
    return f"{how} {key} in {trail}", how == "drop" and (is_name or key in OPTIONAL)


@pytest.mark.parametrize("name", COMMANDS)
def test_no_mutation_changes_a_result_in_silence(d3st, folder, name):
    def run():
        Path("out").unlink(missing_ok=True)
        status, _, errors = d3st(*COMMANDS[name])
        return status, errors, status or Path("out").read_text()

    path, clean = Path(name), run()
    text, beside, silent = path.read_text(), set(path.parent.iterdir()), []
    assert clean[0] == 0
    for seed in range(MUTATIONS_A_FILE):
        what, is_valid = mutate(path, random.Random(f"{name}/{seed}"))
        status, errors, result = run()
        if status:
            assert (status, errors.count("d3st: error")) == (2, 1), what
            places = (path.name, path.parent.name or path.name, "dialogue ", "Row ")
            assert any(place in errors for place in places), (what, errors)
        elif result != clean[2] and not is_valid and errors == clean[1]:
            silent += [] if is_counted(result, clean[2]) else [what]
        for stray in set(path.parent.iterdir()) - beside:
            stray.unlink()
        path.write_text(text)
    assert not silent


def is_counted(result, clean):
    """Says whether a score's own counts or signature show the damage."""
    if not result.startswith("{\n"):
        return False
    new, old = json.loads(result), json.loads(clean)
    return any(new[key] != old[key] for key in ("signature", "malformed", "slots_outside_schema"))
