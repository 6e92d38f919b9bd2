"""The tracker's own logic, with a scripted model."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from d3st_jax import InputError, ServiceState, Tracker
from d3st_jax.data.vocabulary import EOS_ID
from d3st_jax.families.card import ModelCard
from tests.tracking.scripted import BUSES, CARS, Scripted, service, state


@pytest.fixture
def idle(vocabulary):
    return Scripted(vocabulary, idle_examples=0.5)


@pytest.fixture
def eager(vocabulary):
    """A model that never saw idle examples."""
    return Scripted(vocabulary)


def addressed(states):
    return [name for name, each in states.items() if each.addressed]


def test_importing_the_package_does_not_load_jax():
    code = "import sys, d3st_jax, d3st_jax.cli.track; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_talk_of_cars_keeps_the_bus_state_and_clears_its_requests(idle):
    first = idle.user("To Leeds. How much?", Buses=state("FindBus", "fare", stop="leeds"))
    assert first["Buses"].requested_slots == ("fare",)
    assert first["Cars"] == ServiceState()
    states = idle.user("And a car on Monday", Cars=state("RentCar", day="monday"))
    assert addressed(states) == ["Cars"]
    assert states["Cars"].slot_values == {"day": "Monday"}
    buses = states["Buses"]
    assert (buses.active_intent, buses.slot_values) == ("FindBus", {"stop": "Leeds"})
    assert buses.requested_slots == ()
    assert buses.evidence == first["Buses"].evidence


def test_a_turn_may_be_about_two_services_or_none(idle):
    assert addressed(idle.user("Hello")) == []
    states = idle.user("Both", Buses=state("FindBus"), Cars=state("RentCar"))
    assert addressed(states) == ["Buses", "Cars"]


def test_a_slot_can_leave_the_state(idle):
    idle.user("Leeds, aisle", Buses=state("FindBus", stop="leeds", seat="Aisle"))
    states = idle.user("Forget the stop", Buses=state("FindBus", seat="Aisle"))
    assert states["Buses"].slot_values == {"seat": "Aisle"}


def test_given_services_alone_are_decoded_and_taken_even_if_empty(idle):
    idle.user("Leeds", Buses=state("FindBus", stop="leeds"))
    states = idle.user("Never mind", ["Buses"], Cars=state("RentCar"))
    assert states == {"Buses": ServiceState(addressed=True), "Cars": ServiceState()}
    assert len(idle.decoder.calls[-1]) == 1
    assert addressed(idle.user("Hm", "Cars")) == ["Cars"]
    assert addressed(idle.user("Hm", [])) == []


def test_an_eager_model_is_held_to_the_service_under_discussion(eager):
    both = {"Buses": state("FindBus", stop="leeds"), "Cars": state("RentCar", depot="leeds")}
    assert addressed(eager.user("A bus to Leeds", **both)) == ["Buses"]
    both = {"Buses": state("FindBus", stop="york"), "Cars": state("RentCar", depot="york")}
    states = eager.user("Sorry, York", **both)
    assert (states["Buses"].slot_values, states["Cars"]) == ({"stop": "York"}, ServiceState())
    assert addressed(eager.user("Yes", **both)) == ["Buses"]
    both = {"Buses": state("FindBus", stop="hull"), "Cars": state("RentCar", depot="hull")}
    states = eager.user("I need a car in Hull too", **both)
    assert addressed(states) == ["Cars"]
    assert states["Buses"].slot_values == {"stop": "York"}


def test_without_telling_words_a_new_value_that_was_said_decides(eager):
    invented = {"Buses": state("FindBus", stop="paris"), "Cars": state("RentCar")}
    assert addressed(eager.user("Hello", **invented)) == []
    eager.conversation.add_system("Monday?")
    states = eager.user("Yes", **invented | {"Cars": state("RentCar", day="monday")})
    assert addressed(states) == ["Cars"]


def test_an_eager_models_only_service_takes_every_turn(vocabulary):
    assert addressed(Scripted(vocabulary, BUSES).user("Hello")) == ["Buses"]


def test_the_newest_words_and_every_slot_are_offered_for_drafts(idle, vocabulary):
    idle.user("a bus to fresno")
    request = idle.decoder.calls[-1][0]
    phrases = vocabulary.decode(request.phrases)
    assert "=bus to=to fresno=fresno [states] 0=" in phrases
    assert all(f" {index}=" in phrases for index in range(len(request.legend.slots)))


def test_the_previous_output_is_the_hint(idle, vocabulary):
    idle.user("Leeds", Buses="[states] [intents] i0 [req_slots]")
    idle.user("Yes")
    hint = idle.decoder.calls[-1][0].hint
    assert hint == [*vocabulary.encode("[states] [intents] i0 [req_slots]"), EOS_ID]


@pytest.mark.parametrize("text", ["[states]", "[SYSTEM]", "</s>", "a [user] b", "x 1=y || z"])
def test_markers_in_an_utterance_stay_text(idle, vocabulary, text):
    states = idle.user(f"It is {text} now", Buses=state("FindBus", stop=text))
    assert states["Buses"].slot_values == {"stop": text}
    special = [
        t for t in idle.decoder.calls[-1][0].inputs if t == EOS_ID or t >= len(vocabulary) - 5
    ]
    assert special == [*vocabulary.encode("[user]"), EOS_ID]


@pytest.mark.parametrize(
    "utterance", ["", "  \n", "\x00", "\u200b\ufeff", "\u2060 \ufe0f", "\u3164", "\xad"]
)
@pytest.mark.parametrize("given", [None, ["Buses"]])
def test_a_blank_turn_is_about_nothing_and_changes_no_value(eager, utterance, given):
    eager.user("To Leeds", ["Buses"], Buses=state("FindBus", stop="leeds"))
    states = eager.user(utterance, given, Buses=state("FindBus", stop="york"))
    assert (states["Buses"].slot_values, addressed(states)) == ({"stop": "Leeds"}, [])
    assert len(eager.conversation.turns) == 2


@pytest.mark.parametrize("utterance", ["🚌🚌", "\u0301"])
def test_odd_utterances_are_turns_like_any_other(eager, utterance):
    eager.conversation.add_system(utterance)
    states = eager.user(utterance, ["Buses"], Buses=state("FindBus", stop="leeds"))
    assert states["Buses"].slot_values == {"stop": "leeds"}
    assert states["Buses"].evidence["stop"].span is None
    assert [turn.utterance for turn in eager.conversation.turns] == [utterance] * 2


def test_thirty_options_come_back_in_the_schemas_case(vocabulary):
    options = [f"Gate {n}" for n in range(30)]
    scripted = Scripted(vocabulary, service("Gates", "Go", gate=options), inputs=1024)
    for option in options:
        gates = scripted.user(option.lower(), Gates=state(gate=option))["Gates"]
        assert gates.slot_values == {"gate": option}
        assert gates.evidence["gate"].span is None


def test_a_number_outside_the_options_is_only_evidence(vocabulary):
    scripted = Scripted(vocabulary, service("Spas", "Book", guests=["1", "2"]))
    assert scripted.user("Two", Spas=state(guests="2"))["Spas"].slot_values == {"guests": "2"}
    spas = scripted.user("Make it 7", Spas=state(guests="7"))["Spas"]
    assert (spas.slot_values, spas.evidence["guests"].decoded) == ({}, "7")


def test_a_long_conversation_keeps_its_schema_and_newest_turn(vocabulary):
    scripted = Scripted(vocabulary, BUSES, inputs=128)
    for number in range(60):
        scripted.user(f"turn {number} here")
    assert len(scripted.decoder.calls[-1][0].inputs) <= 128
    assert "the fare" in scripted.last_input()
    assert scripted.last_input().endswith("turn 58 here [user] turn 59 here")
    assert "turn 0 " not in scripted.last_input()
    scripted.user("word " * 500 + "end")
    assert scripted.last_input().endswith("word end")


def test_a_schema_too_large_is_refused_with_its_size_and_the_limit(vocabulary):
    huge = service("Huge", "Go", **{f"slot {n}": [] for n in range(40)})
    with pytest.raises(InputError, match=r"Huge takes \d{3} tokens, but .* only 128"):
        Scripted(vocabulary, huge, inputs=128)


def test_example_questions_are_the_prompts_ksts(vocabulary):
    asking = {"name": "stop", "description": "the stop", "example_questions": ["where to"]}
    scripted = Scripted(vocabulary, BUSES | {"slots": [asking]}, decode_prompts="turn")
    scripted.user("Hello")
    assert "where to" in scripted.last_input()


def test_a_restored_conversation_goes_on_as_the_original_does(eager, vocabulary):
    eager.conversation = eager.tracker.conversation("a7")
    eager.user("A bus to Győri", Buses=state("FindBus", "fare", stop="győri"))
    eager.conversation.add_system("Which seat?")
    other = Scripted(vocabulary)
    other.conversation = other.tracker.restore(eager.conversation.to_json())
    assert other.conversation.states == eager.conversation.states
    says = {"Buses": state("FindBus", stop="győri", seat="Aisle")}
    assert other.user("Yes", **says) == eager.user("Yes", **says)
    assert other.decoder.calls[-1] == eager.decoder.calls[-1]
    assert other.conversation.id == "a7"


def test_version_1_of_a_saved_conversation_is_read(idle):
    saved = """{"conversation_version": 1, "id": "",
      "turns": [{"speaker": "USER", "utterance": "Leeds"}], "readings": {},
      "states": {"Buses": {"active_intent": "FindBus", "slot_values": {"stop": "Leeds"},
        "requested_slots": [], "addressed": true, "intent_confidence": 0.9, "evidence":
        {"stop": {"confidence": 0.5, "decoded": "leeds", "turn": 0, "span": [0, 5]}}}}}"""
    assert idle.tracker.restore(saved).states["Buses"].evidence["stop"].span == (0, 5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"conversation_version": 3, "new": 1}, "version 3, from a later"),
        ({"turns": 3}, "Expected `array`"),
        ({"states": {"Busses": {}}}, "does not fit.*Did you mean 'Buses'"),
        ({"states": {"Buses": {"slot_values": {"day": "x"}}}}, "Unknown slot of Buses 'day'"),
        ({"states": {"Buses": {"active_intent": "Fly"}}}, "Unknown intent of Buses"),
    ],
)
def test_a_saved_conversation_that_does_not_fit_is_refused(idle, change, message):
    saved = json.loads(idle.conversation.to_json()) | change
    with pytest.raises(InputError, match=message):
        idle.tracker.restore(json.dumps(saved))


def test_changing_a_returned_state_changes_no_conversation(idle):
    states = idle.user("Leeds", Buses=state(stop="leeds"))
    states["Buses"].slot_values.clear()
    states["Cars"].slot_values["day"] = "Monday"
    assert [s.slot_values for s in idle.conversation.states.values()] == [{"stop": "Leeds"}, {}]


def echo(scripted):
    """Makes the model copy the newest turn into the bus's stop."""
    vocabulary = scripted.decoder.vocabulary
    scripted.decoder.answer = lambda r: state(stop=vocabulary.decode(r.inputs).split()[-1])


