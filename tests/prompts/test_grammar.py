import json
import random
import unicodedata

import pytest

from d3st_jax.dialogue.records import State
from d3st_jax.prompts.format import Legend
from d3st_jax.prompts.grammar import option_letters, parse_target, write_target

LEGEND = Legend(
    slots=("kind", "city", "time"),
    intents=("FindBus", "BuyTicket"),
    options={"kind": ("Direct", "guesthouse", "None")},
)


def test_a_target_lists_pairs_by_index_and_requests_as_labelled():
    values = {"time": ("6 PM", "18:00"), "kind": ("Direct",), "outside": ("x",)}
    assert write_target(State("BuyTicket", ("time", "kind"), values), LEGEND) == (
        "[states] 0=0a 2=6 pm || 18:00 [intents] i1 [req_slots] 2 0"
    )
    assert write_target(State(), LEGEND) == "[states] [intents] [req_slots]"


@pytest.mark.parametrize(
    ("values", "written"),
    [
        (("direct",), "0a"),
        (("guest house",), "0b"),
        (("None",), "0c"),
        (("dontcare",), "dontcare"),
        (("do n't care",), "dontcare"),
        (("castle",), "unknown"),
        (("Direct", "castle"), "0a || unknown"),
    ],
)
def test_option_lookup(values, written):
    target = write_target(State(slot_values={"kind": values}), LEGEND)
    assert target == f"[states] 0={written} [intents] [req_slots]"


def test_options_that_differ_in_case_alone_stay_apart():
    legend = Legend(("grade",), options={"grade": ("a", "A")})
    state = State(slot_values={"grade": ("A",)})
    assert parse_target(write_target(state, legend), legend).state == state


def test_letters_go_on_after_z():
    assert [option_letters(n) for n in (0, 25, 26, 27, 701, 702)] == [
        "a",
        "z",
        "aa",
        "ab",
        "zz",
        "aaa",
    ]


@pytest.mark.parametrize("value", ["ginza | japanese sushi restaurant", "6:30 pm", "2=b", "győri"])
def test_a_value_comes_back_as_it_was(value):
    state = State(slot_values={"city": (value,), "time": ("noon", value)})
    parsed = parse_target(write_target(state, LEGEND), LEGEND)
    assert (parsed.state, parsed.faults) == (state, ())


def test_no_value_breaks_the_grammar():
    rng = random.Random(0)
    fragments = [
        "a",
        " ",
        " 2=",
        " ２＝",
        "|",
        "｜",
        " || ",
        "[intents]",
        "[req_slots]",
        "</s>",
        "\n",
    ]

    def bare(text):
        return "".join(unicodedata.normalize("NFKC", text).split())

    for _ in range(3000):
        values = ["".join(rng.choices(fragments, k=4)) for _ in range(3)]
        if not all(map(bare, values)):
            continue
        state = State("FindBus", ("kind",), {"city": tuple(values[:2]), "time": (values[2],)})
        parsed = parse_target(unicodedata.normalize("NFKC", write_target(state, LEGEND)), LEGEND)
        got = parsed.state.slot_values
        assert list(map(bare, got["city"] + got["time"])) == list(map(bare, values))
        assert (parsed.state.active_intent, parsed.state.requested_slots) == ("FindBus", ("kind",))
        assert not parsed.faults


@pytest.mark.parametrize(
    ("text", "faults"),
    [
        ("<pad> [states] 1=x[intents][req_slots]</s><pad>", ()),
        ("[states] 1=x [intents] i0", ("missing_marker",)),
        ("[intents] [states] [req_slots]", ("missing_marker",)),
        ("so [states] [intents] [req_slots]", ("text_before_states",)),
        ("[states] junk 9=x [intents] [req_slots]", ("not_a_pair", "unknown_slot")),
        ("[states] 0=1a [intents] [req_slots]", ("unknown_option",)),
        ("[states] 1=x 1=y [intents] [req_slots]", ("repeated_slot",)),
        ("[states] [intents] i2 [req_slots] 3", ("unknown_intent", "unknown_request")),
    ],
)
def test_faults_are_named(text, faults):
    assert parse_target(text, LEGEND).faults == faults


def test_any_output_parses_to_names_of_the_legend():
    rng = random.Random(0)
    pieces = [*" 01=a²٣", "i1", " || ", "0a", "[states]", "[intents]", "[req_slots]", "9" * 5000]
    for _ in range(3000):
        text = "[states]{} [intents]{} [req_slots]{}".format(
            *("".join(rng.choices(pieces, k=6)) for _ in range(3))
        )
        state = parse_target(text, LEGEND).state
        assert {*state.slot_values, *state.requested_slots} <= set(LEGEND.slots)
        assert state.active_intent in ("NONE", *LEGEND.intents)


def test_the_reference_parsers_cases(golden):
    lines = (golden / "sgd" / "parser_cases.jsonl").read_text().splitlines()
    assert len(lines) == 15
    for case in map(json.loads, lines):
        legend = Legend(
            tuple(case["slot_mapping"].values()),
            tuple(case["intent_mapping"].values()),
            {slot: tuple(labels) for slot, labels in case["cat_values_mapping"].items()},
        )
        state = parse_target(case["prediction"], legend).state
        assert case["parsed"] == {
            "slot_values": {slot: list(values) for slot, values in state.slot_values.items()},
            "active_intent": state.active_intent,
            "requested_slots": list(state.requested_slots),
        }, case["prediction"]
