"""SeqIO's postprocessor and metric function, which are our parsers and scorers."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from d3st_jax.prompts import get_format
from d3st_jax.prompts.rows import Row
from d3st_jax.scoring.predictions import whole_frames
from d3st_jax.scoring.score import score_rows
from d3st_jax.tasks import state


def postprocess(output: str, example: Mapping[str, Any], is_target: bool = False) -> dict[str, Any]:
    """Parses a model's output or a target. The result is plain data, for SeqIO's JSON logs."""
    row = msgspec.json.decode(example["row"], type=Row)
    parsed = msgspec.to_builtins(get_format(row.format).parse(output, row.legend))
    if is_target:
        return parsed
    predicted = msgspec.structs.replace(row, prediction=output)
    return parsed | {"row": msgspec.to_builtins(predicted), "split": example["split"].decode()}


def predicted_rows(predictions: Sequence[Mapping[str, Any]]) -> list[Row]:
    """Gives the rows in what `postprocess` made of a model's outputs."""
    return [msgspec.convert(prediction["row"], Row) for prediction in predictions]


def state_metrics(
    targets: Sequence[Any], predictions: Sequence[Mapping[str, Any]], *, task_name: str
) -> dict[str, float]:
    """Scores just the frames that were decoded, against the corpus, as `d3st score` does."""
    del targets  # They lack a value's other spellings, which the official scorers accept.
    corpus, split = state.current.corpus(task_name), predictions[0]["split"]
    rows = whole_frames(predicted_rows(predictions))
    return score_rows(corpus, split, rows, partial=True).summary()
