import pytest

from d3st_jax.dialogue.records import Service, Slot
from d3st_jax.prompts.format import Ksts
from d3st_jax.prompts.ksts.table_mining import choose_varied, diversity, keep_attested, mine_items
from tests.prompts.builders import said

NAMES = ("Events_1", "Meals_1", "Meals_2")
SERVICES = {name: Service(name, (Slot("date", "day"), Slot("note", "remark"))) for name in NAMES}


def test_choices_are_typical_and_unlike_each_other():
    phrases = [
        *["what day do you want"] * 9,
        *["what day do you want it"] * 8,
        *["which date suits you"] * 6,
        "zzz qqq",
    ]
    assert choose_varied(phrases, 2) == ["what day do you want", "which date suits you"]
    assert choose_varied(phrases[::-1], 2) == choose_varied(phrases, 2)
    assert choose_varied(phrases, 1, taken=["what day do you want"]) == ["which date suits you"]


def test_the_same_words_are_never_chosen_twice():
    assert choose_varied(["what day", "day, what", "what day", "?"], 5) == ["day, what"]
    assert choose_varied([], 5) == []


def test_diversity_is_mean_jaccard_distance():
    assert diversity(["a b", "a c", "a b"]) == pytest.approx((2 / 3 + 0 + 2 / 3) / 3)
    assert diversity(["a b"]) is None


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 6])
def test_gaps_are_filled_from_the_closest_source_first(count):
    dialogues = [
        said("Book dinner on Friday", "Meals_1", "INFORM", "date", "Friday", speaker="USER"),
        said("When is the event?", "Events_1", "REQUEST", "date"),
        said("Which date?", "Events_1", "REQUEST", "date"),
        said("When will you eat?", "Meals_2", "REQUEST", "date"),
        said("What day?", "Meals_1", "REQUEST", "date"),
    ]
    items = {(i.service, i.name): i.ksts for i in mine_items(dialogues, SERVICES, count=count)}
    in_order = [
        ("what day", "own turns"),
        ("when will you eat", "other services"),
        ("which date", "other services"),
        ("when is the event", "other services"),
        ("book dinner on", "words around values"),
    ]
    assert list(items["Meals_1", "date"].items()) == in_order[:count]
    assert items["Meals_1", "note"] == {}


def test_only_training_services_lose_phrases_that_training_lacks():
    dialogues = [said("Sure. What day is best?", "Meals_1", "REQUEST", "date")]
    ksts = {name: Ksts({"date": ["What day", "when"]}) for name in ("Meals_1", "Meals_2")}
    kept = keep_attested(ksts, dialogues, {"Meals_1": SERVICES["Meals_1"]})
    assert kept == {"Meals_1": Ksts({"date": ["What day"]}), "Meals_2": ksts["Meals_2"]}
