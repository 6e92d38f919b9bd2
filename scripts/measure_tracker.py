"""Measures the live tracker on a seeded sample of SGD's test dialogues.

python scripts/measure_tracker.py MODEL --data SGD --frames 300
"""

import argparse
import dataclasses
import functools
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Sequence

import jax
import msgspec

from d3st_jax.data.examples import Examples, decoding_examples
from d3st_jax.data.task_table import Task
from d3st_jax.data.tokens import Tokenizer
from d3st_jax.dialogue.records import USER, Dialogue, Service
from d3st_jax.errors import InputError
from d3st_jax.families.card import ModelCard
from d3st_jax.families.states import ServiceState
from d3st_jax.families.t5.network import T5
from d3st_jax.families.t5.outputs import OutputReader
from d3st_jax.families.t5.predict import request_for
from d3st_jax.families.t5.search.decoder import Decoder
from d3st_jax.families.t5.search.records import Output, Request, Search
from d3st_jax.families.t5.store import open_model
from d3st_jax.families.t5.wiring import T5Predictor
from d3st_jax.prompts.format import Ksts
from d3st_jax.prompts.rows import Row
from d3st_jax.scoring.results import Scores
from d3st_jax.scoring.score import score_rows
from d3st_jax.tracking.evaluation import WithheldService
from d3st_jax.tracking.tracker import Tracker
from d3st_jax.training.mesh import compute_dtype
from d3st_jax.training.runtime import tune_process

SEARCHES = {
    "plain": Search(),
    "constrained": Search(constrained=True),
    "constrained, beam of 4": Search(constrained=True, num_decodes=4),
}
ROUNDS = 3
BANDS = (0.0, 0.5, 0.8, 0.95, 1.0)
_Key = tuple[str, int, str]


class Stopwatch:
    """Times a call without the time that JAX spends in it tracing, lowering and compiling."""

    def __init__(self) -> None:
        self._spans: list[tuple[float, float]] = []
        jax.monitoring.register_event_time_span_listener(self._note)

    def _note(self, event: str, start: float, end: float, **_: object) -> None:
        if event.startswith("/jax/core/compile/"):
            self._spans.append((start, end))

    def seconds(self, call: Callable[[], object]) -> float:
        self._spans.clear()
        reached = started = time.time()
        call()
        elapsed = time.time() - started
        for start, end in sorted(self._spans):  # Tracing nests, so spans overlap.
            elapsed -= max(end - max(start, reached), 0)
            reached = max(reached, end)
        return elapsed


