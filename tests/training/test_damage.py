"""Runs whose folder or data has changed since they were written."""

import json
import logging
import os
import random
import shutil
import stat
from pathlib import Path
from unittest import mock

import pytest

import d3st_jax
from d3st_jax.engines.builtin import engine
from d3st_jax.errors import InputError
from d3st_jax.families.card import checkpoints, latest_card
from d3st_jax.families.t5.store import open_model
from d3st_jax.training.log import read_metrics
from d3st_jax.training.run_folder import check_own_files
from d3st_jax.training.t5x_format import read_weights

STORED = Path(__file__).parents[1] / "fixtures/stored/0.1.0"
SEEDS = range(int(os.environ.get("D3ST_TEST_MUTATIONS", "30")))


def train(run, data, **macros):
    """Trains a family that takes no time. Its validations are best at step 2 and then worse."""
    toy = {"MIXTURE_OR_TASK_MODULE": "tests.families.toy", "NETWORK": "toy", "TOY_SIZE": 32}
    toy |= {"TRAIN_STEPS": 4, "EVAL_PERIOD": 2, "PATIENCE": None, "DATA_DIR": data}
    with mock.patch.object(engine, "_validator", validator):
        return d3st_jax.train("gin/sgd/kst_random.gin", MODEL_DIR=run, **toy | macros)


def validator(*_):
    return lambda params: {"joint_goal_accuracy": 1 / (1 + float(abs(params["table"]).sum()))}


@pytest.fixture(scope="module")
def whole(tiny_sgd, tmp_path_factory):
    run = train(tmp_path_factory.mktemp("whole") / "run", tiny_sgd)
    assert (list(checkpoints(run.folder)), run.card.best_step) == ([2, 4], 2)
    return run.folder


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


