"""The default score of ambient records, from the exact covariance of small fluctuations."""

from collections.abc import Mapping

import numpy as np

from parinv.base.errors import InputError
from parinv.base.parallel import together
from parinv.dynamics import Ensemble
from parinv.dynamics.stationary import Filter, Linearisation, Stationary
from parinv.job.equations.batches import Batches
from parinv.job.equations.scoring import NOTHING_TO_SCORE, Scored, Total
from parinv.job.equations.setup import Setup
from parinv.job.grid.schema import GridJob
from parinv.objective import Objective
from parinv.scores import DawidSebastiani
from parinv.scores.features import Composed
from parinv.scores.series import Series

_SLIGHT_DECAY = 1e-5
"""In 1/s. It bounds the wandering frequency of a grid that has no governors."""
_LEAST_NOISE = 1e-2
"""Relative to a series' spread. Below it, the score would weigh what is not linear in the grid's response."""


def is_linear(job: GridJob, series: Mapping[str, Series]) -> bool:
    """Whether the job lets ambient records be scored so: the series must be linear, and blind to a constant."""
    wanted = job.model.linear and job.model.scheme in (None, "trapezoid") and job.score.kind == "dawid-sebastiani"
    return wanted and all(entry.differences and (entry.value or entry.angle) for entry in series.values())


def ambient_total(setup: Setup, batches: Batches, scored: Scored, ensemble: Ensemble) -> Total:
    problem, run, timeline = setup.problem, setup.run, batches.timeline
    with together(run.layout.world):
        values = Composed(scored.features)(batches.observed)[0]
        length, rows = values.shape[1], values.reshape(len(batches.observed), -1, values[0].size)
        if not len(rows := rows[~np.isnan(rows).all(axis=(1, 2))]):
            raise InputError(NOTHING_TO_SCORE)
        linear = _filter(batches, scored)
        noise = setup.noise * setup.job.score.noise
        sizes = np.array([problem.sensors.get(quantity, "") for quantity in batches.quantities])
        sensors = {
            index: linear.noise_covariance(noise * (sizes == name) / entry.first, length)
            for index, (name, entry) in enumerate(problem.parameters.items())
            if name in sizes
        }
        covariance = linear.noise_covariance(noise * (sizes == ""), length)
        floor = np.tile(np.ma.masked_invalid(values).var(axis=(0, 1)).filled(1.0), length) * _LEAST_NOISE**2
        covariance += np.diag((floor - np.diag(linear.noise_covariance(noise, length))).clip(0))
        score = DawidSebastiani(rows.reshape(-1, rows.shape[2]), covariance)
        with run.timings.phase("compilation"):
            system, processes = ensemble.integrator.system, ensemble.draws.processes
            linearisation = Linearisation(system, ensemble.start, processes, setup.box.start)
    # An oscillation with no damping gains variance for as long as the records last.
    least, modes = 1 / (len(rows) * np.ptp(timeline.samples)), linearisation.modes
    decay = least if (modes.real[modes.imag > least] > -least).any() else _SLIGHT_DECAY
    stride = int(timeline.sampled[1] - timeline.sampled[0])
    step = float(timeline.samples[1] - timeline.samples[0]) / stride
    model = Stationary(linearisation, linear, length, step, stride, decay, sensors, run.layout)
    objective = Objective(model, score, 0, run.layout, weight=score.batches, timings=run.timings)  # type: ignore[arg-type]
    return Total([objective], [ensemble], [rows], scenarios=np.inf)


def is_undamped(total: Total) -> bool:
    model: object = total.objectives[0].model
    return isinstance(model, Stationary) and model.decay != _SLIGHT_DECAY


def _filter(batches: Batches, scored: Scored) -> Filter:
    """The pullback of the features, short of the pooling, gives their taps."""
    assert scored.section and batches.interval
    entries = scored.section.series.values()
    period = max(round((scored.section.block or 0) / batches.interval), 1)
    span = period * (1 + max(entry.differences for entry in entries))
    offsets, pullback = Composed(scored.features[:-1])(np.zeros((len(entries), span, len(batches.quantities))))
    return Filter(pullback(np.eye(len(entries))[:, None]).transpose(1, 0, 2), period, offsets[0, 0])
