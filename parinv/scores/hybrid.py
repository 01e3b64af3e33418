"""The energy score, which sees bias, added to the variogram score, which sees correlation."""

import copy
from collections.abc import Sequence

from mpi4py import MPI
from numpy.typing import ArrayLike

from parinv.base.chain import Array
from parinv.scores.base import Evaluation, Score
from parinv.scores.energy import Energy
from parinv.scores.variogram import Variogram


class Hybrid(Score):
    """alpha × energy + beta × variogram."""

    def __init__(
        self,
        observed: ArrayLike,
        alpha: float = 0.1,
        beta: float = 0.9,
        p: float = 2,
        weights: ArrayLike | None = None,
        fair: bool = False,
    ) -> None:
        super().__init__(observed)
        self.alpha, self.energy = alpha, Energy(observed, fair)
        self.beta, self.variogram = beta, Variogram(observed, p, weights, fair)

    def smoothed(self) -> "Hybrid":
        score = copy.copy(self)
        score.variogram = self.variogram.smoothed()
        return score

    def evaluate(self, blocks: Sequence[Array], comm: MPI.Comm) -> Evaluation:
        energy, energy_gradients = self.energy.evaluate(blocks, comm)
        variogram, variogram_gradients = self.variogram.evaluate(blocks, comm)
        gradients = zip(energy_gradients, variogram_gradients, strict=True)
        return self.alpha * energy + self.beta * variogram, (self.alpha * a + self.beta * b for a, b in gradients)

    def of_each(self, observed: Array, blocks: Sequence[Array], comm: MPI.Comm) -> Array:
        energy, variogram = (score.of_each(observed, blocks, comm) for score in (self.energy, self.variogram))
        return self.alpha * energy + self.beta * variogram
