"""A model beside the batches of some records, each as a course with its own times and initial values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import together
from parinv.correction.misfit import Course, Misfit
from parinv.correction.settings import Correction
from parinv.correction.terms import Scales
from parinv.data.records import Clock, Records
from parinv.dynamics import Integrator, Kernels, System, Timeline
from parinv.dynamics.system import TIME
from parinv.dynamics.timeline import shortest_gap
from parinv.series.batches import Piece, batches_of_pieces
from parinv.series.model import DynamicModel
from parinv.series.pictures import time_columns
from parinv.series.setup import Setup

_ASTRAY = 2.0
"""A path that strays from the data's mean so many times as far as the data do says nothing of the states' sizes."""


@dataclass(frozen=True)
class Trials:
    setup: Setup
    records: Records
    section: Correction
    observed: Sequence[Array]
    """Each batch as it was recorded: sample, output."""
    misfit: Misfit
    """Of the uncorrected model. Its outputs are the measured quantities, then the other unknowns."""

    @classmethod
    def of(
        cls,
        setup: Setup,
        records: Records,
        section: Correction,
        initial: Mapping[str, float] = {},
        alone: bool = False,
        since: float | None = None,
    ) -> Self:
        """`initial` values overrule the model's. Records that stand `alone` hold all inputs, and have no window.

        A forecast runs `since` that time, through all rows.
        """
        run, measured, model = setup.run, setup.quantities, setup.model
        start = replace(model.start, given={**model.start.given, **initial})
        model = replace(model, start=start, first_row=model.system.states, schedules={} if alone else model.schedules)
        system = replace(model.system, outputs=list(dict.fromkeys([*measured, *model.system.unknowns])))
        with run.timings.phase("compilation"), together(run.layout.world):
            kernels = Kernels(system)
        for name in section.known_initial:
            if name in measured or name not in model.start.given:
                raise InputError(f"correction.known_initial: '{name}' is no hidden state with a value in model.initial")
        for name in measured:
            if name in records.columns and np.isnan(records.columns[name]).all():
                raise InputError(f"{records.source}: the column for '{name}' is blank; leave it out if that is hidden")
        with together(run.layout.world):
            window = None if alone else setup.term.window
            spans = (
                _measured(setup, records, index, window) if since is None else _asked(records, index, since)
                for index in range(len(records.labels))
            )
            batches = [_batch(setup, model, records, each, kernels, section) for each in spans]
        (courses, observed), first = zip(*batches, strict=True), setup.box.start
        integrator = Integrator(kernels, model.scheme_used, first_point(system, courses[0], first))
        sizes, weights = setup.box.sizes(first), _weights(np.vstack(observed), setup.noise)
        misfit = Misfit(integrator, courses, first, sizes, np.ones(len(system.unknowns)), weights, run.layout.across)
        return cls(setup, records, section, observed, misfit)

    @property
    def measured(self) -> Sequence[str]:
        return self.setup.quantities

    @property
    def system(self) -> System:
        return self.misfit.integrator.system

    @property
    def hidden(self) -> list[str]:
        return [name for name in self.system.states if name not in self.measured]

    @property
    def timelines(self) -> list[Timeline]:
        return [each.timeline for each in self.misfit.courses]

    @property
    def clocks(self) -> list[Clock]:
        return [self.records.clock_of(index) for index in range(len(self.observed))]

    @property
    def places(self) -> pd.DataFrame:
        """The batch and the time of each sample."""
        batches = zip(self.records.labels, self.clocks, self.timelines, strict=True)
        tables = [pd.DataFrame({"batch": label} | time_columns(clock, each.samples)) for label, clock, each in batches]
        return pd.concat(tables, ignore_index=True)

    @property
    def stated_noise(self) -> float:
        """The least, in the units of a weighted residual."""
        return float((self.setup.noise * self.misfit.weights[: len(self.measured)]).min())

    def errors(self, curves: Sequence[Array], skipped: Sequence[int] | None = None) -> dict[str, float]:
        """The root mean square error in each measured quantity, but for the `skipped` first rows of each batch."""
        batches = zip(curves, self.observed, skipped or [0] * len(curves), strict=True)
        ours, data = np.concatenate([[own[rows:], observed[rows:]] for own, observed, rows in batches], axis=1)
        with np.errstate(all="ignore"):
            squares = np.where(np.isnan(data), 0, (ours - data) ** 2).sum(axis=0) / (~np.isnan(data)).sum(axis=0)
        return dict(zip(self.measured, np.sqrt(squares).tolist(), strict=False))

    def scales(self, misfit: Misfit) -> Scales:
        """From the data where they tell, and otherwise from the paths of `misfit` until these go astray."""
        system, data = self.system, np.vstack(self.observed)[:, : len(self.measured)]
        centre, paths, slopes = np.nanmean(data, axis=0), [], []
        reach = _ASTRAY * np.maximum(np.nanmax(np.abs(data - centre), axis=0), 0.1 * np.abs(centre))
        for path, timeline in zip(misfit.partial_curves(), self.timelines, strict=True):
            near = (np.abs(path[:, : len(centre)] - centre) <= reach).all(axis=1)
            kept = max(np.argmin(np.append(near, False)) if near[0] else np.isfinite(path[:, 0]).sum(), 2)
            steps = np.diff(timeline.samples[:kept])
            paths.append(path[:kept])
            slopes.append(np.diff(path[:kept], axis=0)[steps > 0] / steps[steps > 0, None])  # but for replicates
        values = dict(zip(system.outputs, np.vstack(paths).T, strict=True))
        values |= dict(zip(self.measured, data.T, strict=True))
        values |= {name: np.hstack([each.series[name] for each in misfit.courses]) for name in system.series}
        values[TIME] = np.hstack([each.timeline.samples for each in misfit.courses])
        spreads = {name: _spread(column) for name, column in values.items()}
        speeds = dict(zip(system.outputs, np.sqrt(np.mean(np.vstack(slopes) ** 2, axis=0)), strict=True))
        rates = {name: float(max(speeds[name], spreads[name] / np.ptp(values[TIME]))) for name in system.states}
        return Scales({name: float(np.nanmean(column)) for name, column in values.items()}, spreads, rates)


def integrator_of(setup: Setup, system: System, course: Course, parameters: Array) -> Integrator:
    with setup.run.timings.phase("compilation"), together(setup.run.layout.world):
        return Integrator(Kernels(system), setup.model.scheme_used, first_point(system, course, parameters))


def first_point(system: System, course: Course, parameters: Array) -> Array:
    series = [course.series[name][0] for name in system.series]
    return np.concatenate([course.initial, parameters, series, course.timeline.times[:1]])


def _measured(setup: Setup, records: Records, index: int, window: tuple[float, float] | None) -> Piece:
    """A batch runs from its first measured row to its last. One that is yet to be made runs through all its rows."""
    label, (begin, end) = records.labels[index], window or (0.0, np.inf)
    slack = 1e-3 * (records.interval or shortest_gap(records.times, setup.model.dt))
    filled = {name: ~np.isnan(rows[index]) for name, rows in records.columns.items()}
    telling = [filled[name] for name in setup.quantities if name in filled] or list(filled.values())
    inside = (records.times >= begin - slack) & (records.times <= end + slack)
    rows = np.flatnonzero(inside & (np.any(telling, axis=0) if telling else True))
    if (count := len(np.unique(records.times[rows]))) < 2:
        place = " within observations.window" if window else ""
        raise InputError(f"{records.source}: batch '{label}' has {count} measured row(s){place}, and needs two")
    return Piece(index, records.times[rows[0]], rows)


def _asked(records: Records, index: int, since: float) -> Piece:
    """Rows before the start serve only to give the inputs."""
    rows = np.flatnonzero((records.times >= since) & (True if records.rows is None else records.rows[index]))
    if not (records.times[rows] > since).any():
        raise InputError(f"{records.source}: no time lies after t = {since:g}, where the corrected model starts")
    return Piece(index, since, rows)


def _batch(
    setup: Setup, model: DynamicModel, records: Records, sampled: Piece, kernels: Kernels, section: Correction
) -> tuple[Course, Array]:
    system, label, first, rows = kernels.system, records.labels[sampled.batch], sampled.shift, sampled.samples
    piece = replace(sampled, samples=np.arange(rows[0], rows[-1] + 1))
    times = records.times[piece.samples] - first
    batches = batches_of_pieces(model, records, system.outputs, times, [piece])
    setup.bridged.update(batches.bridged)
    [known], samples = batches.experiments, rows - rows[0]
    timeline = Timeline(batches.timeline.times + first, batches.timeline.sampled[samples])
    observed = batches.observed[0, samples]
    observed[:, len(setup.quantities) :] = np.nan

    given = {name: value for name, value in known.initial.items() if name in setup.quantities}
    late = {  # a state that is measured, but not in the first row
        name: float(column[~np.isnan(column)][0])
        for name, column in zip(system.outputs, observed.T, strict=True)
        if name in system.states and not np.isnan(column).all()
    }
    start = replace(model.start, given={**late, **model.start.given, **given})
    for name in system.states:
        if name not in start.given and name not in start.guesses:
            raise InputError(f"model.initial.{name} is missing: a state that batch '{label}' does not measure needs it")
    point, _ = start.solve(kernels, setup.box.start, [known.known[name][0] for name in system.series])
    is_fitted = section.first_row == "fitted" if section.first_row else setup.has_data and setup.noise.all()
    exact = [*(() if is_fitted else given), *section.known_initial]
    fitted = observed.copy()
    fitted[0, [system.outputs.index(name) for name in exact]] = np.nan
    free = np.flatnonzero([name not in exact for name in system.states])
    return Course(timeline, point[: len(system.unknowns)], free, known.known, fitted), observed


def _spread(values: Array) -> float:
    """Of a constant, its size; of nothing or of zeros, 1."""
    values = values[np.isfinite(values)]
    if not values.any():
        return 1.0
    size = np.abs(values).max()
    return float(values.std() if values.std() > 1e-6 * size else size)


def _weights(observed: Array, noise: Array) -> Array:
    """They give the data a spread of about 1; in the ratios of the sensors' precisions, if the user states them all."""
    weights = 1 / np.array([_spread(column) for column in observed.T])
    if noise.all():
        weights[: len(noise)] = np.sqrt(np.mean((noise * weights[: len(noise)]) ** -2)) ** -1 / noise
    return weights