class Remembering:
    """A decoder that decodes no input twice."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._known: dict[tuple[int, ...], Output] = {}

    def decode(self, requests: Sequence[Request], on_done: object = None) -> list[Output]:
        if new := [r for r in requests if tuple(r.inputs) not in self._known]:
            outputs = self._decoder.decode(new)
            self._known.update(zip((tuple(r.inputs) for r in new), outputs, strict=True))
        return [self._known[tuple(request.inputs)] for request in requests]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sample:
    """The model and the dialogues that every figure is measured on."""

    card: ModelCard
    tokenizer: Tokenizer
    examples: Examples
    dialogues: dict[str, Dialogue]
    decoder_for: Callable[[Search], Decoder]

    def requests(self) -> list[Request]:
        tokenizer = self.tokenizer
        return [request_for(e, tokenizer.for_decoding(e).inputs, tokenizer) for e in self.examples]

    def score(self, rows: Sequence[Row]) -> Scores:
        return score_rows(self.examples.corpus, "test", rows)

    def tracker(self, names: Sequence[str], decoder: Decoder) -> Tracker:
        writer = self.examples.writer
        services = {n: _with_ksts(writer.services[n], writer.ksts.get(n, Ksts())) for n in names}
        return Tracker(services, self.card, self.tokenizer.vocabulary, decoder)


def _with_ksts(service: Service, ksts: Ksts) -> Service:
    """Writes the KSTs that `infer` mined into the schema, which is where the tracker has them."""

    def asked(items: tuple, found: dict) -> tuple:
        return tuple(
            msgspec.structs.replace(item, example_questions=tuple(found.get(item.name, ())))
            if not item.example_questions
            else item
            for item in items
        )

    slots, intents = asked(service.slots, ksts.slots), asked(service.intents, ksts.intents)
    return msgspec.structs.replace(service, slots=slots, intents=intents)


def open_sample(args: argparse.Namespace) -> Sample:
    model = open_model(args.model)
    if not (card := model.card) or not card.decode_prompts:
        raise InputError(f"{args.model} was not fine-tuned here. Name a run of `d3st train`.")
    task = Task(name="sample", corpus="sgd", data_dir=args.data, decode_prompts=card.decode_prompts)
    examples = decoding_examples(task, "test", limit=args.frames, sample_seed=args.seed)
    by_id = {dialogue.id: dialogue for dialogue in examples.corpus.split("test").dialogues}
    network, params = T5(model.config, compute_dtype()), model.load()
    return Sample(
        card=card,
        tokenizer=Tokenizer(model.vocabulary, card.lengths),
        examples=examples,
        dialogues={frame.dialogue_id: by_id[frame.dialogue_id] for frame in examples.frames},
        decoder_for=lambda s: Decoder(network, params, card.lengths, s, None, model.vocabulary),
    )


def jga(scores: Scores) -> str:
    return f"JGA {scores.summary()['joint_goal_accuracy']:.1%}"


def measure_search(sample: Sample, name: str) -> tuple[Remembering, list[Output], Scores]:
    tokenizer, decoder = sample.tokenizer, Remembering(sample.decoder_for(SEARCHES[name]))
    outputs = decoder.decode(sample.requests())
    texts = (tokenizer.vocabulary.decode(output.tokens) for output in outputs)
    scores = sample.score([e.row(text) for e, text in zip(sample.examples, texts, strict=True)])
    malformed = sum(variant.malformed_outputs for variant in scores.variants.values())
    print(f"{name}: {jga(scores)}, {malformed} malformed")
    return decoder, outputs, scores


def measure_speed(sample: Sample, watch: Stopwatch) -> None:
    """The searches take turns on each share of the frames, so that a slow spell hits them alike."""
    requests = sample.requests()
    decoders = {name: sample.decoder_for(search) for name, search in SEARCHES.items()}
    seconds = dict.fromkeys(decoders, 0.0)
    size = -(-len(requests) // ROUNDS)
    for start in range(0, len(requests), size):
        for name, decoder in decoders.items():
            decode = functools.partial(decoder.decode, requests[start : start + size])
            seconds[name] += watch.seconds(decode)
    for name, total in seconds.items():
        print(f"{name}: {len(requests) / total:.2f} frames/s")


def measure_withheld(sample: Sample, decoder: Remembering) -> None:
    follower = T5Predictor(decoder, sample.tokenizer, sample.card).follower(sample.examples.writer)
    withheld = WithheldService(follower, sample.examples, "test")
    scores = sample.score(list(withheld.rows()))
    print(f"constrained, without the gold service: {jga(scores)}; {withheld.counts}")


def read_states(sample: Sample, outputs: Sequence[Output]) -> dict[_Key, ServiceState]:
    reader, services = OutputReader(sample.tokenizer.vocabulary), sample.examples.writer.services
    return {
        (e.dialogue_id, e.turn, e.service): reader.read(
            e, output, services[e.service], sample.dialogues[e.dialogue_id].turns[: e.turn + 1]
        ).state
        for e, output in zip(sample.examples, outputs, strict=True)
    }


def measure_confidence(states: dict[_Key, ServiceState], scores: Scores) -> None:
    """A value is right if the official rule gives it full marks."""
    (variant,) = scores.variants.values()
    values = [
        (evidence.confidence, slot not in frame.wrong_slots)
        for frame in variant.measured.frames
        for slot, evidence in states[frame.dialogue_id, frame.turn, frame.service].evidence.items()
    ]
    for low, high in itertools.pairwise(BANDS):
        band = [right for sure, right in values if low <= sure < high or sure == high == 1]
        accuracy = f", {statistics.fmean(band):.1%} right" if band else ""
        print(f"confidence {low:.2f} to {high:.2f}: {len(band)} values{accuracy}")


def replay(
    tracker: Tracker, dialogues: Sequence[Dialogue], watch: Stopwatch, *, gold: bool
) -> tuple[dict[_Key, ServiceState], list[float]]:
    """Gives the addressed services' states, and the seconds that each user turn took."""
    states, seconds = {}, []
    for dialogue in dialogues:
        conversation = tracker.conversation(dialogue.id)
        for position, turn in enumerate(dialogue.turns):
            if turn.speaker != USER:
                conversation.add_system(turn.utterance)
                continue
            given = [frame.service for frame in turn.frames] if gold else None
            add = functools.partial(conversation.add_user, turn.utterance, given)
            taken = watch.seconds(add)
            if given is None or len(given) == 1:
                seconds.append(taken)
            for name, state in conversation.states.items():
                if state.addressed:
                    states[dialogue.id, position, name] = state
    return states, seconds


