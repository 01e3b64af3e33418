"""The paper's scores for loggers: an ensemble of each band's Fourier coefficients, against those of the records.

Both are scaled by the spectra of a first fit, since the wells' differences are tiny beside what they share.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.randomness import Stream
from parinv.scores.rule import Rule, build_score

_MOST_BATCHES, _DIRECTIONS, _STEP = 1000, 8, 1e-2


class EnsembleRule:
    """It gives a value, and its slope in each band's matrix. Its `weight` matches its curvature to its noise."""

    def __init__(
        self,
        rule: Rule,
        matrices: Any,
        coefficients: Sequence[Any],
        counts: Array,
        points: Array,
        size: int,
        stream: Stream,
    ) -> None:
        wells = len(points)
        self._rule, self._points, self._counts = rule, np.tile(points, (2, 1)), counts
        self._whitening = np.linalg.inv(np.linalg.cholesky(matrices))
        self.precisions = np.linalg.inv(matrices)
        self._draws = [
            _balanced(each) for each in stream.normal(range(len(counts)), max(size // 2, 4 * wells), 2 * wells)
        ]
        self._scores = [
            self._score(_as_real(np.sqrt(2 * len(own)) * own @ root.T))
            for own, root in zip(coefficients, self._whitening, strict=True)
        ]
        best, self.efficiency = self._matched(stream.child("weighing"))
        self.weight = rule.weight or best

    def __call__(self, matrices: Any) -> tuple[float, Any]:
        whitened = self._whitening @ matrices @ _adjoint(self._whitening)
        values, slopes = zip(*map(_of_matrix, self._scores, self._draws, whitened), strict=True)
        weights = self.weight * self._counts
        return float(weights @ values), weights[:, None, None] * _adjoint(self._whitening) @ slopes @ self._whitening

    def _score(self, batches: Array) -> Any:
        return build_score(self._rule, batches, 0.0, self._points).smoothed()

    def _matched(self, stream: Stream) -> tuple[float, float]:
        """The weight, and the share of the Fisher information that it then has, over random changes of a matrix."""
        draws, wells = self._draws[-1], len(self._points) // 2
        made, unit = stream.normal(range(_MOST_BATCHES // 5), 2 * wells), np.eye(wells, dtype=complex)
        slopes = np.array([_of_matrix(self._score(each), draws, unit)[1] for each in made])
        changes = stream.child("changes").normal(range(_DIRECTIONS), wells, 2 * wells).view(complex)
        changes = (changes + _adjoint(changes)) / np.linalg.norm(
            changes + _adjoint(changes), axis=(1, 2), keepdims=True
        )
        expected = self._score(_balanced(made) if len(made) > 2 * wells else made)
        moved = [
            _of_matrix(expected, draws, unit + _STEP * each)[1] - _of_matrix(expected, draws, unit)[1]
            for each in changes
        ]
        curvature = np.einsum("nij,nji->", moved, changes).real / (_STEP * _DIRECTIONS)
        weight = curvature / np.einsum("mij,nji->mn", slopes, changes).real.var(axis=0).mean()
        return float(weight), min(float(weight * curvature), 1.0)


def _of_matrix(score: Any, draws: Array, matrix: Any) -> tuple[float, Any]:
    """Members are the draws times the matrix's Hermitian root."""
    sizes, axes = np.linalg.eigh(matrix)
    if sizes[0] <= 0:
        raise SolveError("the wells' cross-spectra are singular; give observations.noise")
    roots, white = np.sqrt(sizes), _as_complex(draws)
    value, gradient = score(_as_real(white @ ((axes * roots) @ _adjoint(axes)).T))
    of_root = _adjoint(axes) @ (white.T @ _as_complex(gradient).conj()) @ axes
    return value, axes @ ((of_root + _adjoint(of_root)) / (2 * (roots[:, None] + roots))) @ _adjoint(axes)


def _balanced(draws: Array) -> Array:
    """With their opposites, and moved until their covariance is the identity."""
    left, _, right = np.linalg.svd(draws, full_matrices=False)
    return np.sqrt(len(draws)) * np.vstack([left @ right, -left @ right])


def _as_real(rows: Any) -> Array:
    return np.hstack([rows.real, rows.imag])


def _as_complex(rows: Array) -> Any:
    real, imaginary = np.hsplit(rows, 2)
    return real + 1j * imaginary


def _adjoint(matrices: Any) -> Any:
    return matrices.conj().swapaxes(-1, -2)
