"""The energy score, by tiles of a Gram matrix."""

from collections.abc import Sequence
from itertools import combinations_with_replacement, product

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from parinv.base.chain import Array
from parinv.base.parallel import summed
from parinv.scores.base import Evaluation, Score, patterns_of
from parinv.scores.pairs import sum_over_pairs

TILE = 512
_NEAR = 1e-5
"""Below this ratio of squared distance to squared length, a Gram matrix has lost too many digits."""


class Energy(Score):
    """E‖X − y‖ − ½ E‖X − X′‖. With one output it is the CRPS.

    The plain estimator averages the second term over all Ns² pairs; the `fair` one leaves out each member's pair with
    itself, and is unbiased.
    """

    def __init__(self, observed: ArrayLike, fair: bool = False) -> None:
        super().__init__(observed)
        self.fair = fair
        self._patterns = self.patterns()

    def evaluate(self, blocks: Sequence[Array], comm: MPI.Comm) -> Evaluation:
        count = self.count(blocks, comm, least=1 + self.fair)
        centre = self.total(blocks, comm) / count
        members = np.concatenate([np.empty((0, self.outputs)), *blocks])
        members -= centre
        value, gradient = 0.0, np.zeros_like(members)
        for pattern in self._patterns:
            columns = slice(None) if len(pattern.columns) == self.outputs else pattern.columns
            own = _Points(members[:, columns])
            pair_weight = -len(pattern.batches) / (self.batches * count * (count - self.fair))
            distances, slopes = sum_over_pairs(own.coordinates, comm, _within, _between)
            value += pair_weight * distances
            observed = _Points(pattern.batches - centre[columns])
            for rows, others in product(own.tiles(), observed.tiles()):
                value += _sum_over_tile(own, rows, observed, others, 1 / (self.batches * count), pull_others=False)
            slopes *= pair_weight  # in place, since each is as large as the ensemble
            slopes += own.gradient()
            gradient[:, columns] += slopes
        ends = np.cumsum([len(block) for block in blocks], dtype=int)
        return comm.allreduce(value), iter(np.split(gradient, ends)[:-1])

    def of_each(self, observed: Array, blocks: Sequence[Array], comm: MPI.Comm) -> Array:
        count = self.count(blocks, comm, least=1 + self.fair)
        centre = self.total(blocks, comm) / count
        members, values = np.concatenate([np.empty((0, self.outputs)), *blocks]) - centre, np.zeros(len(observed))
        for pattern in patterns_of(observed):
            own, batches = _Points(members[:, pattern.columns]), pattern.batches - centre[pattern.columns]
            values[pattern.rows] = -sum_over_pairs(own.coordinates, comm, _within, _between)[0] / (
                count * (count - self.fair)
            )
            for rows in own.tiles():
                values[pattern.rows] += cdist(batches, own.coordinates[rows]).sum(axis=1) / count
        return summed(comm, values)


class _Points:
    """Points, and the gradient of Σ w ‖xᵢ − xⱼ‖ in them, kept as xᵢ Σ w/d − Σ xⱼ w/d."""

    def __init__(self, coordinates: Array) -> None:
        self.coordinates = np.ascontiguousarray(coordinates)
        self.squares = np.einsum("ij,ij->i", coordinates, coordinates)
        self.stiffness = np.zeros(len(coordinates))
        self.pull = np.zeros(coordinates.shape)

    def tiles(self) -> list[slice]:
        count = len(self.coordinates)
        pieces = -(-count // TILE)
        return [slice(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]

    def gradient(self) -> Array:
        """Ends the accumulation."""
        for rows in self.tiles():
            self.pull[rows] = self.stiffness[rows, None] * self.coordinates[rows] - self.pull[rows]
        return self.pull


def _within(members: Array) -> tuple[float, Array]:
    tiles = (own := _Points(members)).tiles()
    pairs = combinations_with_replacement(tiles, 2)
    return sum(_sum_over_tile(own, rows, own, others, 1.0) for rows, others in pairs), own.gradient()


def _between(members: Array, guests: Array) -> tuple[float, Array, Array]:
    a, b = _Points(members), _Points(guests)
    value = sum(_sum_over_tile(a, rows, b, others, 1.0) for rows, others in product(a.tiles(), b.tiles()))
    return value, a.gradient(), b.gradient()


def _sum_over_tile(
    a: _Points, rows: slice, b: _Points, others: slice, weight: float, pull_others: bool = True
) -> float:
    """weight × the sum of the distances between two tiles, or within one, with its gradient accumulated."""
    x, y = a.coordinates[rows], b.coordinates[others]
    within_one = a is b and rows == others
    x_squares, y_squares = a.squares[rows, None], b.squares[others]
    squared = x @ y.T  # within one tile, this takes half the work
    squared *= -2
    squared += x_squares
    squared += y_squares
    near = None
    if squared.min() <= _NEAR * (x_squares.max() + y_squares.max()):
        near = squared <= _NEAR * (x_squares + y_squares)
        squared[near] = np.inf
    distances = np.sqrt(squared, out=squared)
    inverse = weight / distances
    if near is not None:
        distances[near] = 0.0
        if within_one:
            np.fill_diagonal(near, False)
        for i in np.flatnonzero(near.any(axis=1)):
            j = np.flatnonzero(near[i])
            differences = x[i] - y[j]
            distances[i, j] = exact = np.linalg.norm(differences, axis=1)
            directions = differences * (weight / np.where(exact > 0, exact, np.inf))[:, None]
            a.pull[rows][i] -= directions.sum(axis=0)
            if not within_one:
                b.pull[others][j] += directions
    a.stiffness[rows] += inverse @ np.ones(len(y))
    a.pull[rows] += inverse @ y
    if pull_others and not within_one:
        b.stiffness[others] += np.ones(len(x)) @ inverse
        b.pull[others] += inverse.T @ x
    return weight * float(distances.sum()) / (1 + within_one)
