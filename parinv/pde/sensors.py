"""Reading a function at points, in the order in which the points were given."""

from collections.abc import Callable
from typing import Any

import firedrake as fd
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import stacked, summed
from parinv.pde.domain import Domain
from parinv.pde.geometry import Indices

_TOLERANCE = 1e-4
"""How far outside, in cell widths, a point may be: enough for rounded coordinates on a boundary."""


class Sensors:
    """The linear map B from a function in `space` to what is `observed` of it at `points`, all `inside` the mesh."""

    def __init__(
        self,
        domain: Domain,
        space: fd.FunctionSpace,
        points: Array,
        observed: Callable[[Any], Any] = lambda u: u,
        components: Indices | None = None,
    ) -> None:
        """With `components`, each point reads its own one of a vector."""
        self.points, self._comm = points, domain.comm
        located, numbers = _locate(domain, points)
        order = stacked(domain.comm, numbers)
        if len(order) < len(points):
            raise InputError(f"the point {points[np.setdiff1d(range(len(points)), order)[0]]} is outside the mesh")
        scalars = fd.FunctionSpace(domain.mesh, "CG", space.ufl_element().degree())
        reading = observed(fd.TrialFunction(space)) if components is None else fd.TrialFunction(scalars)
        matrix = fd.assemble(fd.interpolate(reading, located), mat_type="aij").petscmat
        starts, columns, weights = matrix.transpose().getValuesCSR()
        rows, columns = np.repeat(np.arange(len(starts) - 1), np.diff(starts)), order[columns]
        if components is not None:
            rows = rows * space.block_size + components[columns]
        self._size = space.dof_dset.size * space.block_size
        self.matrix = csr_array((weights, (rows, columns)), shape=(self._size, len(points)))
        """This rank's rows of Bᵀ."""
        self._nodes = np.unique(rows)
        self._weights = self.matrix[self._nodes]
        self._transposed = self._weights.T.tocsr()

    def __len__(self) -> int:
        return len(self.points)

    def read(self, block: Array) -> Array:
        """(functions, points), on every rank of the mesh."""
        return summed(self._comm, (self._transposed @ block[:, self._nodes].T).T)

    def spread(self, weights: Array) -> Array:
        """The transpose of `read`: a block of point loads."""
        block = np.zeros((len(weights), self._size))
        block[:, self._nodes] = (self._weights @ weights.T).T
        return block

    def unit_loads(self, sensors: range) -> Array:
        return self.spread(np.eye(len(sensors), len(self), sensors.start))


def inside(domain: Domain, points: Array) -> NDArray[np.bool_]:
    """Which points lie in the mesh or on its boundary."""
    found = np.zeros(len(points), dtype=bool)
    found[stacked(domain.comm, _locate(domain, points)[1])] = True
    return found


def _locate(domain: Domain, points: Array) -> tuple[fd.FunctionSpace, NDArray[np.intp]]:
    """A space with a node at each point that is in the mesh, and which points this rank's nodes are."""
    cloud = fd.VertexOnlyMesh(domain.mesh, points, tolerance=_TOLERANCE, missing_points_behaviour="ignore")
    given = fd.Function(fd.FunctionSpace(cloud.input_ordering, "DG", 0))
    given.dat.data_wo[:] = np.arange(len(given.dat.data_ro))
    space = fd.FunctionSpace(cloud, "DG", 0)
    return space, np.rint(fd.Function(space).interpolate(given).dat.data_ro).astype(np.intp)
