"""The metrics of the official SGD evaluator (Rastogi et al., 2020), and of SGD-X."""

import collections
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from statistics import fmean

from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.dialogue.records import Frame, Service, Slot, Span, State
from d3st_jax.errors import InputError
from d3st_jax.scoring.fuzzy import token_sort_score
from d3st_jax.scoring.predictions import Predictions, pair_with_gold
from d3st_jax.scoring.results import SERVICE_GROUPS, FrameResult, Measurements
from d3st_jax.scoring.uncertainty import Figure

SGD_X_VARIANTS = ("v1", "v2", "v3", "v4", "v5")

_JOINT = "joint_goal_accuracy"
_OTHER_HEADLINES = ("average_goal_accuracy", "active_intent_accuracy", "requested_slots_f1")


def _slot_score(slot: Slot, gold: State, predicted: State, fuzzy: str) -> float:
    spellings, values = gold.slot_values.get(slot.name), predicted.slot_values.get(slot.name)
    if not spellings or not values:
        return float(not spellings and not values)
    if slot.is_categorical:
        return float(values[0] == spellings[0])
    if values[0] in spellings:
        return 1.0
    if fuzzy == "none":
        return 0.0
    return max(token_sort_score(spelling, values[0], fuzzy) for spelling in spellings) / 100


def _goal_metrics(
    slots: Sequence[Slot], scores: Mapping[str, float], gold: State
) -> dict[str, float]:
    """A metric with no slot to judge is undefined, and left out."""
    metrics = {}
    for kind, names in (
        ("goal", [slot.name for slot in slots]),
        ("cat", [slot.name for slot in slots if slot.is_categorical]),
        ("noncat", [slot.name for slot in slots if not slot.is_categorical]),
    ):
        if names:
            metrics[f"joint_{kind}_accuracy"] = math.prod([scores[name] for name in names])
        if filled := [scores[name] for name in names if gold.slot_values.get(name)]:
            metrics[f"average_{kind}_accuracy"] = sum(filled) / len(filled)
    return metrics


def _overlap(
    name: str, gold: Collection[Hashable], predicted: Collection[Hashable]
) -> dict[str, float]:
    """Two empty sides score 1: the official code counts them, though its docs say it does not."""
    shared = len(gold)
    if gold != predicted:
        shared = (collections.Counter(gold) & collections.Counter(predicted)).total()
    precision = shared / len(predicted) if predicted else 1.0
    recall = shared / len(gold) if gold else 1.0
    f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return {f"{name}_precision": precision, f"{name}_recall": recall, f"{name}_f1": f1}


def _intent_and_requests(gold: State, predicted: State, system: Predictions) -> dict[str, float]:
    metrics = {}
    if system.predicts("active_intent"):
        metrics["active_intent_accuracy"] = float(gold.active_intent == predicted.active_intent)
    if system.predicts("requested_slots"):
        metrics |= _overlap("requested_slots", gold.requested_slots, predicted.requested_slots)
    return metrics


def _tagging(service: Service, utterance: str, gold: Frame, predicted: Frame) -> dict[str, float]:
    if predicted.spans is None or gold.spans is None:
        return {}
    free_text = {slot.name for slot in service.slots if not slot.is_categorical}

    def tagged(spans: Iterable[Span]) -> list[tuple[str, str]]:
        return [
            (s.slot, utterance[s.start : s.exclusive_end]) for s in spans if s.slot in free_text
        ]

    return _overlap("slot_tagging", tagged(gold.spans), tagged(predicted.spans))


def _is_exact(scores: Mapping[str, float], gold: State, predicted: State) -> bool:
    """Takes no part marks and no invented slots. Case is forgiven: prompts are in lower case."""
    return all(score == 1 for score in scores.values()) and all(
        values[0].lower().split() in [v.lower().split() for v in gold.slot_values.get(name, ())]
        for name, values in predicted.slot_values.items()
        if values
    )


def _in_group(frames: Iterable[FrameResult], group: str) -> list[FrameResult]:
    seen = group == "#SEEN_SERVICES"
    return [frame for frame in frames if group == "#ALL_SERVICES" or frame.seen is seen]


def _units(
    frames: Iterable[FrameResult], score: Callable[[FrameResult], float | None], across_turn: bool
) -> dict[tuple[str, int, str], float]:
    """Gives each frame's score or, across turns, the product of each turn's frames."""
    units: dict[tuple[str, int, str], float] = {}
    for frame in frames:
        if (value := score(frame)) is not None:
            key = (frame.dialogue_id, frame.turn, "" if across_turn else frame.service)
            units[key] = units.get(key, 1.0) * value
    return units


def _figure(
    frames: Iterable[FrameResult], score: Callable[[FrameResult], float | None], across_turn: bool
) -> Figure:
    return Figure.mean((key[0], value) for key, value in _units(frames, score, across_turn).items())


def _metric(name: str) -> Callable[[FrameResult], float | None]:
    return lambda frame: frame.metrics.get(name)


def _means(frames: Sequence[FrameResult], across_turn: bool) -> dict[str, float]:
    means = {}
    for name in sorted({name for frame in frames for name in frame.metrics}):
        if across_turn and name.startswith("joint_"):
            means[name] = fmean(_units(frames, _metric(name), across_turn).values())
        else:
            means[name] = fmean([f.metrics[name] for f in frames if name in f.metrics])
    return means


def _strict_means(frames: Sequence[FrameResult], across_turn: bool) -> dict[str, float]:
    means = {_JOINT: fmean(_units(frames, lambda frame: frame.strict, across_turn).values())}
    asking = [f for f in frames if f.gold.requested_slots or f.predicted.requested_slots]
    if asking and "requested_slots_f1" in asking[0].metrics:
        means["requested_slots_f1"] = fmean([f.metrics["requested_slots_f1"] for f in asking])
    return means


