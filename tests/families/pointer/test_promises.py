"""What the pointer promises whatever its weights, on random weights, schemas and conversations."""

import random
import subprocess
import sys
import unicodedata

import msgspec
import pytest

from d3st_jax.data.writer import ExampleWriter
from d3st_jax.dialogue.records import DONTCARE, SYSTEM, USER, Service, Slot, State, Turn
from d3st_jax.errors import InputError
from d3st_jax.families.pointer import reader, updates
from d3st_jax.families.pointer.dialogues import MOST_ITEMS, MOST_SERVICES, Labelled
from d3st_jax.families.pointer.dialogues import checked_questions as questions_of
from d3st_jax.families.pointer.guesses import Thresholds
from d3st_jax.families.pointer.predict import dialogue_states
from d3st_jax.families.pointer.text import LONGEST_EXCHANGE
from d3st_jax.families.states import ServiceState
from tests.families.pointer import random_world as world
from tests.families.pointer.random_world import assert_alike, follow

SEEDS = range(4)


@pytest.fixture
def model(tiny_vocabulary):
    return world.predictor(tiny_vocabulary)


def names(services):
    return [service.name for service in services]


def is_word_character(text, position):
    return 0 <= position < len(text) and unicodedata.category(text[position])[0] in "LNM"


@pytest.mark.parametrize(("kind", "other_is_categorical"), [("text", True), ("option", False)])
def test_a_threshold_of_zero_empties_its_kind_of_slot(tiny_vocabulary, kind, other_is_categorical):
    services = world.services(0)
    model = world.predictor(tiny_vocabulary, thresholds=Thresholds(**{kind: 0.0}))
    states = follow(world.tracker(model, services).conversation(), world.turns(0), names(services))
    filled = {
        slot.is_categorical
        for service in services
        for slot in service.slots
        if any(slot.name in each[service.name].slot_values for each in states)
    }
    assert filled == {other_is_categorical}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_value_is_an_option_or_whole_words_that_someone_wrote(tiny_vocabulary, seed):
    services, turns = world.services(seed), world.turns(seed, 24)
    tracker = world.tracker(world.predictor(tiny_vocabulary, seed), services)
    spans = 0
    for states in follow(tracker.conversation(), turns, names(services)):
        for slot, state in ((slot, states[s.name]) for s in services for slot in s.slots):
            if (value := state.slot_values.get(slot.name)) in (None, DONTCARE):
                continue
            evidence = state.evidence[slot.name]
            assert 0 <= evidence.confidence <= 1
            if slot.is_categorical:
                assert value in slot.possible_values
                continue
            text, (start, end) = turns[evidence.turn].utterance, evidence.span
            assert text[start:end] == value == value.strip() != ""
            for edge in (start, end):
                assert not (is_word_character(text, edge - 1) and is_word_character(text, edge))
            spans += 1
    assert spans


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("given", [False, True])
def test_a_restored_conversation_goes_on_as_an_unbroken_one(model, seed, given):
    services, turns = world.services(seed), world.turns(seed)
    tracker, given = world.tracker(model, services), names(services) if given else None
    unbroken, restored = follow(tracker.conversation(), turns, given), []
    saved = tracker.conversation().to_json()
    for turn in turns:
        conversation = tracker.restore(saved)
        restored += follow(conversation, [turn], given)
        saved = conversation.to_json()
    assert_alike(unbroken, restored)
    assert any(state.slot_values for states in unbroken for state in states.values())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_whole_dialogue_gives_each_turn_the_state_that_it_had_before_the_later_ones(
    model, seed, monkeypatch
):
    """Decoding puts several exchanges in a pass, where only the masks hide the later ones."""
    # The tracker's own doubts about unreadable text would hide the network's confidences.
    monkeypatch.setattr(type(model), "alphabet", lambda _: None)
    services, turns = world.services(seed), world.turns(seed, 24)
    live = follow(world.tracker(model, services).conversation(), turns, names(services))
    writer = ExampleWriter(services={service.name: service for service in services})
    questions = questions_of(writer, model.reader.embedding.tokenizer)
    asked = {
        n: dict.fromkeys(names(services), State()) for n, t in enumerate(turns) if t.speaker == USER
    }
    dialogue = Labelled("", tuple(turns), asked)
    whole = dialogue_states(model.reader, model.calibration, questions, dialogue)
    for turn, states in zip(asked, live, strict=True):
        for name, state in states.items():
            own = {field: getattr(state, field) for field in ServiceState.__struct_fields__}
            assert_alike(ServiceState(**own | {"addressed": False}), whole[turn, name])


