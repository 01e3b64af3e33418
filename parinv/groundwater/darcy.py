"""Steady flow in a confined aquifer."""

from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from parinv.base.errors import InputError
from parinv.base.settings import Section
from parinv.inference.guesses import Guesses, StatedNumber, stated
from parinv.pde.profiles import named_unknown, profile
from parinv.pde.settings import FieldFile, Spatial

if TYPE_CHECKING:
    from parinv.pde.domain import Domain
    from parinv.pde.equation import Equation


class Darcy(Section):
    """The physics −∇·(eᵐ ∇u) = ξ for a `Pde`, as in `Darcy(head={"left": 100, "right": "90 + y/50"})`.

    In plan view, u is a head [L], eᵐ a transmissivity [L²/T], ξ a recharge [L/T] and an inflow is [L²/T]. An inflow
    along a curve inside the mesh is a line source. A head or an inflow may be a `Guess`, or in Python name a `Scalar`.
    """

    head: dict[str, Spatial | StatedNumber] = {}
    """The head on boundaries, by name or tag. At least one is needed."""
    inflow: dict[str, Spatial | StatedNumber] = {}
    """exp(m) ∇u·n on boundaries. Those with neither head nor inflow are closed."""
    degree: Literal[1, 2, 3] = 2
    """Of the elements for the head. The field is linear on each element."""

    @model_validator(mode="after")
    def _is_anchored(self) -> Self:
        if not self.head:
            raise ValueError("give the head on at least one boundary, as in head = { top = 1.0 }")
        return self

    @property
    def typical_head(self) -> float | None:
        heads = map(stated, self.head.values())
        return max((abs(head) for head in heads if isinstance(head, float)), default=0.0) or None

    def resolved(self, guesses: Guesses) -> Self:
        def named(key: str) -> dict[str, Any]:
            given = getattr(self, key).items()
            return {name: guesses.resolved(f"model.{key}.{name}", each, is_statistic=False) for name, each in given}

        return self.model_copy(update={key: named(key) for key in ("head", "inflow")})

    def __call__(self, domain: "Domain") -> "Equation":
        import firedrake as fd  # a job is validated without it

        from parinv.pde.equation import Equation
        from parinv.pde.projection import project

        space, places = fd.FunctionSpace(domain.mesh, "CG", self.degree), dict[int, str]()
        heads, inflows = dict[str | int, Any](), dict[Any, Any]()
        for key, given, values in (("head", self.head, heads), ("inflow", self.inflow, inflows)):
            for name, source in given.items():
                where = f"model.{key}.{name}"
                tag, source = domain.boundary(name, where), stated(source)
                if places.setdefault(tag, where) != where:
                    raise InputError(f"{where}: that boundary is given as {places[tag]} already")
                if unknown := named_unknown(source):
                    values[name if key == "head" else tag] = unknown
                    continue
                curve = domain.curve(tag) if domain.dimension == 2 and isinstance(source, FieldFile) else None
                along = profile(source, domain.axes, where, curve)
                values[name if key == "head" else tag] = (
                    domain.function(space, along, tag) if key == "head" else project(domain, space, along, tag)
                )
        unknowns = [flux for flux in inflows.values() if isinstance(flux, str)]

        def residual(u: Any, m: Any, xi: Any, v: Any, *fitted: Any) -> Any:
            form = (fd.exp(m) * fd.inner(fd.grad(u), fd.grad(v)) - xi * v) * fd.dx
            for tag, flux in inflows.items():
                form -= domain.along(tag, (fitted[unknowns.index(flux)] if isinstance(flux, str) else flux) * v)
            return form

        return Equation(space, residual, heads, unknowns=unknowns)
