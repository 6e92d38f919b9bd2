"""One seed's predictions, reduced to what a report shows, so that many fit in memory."""

import collections
import dataclasses
import random
from collections.abc import Hashable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, TypeVar

import msgspec

from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.dialogue.records import MAIN_DOMAINS, Turn
from d3st_jax.prompts.rows import Row
from d3st_jax.reporting.mistakes import Mistake, mistakes
from d3st_jax.scoring.comparison import pairing
from d3st_jax.scoring.results import ORIGINAL, Coverage, FrameResult, Scores
from d3st_jax.scoring.score import score_rows
from d3st_jax.scoring.uncertainty import Figure

_K = TypeVar("_K")
_R = TypeVar("_R", bound=msgspec.Struct)

MOST_WRONG_TURNS = 300
# What is shown with each, so that a report's size does not grow with a dialogue's length.
_MOST_TURNS = 30
_MOST_ROWS = 10
_MOST_CHARACTERS = 600
_MOST_PROMPT_CHARACTERS = 4000
# Later turns are so few that they are counted with this one.
LAST_TURN = 12
SERVICE_KINDS = ("seen", "unseen, in a seen domain", "unseen domain", "")


@dataclasses.dataclass(frozen=True, kw_only=True)
class WrongTurn:
    """A frame with mistakes, its dialogue's last turns, and the rows that the model answered."""

    frame: FrameResult
    mistakes: Sequence[Mistake]
    turns: Sequence[Turn]
    rows: Sequence[Row]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    """One file of predictions. What does not span variants is of its first one.

    Attributes:
        figures: The headline figures, less the `withheld` ones.
        withheld: The sensitivities that rest on too little to be shown.
        frames: How many were scored under each variant.
        services: The names in the split's schema.
        pairing: Equal for two trials that a paired test can compare.
        by_service: JGA by the service's kind and name. MultiWOZ's domains stand for services.
        by_turn: JGA by the user turn's number, from 1.
        mistakes: How many of each kind there are for a frame.
        wrong_turns: A seeded sample of the `wrong_frames` frames with a mistake.
    """

    figures: Mapping[str, Figure]
    signature: Mapping[str, Any]
    coverage: Coverage
    withheld: Sequence[str] = ()
    frames: Sequence[int] = ()
    services: Sequence[str]
    pairing: Hashable
    by_variant: Mapping[str, float]
    by_service: Mapping[tuple[str, str], float]
    by_turn: Mapping[int, float]
    mistakes: Mapping[str, float]
    wrong_frames: int
    wrong_turns: Sequence[WrongTurn]

    @classmethod
    def of(cls, corpus: Corpus, split: str, rows: Sequence[Row]) -> "Trial":
        """Scores rows as `d3st score` does."""
        scores = score_rows(corpus, split, rows)
        wrong = [(frame, found) for frame in scores.frames if (found := mistakes(frame))]
        counts = collections.Counter(mistake.kind for _, found in wrong for mistake in found)
        return cls(
            figures={k: v for k, v in scores.figures().items() if k not in scores.withheld()},
            withheld=scores.withheld(),
            frames=[variant.coverage.frames for variant in scores.variants.values()],
            signature=scores.signature,
            coverage=next(iter(scores.variants.values())).coverage,
            services=list(corpus.services(split)),
            pairing=pairing(scores),
            by_variant={
                name: variant.measured.figures["joint_goal_accuracy"].value or 0.0
                for name, variant in scores.variants.items()
            },
            by_service=_by_service(corpus, scores),
            by_turn=means((min(f.turn // 2 + 1, LAST_TURN), _joint(f)) for f in scores.frames),
            mistakes={kind: count / len(scores.frames) for kind, count in counts.items()},
            wrong_frames=len(wrong),
            wrong_turns=_sample(corpus, split, next(iter(scores.variants)), rows, wrong),
        )


def means(pairs: Iterable[tuple[_K, float]]) -> dict[_K, float]:
    """Averages the values that share a key."""
    groups = collections.defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return {key: fmean(values) for key, values in groups.items()}


def _joint(frame: FrameResult) -> float:
    return frame.metrics.get("joint_goal_accuracy", 1.0)  # Undefined for a service without slots.


def _by_service(corpus: Corpus, scores: Scores) -> dict[tuple[str, str], float]:
    if corpus.kind == "multiwoz":
        measured = next(iter(scores.variants.values())).measured
        return {
            ("", domain): measured.metrics[f"only_{domain}"]["joint_accuracy"] / 100
            for domain in MAIN_DOMAINS
            if measured.strict[f"only_{domain}"]
        }
    trained = corpus.services("train") if scores.frames[0].seen is not None else ()
    domains = {name.partition("_")[0] for name in trained}

    def kind(frame: FrameResult) -> str:
        cases = (frame.seen, frame.service.partition("_")[0] in domains, frame.seen is False, True)
        return SERVICE_KINDS[cases.index(True)]

    return means(((kind(frame), frame.service), _joint(frame)) for frame in scores.frames)


def _sample(
    corpus: Corpus,
    split: str,
    variant_name: str,
    rows: Sequence[Row],
    wrong: Sequence[tuple[FrameResult, Sequence[Mistake]]],
) -> list[WrongTurn]:
    variant = None if variant_name == ORIGINAL else variant_name
    originals = dict(zip(corpus.services(split, variant), corpus.services(split), strict=True))
    by_frame = collections.defaultdict(list)
    for row in rows:
        if row.variant == variant:
            by_frame[row.dialogue_id, row.turn, originals[row.service]].append(row)
    dialogues = {dialogue.id: dialogue for dialogue in corpus.split(split, variant).dialogues}
    chosen = sorted(random.Random(0).sample(range(len(wrong)), min(len(wrong), MOST_WRONG_TURNS)))
    return [
        WrongTurn(
            frame=frame,
            mistakes=[_cut(mistake, "gold", "predicted") for mistake in found],
            turns=[
                _cut(turn, "utterance")
                for turn in dialogues[frame.dialogue_id].turns[: frame.turn + 1][-_MOST_TURNS:]
            ],
            rows=[
                _cut(row, "inputs", "targets", "prediction", most=_MOST_PROMPT_CHARACTERS)
                for row in _at_fault(by_frame[frame.dialogue_id, frame.turn, frame.service])
            ],
        )
        for frame, found in map(wrong.__getitem__, chosen)
    ]


def _at_fault(rows: Sequence[Row]) -> Sequence[Row]:
    """Of a frame's rows for each slot, keeps those whose output is not the target."""
    return [row for row in rows if row.prediction != row.targets][:_MOST_ROWS] or rows[:1]


def _cut(record: _R, *fields: str, most: int = _MOST_CHARACTERS) -> _R:
    """Takes the middle out of each long text, and says how much."""
    shorter = {
        name: f"{text[: most // 2]} [{len(text) - most:,} characters left out] {text[-most // 2 :]}"
        for name in fields
        if len(text := getattr(record, name) or "") > most
    }
    return msgspec.structs.replace(record, **shorter)
