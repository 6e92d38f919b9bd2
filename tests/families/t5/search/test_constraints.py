import random

import jax
import numpy as np
import pytest

from d3st_jax.data.examples import decoding_examples
from d3st_jax.data.task_table import Task
from d3st_jax.data.tokens import Lengths
from d3st_jax.data.vocabulary import EOS_ID
from d3st_jax.errors import InputError
from d3st_jax.families.t5.network import T5, random_params
from d3st_jax.families.t5.search import constraints
from d3st_jax.families.t5.search.decoder import Decoder
from d3st_jax.families.t5.search.records import Request, Search
from d3st_jax.families.t5.store import open_vocabulary
from d3st_jax.prompts import get_format
from d3st_jax.prompts.automaton import END, FINISH, OTHER, START, SYMBOLS, target_automaton
from d3st_jax.prompts.d3st import D3stFormat
from d3st_jax.prompts.format import Legend

D3ST = get_format("d3st")


def random_legend(rng):
    slots = tuple(f"slot{i}" for i in range(rng.choice([0, 1, 3, 12, 25])))
    options = {
        s: tuple(map(str, range(rng.choice([1, 3, 30])))) for s in slots if rng.random() < 0.3
    }
    return Legend(slots, tuple(f"intent{i}" for i in range(rng.choice([0, 2, 11]))), options)


def automaton_of(legend):
    counts = [len(legend.options.get(slot, ())) for slot in legend.slots]
    return target_automaton(D3ST, counts, len(legend.intents))


def is_valid(text, legend):
    parsed = D3ST.parse(text, legend)
    requested = parsed.state.requested_slots
    return not parsed.faults and len(set(requested)) == len(requested)


def accepts(automaton, words):
    symbols = []
    for word in words:
        symbols += [word] if word[0] == "[" else [c if c in SYMBOLS else OTHER for c in f" {word}"]
    state, claims = START, []
    for symbol in [*symbols, END]:
        if (state, symbol) not in automaton.edges:
            return False
        state, claim = automaton.edges[state, symbol]
        claims += [claim] if claim else []
    return state == FINISH and len(set(claims)) == len(claims)


def test_the_automaton_accepts_just_what_the_parser_reads_whole():
    rng = random.Random(0)
    legend = Legend(
        tuple("abcdefghijkl"), ("x", "y"), {"b": ("p", "q"), "k": tuple(map(str, range(28)))}
    )
    automaton = automaton_of(legend)
    pieces = "0=ely 0=6 1=1a 1=1b 1=1c 1=dontcare 1=0a 10=10ab 10=10a 10=10ac 11=a=b 12=x 2=é 02=x"
    pieces = [*pieces.split(), "pm", "2", "11", "||", "||", "1b", "10b", "dontcare", "x=y", "4=||"]
    verdicts = []
    for _ in range(20000):
        pairs = rng.choices(pieces, k=rng.randrange(5))
        intent = rng.choice([[], [], ["i0"], ["i1"], ["i1"], ["i2"], ["i0", "i1"]])
        requests = rng.choices(["0", "1", "10", "11", "5", "12"], k=rng.choice([0, 0, 1, 2]))
        words = ["[states]", *pairs, "[intents]", *intent, "[req_slots]", *requests]
        verdicts.append(is_valid(" ".join(words), legend))
        assert accepts(automaton, words) == verdicts[-1], words
    assert 2000 < sum(verdicts) < 18000


@pytest.mark.parametrize(("beams", "limit"), [(1, 40), (1, 4), (2, 40)])
def test_random_weights_and_schemas_always_parse(model, beams, limit):
    search = Search(constrained=True, num_decodes=beams, decode_batch_size=4)
    filled = 0
    for seed in range(6):
        rng = random.Random(seed)
        params = random_params(model.config, jax.random.key(seed))
        head = np.array(params["decoder"]["logits_dense"]["kernel"])
        for token in range(len(model.vocabulary)):  # Makes it keen on syntax, where the traps are.
            if set(model.vocabulary.spell(token)) & set("0123456789=|"):
                head[:, token] *= 3
        head[:, model.vocabulary.encode("[intents]")] = 0
        params["decoder"]["logits_dense"]["kernel"] = head
        requests = [
            Request([rng.randrange(3, 200) for _ in range(20)], legend=random_legend(rng))
            for _ in range(12)
        ]
        lengths = Lengths(inputs=32, targets=limit)
        decoder = Decoder(T5(model.config), params, lengths, search, vocabulary=model.vocabulary)
        for request, output in zip(requests, decoder.decode(requests), strict=True):
            text = model.vocabulary.decode(output.tokens)
            assert output.tokens[-1] == EOS_ID
            assert is_valid(text, request.legend), text
            filled += len(D3ST.parse(text, request.legend).state.slot_values)
    assert filled > 20 or limit == 4


def test_valid_greedy_outputs_are_unchanged(model, params, requests):
    def decode(**search):
        search = Search(decode_batch_size=4, **search)
        lengths = Lengths(inputs=128, targets=48)
        decoder = Decoder(T5(model.config), params, lengths, search, vocabulary=model.vocabulary)
        return [model.vocabulary.decode(output.tokens) for output in decoder.decode(requests)]

    plain, constrained = decode(), decode(constrained=True)
    were_valid = [is_valid(text, r.legend) for text, r in zip(plain, requests, strict=True)]
    assert any(were_valid) and not all(were_valid)
    for before, after, valid, request in zip(plain, constrained, were_valid, requests, strict=True):
        assert is_valid(after, request.legend)
        assert (after == before) == valid


def test_real_gold_targets_are_allowed_in_t5s_own_tokens(real_sgd, flan_t5_small):
    vocabulary = open_vocabulary(flan_t5_small)
    spelling = constraints.spelling_of(vocabulary, 32128, 512)

    @jax.jit
    def verdicts(spelling, rules, tokens):
        def follow(at, token):
            return constraints.step(spelling, rules, at, 0, token)

        return jax.lax.scan(follow, constraints.start(rules), tokens)[1]

    task = Task(name="sgd", corpus="sgd", data_dir=str(real_sgd))
    for example in decoding_examples(task, "test", limit=600):
        tokens = [*vocabulary.encode(example.targets), EOS_ID]
        rules = constraints.rules_of(automaton_of(example.legend), constraints.Capacity())
        found = verdicts(spelling, rules, np.pad(tokens, (0, 160 - len(tokens))))
        assert np.asarray(found).sum() == len(tokens), example.targets


def test_tables_grow_for_a_very_large_schema():
    automaton = target_automaton(D3ST, [30] * 60, 3)
    capacity = constraints.Capacity().holding(automaton)
    assert capacity.states > automaton.states > constraints.Capacity().states
    assert constraints.rules_of(automaton, capacity).distance[START, 0] == 4


def test_a_format_with_other_targets_is_refused():
    class Other(D3stFormat):
        name = "other"

        def parse(self, text, legend):
            return super().parse(text.lower(), legend)

    with pytest.raises(InputError, match="other has its own"):
        target_automaton(Other(), [0], 0)
