"""A PDE as parinv takes it: a UFL residual, its boundary conditions, and what is observed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import firedrake as fd
import ufl
from ufl.algorithms.check_arities import ArityMismatch, check_form_arity
from ufl.algorithms.remove_complex_nodes import remove_complex_nodes

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.pde.boundaries import is_random
from parinv.pde.domain import Domain
from parinv.pde.exchanges import Exchange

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
    _: KW_ONLY
    storage: Callable[..., ufl.Form] | None = None
    """With it the equation is d/dt storage(u, m, v) + residual(u, m, ξ, v) = 0, as for `lambda u, m, v: u * v * dx`."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    """Known series, as [[time, value], ...] or files, for names among `unknowns` or in `fixed`. They start from 0."""
    initial: Literal["steady", "uncertain"] = "steady"
    """The state before any input changes."""
    first_order: bool = False
    """Whether a fit may take the effect of the forcing's random part to first order, about the mean state."""
    exchanges: Sequence[Exchange] = ()
    scale: float = 1.0
    """A typical difference of the state, by which the exchanges' corners are rounded."""
    cases: int = 1
    """It is solved for so many sets of the exchanges' rates."""
    gauged: Sequence[str] = ()
    """The exchanges and fixed boundaries whose outflows are read."""
    means: Mapping[str, Array] = field(default_factory=dict)
    """For fields whose priors state none."""

    @property
    def has_random_boundary(self) -> bool:
        return any(map(is_random, self.fixed.values()))


def derivative(form: ufl.Form, function: fd.Function) -> ufl.Form:
    """The derivative, worked out, so that the form shows what it depends on."""
    if function not in form.coefficients():
        return ufl.Form([])
    return ufl.algorithms.expand_derivatives(fd.derivative(form, function))


def check_residual(residual: Any, domain: Domain, title: str = "residual") -> None:
    try:
        linear = isinstance(residual, ufl.Form) and len(residual.arguments()) == 1
        if linear:
            check_form_arity(remove_complex_nodes(ufl.algorithms.expand_derivatives(residual)), residual.arguments())
    except ArityMismatch:
        linear = False
    if not linear:
        raise InputError(f"the equation's {title} must return a form that is linear in v, such as (...) * v * dx")
    for integral in residual.integrals():
        if isinstance(tag := integral.subdomain_id(), int):
            if integral.integral_type() == "cell":
                raise InputError(f"the equation has dx({tag}), but only boundaries have tags; use ufl.conditional")
            domain.boundary(tag, f"the equation's {title}")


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
    if not equation.storage and (equation.inputs or equation.initial != "steady"):
        raise InputError("the equation's `inputs` and `initial` have no effect without a `storage`")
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
