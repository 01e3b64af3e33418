"""A PDE as parinv takes it: a UFL residual, its boundary conditions, and what is observed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import firedrake as fd
import numpy as np
import ufl
from firedrake.assemble import get_assembler
from ufl.algorithms import extract_coefficients, extract_type
from ufl.algorithms.check_arities import ArityMismatch, check_form_arity
from ufl.algorithms.remove_complex_nodes import remove_complex_nodes

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.pde.algebra import multiply
from parinv.pde.domain import Domain
from parinv.pde.forcing import Forcing
from parinv.pde.projection import project

Expression = Any
"""A number, or a UFL expression."""


@dataclass(frozen=True)
class Equation:
    """Find u in `space`, with u = `fixed` on those boundaries, such that residual(u, m, ξ, v) = 0 for every v.

    m is the unknown field and ξ the random one. Both are scalar, and may appear anywhere in the form.
    """

    space: fd.FunctionSpace
    """Of Lagrange elements, scalar or vector."""
    residual: Callable[[Expression, Expression, Expression, Expression], ufl.Form]
    fixed: Mapping[str | int, Expression | Callable[[Expression], Expression]] = field(default_factory=dict)
    """The state on boundaries, by name or tag. A random value is given as a function of ξ."""
    observed: Callable[[Expression], Expression] = lambda u: u
    """What a sensor reads: a scalar that is linear in the state."""
    guess: Expression = None
    """Where Newton's method first starts; by default zero."""


class Forms:
    """An equation with functions in the places of its state u, its field m and the random part of its forcing."""

    def __init__(self, domain: Domain, equation: Equation, forcing: Forcing) -> None:
        _check(equation, domain)
        self.domain, self.equation, self.forcing, self.space = domain, equation, forcing, equation.space
        self.state, self.adjoint = fd.Function(self.space), fd.Function(self.space)
        self.field, self.random = fd.Function(domain.space), fd.Function(domain.space)
        self.size = self.space.dof_dset.size * self.space.block_size
        """This rank's unknowns."""
        self._degree = self.space.ufl_element().degree()
        xi = self.random
        if forcing.mean:
            xi = xi + project(domain, fd.FunctionSpace(domain.mesh, "CG", self._degree), forcing.mean)
        self.residual = equation.residual(self.state, self.field, xi, fd.TestFunction(self.space))
        _check_residual(self.residual, domain)
        random_boundary = any(map(_is_random, equation.fixed.values()))
        needed = {"the state u": self.state, "the field m": self.field}
        for name, function in (needed if random_boundary else needed | {"the forcing ξ": self.random}).items():
            if function not in self.residual.coefficients():
                raise InputError(f"the equation's residual does not depend on {name}")
        self.jacobian = derivative(self.residual, self.state)
        self.load = derivative(-self.residual, self.random)
        self.conditions = [
            fd.DirichletBC(self.space, value(xi) if _is_random(value) else value, domain.boundary(name, "fixed"))
            for name, value in equation.fixed.items()
        ]
        nodes = np.unique(np.concatenate([np.empty(0, int), *(condition.nodes for condition in self.conditions)]))
        unknowns = (nodes[:, None] * self.space.block_size + np.arange(self.space.block_size)).ravel()
        self.fixed = unknowns[unknowns < self.size]
        if not self.conditions and self.shares_operator and self._floats():
            raise InputError("the equation holds for u plus any constant; give it a `fixed` boundary, or a Robin term")

    @cached_property
    def shares_operator(self) -> bool:
        """Whether the equation is A(m) u = b(m) + L ξ, so that one factorisation serves every scenario."""
        # A step has no derivative, so it shows only in the condition that switches it.
        switches = map(extract_coefficients, extract_type(self.residual, ufl.classes.Condition))
        return (
            not {self.state, self.random} & set(self.jacobian.coefficients()).union(*switches)
            and not {self.field, self.random} & set(self.load.coefficients())
            and not any(map(_is_random, self.equation.fixed.values()))
            and not self.jacobian.integrals_by_type("interior_facet")
        )

    def boundary_values(self) -> Array:
        """The state at the `fixed` unknowns, under the present forcing."""
        values = fd.Function(self.space)
        for condition in self.conditions:
            condition.apply(values)
        return values.dat.data_ro.ravel()[self.fixed]

    def sensitivities(self, adjoints: Array) -> Array:
        """For each adjoint p, the gradient −pᵀ ∂F/∂m at the present state."""
        return -multiply(self._assemble_field_matrix().petscmat, adjoints, transpose=True)

    def assembler(self, form: ufl.Form, **options: Any) -> Callable[[], Any]:
        """A function that assembles `form` into the same tensor each time, and returns that."""
        # One rule for every form: a derivative is exact only if it is integrated like the residual.
        assembler = get_assembler(form, form_compiler_parameters={"quadrature_degree": 2 * self._degree}, **options)
        tensor = assembler.allocate()
        return lambda: assembler.assemble(tensor=tensor)

    def _floats(self) -> bool:
        """Whether the operator takes constants to zero. A direct solver would return rounding errors, and not fail."""
        matrix = self.assembler(self.jacobian, mat_type="aij")().petscmat
        return bool(matrix.getRowSum().norm() < 1e-14 * matrix.getDiagonal().norm())

    @cached_property
    def _assemble_field_matrix(self) -> Callable[[], fd.MatrixBase]:
        return self.assembler(derivative(self.residual, self.field), mat_type="aij")


