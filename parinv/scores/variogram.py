"""The variogram score, which compares the differences between outputs."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import comb
from typing import NamedTuple

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import summed
from parinv.scores.base import Evaluation, Score
from parinv.scores.unit_variogram import squared_gaps

MAX_OUTPUTS = 10_000
_ROWS = 256
_ROUNDING = 0.1
"""Of the observations' mean deviation within a batch."""


class _ObservedPairs(NamedTuple):
    target: Array
    weights: Array
    irreducible: float
    """The part of the score that is the batches' scatter about the target."""


class Variogram(Score):
    """Σᵢⱼ wᵢⱼ (|yᵢ − yⱼ|ᵖ − E|Xᵢ − Xⱼ|ᵖ)², over ordered pairs of outputs. It is blind to a shift of them all.

    `weights` is M × M, and 1 by default. The `fair` estimator removes the variance of the ensemble's mean.
    With a `rounding`, |d| is √(d² + rounding²) throughout, under which the score is still proper.
    """

    def __init__(
        self,
        observed: ArrayLike,
        p: float = 2,
        weights: ArrayLike | None = None,
        fair: bool = False,
        rounding: float = 0.0,
    ) -> None:
        super().__init__(observed)
        if not p > 0:
            raise InputError(f"the variogram's order p must be positive, not {p}")
        if self.outputs > MAX_OUTPUTS:
            raise InputError(f"{self.outputs:,} outputs are past the variogram score's limit of {MAX_OUTPUTS:,}")
        self.p, self.fair, self.rounding = p, fair, rounding
        self._pair_weights = 1.0 if weights is None else _symmetric(weights, self.outputs)
        self._is_plain = p == 2 and weights is None and not fair and not np.isnan(self.observed).any()

    def smoothed(self) -> "Variogram":
        """Up to order 1, |d|ᵖ has a cusp wherever two outputs of a member cross, and a line search sticks in them."""
        if self.p > 1:
            return self
        rows = np.ma.masked_invalid(self.observed)
        typical = float(np.abs(rows - np.ma.median(rows, axis=1, keepdims=True)).mean())
        weights = None if np.isscalar(self._pair_weights) else self._pair_weights
        return Variogram(self.observed, self.p, weights, self.fair, _ROUNDING * typical)

    @cached_property
    def _pairs(self) -> _ObservedPairs:
        """The batches enter only through the mean and the variance of each pair's difference."""
        present = (~np.isnan(self.observed)).astype(float)
        counts = present.T @ present
        target, squares = (self._observed_sums(power) / np.maximum(counts, 1) for power in (self.p, 2 * self.p))
        weights = self._pair_weights * counts / self.batches
        np.fill_diagonal(weights, 0.0)
        return _ObservedPairs(target, weights, float(np.vdot(weights, np.where(counts > 1, squares - target**2, 0.0))))

    def evaluate(self, blocks: Sequence[Array], comm: MPI.Comm) -> Evaluation:
        count = self.count(blocks, comm, least=1 + self.fair)
        if self._is_plain and count + self.batches < self.outputs:
            value, slopes = squared_gaps(self.observed, blocks, count, comm)
            return value + (self._pairs.irreducible if self.batches > 1 else 0.0), slopes
        return self._evaluate_by_pairs(blocks, count, comm)

    def _evaluate_by_pairs(self, blocks: Sequence[Array], count: int, comm: MPI.Comm) -> Evaluation:
        mean = self._ensemble_sums(blocks, self.p, comm)
        mean /= count
        gap = mean - self._pairs.target
        slope = self._pairs.weights * gap
        value = float(np.vdot(slope, gap)) + self._pairs.irreducible
        slope *= 2 / count
        slopes = {self.p: slope}
        if self.fair:
            weights = self._pairs.weights / (count * (count - 1))
            value -= float(np.vdot(weights, self._ensemble_sums(blocks, 2 * self.p, comm) - count * mean**2))
            slopes = {self.p: slope + 2 * weights * mean, 2 * self.p: -weights}

        def gradients() -> Iterator[Array]:
            for block in blocks:
                first, *rest = (_pull_back_sums(block, power, self.rounding, slope) for power, slope in slopes.items())
                yield sum(rest, first)

        return value, gradients()

    def of_each(self, observed: Array, blocks: Sequence[Array], comm: MPI.Comm) -> Array:
        count = self.count(blocks, comm, least=1 + self.fair)
        mean = self._ensemble_sums(blocks, self.p, comm) / count
        weights, excess = np.broadcast_to(self._pair_weights, mean.shape), np.zeros_like(mean)
        if self.fair:
            excess = (self._ensemble_sums(blocks, 2 * self.p, comm) - count * mean**2) / (count * (count - 1))
        values = np.zeros(len(observed))
        for batches, column, differences in _differences(observed):
            pairs = np.s_[column, column + 1 :]
            terms = (_powers(differences, self.p, self.rounding) - mean[pairs][:, None]) ** 2 - excess[pairs][:, None]
            values[batches] += 2 * weights[pairs] @ np.where(np.isnan(terms), 0.0, terms)
        return values

    def _ensemble_sums(self, blocks: Sequence[Array], power: float, comm: MPI.Comm) -> Array:
        sums = _power_sums(blocks[0] if blocks else np.empty((0, self.outputs)), power, self.rounding)
        for block in blocks[1:]:
            sums += _power_sums(block, power, self.rounding)
        return summed(comm, sums)

    def _observed_sums(self, power: float) -> Array:
        sums = np.zeros((self.outputs, self.outputs))
        for pattern in self.patterns():
            sums[np.ix_(pattern.columns, pattern.columns)] += _power_sums(pattern.batches, power, self.rounding)
        return sums


