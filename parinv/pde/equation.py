"""A PDE as parinv takes it: a UFL residual with its boundary conditions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import firedrake as fd
import ufl
from firedrake.assemble import get_assembler

from parinv.pde.domain import Domain
from parinv.pde.forcing import Forcing

Expression = Any
"""A number, or a UFL expression."""


@dataclass(frozen=True)
class Equation:
    """Find u in `space`, with u = `fixed` on those boundaries, such that residual(u, m, ξ, v) = 0 for every v."""

    space: fd.FunctionSpace
    residual: Callable[[Expression, Expression, Expression, Expression], ufl.Form]
    fixed: Mapping[str | int, Expression] = field(default_factory=dict)
    """The state's value on boundaries, by name or tag."""


class Forms:
    """An equation with functions in the places of its state u, its field m and the random part of its forcing."""

    def __init__(self, domain: Domain, equation: Equation, forcing: Forcing) -> None:
        self.domain, self.forcing, self.space = domain, forcing, equation.space
        self.state, self.adjoint = fd.Function(self.space), fd.Function(self.space)
        self.field, self.random = fd.Function(domain.space), fd.Function(domain.space)
        degree = self.space.ufl_element().degree()
        # One rule for every form: a derivative is exact only if it is integrated like the residual.
        self.compiler = {"quadrature_degree": 2 * degree}
        xi = self.random
        if forcing.mean:
            xi = xi + domain.function(fd.FunctionSpace(domain.mesh, "CG", degree), forcing.mean)
        self.residual = equation.residual(self.state, self.field, xi, fd.TestFunction(self.space))
        self.jacobian = derivative(self.residual, self.state)
        self.conditions = [
            fd.DirichletBC(self.space, value, domain.boundary(name)) for name, value in equation.fixed.items()
        ]

    def assembler(self, form: ufl.Form, **options: Any) -> Callable[[], Any]:
        """A function that assembles `form` into the same tensor each time, and returns that."""
        assembler = get_assembler(form, form_compiler_parameters=self.compiler, **options)
        tensor = assembler.allocate()
        return lambda: assembler.assemble(tensor=tensor)


def derivative(form: ufl.Form, function: fd.Function) -> ufl.Form:
    """The derivative, worked out, so that the form shows what it depends on."""
    return ufl.algorithms.expand_derivatives(fd.derivative(form, function))
