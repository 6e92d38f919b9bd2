import json

import pytest

from d3st_jax.dialogue.records import Intent, Service, Slot
from d3st_jax.dialogue.schemas import load_schema
from d3st_jax.errors import InputError

PORT = {"name": "port", "description": "Port"}
FERRIES = {"service_name": "Ferries", "slots": [PORT]}
RECORD = Service("Ferries", (Slot("port", "Port"),))


def with_slot(**fields):
    return FERRIES | {"slots": [PORT | fields]}


def test_every_form_gives_the_same_services(tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(json.dumps(FERRIES, indent=1), encoding="utf-8-sig", newline="\r\n")
    noted = with_slot(_note="ours", possible_values=None)
    for schema in (path, str(path), FERRIES, [FERRIES], RECORD, (RECORD,), noted):
        assert load_schema(schema) == {"Ferries": RECORD}


def test_a_service_may_have_intents_alone_with_example_questions():
    intent = {"name": "Go", "description": "Sail", "example_questions": ["Sailing?"]}
    (service,) = load_schema({"service_name": "Ferries", "intents": [intent]}).values()
    assert service == Service("Ferries", (), (Intent("Go", "Sail", ("Sailing?",)),))


def test_numbers_and_truth_values_are_spelt_as_in_sgd():
    services = load_schema(with_slot(is_categorical=True, possible_values=[2, True]))
    assert services["Ferries"].slots[0].possible_values == ("2", "True")


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (with_slot(is_catagorical=True), "Ferries, slot port: .* Did you mean 'is_categorical'"),
        (FERRIES | {"Intents": []}, "service Ferries: unknown key 'Intents'. Did you mean 'int"),
        (FERRIES | {"slots": [{"name": "port"}]}, "slot port: .*missing .* `description`"),
        (FERRIES | {"slots": [PORT, "deck"]}, "slot number 2 is not an object"),
        (FERRIES | {"slots": [PORT, PORT]}, "Ferries: more than one slot is named 'port'"),
        (FERRIES | {"slots": {"port": "Port"}}, r"Ferries: Expected `array`.*\$.slots"),
        (FERRIES | {"slots": []}, "no slots and no intents"),
        ([FERRIES, {"slots": [PORT]}], "service number 2: .*`service_name`"),
        (with_slot(is_categorical=True), "'port' is categorical, but has no possible_values"),
        (with_slot(is_categorical=True, possible_values="a, b"), "List them one by one"),
        (with_slot(possible_values=["a"]), "slot port has possible_values, but no is_categorical"),
        (with_slot(is_categorical=True, possible_values=["A", "a"]), "'a' more than once"),
        (with_slot(is_categorical=True, possible_values=["a", " "]), "an empty option"),
        (with_slot(example_questions={"en": "Where?"}), "slot port: Expected `array`"),
        (with_slot(example_questions=[""]), "'port' has an empty example question"),
        (Service("Ferries", RECORD.slots * 2), "more than one slot"),
        (None, "is not an object"),
        (object(), "Give a path, a dictionary"),
    ],
)
def test_a_mistake_is_named_with_its_place(schema, message):
    with pytest.raises(InputError, match=message):
        load_schema(schema)