def test_a_batch_of_conversations_gives_each_its_own_states(model):
    tracker = world.tracker(model, world.services(0))
    said = [[t.utterance for t in world.turns(seed, 5)] for seed in SEEDS]
    alone = [follow(tracker.conversation(), [Turn(USER, u) for u in each]) for each in said]
    conversations = [tracker.conversation() for _ in SEEDS]
    together = [tracker.add_user_batch(conversations, each) for each in zip(*said, strict=True)]
    assert alone == [list(each) for each in zip(*together, strict=True)]


@pytest.mark.parametrize("seed", SEEDS)
def test_neither_the_id_nor_any_order_in_the_schema_changes_a_digit(tiny_vocabulary, seed):
    rng, services, turns = random.Random(seed), world.services(seed, 3), world.turns(seed)

    def mixed(items):
        return tuple(rng.sample(items, len(items)))

    replace = msgspec.structs.replace
    shuffled = [
        replace(
            service,
            slots=mixed(
                [replace(s, possible_values=mixed(s.possible_values)) for s in service.slots]
            ),
            intents=service.intents[::-1],
        )
        for service in reversed(services)
    ]
    first, second = (
        follow(world.tracker(world.predictor(tiny_vocabulary, seed), each).conversation(id), turns)
        for each, id in ((services, "one"), (shuffled, "another"))
    )
    for states, others in zip(first, second, strict=True):
        # `changed` lists its slots in the schema's order.
        for state in (*states.values(), *others.values()):
            state.changed.sort()
        assert states == others


def test_other_services_do_not_change_a_services_state(model):
    services, turns = world.services(1, 3), world.turns(1)
    name = services[0].name
    alone, among = (
        [states[name] for states in follow(world.tracker(model, each).conversation(), turns, name)]
        for each in (services[:1], services)
    )
    assert_alike(alone, among)


def test_a_value_outlasts_the_window_and_a_late_turn_costs_only_its_words(model, monkeypatch):
    for threshold in ("_REPLACED", "_EMPTIED"):  # As if the network never saw a change.
        monkeypatch.setattr(updates, threshold, float("inf"))
    (service,) = world.services(2, 1)
    conversation, rng = world.tracker(model, [service]).conversation(), random.Random(0)
    first = follow(conversation, world.turns(2, 6), service.name)[-1][service.name]
    assert any(each.span for each in first.evidence.values())
    passes = model.reader.network.passes
    passes.clear()
    for _ in range(60):
        conversation.add_system(reply := world.words(rng, 1, 5))
        last = conversation.add_user(answer := world.words(rng, 1, 5), service.name)[service.name]
        tokens = len(model.reader.embedding.tokenizer.phrase(f"{reply} {answer}"))
        # Two speakers and `</s>`, and a query for each slot and intent.
        assert passes[-1][0] == tokens + 3 + len(service.slots) + len(service.intents)
    assert len(passes) == 60
    assert sum(count for count, _ in passes) > 4 * world.WINDOW
    assert len({shape for _, shape in passes}) <= 3
    assert len(conversation._followed.cache.window.encoded) <= world.WINDOW + LONGEST_EXCHANGE
    for slot, evidence in first.evidence.items():
        assert last.slot_values[slot] == first.slot_values[slot]
        assert (last.evidence[slot].turn, last.evidence[slot].span) == (
            evidence.turn,
            evidence.span,
        )


def test_after_warming_up_no_turn_needs_a_new_shape_or_encodes_a_schema(
    tiny_vocabulary, few_shapes, monkeypatch
):
    monkeypatch.setattr(reader, "PASS_SIZES", few_shapes)
    model = world.predictor(tiny_vocabulary, network=world.Unrun)
    tracker, passes = world.tracker(model, world.services(0, 3)), model.reader.network.passes
    tracker.warm_up()
    compiled = {shape for _, shape in passes}
    # Six lengths of pass and two of window for each size of bank, and the one for phrases.
    assert len(compiled) <= 6 * 2 * 2 + 1
    passes.clear()
    for seed in SEEDS:
        follow(tracker.conversation(), world.turns(seed))
    assert {shape for _, shape in passes} <= compiled
    assert all(keys > size for _, (size, keys) in passes)  # A schema's pass sees only itself.


