"""An equation on its mesh, with functions in the places of its state, its unknowns and its forcing."""

from collections.abc import Callable, Collection
from functools import cache, cached_property
from typing import Any

import firedrake as fd
import numpy as np
import ufl
from firedrake.assemble import get_assembler
from ufl.algorithms import extract_coefficients, extract_type

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import summed
from parinv.pde.algebra import multiply
from parinv.pde.boundaries import Boundaries
from parinv.pde.domain import Domain
from parinv.pde.equation import Equation, check_residual, derivative
from parinv.pde.exchanges import Exchanges
from parinv.pde.forcing import RandomField
from parinv.pde.projection import project


class Forms:
    """Its *parameters* are the values of its `names`, end to end. A scalar enters the form as a uniform field.

    A *solution* is this rank's part of the state, followed by the outflows that are gauged, which every rank has.
    """

    def __init__(
        self, domain: Domain, equation: Equation, forcing: RandomField, field: str = "m", scalars: Collection[str] = ()
    ) -> None:
        self.domain, self.equation, self.forcing, self.space = domain, equation, forcing, equation.space
        self.state, self.adjoint = fd.Function(self.space), fd.Function(self.space)
        self.size = self.space.dof_dset.size * self.space.block_size
        """This rank's unknowns."""
        self._degree, self._scalars, self._vertices = self.space.ufl_element().degree(), scalars, len(domain.points)
        shifts = [forcing.mean] if isinstance(forcing.mean, str) else []
        self.unknowns = {name: fd.Function(domain.space) for name in (field, *equation.unknowns, *shifts)}
        self.random = xi = fd.Function(domain.space)
        self._mean_forcing = None
        if isinstance(forcing.mean, str):
            self._mean_forcing = self.unknowns[forcing.mean]
        elif forcing.mean:
            self._mean_forcing = project(domain, fd.FunctionSpace(domain.mesh, "CG", self._degree), forcing.mean)
        self.xi = xi if self._mean_forcing is None else xi + self._mean_forcing
        further = [self.unknowns[name] for name in equation.unknowns]
        test = fd.TestFunction(self.space)
        self.residual = equation.residual(self.state, self.unknowns[field], self.xi, test, *further)
        check_residual(self.residual, domain)
        self.shift, self.carried = fd.Constant(0.0), np.zeros(self.size)
        """An implicit step adds shift × storage to the residual, and takes away what is carried from earlier ones."""
        if equation.storage:
            self.storage = equation.storage(self.state, self.unknowns[field], test, *further)
            check_residual(self.storage, domain, "storage")
            self.residual += self.shift * self.storage
        random_boundary = equation.has_random_boundary
        needed = {"the state u": self.state, **{f"the field {name}": each for name, each in self.unknowns.items()}}
        for name, function in (needed if random_boundary else needed | {"the forcing ξ": self.random}).items():
            if function not in self.residual.coefficients():
                raise InputError(f"the equation's residual does not depend on {name}")
        if random_boundary and shifts:
            raise InputError("a forcing that sets boundary values needs a known mean")
        self.jacobian = derivative(self.residual, self.state)
        self.boundaries = Boundaries(domain, self.space, equation.fixed, self.xi)
        self.exchanges = Exchanges(domain, self.space, equation.exchanges, equation.cases, equation.scale)
        self.names = [*self.unknowns, *self.boundaries.scalars, *self.exchanges.scalars]
        self.gauged_points, self.gauged_nodes = self.exchanges.weights(equation.gauged), self._along(equation.gauged)
        if not (equation.fixed or self.exchanges.holds_level) and self.is_linear and self._floats():
            raise InputError("the equation holds for u plus any constant; give it a `fixed` boundary, or a Robin term")

    @cached_property
    def load(self) -> ufl.Form:
        return derivative(-self.residual, self.random)

    @cached_property
    def has_additive_forcing(self) -> bool:
        """Whether the equation is F(u, m) = L ξ, in which one operator gives the first-order effect of any ξ."""
        return (
            self.random not in self._moves_operator
            and not {*self.unknowns.values(), self.random} & set(self.load.coefficients())
            and not self.equation.has_random_boundary
            and not self.jacobian.integrals_by_type("interior_facet")
        )

    @cached_property
    def is_linear(self) -> bool:
        """Whether it is A(m) u = b(m) + L ξ, so that one factorisation serves every scenario and case."""
        return self.has_additive_forcing and self.state not in self._moves_operator and self.exchanges.is_linear

    def assign(self, parameters: Array) -> None:
        sizes = [1 if name in self._scalars else self._vertices for name in self.unknowns]
        ends = np.cumsum([*sizes, len(self.boundaries.scalars)])
        *fields, self.boundaries.shifts, self.exchanges.values = np.split(parameters.copy(), ends)
        for function, values in zip(self.unknowns.values(), fields, strict=True):
            function.dat.data_wo[:] = values

    def move_to(self, solution: Array, case: int) -> None:
        """All that follows is at this state, and at the parameters last assigned."""
        self.state.dat.data_wo.reshape(-1)[:] = state = solution[: self.size]
        if self.exchanges:
            self.exchanges.move_to(state, case)

    def imbalance(self) -> Array:
        """The residual. At a fixed entry of a solution, it is what flows in."""
        residual = self._assemble_residual().dat.data_ro.ravel() - self.carried
        return residual + self.exchanges.spread(self.exchanges.outflows[None])[0] if self.exchanges else residual

    def solution(self) -> Array:
        outflows = self.outflows() if self.equation.gauged else {}
        return np.append(self.state.dat.data_ro, [outflows[name] for name in self.equation.gauged])

    def outflows(self) -> dict[str | int, float]:
        """Of every exchange and fixed boundary, by name."""
        names, inflows = self.boundaries.names, np.empty(0)
        if names:
            inflows = summed(self.domain.comm, self.boundaries.lifts @ self.imbalance())
        exchanged = self.exchanges.totals(self.exchanges.outflows) if self.exchanges else {}
        return dict([*exchanged.items(), *zip(names, (-inflows).tolist(), strict=True)])

    def gradients_of(self, lagrangian: ufl.Form) -> Callable[[], list[Array]]:
        """A function that gives minus its gradient in each unknown's function, as a row."""
        forms, zeros = (derivative(-lagrangian, each) for each in self.unknowns.values()), np.zeros((1, self._vertices))
        assemblers = [None if form.empty() else self.assembler(form) for form in forms]
        return lambda: [assemble().dat.data_ro[None] if assemble else zeros for assemble in assemblers]

    def slopes_of(self, form: ufl.Form) -> Callable[[Array], list[Array]]:
        """Likewise for a form that is linear in v, with each row of a block in the place of v."""

        @cache
        def of_one() -> Callable[[], list[Array]]:
            return self.gradients_of(ufl.action(form, self.adjoint))

        @cache
        def matrices() -> list[Callable[[], fd.MatrixBase] | None]:
            forms = (derivative(-form, each) for each in self.unknowns.values())
            return [None if each.empty() else self.assembler(each, mat_type="aij") for each in forms]

        def slopes(block: Array) -> list[Array]:
            if len(block) == 1:
                self.adjoint.dat.data_wo.reshape(-1)[:] = block[0]
                return [each.copy() for each in of_one()()]
            zeros = np.zeros((len(block), self._vertices))
            return [multiply(each().petscmat, block, transpose=True) if each else zeros for each in matrices()]

        return slopes

    def in_unknowns(self, slopes: list[Array]) -> list[Array]:
        """From rows of gradients in each unknown's function. Every rank of the mesh gets the whole of a scalar's."""
        return [
            summed(self.domain.comm, rows.sum(axis=1, keepdims=True)) if name in self._scalars else rows
            for name, rows in zip(self.unknowns, slopes, strict=True)
        ]

    @cached_property
    def residual_slopes(self) -> Callable[[Array], list[Array]]:
        return self.slopes_of(self.residual)

    @cached_property
    def mass(self) -> ufl.Form:
        """The storage's derivative in the state."""
        return derivative(self.storage, self.state)

    def effects_of_mean(self, adjoints: Array) -> Array:
        """For each adjoint, how much of its reading the forcing's mean makes, to first order."""
        if self._mean_forcing is None or self.load.empty():
            return np.zeros(len(adjoints))
        return summed(self.domain.comm, adjoints[:, : self.size] @ self._load_of_mean().dat.data_ro.ravel())

    def assembler(self, form: ufl.Form, **options: Any) -> Callable[[], Any]:
        """A function that assembles `form` into the same tensor each time, and returns that."""
        # One rule for every form: a derivative is exact only if it is integrated like the residual.
        assembler = get_assembler(form, form_compiler_parameters={"quadrature_degree": 2 * self._degree}, **options)
        tensor = assembler.allocate()
        return lambda: assembler.assemble(tensor=tensor)

    def _along(self, names: Collection[str]) -> Array:
        """For each name, 1 on the fixed boundary that has it."""
        chosen = [[name == each for each in self.boundaries.names] for name in names]
        return np.reshape(chosen, (len(names), len(self.boundaries.names))) @ self.boundaries.lifts

    @cached_property
    def _moves_operator(self) -> set[fd.Function]:
        # A step has no derivative, so it shows only in the condition that switches it.
        switches = map(extract_coefficients, extract_type(self.residual, ufl.classes.Condition))
        return set(self.jacobian.coefficients()).union(*switches)

    def _floats(self) -> bool:
        """Whether the operator takes constants to zero. A direct solver would return rounding errors, and not fail."""
        for function in self.unknowns.values():
            function.assign(1.0)
        matrix = self.assembler(self.jacobian, mat_type="aij")().petscmat
        return bool(matrix.getRowSum().norm() < 1e-14 * matrix.getDiagonal().norm())

    @cached_property
    def _assemble_residual(self) -> Callable[[], Any]:
        return self.assembler(self.residual)

    @cached_property
    def _load_of_mean(self) -> Callable[[], Any]:
        return self.assembler(ufl.replace(self.load, {self.load.arguments()[1]: self._mean_forcing}))
