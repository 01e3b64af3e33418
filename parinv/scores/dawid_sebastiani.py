"""The default score: the negative log-density of a Gaussian with the ensemble's mean and covariance."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import lapack

from parinv.base.chain import Array, Moments
from parinv.base.errors import InputError
from parinv.scores.base import Evaluation, Pattern, Score, member_cotangents, moments_of, patterns_of
from parinv.scores.marginals import Marginals, cholesky, inverse

MAX_OUTPUTS = 20_000


@dataclass(frozen=True)
class _Sample:
    """All that the score needs of the batches that have the same sensors."""

    columns: NDArray[np.intp]
    count: int
    mean: Array
    deviations: Array
    """Rows whose outer products add up to the scatter about the mean."""

    @classmethod
    def of(cls, pattern: Pattern) -> "_Sample":
        mean = pattern.batches.mean(axis=0)
        deviations = pattern.batches - mean
        if len(deviations) > len(mean):
            deviations = np.linalg.qr(deviations, mode="r")
        return cls(pattern.columns, len(pattern.batches), mean, deviations)

    def residuals(self, mean: Array) -> Array:
        """Rows whose outer products add up to the scatter about that mean. Only the first depends on it."""
        return np.vstack([self.count**0.5 * (self.mean - mean[self.columns]), self.deviations])

    def square(self, outputs: int) -> Any:
        return np.s_[:, :] if len(self.columns) == outputs else np.ix_(self.columns, self.columns)


class PooledBatches(NamedTuple):
    """All batches, as one Gaussian reading of the ensemble's mean at the outputs that any has `seen`."""

    seen: NDArray[np.intp]
    misfit: Array
    """That reading less the mean."""
    covariance: Array
    rest: float
    """What the score has beside that of this one reading."""


