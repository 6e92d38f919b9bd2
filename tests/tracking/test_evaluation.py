import pytest

from d3st_jax.data.examples import decoding_examples
from d3st_jax.data.task_table import Task
from d3st_jax.data.tokens import Lengths, Tokenizer
from d3st_jax.dialogue.records import State
from d3st_jax.errors import InputError
from d3st_jax.families.t5.follower import T5Follower
from d3st_jax.scoring.score import score_rows
from d3st_jax.tracking.evaluation import WithheldService, check_candidates
from tests.tracking.scripted import ScriptedDecoder


@pytest.fixture
def withhold(tiny_sgd, vocabulary):
    """Evaluates a model that knows the gold frames, and says `otherwise` to any other input."""

    def run(
        otherwise=lambda request: State(),
        silent_turn=None,
        variant=None,
        trained_idle=True,
        **settings,
    ):
        task = Task(name="tiny", corpus="sgd", data_dir=str(tiny_sgd))
        examples = decoding_examples(task, "test", variant=variant)
        tokenizer = Tokenizer(vocabulary, Lengths())
        gold = {
            tuple(tokenizer.for_decoding(e).inputs): e.targets
            for e in examples
            if e.turn != silent_turn
        }
        decoder = ScriptedDecoder(vocabulary, lambda r: gold.get(tuple(r.inputs), otherwise(r)))
        follower = T5Follower(decoder, tokenizer, examples.writer, trained_idle=trained_idle)
        withheld = WithheldService(follower, examples, "test", **settings)
        rows = list(withheld.rows())
        assert [row.id for row in rows] == [example.id for example in examples]
        return rows, withheld.counts, decoder, examples

    return run


@pytest.mark.parametrize("variant", [None, "v2"])
def test_a_perfect_model_finds_every_service(withhold, variant):
    rows, counts, _, examples = withhold(trained_idle=True, variant=variant)
    assert counts.right == counts.turns == len({(row.dialogue_id, row.turn) for row in rows})
    (scores,) = score_rows(examples.corpus, "test", rows).variants.values()
    assert scores.signature["gold_service"].startswith("withheld, among the dialogue's")
    assert scores.measured.metrics["#ALL_SERVICES"]["active_intent_accuracy"] == 1
    assert scores.measured.figures["service_accuracy"].value == 1


def test_a_missed_turn_is_scored_on_the_kept_state(withhold):
    rows, counts, _, examples = withhold(trained_idle=True, silent_turn=2)
    before = {(r.dialogue_id, r.service): r.prediction for r in rows if r.turn == 0}
    missed = [r for r in rows if r.turn == 2 and (r.dialogue_id, r.service) in before]
    assert counts.missed >= len(missed) > 0
    share = score_rows(examples.corpus, "test", rows).summary()["service_accuracy"]
    assert share == pytest.approx(counts.right / counts.turns)
    assert share < 1
    for row in missed:
        kept = before[row.dialogue_id, row.service].partition("[req_slots]")[0]
        assert row.prediction == f"{kept}[req_slots]"


def test_claiming_every_service_is_counted_against_a_model(withhold):
    _, counts, decoder, examples = withhold(
        lambda request: State(request.legend.intents[0]), trained_idle=True, candidates="split"
    )
    assert (counts.right, counts.spurious) == (0, counts.turns)
    assert sum(map(len, decoder.calls)) == counts.turns * len(examples.writer.services)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("all", "sgd"), "CANDIDATE_SERVICES"), (("split", "multiwoz"), "one service")],
)
def test_settings_that_withhold_nothing_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        check_candidates(*arguments)


def test_other_services_join_the_dialogues_own(withhold):
    asked = {}
    for candidates in ("dialogue", "dialogue+3"):
        rows, _, decoder, _ = withhold(candidates=candidates)
        asked[candidates] = sum(map(len, decoder.calls))
    assert asked["dialogue+3"] > asked["dialogue"]
    assert "three of other domains" in rows[0].recipe["gold_service"]