def test_a_failed_batch_spoils_no_conversations_cache(model, monkeypatch):
    tracker, turns = world.tracker(model, world.services(0)), world.turns(0)
    expected = follow(tracker.conversation(), turns)
    kept, other = tracker.conversation(), tracker.conversation()
    found = follow(kept, turns[:7])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(model.reader, "start", lambda: 1 / 0)
        tracker.add_user_batch([kept, other], ["a hotel for two please", "yes"])
    assert_alike(expected, found + follow(kept, turns[7:]))


def test_blank_turns_change_nothing_but_the_turns_numbers(model):
    tracker = world.tracker(model, world.services(3))
    turns = [Turn(USER, "a table for two"), Turn(SYSTEM, "day please"), Turn(USER, "the city day")]
    padded = [turns[0], Turn(SYSTEM, ""), Turn(USER, " \n"), *turns[1:]]
    plain, (first, blank, last) = (follow(tracker.conversation(), each) for each in (turns, padded))
    for name, state in blank.items():
        assert (state.addressed, state.slot_values) == (False, first[name].slot_values)
        assert last[name].slot_values == plain[-1][name].slot_values


def test_confidence_is_low_where_the_vocabulary_cannot_read(tiny_vocabulary, monkeypatch):
    found, warnings = [], []
    monkeypatch.setattr("d3st_jax.tracking.tracker.warn", warnings.append)
    for seed in SEEDS:
        services = world.services(seed)
        tracker = world.tracker(world.predictor(tiny_vocabulary, seed), services)
        for state in (
            tracker.conversation().add_user("أريد تذكرة إلى دبي", names(services)).values()
        ):
            found += [e.confidence for e in state.evidence.values()] + [
                state.intent_confidence or 0
            ]
    assert len(found) > 8
    assert max(found) == 0
    assert any("100.0% of the utterances (15 of 15" in str(said) for said in warnings)


def test_a_service_may_lack_slots_intents_descriptions_or_options(model):
    bare = [Service("none", ()), Service("bare", (Slot("a", ""), Slot("b", "", True)))]
    conversation = world.tracker(model, bare).conversation()
    for given in (None, "none", "bare"):
        states = conversation.add_user("a table for two", given)
    assert states["bare"].addressed
    assert (states["none"].slot_values, states["bare"].active_intent) == ({}, "NONE")


def test_a_hundred_services_and_a_hundred_options_work(model):
    options = tuple(f"{a} {b}" for a in world.WORDS[:10] for b in world.WORDS[9:])
    wide = Service("wide", (Slot("choice", "the time", True, options),))
    tracker = world.tracker(model, [*world.services(0, 99), wide])
    states = tracker.conversation().add_user("book a table")
    assert (len(options), len(states)) == (100, 100)
    assert any(state.addressed for state in states.values())
    chosen = [tracker.conversation().add_user(option, "wide")["wide"] for option in options[::10]]
    assert {state.slot_values.get("choice") for state in chosen} & set(options)


@pytest.mark.parametrize(
    ("services", "message"),
    [
        ([Service(f"s{n}", ()) for n in range(MOST_SERVICES + 1)], "at most 256. Share them"),
        (
            [Service("s", tuple(Slot(f"n{n}", "") for n in range(MOST_ITEMS + 1)))],
            "s has 257 slots",
        ),
        ([Service("s", (Slot("n", "", True, tuple(map(str, range(3000)))),))], "many options free"),
    ],
)
def test_a_schema_past_the_limits_is_refused(model, services, message):
    with pytest.raises(InputError, match=message):
        world.tracker(model, services)


def test_a_turn_is_prepared_and_read_without_jax():
    modules = ", ".join(f"d3st_jax.families.pointer.{name}" for name in ("predict", "saved"))
    code = f"import sys, d3st_jax.tracking.tracker, {modules}; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
