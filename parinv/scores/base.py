"""What all scores share: observed batches with gaps, and ensembles that come in blocks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike, NDArray

from parinv.base.chain import Array, Moments
from parinv.base.errors import InputError
from parinv.base.parallel import summed

Evaluation = tuple[float, Iterator[Array]]
"""A score's value, and its gradient for each block in turn."""


@dataclass(frozen=True)
class Pattern:
    """The observed batches that have the same sensors present."""

    columns: NDArray[np.intp]
    batches: Array
    rows: NDArray[np.intp]
    """Which batches they are."""


class Score(ABC):
    """The mean over observed batches of a rule that compares an ensemble with one batch. Lower is better.

    `observed` is (M,) or (n, M). NaN marks an absent sensor: that batch is scored on its other outputs.
    """

    def __init__(self, observed: ArrayLike) -> None:
        batches = np.atleast_2d(np.asarray(observed, dtype=float))
        if batches.ndim != 2 or np.isinf(batches).any():
            raise InputError(
                "the observations must be finite numbers or NaN, of shape (outputs,) or (batches, outputs)"
            )
        self.observed = batches[~np.isnan(batches).all(axis=1)]
        if not len(self.observed):
            raise InputError("every observation is blank")
        self.batches, self.outputs = self.observed.shape

    def __call__(self, ensemble: ArrayLike, comm: MPI.Comm = MPI.COMM_SELF) -> tuple[float, Array]:
        """The value, and its gradient in this rank's rows of the (Ns, M) `ensemble`, which is spread over `comm`."""
        members = np.asarray(ensemble, dtype=float)
        rows = members[:, None] if members.ndim == 1 else members
        if rows.ndim != 2 or rows.shape[1] != self.outputs:
            raise InputError(
                f"the ensemble has shape {members.shape}, but the observations have {self.outputs} outputs"
            )
        value, gradients = self.evaluate([rows], comm)
        return value, next(gradients).reshape(members.shape)

    @abstractmethod
    def evaluate(self, blocks: Sequence[Array], comm: MPI.Comm) -> Evaluation:
        """Accumulate this rank's blocks and reduce over `comm`. Taking the gradients needs no communication."""

    def smoothed(self) -> "Score":
        """The score to minimise: this one, or a proper one close to it whose gradient is continuous."""
        return self

    def of_each(self, observed: Array, blocks: Sequence[Array], comm: MPI.Comm) -> Array:
        """The rule's value for each of these batches, which need not be its own. It is 0 for a blank one."""
        raise NotImplementedError("standard errors need this of a score")

    def patterns(self) -> list[Pattern]:
        return patterns_of(self.observed)

    def count(self, blocks: Sequence[Array], comm: MPI.Comm, least: int = 1) -> int:
        """The size of the whole ensemble."""
        count = comm.allreduce(sum(len(block) for block in blocks))
        if count < least:
            raise InputError(f"scenarios = {count}: this score needs at least {least}")
        return count

    def total(self, blocks: Sequence[Array], comm: MPI.Comm) -> Array:
        """The sum of all members."""
        return summed(comm, sum((block.sum(axis=0) for block in blocks), np.zeros(self.outputs)))


def patterns_of(observed: Array) -> list[Pattern]:
    """Blank batches have none."""
    present = ~np.isnan(observed)
    groups: dict[bytes, list[int]] = {}
    for row, mask in enumerate(np.packbits(present, axis=1)):
        groups.setdefault(mask.tobytes(), []).append(row)
    masks = ((present[rows[0]], np.array(rows)) for rows in groups.values())
    return [Pattern(np.flatnonzero(mask), observed[rows][:, mask], rows) for mask, rows in masks if mask.any()]


def moments_of(blocks: Sequence[Array], outputs: int, comm: MPI.Comm) -> Moments:
    """Of an ensemble whose blocks are spread over `comm`. One member alone has no spread."""
    count = comm.allreduce(sum(map(len, blocks)))
    mean = summed(comm, sum((block.sum(axis=0) for block in blocks), np.zeros(outputs))) / count
    scatter = np.zeros((outputs, outputs))
    for block in blocks:
        centred = block - mean
        scatter += centred.T @ centred
    return Moments(mean, summed(comm, scatter) / max(count - 1, 1))


def member_cotangents(blocks: Sequence[Array], mean: Array, slope: Moments, count: int) -> Iterator[Array]:
    """The pullback of `moments_of`."""
    spread = slope.covariance * (2 / max(count - 1, 1))
    return ((block - mean) @ spread + slope.mean / count for block in blocks)
