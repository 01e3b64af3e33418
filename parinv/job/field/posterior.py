"""From the best-fitting field to its posterior: the mean, the standard deviation, samples and forecasts."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from parinv.base.chain import Array, Function
from parinv.base.parallel import blocks_of, summed
from parinv.inference.ensembles import ensemble_moments
from parinv.inference.optimiser import Fit
from parinv.job.field.fitting import Fitting
from parinv.objective import Objective
from parinv.pde.paths import FieldModel
from parinv.scores import DawidSebastiani
from parinv.uncertainty.laplace import Laplace, laplace_at
from parinv.uncertainty.level import LevelAverage, LevelPosterior

_EXACT_VERTICES = 10_000
_PROBES = 1024
"""On a larger mesh, the variance is the mean square of this many draws: the deviation is then good to 2%."""
_JACOBIAN_BYTES, _JACOBIAN_WELLS = 2**31, 5000
_LEVEL_LOOSENESS = 200
_USUAL_RANK = 40


class FieldPosterior:
    """A density over the field's level and, at a given level, a Laplace approximation."""

    def __init__(self, fitting: Fitting, objective: Objective, mode: Fit) -> None:
        self._fitting, self._objective = fitting, objective
        self._prior, self._run, self._comm = fitting.prior, fitting.run, fitting.domain.comm
        self.level_fits: list[Fit] = []
        self._levels = self._average_levels(mode.point)
        self._point = self._levels.mean if self._levels else mode.point
        self.mean = self._prior.parameters(self._point)

    @cached_property
    def laplace(self) -> Laplace:
        objective, settings = self._objective, self._fitting.job.uncertainty
        if isinstance(objective.score, DawidSebastiani):
            moments = ensemble_moments(objective.model, self.mean, objective.scenarios, objective.layout)
            objective = replace(objective, score=objective.score.expected_under(moments))

        def function(point: Array) -> tuple[float, Array]:
            self._run.pause()
            return objective(point)

        first = math.ceil(1.4 * self._levels.rank) + 10 if self._levels else _USUAL_RANK
        trial = self._prior.white_noise(self._run.stream("eigenvectors"))
        held = self._levels.axis if self._levels else None
        with self._run.progress.task("finding the directions that the data inform"):
            found, enough = laplace_at(function, self._point, trial, self._comm, range(first, settings.max_rank), held)
        if not enough:
            self._fitting.notes.append(
                f"The data inform more than {settings.max_rank} directions (uncertainty.max_rank), "
                "so the standard deviation errs on the large side."
            )
        return found

    def deviation(self) -> Array:
        """The field's standard deviation at each vertex."""
        size, layout, stream = len(self._point), self._run.layout, self._run.stream("probes")
        total, first = self._comm.allreduce(size), layout.within.exscan(size) or 0
        exact, variance, laplace = total <= _EXACT_VERTICES, np.zeros(size), self.laplace
        for rows in blocks_of(layout.share(total if exact else _PROBES), 64):
            if exact:
                probes = np.eye(len(rows), size, rows.start - first)
            else:
                probes = np.array([self._prior.white_noise(stream, row) for row in rows]) / math.sqrt(_PROBES)
            variance += np.sum(self._prior.colour(laplace.root(probes)) ** 2, axis=0)
        variance = summed(layout.across, variance)
        if self._levels:
            variance += np.sum(self._prior.colour(self._levels.deviations) ** 2, axis=0)
        return np.sqrt(variance)

    def sample(self, number: int) -> Array:
        stream = self._run.stream("posterior")
        centre = (
            self._levels.at_quantile(stream.child("level").generator(number).random()) if self._levels else self._point
        )
        return self._prior.parameters(centre + self.laplace.root(self._prior.white_noise(stream, number)))

    def output_covariance(self, model: FieldModel) -> Array:
        """Of the readings under the mean forcing, to first order in the field."""
        if not self._has_room_for(model):
            self._fitting.notes.append(
                "There are too many wells for the predictions to include the field's uncertainty."
            )
            return np.zeros((len(model.sensors),) * 2)
        jacobian = model.jacobian(self.mean, self._prior.whiten_gradients)
        rooted = self.laplace.root(jacobian)
        covariance = summed(self._comm, rooted @ rooted.T)
        if self._levels:
            moved = summed(self._comm, jacobian @ self._levels.deviations.T)
            covariance += moved @ moved.T
        return covariance

    def _has_room_for(self, model: FieldModel) -> bool:
        wells, vertices = len(model.sensors), self._fitting.domain.space.dim() / self._comm.size
        return wells <= _JACOBIAN_WELLS and 8 * wells * vertices <= _JACOBIAN_BYTES

    def _average_levels(self, mode: Array) -> LevelPosterior | None:
        fitting, score, model = self._fitting, self._objective.score, self._fitting.model
        if not (isinstance(score, DawidSebastiani) and model.modes and fitting.job.uncertainty.average_level):
            return None
        if not self._has_room_for(model):
            fitting.notes.append("There are too many wells to average over the level; the best fit may lie too high.")
            return None

        def minimise(function: Function, position: float) -> Fit:
            self.level_fits.append(fitting.minimise(function, f"level {position:+.3f}", _LEVEL_LOOSENESS))
            self._run.pause()
            return self.level_fits[-1]

        def jacobian(point: Array) -> Array:
            return model.jacobian(self._prior.parameters(point), self._prior.whiten_gradients)

        axis = self._prior.pull_back(fitting.domain.volumes)
        axis /= math.sqrt(self._comm.allreduce(float(axis @ axis)))
        return LevelAverage(self._objective, score, jacobian, axis, minimise).around(mode)
