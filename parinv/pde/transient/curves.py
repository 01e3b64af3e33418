"""Records beside a model with no random forcing, as in a pumping test. Their errors are correlated in time.

Long records are averaged in bins that are even on a clock which restarts, logarithmically, at each change of a stress.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, null_space
from scipy.sparse import csr_array

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.loggers import Loggers
from parinv.inference.unknowns import Space, Values
from parinv.pde.geometry import Indices
from parinv.pde.transient.drives import added
from parinv.pde.transient.nuisances import Nuisances
from parinv.pde.transient.recorder import Recorder
from parinv.pde.transient.statistics import RecordStatistics
from parinv.scores.dawid_sebastiani import PooledBatches
from parinv.scores.marginals import inverse
from parinv.uncertainty.linearised import Remainder

_BINS, _FEWEST, _MOST_RECORDS = 600, 12, 400
"""In all, and for one well in one test. The statistics take dense algebra over all bins."""
_STEP = 1e-5


class Curve(NamedTuple):
    """One well's record of one test."""

    readings: slice
    bins: slice
    well: int
    times: Array
    clock: Array
    """Of its bins. The clock runs from 0 to 1 over the test."""
    scored: Array
    """Orthonormal rows over its bins, which the nuisances do not move."""


class Curves:
    """Every rank makes one, and calls each method."""

    def __init__(self, recorder: Recorder, statistics: RecordStatistics, nuisances: Nuisances) -> None:
        self.recorder, self.statistics, loggers = recorder, statistics, recorder.loggers
        records, self.nuisances = series_of(loggers), nuisances
        if len(records) > _MOST_RECORDS:
            raise InputError(
                f"observations: {len(records):,} records of a well in a test are past the limit of {_MOST_RECORDS}"
            )
        clock, most = self._clock(), max(_BINS // len(records), _FEWEST)
        self.series: list[Curve] = []
        self.bin_of, first = np.empty(len(clock), int), 0
        """For each reading."""
        for own in records:
            times, bins = loggers.times[own], _binned(clock[own], most)
            averages = csr_array((1 / np.bincount(bins)[bins], (bins, np.arange(len(bins)))))
            columns, self.bin_of[own] = nuisances.at(times, (times[0], times[-1])), first + bins
            scored = null_space((averages @ columns).T).T if columns.size else np.eye(averages.shape[0])
            place = slice(first, first := first + averages.shape[0])
            self.series.append(
                Curve(own, place, loggers.well[own.start], averages @ times, averages @ clock[own], scored)
            )
        if loggers.has_readings and not any(len(each.scored) for each in self.series):
            raise InputError(
                "observations: the records are too short to fit. Each one's level, seasons or uncertain start would "
                "explain all its readings"
            )
        self.counts = np.bincount(self.bin_of)
        self.observed = self.averaged(loggers.values)
        wells = np.rint(self.averaged(loggers.well)).astype(int)
        rows = csr_array((1 / self.counts[self.bin_of], (self.bin_of, recorder.instants)))
        self._course = recorder.course(replace(recorder.timetable, rows=rows))
        entries = np.arange(first), np.arange(first) * len(recorder.sensors) + wells
        self._picks = csr_array((np.ones(first), entries), (first, first * len(recorder.sensors)))

    def averaged(self, readings: Array | Indices) -> Array:
        return np.bincount(self.bin_of, readings) / self.counts

    def scatter(self, values: Values) -> float:
        """The standard deviation of the residuals within their bins, which the score does not see."""
        residuals, freedom = self.recorder.loggers.values - self.recorder.means(values), int(np.sum(self.counts - 1))
        return float(np.sqrt(np.sum((residuals - self.averaged(residuals)[self.bin_of]) ** 2) / max(freedom, 1)))

    def means(self, values: Values) -> Array:
        return self._picks @ self._course.outputs(values).ravel()

    def jacobian(self, space: Space, point: Array) -> Array:
        """Of the `means` at that point."""
        return space.pull_back(point, self._course.jacobian(self._picks))

    def covariances(self, values: Values) -> list[Array]:
        """Of the errors of each series' bins."""
        statistics, found = self.statistics, []
        noises, drift = statistics.noises(values, self.recorder.loggers.wells), statistics.drift(values)
        for each in self.series:
            likeness = np.exp(-np.abs(each.clock[:, None] - each.clock) / statistics.persistence(values))
            white = np.diag(noises[each.well] ** 2 / self.counts[each.bins])
            found.append(white + drift**2 * likeness + (statistics.offset(values) or 0.0) ** 2)
        return found

    @cached_property
    def scored(self) -> Array:
        """Of all series."""
        return block_diag(*(each.scored for each in self.series))

    def scored_covariances(self, values: Values) -> list[Array]:
        return [e.scored @ own @ e.scored.T for e, own in zip(self.series, self.covariances(values), strict=True)]

    def value(self, values: Values) -> float:
        return self._cost(self.observed - self.means(values), values)[0]

    def __call__(self, values: Values) -> tuple[float, dict[str, Array]]:
        """The Dawid–Sebastiani score, and its gradient."""
        misfit = self.observed - self.means(values)
        (value, pull), gradients = self._cost(misfit, values), {}
        for name in self.statistics.names:
            less, more = (self._cost(misfit, {**values, name: values[name] * (1 + way * _STEP)})[0] for way in (-1, 1))
            gradients[name] = (more - less) / (2 * _STEP * values[name][None])
        return value, added(self._course.gradient((-pull @ self._picks).reshape(len(pull), -1)), gradients)

    def _cost(self, misfit: Array, values: Values) -> tuple[float, Array]:
        total, pull = 0.0, np.zeros(len(misfit))
        for each, covariance in zip(self.series, self.scored_covariances(values), strict=True):
            if len(covariance):
                precision, log_determinant = inverse(covariance)
                pull[each.bins] = each.scored.T @ (precision @ (each.scored @ misfit[each.bins]))
                total += log_determinant
        return 0.5 * float(total + pull @ misfit), pull

    def _clock(self) -> Array:
        """For each reading."""
        timetable, drives = self.recorder.timetable, self.recorder.drives
        clock, shortest = np.zeros(len(timetable.times)), self.recorder.shifts.shortest
        for test in np.unique(timetable.tests).tolist():
            times = timetable.times[own := timetable.of_test(test)]
            changes = drives.changes(test)
            knots = np.union1d(changes, changes.min(initial=times[0]))
            passed = np.append(0.0, np.cumsum(np.log1p(np.diff(knots) / shortest)))
            latest = np.searchsorted(knots, times, side="right") - 1
            ticks = passed[latest] + np.log1p((times - knots[latest]) / shortest)
            clock[own] = (ticks - ticks[0]) / (np.ptp(ticks) or 1.0)
        return clock[self.recorder.instants]


def series_of(loggers: Loggers) -> list[slice]:
    """The readings of each well in each test."""
    ends = np.flatnonzero(np.diff(loggers.test * len(loggers.wells.points) + loggers.well, prepend=-1, append=-1))
    return [slice(*pair) for pair in pairwise(ends.tolist())]


def _binned(clock: Array, most: int) -> Indices:
    if len(clock) <= most:
        return np.arange(len(clock))
    places = (most * (clock - clock[0]) / (np.ptp(clock) or 1.0)).astype(int).clip(max=most - 1)
    return np.unique(places, return_inverse=True)[1]


@dataclass(frozen=True)
class LinearCurves:
    """It is a `LinearTerm`."""

    curves: Curves
    space: Space
    point: Array
    misfit: Array
    jacobian: Array

    @classmethod
    def at(cls, curves: Curves, space: Space, point: Array) -> "LinearCurves":
        misfit = curves.scored @ (curves.observed - curves.means(space.values(point)))
        return cls(curves, space, point, misfit, curves.scored @ curves.jacobian(space, point))

    @property
    def readings(self) -> int:
        return len(self.misfit)

    @property
    def gains(self) -> Array:
        return self.jacobian[:0]

    def forcing_size(self, statistics: Values, gains: Sequence[float]) -> float:
        return 1.0

    def pooled(self, remainder: Remainder, statistics: Values, gains: Sequence[float] = ()) -> PooledBatches:
        covariance = block_diag(*self.curves.scored_covariances(statistics))
        return PooledBatches(np.arange(self.readings), self.misfit, covariance, 0.0)

    def condensed(self, remainder: Remainder, statistics: Values) -> tuple["LinearCurves", Remainder]:
        return self, remainder
