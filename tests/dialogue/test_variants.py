import hashlib
import json
import random
import shutil

import msgspec
import pytest

from d3st_jax.dialogue.records import (
    USER,
    Action,
    Dialogue,
    Frame,
    Intent,
    Service,
    Slot,
    Span,
    State,
    Turn,
)
from d3st_jax.dialogue.sgd import SgdCorpus
from d3st_jax.dialogue.variants import match_names, rename_dialogue
from d3st_jax.errors import InputError

# What `digest` gives for the output of SGD-X's own generator on test files 007 and 030. They hold
# Homes_2, with its slot `intent`, and RentalCars_3, whose `city` takes another slot's name in v5.
OFFICIAL_DIGESTS = {
    "v1": "b678efb0480fbc76",
    "v2": "be513609e3e5b11e",
    "v3": "0ae379b4455c7767",
    "v4": "2390636072782540",
    "v5": "800325434e6c9347",
}


def digest(dialogues):
    rows = [
        [
            frame.service,
            msgspec.to_builtins(frame.state),
            [[action.act, action.slot, action.values] for action in frame.actions],
            [span.slot for span in frame.spans],
        ]
        for dialogue in dialogues
        for turn in dialogue.turns
        for frame in turn.frames
    ]
    return hashlib.sha256(json.dumps(rows, sort_keys=True).encode()).hexdigest()[:16]


def schema(name, slots, intents):
    items = tuple(Slot(s, "") for s in slots), tuple(Intent(i, "") for i in intents)
    return {name: Service(name, *items)}


def one_turn(frame):
    return Dialogue("1", (Turn(USER, "from Ely to Ware", (frame,)),), (frame.service,))


def test_names_that_swap_keep_their_values():
    def labelled(service, origin, goal, intent):
        state = State(intent, (origin,), {origin: ("Ely",), goal: ("Ware",)})
        actions = (Action("INFORM", goal, ("Ware",)), Action("INFORM_INTENT", "intent", (intent,)))
        return one_turn(Frame(service, state, actions, (Span(origin, 5, 8),)))

    names = match_names(schema("S", "ab", "XY"), schema("T", "ba", "YX"))
    assert rename_dialogue(labelled("S", "a", "b", "X"), names) == labelled("T", "b", "a", "Y")


def test_a_slot_named_intent_is_told_from_an_intent_by_its_act():
    names = match_names(schema("S", ["intent"], ["buy"]), schema("T", ["purpose"], ["Acquire"]))
    acts = [Action(act, "intent", ("buy",)) for act in ("INFORM", "INFORM_INTENT", "OFFER_INTENT")]
    renamed = rename_dialogue(one_turn(Frame("S", State(), tuple(acts))), names)
    assert renamed.turns[0].frames[0] == Frame(
        "T",
        State(),
        (
            Action("INFORM", "purpose", ("buy",)),
            Action("INFORM_INTENT", "intent", ("Acquire",)),
            Action("OFFER_INTENT", "intent", ("Acquire",)),
        ),
    )


@pytest.mark.parametrize("seed", range(5))
def test_shuffling_names_and_back_changes_nothing(tiny_sgd, seed):
    rng = random.Random(seed)
    split = SgdCorpus(tiny_sgd).split("train")

    def shuffled(items):
        items = list(items)
        names = rng.sample([item.name for item in items], len(items))
        return [msgspec.structs.replace(i, name=n) for i, n in zip(items, names, strict=True)]

    other = {
        s.name: Service(s.name, tuple(shuffled(s.slots)), tuple(shuffled(s.intents)))
        for s in shuffled(split.services.values())
    }
    there = [rename_dialogue(d, match_names(split.services, other)) for d in split.dialogues]
    back = [rename_dialogue(d, match_names(other, split.services)) for d in there]
    assert tuple(there) != split.dialogues
    assert tuple(back) == split.dialogues


@pytest.mark.parametrize("variant", OFFICIAL_DIGESTS)
def test_a_variant_written_out_is_a_valid_corpus(sgd, variant):
    split = SgdCorpus(sgd).split("test", variant)
    folder = sgd / "sgd_x/data" / variant
    (folder / "test/dialogues_001.json").write_bytes(msgspec.json.encode(split.dialogues))
    assert split.variant == variant
    assert SgdCorpus(folder).split("test").dialogues == split.dialogues
    assert split.dialogues != SgdCorpus(sgd).split("test").dialogues


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.pop(), "has 3 services, but the original has 4"),
        (lambda s: s[0]["slots"].pop(), "has 3 slots, but the original has 4"),
        (lambda s: s[0]["intents"].pop(), "has 1 intents, but the original has 2"),
        (lambda s: s[0]["slots"].reverse(), "where Ferries_1 has 'destination', but its options"),
    ],
)
def test_a_variant_out_of_step_is_refused(sgd, editing, change, message):
    with editing(sgd / "sgd_x/data/v3/test/schema.json") as services:
        change(services)
    with pytest.raises(InputError, match=f"v3/test/schema.json.*{message}"):
        SgdCorpus(sgd).split("test", "v3")


def test_a_missing_variant_comes_with_a_remedy(sgd):
    with pytest.raises(InputError, match="Did you mean 'v1'"):
        SgdCorpus(sgd).split("test", "V1")
    shutil.rmtree(sgd / "sgd_x")
    with pytest.raises(InputError, match="d3st data download sgd"):
        SgdCorpus(sgd).split("test", "v1")


def test_renaming_agrees_with_the_official_generator(real_sgd, tmp_path):
    (tmp_path / "test").mkdir()
    for name in ("sgd_x", "test/schema.json", "test/dialogues_007.json", "test/dialogues_030.json"):
        (tmp_path / name).symlink_to(real_sgd.resolve() / name)
    corpus = SgdCorpus(tmp_path)
    digests = {v: digest(corpus.split("test", v).dialogues) for v in corpus.variants("test")}
    assert digests == OFFICIAL_DIGESTS