@pytest.fixture
def corpus(tiny_sgd, tmp_path):
    return shutil.copytree(tiny_sgd, tmp_path / "corpus")


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def edit(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


@pytest.mark.parametrize(
    ("name", "change", "part"),
    [
        (
            "train/dialogues_001.json",
            lambda d: d[0]["turns"][0].update(utterance="Hi"),
            "dialogues",
        ),
        ("train/dialogues_001.json", list.reverse, "dialogues"),
        ("train/schema.json", lambda s: s[0]["slots"][0].update(description="it"), "schema"),
        (
            "dev/dialogues_001.json",
            lambda d: d[0]["turns"][0]["frames"][0]["state"].update(active_intent="NONE"),
            "dialogues",
        ),
    ],
)
def test_edited_data_is_refused_and_nothing_is_touched(run, corpus, name, change, part):
    before = contents(run)
    edit(corpus / name, change)
    with pytest.raises(InputError, match=f"has changed .* sgd {name.split('/')[0]} {part}"):
        train(run, corpus, TRAIN_STEPS=6)
    assert contents(run) == before


def test_a_lost_dev_split_is_a_change(run, corpus):
    shutil.rmtree(corpus / "dev")
    with pytest.raises(InputError, match="sgd dev dialogues"):
        train(run, corpus, TRAIN_STEPS=6)


def test_a_corpus_that_is_moved_and_saved_anew_has_not_changed(run, corpus):
    for path in corpus.rglob("*.json"):
        text = json.dumps(json.loads(path.read_text()), sort_keys=True, indent=3)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    (corpus / "train/dialogues_001.json").rename(corpus / "train/dialogues_000.json")
    shutil.rmtree(corpus / "test")
    assert train(run, corpus, TRAIN_STEPS=6).card.step == 6


def test_an_edited_table_of_ksts_is_refused(d3st, tiny_sgd, tmp_path):
    table = tmp_path / "table.json"
    assert d3st("ksts", tiny_sgd, "--out", table)[0] == 0
    train(tmp_path / "run", tiny_sgd, KST_TABLE=table)
    edit(table, lambda t: next(iter(next(iter(t["slots"].values())).values())).append("what else"))
    with pytest.raises(InputError, match="sgd train KSTs"):
        train(tmp_path / "run", tiny_sgd, KST_TABLE=table)


def test_a_study_refuses_finished_runs_of_other_data(d3st, run, corpus, tmp_path):
    study, place = tmp_path / "study.toml", tmp_path / "out/runs/toy/seed_0"
    shutil.copy(run / "config.gin", tmp_path / "toy.gin")
    study.write_text('seeds = [0]\n[models]\ntoy = ["toy.gin"]\n[rows]\ntoy = {}\n')
    shutil.copytree(run, place)
    command = ["study", study, "--out", tmp_path / "out", f"--gin.DATA_DIR={corpus}", "--list"]
    assert d3st(*command)[1].startswith("d3st eval")
    edit(corpus / "train/dialogues_001.json", list.pop)
    status, _, errors = d3st(*command)
    assert (status, f"The data of {place} has changed" in errors) == (2, True)


def test_a_missing_best_checkpoint_is_named_until_it_is_back(run, tiny_sgd, tmp_path):
    (run / "checkpoint_2").rename(tmp_path / "elsewhere")
    for use in (d3st_jax.predict, lambda run: train(run, tiny_sgd, TRAIN_STEPS=6)):
        with pytest.raises(InputError, match="checkpoint_2, the run's best checkpoint, is missing"):
            use(run)
    assert d3st_jax.predict(run, CHECKPOINT_PATH=run / "checkpoint_4")
    (run / "checkpoint_2").symlink_to(tmp_path / "elsewhere")
    (run / "checkpoint_4").rename(tmp_path / "latest")
    (run / "checkpoint_4").symlink_to(tmp_path / "latest")
    assert train(run, tiny_sgd, TRAIN_STEPS=6).card.best_step == 2
    assert (list(checkpoints(run)), (tmp_path / "latest/d3st.json").exists()) == ([2, 6], True)


def test_a_run_without_its_checkpoints_does_not_start_again(run, tiny_sgd):
    for folder in checkpoints(run).values():
        folder.rename(folder.with_suffix(".bak"))
    with pytest.raises(InputError, match="checkpoint_4 is missing"):
        train(run, tiny_sgd)


@pytest.mark.parametrize("name", ["run[1]", "*a?, b\\c {ü}", os.fsdecode(b"caf\xe9")])
def test_a_run_loads_and_resumes_whatever_its_path(whole, tiny_sgd, tmp_path, name):
    train(tmp_path / name, tiny_sgd, TRAIN_STEPS=2)
    run = train(tmp_path / name, tiny_sgd)
    assert run.card == latest_card(whole)
    assert d3st_jax.predict(run) == d3st_jax.predict(whole)
    for to in ("t5x", "huggingface"):
        out = d3st_jax.export(STORED / "run", to, tmp_path / name / to)
        assert open_model(out).weights.read("encoder/encoder_norm/scale").any()


def test_all_that_is_written_has_the_mode_that_the_umask_gives(tiny_sgd, tmp_path):
    before = os.umask(0o027)
    try:
        d3st_jax.evaluate(train(tmp_path / "run", tiny_sgd), EVAL_OUTPUT_DIR=tmp_path / "scores")
        for to in ("t5x", "huggingface"):
            d3st_jax.export(STORED / "run", to, tmp_path / to)
    finally:
        os.umask(before)
    modes = {(p.is_dir(), stat.S_IMODE(p.stat().st_mode)) for p in tmp_path.rglob("*")}
    assert modes == {(True, 0o750), (False, 0o640)}


def mutate_json(path, rng):
    """Drops, renames or retypes an entry at any depth, in one line if the file has one a line."""
    texts = path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()]
    line = rng.randrange(len(texts))
    node = value = json.loads(texts[line])
    key = rng.choice(list(node))
    while isinstance(node[key], dict) and node[key] and rng.random() < 0.7:
        node, key = node[key], rng.choice(list(node[key]))
    old, how = node.pop(key), rng.choice(["drop", "rename", "retype"])
    node |= {"drop": {}, "rename": {f"{key}_": old}, "retype": {key: [old]}}[how]
    texts[line] = json.dumps(value)
    path.write_text("\n".join(texts) + "\n")
    return f"{how} {key}"


