"""A paired test between two systems that were scored on the same frames."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

from d3st_jax.errors import InputError
from d3st_jax.scoring import uncertainty
from d3st_jax.scoring.display import percent, span, table
from d3st_jax.scoring.results import Scores, VariantScores
from d3st_jax.scoring.uncertainty import Difference

# The entries of a signature that decide what its figures mean.
_SAME_RULES = ("corpus", "version", "split", "fuzzy", "across_turn", "b_and_b", "headline")


@dataclasses.dataclass(frozen=True)
class Comparison:
    """How each headline figure of a first system differs from a second's."""

    differences: Mapping[str, Difference]

    def to_json(self) -> dict[str, Any]:
        """Lays the comparison out for a JSON file."""
        return {
            "permutations": uncertainty.PERMUTATIONS,
            "differences": {name: dataclasses.asdict(d) for name, d in self.differences.items()},
        }

    def text(self) -> str:
        """Writes the comparison in percent, for a person to read."""
        rows = [
            (
                name,
                *map(percent, (d.first, d.second, d.difference)),
                span(d.interval),
                f"{d.p_value:.4f}",
            )
            for name, d in self.differences.items()
        ]
        return table(("figure", "%", "against", "difference", "95% interval", "p"), rows)


def compare(first: Scores, second: Scores) -> Comparison:
    """Tests each headline figure that two systems share for a difference beyond chance."""
    _check_paired(*(next(iter(scores.variants.values())) for scores in (first, second)))
    for name in first.variants:
        if name in second.variants:
            _check_paired(first.variants[name], second.variants[name])
    # The empty state's figure is the corpus's, not a system's.
    untested = {"empty_state_joint_goal_accuracy", *first.withheld(), *second.withheld()}
    figures = {name: figure for name, figure in first.figures().items() if name not in untested}
    return Comparison(uncertainty.paired_test(figures, second.figures()))


def pairing(scores: Scores) -> Hashable:
    """Gives what two systems must have in common to be compared: their rules and frames."""
    first = next(iter(scores.variants.values()))
    return tuple(first.signature.get(rule) for rule in _SAME_RULES), _frames(first)


def _frames(scores: VariantScores) -> frozenset[tuple[str, int, str]]:
    return frozenset((f.dialogue_id, f.turn, f.service) for f in scores.measured.frames)


def _check_paired(first: VariantScores, second: VariantScores) -> None:
    for rule in _SAME_RULES:
        if (one := first.signature.get(rule)) != (other := second.signature.get(rule)):
            raise InputError(
                f"The two systems were scored with different {rule} settings, {one} and {other}. "
                "Decode and score both in the same way."
            )
    ours, theirs = _frames(first), _frames(second)
    if unpaired := ours ^ theirs:
        dialogue_id, turn, _ = key = min(unpaired)
        raise InputError(
            f"A paired test needs the same frames from both systems, but only the "
            f"{'first' if key in ours else 'second'} has dialogue {dialogue_id}, turn {turn} "
            f"({len(unpaired):,} such in all). Decode the same dialogues with both."
        )
