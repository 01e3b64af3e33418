"""How the wells' heads go on after their records end, if no stress is changed."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from parinv.base.chain import Array
from parinv.data.loggers import Loggers
from parinv.data.signals import Signal
from parinv.inference.unknowns import Values
from parinv.pde.transient.curves import Curves, series_of
from parinv.pde.transient.periodograms import Periodograms
from parinv.pde.transient.recorder import Recorder
from parinv.scores.marginals import solved
from parinv.uncertainty.forecast import gaussian_draws

if TYPE_CHECKING:
    from parinv.pde.transient.simulator import RecordSimulator

_PAST, _RECENT = 100, 8
"""So many times of the records tell their levels, and so many of their last ones the forcing's lasting effect."""


class Sequel:
    """That of the last test."""

    def __init__(self, simulator: "RecordSimulator", score: Curves | Periodograms, values: Values) -> None:
        self._simulator, self._score, self._values, loggers = simulator, score, values, score.recorder.loggers
        self.loggers = loggers.where(loggers.test == loggers.test.max())
        self.start, self.end = float(self.loggers.times.min()), float(self.loggers.times.max())
        self.interval = score.lattice.interval if isinstance(score, Periodograms) else None

    def present(self, values: Values) -> Values:
        """With the drives as they are at the records' end, and the weather at its mean."""
        drives = self._score.recorder.drives
        now, for_ever = drives.moments(int(self.loggers.test[0]), np.array([self.end, np.inf]))
        return drives.joined(values, np.where([each.is_weather for each in drives.each], for_ever, now))

    def drawer(self, lags: Array) -> Callable[[Values, int], Array]:
        """From a draw of the unknowns and its number, to heads as (lags, wells). Each group then works by itself."""
        simulator, loggers = self._simulator, self.loggers
        times = np.append(np.linspace(self.start, self.end, _PAST), self.end + lags)
        plan = replace(
            Loggers.planned(loggers.wells, times, False, loggers.clock), tests=[loggers.tests[loggers.test[0]]]
        )
        recorder = Recorder(simulator, plan, simulator.forms.forcing, None, simulator.run.layout.alone())
        course, stream = recorder.course(recorder.timetable), simulator.stream.child("sequel")
        levels, is_free = course.outputs(self._values)[:_PAST].mean(axis=0), simulator.nuisances(loggers).has_level
        mean, covariance = self._of_forcing(lags)
        mean = mean + self._of_nuisances(times[_PAST:])
        draws = gaussian_draws(covariance, 1000, stream.generator()).reshape(-1, *mean.shape)

        def heads(values: Values, number: int) -> Array:
            past, future = np.split(course.outputs(values), [_PAST])
            weather = self._of_weather(recorder, values, lags, stream.child("weather").generator(number))
            return future + is_free * (levels - past.mean(axis=0)) + mean + draws[number % len(draws)] + weather

        return heads

    def _of_nuisances(self, times: Array) -> Array:
        """Each record keeps its own level and seasons."""
        loggers, recorder = self.loggers, self._score.recorder
        found, nuisances = np.zeros((len(times), len(loggers.wells.points))), self._simulator.nuisances(loggers)
        residuals = loggers.values - recorder.means(self._values)[recorder.loggers.test == loggers.test[0]]
        for own in () if loggers.is_drawdown else series_of(loggers):
            span = loggers.times[own][0], loggers.times[own][-1]
            amounts = np.linalg.lstsq(nuisances.at(loggers.times[own], span), residuals[own])[0]
            found[:, loggers.well[own.start]] = nuisances.at(times, span) @ amounts
        return found

    def _of_forcing(self, lags: Array) -> tuple[Array, Array]:
        """The mean and the covariance of its effect, given the records' last readings; or those of the drift alone."""
        score, wells = self._score, len(self.loggers.wells.points)
        if isinstance(score, Curves):
            statistics, span = self._simulator.statistics, self.end - self.start
            likeness = np.exp(-np.abs(lags[:, None] - lags) / (statistics.persistence(self._values) * span))
            covariance: Array = statistics.drift(self._values) ** 2 * np.kron(likeness, np.eye(wells)).astype(float)
            return np.zeros((len(lags), wells)), covariance
        anomalies, _ = score.anomalies(self._values)
        back = np.unique(np.geomspace(1, len(anomalies) / 4, _RECENT).astype(int))
        places = np.append(1 - back, np.rint(lags / score.lattice.interval).astype(int))
        joint = score.spectra.covariance(places)
        seen, later = np.flatnonzero(~score.is_gap[-back].ravel()), slice(len(back) * wells, None)
        gain = solved(joint[np.ix_(seen, seen)], joint[seen, later]).T
        noise = np.diag(np.tile(self._simulator.statistics.noises(self._values, self.loggers.wells) ** 2, len(lags)))
        mean = (gain @ anomalies[-back].ravel()[seen]).reshape(len(lags), wells)
        return -mean if self.loggers.is_drawdown else mean, joint[later, later] - gain @ joint[seen, later] - noise

    def _of_weather(self, recorder: Recorder, values: Values, lags: Array, generator: np.random.Generator) -> Array:
        """That of a stretch of the weather on record, from the same time of the year if that is known.

        It counts from where the series ends, which may be later than the records do.
        """
        drives, year, total = recorder.drives, self._simulator.year, np.zeros(())
        weather = [(row, drives.signals[0][n]) for row, n in enumerate(drives.varying) if drives.each[n].is_weather]
        if not weather:
            return total
        recorder.response.hold(values)
        gains = recorder.response.by_drive(recorder.response.gains)
        first, last = max(each.times[0] for _, each in weather), min(each.times[-1] for _, each in weather) - lags[-1]
        start = generator.uniform(first, max(first, last))
        if year and last - first >= year:
            start += (self.end - start) % year
            start -= year * (start > last)
        for row, signal in weather:
            own = (signal.times >= start + max(signal.times[-1] - self.end, 0)) & (signal.times <= start + lags[-1])
            stretch = Signal(signal.times[own] - start, signal.values[own], signal.values[-1])
            total = total + recorder.shifts.of_signal(stretch, lags) @ gains[row, :-1]
        return total