def measure_live(
    sample: Sample, inferred: dict[_Key, ServiceState], watch: Stopwatch, args: argparse.Namespace
) -> bool:
    """Times turns, and says whether replay gave the states of batch decoding."""
    dialogues = list(sample.dialogues.values())[: args.live_dialogues]
    decoder, names = (
        sample.decoder_for(SEARCHES["constrained"]),
        list(sample.examples.writer.services),
    )
    tracker = sample.tracker(names, decoder)
    if args.warm_up:
        started = time.time()
        tracker.warm_up()
        print(f"warm-up: {time.time() - started:.0f} s")
    states, one = replay(tracker, dialogues, watch, gold=True)
    five = []
    for dialogue in dialogues:
        chosen = list(dict.fromkeys([*dialogue.services, *names]))[:5]
        five += replay(sample.tracker(chosen, decoder), [dialogue], watch, gold=False)[1]
    for count, seconds in ((1, one), (len(chosen), five)):
        print(
            f"a turn with {count} service(s): median {1000 * statistics.median(seconds):.0f} ms, "
            f"longest {1000 * max(seconds):.0f} ms, of {len(seconds)} turns"
        )
    same = sum(state.decoded() == inferred[key].decoded() for key, state in states.items())
    print(f"replay equals infer on {same} of {len(states)} frames")
    return same == len(states)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("model", metavar="MODEL", help="a saved model or a run")
    add("--data", required=True, metavar="SGD", help="a corpus in SGD's layout")
    add("--frames", type=int, default=300, help="whole dialogues up to this many (default: 300)")
    add("--seed", type=int, default=0, help="the SAMPLE_SEED of `d3st eval` (default: 0)")
    add("--live_dialogues", type=int, default=3, help="how many to replay and time (default: 3)")
    add("--warm_up", action="store_true", help="time turns after a warm-up, which is timed too")
    args = parser.parse_args()
    if args.live_dialogues < 1:
        parser.error("--live_dialogues must be at least 1")
    sys.stdout.reconfigure(line_buffering=True)
    tune_process()
    try:
        sample, watch = open_sample(args), Stopwatch()
    except InputError as error:
        parser.error(str(error))
    print(f"{len(sample.examples)} frames of {len(sample.dialogues)} dialogues")
    results = {name: measure_search(sample, name) for name in SEARCHES}
    measure_speed(sample, watch)
    decoder, outputs, scores = results["constrained"]
    measure_withheld(sample, decoder)
    states = read_states(sample, outputs)
    measure_confidence(states, scores)
    return 0 if measure_live(sample, states, watch, args) else 1


if __name__ == "__main__":
    sys.exit(main())
