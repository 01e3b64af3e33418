"""Predictions at sensors, with the uncertainty of the forcing and of the field."""

from functools import lru_cache

import numpy as np
from scipy.linalg import pinvh

from parinv.base.chain import Array, Moments


class Forecast:
    """`ensemble` is at the estimated field, and `field_covariance` is that of its mean over the field's posterior."""

    def __init__(self, ensemble: Moments, field_covariance: Array, noise: float) -> None:
        self.ensemble, self.field_covariance, self.noise = ensemble, field_covariance, noise
        self._conditioning = lru_cache(maxsize=1)(self._condition_on)
        self._precision = lru_cache(maxsize=1)(self._precision_of)

    def given(self, readings: Array) -> Moments:
        """The noise-free outputs under the forcing that gave these readings, which are NaN where there are none."""
        known, mean = np.flatnonzero(~np.isnan(readings)), self.ensemble.mean
        gain, covariance = self._conditioning(tuple(known))
        return Moments(mean + gain @ (readings - mean)[known], covariance)

    def surprises(self, readings: Array) -> Array:
        """How many standard deviations each reading lies from what the others lead one to expect; 0 for a blank."""
        known, surprises = np.flatnonzero(~np.isnan(readings)), np.zeros(len(readings))
        precision = self._precision(tuple(known))
        surprises[known] = precision @ (readings - self.ensemble.mean)[known] / np.sqrt(np.diag(precision))
        return np.abs(surprises)

    def _precision_of(self, sensors: tuple[int, ...]) -> Array:
        covariance = (self.ensemble.covariance + self.field_covariance)[np.ix_(sensors, sensors)]
        return pinvh(covariance + self.noise**2 * np.eye(len(sensors)))

    def _condition_on(self, sensors: tuple[int, ...]) -> tuple[Array, Array]:
        known, covariance = list(sensors), self.ensemble.covariance
        gain = covariance[:, known] @ pinvh(covariance[np.ix_(known, known)] + self.noise**2 * np.eye(len(known)))

        def remainder(matrix: Array) -> Array:
            return matrix - gain @ matrix[known]

        # An error in the field moves the readings too, and the gain takes back that part of it.
        return gain, remainder(covariance) + remainder(remainder(self.field_covariance).T)


def gaussian_draws(covariance: Array, count: int, generator: np.random.Generator) -> Array:
    """With mean zero. The root is the symmetric one, so that rounding cannot change the draws."""
    variances, axes = np.linalg.eigh(covariance)
    return generator.standard_normal((count, len(covariance))) @ (axes * np.sqrt(variances.clip(0))) @ axes.T