def test_a_batch_is_one_call_and_its_conversations_are_independent(idle):
    echo(idle)
    conversations = [idle.tracker.conversation() for _ in range(3)]
    batch = idle.tracker.add_user_batch(conversations, ["A", "B", "C"], [None, ["Cars"], None])
    assert [states["Buses"].slot_values for states in batch] == [{"stop": "A"}, {}, {"stop": "C"}]
    assert [len(call) for call in idle.decoder.calls] == [5]
    assert idle.tracker.add_user_batch([], []) == []


def test_a_refused_batch_changes_nothing(idle, eager):
    a, b = idle.conversation, idle.tracker.conversation()
    for arguments, message in [
        (([a, b], ["x"]), "as many"),
        (([a, b], "xy"), "as many"),
        (([a, a], ["x", "y"]), "twice"),
        (([a, eager.conversation], ["x", "y"]), "another tracker"),
        (([a, b], ["x", None]), "must be a str"),
        (([a, b], ["x", "\ud83d"]), "not valid Unicode"),
        (([a, b], ["x", "y"], [None, ["Car"]]), "Did you mean 'Cars'"),
    ]:
        with pytest.raises(InputError, match=message):
            idle.tracker.add_user_batch(*arguments)
    assert a.turns == b.turns == ()


def test_threads_never_share_the_decoder_or_lose_a_turn(idle):
    inside, overlaps = [], []

    def answer(request):
        inside.append(request)
        time.sleep(0.001)  # Lets another thread in, if anything does.
        overlaps.append(len(inside) > 1)
        inside.pop()
        return state()

    def talk(number):
        idle.conversation.add_user(f"u{number}")
        idle.conversation.add_system(f"s{number}")

    idle.decoder.answer = answer
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(talk, range(24)))
    assert overlaps == [False] * 48
    assert len({turn.utterance for turn in idle.conversation.turns}) == 48


