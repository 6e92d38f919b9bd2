"""Predictions with known mistakes, on a corpus whose text looks like markup."""

import shutil

import msgspec
import pytest

from d3st_jax.cli.main import main
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.files import write_json, write_json_lines
from d3st_jax.prompts import get_format
from tests.scoring.helpers import gold_rows

MARKUP = "=1+1 </script></details><img src=x onerror=document.title=1> & <b>Győri</b> {{ 7*7 }}"
FERRY, KAYAK = "1_00000/4/Ferries_1", "1_00002/4/Kayaks_1"


def _spoil(row, changes):
    if row.variant or row.id not in changes:
        return row
    if isinstance(change := changes[row.id], str):
        return msgspec.structs.replace(row, prediction=change)
    d3st = get_format("d3st")
    state = d3st.parse(row.targets, row.legend).state
    values = {**state.slot_values, **{slot: (value,) for slot, value in change.items()}}
    state = msgspec.structs.replace(state, slot_values={s: v for s, v in values.items() if v[0]})
    return msgspec.structs.replace(row, prediction=d3st.target(state, row.legend))


@pytest.fixture(scope="session")
def markup():
    return MARKUP


@pytest.fixture(scope="session")
def inputs(tiny_sgd, tmp_path_factory):
    """Two systems' runs. Of 13 frames, the first's seeds get 11 and 12 right."""
    folder = tmp_path_factory.mktemp("inputs")
    shutil.copytree(tiny_sgd, folder / "sgd")
    path = folder / "sgd/test/dialogues_001.json"
    dialogues = msgspec.json.decode(path.read_bytes())
    dialogues[0]["turns"][4]["utterance"] = MARKUP
    write_json(path, dialogues)
    corpus = open_corpus(folder / "sgd")
    rows = [row for v in (None, *corpus.variants("test")) for row in gold_rows(corpus, variant=v)]
    for name, changes in {
        "base/seed_0": {FERRY: {"time": "", "deck": "Upper"}, KAYAK: "nonsense"},
        "base/seed_1": {FERRY: {"time": ""}},
        "=new|<i>_$1$%": {FERRY: {"time": "noon"}},
    }.items():
        run = folder / "runs" / name
        write_json_lines(run / "test/predictions.jsonl", (_spoil(row, changes) for row in rows))
        steps = [{"step": step, "kind": "train", "loss": 1 / step} for step in range(1, 501)]
        validation = {"step": 500, "kind": "validation", "joint_goal_accuracy": 0.5}
        write_json_lines(run / "metrics.jsonl", [*steps, validation])
        write_json(run / "run.json", {})
    return folder


@pytest.fixture(scope="session")
def report(inputs):
    runs = [str(inputs / "runs" / name) for name in ("base", "=new|<i>_$1$%")]
    flags = [f"--data={inputs / 'sgd'}", "--split=test", f"--out={inputs / 'report'}"]
    assert main(["report", *runs, *flags]) == 0
    return inputs / "report"
