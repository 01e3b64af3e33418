"""Averages over a density of a few variables, which may be far from Gaussian: Newton's method, then a lattice rule."""

import math
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import logit, logsumexp, softmax

from parinv.base.chain import Array
from parinv.base.errors import SolveError

Costs = Callable[[Array], Array]
"""The negative logarithm of the density, at each row. It may be infinite."""

_NEWTON_STEPS, _PASSES = 40, 4
_NEAR = 0.3
"""Standard deviations from the peak."""
_FRACTIONS = np.array([1, 0.5, 0.2, 0.05])
_POINTS_EACH, _WIDTH = 32, 0.62
"""Of the logistic law that the points follow. Its tails outlast a Gaussian's."""


class Quadrature(NamedTuple):
    """Points with weights that add up to 1."""

    points: Array
    weights: Array
    log_integral: float

    @property
    def mean(self) -> Array:
        return self.weights @ self.points

    @property
    def covariance(self) -> Array:
        centred = self.points - self.mean
        return (self.weights * centred.T) @ centred


def quadrature(costs: Costs, start: Array, steps: Array) -> Quadrature:
    """`steps` are rows that are each about a standard deviation, or less."""
    if not len(start):
        return Quadrature(start[None], np.ones(1), -float(costs(start[None])[0]))
    (centre, steps), unit = _peak(costs, start, steps), _lattice(len(start))
    log_densities = np.log(unit * (1 - unit) / _WIDTH).sum(axis=1)
    for _ in range(_PASSES):
        points = centre + _WIDTH * logit(unit) @ steps
        logs = -costs(points) - log_densities
        rule = Quadrature(points, softmax(logs), logsumexp(logs) - math.log(len(unit)) + np.linalg.slogdet(steps)[1])
        effective = 1 / (rule.weights @ rule.weights)
        if effective > len(unit) * 0.9 ** (len(start) + 1):
            break
        # A few heavy points say little of the covariance, so the former one counts too.
        share = effective / (effective + len(start))
        centre, steps = rule.mean, np.linalg.cholesky(share * rule.covariance + (1 - share) * steps.T @ steps).T
    return rule


def _peak(costs: Costs, centre: Array, steps: Array) -> tuple[Array, Array]:
    """Differences are taken over a standard deviation, so they see the density's bulk and not its wrinkles."""
    count, pairs = len(centre), list(combinations(range(len(centre)), 2))
    if not np.isfinite(cost := costs(centre[None])[0]):
        raise SolveError("the readings have no finite likelihood")
    for _ in range(_NEWTON_STEPS):
        found = costs(centre + np.vstack([steps, -steps, *(steps[i] + steps[j] for i, j in pairs)]))
        if not np.isfinite(found).all():
            steps = steps / 4
            continue
        higher, lower, crossed = np.split(found, [count, 2 * count])
        curvature = np.diag(higher + lower - 2 * cost)
        for (i, j), both in zip(pairs, crossed, strict=True):
            curvature[i, j] = curvature[j, i] = both - higher[i] - higher[j] + cost
        # Far from the peak the cost may be flat, or curve the wrong way.
        strengths, rotation = np.linalg.eigh(curvature)
        strengths = np.abs(strengths).clip(1 / 4)
        root = rotation / np.sqrt(strengths) @ rotation.T
        newton, steps = root @ (lower - higher) / 2, root @ steps
        trials = centre + np.outer(_FRACTIONS, newton @ steps)
        found = costs(trials)
        gain = cost - found.min()
        if gain > 0:
            centre, cost = trials[found.argmin()], found.min()
        if gain < _NEAR**2 / 2 and strengths.min() > 1 / 3 and strengths.max() < 3:
            break
    return centre, steps


def _lattice(dimension: int) -> Array:
    """Evenly spread points in the unit cube, in opposite pairs. Each axis has one in each of as many equal strata."""
    count = _POINTS_EACH * dimension
    roots = np.sqrt([number for number in range(2, 20 * dimension) if all(number % k for k in range(2, number))])
    half = np.outer(np.arange(1, count // 2 + 1), roots[:dimension]) % 1
    return (np.vstack([half, 1 - half]).argsort(axis=0).argsort(axis=0) + 0.5) / count
