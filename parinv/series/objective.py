"""From a term's score, its batches and their ensembles, to its objective."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from parinv.base.chain import Array, Model, MomentModel
from parinv.base.errors import InputError, SolveError
from parinv.dynamics import Ensemble
from parinv.objective import Objective
from parinv.scores import LeastSquares, Score, features
from parinv.scores.least_squares import PathLikelihood
from parinv.scores.noise import SensorNoise, WithDrawnNoise, WithExactNoise
from parinv.scores.rule import build_score
from parinv.series.batches import Batches
from parinv.series.scoring import MEMBERS_PER_OUTPUT, Scored
from parinv.series.setup import Setup

NOTHING_TO_SCORE = "observations: nothing is left to score, because every sample or feature in the window is a gap"
_NUGGET = 1e-5
"""Noise, relative to a series' spread, that keeps the covariance regular where an output is the same in all paths."""
_NOMINAL_NOISE = 1e-2
"""What least squares takes the noise to be, relative to a series' spread, where none is stated."""


class ScoredExperiment(NamedTuple):
    objective: Objective | PathLikelihood
    quick: Objective | PathLikelihood
    """The same, with nothing kept for a gradient."""
    ensemble: Ensemble
    observed: Array
    """Batch, row, output. No batch is blank."""


@dataclass(frozen=True)
class BatchScores:
    """The score summed over the observed rows of all experiments, times `weight`."""

    experiments: Sequence[ScoredExperiment]
    scenarios: float
    """Infinite where the ensemble's moments have no error."""
    weight: float
    taken: NDArray[np.intp]
    """The positions of the parameters that the experiments' objectives take: the model's, then the fitted noises."""
    noises: NDArray[np.intp]

    @classmethod
    def of(cls, setup: Setup, experiments: Sequence[ScoredExperiment], scenarios: float, own: int) -> "BatchScores":
        """The model takes the first `own` parameters."""
        if not experiments:
            raise InputError(NOTHING_TO_SCORE)
        noises = np.array([setup.names.index(name) for name in setup.sensors], dtype=int)
        return cls(experiments, scenarios, setup.term.score.weight or 1.0, np.append(np.arange(own), noises), noises)

    @property
    def rows(self) -> int:
        return sum(math.prod(each.observed.shape[:2]) for each in self.experiments)

    @property
    def batches(self) -> int:
        return sum(len(each.observed) for each in self.experiments)

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        values, gradients = zip(*(each.objective(self._taken(parameters)) for each in self.experiments), strict=True)
        gradient = np.zeros(len(parameters))
        np.add.at(gradient, self.taken, np.sum(gradients, axis=0))
        return self.weight * sum(values), self.weight * gradient

    def value(self, parameters: Array) -> float:
        return self.weight * sum(each.quick.value(self._taken(parameters)) for each in self.experiments)

    def by_batch(self, parameters: Array, observed: Sequence[Array]) -> Array:
        """The share of each batch, as (draw, batch), for one or more draws of data shaped like the observed."""
        return np.hstack([self.of_experiment(number, parameters, rows) for number, rows in enumerate(observed)])

    def of_experiment(self, number: int, parameters: Array, observed: Array) -> Array:
        """Likewise, for the batches of one."""
        shares = self.experiments[number].quick.of_each(
            self._taken(parameters), observed.reshape(-1, observed.shape[-1])
        )
        return self.weight * shares.reshape(observed.shape[:-1]).sum(axis=-1)

    def _taken(self, parameters: Array) -> Array:
        if (parameters[self.noises] <= 0).any():
            raise SolveError("a sensor noise is not positive")
        return parameters[self.taken]


def scored_rows(scored: Scored, observed: Array) -> Array:
    """The batches that have anything to score, as (batch, row, output)."""
    values = features.Composed(scored.features)(observed)[0]
    rows = values.reshape(len(observed), -1, values[0].size)
    return rows[~np.isnan(rows).all(axis=(1, 2))]


def known_noise(setup: Setup) -> Array:
    """Each quantity's, as far as it enters the score and is not fitted."""
    return np.where(np.any([*setup.sensors.values()], axis=0) | (not setup.term.score.noise), 0.0, setup.noise)


def ensemble_scores(setup: Setup, batches: Batches, scored: Scored, ensembles: Sequence[Ensemble]) -> BatchScores:
    """There is an ensemble for each experiment."""
    rule, run, random = setup.term.score, setup.run, bool(setup.model.processes)
    # For an ensemble of one, the default score is least squares.
    least_squares = rule.kind == "least-squares" or (rule.kind == "dawid-sebastiani" and not random)
    noise, fitted = known_noise(setup), np.reshape([*setup.sensors.values()], (-1, len(setup.noise)))
    everything = features.Composed(scored.features)(batches.observed)[0]
    spread, length = features.Standardised.like(everything).std, everything.shape[1]
    scenarios = setup.scenarios if random else 1
    members, outputs = scenarios * len(everything) // len(batches.observed), everything[0].size

    # Noise is drawn, so that it passes through the features. Only a small ensemble needs it added exactly.
    is_noisy = noise + fitted.sum(axis=0) > 0
    is_small = members < 4 * outputs and is_noisy.all()
    exact = rule.is_log_density and not scored.features and (least_squares or is_small)
    drawn = random and not exact and not least_squares
    if len(fitted) and not (rule.noise and (drawn or (exact and least_squares != random))):
        raise InputError(
            f"observations.noise: '{min(setup.sensors)}' cannot be fitted by this score. It needs score.noise. Under "
            "a random forcing any score but least squares will do; without one, the default score with no features"
        )
    if rule.kind == "dawid-sebastiani" and drawn and members <= outputs + 2:
        raise InputError(
            f"scenarios = {scenarios} cannot give the covariance of {outputs} outputs; use about "
            f"{MEMBERS_PER_OUTPUT} for each, or score fewer outputs with features.block or features.pool"
        )
    floor = (_NOMINAL_NOISE if least_squares else _NUGGET) * spread
    level = np.tile(np.where(is_noisy, noise, floor) if exact else floor, length)
    sensors, *sized = (SensorNoise(std, setup.stream.child("noise")) for std in (noise, *fitted))
    factors, positions = np.tile(fitted, length), np.repeat(scored.times[:length], len(spread))

    def objectives(ensemble: Ensemble, rows: Array) -> list[Objective | PathLikelihood]:
        paths = [ensemble, replace(ensemble, derivatives="none")]
        if sized and not random:
            return [PathLikelihood(each, rows, level, factors) for each in paths]
        models: Sequence[Model | MomentModel] = paths
        if sized and drawn:
            models = [WithDrawnNoise(each, sized) for each in paths]
        elif sized:
            models = [WithExactNoise(each, [np.diag(row**2) for row in factors], run.layout) for each in paths]
        if least_squares:
            score: Score = LeastSquares(rows, level)
        else:
            score = build_score(rule, rows, level, positions, None if exact else members).smoothed()
        added = sensors if drawn and noise.any() else None
        return [
            Objective(each, score, scenarios, run.layout, added, scored.features, len(rows), run.timings)
            for each in models
        ]

    experiments = []
    for experiment, ensemble in zip(batches.experiments, ensembles, strict=True):
        if len(rows := scored_rows(scored, batches.observed[experiment.batches])):
            objective, quick = objectives(ensemble, rows.reshape(-1, outputs))
            experiments.append(ScoredExperiment(objective, quick, ensemble, rows))
    return BatchScores.of(setup, experiments, scenarios if random else math.inf, len(setup.names))
