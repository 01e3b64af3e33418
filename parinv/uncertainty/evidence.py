"""The posterior of the statistics, with all other unknowns integrated out of the linearised models.

The best fit of everything at once is no guide to them. A field absorbs part of the noise and of the one forcing that
the wells saw, which then look small, and it costs less the wider its prior is. The same holds for each term's gain,
which for an aquifer is the level of ln k. Given the statistics and the gains, the readings are Gaussian, so their
density needs only algebra among the wells, and no solve.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import cast

import numpy as np
from scipy.linalg import block_diag, lapack

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.parallel import stacked, summed
from parinv.inference.run import Run
from parinv.inference.unknowns import FieldBlock, Values
from parinv.scores.marginals import cholesky
from parinv.uncertainty.approximation import Approximation
from parinv.uncertainty.linearised import GAIN_ERROR, RATIOS, LinearTerm, Priors, Remainder, mixed
from parinv.uncertainty.quadrature import quadrature

_WALL = 30.0
"""How steeply the density falls past a statistic's bound, in its variable."""


@dataclass(frozen=True)
class Average:
    """Over the statistics and the gains."""

    variables: Array
    """The statistics' mean."""
    gains: Array
    sizes_over_typical: Array
    """The root mean square of each statistic, over its value at that mean."""
    widenings: Array
    """For each term, that of the forcing's effect, over the effect at the mean."""
    root: Array
    """Rows whose outer products add up to the covariance of the variables and then the gains. It is triangular."""
    responses: Array
    """For each of those rows, how the functions after the measurements follow, by way of the other unknowns."""
    log_evidence: Array

    @property
    def errors(self) -> Array:
        return np.linalg.norm(self.root, axis=0)


@dataclass(frozen=True)
class _Field:
    """The prior of some linear functions of a field, less their present values, for each range in a table."""

    priors: Priors
    statistics: Values
    ratios: Sequence[float]
    means: list[Array]
    covariances: list[Array]

    def at(self, statistics: Values) -> tuple[Array, Array]:
        size, stretch = (
            statistics[name][0] / self.statistics[name][0] if name else 1.0
            for name in (self.priors.size, self.priors.range)
        )
        return mixed(stretch, self.ratios, self.means), size**2 * mixed(stretch, self.ratios, self.covariances)


