"""An equation whose random forcing acts through one operator: A(m) w = L ξ, for the response w about the mean state.

That is exact if the equation is linear. Otherwise it is the first order, and A is the Jacobian at the mean state.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import ufl
from mpi4py import MPI

from parinv.base.chain import Array
from parinv.base.timing import Timings
from parinv.pde.algebra import Method, multiply
from parinv.pde.contraction import Contraction
from parinv.pde.equation import derivative
from parinv.pde.forcing import RandomField
from parinv.pde.forms import Forms
from parinv.pde.newton import NewtonSystem, Slopes, slopes_at
from parinv.pde.operator import Operator

Blocks = Sequence[Array]
"""One for each of a system's operators."""


class Sums(NamedTuple):
    """Of the products of responses and their adjoints, for one operator."""

    in_cells: Array
    at_points: Array


class LinearSystem:
    """The operators, factored at the parameters last given to `assemble`: one for each case, or for all if linear."""

    def __init__(self, forms: Forms, method: Method = "direct", timings: Timings | None = None) -> None:
        self.forms, self.timings = forms, timings or Timings()
        self._parameters: Array | None = None
        self._newton = None if forms.is_linear else NewtonSystem(forms, method, self.timings)
        self.whole = None if forms.is_linear else NewtonSystem(forms, method, self.timings)
        """For solves under a random forcing that go beyond the first order."""
        self.operators = self._newton.operators if self._newton else [Operator(forms, method, self.timings)]
        self._load_matrix = forms.assembler(forms.load, mat_type="aij")().petscmat
        self._contraction = (
            Contraction(forms, forms.jacobian) if forms.forcing.modes or forms.equation.storage else None
        )
        lagrangian, self._bending = ufl.action(forms.residual, forms.adjoint), None
        if self._contraction:
            lagrangian += self._contraction.form
            if forms.state in self._contraction.form.coefficients():
                self._bending = forms.assembler(derivative(self._contraction.form, forms.state))
        self._gradients = forms.gradients_of(lagrangian)

    def assemble(self, parameters: Array) -> None:
        """Solve for the `means`, which are the solutions under the mean forcing, and factor the operators there."""
        self._parameters = None
        self._assign(parameters)
        if self._newton and self.whole:
            self.means = self._newton.start = self.whole.start = self._newton.solve()
            self._newton.linearise(self.means)
        else:
            self.means = np.array([self._mean_of_linear(case) for case in range(self.forms.equation.cases)])
        self._parameters = parameters

    def hold(self, parameters: Array) -> None:
        """Assemble again, if it has been given other parameters since these."""
        if parameters is self._parameters:
            return
        same = self._parameters is not None and np.array_equal(self._parameters, parameters)
        if not self.forms.domain.comm.allreduce(same, op=MPI.LAND):
            self.assemble(parameters)

    def modelled(self, parameters: Array, coefficients: Array) -> Array:
        """As the paths have them: solutions for each row of the forcing's coefficients, as (cases, rows, entries)."""
        self.hold(parameters)
        states, is_forced = np.repeat(self.means[:, None], len(coefficients), axis=1), coefficients.any(axis=1)
        if is_forced.any():
            states[:, is_forced] += self.responses(self.loads(self.forms.forcing, coefficients[is_forced]))
        return states

    def states(self, parameters: Array, coefficients: Array, is_rough: bool = False) -> Array:
        """Likewise, of the whole equation."""
        if self.whole:
            return self.whole.states(parameters, coefficients, is_rough)
        return self.modelled(parameters, coefficients)

    @contextmanager
    def linearised(self, parameters: Array, coefficients: Array) -> Iterator[Callable[[Blocks], Slopes]]:
        """At the state under that forcing. It gives a function from the loads of readings to their slopes."""
        if self.whole:
            with self.whole.linearised(parameters, coefficients) as slopes_of:
                yield slopes_of
            return
        solutions = self.modelled(parameters, coefficients[None])[:, 0]
        self._assign(parameters)
        yield lambda loads: slopes_at(self.forms, self.operators * len(solutions), solutions, loads)

    def loads(self, forcing: RandomField, coefficients: Array) -> Array:
        """The block L Φᵀz, for a row z of the forcing's coefficients each."""
        with self.timings.phase("loads"):
            return multiply(self._load_matrix, forcing.fields(coefficients))

    def project(self, forcing: RandomField, adjoints: Blocks) -> Array:
        """The transpose of `loads`."""
        with self.timings.phase("loads"):
            total = sum(adjoints[1:], adjoints[0])[:, : self.forms.size]
            return forcing.project(multiply(self._load_matrix, total, transpose=True))

    def responses(self, loads: Array) -> Blocks:
        return [operator.responses(loads) for operator in self.operators]

    def adjoints(self, loads: Blocks) -> Blocks:
        """`loads` has a block for each case."""
        loads = loads if self._newton else [sum(loads[1:], loads[0])]
        return [operator.adjoints(own) for operator, own in zip(self.operators, loads, strict=True)]

    def no_sums(self) -> list[Sums]:
        in_cells = self._contraction.no_sums if self._contraction else lambda: np.empty(0)
        return [Sums(in_cells(), np.zeros(self.forms.gauged_points.shape[1])) for _ in self.operators]

    def collect(self, sums: Sequence[Sums], responses: Blocks, adjoints: Blocks) -> None:
        forms = self.forms
        assert self._contraction
        with self.timings.phase("contraction"):
            for own, operator, response, adjoint in zip(sums, self.operators, responses, adjoints, strict=True):
                self._contraction.add(own.in_cells, response[:, : forms.size], adjoint[:, : forms.size])
                if forms.exchanges:
                    own.at_points[:] += np.sum(forms.exchanges.read(response) * operator.at_points(adjoint), axis=0)

    def gradient(self, sums: Sequence[Sums], mean_loads: Blocks) -> Array:
        """−Σ pᵀ ∂F/∂m over the pairs in the `sums`, and over each mean state with its adjoint."""
        assert self._parameters is not None
        self._assign(self._parameters)
        spare = self.no_sums() * (len(mean_loads) - len(sums)) if len(mean_loads) > len(sums) else []
        with self.timings.phase("contraction"):
            return np.sum([*map(self._gradient_of_case, range(len(mean_loads)), [*sums, *spare], mean_loads)], axis=0)

    def _gradient_of_case(self, case: int, sums: Sums, load: Array) -> Array:
        """The operator changes with the mean state, which adds to the load of that state's adjoint."""
        forms, operator, load = self.forms, self.operators[case % len(self.operators)], load.copy()
        forms.move_to(self.means[case], case)
        if self._contraction:
            self._contraction.publish(sums.in_cells)
        if self._bending:
            load[0, : forms.size] -= self._bending().dat.data_ro.ravel()
        in_state, in_scalars = forms.exchanges.bending(sums.at_points) if forms.exchanges else (0.0, np.empty(0))
        load[0, : forms.size] -= in_state
        adjoint = operator.adjoints(load)
        forms.adjoint.dat.data_wo.reshape(-1)[:] = adjoint[0, : forms.size]
        [gradient] = operator.in_parameters(self._gradients(), load, adjoint)
        gradient[len(gradient) - len(in_scalars) :] -= in_scalars
        return gradient

    def _assign(self, parameters: Array) -> None:
        self.forms.assign(parameters)
        self.forms.random.dat.data_wo[:] = 0.0

    def _mean_of_linear(self, case: int) -> Array:
        forms, [operator], state = self.forms, self.operators, np.zeros(self.forms.size)
        state[forms.boundaries.entries] = forms.boundaries.values()
        forms.move_to(state, case)
        if case == 0:
            operator.update()
        with self.timings.phase("assembly"):
            residual = forms.imbalance()
        forms.move_to(state + operator.steps(-residual[None])[0], case)
        return forms.solution()
