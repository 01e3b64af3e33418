"""What the Jacobian of a least-squares fit says about its unknowns."""

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from parinv.base.chain import Array

_NULL = 1e-12
"""Singular values below this share of the largest are rounding: that lies near 1e-16, and real ones above 1e-8."""
_SHORTEST_COLUMN = 1e-3
"""Scaling up a column that holds nothing but rounding would make it look determined."""


def undetermined_directions(jacobian: Array) -> Array:
    """An orthonormal basis, in the column-scaled unknowns, of the changes that leave the residuals as they are."""
    lengths = np.linalg.norm(jacobian, axis=0)
    scaled = jacobian / np.maximum(lengths, _SHORTEST_COLUMN * lengths.max() or 1.0)
    return scipy.linalg.null_space(scaled, rcond=_NULL)


def settling_unknowns(directions: Array, preferences: Array) -> NDArray[np.intp]:
    """As few unknowns as possible that, once known, leave none of the `directions` open."""
    _, order = scipy.linalg.qr(directions.T * preferences, mode="r", pivoting=True)
    return np.sort(order[: directions.shape[1]])


def covariance_root(jacobian: Array, widths: Array) -> Array:
    """F, where F Fᵀ is the linearised posterior covariance, for noise of unit variance and a prior of these `widths`.

    The Jacobian has at least as many rows as columns.
    """
    _, values, vectors = np.linalg.svd(jacobian * widths, full_matrices=False)
    return widths[:, None] * vectors.T / np.sqrt(1 + values**2)


def correlation_factor(residuals: list[Array]) -> float:
    """How many samples are worth one independent one, if each column of each array is an AR(1) series with gaps."""
    lagged = sum(np.nansum(rows[1:] * rows[:-1]) for rows in residuals)
    correlation = max(lagged / (sum(np.nansum(rows**2) for rows in residuals) or 1.0), 0.0)
    return float(min((1 + correlation) / max(1 - correlation, 1e-9), max(map(len, residuals))))