class Evidence:
    """Its *functions* of the unknowns are the fields' measurements, the other rows, the terms' means and their gains.

    `shifts` are added to the gains' prior means. The terms must be prepared for the statistics. Every rank makes one.
    """

    def __init__(
        self,
        near: Approximation,
        statistics: Sequence[str],
        priors: Mapping[str, Priors],
        shifts: Array | float,
        run: Run,
    ) -> None:
        space, point = near.space, near.point
        terms = [(term, each.remainder) for term, each in zip(near.terms, near.adjustments, strict=True)]
        self._space, self._names, self._terms, self._run = space, statistics, terms, run
        comm, values, count = space.comm, space.values(point), len(space.scalars)
        self._positions = np.array([list(space.scalars).index(name) for name in statistics], dtype=int)
        own = (each[:count] for each in (point, space.box.low, space.box.high, space.has_prior))
        self._variables, self._low, self._high, has_prior = comm.bcast(tuple(own))
        self._centres = np.where(has_prior, 0.0, self._variables)[self._positions]

        gains = [term.gains for term, _ in terms]
        self._gain_counts = [len(each) for each in gains]
        measured = {name: each.measurements() for name, each in priors.items()}
        counts = [len(rows) for rows, _, _ in measured.values()]
        rows = np.vstack(
            [np.zeros((sum(counts), len(point))), near.others, *(term.jacobian for term, _ in terms), *gains]
        )
        self._fields, self._measured, variances = [], np.empty(0), np.empty(0)
        for (name, (weights, found, error)), end in zip(measured.items(), np.cumsum(counts), strict=True):
            plain = cast(FieldBlock, space.blocks[name]).colour_gradients(rows[:, space.part(name)])
            plain[end - len(weights) : end], rows[:, space.part(name)] = weights, 0.0
            self._fields.append(self._tabled(priors[name], values, values[name], plain))
            self._measured = np.append(self._measured, found - summed(comm, weights @ values[name]))
            variances = np.append(variances, [error**2] * len(weights))
        self._direct, self._others = len(self._measured), near.read
        self._measured, variances = np.append(self._measured, near.read), np.append(variances, np.ones(len(near.read)))
        self._mean, self._covariance = summed(comm, -rows @ (point * space.has_prior)), summed(comm, rows @ rows.T)
        self._noise = np.concatenate([variances, np.zeros(len(rows) - len(variances))])
        self._first_gain = len(rows) - sum(self._gain_counts)
        self._mean[self._first_gain :] += shifts
        self._noise[self._first_gain :] = GAIN_ERROR**2

    def average(self) -> Average:
        count, gains = len(self._names), slice(self._first_gain, None)
        start = np.append(self._variables[self._positions], np.zeros(sum(self._gain_counts)))
        of_gains = self._prior(self._statistics(start))[1][gains, gains] + GAIN_ERROR**2 * np.eye(len(start) - count)
        steps = block_diag(np.eye(count), np.linalg.cholesky(of_gains / of_gains.diagonal().max(initial=1.0)).T) / 2
        found: list[Array] = []

        def costs(points: Array) -> Array:
            found[:] = [self._evaluated(points)]
            return found[0][:, 0]

        rule = quadrature(costs, start, steps)
        weights, functions = rule.weights, found[0][:, 1 + self._direct :]
        root = np.linalg.cholesky(rule.covariance + 1e-14 * np.eye(len(start))).T
        standardised = np.linalg.solve(root.T, (rule.points - rule.mean).T)
        sizes = np.array([self._sizes(point) for point in rule.points])
        ratios = np.sqrt(weights @ sizes**2) / self._sizes(rule.mean)
        normaliser = (sum(term.readings for term, _ in self._terms) + self._direct + len(start)) / 2
        return Average(
            rule.mean[:count].clip(self._low[self._positions], self._high[self._positions]),
            rule.mean[count:],
            ratios[:count],
            ratios[count:],
            root,
            (standardised * weights) @ (functions - weights @ functions),
            np.array(rule.log_integral + self._others @ self._others / 2 - normaliser * math.log(2 * math.pi)),
        )

    def _tabled(self, priors: Priors, statistics: Values, field: Array, rows: Array) -> _Field:
        ratios = RATIOS.tolist() if priors.range in self._names else [1.0]

        def moments(number: int) -> Array:
            stretched = {priors.range: ratios[number] * statistics[priors.range]} if priors.range else {}
            prior = priors.unmeasured({**statistics, **stretched})
            whitened = prior.whiten_gradients(rows)
            return summed(self._space.comm, np.vstack([rows @ (prior.mean - field), whitened @ whitened.T]))

        own = self._run.in_turns(len(ratios), moments)
        table = stacked(self._run.layout.across, np.reshape(own, (len(own), 1 + len(rows), len(rows))))
        return _Field(priors, statistics, ratios, [*table[:, 0]], [*table[:, 1:]])

    def _evaluated(self, points: Array) -> Array:
        """A row for each: its cost, then the functions' means. The ranks divide the work."""
        self._run.pause()
        world, rows = self._run.layout.world, np.zeros((len(points), 1 + len(self._mean)))
        for number in range(world.rank, len(points), world.size):
            try:
                with np.errstate(all="ignore"):
                    rows[number] = self._given(points[number])
            except SolveError:
                rows[number] = np.nan
        rows = world.bcast(summed(world, rows))
        rows[~np.isfinite(rows).all(axis=1)] = np.inf, *np.zeros(len(self._mean))
        return rows

    def _given(self, point: Array) -> Array:
        statistics, (variables, gains) = self._statistics(point), np.split(point, [len(self._names)])
        beyond = variables - variables.clip(self._low[self._positions], self._high[self._positions])
        cost = 0.5 * np.sum((variables - self._centres) ** 2 + (_WALL * beyond) ** 2)
        (mean, covariance), first = self._prior(statistics), len(self._measured)
        pooled = [term.pooled(rest, statistics, gain) for (term, rest), gain in self._with_gains(gains)]
        starts = np.cumsum([first, *(len(remainder.bias) for _, remainder in self._terms)])
        wells = [start + each.seen for start, each in zip(starts, pooled, strict=False)]
        read = np.concatenate([np.arange(first), *wells, np.arange(self._first_gain, len(mean))])
        across = covariance.take(read, axis=1)
        total = across[read]
        total.flat[:: len(read) + 1] += self._noise[read]
        for (_, remainder), (seen, _, own, rest) in zip(self._terms, pooled, strict=True):
            block, first = slice(first, first + len(seen)), first + len(seen)
            total[block, block] += own + remainder.shared[seen].take(seen, axis=1)
            cost += rest
        residuals = np.concatenate([self._measured, *(each.misfit for each in pooled), gains]) - mean[read]
        factor = cholesky(total)
        pull = lapack.dpotrs(factor, residuals, lower=True)[0]
        return np.append(cost + 0.5 * residuals @ pull + np.log(factor.diagonal()).sum(), mean + across @ pull)

    def _prior(self, statistics: Values) -> tuple[Array, Array]:
        mean, covariance = self._mean, self._covariance
        for own_mean, own_covariance in (field.at(statistics) for field in self._fields):
            mean, covariance = mean + own_mean, covariance + own_covariance
        return mean, covariance

    def _statistics(self, point: Array) -> Values:
        variables = self._variables.copy()
        variables[self._positions] = point[: len(self._names)]
        return self._space.scalars_at(variables.clip(self._low, self._high))

    def _with_gains(self, gains: Array) -> list[tuple[tuple[LinearTerm, Remainder], list[float]]]:
        remaining = iter(gains.tolist())
        return [(term, [*islice(remaining, n)]) for term, n in zip(self._terms, self._gain_counts, strict=True)]

    def _sizes(self, point: Array) -> list[float]:
        """The statistics, then each term's forcing."""
        statistics, terms = self._statistics(point), self._with_gains(point[len(self._names) :])
        forcings = [term.forcing_size(statistics, gain) for (term, _), gain in terms]
        return [*(statistics[name][0] for name in self._names), *forcings]
