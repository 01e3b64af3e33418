"""What the Jacobian of a least-squares fit says about its unknowns. It has no fewer rows than columns."""

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.uncertainty.posterior import is_undetermined


def undetermined_directions(jacobian: Array, noise: float) -> Array:
    """An orthonormal basis of the changes that the data alone leave undetermined, for unknowns of size 1."""
    _, slopes, vectors = np.linalg.svd(jacobian, full_matrices=False)
    with np.errstate(divide="ignore", over="ignore"):
        return vectors[is_undetermined(noise / slopes, 1.0)].T


def settling_unknowns(directions: Array, preferences: Array) -> NDArray[np.intp]:
    """As few unknowns as possible that, once known, leave none of the `directions` open."""
    _, order = scipy.linalg.qr(directions.T * preferences, mode="r", pivoting=True)
    return np.sort(order[: directions.shape[1]])


def covariance_root(jacobian: Array, widths: Array) -> Array:
    """F, where F Fᵀ is the linearised posterior covariance, for a noise of 1 and a prior of these `widths`."""
    _, values, vectors = np.linalg.svd(jacobian * widths, full_matrices=False)
    return widths[:, None] * vectors.T / np.sqrt(1 + values**2)


def correlation_factor(residuals: list[Array]) -> float:
    """How many samples are worth one independent one, if each column of each array is an AR(1) series with gaps."""
    lagged = sum(np.nansum(rows[1:] * rows[:-1]) for rows in residuals)
    correlation = max(lagged / (sum(np.nansum(rows**2) for rows in residuals) or 1.0), 0.0)
    return float(min((1 + correlation) / max(1 - correlation, 1e-9), max(map(len, residuals))))
