"""A system's predicted states, whatever file they came from, and their pairing with gold."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from d3st_jax.dialogue.records import USER, Dialogue, Frame, Split, State, Turn
from d3st_jax.errors import InputError, check_version, suggest
from d3st_jax.prompts.format import Parsed, get_format
from d3st_jax.prompts.rows import ROW_VERSION, Row

# A dialogue's id, the user turn's position among all its turns, and the service.
FrameKey = tuple[str, int, str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predictions:
    """One system's predictions for a split, under one schema variant.

    Attributes:
        frames: The predicted frames, each with a state.
        faults: The kinds of fault in each model output that had any.
        recipe: Settings that bear on the score, for its signature.
        official: Whether slots are named, and `dontcare` is handled, as the official evaluator
            expects already. Otherwise they are as in the corpus's records.
        slots_only: Whether the system predicts no intents or requests.
        unpredicted: Which of `active_intent` and `requested_slots` it lacks, if not both.
        chosen: By dialogue and turn, the services that it took the turn to be about, if it chose.
    """

    frames: Mapping[FrameKey, Frame]
    variant: str | None = None
    faults: Mapping[FrameKey, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    recipe: Mapping[str, str] = dataclasses.field(default_factory=dict)
    official: bool = False
    slots_only: bool = False
    unpredicted: Collection[str] = ()
    chosen: Mapping[tuple[str, int], Collection[str]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        # A `State` checks no types, and a bare string would be scored by its first character.
        for key, frame in self.frames.items():
            state = frame.state or State()
            for values in (state.requested_slots, *state.slot_values.values()):
                if type(values) not in (tuple, list) or (values and not isinstance(values[0], str)):
                    raise InputError(
                        f"The state for {describe(key)} has {values!r} where a tuple of strings "
                        "belongs. Put it in one, or give plain values to score_states."
                    )

    def predicts(self, part: str) -> bool:
        """Says whether `active_intent` or `requested_slots` is to be scored."""
        return not self.slots_only and part not in self.unpredicted


def describe(key: FrameKey) -> str:
    """Names a frame in a message."""
    return f"dialogue {key[0]}, turn {key[1]}, service {key[2]}"


def parse_rows(rows: Iterable[Row]) -> list[Predictions]:
    """Parses each row's prediction, and groups the results by schema variant."""
    by_variant = collections.defaultdict(list)
    for row in rows:
        by_variant[row.variant].append(row)
    return [_parse_variant(variant, group) for variant, group in by_variant.items()]


def _parse_variant(variant: str | None, rows: Iterable[Row]) -> Predictions:
    by_frame: dict[FrameKey, list[Row]] = collections.defaultdict(list)
    settings: set[tuple[str, str]] = set()
    for row in rows:
        check_version(f"Row {row.id}", "row_version", row.row_version, ROW_VERSION)
        if row.prediction is None:
            raise InputError(f'Row {row.id} has no "prediction". Add the model\'s output to it.')
        by_frame[row.dialogue_id, row.turn, row.service].append(row)
        settings.update(row.recipe.items(), [("prompts", row.format)])
    # Rows made under different settings can be scored together, but the signature must show it.
    recipe: dict[str, str] = {}
    for name, value in sorted(settings):
        recipe[name] = f"{recipe[name]}, {value}" if name in recipe else value
    parsed = {key: _parse_frame(key, group) for key, group in by_frame.items()}
    formats = [get_format(value) for name, value in settings if name == "prompts"]
    return Predictions(
        frames={key: Frame(key[2], each.state) for key, each in parsed.items()},
        variant=variant,
        faults={key: each.faults for key, each in parsed.items() if each.faults},
        recipe=recipe,
        slots_only=any(prompt_format.slots_only for prompt_format in formats),
        chosen={
            key[:2]: row.chosen_services
            for key, (row, *_) in by_frame.items()
            if row.chosen_services is not None
        },
    )


