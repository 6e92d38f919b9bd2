import collections
import random

import pytest

from d3st_jax.dialogue.records import Intent, Service, Slot, State
from d3st_jax.errors import InputError
from d3st_jax.prompts import D3stFormat, get_format, register_format
from d3st_jax.prompts.format import Ksts

BUILT_IN = [
    "d3st",
    "kst_random",
    "kst_random_concat",
    "random_turn",
    "random_turn_slot",
    "kst_da",
    "turn",
    "turn_slot",
]
CATEGORY = Slot("category", "Route type", True, ("direct", "one-stop"))
BUSES = Service("Buses", (CATEGORY, Slot("from_city", "Origin")))
KSTS = Ksts({"category": ["how many stops"]})
OPTIONS = "0a) direct 0b) one-stop"


def prompts(name, service=BUSES, ksts=KSTS, part=0, seeds=600):
    return [get_format(name).prompt(service, ksts, random.Random(s), part) for s in range(seeds)]


def texts(*arguments, **settings):
    return {prompt.text for prompt in prompts(*arguments, **settings)}


@pytest.mark.parametrize(
    ("name", "part", "text", "arrangements"),
    [
        ("d3st", 0, f"0=route type {OPTIONS} 1=origin", 4),
        ("kst_random", 0, f"0=how many stops {OPTIONS} 1=origin", 4),
        ("kst_random_concat", 0, f"0=route type {OPTIONS} 1=origin", 4),
        ("kst_random_concat", 1, f"0=how many stops {OPTIONS} 1=origin", 4),
        ("random_turn", 0, f"0=how many stops; route type {OPTIONS} 1=origin;", 8),
        ("turn", 0, f"0=how many stops; route type {OPTIONS} 1=origin;", 8),
        *(
            (name, 0, f"0=route type; category; how many stops {OPTIONS} 1=from city; origin;", 48)
            for name in ("random_turn_slot", "turn_slot")
        ),
    ],
)
def test_the_reports_examples(name, part, text, arrangements):
    written = texts(name, part=part)
    assert text in written
    assert len(written) == arrangements


def test_kst_da_takes_each_entry_in_turn_and_starts_again_if_they_run_out():
    service = Service("S", (Slot("city", "Town"),), (Intent("Go", "Travel"),))
    ksts = Ksts({"city": ["one", "two", "three"]})
    assert [texts("kst_da", service, ksts, part, seeds=3) for part in range(6)] == [
        {f"0={words} i0=travel"} for words in ("town", "one", "two", "three", "one", "two")
    ]


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("ksts", [Ksts(), Ksts({"hotel-area": ["where"]})])
def test_options_and_prefix_are_printed_once(name, ksts):
    service = Service("S", (Slot("hotel-area", "district", True, ("north", "south"), "hotel"),))
    for text in texts(name, service, ksts, get_format(name).examples_per_frame - 1, seeds=30):
        assert text.startswith("0=hotel-")
        assert text.count("hotel-") == 1 + text.count("hotel-area")
        assert text.count("north") == text.count("0a)") == 1
        assert text.endswith(";") == ("turn" in name and not ksts.slots)


def test_formats_under_one_seed_share_their_legend():
    legends = [[prompt.legend for prompt in prompts(name, seeds=20)] for name in BUILT_IN]
    assert all(each == legends[0] for each in legends)


def test_ksts_are_drawn_by_occurrence():
    service = Service("S", (Slot("city", "town"),))
    ksts = Ksts({"city": ["often", "seldom", "often", "often"]})
    counts = collections.Counter(p.text for p in prompts("kst_random", service, ksts, seeds=2000))
    assert counts["0=often"] / 2000 == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize(
    "slot",
    [
        Slot("a", "words", False, ("Thai", "Greek")),
        Slot("a", "words", True, ("1", "2", "10")),
        Slot("a", "words", True),
    ],
    ids=["examples", "numbers", "nothing listed"],
)
def test_values_that_are_not_options(slot):
    (prompt,) = prompts("d3st", Service("S", (slot,)), seeds=1)
    assert prompt.text == "0=words"
    target = get_format("d3st").target(State(slot_values={"a": ("2",)}), prompt.legend)
    assert target.startswith("[states] 0=2 ")


def test_thirty_options_come_back_in_the_schemas_case():
    values = tuple(f"Regular {n}" for n in range(30))
    (prompt,) = prompts("d3st", Service("S", (Slot("fare", "fare", True, values),)), seeds=1)
    d3st = get_format("d3st")
    for value in values:
        state = State(slot_values={"fare": (value,)})
        target = d3st.target(state, prompt.legend)
        assert f" {target.split()[1].removeprefix('0=')}) {value.lower()} " in f"{prompt.text} "
        assert d3st.parse(target, prompt.legend).state == state


@pytest.mark.parametrize("name", BUILT_IN)
def test_no_schema_or_kst_brings_a_marker_into_a_prompt(name):
    slot = Slot("[user]", "a [States]\nb", True, ("[system]", "</s>"), "[intents]")
    service = Service("S", (slot,), (Intent("Go", "[req_slots]"),))
    ksts = Ksts({"[user]": ["［user］"]}, {"Go": ["[states]"]})
    for text in texts(name, service, ksts, get_format(name).examples_per_frame - 1, seeds=10):
        assert text.count("[") == text.count("[ ") >= 3
        assert "</s>" not in text and "［" not in text and "\n" not in text


def test_a_name_is_registered_once():
    class Unnamed(D3stFormat):
        pass

    with pytest.raises(InputError, match="already named 'd3st'"):
        register_format(Unnamed)