def mutate(run, rng):
    """Damages one file or folder, which is as likely to be near the top as deep in the weights."""
    path = rng.choice(sorted(run.iterdir()))
    while path.is_dir() and rng.random() < 0.85:
        path = rng.choice(sorted(path.iterdir()))
    ways = ["drop", "rename", "retype"] + path.is_file() * ["truncate", "truncate"]
    ways += 4 * ["entry"] * (path.suffix.startswith(".json") or path.name == "_METADATA")
    if (how := rng.choice(ways)) == "entry":
        how = mutate_json(path, rng)
    elif how == "truncate":
        content = path.read_bytes()
        cut = content[: rng.randrange(len(content) + 1)]
        path.write_bytes(cut[: cut.rfind(b"\n") + 1] if rng.random() < 0.5 else cut)
    elif how == "rename":
        path.rename(path.with_name(f"{path.name}0"))
    else:
        was_folder = path.is_dir()
        shutil.rmtree(path) if was_folder else path.unlink()
        if how == "retype":
            path.touch() if was_folder else path.mkdir()
    return f"{how}: {path}"


def outcomes(run, data):
    def resumed():
        ended = train(run, data, TRAIN_STEPS=6)
        table = read_weights(run / "checkpoint_6").read("table")
        return ended.card, table.tobytes(), [row.get("loss") for row in ended.metrics()]

    return {"predict": lambda: d3st_jax.predict(run), "resume": resumed}


def check_mutation(caplog, run, how, uses, expected):
    """Each use gives what it gave, or a message that names the run and leaves it as it was."""
    for name, use in uses.items():
        before = {path: data for path, data in contents(run).items() if len(path.parts) > 1}
        caplog.clear()
        try:
            result = use()
        except InputError as error:
            assert str(run) in str(error), how
            assert before.items() <= contents(run).items(), how
            continue
        warned = any(r.levelname == "WARNING" and str(run) in r.message for r in caplog.records)
        # Only the log of figures may have lost anything, and then with a warning.
        same = slice(-1 if warned and name == "resume" else None)
        assert result[same] == expected[name][same], how


@pytest.fixture
def warnings(caplog, monkeypatch):
    """The package's log, which a command may have taken from the root logger."""
    monkeypatch.setattr(logging.getLogger("d3st_jax"), "handlers", [caplog.handler])
    return caplog


@pytest.fixture(scope="module")
def expected(whole, tiny_sgd, tmp_path_factory):
    run = shutil.copytree(whole, tmp_path_factory.mktemp("expected") / "run")
    return {name: use() for name, use in outcomes(run, tiny_sgd).items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mutated_run_gives_the_same_or_names_the_place(run, tiny_sgd, expected, warnings, seed):
    how = mutate(run, random.Random(seed))
    check_mutation(warnings, run, how, outcomes(run, tiny_sgd), expected)


def test_so_does_a_run_from_before_there_were_checksums(tmp_path, warnings):
    def read(run):
        model = open_model(run)
        arrays = [model.weights.read(name).tobytes() for name in sorted(model.weights.shapes)]
        return model.card, model.vocabulary.proto, arrays

    expected = {"read": read(STORED / "run")}
    for seed in SEEDS:
        run = tmp_path / str(seed)
        shutil.copytree(STORED / "run", run, ignore=shutil.ignore_patterns("optimizer", "test"))
        how = mutate(run / "checkpoint_60", random.Random(seed))
        check_mutation(warnings, run, how, {"read": lambda run=run: read(run)}, expected)


def test_a_log_that_has_lost_only_its_last_validation_is_warned_of(run, warnings):
    *kept, _ = (run / "metrics.jsonl").read_text().splitlines(keepends=True)
    (run / "metrics.jsonl").write_text("".join(kept))
    read_metrics(run)
    assert "has lost figures, such as step 4's" in warnings.text


def test_only_what_a_family_saves_as_json_may_differ_on_resuming(tmp_path):
    def saving(vocabulary, fitted):
        def save(folder):
            (folder / "spiece.model").write_text(vocabulary)
            (folder / "calibration.json").write_text(fitted)

        return save

    saving("abc", "1")(tmp_path)
    check_own_files(tmp_path, saving("abc", "2"))
    with pytest.raises(InputError, match=r"spiece\.model is missing, or is not what"):
        check_own_files(tmp_path, saving("abd", "1"))


def test_one_changed_byte_in_the_weights_is_found(run, tiny_sgd):
    path = max(run.glob("checkpoint_2/state/*/d/*"), key=lambda path: path.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"{path.name} has changed"):
        train(run, tiny_sgd)
