"""The random field that drives the equation, on the vertices of the mesh."""

from collections.abc import Iterator, Sequence

import numpy as np

from parinv.base.chain import Array
from parinv.base.parallel import blocks_of, summed
from parinv.pde.domain import Domain
from parinv.pde.expansions import Expansion, Kernel, Nugget, aliased_variance, expand
from parinv.pde.geometry import Source

_KEPT_BYTES = 2**30
_PIECE_BYTES = 2**25


def excess_variance(domain: Domain, lengths: Array, kernel: Kernel, smoothness: float) -> float:
    """The share by which a mesh too coarse for these lengths exaggerates the variance of the forcing's effect."""
    corners = domain.corners
    volumes = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1]))
    excess = aliased_variance(kernel, lengths / np.ptp(corners, axis=1), smoothness)
    return domain.comm.allreduce(float(volumes @ excess)) / domain.comm.allreduce(float(volumes.sum()))


class Forcing:
    """mean + Φᵀz, with z standard normal: a Gaussian process of standard deviation `std`, plus a `nugget` variance."""

    def __init__(
        self,
        domain: Domain,
        std: float,
        length: float | Sequence[float],
        kernel: Kernel = "squared-exponential",
        smoothness: float = 1.5,
        nugget: float = 0.0,
        mean: Source | None = None,
    ) -> None:
        self.mean, self._comm = mean, domain.comm
        self._positions = (domain.points - domain.lower) / domain.size
        self._terms: list[tuple[float, Expansion]] = []
        if std:
            self._terms.append((std, expand(kernel, np.asarray(length) / domain.size, smoothness)))
        if nugget:
            self._terms.append((nugget**0.5, Nugget(domain.dimension)))
        self.modes = sum(expansion.modes for _, expansion in self._terms)
        self._kept: dict[range, Array] = {}

    def fields(self, coefficients: Array) -> Array:
        """A block of random parts, from a row of coefficients each."""
        block = np.empty((len(coefficients), len(self._positions)))
        for vertices, basis in self._basis():
            np.matmul(coefficients, basis, out=block[:, vertices])
        return block

    def project(self, block: Array) -> Array:
        """The transpose of `fields`."""
        coefficients = np.zeros((len(block), self.modes))
        for vertices, basis in self._basis():
            coefficients += block[:, vertices] @ basis.T
        return summed(self._comm, coefficients)

    def _basis(self) -> Iterator[tuple[slice, Array]]:
        """Φ for some vertices at a time. What is past the budget is computed anew each time."""
        vertex_bytes = 8 * max(self.modes, 1)
        for vertices in blocks_of(range(len(self._positions)), _PIECE_BYTES // vertex_bytes):
            piece = slice(vertices.start, vertices.stop)
            basis = self._kept.get(vertices)
            if basis is None:
                terms = [scale * expansion(self._positions[piece]) for scale, expansion in self._terms]
                basis = np.vstack([np.empty((0, len(vertices))), *terms])
                if vertices.stop * vertex_bytes <= _KEPT_BYTES:
                    self._kept[vertices] = basis
            yield piece, basis
