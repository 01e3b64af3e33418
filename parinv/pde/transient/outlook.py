"""Predictions for each reading of some records, and their trial."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from parinv.base.chain import Array, Mask
from parinv.base.parallel import summed
from parinv.base.randomness import NINETY_PERCENT, Stream
from parinv.data.loggers import Loggers
from parinv.inference.unknowns import Values
from parinv.pde.geometry import Indices
from parinv.pde.transient.bands import cleaner
from parinv.pde.transient.curves import Curves, LinearCurves, series_of
from parinv.pde.transient.nuisances import Nuisances
from parinv.pde.transient.periodograms import Periodograms
from parinv.uncertainty.forecast import gaussian_draws
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.verification import MEMBERS, Trial

_MOST_JUDGED, _DRAWS = 600, 8


class RecordOutlook(NamedTuple):
    loggers: Loggers
    modelled: Array
    """Under the known stresses alone."""
    predicted: Array
    std: Array
    """Of a reading about that."""
    judged: Indices
    """Readings that are spread evenly over the records."""
    errors: Array
    """Draws of those readings, less their prediction."""

    def table(self) -> pd.DataFrame:
        reach = NINETY_PERCENT * self.std
        columns = {"observed": self.loggers.values, "predicted": self.predicted, "predicted_std": self.std}
        columns |= {"predicted_5%": self.predicted - reach, "predicted_95%": self.predicted + reach}
        return places_table(self.loggers).assign(**columns, ensemble_mean=self.modelled)

    def trial(self, against: str, kept: Mask) -> Trial:
        judged = self.judged[kept[self.judged]]
        members = self.predicted[judged] + self.errors[:, kept[self.judged]]
        return Trial(against, members, self.loggers.values[None, judged])


def places_table(loggers: Loggers) -> pd.DataFrame:
    return loggers.table().drop(columns=loggers.quantity).assign(quantity=loggers.quantity)


def of_curves(
    curves: Curves,
    values: Values,
    posterior: Posterior | None,
    widening: float,
    scatter: float,
    stream: Stream,
) -> RecordOutlook:
    """With the unknowns' uncertainty, the drift and the noise, which is at least the `scatter`."""
    loggers, covariance = curves.recorder.loggers, block_diag(*curves.covariances(values))
    modelled, noises = curves.recorder.means(values), curves.statistics.noises(values, loggers.wells)[loggers.well]
    if posterior:
        curves.means(values)
        slopes = curves.jacobian(posterior.space, posterior.point)
        for each in curves.series:
            slopes[each.bins] = each.scored.T @ (each.scored @ slopes[each.bins])
        covariance += posterior.covariance(slopes)
    covariance = widening**2 * (covariance - np.diag(curves.averaged(noises) ** 2 / curves.counts))
    variances, noises = np.empty(len(noises)), noises.clip(scatter)
    for each in curves.series:
        variances[each.readings] = np.interp(loggers.times[each.readings], each.times, covariance.diagonal()[each.bins])
    judged = np.cumsum(curves.counts) - (curves.counts + 1) // 2
    predicted = modelled + _nuisances_in(loggers, loggers.values - modelled, curves.nuisances)
    std = np.sqrt(variances.clip(0) + noises**2)
    return RecordOutlook(
        loggers,
        modelled,
        predicted,
        std,
        judged,
        gaussian_draws(covariance + np.diag(noises[judged] ** 2), MEMBERS, stream.generator()),
    )


