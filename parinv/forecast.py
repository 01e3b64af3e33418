"""Predictions at sensors, with the uncertainty of the forcing and of the field."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import pinvh

from parinv.chain import Array, Moments

NINETY_PERCENT = 1.6448536269514722
"""Standard deviations on either side of a Gaussian's mean."""


@dataclass(frozen=True)
class Forecast:
    ensemble: Moments
    """At the estimated field."""
    field_covariance: Array
    """Of the ensemble's mean, over the field's posterior."""
    noise: float

    def given(self, readings: Array) -> Moments:
        """The noise-free outputs under the forcing that gave these readings, which are NaN where there are none."""
        known, (mean, covariance) = ~np.isnan(readings), self.ensemble
        gain = covariance[:, known] @ pinvh(covariance[np.ix_(known, known)] + self.noise**2 * np.eye(known.sum()))

        def remainder(matrix: Array) -> Array:
            return matrix - gain @ matrix[known]

        # An error in the field moves the readings too, and the gain takes back that part of it.
        spread = remainder(covariance) + remainder(remainder(self.field_covariance).T)
        return Moments(mean + gain @ (readings - mean)[known], spread)


def gaussian_draws(covariance: Array, count: int, generator: np.random.Generator) -> Array:
    """With mean zero. The root is the symmetric one, so that rounding cannot change the draws."""
    variances, axes = np.linalg.eigh(covariance)
    return generator.standard_normal((count, len(covariance))) @ (axes * np.sqrt(variances.clip(0))) @ axes.T
