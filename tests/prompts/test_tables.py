import json

import pytest

from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.errors import InputError
from d3st_jax.prompts.format import Ksts
from d3st_jax.prompts.ksts.tables import KstTable, TableSource, read_table, write_table
from tests.prompts.builders import write_mined_schemas

ENTRY = {"Kayaks_1": {"lake": ["which lake"]}}
KSTS = {"Kayaks_1": Ksts({"lake": ("which lake",)})}


@pytest.fixture
def corpus(tiny_sgd):
    return open_corpus(tiny_sgd)


@pytest.fixture
def mined_schemas(tiny_sgd, tmp_path):
    return write_mined_schemas(tiny_sgd, tmp_path / "mined")


@pytest.fixture
def read(tmp_path, corpus):
    def read(content):
        (tmp_path / "table.json").write_text(json.dumps(content))
        return read_table(tmp_path / "table.json", corpus)

    return read


def test_a_table_comes_back_as_written(tmp_path, corpus):
    table = KstTable(KSTS, TableSource("sgd", "train"))
    write_table(tmp_path / "table.json", table)
    assert read_table(tmp_path / "table.json", corpus) == table


def test_the_reports_layout_as_an_editor_saves_it(tmp_path, corpus):
    text = json.dumps({"slots": ENTRY, "intents": {}}, indent=1).replace("\n", "\r\n")
    (tmp_path / "table.json").write_bytes(text.encode("utf-8-sig"))
    assert read_table(tmp_path / "table.json", corpus) == KstTable(KSTS)


def test_a_variants_names_lead_to_the_originals(read, corpus):
    kayaks = list(corpus.services("test", "v3").values())[3]
    renamed = {kayaks.name: {kayaks.slots[0].name: ["which lake"]}}
    assert renamed != ENTRY
    assert read({"slots": renamed}).ksts == KSTS
    with pytest.raises(InputError, match="Kayaks_1 under two variants' names"):
        read({"slots": renamed | ENTRY})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"slots": {"Kayaks_1": {"Lakes": ["x"]}}}, "no slot 'Lakes'. Did you mean 'lake'"),
        ({"intents": {"Kayaks_1": {"hirekayak": ["x"]}}}, "Did you mean 'HireKayak'"),
        ({"slots": {"kayak_1": {"lake": ["x"]}}}, "'kayak_1'. Did you mean 'Kayaks_1'"),
        ({"slots": {"Kayaks_1": {"lake": {"x": 1}}}}, "Expected `array`"),
        ({"slots": {"Kayaks_1": {"lake": [" "]}}}, "lake has a blank KST"),
        ({"slots": {"Kayaks_1": {"lake": []}}}, "holds no KST"),
        ({"Slots": ENTRY}, "unknown key 'Slots'. Did you mean 'slots'"),
        ({"slots": ENTRY, "source": {"corpus": "sgd", "split": "tset"}}, "Did you mean 'test'"),
        ({"table_version": 2, "items": []}, "table_version 2"),
        ([], "name the folder that holds v1 to v5"),
    ],
)
def test_mistakes_are_named(read, content, message):
    with pytest.raises(InputError, match=f"table.json.*{message}"):
        read(content)


def test_an_unknown_service_among_known_ones_is_reported(read, monkeypatch):
    warnings = []
    monkeypatch.setattr("d3st_jax.prompts.ksts.tables._logger.warning", warnings.append)
    assert read({"slots": ENTRY | {"Florist_1": {"day": ["when"]}}}).ksts == KSTS
    assert "'Florist_1', which no schema has. Did you mean 'Florists_1'?" in warnings[0]


def test_mined_schemas_match_by_position(mined_schemas, corpus):
    table = read_table(mined_schemas, corpus)
    assert table.source == TableSource("sgd", "test")
    assert table.ksts["Kayaks_1"].slots["day"] == tuple(f"Mined 1 v{n}" for n in range(1, 6))


def test_mined_schemas_of_another_shape_are_refused(mined_schemas, corpus):
    path = mined_schemas / "v2" / "schema.json"
    schema = json.loads(path.read_text())
    schema[0]["slots"].pop()
    path.write_text(json.dumps(schema))
    with pytest.raises(InputError, match=r"v2.schema.json: .* other slots or intents than Ferr"):
        read_table(mined_schemas, corpus)
    with pytest.raises(InputError, match="a folder without v1"):
        read_table(mined_schemas / "v1", corpus)


def test_cocas_schemas_give_five_ksts_for_each_test_item(real_sgd):
    corpus = open_corpus(real_sgd)
    ksts = read_table(real_sgd / "mined_ksts", corpus).ksts
    assert ksts["Alarm_1"].slots["alarm_name"][0] == "alarm with name"
    for name, service in corpus.services("test").items():
        assert [len(ksts[name].slots[slot.name]) for slot in service.slots] == [5] * len(
            service.slots
        )
        assert all(len(ksts[name].intents[intent.name]) == 5 for intent in service.intents)