def _is_empty(frame: FrameResult) -> bool:
    return not any(frame.gold.slot_values.values())


def _headline(frames: Sequence[FrameResult], across_turn: bool) -> dict[str, Figure]:
    figures = {
        _JOINT + ending: _figure(_in_group(frames, group), _metric(_JOINT), across_turn)
        for group, ending in SERVICE_GROUPS.items()
    }
    figures[f"strict_{_JOINT}"] = _figure(frames, lambda frame: frame.strict, across_turn)
    figures[f"empty_state_{_JOINT}"] = _figure(frames, _is_empty, across_turn)
    return figures | {name: _figure(frames, _metric(name), False) for name in _OTHER_HEADLINES}


def _groups(
    frames: Sequence[FrameResult], names: Mapping[str, str]
) -> dict[str, list[FrameResult]]:
    """Files frames under the official keys. `names` gives each service's name in the variant."""
    groups = {group: _in_group(frames, group) for group in SERVICE_GROUPS}
    for frame in frames:
        name = names[frame.service]
        for key in {name, name.split("_")[0]}:
            groups.setdefault(key, []).append(frame)
    return {key: groups[key] for key in sorted(groups) if groups[key]}


def measure_sgd(
    corpus: Corpus,
    split: str,
    predictions: Predictions,
    *,
    fuzzy: str,
    across_turn: bool,
    partial: bool,
) -> Measurements:
    """Scores predictions for a corpus in SGD's layout."""
    gold_split = corpus.split(split, predictions.variant)
    originals = dict(zip(gold_split.services, corpus.services(split), strict=True))
    trained = corpus.services("train") if (corpus.path / "train/schema.json").exists() else None
    frames = []
    outside: collections.Counter[str] = collections.Counter()
    right_services = {}
    for key, turn, gold_frame, frame in pair_with_gold(
        gold_split, predictions, lambda _: not partial
    ):
        service, original = gold_split.services[key[2]], originals[key[2]]
        gold, predicted = gold_frame.state or State(), frame.state or State()
        scores = {slot.name: _slot_score(slot, gold, predicted, fuzzy) for slot in service.slots}
        outside.update(f"{service.name}.{s}" for s in predicted.slot_values if s not in scores)
        metrics = {
            **_intent_and_requests(gold, predicted, predictions),
            **_tagging(service, turn.utterance, gold_frame, frame),
            **_goal_metrics(service.slots, scores, gold),
        }
        if (chosen := predictions.chosen.get(key[:2])) is not None:
            right_services[key[:2]] = set(chosen) == {each.service for each in turn.frames}
        frames.append(
            FrameResult(
                dialogue_id=key[0],
                turn=key[1],
                service=original,
                seen=None if trained is None else original in trained,
                gold=gold,
                predicted=predicted,
                metrics=metrics,
                strict=_is_exact(scores, gold, predicted),
                wrong_slots={name: score for name, score in scores.items() if score < 1},
                faults=predictions.faults.get(key, ()),
            )
        )
    groups = _groups(frames, {original: name for name, original in originals.items()})
    service_accuracy = Figure.mean((key[0], right) for key, right in right_services.items())
    return Measurements(
        metrics={key: _means(group, across_turn) for key, group in groups.items()},
        strict={key: _strict_means(group, across_turn) for key, group in groups.items()},
        figures=_headline(frames, across_turn) | {"service_accuracy": service_accuracy},
        rules={"fuzzy": fuzzy, "across_turn": across_turn, "alternatives": "best"},
        frames=frames,
        slots_outside_schema=outside,
    )


def _variation(values: Sequence[float]) -> float:
    """The coefficient of variation, with the sample standard deviation."""
    mean = fmean(values)
    if min(values) == max(values):  # Rounding in the mean would leave a trace above 0.
        return 0.0
    return math.sqrt(sum((value - mean) ** 2 for value in values) / (len(values) - 1)) / mean


def measure_sgd_x(
    variants: Mapping[str, Sequence[FrameResult]], *, across_turn: bool = False
) -> dict[str, dict[str, Figure]]:
    """Gives JGA over the variants and schema sensitivity (Lee et al., 2022), by group of services.

    As in the report, a frame that scores 0 under every variant is left out of the sensitivity.
    So it is 0 for a model that predicts nothing, and two more figures guard it: the JGA under each
    frame's worst variant, and its support, the JGA of frames with a gold value under their best.
    """
    keys = {name: {(f.dialogue_id, f.turn, f.service) for f in v} for name, v in variants.items()}
    everywhere = set().union(*keys.values())
    for name, present in keys.items():
        if absent := everywhere - present:
            dialogue_id, turn, _ = min(absent)
            raise InputError(
                f"Variant {name} has no prediction for dialogue {dialogue_id}, turn {turn}, though "
                "another variant has. SGD-X compares the same frames: decode the same dialogues "
                "under each variant, or score each variant by itself."
            )
    results = {}
    for group in SERVICE_GROUPS:
        frames = [_in_group(v, group) for v in variants.values()]
        units = [_units(v, _metric(_JOINT), across_turn) for v in frames]
        is_empty = _units(frames[0], _is_empty, across_turn)
        if rows := [(key, [unit[key] for unit in units]) for key in units[0]]:
            results[group] = {
                _JOINT: Figure.mean((k[0], fmean(v)) for k, v in rows),
                "schema_sensitivity": Figure.mean((k[0], _variation(v)) for k, v in rows if any(v)),
                f"worst_{_JOINT}": Figure.mean((k[0], min(v)) for k, v in rows),
                "sensitivity_support": Figure.mean(
                    (k[0], max(v)) for k, v in rows if not is_empty[k]
                ),
            }
    return results
