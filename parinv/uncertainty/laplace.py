"""A Gaussian approximation of the posterior, in whitened variables: the prior, less a few informed directions."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

from parinv.base.chain import Array
from parinv.base.parallel import summed

WEAKEST_CURVATURE = 0.01
"""A direction that is curved less than this, against the prior's 1, keeps the prior's variance."""
_RESOLVED, _SPARE = 0.8, 2
"""A rank is enough if the directions that are curved five times that, and so many more, take this share of it."""
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Laplace:
    """The covariance (I + Σ curvature × direction directionᵀ)⁻¹, for orthonormal directions divided over `comm`."""

    curvatures: Array
    directions: Array
    comm: MPI.Comm

    def root(self, block: Array) -> Array:
        """The symmetric square root of the covariance, applied to a vector or to each row."""
        shrinkage = 1 - 1 / np.sqrt(1 + self.curvatures)
        return block - (shrinkage * summed(self.comm, block @ self.directions.T)) @ self.directions

    def holding(self, axes: Array) -> "Laplace":
        """With no variance along these rows, which are orthonormal and orthogonal to the directions."""
        return Laplace(np.append(self.curvatures, [np.inf] * len(axes)), np.vstack([self.directions, axes]), self.comm)

    @classmethod
    def holding_only(cls, axes: Array, comm: MPI.Comm) -> "Laplace":
        return cls(np.full(len(axes), np.inf), axes, comm)

    @classmethod
    def of_rows(cls, rows: Array, comm: MPI.Comm) -> "Laplace":
        """For readings of these linear functions, each with a noise of 1."""
        curvatures, mixing = comm.bcast(np.linalg.eigh(summed(comm, rows @ rows.T)))
        kept = curvatures > WEAKEST_CURVATURE / 10
        return cls(curvatures[kept], (mixing[:, kept] / np.sqrt(curvatures[kept])).T @ rows, comm)

    @property
    def rows(self) -> Array:
        """The reverse of that. It leaves out what is held."""
        is_free = np.isfinite(self.curvatures)
        return np.sqrt(self.curvatures[is_free])[:, None] * self.directions[is_free]

    @property
    def log_narrowing(self) -> float:
        """How much smaller its volume is than the prior's. Added to the objective, it gives −log of the evidence."""
        return 0.5 * float(np.log1p(self.curvatures[np.isfinite(self.curvatures)]).sum())


def lanczos(product: Callable[[Array], Array], start: Array, comm: MPI.Comm, most: int) -> tuple[Laplace, bool]:
    """From products with the data's curvature, until they bring no more; and whether `most` of them were enough.

    It grows by one product at a time, so that it takes no more than the data call for, and can be replayed.
    """
    size = comm.allreduce(len(start))
    basis, products, vector = np.empty((0, len(start))), np.empty((0, len(start))), start
    while True:
        length = math.sqrt(comm.allreduce(float(vector @ vector)))
        for _ in range(2):  # once is not enough against rounding
            vector = vector - summed(comm, basis @ vector) @ basis
        remainder = math.sqrt(comm.allreduce(float(vector @ vector)))
        if not (is_exhausted := remainder <= _ROUNDING * length):
            basis = np.vstack([basis, vector / remainder])
            products = np.vstack([products, vector := product(basis[-1])])
        projected, rank = summed(comm, basis @ products.T), len(basis)
        curvatures, mixing = comm.bcast(np.linalg.eigh((projected + projected.T) / 2))
        is_resolved = np.sum(curvatures > 5 * WEAKEST_CURVATURE) + _SPARE <= _RESOLVED * rank
        if (enough := is_exhausted or is_resolved or rank == size) or rank == most:
            kept = curvatures > WEAKEST_CURVATURE
            return Laplace(curvatures[kept], mixing[:, kept].T @ basis, comm), bool(enough)


def sketched(probes: Array, products: Array, comm: MPI.Comm) -> Laplace:
    """Nyström's approximation, from the products of the data's curvature with more probes than it has directions."""
    projected = summed(comm, probes @ products.T)
    sizes, mixing = comm.bcast(np.linalg.eigh((projected + projected.T) / 2))
    kept = sizes > 1e-13 * sizes[-1]
    return Laplace.of_rows((mixing[:, kept] / np.sqrt(sizes[kept])).T @ products, comm)
