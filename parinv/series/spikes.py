"""Single readings that their neighbours in time contradict, and that the model does not explain.

Each residual is set against the line through its two neighbours. A wrong model leaves smooth residuals, and a real
transient moves the neighbours too, so neither looks like a spike.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.stats import norm

from parinv.base.chain import Array
from parinv.scores.base import patterns_of
from parinv.uncertainty.screening import limit_among

_FEWEST, _AROUND, _NEAR = 6, 21, 2
"""The readings that a series needs; those that tell its local roughness; and those on each side that must agree."""
_MARGIN = 2.0
"""A spike is so many times as sharp as any in the model's own paths."""


class Spike(NamedTuple):
    batch: int
    sample: int
    expected: float


def spikes(times: Array, observed: Array, paths: Array, least: float, among: int) -> list[Spike]:
    """Of one quantity: (batch, sample) with gaps, beside (member, sample) with no noise.

    The noise is at `least` that, and the readings are screened `among` so many in all.
    """
    found = []
    for pattern in (each for each in patterns_of(observed) if len(each.columns) >= _FEWEST):
        at, members = times[pattern.columns], paths[:, pattern.columns]
        mean, limit = members.mean(axis=0), limit_among(among, pattern.batches.size - 1)
        misses, deviations = _misses(at, residuals := pattern.batches - mean)
        sizes = np.abs(misses) / deviations
        usual = np.maximum(np.median(sizes), ndimage.median_filter(sizes, (1, _AROUND), mode="mirror"))
        natural = np.maximum(np.abs(_misses(at, mean)[0]), _sharpest(at, members - mean) * deviations)
        suspect = (sizes > limit * np.maximum(usual / norm.isf(0.25), least)) & (np.abs(misses) > _MARGIN * natural)
        for row, column in np.argwhere(suspect):
            if sizes[row, column] > limit * _roughness_without(at, residuals[row], column):
                expected = mean[column] + _from_neighbours(at, residuals[row])[0][column]
                found.append(Spike(int(pattern.rows[row]), int(pattern.columns[column]), float(expected)))
    return found


def _from_neighbours(times: Array, values: Array) -> tuple[Array, Array]:
    """The line through the two nearest, and the deviation of a reading from it where all have a noise of 1."""
    left, right = np.arange(len(times)) - 1, np.arange(len(times)) + 1
    left[0], right[-1] = 2, len(times) - 3
    spans = times[right] - times[left]
    weights = np.divide(times - times[left], spans, out=np.full(len(times), 0.5), where=spans != 0)
    line = (1 - weights) * values[..., left] + weights * values[..., right]
    return line, np.sqrt(1 + weights**2 + (1 - weights) ** 2)


def _misses(times: Array, values: Array) -> tuple[Array, Array]:
    line, deviations = _from_neighbours(times, values)
    return values - line, deviations


def _sharpest(times: Array, paths: Array) -> float:
    """Anywhere, since a random model's spikes come at random times."""
    misses, deviations = _misses(times, paths)
    return float(np.abs(misses / deviations).max())


def _roughness_without(times: Array, values: Array, column: int) -> float:
    others = np.arange(max(column - 2 * _NEAR, 0), min(column + 2 * _NEAR + 1, len(times)))
    others = others[others != column]
    misses, deviations = _misses(times[others], values[others])
    return float(np.sqrt(np.mean((misses / deviations)[np.abs(others - column) <= _NEAR] ** 2)))