class DawidSebastiani(Score):
    """½ rᵀC⁻¹r + ½ log det C, with r the residual from the ensemble mean and C its covariance plus the noise's.

    `noise` is a standard deviation, one for each output, or an M × M covariance.

    The inverse of a covariance estimated from Ns members is too large by (Ns − 1)/(Ns − M − 2) on average, so a fit
    makes the model's spread too large by as much. Where the members hold the noise too, `members` = Ns corrects this.
    """

    def __init__(self, observed: ArrayLike, noise: ArrayLike = 0.0, members: int | None = None) -> None:
        super().__init__(observed)
        self.members = members
        if self.outputs > MAX_OUTPUTS:
            raise InputError(f"{self.outputs:,} outputs are past the Dawid–Sebastiani score's limit of {MAX_OUTPUTS:,}")
        noise = np.asarray(noise, dtype=float)
        self.noise_covariance = noise if noise.ndim == 2 else np.diag(np.broadcast_to(noise**2, self.outputs))
        self._samples = [_Sample.of(pattern) for pattern in self.patterns()]

    def evaluate(self, blocks: Sequence[Array], comm: MPI.Comm) -> Evaluation:
        count = self.count(blocks, comm)
        moments = moments_of(blocks, self.outputs, comm)
        value, slope = self.of_moments(moments)
        return value, member_cotangents(blocks, moments.mean, slope, count)

    def of_moments(self, moments: Moments) -> tuple[float, Moments]:
        """The value, and its derivatives in the ensemble's mean and unbiased covariance."""
        marginals = Marginals(moments.covariance + self.noise_covariance, [each.columns for each in self._samples])
        value, mean_slope, rows, shrunk = 0.0, np.zeros_like(moments.mean), [], []
        for number, sample in enumerate(self._samples):
            count, shrink = sample.count, self._shrink(len(sample.columns))
            residuals = sample.residuals(moments.mean)
            weighted, log_determinant = marginals.weighted(number, residuals, count)
            value += 0.5 * (shrink * np.vdot(residuals, weighted[:, sample.columns]) + count * log_determinant)
            mean_slope -= shrink * count**0.5 * weighted[0]
            rows.append(weighted)
            shrunk.append(shrink * weighted)
        slope = (marginals.total() - np.vstack(shrunk).T @ np.vstack(rows)) * (0.5 / self.batches)
        return float(value) / self.batches, Moments(mean_slope / self.batches, slope)

    def of_each(self, observed: Array, blocks: Sequence[Array], comm: MPI.Comm) -> Array:
        return self.each_of_moments(observed, moments_of(blocks, self.outputs, comm))

    def each_of_moments(self, observed: Array, moments: Moments) -> Array:
        patterns, values = patterns_of(observed), np.zeros(len(observed))
        marginals = Marginals(moments.covariance + self.noise_covariance, [each.columns for each in patterns])
        for number, pattern in enumerate(patterns):
            residuals = pattern.batches - moments.mean[pattern.columns]
            weighted, log_determinant = marginals.weighted(number, residuals)
            squares = np.einsum("ij,ij->i", weighted[:, pattern.columns], residuals)
            values[pattern.rows] = 0.5 * (self._shrink(len(pattern.columns)) * squares + log_determinant)
        return values

    def _shrink(self, outputs: int) -> float:
        return (self.members - outputs - 2) / (self.members - 1) if self.members else 1.0

    def with_noise(self, covariance: Array) -> Self:
        score = copy.copy(self)
        score.noise_covariance = covariance
        return score

    def pooled(self, moments: Moments, weight: float = 1.0) -> PooledBatches:
        """The score summed over the batches, times `weight`, as a quadratic in the ensemble's mean."""
        covariance = moments.covariance + self.noise_covariance
        if len(self._samples) == 1:
            [sample] = self._samples
            covariance = covariance[sample.square(self.outputs)]
            misfit = sample.mean - moments.mean[sample.columns]
            if sample.count == weight == 1:  # it is that one reading
                return PooledBatches(sample.columns, misfit, covariance, 0.0)
            factor = cholesky(covariance)
            least = sample.count * np.log(factor.diagonal()).sum()
            log_volume = np.log(factor.diagonal() / math.sqrt(weight * sample.count)).sum()
            if sample.count > 1:
                least += 0.5 * np.sum(lapack.dtrtrs(factor, sample.deviations.T, lower=True)[0] ** 2)
            rest = weight * least - log_volume
            return PooledBatches(sample.columns, misfit, covariance / (weight * sample.count), rest)
        marginals, total = Marginals(covariance, [each.columns for each in self._samples]), 0.0
        seen, pull = np.flatnonzero(~np.isnan(self.observed).all(axis=0)), np.zeros(self.outputs)
        for number, sample in enumerate(self._samples):
            residuals = sample.residuals(moments.mean)
            weighted, log_determinant = marginals.weighted(number, residuals, sample.count)
            total += 0.5 * (np.vdot(residuals, weighted[:, sample.columns]) + sample.count * log_determinant)
            pull += sample.count**0.5 * weighted[0]
        covariance, log_information = inverse(weight * marginals.total()[np.ix_(seen, seen)])
        misfit = weight * covariance @ pull[seen]
        least = total - 0.5 * float(pull[seen] @ misfit)
        return PooledBatches(seen, misfit, covariance, weight * least + 0.5 * log_information)

    def expected_under(self, moments: Moments) -> Self:
        """The score's expectation over data drawn from this ensemble. Its Hessian is the Fisher information."""
        covariance = moments.covariance + self.noise_covariance
        score = copy.copy(self)
        score._samples = [
            replace(
                sample,
                mean=moments.mean[sample.columns],
                deviations=sample.count**0.5 * np.linalg.cholesky(covariance[sample.square(self.outputs)], upper=True),
            )
            for sample in self._samples
        ]
        return score

    def with_uncertain_mean(self, errors: Array) -> Self:
        """The score's expectation if the ensemble's mean is off by a standard normal multiple of each row."""
        score = copy.copy(self)
        score._samples = [
            replace(sample, deviations=np.vstack([sample.deviations, sample.count**0.5 * errors[:, sample.columns]]))
            for sample in self._samples
        ]
        return score
