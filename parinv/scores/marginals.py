"""The inverse of a covariance, for each set of outputs that some batch has."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from parinv.base.chain import Array
from parinv.base.errors import SolveError

_SMALLEST_PIVOT = 1e-14
"""An output is taken as fixed by the others if they leave less than this share of its variance."""
_MANY_SETS = 8


class Marginals:
    """Scattered gaps make hundreds of `sets` that each lack a few outputs A. If P inverts the whole covariance, the
    inverse for such a set is P − P[:, A] P[A, A]⁻¹ P[A, :], so only the small block is factored."""

    def __init__(self, covariance: Array, sets: Sequence[NDArray[np.intp]]) -> None:
        self._sets, size, whole = sets, len(covariance), None
        nearly_whole = [2 * len(columns) > size for columns in sets]
        if sum(nearly_whole) >= _MANY_SETS:
            with suppress(SolveError):  # the sets may be regular all the same
                whole = inverse(covariance)
        self._covariance, self._whole, self._derived = covariance, whole, nearly_whole
        self._direct = np.zeros_like(covariance)
        self._blocks, self._count = np.zeros_like(covariance) if whole else np.zeros(0), 0

    def weighted(self, number: int, residuals: Array, count: int = 0) -> tuple[Array, float]:
        """The residuals of a set times its inverse, with 0 at the other outputs, and its log-determinant.

        The inverse is added `count` times to the `total`.
        """
        columns, size = self._sets[number], len(self._covariance)
        padded = np.zeros((len(residuals), size))
        if not (self._whole and self._derived[number]):
            square = np.s_[:, :] if len(columns) == size else np.ix_(columns, columns)
            precision, log_determinant = inverse(self._covariance[square])
            padded[:, columns] = residuals @ precision
            self._direct[square] += count * precision
            return padded, log_determinant
        (precision, log_determinant), absent = self._whole, np.delete(np.arange(size), columns)
        padded[:, columns] = residuals
        weighted = padded @ precision
        self._count += count
        if not len(absent):
            return weighted, log_determinant
        square = np.ix_(absent, absent)
        block, log_block = inverse(precision[square])
        self._blocks[square] += count * block
        return weighted - weighted[:, absent] @ block @ precision[absent], log_determinant + log_block

    def total(self) -> Array:
        if not self._whole:
            return self._direct
        precision = self._whole[0]
        return self._direct + self._count * precision - precision @ self._blocks @ precision


def cholesky(covariance: Array) -> Array:
    """The lower factor."""
    factor, failed = lapack.dpotrf(covariance.T, lower=True)
    if failed or not (factor.diagonal() ** 2 > _SMALLEST_PIVOT * covariance.diagonal()).all():
        raise SolveError(
            f"the predicted covariance of the {len(covariance)} outputs is singular; "
            "state the sensor noise, use more scenarios than outputs, or choose another score"
        )
    return factor


def solved(covariance: Array, right: Array) -> Array:
    return lapack.dpotrs(cholesky(covariance), right, lower=True)[0]


def inverse(covariance: Array) -> tuple[Array, float]:
    """The inverse and the log-determinant."""
    factor = cholesky(covariance)
    log_determinant = float(np.log(factor.diagonal() ** 2).sum())
    lower, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
    inverted = lower + lower.T
    inverted.flat[:: len(inverted) + 1] /= 2
    return inverted, log_determinant
