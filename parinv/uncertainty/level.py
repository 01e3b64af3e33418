"""The posterior mean of a field, with its overall level integrated out.

Heads say little about the level: it shows only in the size of the forcing's effect. The best-fitting field absorbs the
one forcing that the wells saw, so it finds that effect too small and the level too high. The cure is to weigh each
level by the evidence for it, with the rest of the field integrated out by Laplace's method. The linearisation changes
enough from level to level that the field has to be fitted anew at each.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from mpi4py import MPI
from scipy.interpolate import PchipInterpolator

from parinv.base.chain import Array, Function
from parinv.base.errors import SolveError
from parinv.base.parallel import summed
from parinv.inference.ensembles import ensemble_moments
from parinv.inference.optimiser import Fit
from parinv.inference.total import Summand, Total
from parinv.objective import Objective
from parinv.scores import DawidSebastiani
from parinv.uncertainty.laplace import WEAKEST_CURVATURE, Laplace

MAX_LEVELS = 16
_NEGLIGIBLE = 4.5
"""A level whose cost is this much above the least holds no weight worth a fit."""
_COARSE = 3.5
"""Neighbouring levels that matter should differ in cost by no more than this."""
_WIDEST_GAP = 0.7


@dataclass(frozen=True)
class _Level:
    """The fit at one level, and the mean outputs' curvature there against the prior."""

    position: float
    point: Array
    cost: float
    """The negative log-evidence, up to a constant."""
    laplace: Laplace
    responses: Array
    """Of the mean outputs to each of the directions."""


@dataclass(frozen=True)
class LevelPosterior:
    """A density over levels, on a fine grid, and the fitted (whitened) field at some of them."""

    axis: Array
    positions: Array
    points: Array
    grid: Array
    weights: Array
    rank: int
    """About how many directions the data inform."""

    def shares(self, positions: Array) -> Array:
        """For each position, the weights that interpolate between the fitted points."""
        return np.column_stack([np.interp(positions, self.positions, unit) for unit in np.eye(len(self.positions))])

    @property
    def mean(self) -> Array:
        return self.weights @ self.shares(self.grid) @ self.points

    @property
    def deviations(self) -> Array:
        """Rows whose outer products add up to the covariance of the fitted field over the levels."""
        shares = self.shares(self.grid)
        return np.linalg.qr(np.sqrt(self.weights)[:, None] * (shares - self.weights @ shares), mode="r") @ self.points

    def at_quantile(self, share: float) -> Array:
        return self.shares(np.interp([share], np.cumsum(self.weights) - self.weights / 2, self.grid))[0] @ self.points


