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


@dataclass(frozen=True)
class OfShape:
    """A rule that is blind to the covariance's size: it first scales that back by what its `widening` finds."""

    rule: ExpectedSpread
    widening: Array

    def __call__(self, moments: Moments) -> tuple[float, Moments]:
        size = 2 * np.vdot(self.widening, moments.covariance)
        value, slope = self.rule(Moments(moments.mean, scaled := moments.covariance / size))
        return value, Moments(
            slope.mean, (slope.covariance - 2 * np.vdot(slope.covariance, scaled) * self.widening) / size
        )


def unspanned_variance(covariance: Array, members: int, noise: float) -> float:
    """The white variance to add to an ensemble's, so that it best predicts a fresh member with this `noise`.

    Precise sensors resolve more than a few members span. How much shows by generalised cross-validation.
    """
    variances = np.linalg.eigvalsh(covariance).clip(0)
    least = max(_LEAST_SHARE * variances.mean() - noise**2, 0.0)
    if not variances.any():
        return least

    unit = noise**2 + least

    def cost(log_white: float) -> float:
        totals = variances / unit + np.exp(log_white)
        leverage = np.sum(variances / unit / totals) / (members - 1)
        misfit = (members - 1) * leverage / (1 - leverage) + noise**2 / unit * np.sum(1 / totals)
        return misfit + np.log(totals).sum() + np.log1p(-leverage)

    best = minimize_scalar(cost, bounds=(0, np.log1p(variances.mean() / unit)), options={"xatol": 1e-4}).x
    return unit * float(np.exp(round(best, 2))) - noise**2 if round(best, 2) else least
