"""Predictions at sensors, with the uncertainty of the forcing and of the field."""

from functools import lru_cache

import numpy as np

from parinv.base.chain import Array, Moments
from parinv.scores.base import patterns_of
from parinv.scores.marginals import inverse


class Forecast:
    """`ensemble` is at the estimated field, and `field_covariance` is that of its mean over the field's posterior.

    `noise` has a standard deviation for each sensor.
    """

    def __init__(self, ensemble: Moments, field_covariance: Array, noise: Array) -> None:
        self.ensemble, self.field_covariance, self.noise = ensemble, field_covariance, noise
        self._conditioning = lru_cache(maxsize=1)(self._condition_on)

    def given(self, readings: Array) -> Moments:
        """The noise-free outputs under the forcing that gave these readings, which are NaN where there are none."""
        known, mean = np.flatnonzero(~np.isnan(readings)), self.ensemble.mean
        gain, covariance = self._conditioning(tuple(known))
        return Moments(mean + gain @ (readings - mean)[known], covariance)

    def _condition_on(self, sensors: tuple[int, ...]) -> tuple[Array, Array]:
        known, covariance = list(sensors), self.ensemble.covariance
        total = covariance[np.ix_(known, known)] + np.diag(self.noise[known] ** 2)
        gain = covariance[:, known] @ np.linalg.pinv(total, rtol=len(total) * np.finfo(float).eps, hermitian=True)

        def remainder(matrix: Array) -> Array:
            return matrix - gain @ matrix[known]

        # An error in the field moves the readings too, and the gain takes back that part of it.
        return gain, remainder(covariance) + remainder(remainder(self.field_covariance).T)


def left_out(readings: Array, batch: Moments, absorbed: Array) -> tuple[Array, Array]:
    """What all other readings predict for each, with the unknowns fitted to those others: a mean and a deviation.

    `batch` holds the moments of a row of `readings` at the estimate, noise included. `absorbed` is the covariance that
    a fit to all the rows leaves their mean.
    """
    means, deviations = np.full((2, *readings.shape), np.nan)
    for pattern in patterns_of(readings):
        square, place = np.ix_(pattern.columns, pattern.columns), np.ix_(pattern.rows, pattern.columns)
        precision, _ = inverse(batch.covariance[square])
        weights = precision.diagonal() - np.sum(precision @ absorbed[square] * precision, axis=1)
        means[place] = pattern.batches - (pattern.batches - batch.mean[pattern.columns]) @ precision / weights
        deviations[place] = 1 / np.sqrt(weights)
    return means, deviations


def gaussian_draws(covariance: Array, count: int, generator: np.random.Generator) -> Array:
    """With mean zero. The root is the symmetric one, so that rounding cannot change the draws."""
    variances, axes = np.linalg.eigh(covariance)
    return generator.standard_normal((count, len(covariance))) @ (axes * np.sqrt(variances.clip(0))) @ axes.T
