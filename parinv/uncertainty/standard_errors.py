"""The errors of scalar parameters that minimise a sum of scores over independent batches.

The estimate moves by −A⁻¹g, with A the sum's curvature and g its gradient at the truth. So its covariance is the
sandwich A⁻¹BA⁻¹, with B the covariance of g, which the batches' own gradients tell. Only for a log-likelihood of
independent rows is B = A; the sandwich holds for any score, and for rows that overlap within a batch.

It takes A and B as constant over the parameters' likely range. Where they are not, a test of the gradient at each end
of the interval shows it, and the interval is widened until the test rejects its ends.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from parinv.base.chain import Array, Mask
from parinv.base.randomness import NINETY_PERCENT

_GROWTH, _MOST_GROWTHS = 1.4, 10
"""An interval that is too short by less than this factor is left as it is."""
_UNSEEN = 1e-8
"""A direction in which the batches' gradients have less than this share of their usual variance is seen by none."""
_INVOLVED = 0.03
"""A parameter is lost with a direction of which it makes up more than this."""


@dataclass(frozen=True)
class Errors:
    deviations: Array
    """Rows whose outer products add up to the covariance. The `lost` and `held` columns mean nothing."""
    lost: Mask
    """Those that can change, alone or together, without raising the score."""
    held: Mask
    """Those that were taken as known."""
    curvature: Array
    """A"""
    influence: Array
    """A⁻¹"""
    blind: Array
    """Takes weights on the parameters to the part of them that the data do not see, as `scales` takes them whole."""
    scales: Array

    @property
    def standard_errors(self) -> Array:
        """Infinite for a lost parameter, and NaN for a held one."""
        return np.where(self.lost, np.inf, np.where(self.held, np.nan, np.linalg.norm(self.deviations, axis=0)))

    def is_unseen(self, weights: Array) -> bool:
        """Of weights · parameters. The data may tell a sum whose terms are lost."""
        return bool(np.linalg.norm(self.blind @ weights) > _INVOLVED * np.linalg.norm(self.scales * weights))


def sandwich(curvature: Array, deviations: Array, inert: Mask, held: Mask) -> Errors:
    """`deviations` are rows whose outer products add up to B. The score does not depend on the `inert` parameters."""
    spread = np.linalg.norm(deviations, axis=0)
    lost = inert | (spread == 0)
    free = ~lost & ~held
    # In units of each gradient's spread, the thresholds mean the same in every problem.
    rows, scaled = deviations[:, free] / spread[free], curvature[np.ix_(free, free)] / np.outer(*[spread[free]] * 2)
    variances, directions = np.linalg.eigh(rows.T @ rows)
    seen = directions[:, variances > _UNSEEN]
    stiffness, axes = np.linalg.eigh(seen.T @ (scaled + scaled.T) @ seen / 2)
    firm = (seen @ axes)[:, stiffness > 0]
    lost[free] = 1 - (firm**2).sum(axis=1) > _INVOLVED**2
    influence = np.zeros_like(curvature)
    influence[np.ix_(free, free)] = (firm / stiffness[stiffness > 0]) @ firm.T / np.outer(*[spread[free]] * 2)
    # An inert parameter has no scale, and spoils any sum that it is in.
    scales = np.divide(1, spread, out=np.zeros_like(spread), where=free)
    blind = np.diag(np.where(lost & ~free, 1e100, scales))
    blind[np.ix_(free, free)] -= firm @ firm.T * scales[free]
    return Errors(deviations @ influence, lost, held & ~lost, curvature, influence, blind, scales)


def widening(statistic: Callable[[float], float]) -> float:
    """The factor by which a standard error must grow for its 90% interval to hold the values that a test accepts.

    `statistic` takes a number of standard errors from the estimate, and gives the gradient there over its own standard
    deviation: the same number, if A and B are constant. It is infinite where the parameters cannot go.
    """

    def reach(side: int) -> float:
        factor, before = _GROWTH, None
        for _ in range(_MOST_GROWTHS):
            now = side * statistic(side * NINETY_PERCENT * factor)
            if now >= NINETY_PERCENT:
                return 1.0 if before is None else factor / _GROWTH ** (1 - (NINETY_PERCENT - before) / (now - before))
            factor, before = factor * _GROWTH, now
        return factor

    return max(reach(-1), reach(1))


def deviations_of(gradients: Array, batches: int, scenarios: float) -> Array:
    """Rows for `sandwich`, from gradients of shape (draw, part, parameter): `batches` are a draw of every part.

    A finite ensemble misses the model's distribution as the batches do, by an error that is independent of theirs and
    that moves the estimate the other way. So it adds batches / `scenarios` times their variance.
    """
    draws, parts, count = gradients.shape
    factor = batches / parts / (draws - 1) * (1 + batches / scenarios)
    return np.sqrt(factor) * (gradients - gradients.mean(axis=0)).reshape(-1, count)


def variance_from_neighbours(shifts: Array) -> Array:
    """What correlation adds to the variance of each column's sum, where the rows are batches that follow one another.

    Each is taken to depend on the one before it alone. A correlation that chance could give is shrunk to nothing.
    """
    count, centred = len(shifts), shifts - shifts.mean(axis=0)
    if count < 4:
        return np.zeros(shifts.shape[1])
    squares = np.sum(centred**2, axis=0)
    seen = np.sum(centred[1:] * centred[:-1], axis=0) / np.where(squares > 0, squares, np.inf)
    # Centring biases it low (Kendall, 1954).
    unbiased = np.maximum((count * seen + 1) / (count - 3), count**-0.5)
    correlation = np.minimum(unbiased - 1 / (count * unbiased), 1 - 2 / count)
    return squares * count / (count - 1) * 2 * correlation / (1 - correlation)