def distance_weights(positions: ArrayLike) -> Array:
    """Weights 1 / (1 + distance / typical spacing), which favour near pairs in any unit of length."""
    points = np.asarray(positions, dtype=float).reshape(np.shape(positions)[0], -1)
    distances = cdist(points, points)
    spacing = np.median(np.where(distances > 0, distances, np.inf).min(axis=1))
    return 1 / (1 + distances / spacing)


def _symmetric(weights: ArrayLike, outputs: int) -> Array:
    matrix = np.asarray(weights, dtype=float)
    if matrix.shape != (outputs, outputs) or not (np.isfinite(matrix) & (matrix >= 0)).all():
        raise InputError(f"the variogram's weights must be {outputs} × {outputs} numbers, none of them negative")
    return (matrix + matrix.T) / 2


def _powers(differences: Array, power: float, rounding: float) -> Array:
    if rounding:
        return (differences**2 + rounding**2) ** (power / 2)
    return np.abs(differences) ** power


def _power_sums(rows: Array, power: float, rounding: float) -> Array:
    """Σₖ |xₖᵢ − xₖⱼ|^power for each pair of columns. Even powers expand into matrix products."""
    if power in (2, 4) and not rounding:
        x = _levelled(rows)
        if power == 2:
            sums = x.T @ x
            own = sums.diagonal().copy()
            sums *= -2
        else:
            square = x * x
            odd = (square * x).T @ x
            own = odd.diagonal()
            sums = 6 * (square.T @ square) - 4 * (odd + odd.T)
        sums += own
        sums += own[:, None]
        return sums
    sums = np.zeros((rows.shape[1],) * 2)
    for _, column, differences in _differences(rows):
        sums[column, column + 1 :] += _powers(differences, power, rounding).sum(axis=1)
    return sums + sums.T


def _pull_back_sums(rows: Array, power: float, rounding: float, slope: Array) -> Array:
    """The gradient in `rows` of Σᵢⱼ slopeᵢⱼ × the power sums, for a symmetric `slope`."""
    if power in (2, 4) and not rounding:
        # Horner's rule for Σⱼ slopeᵢⱼ (xᵢ − xⱼ)^(power − 1)
        x, degree = _levelled(rows), int(power) - 1
        gradient = x * slope.sum(axis=0)
        for order in range(1, degree + 1):
            term = (x if order == 1 else x**order) @ slope
            term *= (-1) ** order * comb(degree, order)
            gradient += term
            gradient *= x if order < degree else 2 * power
        return gradient
    gradient = np.zeros(rows.shape[::-1])
    for members, column, differences in _differences(rows):
        if rounding:
            terms = differences * _powers(differences, power - 2, rounding)
        else:
            terms = np.divide(np.abs(differences) ** power, differences, out=differences, where=differences != 0)
        terms *= 2 * power * slope[column, column + 1 :, None]
        gradient[column + 1 :, members] += terms
        gradient[column, members] -= terms.sum(axis=0)
    return gradient.T


def _levelled(rows: Array) -> Array:
    """Each row less its mean: the differences stay, and an expansion of their powers cancels less."""
    return rows - rows.mean(axis=1, keepdims=True)


def _differences(rows: Array) -> Iterator[tuple[slice, int, Array]]:
    """For a few members at a time and each column, the later columns less that one, as (columns, members)."""
    for start in range(0, len(rows), _ROWS):
        members = slice(start, start + _ROWS)
        columns = np.ascontiguousarray(rows[members].T)
        for column in range(len(columns) - 1):
            yield members, column, columns[column + 1 :] - columns[column]
