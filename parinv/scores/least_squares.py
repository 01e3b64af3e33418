"""The baseline, which ignores the ensemble's spread."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from parinv.base.chain import Array, Model
from parinv.base.errors import InputError, SolveError
from parinv.scores.base import Evaluation, Score


class LeastSquares(Score):
    """½ Σ ((ensemble mean − observed) / noise)², with one standard deviation `noise` for all outputs or for each."""

    def __init__(self, observed: ArrayLike, noise: ArrayLike = 1.0) -> None:
        super().__init__(observed)
        self.noise = np.broadcast_to(np.asarray(noise, dtype=float), self.outputs)
        if not (self.noise > 0).all():
            raise InputError("least squares divides by the sensor noise, which must be positive")

    def evaluate(self, blocks: Sequence[Array], comm: MPI.Comm) -> Evaluation:
        count = self.count(blocks, comm)
        misfit = np.where(np.isnan(self.observed), 0.0, self.total(blocks, comm) / count - self.observed) / self.noise
        gradient = misfit.mean(axis=0) / (self.noise * count)
        return 0.5 * float(np.sum(misfit**2)) / self.batches, (np.tile(gradient, (len(block), 1)) for block in blocks)

    def of_each(self, observed: Array, blocks: Sequence[Array], comm: MPI.Comm) -> Array:
        mean = self.total(blocks, comm) / self.count(blocks, comm)
        return 0.5 * np.nansum(((mean - observed) / self.noise) ** 2, axis=1)


@dataclass(frozen=True)
class PathLikelihood:
    """Least squares for a model's one path, where the noise is fitted too: Σ ½ (residual / noise)² + log noise.

    The parameters are the model's, then a size for each row of `factors`. Every rank does all of the work.
    """

    model: Model
    observed: Array
    known: Array
    """The noise of each output is this plus sizes · factors."""
    factors: Array

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        own, sizes = np.split(parameters, [-len(self.factors)])
        simulation, noise = self.model.at(own), self.known + sizes @ self.factors
        path = simulation.forward(range(1))
        misfit = (path.ravel() - self.observed) / noise
        simulation.pull_back(range(1), (np.nansum(misfit, axis=0) / noise).reshape(path.shape))
        slopes = self.factors @ (np.nansum(1 - misfit**2, axis=0) / noise)
        return float(_log_densities(misfit, noise).sum()), np.append(simulation.gradient(), slopes)

    def value(self, parameters: Array) -> float:
        return float(self.of_each(parameters, self.observed).sum())

    def of_each(self, parameters: Array, observed: Array) -> Array:
        own, sizes = np.split(parameters, [-len(self.factors)])
        noise = self.known + sizes @ self.factors
        return _log_densities((self.model.at(own).forward(range(1)).ravel() - observed) / noise, noise)


def _log_densities(misfit: Array, noise: Array) -> Array:
    if not np.isfinite(values := np.nansum(misfit**2 / 2 + np.log(noise), axis=1)).all():
        raise SolveError("the score or its gradient is not finite")
    return values
