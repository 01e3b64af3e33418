"""The default score of ambient records, from the exact covariance of small fluctuations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from parinv.base.chain import MomentModel
from parinv.base.errors import InputError
from parinv.dynamics import Ensemble
from parinv.dynamics.stationary import Filter, LinearisedSystem, Stationary
from parinv.objective import Objective
from parinv.scores import DawidSebastiani
from parinv.scores.features import Composed
from parinv.scores.noise import WithExactNoise
from parinv.series.batches import Batches
from parinv.series.objective import NOTHING_TO_SCORE, BatchScores, ScoredExperiment, known_noise, scored_rows
from parinv.series.scoring import Scored
from parinv.series.setup import Setup

_SLIGHT_DECAY = 1e-5
"""In 1/s. It bounds the wandering frequency of a grid that has no governors."""
_LEAST_NOISE = 1e-2
"""Relative to a series' spread. Below it, the score would weigh what is not linear in the grid's response."""


def ambient_scores(setup: Setup, batches: Batches, scored: Scored, ensembles: Sequence[Ensemble]) -> BatchScores:
    [ensemble], run, timeline = ensembles, setup.run, batches.timeline
    if not len(rows := scored_rows(scored, batches.observed)):
        raise InputError(NOTHING_TO_SCORE)
    values, linear = Composed(scored.features)(batches.observed)[0], _filter(batches, scored)
    length, own = values.shape[1], len(setup.names) - len(setup.sensors)
    covariance = linear.noise_covariance(known_noise(setup), length)
    floor = np.tile(np.ma.masked_invalid(values).var(axis=(0, 1)).filled(1.0), length) * _LEAST_NOISE**2
    covariance += np.diag(
        (floor - np.diag(linear.noise_covariance(setup.noise * setup.term.score.noise, length))).clip(0)
    )
    score = DawidSebastiani(rows.reshape(-1, rows.shape[2]), covariance)
    with run.timings.phase("compilation"):
        system = replace(ensemble.integrator.system, parameters=setup.names[:own])
        linearised = LinearisedSystem(system, ensemble.start, setup.model.processes, setup.box.start[:own])
    # An oscillation with no damping gains variance for as long as the records last.
    least, modes = 1 / (len(rows) * np.ptp(timeline.samples)), linearised.modes
    decay = least if (modes.real[modes.imag > least] > -least).any() else _SLIGHT_DECAY
    stride = int(timeline.sampled[1] - timeline.sampled[0])
    step = float(timeline.samples[1] - timeline.samples[0]) / stride
    model: MomentModel = Stationary(linearised, linear, length, step, stride, decay, run.layout)
    if sensors := [linear.noise_covariance(factors, length) for factors in setup.sensors.values()]:
        model = WithExactNoise(model, sensors, run.layout)
    objective = Objective(model, score, 0, run.layout, weight=score.batches, timings=run.timings)
    return BatchScores.of(setup, [ScoredExperiment(objective, objective, ensemble, rows)], np.inf, own)


def is_undamped(scores: BatchScores) -> bool:
    model: object = scores.experiments[0].objective.model
    model = model.model if isinstance(model, WithExactNoise) else model
    return isinstance(model, Stationary) and model.decay != _SLIGHT_DECAY


def _filter(batches: Batches, scored: Scored) -> Filter:
    """The pullback of the features, short of the pooling, gives their taps."""
    assert scored.section and batches.interval
    entries = scored.section.series.values()
    period = max(round((scored.section.block or 0) / batches.interval), 1)
    span = period * (1 + max(entry.differences for entry in entries))
    offsets, pullback = Composed(scored.features[:-1])(np.zeros((len(entries), span, len(batches.quantities))))
    return Filter(pullback(np.eye(len(entries))[:, None]).transpose(1, 0, 2), period, offsets[0, 0])
