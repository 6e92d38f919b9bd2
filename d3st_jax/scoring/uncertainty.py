"""Bootstrap intervals and a paired test. Both resample dialogues, whose turns share errors."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np

RESAMPLES = 2_000
PERMUTATIONS = 10_000
CONFIDENCE = 0.95

# Draws made at once, which bounds memory on a large split.
_CHUNK = 250


@dataclasses.dataclass(frozen=True)
class Figure:
    """A ratio of two sums over dialogues, such as a mean over frames, or F1.

    Attributes:
        parts: Each dialogue's share of the numerator and of the denominator, by its id.
    """

    parts: Mapping[str, tuple[float, float]]

    @classmethod
    def mean(cls, values: Iterable[tuple[str, float]]) -> Self:
        """Averages values, each given after its dialogue's id."""
        parts: dict[str, tuple[float, float]] = {}
        for dialogue_id, value in values:
            total, count = parts.get(dialogue_id, (0.0, 0.0))
            parts[dialogue_id] = (total + value, count + 1)
        return cls(parts)

    @property
    def value(self) -> float | None:
        """The ratio, or None if there was nothing to measure."""
        count = sum(part[1] for part in self.parts.values())
        return sum(part[0] for part in self.parts.values()) / count if count else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Difference:
    """How one figure differs between two systems.

    Attributes:
        difference: `first - second`.
        interval: The difference's paired bootstrap interval.
        p_value: The two-sided chance of so large a difference between interchangeable systems.
    """

    first: float
    second: float
    difference: float
    interval: tuple[float, float] | None
    p_value: float


def _table(figures: Sequence[Figure]) -> np.ndarray:
    """Lays figures out as [dialogues, figures, 2], in an order that no file's order affects."""
    ids = sorted({dialogue_id for figure in figures for dialogue_id in figure.parts})
    return np.array([[figure.parts.get(i, (0.0, 0.0)) for figure in figures] for i in ids])


def _ratio(sums: np.ndarray) -> np.ndarray:
    """[..., 2] -> [...], with NaN where a draw holds nothing to measure."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return sums[..., 0] / sums[..., 1]


def _resampled(table: np.ndarray, seed: int) -> np.ndarray:
    """Recomputes figures on dialogues drawn with replacement: -> [RESAMPLES, figures]."""
    rng = np.random.default_rng(seed)
    size = len(table)
    ratios = []
    for _ in range(RESAMPLES // _CHUNK):
        draws = rng.integers(size, size=(_CHUNK, size))
        weights = np.stack([np.bincount(draw, minlength=size) for draw in draws])
        ratios.append(_ratio(np.tensordot(weights, table, axes=1)))
    return np.concatenate(ratios)


def _central(samples: np.ndarray, figure: Figure) -> tuple[float, float] | None:
    # One dialogue resamples only to itself, which would read as certainty.
    if sum(count > 0 for _, count in figure.parts.values()) < 2:
        return None
    low, high = np.nanquantile(samples, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def bootstrap_intervals(
    figures: Mapping[str, Figure], seed: int = 0
) -> dict[str, tuple[float, float] | None]:
    """Gives each figure's percentile interval, or None if it rests on under two dialogues."""
    if not any(figure.parts for figure in figures.values()):
        return dict.fromkeys(figures)
    samples = _resampled(_table(list(figures.values())), seed)
    return {name: _central(samples[:, i], figures[name]) for i, name in enumerate(figures)}


def _swapped(first: np.ndarray, second: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yields differences after the systems trade random dialogues: -> [draws, figures]."""
    rng = np.random.default_rng(seed)
    first_sums, second_sums, gaps = first.sum(axis=0), second.sum(axis=0), second - first
    for _ in range(PERMUTATIONS // _CHUNK):
        moved = np.tensordot(rng.integers(2, size=(_CHUNK, len(first))), gaps, axes=1)
        yield _ratio(first_sums + moved) - _ratio(second_sums - moved)


def paired_test(
    first: Mapping[str, Figure], second: Mapping[str, Figure], seed: int = 0
) -> dict[str, Difference]:
    """Compares the figures that two systems both have, by approximate randomisation."""
    names = [n for n in first if n in second and None not in (first[n].value, second[n].value)]
    if not names:
        return {}
    size = len(names)
    table = _table([system[name] for system in (first, second) for name in names])
    values = _ratio(table.sum(axis=0))
    observed = values[:size] - values[size:]
    samples = _resampled(table, seed)
    # The margin keeps rounding from breaking exact ties.
    as_large = sum(
        np.sum(~(np.abs(swapped) < np.abs(observed) - 1e-12), axis=0)
        for swapped in _swapped(table[:, :size], table[:, size:], seed)
    )
    p_values = (np.asarray(as_large) + 1) / (PERMUTATIONS + 1)
    return {
        name: Difference(
            first=float(values[i]),
            second=float(values[size + i]),
            difference=float(observed[i]),
            interval=_central(samples[:, i] - samples[:, size + i], first[name]),
            p_value=float(p_values[i]),
        )
        for i, name in enumerate(names)
    }
