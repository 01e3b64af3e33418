"""A Gaussian approximation of the posterior, in whitened variables: the prior, less a few informed directions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc
from slepc4py import SLEPc

from parinv.base.chain import Array, Function
from parinv.base.errors import SolveError, Stopped
from parinv.base.parallel import summed

WEAKEST_CURVATURE = 0.01
"""A direction that is curved less than this, against the prior's 1, keeps the prior's variance."""
_RESOLVED = 0.7
"""A rank is enough if the directions that are curved five times that or more take less than this share of it."""
_STEP = 1e-4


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

    @property
    def log_narrowing(self) -> float:
        """How much smaller its volume is than the prior's. Added to the objective, it gives −log of the evidence."""
        return 0.5 * float(np.log1p(self.curvatures[np.isfinite(self.curvatures)]).sum())


def laplace_at(
    objective: Function, point: Array, trial: Array, comm: MPI.Comm, ranks: range, held: Array
) -> tuple[Laplace, bool]:
    """From the Hessian of `objective`, by differences of its gradient; and whether the rank was enough.

    The rank starts at the first of `ranks` and doubles up to the last, at an evaluation for each direction. `trial` is
    a random vector to start from. The unit vectors `held` are left out, and get no variance.
    """
    free, gradient = Laplace.holding_only(held, comm), objective(point)[1]

    def curvature_times(vector: Array) -> Array:
        step = _STEP * free.root(vector)
        return free.root(objective(point + step)[1] - gradient - step) / _STEP

    size = comm.allreduce(len(point))
    rank, most = min(ranks.start, ranks.stop, size), min(ranks.stop, size)
    while True:
        found = _ritz_pairs(curvature_times, free.root(trial), rank, comm)
        enough = int(np.sum(found.curvatures > 5 * WEAKEST_CURVATURE)) < _RESOLVED * rank or rank == size
        if enough or rank == most:
            return found.holding(held), enough
        rank = min(2 * rank, most)


def _ritz_pairs(product: Callable[[Array], Array], start: Array, rank: int, comm: MPI.Comm) -> Laplace:
    """One pass of SLEPc's Lanczos method. Restarts would sharpen single pairs, but only the space they span matters."""
    failures: list[Exception] = []

    class Operator:
        def mult(self, matrix: PETSc.Mat, vector: PETSc.Vec, result: PETSc.Vec) -> None:
            # SLEPc cannot be left in mid-solve. All ranks meet these errors together, and run on to its end.
            try:
                result.array_w[:] = vector.array_r + (0.0 if failures else product(vector.array_r))
            except (Stopped, SolveError) as error:
                failures.append(error)
                vector.copy(result)

    matrix = PETSc.Mat().createPython([(len(start), None)] * 2, Operator(), comm)
    vector, solver = matrix.createVecRight(), SLEPc.EPS().create(comm)
    solver.setOperators(matrix)
    solver.setProblemType(SLEPc.EPS.ProblemType.HEP)
    solver.setWhichEigenpairs(SLEPc.EPS.Which.LARGEST_REAL)
    solver.setDimensions(nev=max(rank - 1, 1), ncv=rank)
    solver.setTolerances(tol=1e30, max_it=1)
    vector.array_w[:] = start
    solver.setInitialSpace(vector)
    solver.solve()
    curvatures, directions = [], []
    for index in range(solver.getConverged()):
        curvature = solver.getEigenpair(index, vector).real - 1
        if curvature > WEAKEST_CURVATURE:
            curvatures.append(curvature)
            directions.append(vector.array_r.copy())
    solver.destroy()
    matrix.destroy()
    if failures:
        raise failures[0]
    return Laplace(np.array(curvatures), np.reshape(directions, (len(curvatures), len(start))), comm)
