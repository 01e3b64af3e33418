"""The baseline, which ignores the ensemble's spread."""

from collections.abc import Sequence

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from parinv.base.chain import Array
from parinv.base.errors import InputError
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
