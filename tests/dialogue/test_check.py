import pytest

from d3st_jax.dialogue.check import check_split
from d3st_jax.dialogue.corpora import open_corpus


def found(path, split="test"):
    return check_split(open_corpus(path), split).problems


def set_value(slot, value):
    return lambda turn: turn["frames"][0]["state"]["slot_values"].update({slot: [value]})


def test_a_clean_corpus_of_ones_own_has_no_problems_and_no_release(tiny_sgd):
    check = check_split(open_corpus(tiny_sgd), "test")
    assert (check.dialogues, check.services, check.in_release, check.problems) == (4, 4, None, ())


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (set_value("deck", "bilge"), "value outside the options"),
        (set_value("deck", "Dont Care"), "option spelled differently"),
        (set_value("time", " "), "empty value"),
        (lambda t: t.update(frames=[]), "user turn without frames"),
        (lambda t: t.update(utterance=" " * 40), "empty utterance"),
        (lambda t: t["frames"][0]["actions"][0].update(slot="tme"), "act on an unknown slot"),
        (lambda t: t["frames"][0]["actions"][0].update(act="INFROM"), "unknown act"),
        (lambda t: t["frames"][0]["slots"][0].update(slot="tme"), "span of an unknown slot"),
        (lambda t: t["frames"][0]["slots"][0].update(start=-1), "span outside the utterance"),
        (lambda t: t.update(utterance="Ten."), "span outside the utterance"),
    ],
)
def test_each_label_problem_is_found_at_its_turn(sgd, editing, change, kind):
    with editing(sgd / "test/dialogues_001.json") as dialogues:
        change(dialogues[0]["turns"][2])
    assert [(p.kind, p.place, p.fatal) for p in found(sgd)] == [
        (kind, "test, dialogue 1_00000, turn 2", False)
    ]


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda d: d["turns"].pop(1), "speaker repeats"),
        (lambda d: d["turns"].clear(), "empty dialogue"),
        (lambda d: d.update(services=["Kayaks_1"]), "service not listed"),
    ],
)
def test_each_dialogue_problem_is_found(sgd, editing, change, kind):
    with editing(sgd / "test/dialogues_001.json") as dialogues:
        change(dialogues[0])
    assert {problem.kind for problem in found(sgd)} == {kind}


def test_descriptions_that_a_prompt_cannot_tell_apart(sgd, editing):
    with editing(sgd / "test/schema.json") as services:
        slots = services[0]["slots"]
        slots[1]["description"] = slots[0]["description"].upper()
        services[0]["intents"][0]["description"] = ""
    assert [problem.kind for problem in found(sgd)] == ["repeated description", "empty description"]


def test_a_misspelt_key_that_empties_every_state_is_noticed(sgd):
    path = sgd / "test/dialogues_001.json"
    path.write_text(path.read_text().replace("slot_values", "slotValues"))
    (problem,) = found(sgd)
    assert problem.fatal
    assert "Did you mean 'slot_values'?" in problem.detail
    path.write_text(path.read_text().replace("slotValues", "belief"))
    assert [problem.kind for problem in found(sgd)] == ["unread key", "no slot values"]


def test_every_error_is_listed_not_just_the_first(sgd, editing):
    with editing(sgd / "test/dialogues_001.json") as dialogues:
        set_value("dock", "a")(dialogues[0]["turns"][0])
        dialogues[1]["turns"][0]["frames"][0]["service"] = "Barges_1"
    (sgd / "test/dialogues_000.json").write_text("[{")
    (sgd / "sgd_x/data/v4/test/schema.json").write_text("[]")
    assert [problem.kind for problem in found(sgd) if problem.fatal] == [
        "unreadable file",
        "unknown slot",
        "unknown service",
        "unreadable file",
    ]


def test_multiwoz_problems(multiwoz, editing):
    with editing(multiwoz / "MULTIWOZ2.4/data.json") as data:
        del data["SNG9101.json"]
        data["SNG9102.json"]["log"][1]["metadata"] = {}
        data["SNG9103.json"]["log"][1]["metadata"]["train"]["book"]["ticket"] = "4 pounds"
        data["SNG9104.json"]["log"] = "lost"
    assert [(p.kind, p.fatal) for p in found(multiwoz / "MULTIWOZ2.4", "dev")] == [
        ("state on the wrong turn", False),
        ("unreadable dialogue", True),
        ("listed dialogue absent", False),
        ("slot outside the schema", False),
    ]


def test_real_sgd_is_counted_against_its_release(real_sgd):
    check = check_split(open_corpus(real_sgd), "dev")
    assert check.in_release == 2482
    assert not any(problem.fatal for problem in check.problems)
