"""Any equation, by a Newton solve and an adjoint solve for each scenario."""

from collections.abc import Callable, Iterator
from typing import Self

import firedrake as fd
import numpy as np
import ufl
from petsc4py import PETSc

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.parallel import Layout, together
from parinv.base.randomness import Stream
from parinv.base.timing import Timings
from parinv.inference.optimiser import petsc_options
from parinv.pde import paths
from parinv.pde.algebra import BlockSolver, Method
from parinv.pde.equation import Forms, derivative
from parinv.pde.sensors import Sensors

_TOLERANCE = 1e-12
"""Of Newton's last step, against the state: so small that where it started leaves no trace."""
_REUSES = 8


class NewtonSystem:
    """Solves the equation for the field and the forcing that its forms hold."""

    def __init__(self, forms: Forms, method: Method = "direct", timings: Timings | None = None) -> None:
        self.forms, self.timings = forms, timings or Timings()
        self._assemble_residual = forms.assembler(forms.residual)
        self._assemble_matrix = forms.assembler(forms.jacobian, bcs=forms.conditions, mat_type="aij")
        self._assemble_gradient = forms.assembler(-derivative(ufl.action(forms.residual, forms.adjoint), forms.field))
        if forms.equation.guess is not None:
            forms.state.interpolate(fd.as_ufl(forms.equation.guess))
        self.guess = forms.state.dat.data_ro.ravel().copy()
        matrix = self._assemble_matrix().petscmat
        self._solver = BlockSolver(matrix, "pde_", method, definite=False)
        self._unknowns, residual = matrix.createVecs()
        self._newton = PETSc.SNES().create(matrix.comm)
        self._newton.setOptionsPrefix("pde_")
        self._newton.setFunction(self._residual, residual)
        self._newton.setJacobian(self._jacobian, matrix)
        self._newton.setKSP(self._solver.ksp)
        self._newton.setTolerances(rtol=1e-14, atol=0.0, stol=_TOLERANCE)
        self._reuses = 1

    def solve(self, start: Array, near: bool = False) -> Array:
        """The state. From a start that is `near`, one factorisation serves several steps."""
        with self.timings.phase("solves"):
            self._unknowns.array_w[:] = start
            self._unknowns.array_w[self.forms.fixed] = self.forms.boundary_values()
            self._reuses = _REUSES if near else 1
            self._newton.getLineSearch().setType("basic" if near else "bt")
            self._newton.setTolerances(max_it=3 * _REUSES if near else 100)
            with self._solver.minding_memory(), petsc_options({}, {}):
                self._newton.solve(None, self._unknowns)
        if self._newton.getConvergedReason() > 0:
            return self._unknowns.array_r.copy()
        if near:
            return self.solve(self.guess)
        raise SolveError("Newton's method found no solution; give the equation a better `guess`, or a weaker forcing")

    def adjoints(self, state: Array, loads: Array) -> Array:
        with self.timings.phase("adjoint solves"):
            self._set_state(state)
            self._assemble_matrix()
            self._solver.factor()
            loads[:, self.forms.fixed] = 0.0
            return self._solver.solve_transposed(loads)

    def gradient(self, state: Array, load: Array) -> Array:
        self.forms.adjoint.dat.data_wo.reshape(-1)[:] = self.adjoints(state, load[None])[0]
        with self.timings.phase("contraction"):
            return self._assemble_gradient().dat.data_ro

    def _set_state(self, values: Array) -> None:
        self.forms.state.dat.data_wo.reshape(-1)[:] = values

    def _residual(self, newton: PETSc.SNES, unknowns: PETSc.Vec, residual: PETSc.Vec) -> None:
        self._set_state(unknowns.array_r)
        values = residual.array_w
        values[:] = self._assemble_residual().dat.data_ro.ravel()
        values[self.forms.fixed] = 0.0

    def _jacobian(self, newton: PETSc.SNES, unknowns: PETSc.Vec, *matrices: PETSc.Mat) -> None:
        if newton.getIterationNumber() % self._reuses == 0:
            self._set_state(unknowns.array_r)
            self._assemble_matrix()


class NewtonPath:
    """A model, and also its simulation at the field last given to `at`. A scenario starts from its last solution."""

    name = "newton"
    block_size = 64

    def __init__(self, system: NewtonSystem, sensors: Sensors, stream: Stream, layout: Layout) -> None:
        self.system, self.sensors, self.stream, self.layout = system, sensors, stream, layout
        self.modes = system.forms.forcing.modes
        self._room = paths.KEPT_BYTES // (8 * system.forms.space.dim() // layout.within.size)
        self._states: dict[int, Array] = {}
        self._draws = paths.Store(8 * system.forms.domain.space.dim() // layout.within.size)

    def at(self, parameters: Array) -> Self:
        self.system.forms.field.dat.data_wo[:] = parameters
        self._gradient = np.zeros(len(parameters))
        return self

    def forward(self, scenarios: range) -> Array:
        return self.sensors.read(np.array([self._solve(scenario) for scenario in self._each(scenarios)]))

    def pull_back(self, scenarios: range, cotangent: Array) -> None:
        for scenario, load in zip(self._each(scenarios), self.sensors.spread(cotangent), strict=True):
            state = self._states[scenario] if scenario in self._states else self._solve(scenario)
            self._gradient += self.system.gradient(state, load)

    def gradient(self) -> Array:
        return self._gradient

    def jacobian(self, parameters: Array, transform: Callable[[Array], Array]) -> Array:
        system = self.at(parameters).system
        system.forms.random.dat.data_wo[:] = 0.0
        with together(self.layout.across):
            state = system.solve(system.guess)
        return paths.sensor_gradients(
            self, lambda loads: transform(system.forms.sensitivities(system.adjoints(state, loads)))
        )

    def _each(self, scenarios: range) -> Iterator[int]:
        """Each scenario in turn, with its forcing put into the forms."""
        forms = self.system.forms
        fields = self._draws.get(scenarios, lambda rows: forms.forcing.fields(self.stream.normal(rows, self.modes)))
        for scenario, field in zip(scenarios, fields, strict=True):
            forms.random.dat.data_wo[:] = field
            yield scenario

    def _solve(self, scenario: int) -> Array:
        try:
            state = self.system.solve(self._states.get(scenario, self.system.guess), near=scenario in self._states)
        except SolveError as error:
            raise SolveError(f"scenario {scenario + 1}: {error}") from None
        if scenario in self._states or len(self._states) < self._room:
            self._states[scenario] = state
        return state