@dataclass
class LevelAverage:
    total: Total
    """Of one field and one term."""
    objective: Objective
    """That term's."""
    score: DawidSebastiani
    jacobian: Callable[[Array], Array]
    """Of the mean outputs in the whitened point: (outputs, this rank's variables)."""
    axis: Array
    """The unit vector along which the level rises."""
    minimise: Callable[[Function, float], Fit]
    """Minimises a function from zero, for the level at that position."""

    def around(self, mode: Array) -> LevelPosterior:
        levels = [self._linearised(mode)]
        first_gap = min(1.5 * self._width(levels[0]), _WIDEST_GAP / 1.5)
        levels = [self._fitted(levels[0].point, levels[0])]
        for _ in range(1, MAX_LEVELS):
            position = _next_position(levels, first_gap)
            if position is None:
                break
            nearest = min(levels, key=lambda level: abs(level.position - position))
            try:
                level = self._fitted(self._guess(levels, position), nearest)
            except SolveError:
                level = replace(nearest, position=position, cost=nearest.cost + 4 * _NEGLIGIBLE)
            levels = sorted([*levels, level], key=lambda level: level.position)
        positions, costs = np.array([(level.position, level.cost) for level in levels]).T
        grid = np.interp(np.arange(0, len(levels) - 1, 1 / 32) + 1 / 64, range(len(levels)), positions)
        weights = np.exp(costs.min() - PchipInterpolator(positions, costs)(grid)) * np.repeat(np.diff(positions), 32)
        points = np.array([level.point for level in levels])
        rank = int(np.sum(levels[np.argmin(costs)].laplace.curvatures > WEAKEST_CURVATURE))
        return LevelPosterior(self.axis, positions, points, grid, weights / weights.sum(), rank)

    @property
    def _comm(self) -> MPI.Comm:
        return self.objective.layout.within

    def _along(self, vectors: Array) -> Array:
        return summed(self._comm, np.atleast_2d(vectors) @ self.axis)

    def _fitted(self, start: Array, nearby: _Level) -> _Level:
        """The best field at the level of `start`, scored on average over its uncertainty, which is like `nearby`'s."""
        deviations = 1 / np.sqrt(1 + nearby.laplace.curvatures)
        score, [(names, _)] = (
            self.score.with_uncertain_mean(deviations[:, None] * nearby.responses),
            self.total.summands,
        )
        objective = replace(self.total, summands=[Summand(names, replace(self.objective, score=score))])

        # In the metric of that uncertainty, a fit takes a few iterations.
        scaled = nearby.laplace.holding(self.axis[None]).root

        def function(step: Array) -> tuple[float, Array]:
            value, gradient = objective(start + scaled(step))
            return value, scaled(gradient)

        return self._linearised(start + scaled(self.minimise(function, self._along(start)[0]).point))

    def _linearised(self, point: Array) -> _Level:
        objective, [field] = self.objective, self.total.space.values(point).values()
        moments = ensemble_moments(objective.model, field, objective.scenarios, objective.layout)
        jacobian = self.jacobian(point)
        jacobian -= np.outer(self._along(jacobian), self.axis)
        products = summed(self._comm, jacobian @ jacobian.T)
        strengths, rotation = np.linalg.eigh(objective.weight * self.score.information(moments))
        root = np.sqrt(strengths.clip(0))[:, None] * rotation.T
        curvatures, rotation = np.linalg.eigh(root @ products @ root.T)
        kept = curvatures > WEAKEST_CURVATURE / 10
        mixing = (rotation[:, kept] / np.sqrt(curvatures[kept])).T @ root
        cost = objective.weight * self.score.of_moments(moments)[0] + 0.5 * self._comm.allreduce(float(point @ point))
        cost += 0.5 * np.log1p(curvatures.clip(0)).sum()
        # The field would have followed part of any noise that the score only imagines.
        responses = mixing @ products
        blur = (objective.weight / self.score.batches) ** 2 * self.score.variance_from_blur(moments)
        cost -= 0.5 * np.sum(np.einsum("ij,ij->i", responses @ blur, responses) / (1 + curvatures[kept]))
        # One rank's rounding decides, so that all go on to the same levels.
        position, cost, curvatures, mixing = objective.layout.world.bcast(
            (float(self._along(point)[0]), float(cost), curvatures[kept], mixing)
        )
        return _Level(position, point, cost, Laplace(curvatures, mixing @ jacobian, self._comm), responses)

    def _width(self, level: _Level, step: float = 0.01) -> float:
        """A rough standard deviation of the level, from the objective's curvature with the rest free to adjust."""
        change = (self.total(level.point + step * self.axis)[1] - self.total(level.point)[1]) / step
        coupling = summed(self._comm, level.laplace.directions @ change)
        curvature = self._along(change)[0] - np.sum(coupling**2 / (1 + level.laplace.curvatures))
        return self.objective.layout.world.bcast(1 / math.sqrt(max(curvature, 1.0)))

    def _guess(self, levels: list[_Level], position: float) -> Array:
        if len(levels) == 1:
            return levels[0].point + (position - levels[0].position) * self.axis
        index = int(np.clip(np.searchsorted([level.position for level in levels], position), 1, len(levels) - 1))
        below, above = levels[index - 1 : index + 1]
        guess = below.point + (position - below.position) / (above.position - below.position) * (
            above.point - below.point
        )
        return guess + (position - self._along(guess)) * self.axis


def _next_position(levels: list[_Level], first_gap: float) -> float | None:
    """Outward until both ends are negligible, then halving the gaps that are too coarse."""
    positions, costs = np.array([(level.position, level.cost) for level in levels]).T
    costs, gaps = costs - costs.min(), np.diff(positions)
    for end, outward in ((0, -1), (-1, 1)):
        if costs[end] < _NEGLIGIBLE:
            return positions[end] + outward * (min(1.3 * gaps[end], _WIDEST_GAP) if len(gaps) else first_gap)
    roughness = np.abs(np.diff(costs)) * np.exp(-np.minimum(costs[:-1], costs[1:]) / 2)
    worst = np.argmax(roughness)
    return positions[worst] + gaps[worst] / 2 if roughness[worst] > _COARSE else None