def derivative(form: ufl.Form, function: fd.Function) -> ufl.Form:
    """The derivative, worked out, so that the form shows what it depends on."""
    if function not in form.coefficients():
        return ufl.Form([])
    return ufl.algorithms.expand_derivatives(fd.derivative(form, function))


def _is_random(value: Any) -> bool:
    return callable(value) and not isinstance(value, ufl.core.expr.Expr)


def _check_residual(residual: Any, domain: Domain) -> None:
    try:
        linear = isinstance(residual, ufl.Form) and len(residual.arguments()) == 1
        if linear:
            check_form_arity(remove_complex_nodes(ufl.algorithms.expand_derivatives(residual)), residual.arguments())
    except ArityMismatch:
        linear = False
    if not linear:
        raise InputError("the equation's residual must return a form that is linear in v, such as (...) * v * dx")
    for integral in residual.integrals():
        if isinstance(tag := integral.subdomain_id(), int):
            if integral.integral_type() == "cell":
                raise InputError(f"the equation has dx({tag}), but only boundaries have tags; use ufl.conditional")
            domain.boundary(tag, "the equation's residual")


def _check(equation: Equation, domain: Domain) -> None:
    if not isinstance(equation, Equation):
        raise InputError("the script's physics(domain) must return an Equation")
    if equation.space.mesh() is not domain.mesh:
        raise InputError("the equation's space must be on domain.mesh; the job's model.mesh says what that is")
    if not isinstance(equation.fixed, Mapping):
        raise InputError('the equation\'s `fixed` gives values by boundary, as in {"left": 0.0}, and no DirichletBC')
    if equation.space.ufl_element().family() != "Lagrange" or len(equation.space) > 1:
        raise InputError('the equation needs a FunctionSpace or VectorFunctionSpace of the family "CG"')
    probe = fd.Function(equation.space)
    reading = ufl.as_ufl(equation.observed(probe))
    if reading.ufl_shape:
        raise InputError("a sensor reads one number: give the equation `observed`, as in lambda u: u[0]")
    if probe in derivative(reading * fd.dx, probe).coefficients() or not _vanishes(reading, probe):
        raise InputError("the equation's `observed` must be linear in the state; make that quantity a state")


def _vanishes(expression: Expression, function: fd.Function) -> bool:
    zero = ufl.zero(function.ufl_shape)
    return isinstance(ufl.replace(ufl.algorithms.expand_derivatives(expression), {function: zero}), ufl.classes.Zero)
