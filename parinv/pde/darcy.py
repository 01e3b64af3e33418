"""Steady flow in a confined aquifer."""

from collections.abc import Mapping

import firedrake as fd
import ufl

from parinv.pde.domain import Domain, Profile
from parinv.pde.equation import Equation, Expression
from parinv.pde.geometry import Source
from parinv.pde.projection import project


def darcy(domain: Domain, heads: Mapping[int, Profile], inflows: Mapping[int, Source], degree: int = 2) -> Equation:
    """−∇·(eᵐ ∇u) = ξ, with u given on the boundaries `heads`, eᵐ ∇u·n on `inflows`, and the others closed.

    In plan view, u is a head [L], eᵐ a transmissivity [L²/T], ξ a recharge [L/T] and an inflow is [L²/T].
    An inflow along a curve inside the mesh is a line source.
    """
    space = fd.FunctionSpace(domain.mesh, "CG", degree)
    fluxes = {tag: project(domain, space, inflow, on=tag) for tag, inflow in inflows.items()}

    def residual(u: Expression, m: Expression, xi: Expression, v: Expression) -> ufl.Form:
        form = (fd.exp(m) * fd.inner(fd.grad(u), fd.grad(v)) - xi * v) * fd.dx
        for tag, flux in fluxes.items():
            form -= domain.along(tag, flux * v)
        return form

    return Equation(space, residual, {tag: domain.function(space, head, on=tag) for tag, head in heads.items()})
