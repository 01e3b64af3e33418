"""A PDE as parinv takes it: a UFL residual, its boundary conditions, and what is observed."""

from collections.abc import Callable, Collection, Mapping, Sequence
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
from parinv.base.parallel import summed
from parinv.pde.algebra import multiply
from parinv.pde.domain import Domain
from parinv.pde.forcing import RandomField
from parinv.pde.projection import project

Expression = Any
"""A number, or a UFL expression."""


@dataclass(frozen=True)
class Equation:
    """Find u in `space`, with u = `fixed` on those boundaries, such that residual(u, m, ξ, v) = 0 for every v.

    m is the unknown field and ξ the random one. Both are scalar, and may appear anywhere in the form. So may any
    further `unknowns` of the problem, fields or scalars, which follow v among the residual's arguments.
    """

    space: fd.FunctionSpace
    """Of Lagrange elements, scalar or vector."""
    residual: Callable[..., ufl.Form]
    fixed: Mapping[str | int, Expression | Callable[[Expression], Expression]] = field(default_factory=dict)
    """The state on boundaries, by name or tag. A random value is a function of ξ, and a fitted one a scalar's name."""
    observed: Callable[[Expression], Expression] = lambda u: u
    """What a sensor reads: a scalar that is linear in the state."""
    guess: Expression = None
    """Where Newton's method first starts; by default zero."""
    unknowns: Sequence[str] = ()

    @property
    def has_random_boundary(self) -> bool:
        return any(map(_is_random, self.fixed.values()))


class Forms:
    """An equation with functions in the places of its state u, its unknowns and the random part of its forcing.

    Its *parameters* are the values of its `names`, end to end. A scalar enters the form as a uniform field.
    """

    def __init__(
        self, domain: Domain, equation: Equation, forcing: RandomField, field: str = "m", scalars: Collection[str] = ()
    ) -> None:
        self.domain, self.equation, self.forcing, self.space = domain, equation, forcing, equation.space
        self.state, self.adjoint = fd.Function(self.space), fd.Function(self.space)
        self.size = self.space.dof_dset.size * self.space.block_size
        """This rank's unknowns."""
        self._degree, self._scalars = self.space.ufl_element().degree(), scalars
        shifts = [forcing.mean] if isinstance(forcing.mean, str) else []
        self.unknowns = {name: fd.Function(domain.space) for name in (field, *equation.unknowns, *shifts)}
        self.random = xi = fd.Function(domain.space)
        self._mean_forcing = None
        if isinstance(forcing.mean, str):
            self._mean_forcing = self.unknowns[forcing.mean]
        elif forcing.mean:
            self._mean_forcing = project(domain, fd.FunctionSpace(domain.mesh, "CG", self._degree), forcing.mean)
        if self._mean_forcing is not None:
            xi = xi + self._mean_forcing
        further = (self.unknowns[name] for name in equation.unknowns)
        self.residual = equation.residual(self.state, self.unknowns[field], xi, fd.TestFunction(self.space), *further)
        _check_residual(self.residual, domain)
        random_boundary = equation.has_random_boundary
        needed = {"the state u": self.state, **{f"the field {name}": each for name, each in self.unknowns.items()}}
        for name, function in (needed if random_boundary else needed | {"the forcing ξ": self.random}).items():
            if function not in self.residual.coefficients():
                raise InputError(f"the equation's residual does not depend on {name}")
        if random_boundary and shifts:
            raise InputError("a forcing that sets boundary values needs a known mean")
        self.jacobian = derivative(self.residual, self.state)
        self.load = derivative(-self.residual, self.random)
        self._levels = {value: fd.Constant(0.0) for value in equation.fixed.values() if isinstance(value, str)}
        self.names = [*self.unknowns, *self._levels]
        self.conditions = []
        for side, value in equation.fixed.items():
            given = self._levels[value] if isinstance(value, str) else value(xi) if _is_random(value) else value
            self.conditions.append(fd.DirichletBC(self.space, given, domain.boundary(side, "fixed")))
        nodes = np.unique(np.concatenate([np.empty(0, int), *(condition.nodes for condition in self.conditions)]))
        unknowns = (nodes[:, None] * self.space.block_size + np.arange(self.space.block_size)).ravel()
        self.fixed = unknowns[unknowns < self.size]
        self._lifts = [self._lift(level) for level in self._levels.values()]
        if not self.conditions and self.shares_operator and self._floats():
            raise InputError("the equation holds for u plus any constant; give it a `fixed` boundary, or a Robin term")

    @cached_property
    def shares_operator(self) -> bool:
        """Whether the equation is A(m) u = b(m) + L ξ, so that one factorisation serves every scenario."""
        # A step has no derivative, so it shows only in the condition that switches it.
        switches = map(extract_coefficients, extract_type(self.residual, ufl.classes.Condition))
        return (
            not {self.state, self.random} & set(self.jacobian.coefficients()).union(*switches)
            and not {*self.unknowns.values(), self.random} & set(self.load.coefficients())
            and not self.equation.has_random_boundary
            and not self.jacobian.integrals_by_type("interior_facet")
        )

    def boundary_values(self) -> Array:
        """The state at the `fixed` unknowns, under the present forcing."""
        values = fd.Function(self.space)
        for condition in self.conditions:
            condition.apply(values)
        return values.dat.data_ro.ravel()[self.fixed]

    @property
    def moves_boundaries(self) -> bool:
        return bool(self._levels)

    def assign(self, parameters: Array) -> None:
        sizes = [1 if name in self._scalars else len(self.domain.points) for name in self.unknowns]
        *fields, levels = np.split(parameters, np.cumsum(sizes))
        for function, values in zip(self.unknowns.values(), fields, strict=True):
            function.dat.data_wo[:] = values
        for level, value in zip(self._levels.values(), levels, strict=True):
            level.assign(value)

    def gradient_of(self, lagrangian: ufl.Form) -> Callable[[Array], Array]:
        """A function that gives the gradient at the present state and adjoint, from the load of that adjoint."""
        assemblers = [self.assembler(-derivative(lagrangian, function)) for function in self.unknowns.values()]

        def gradient(load: Array) -> Array:
            slopes = [assemble().dat.data_ro[None] for assemble in assemblers]
            return self._in_parameters(slopes, load[None], self.adjoint.dat.data_ro.reshape(1, -1))[0]

        return gradient

    def sensitivities(self, loads: Array, adjoints: Array) -> Array:
        """For each load and its adjoint, the gradient of load · state at the present state."""
        slopes = [-multiply(assemble().petscmat, adjoints, transpose=True) for assemble in self._unknowns_matrices]
        return self._in_parameters(slopes, loads, adjoints)

    def effects_of_mean(self, adjoints: Array) -> Array:
        """For each adjoint, how much of its reading the forcing's mean makes, to first order."""
        if self._mean_forcing is None or self.load.empty():
            return np.zeros(len(adjoints))
        return summed(self.domain.comm, adjoints @ self._load_of_mean().dat.data_ro.ravel())

    def boundary_sensitivities(self, loads: Array, adjoints: Array) -> Array:
        """Like `sensitivities`, in a rise of 1 along each fixed boundary."""
        self._rise.assign(0.0)
        columns = []
        for condition in self.conditions:
            self._rise.assign(1.0, subset=condition.node_set)
            change = self._residual_of_rise().dat.data_ro.ravel()
            columns.append(loads @ self._rise.dat.data_ro.ravel() - adjoints @ change)
            self._rise.assign(0.0)
        return summed(self.domain.comm, np.reshape(columns, (len(columns), len(loads)))).T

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
    def _unknowns_matrices(self) -> list[Callable[[], fd.MatrixBase]]:
        return [self.assembler(derivative(self.residual, each), mat_type="aij") for each in self.unknowns.values()]

    @cached_property
    def _load_of_mean(self) -> Callable[[], Any]:
        return self.assembler(ufl.replace(self.load, {self.load.arguments()[1]: self._mean_forcing}))

    @cached_property
    def _rise(self) -> fd.Function:
        return fd.Function(self.space)

    @cached_property
    def _residual_of_rise(self) -> Callable[[], Any]:
        return self.assembler(ufl.action(self.jacobian, self._rise))

    def _lift(self, level: fd.Constant) -> tuple[Array, Callable[[], Any]]:
        """How the state moves with a boundary's value, before any solve, and the assembler of the residual's change."""
        lift, before = fd.Function(self.space), self.boundary_values()
        level.assign(1.0)
        lift.dat.data_wo.reshape(-1)[self.fixed] = self.boundary_values() - before
        return lift.dat.data_ro.ravel(), self.assembler(ufl.action(self.jacobian, lift))

    def _in_parameters(self, slopes: list[Array], loads: Array, adjoints: Array) -> Array:
        """From rows of gradients in each unknown's function. Every rank of the mesh gets the whole of a scalar's."""
        comm = self.domain.comm
        parts = [
            summed(comm, rows.sum(axis=1, keepdims=True)) if name in self._scalars else rows
            for name, rows in zip(self.unknowns, slopes, strict=True)
        ]
        moved = (loads @ lift - adjoints @ assemble().dat.data_ro.ravel() for lift, assemble in self._lifts)
        return np.hstack([*parts, *(summed(comm, each)[:, None] for each in moved)])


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


