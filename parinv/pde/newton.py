"""Any equation, by a Newton solve and an adjoint solve for each scenario."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import firedrake as fd
import numpy as np
import ufl
from petsc4py import PETSc

from parinv.base.cache import Cache
from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.parallel import Layout
from parinv.base.randomness import Stream
from parinv.base.timing import Timings
from parinv.inference.optimiser import petsc_options
from parinv.pde.algebra import BlockSolver, Method
from parinv.pde.equation import Forms
from parinv.pde.forcing import RandomField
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
        self._gradient = forms.gradient_of(ufl.action(forms.residual, forms.adjoint))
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
            loads = loads.copy()
            loads[:, self.forms.fixed] = 0.0
            return self._solver.solve_transposed(loads)

    def gradient(self, state: Array, load: Array) -> Array:
        self.forms.adjoint.dat.data_wo.reshape(-1)[:] = self.adjoints(state, load[None])[0]
        with self.timings.phase("contraction"):
            return self._gradient(load)

    def states(self, parameters: Array, coefficients: Array) -> Array:
        """One for each row of the coefficients of the forms' forcing."""
        self.forms.assign(parameters)
        states: list[Array] = []
        for field in self.forms.forcing.fields(coefficients):
            self.forms.random.dat.data_wo[:] = field
            states.append(self.solve(states[0], near=True) if states else self.solve(self.guess))
        return np.array(states)

    @contextmanager
    def linearised(self, parameters: Array, coefficients: Array) -> Iterator[Callable[[Array], Array]]:
        """Within it the forms hold the state under that forcing. It gives a function from loads to their adjoints."""
        yield partial(self.adjoints, self.states(parameters, coefficients[None])[0])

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
    """A scenario starts from its last solution, which leaves no trace in the next."""

    name = "newton"
    block_size = 64

    def __init__(
        self, system: NewtonSystem, forcing: RandomField, sensors: Sensors, stream: Stream, layout: Layout
    ) -> None:
        self.system, self.sensors, self.stream, self.layout = system, sensors, stream, layout
        self.forcing, self.modes = forcing, forcing.modes
        self.states = Cache[tuple[object, Array]]()
        """Each scenario's last, with the parameters that it solves."""

    def at(self, parameters: Array) -> "_ByNewton":
        return _ByNewton(self, parameters.copy())


class _ByNewton:
    def __init__(self, path: NewtonPath, parameters: Array) -> None:
        self._path, self._system, self._forcing = path, path.system, path.forcing
        self._parameters, self._statistics = self._forcing.split(parameters)
        self._gradient = np.zeros(len(self._parameters))

    def forward(self, scenarios: range) -> Array:
        return self._path.sensors.read(np.array(list(self._solved(scenarios))))

    def pull_back(self, scenarios: range, cotangent: Array) -> None:
        for state, load in zip(self._solved(scenarios), self._path.sensors.spread(cotangent), strict=True):
            self._gradient += self._system.gradient(state, load)

    def gradient(self) -> Array:
        return np.append(self._gradient, np.zeros(len(self._statistics)))

    def _solved(self, scenarios: range) -> Iterator[Array]:
        """Each scenario's state in turn, with its forcing and these parameters in the forms."""
        path, system, forms = self._path, self._system, self._system.forms
        forms.assign(self._parameters)
        draws = path.stream.normal(scenarios, path.modes)
        fields = self._forcing.fields(draws * self._forcing.amplitudes(self._statistics))
        for scenario, field in zip(scenarios, fields, strict=True):
            forms.random.dat.data_wo[:] = field
            solves, state = path.states.get(scenario) or (None, system.guess)
            if solves is not self._parameters:
                try:
                    state = system.solve(state, near=solves is not None)
                except SolveError as error:
                    raise SolveError(f"scenario {scenario + 1}: {error}") from None
                path.states.offer(scenario, (self._parameters, state), 8 * forms.space.dim() / forms.domain.comm.size)
            yield state
