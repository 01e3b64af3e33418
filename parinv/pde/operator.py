"""An equation's Jacobian at one state: responses, adjoints, and the gradients that follow from those."""

import numpy as np
from petsc4py import PETSc

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.parallel import summed
from parinv.base.randomness import Stream
from parinv.base.timing import Timings
from parinv.pde.algebra import BlockSolver, Method, multiply
from parinv.pde.forms import Forms


class Operator:
    """Responses and the loads of adjoints are laid out like the forms' solutions, with the gauged outflows last.

    An outflow is a sum of entries of the residual, so an adjoint is 1 on a gauged boundary where others are 0. It is
    followed by its load's weights on the outflows.
    """

    def __init__(self, forms: Forms, method: Method, timings: Timings) -> None:
        self._forms, self._method, self._timings, self._comm = forms, method, timings, forms.domain.comm
        self._assemble = forms.assembler(forms.jacobian, mat_type="aij")
        self._fixed, self._size = forms.boundaries.entries, forms.size
        self._solver: BlockSolver | None = None
        self.is_factored = False
        self.may_be_definite = forms.is_linear and self._is_always_definite()

    def update(self) -> None:
        """Assemble and factor it at the forms' present state."""
        forms, self.is_factored = self._forms, False
        with self._timings.phase("assembly"):
            matrix = self.matrix = self._assemble().petscmat
            self._direct = 0 * forms.gauged_nodes
            if forms.exchanges:
                forms.exchanges.add_slopes(matrix)
                self._direct = forms.exchanges.spread(forms.gauged_points * forms.exchanges.slopes)
            if not np.isfinite(matrix.norm()):
                raise SolveError("the field makes the PDE's matrix overflow")
            self._outflows = self._direct - multiply(matrix, forms.gauged_nodes, transpose=True)
            self._pushes = multiply(matrix, forms.boundaries.lifts)
            self._hold_fixed(matrix)
        with self._timings.phase("factorisation"):
            # It waits for a real field: beside the e¹ of the trial one, a flow in m/s is lost in rounding.
            self._solver = self._solver or BlockSolver(
                matrix, "pde_", self._method, self.may_be_definite and looks_definite(matrix)
            )
            self._solver.factor()
        self.is_factored = True

    def steps(self, loads: Array) -> Array:
        """The responses of the state alone. The loads are set to zero where it is fixed."""
        assert self._solver
        with self._timings.phase("solves"):
            loads[:, self._fixed] = 0.0
            return self._solver.solve(loads)

    def responses(self, loads: Array) -> Array:
        """To loads on the state."""
        if not len(self._outflows):
            return self.steps(loads)
        steps = self.steps(loads.copy())
        return np.hstack([steps, summed(self._comm, steps @ self._outflows.T + loads @ self._forms.gauged_nodes.T)])

    def adjoints(self, loads: Array) -> Array:
        assert self._solver
        with self._timings.phase("solves"):
            own, weights = np.split(loads, [self._size], axis=1)
            own = own + weights @ self._outflows if weights.size else own.copy()
            own[:, self._fixed] = 0.0
            adjoints = self._solver.solve(own, is_transposed=True)
            return np.hstack([adjoints + weights @ self._forms.gauged_nodes, weights]) if weights.size else adjoints

    def at_points(self, adjoints: Array) -> Array:
        """What stands for the adjoints at the exchanges."""
        own, weights = np.split(adjoints, [self._size], axis=1)
        return self._forms.exchanges.read(own) - weights @ self._forms.gauged_points

    def rises(self, loads: Array, adjoints: Array) -> Array:
        """For each load and its adjoint, the slope of load · solution in a rise of each fixed boundary."""
        own, weights = np.split(adjoints, [self._size], axis=1)
        lifts = self._forms.boundaries.lifts.T
        return summed(
            self._comm, loads[:, : self._size] @ lifts + weights @ (self._direct @ lifts) - own @ self._pushes.T
        )

    def in_parameters(self, slopes: list[Array], loads: Array, adjoints: Array) -> Array:
        """Rows of whole gradients, from those in the unknowns' functions. The forms must be at its state."""
        forms = self._forms
        parts = [*forms.in_unknowns(slopes), self.rises(loads, adjoints) @ forms.boundaries.shifted_by]
        if forms.exchanges.scalars:
            parts.append(-forms.exchanges.sensitivities(self.at_points(adjoints)))
        return np.hstack(parts)

    def sensitivities(self, loads: Array, adjoints: Array) -> Array:
        """For each load and its adjoint, the gradient of load · solution. The forms must be at its state."""
        return self.in_parameters(self._forms.residual_slopes(adjoints[:, : self._size]), loads, adjoints)

    def _hold_fixed(self, matrix: PETSc.Mat) -> None:
        if self._forms.boundaries.names:
            matrix.zeroRowsColumns((self._fixed + matrix.getOwnershipRange()[0]).astype(PETSc.IntType))

    def _is_always_definite(self) -> bool:
        """A field with a pattern, such as a constant, could make the matrix symmetric by accident."""
        for number, function in enumerate(self._forms.unknowns.values()):
            function.dat.data_wo[:] = 1 + 0.1 * Stream(number).normal_at(self._forms.domain.keys)
        self._hold_fixed(matrix := self._assemble().petscmat)
        return looks_definite(matrix)


def looks_definite(matrix: PETSc.Mat) -> bool:
    """Symmetric with a positive diagonal."""
    scale = matrix.getDiagonal()
    if not scale.min()[1] > 0:
        return False
    skew = matrix.copy().transpose()
    skew.axpy(-1.0, matrix)
    # Each entry against its own diagonal: the rows of fixed unknowns have 1 there, whatever the units.
    scale.sqrtabs()
    scale.reciprocal()
    skew.diagonalScale(scale, scale)
    symmetric = skew.norm(PETSc.NormType.INFINITY) <= 1e-12
    skew.destroy()
    return symmetric
