"""Scores predictions against a corpus. Validation, `d3st eval` and `d3st score` all come here."""

import logging
from collections.abc import Iterable, Sequence

import msgspec

from d3st_jax import __version__
from d3st_jax.dialogue.corpus import Corpus, split_name
from d3st_jax.dialogue.multiwoz_labels import slot_name
from d3st_jax.errors import InputError, check_choice
from d3st_jax.prompts.rows import Row
from d3st_jax.scoring.fuzzy import FUZZY_RULES
from d3st_jax.scoring.multiwoz import measure_multiwoz
from d3st_jax.scoring.predictions import Predictions, gold_frames, parse_rows
from d3st_jax.scoring.results import ORIGINAL, Coverage, FrameResult, Scores, VariantScores
from d3st_jax.scoring.sgd import SGD_X_VARIANTS, measure_sgd, measure_sgd_x

_log = logging.getLogger(__name__)


def score_rows(
    corpus: Corpus,
    split: str,
    rows: Iterable[Row],
    *,
    fuzzy: str = "levenshtein",
    across_turn: bool = False,
    partial: bool = False,
    b_and_b: bool = True,
) -> Scores:
    """Parses and scores a model's outputs.

    Args:
        corpus: The gold dialogues.
        split: The split that the rows are from.
        rows: Rows with predictions, under any of the corpus's schema variants.
        fuzzy: How values are matched: `levenshtein`, `difflib` or `none`.
        across_turn: Whether a turn's frames are judged together. MultiWOZ's always are.
        partial: Whether to score just the frames given. Otherwise a dialogue that lacks one is
            refused.
        b_and_b: Whether MultiWOZ's names follow the rules that its evaluator gained in 2023, by
            which `bed and breakfast` is `b and b`.
    """
    return score_predictions(
        corpus,
        split,
        parse_rows(rows),
        fuzzy=fuzzy,
        across_turn=across_turn,
        partial=partial,
        b_and_b=b_and_b,
    )


def score_predictions(
    corpus: Corpus,
    split: str,
    predictions: Sequence[Predictions],
    *,
    fuzzy: str = "levenshtein",
    across_turn: bool = False,
    partial: bool = False,
    b_and_b: bool = True,
) -> Scores:
    """Scores predicted states, given once for each schema variant. See `score_rows`."""
    check_choice("fuzzy rule", fuzzy, FUZZY_RULES)
    split = split_name(split)
    if not predictions or not all(each.frames for each in predictions):
        raise InputError("There are no predictions to score. Decode at least one dialogue.")
    variants = {}
    for each in sorted(predictions, key=lambda each: each.variant or ""):
        name = each.variant or ORIGINAL
        if name in variants:
            raise InputError(f"The {name} schema has two sets of predictions. Give it one.")
        variants[name] = _score_variant(corpus, split, each, fuzzy, across_turn, partial, b_and_b)
        if warning := variants[name].case_warning():
            _log.warning("%s", warning)
    if not variants.keys() >= set(SGD_X_VARIANTS):
        return Scores(variants=variants)
    frames = {name: variants[name].measured.frames for name in SGD_X_VARIANTS}
    return Scores(variants=variants, sgd_x=measure_sgd_x(frames, across_turn=across_turn))


def _score_variant(
    corpus: Corpus,
    split: str,
    predictions: Predictions,
    fuzzy: str,
    across_turn: bool,
    partial: bool,
    b_and_b: bool,
) -> VariantScores:
    if corpus.kind == "multiwoz":
        measured = measure_multiwoz(
            corpus, split, predictions, fuzzy=fuzzy, partial=partial, b_and_b=b_and_b
        )
    else:
        measured = measure_sgd(
            corpus, split, predictions, fuzzy=fuzzy, across_turn=across_turn, partial=partial
        )
    signature = {
        "corpus": corpus.kind,
        "version": corpus.version,
        "split": split,
        "variant": predictions.variant,
        **measured.rules,
        "partial": partial,
        "d3st_jax": __version__,
    }
    dialogues = corpus.split(split, predictions.variant).dialogues
    return VariantScores(
        measured=measured,
        signature=signature | {k: v for k, v in predictions.recipe.items() if k not in signature},
        coverage=Coverage(
            dialogues=len({frame.dialogue_id for frame in measured.frames}),
            split_dialogues=len(dialogues),
            frames=len(measured.frames),
            split_frames=sum(1 for dialogue in dialogues for _ in gold_frames(dialogue)),
        ),
        lost_to_case=_lost_to_case(measured.frames, corpus.kind),
    )


def _lost_to_case(frames: Sequence[FrameResult], kind: str) -> list[tuple[str, str]]:
    """Lists what was predicted and what gold has, where case alone made the prediction wrong."""
    if kind == "multiwoz":  # Its gold has no capitals, and this is far quicker than the search.
        text = msgspec.json.encode([f.predicted.slot_values for f in frames], enc_hook=str).decode()
        if text == text.lower():
            return []
    pairs = (pair for frame in frames for pair in _mismatches(frame, kind))
    return [(a, b) for a, b in pairs if a != b and a.lower() == b.lower()]


def _mismatches(frame: FrameResult, kind: str) -> list[tuple[str, str]]:
    """Pairs each wrong name or value with those of gold that it may have been meant for."""
    gold, predicted = frame.gold, frame.predicted
    pairs = []
    if frame.metrics.get("active_intent_accuracy") == 0:
        pairs.append((predicted.active_intent, gold.active_intent))
    if frame.metrics.get("requested_slots_f1", 1) < 1:
        pairs += [(a, b) for a in predicted.requested_slots for b in gold.requested_slots]
    for name, values in predicted.slot_values.items() if frame.wrong_slots else ():
        if not values or values == gold.slot_values.get(name):
            continue
        slot = slot_name(name) if kind == "multiwoz" else name
        if slot not in gold.slot_values:
            pairs += [(name, wrong) for wrong in frame.wrong_slots]
        elif slot in frame.wrong_slots:
            pairs += [(values[0], spelling) for spelling in gold.slot_values[slot]]
            # MultiWOZ's evaluator lowers a slot's name, but not its domain.
            pairs.append((name.partition("-")[0], slot.partition("-")[0]))
    return pairs
