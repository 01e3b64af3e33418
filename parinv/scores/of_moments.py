"""Variants of the default score for a posterior. Each takes moments, and gives its value and their cotangents."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from parinv.base.chain import Array, Moments
from parinv.scores.dawid_sebastiani import DawidSebastiani
from parinv.scores.marginals import inverse, solved

_LEAST_SHARE = 1e-6
"""Of an ensemble's variance, about what the expansion of its forcing leaves out."""


@dataclass(frozen=True)
class WithSharedError:
    """The score summed over batches that all share one error of the ensemble's mean, which is fitted."""

    score: DawidSebastiani
    weight: float
    error: Moments

    def __call__(self, moments: Moments) -> tuple[float, Moments]:
        mean, factor = moments.mean + self.error.mean, self.weight * self.score.batches
        seen, misfit, covariance, _ = self.score.pooled(Moments(mean, moments.covariance), self.weight)
        spread = self.error.covariance[:, seen]
        pull = solved(covariance + spread[seen], misfit)
        # The value is stationary in that error, so its gradient needs no further term.
        value, slope = self.score.of_moments(Moments(mean + spread @ pull, moments.covariance))
        return factor * value + 0.5 * pull @ spread[seen] @ pull, Moments(
            factor * slope.mean, factor * slope.covariance
        )


@dataclass(frozen=True)
class ExpectedSpread:
    """The part of the score that judges the covariance, on average over data from an ensemble with the `true` one.

    Each of the `batches` is a count of them, and the covariance that they have beside the ensemble's.
    """

    true: Array
    batches: Sequence[tuple[float, Array]]

    def __call__(self, moments: Moments) -> tuple[float, Moments]:
        value, slope = 0.0, np.zeros_like(self.true)
        for count, beside in self.batches:
            precision, log_determinant = inverse(moments.covariance + beside)
            ratio = precision @ (self.true + beside)
            value += count / 2 * (np.trace(ratio) + log_determinant)
            slope += count / 2 * (precision - ratio @ precision)
        return float(value), Moments(np.zeros(len(slope)), slope)

    def widening(self) -> Array:
        """Weights on a change of the covariance, which give the logarithm of the factor on its root that is like it."""
        weights = np.zeros_like(self.true)
        for count, beside in self.batches:
            precision, _ = inverse(self.true + beside)
            weights += count * precision @ self.true @ precision
        return weights / (2 * np.vdot(weights, self.true) or 1.0)


def unspanned_variance(covariance: Array, members: int, noise: float) -> float:
    """The white variance to add to an ensemble's, so that it best predicts a fresh member with this `noise`.

    Precise sensors resolve more than a few members span. How much shows by generalised cross-validation.
    """
    variances = np.linalg.eigvalsh(covariance).clip(0)
    least = max(_LEAST_SHARE * variances.mean() - noise**2, 0.0)
    if not variances.any():
        return least

    def cost(log_white: float) -> float:
        totals = variances + np.exp(log_white)
        leverage = np.sum(variances / totals) / (members - 1)
        misfit = (members - 1) * leverage / (1 - leverage) + noise**2 * np.sum(1 / totals)
        return misfit + np.log(totals).sum() + np.log1p(-leverage)

    bounds = np.log([noise**2 + least, noise**2 + least + variances.mean()])
    best = minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-3}).x
    return max(float(np.exp(round(best, 2))) - noise**2, least)
