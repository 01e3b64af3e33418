"""An equation that is linear, with one operator for all scenarios: A(m) u = b(m) + L ξ."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import ufl
from mpi4py import MPI
from petsc4py import PETSc

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.randomness import Stream
from parinv.base.timing import Timings
from parinv.pde.algebra import BlockSolver, Method, multiply
from parinv.pde.contraction import Contraction
from parinv.pde.equation import Forms
from parinv.pde.forcing import RandomField


class LinearSystem:
    """The operator, factored at the parameters last given to `assemble`.

    A scenario's state is the mean state, for the mean forcing, plus a response to the random part.
    """

    def __init__(self, forms: Forms, method: Method = "direct", timings: Timings | None = None) -> None:
        self.forms, self.timings = forms, timings or Timings()
        self._parameters: Array | None = None
        self._boundary_values = forms.boundary_values()
        self._assemble_matrix = forms.assembler(forms.jacobian, bcs=forms.conditions, mat_type="aij")
        self._assemble_residual = forms.assembler(forms.residual)
        # A field with a pattern, such as a constant, could make the matrix symmetric by accident.
        for number, function in enumerate(forms.unknowns.values()):
            function.dat.data_wo[:] = 1 + 0.1 * Stream(number).normal_at(forms.domain.keys)
        self._matrix, self._method = self._assemble_matrix().petscmat, method
        self._may_be_definite = _looks_definite(self._matrix)
        self._load_matrix = forms.assembler(forms.load, mat_type="aij")().petscmat
        self.contraction = Contraction(forms)
        self._gradient = forms.gradient_of(ufl.action(forms.residual, forms.adjoint) + self.contraction.form)

    @cached_property
    def _solver(self) -> BlockSolver:
        """It waits for a real field: beside the e¹ of the trial one, a flow in m/s is lost in rounding."""
        return BlockSolver(self._matrix, "pde_", self._method, self._may_be_definite and _looks_definite(self._matrix))

    def assemble(self, parameters: Array) -> None:
        """Assemble, factor, and solve for the mean state."""
        forms, self._parameters = self.forms, None
        with self.timings.phase("assembly"):
            forms.assign(parameters)
            state = forms.state.dat.data_wo.reshape(-1)
            state[:] = 0.0
            state[forms.fixed] = forms.boundary_values() if forms.moves_boundaries else self._boundary_values
            if not np.isfinite(self._assemble_matrix().petscmat.norm()):
                raise SolveError("the field makes the PDE's matrix overflow")
            residual = self._assemble_residual().dat.data_ro.reshape(1, -1)
        with self.timings.phase("factorisation"):
            self._solver.factor()
        state = forms.state.dat.data.reshape(1, -1)
        state += self.solve(-residual)
        self._parameters = parameters

    def hold(self, parameters: Array) -> None:
        """Assemble again, if it has been given other parameters since these."""
        if parameters is self._parameters:
            return
        same = self._parameters is not None and np.array_equal(self._parameters, parameters)
        if not self.forms.domain.comm.allreduce(same, op=MPI.LAND):
            self.assemble(parameters)

    def states(self, parameters: Array, coefficients: Array) -> Array:
        """One for each row of the coefficients of the forms' forcing."""
        self.hold(parameters)
        states, is_forced = (
            np.tile(self.forms.state.dat.data_ro.ravel(), (len(coefficients), 1)),
            coefficients.any(axis=1),
        )
        if is_forced.any():
            states[is_forced] += self.solve(self.loads(self.forms.forcing, coefficients[is_forced]))
        return states

    @contextmanager
    def linearised(self, parameters: Array, coefficients: Array) -> Iterator[Callable[[Array], Array]]:
        """Within it the forms hold the state under that forcing. It gives a function from loads to their adjoints."""
        mean, forced = self.states(parameters, np.outer([0, 1], coefficients))
        self.forms.state.dat.data_wo.reshape(-1)[:] = forced
        try:
            yield lambda loads: self.solve(loads.copy(), transposed=True)
        finally:
            self.forms.state.dat.data_wo.reshape(-1)[:] = mean

    def loads(self, forcing: RandomField, coefficients: Array) -> Array:
        """The block L Φᵀz, for a row z of the forcing's coefficients each."""
        with self.timings.phase("loads"):
            return multiply(self._load_matrix, forcing.fields(coefficients))

    def project(self, forcing: RandomField, adjoints: Array) -> Array:
        """The transpose of `loads`."""
        with self.timings.phase("loads"):
            return forcing.project(multiply(self._load_matrix, adjoints, transpose=True))

    def solve(self, loads: Array, transposed: bool = False) -> Array:
        """The responses, which vanish where the state is fixed. The loads there are set to zero."""
        with self.timings.phase("solves"):
            loads[:, self.forms.fixed] = 0.0
            return self._solver.solve_transposed(loads) if transposed else self._solver.solve(loads)

    def collect(self, sums: Array, responses: Array, adjoints: Array) -> None:
        with self.timings.phase("contraction"):
            self.contraction.add(sums, responses, adjoints)

    def gradient(self, sums: Array, mean_load: Array) -> Array:
        """−Σ pᵀ ∂F/∂m over the pairs in the `sums`, and over the mean state with its adjoint."""
        [adjoint] = self.solve(mean_load[None].copy(), transposed=True)
        with self.timings.phase("contraction"):
            self.forms.adjoint.dat.data_wo.reshape(-1)[:] = adjoint
            self.contraction.publish(sums)
            return self._gradient(mean_load)


def _looks_definite(matrix: PETSc.Mat) -> bool:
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