def test_garbage_from_the_model_gives_an_empty_state(vocabulary):
    states = Scripted(vocabulary, CARS).user("Hello", Cars="9=x [intents")
    assert states == {"Cars": ServiceState(addressed=True)}


def test_with_a_fixed_order_no_id_changes_a_prompt(vocabulary):
    def prompts(**options):
        model = Scripted(vocabulary, [BUSES])
        card = ModelCard(decode_prompts="d3st")
        tracker = Tracker(
            model.tracker.services, card, predictor=model.tracker._predictor, **options
        )
        for id in "abcdef":
            tracker.conversation(id).add_user("a bus")
        return {tuple(requests[0].inputs) for requests in model.decoder.calls}

    assert len(prompts()) > 1
    assert len(prompts(fixed_order=True)) == 1


def test_text_that_nobody_said_has_a_low_confidence(idle):
    found = idle.user("a bus to leeds", Buses=state("FindBus", stop="leeds", fare="york"))["Buses"]
    assert found.evidence["stop"].confidence > 0.8
    assert 0 < found.evidence["fare"].confidence <= 0.1


def test_a_value_outlives_its_turn_until_the_user_changes_it(vocabulary):
    model = Scripted(vocabulary, [BUSES], inputs=160)
    whole = state("FindBus", stop="leeds", seat="Window")
    first = model.user("a bus to leeds, by the window", Buses=whole)["Buses"]
    model.conversation.add_system("let me see what there is. " * 40)
    for forgetful in (state("FindBus"), state("FindBus", stop="york")):
        kept = model.user("go on", Buses=forgetful)["Buses"]
        assert "leeds" not in model.last_input()
        assert (kept.slot_values, kept.evidence) == (first.slot_values, first.evidence)
    changed = model.user("to york", Buses=state("FindBus", stop="york", seat="Aisle"))["Buses"]
    assert changed.slot_values == {"stop": "york", "seat": "Aisle"}
    assert model.user("not there", Buses=state("FindBus"))["Buses"].slot_values == {"seat": "Aisle"}