def checked(equation: Any, domain: Domain) -> Equation:
    if not isinstance(equation, Equation):
        raise InputError("the script's physics(domain) must return an Equation")
    if equation.space.mesh() is not domain.mesh:
        raise InputError("the equation's space must be on domain.mesh; the job's model.mesh says what that is")
    if not isinstance(equation.fixed, Mapping):
        raise InputError('the equation\'s `fixed` gives values by boundary, as in {"left": 0.0}, and no DirichletBC')
    if equation.space.ufl_element().family() != "Lagrange" or len(equation.space) > 1:
        raise InputError('the equation needs a FunctionSpace or VectorFunctionSpace of the family "CG"')
    if equation.space.value_shape and any(isinstance(value, str) for value in equation.fixed.values()):
        raise InputError("only a scalar state can be `fixed` at an unknown")
    probe = fd.Function(equation.space)
    reading = ufl.as_ufl(equation.observed(probe))
    if reading.ufl_shape:
        raise InputError("a sensor reads one number: give the equation `observed`, as in lambda u: u[0]")
    if probe in derivative(reading * fd.dx, probe).coefficients() or not _vanishes(reading, probe):
        raise InputError("the equation's `observed` must be linear in the state; make that quantity a state")
    return equation


def _vanishes(expression: Expression, function: fd.Function) -> bool:
    zero = ufl.zero(function.ufl_shape)
    return isinstance(ufl.replace(ufl.algorithms.expand_derivatives(expression), {function: zero}), ufl.classes.Zero)