class LeftOut(NamedTuple):
    """What the other tests leave unexplained of each, or in a single test the other wells; by bin."""

    title: str
    misses: Array
    covariance: Array

    @classmethod
    def of(cls, curves: Curves, values: Values, posterior: Posterior) -> "LeftOut | None":
        tests = curves.recorder.loggers.test[[each.readings.start for each in curves.series]]
        title, groups = ("test", tests) if np.ptp(tests) else ("well", np.arange(len(tests)))
        if not (np.ptp(groups) and posterior.rest):
            return None
        linear, noise = (
            LinearCurves.at(curves, posterior.space, posterior.point),
            block_diag(*curves.scored_covariances(values)),
        )
        rooted, groups = posterior.rest.root(linear.jacobian), np.repeat(groups, [len(e.scored) for e in curves.series])
        absorbed = summed(posterior.space.comm, rooted @ rooted.T) * (groups[:, None] == groups)
        gain = curves.scored.T @ np.linalg.solve(noise - absorbed, noise).T
        return cls(title, gain @ linear.misfit, gain @ noise @ curves.scored)

    @property
    def widening(self) -> float:
        """The factor by which those misses are larger than the model expects, if they are."""
        variances = self.covariance.diagonal()
        return max(float(np.sqrt(np.mean(self.misses[variances > 0] ** 2 / variances[variances > 0]))), 1.0)

    def trial(self, curves: Curves, stream: Stream) -> Trial:
        members = curves.observed - self.misses + gaussian_draws(self.covariance, MEMBERS, stream.generator())
        return Trial(f"the fitted records, each {self.title} predicted from the others", members, curves.observed[None])


def from_other_wells(
    records: Periodograms,
    sources: int,
    loggers: Loggers,
    modelled: Array,
    columns: Indices,
    nuisances: Nuisances,
    values: Values,
    stream: Stream,
) -> RecordOutlook:
    """Each well by the records of the first so many `sources`, less its own. `columns` has its place among all."""
    (anomalies, law), lattice, wells = records.anomalies(values), records.lattice, columns[loggers.well]
    is_inside = np.abs(loggers.times - lattice.times.mean()) <= lattice.count * lattice.interval / 2
    implied = law.from_others(anomalies[:, :sources, None])[:, columns, 0]
    predicted = modelled + is_inside * lattice.at_readings(implied, loggers)
    predicted += _nuisances_in(loggers, loggers.values - predicted, nuisances)

    # The same is done to draws of the records. Turned round in time, a few of those make many members.
    draws = law.drawn(np.moveaxis(stream.normal(range(_DRAWS), *anomalies.shape), 0, -1))
    misses = draws - law.from_others(law.filled(draws, records.is_gap, records.cleaned)[:, :sources])
    std, judged = np.empty(len(wells)), np.unique(np.linspace(0, len(wells) - 1, _MOST_JUDGED).astype(int))
    errors, turns = (
        np.empty((MEMBERS, len(judged))),
        stream.child("turns").generator().integers(lattice.count, size=(MEMBERS, 1)),
    )
    for own in series_of(loggers):
        times, well = loggers.times[own], wells[own.start]
        rows = np.rint((times - lattice.start) / lattice.interval).astype(int) % lattice.count
        drawn = np.where(is_inside[own, None], misses[rows, well], draws[rows, well])
        drawn = cleaner(nuisances.at(times, (times[0], times[-1])))(drawn) if loggers.has_readings else drawn
        for part in (is_inside[own], ~is_inside[own]):
            std[own][part] = np.sqrt(np.sum(drawn[part] ** 2) / max(drawn[part].size, 1))
        is_own = (judged >= own.start) & (judged < own.stop)
        turned = (judged[is_own] - own.start + turns) % len(times)
        errors[:, is_own] = (drawn / std[own, None].clip(1e-300))[turned, np.arange(MEMBERS)[:, None] % _DRAWS]
    return RecordOutlook(loggers, modelled, predicted, std, judged, std[judged] * errors)


def _nuisances_in(loggers: Loggers, residuals: Array, nuisances: Nuisances) -> Array:
    found = np.zeros(len(residuals))
    for own in series_of(loggers) if loggers.has_readings else ():
        times = loggers.times[own]
        columns = nuisances.at(times, (times[0], times[-1]))
        found[own] = columns @ np.linalg.lstsq(columns, residuals[own])[0]
    return found