def _parse_frame(key: FrameKey, rows: Sequence[Row]) -> Parsed:
    """Parses a frame's row, or gathers the answers in its rows for each slot."""
    first = rows[0]
    if len(rows) > first.rows_in_frame or len({row.id for row in rows}) < len(rows):
        widest = max((get_format(row.format) for row in rows), key=lambda f: f.examples_per_frame)
        remedy = (
            f"{widest.name} is for training only: decode with {widest.decoded_as}."
            if widest.examples_per_frame > 1
            else "Give each file once, and score one system at a time."
        )
        raise InputError(f"There are two predictions for {describe(key)}. {remedy}")
    if len(rows) < first.rows_in_frame:
        raise InputError(
            f"Only {len(rows)} of the {first.rows_in_frame} slots of {describe(key)} have a row. "
            "Decode every row of a frame."
        )
    parts = [get_format(row.format).parse(row.prediction or "", row.legend) for row in rows]
    if len(parts) == 1:
        return parts[0]
    slot_values = {slot: v for part in parts for slot, v in part.state.slot_values.items()}
    return Parsed(State(slot_values=slot_values), tuple(f for part in parts for f in part.faults))


def whole_frames(rows: Sequence[Row]) -> list[Row]:
    """Drops the rows of a frame that lacks some, as when a limit falls among its slots."""
    counts = collections.Counter((r.variant, r.dialogue_id, r.turn, r.service) for r in rows)
    return [
        r for r in rows if counts[r.variant, r.dialogue_id, r.turn, r.service] >= r.rows_in_frame
    ]


def gold_frames(dialogue: Dialogue) -> Iterator[tuple[FrameKey, Turn, Frame]]:
    """Yields the frames that are scored: those of user turns that have a state."""
    for position, turn in enumerate(dialogue.turns):
        if turn.speaker == USER:
            for frame in turn.frames:
                if frame.state is not None:
                    yield (dialogue.id, position, frame.service), turn, frame


def unknown_dialogue(dialogue_id: str, split: Split) -> str:
    """Words the mistake of predicting a dialogue that the split lacks."""
    nearest = suggest(dialogue_id, [dialogue.id for dialogue in split.dialogues])
    return (
        f"dialogue {dialogue_id!r} is not in the {split.name} split. "
        f"Check the split and the corpus's version. {nearest}"
    )


def pair_with_gold(
    split: Split, predictions: Predictions, required: Callable[[State], bool]
) -> list[tuple[FrameKey, Turn, Frame, Frame]]:
    """Gives each predicted frame's key, turn, gold frame and prediction, in the split's order.

    Args:
        split: The gold dialogues.
        predictions: Frames of some of them.
        required: Says from a gold state whether its frame must be predicted if its dialogue is.
    """
    predicted_ids = {key[0] for key in predictions.frames}
    dialogues = [dialogue for dialogue in split.dialogues if dialogue.id in predicted_ids]
    if strangers := predicted_ids - {dialogue.id for dialogue in dialogues}:
        raise InputError(f"The predicted {unknown_dialogue(min(strangers), split)}")
    pairs, missing = [], []
    for dialogue in dialogues:
        for key, turn, gold in gold_frames(dialogue):
            if (predicted := predictions.frames.get(key)) is not None:
                pairs.append((key, turn, gold, predicted))
            elif required(gold.state or State()):
                missing.append(key)
    where = f"the {split.name} split" + (f" under {split.variant}" if split.variant else "")
    if len(pairs) < len(predictions.frames):
        surplus = min(predictions.frames.keys() - {pair[0] for pair in pairs})
        raise InputError(
            f"There is a prediction for {describe(surplus)}, but {where} has no state there. "
            "Check the corpus, the split and the variant."
        )
    if missing:
        raise InputError(
            f"Predictions are missing for {len(missing)} of the frames in the predicted dialogues "
            f"of {where}, starting with {describe(missing[0])}. Predict every frame, even where "
            "its state is empty, or pass --partial (partial=True) to score only the frames given."
        )
    return pairs
