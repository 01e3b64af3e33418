"""A model beside the batches of some records, each as an experiment with its own times and initial values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import together
from parinv.data.records import Clock, Records
from parinv.dynamics import Integrator, Kernels, System, Timeline
from parinv.dynamics.corrections import Scales
from parinv.dynamics.misfit import Experiment, Misfit
from parinv.dynamics.system import TIME
from parinv.dynamics.timeline import shortest_gap
from parinv.job.correction.schema import CorrectionSection
from parinv.job.equations.batches import Piece, batches_of_pieces
from parinv.job.equations.setup import Setup

_ASTRAY = 2.0
"""A path that strays from the data's mean so many times as far as the data do says nothing of the states' sizes."""


@dataclass(frozen=True)
class Trials:
    setup: Setup
    source: str
    labels: Sequence[str]
    clocks: Sequence[Clock]
    measured: Sequence[str]
    observed: Sequence[Array]
    """Each batch as it was recorded: sample, output."""
    misfit: Misfit
    """Of the uncorrected model. Its outputs are the measured quantities, then the other unknowns."""

    @classmethod
    def of(cls, setup: Setup, records: Records, section: CorrectionSection) -> Self:
        """Every rank calls it."""
        problem, run = setup.problem, setup.run
        measured = list(setup.quantities)
        system = replace(problem.system, outputs=list(dict.fromkeys([*measured, *problem.system.unknowns])))
        with run.timings.phase("compilation"), together(run.layout.world):
            kernels = Kernels(system)
        for name in section.known_initial:
            if name in measured or name not in problem.start.given:
                raise InputError(f"correction.known_initial: '{name}' is no hidden state with a value in model.initial")
        for name in measured:
            if name in records.columns and np.isnan(records.columns[name]).all():
                raise InputError(f"{records.source}: the column for '{name}' is blank; leave it out if that is hidden")
        with together(run.layout.world):
            batches = [_batch(setup, records, index, kernels, section) for index in range(len(records.labels))]
        experiments, observed = zip(*batches, strict=True)
        start = setup.box.start
        misfit = Misfit(
            integrator_of(setup, system, experiments[0], start),
            experiments,
            start,
            setup.box.sizes(start),
            np.ones(len(system.unknowns)),
            _weights(np.vstack(observed), setup.noise),
            run.layout.across,
        )
        clocks = [records.clock_of(index) for index in range(len(records.labels))]
        return cls(setup, records.source, records.labels, clocks, measured, observed, misfit)

    @property
    def system(self) -> System:
        return self.misfit.integrator.system

    @property
    def hidden(self) -> list[str]:
        return [name for name in self.system.states if name not in self.measured]

    @property
    def timelines(self) -> list[Timeline]:
        return [each.timeline for each in self.misfit.experiments]

    def on_its_steps(self, misfit: Misfit) -> Misfit:
        """A misfit to the same records, moved onto the steps of these trials."""
        pairs = zip(misfit.experiments, self.misfit.experiments, strict=True)
        return replace(misfit, experiments=[replace(e, timeline=own.timeline, series=own.series) for e, own in pairs])

    @property
    def first_point(self) -> Array:
        return _first_point(self.system, self.misfit.experiments[0], self.misfit.parameters)

    def uncorrected(self) -> list[Array]:
        return self.misfit.partial_curves()

    def errors(self, curves: Sequence[Array], skipped: Sequence[int] | None = None) -> dict[str, float]:
        """The root mean square error in each measured quantity, but for the `skipped` first rows of each batch."""
        batches = zip(curves, self.observed, skipped or [0] * len(curves), strict=True)
        ours, data = np.concatenate([[own[rows:], observed[rows:]] for own, observed, rows in batches], axis=1)
        with np.errstate(all="ignore"):
            squares = np.where(np.isnan(data), 0, (ours - data) ** 2).sum(axis=0) / (~np.isnan(data)).sum(axis=0)
        return dict(zip(self.measured, np.sqrt(squares).tolist(), strict=False))

    def while_near_data(self, misfit: Misfit) -> Misfit:
        """With each experiment cut short where, at the point zero, it goes astray."""
        count = len(self.measured)
        data = np.vstack(self.observed)[:, :count]
        centre = np.nanmean(data, axis=0)
        reach = _ASTRAY * np.maximum(np.nanmax(np.abs(data - centre), axis=0), 0.1 * np.abs(centre))
        experiments = []
        for curves, each in zip(misfit.partial_curves(), misfit.experiments, strict=True):
            near = (np.abs(curves[:, :count] - centre) <= reach).all(axis=1)
            kept = np.argmin(np.append(near, False)) if near[0] else np.isfinite(curves[:, 0]).sum()
            experiments.append(each.first(max(int(kept), 2)))
        return replace(misfit, experiments=experiments)

    def scales(self, misfit: Misfit) -> Scales:
        """From the data where they tell, and otherwise from the paths of `misfit` until these go astray."""
        system, near = self.system, self.while_near_data(misfit)
        data, paths = np.vstack(self.observed)[:, : len(self.measured)], near.curves(np.zeros(len(near.sizes)))
        pairs = zip(paths, near.experiments, strict=True)
        slopes = [_slopes(path, each.timeline.samples) for path, each in pairs]
        values = dict(zip(system.outputs, np.vstack(paths).T, strict=True))
        values |= dict(zip(self.measured, data.T, strict=True))
        values |= {name: np.hstack([each.series[name] for each in misfit.experiments]) for name in system.series}
        values[TIME] = np.hstack([each.timeline.samples for each in misfit.experiments])
        spreads = {name: _spread(column) for name, column in values.items()}
        speeds = dict(zip(system.outputs, np.sqrt(np.mean(np.vstack(slopes) ** 2, axis=0)), strict=True))
        rates = {name: float(max(speeds[name], spreads[name] / np.ptp(values[TIME]))) for name in system.states}
        return Scales({name: float(np.nanmean(column)) for name, column in values.items()}, spreads, rates)


def integrator_of(setup: Setup, system: System, experiment: Experiment, parameters: Array) -> Integrator:
    with setup.run.timings.phase("compilation"), together(setup.run.layout.world):
        return Integrator(Kernels(system), setup.problem.scheme_used, _first_point(system, experiment, parameters))


def _first_point(system: System, experiment: Experiment, parameters: Array) -> Array:
    series = [experiment.series[name][0] for name in system.series]
    return np.concatenate([experiment.initial, parameters, series, experiment.timeline.times[:1]])


def _batch(
    setup: Setup, records: Records, index: int, kernels: Kernels, section: CorrectionSection
) -> tuple[Experiment, Array]:
    """It runs from its first measured row to its last. Records that are yet to be made run through all their rows."""
    problem, system, label = setup.problem, kernels.system, records.labels[index]
    begin, end = setup.job.observations.window or (0.0, np.inf)
    slack = 1e-3 * (records.interval or shortest_gap(records.times, problem.dt))
    filled = {name: ~np.isnan(rows[index]) for name, rows in records.columns.items()}
    telling = [filled[name] for name in setup.quantities if name in filled] or list(filled.values())
    inside = (records.times >= begin - slack) & (records.times <= end + slack)
    rows = np.flatnonzero(inside & (np.any(telling, axis=0) if telling else True))
    if (count := len(np.unique(records.times[rows]))) < 2:
        place = " within observations.window" if setup.job.observations.window else ""
        raise InputError(f"{records.source}: batch '{label}' has {count} measured row(s){place}, and needs two")

    first = records.times[rows[0]]
    piece = Piece(index, first, np.arange(rows[0], rows[-1] + 1))
    times = records.times[piece.samples] - first
    batches = batches_of_pieces(replace(problem, first_row=system.states), records, system.outputs, times, [piece])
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
    start = replace(problem.start, given={**late, **problem.start.given, **given})
    for name in system.states:
        if name not in start.given and name not in start.guesses:
            raise InputError(f"model.initial.{name} is missing: a state that batch '{label}' does not measure needs it")
    point, _ = start.solve(kernels, setup.box.start, [known.known[name][0] for name in system.series])
    exact = [*(given if section.first_row == "pinned" else ()), *section.known_initial]
    fitted = observed.copy()
    fitted[0, [system.outputs.index(name) for name in exact]] = np.nan
    free = np.flatnonzero([name not in exact for name in system.states])
    return Experiment(timeline, point[: len(system.unknowns)], free, known.known, fitted), observed


def _slopes(path: Array, times: Array) -> Array:
    steps = np.diff(times)
    return np.diff(path, axis=0)[steps > 0] / steps[steps > 0, None]  # replicates have no step between them


def _spread(values: Array) -> float:
    """Of a constant, its size; of nothing or of zeros, 1."""
    values = values[np.isfinite(values)]
    if not values.any():
        return 1.0
    size = np.abs(values).max()
    return float(values.std() if values.std() > 1e-6 * size else size)


def _weights(observed: Array, noise: Array) -> Array:
    """They give the data a spread of about 1; in the ratios of the sensors' precisions, if the job states them all."""
    weights = 1 / np.array([_spread(column) for column in observed.T])
    if noise.all():
        weights[: len(noise)] = np.sqrt(np.mean((noise * weights[: len(noise)]) ** -2)) ** -1 / noise
    return weights
