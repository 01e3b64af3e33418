"""What the two ways of discretising an aquifer share."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import firedrake as fd
import numpy as np
import ufl

from parinv.base.chain import Array, Mask
from parinv.pde.boundaries import Held
from parinv.pde.equation import Expression
from parinv.pde.exchanges import ROUNDING, Exchange
from parinv.pde.geometry import Indices
from parinv.pde.transient.drives import Drive

DRY = 1e-2
"""The share of the typical thickness that a dry aquifer keeps, so that its equation can still be solved."""


class Mark(NamedTuple):
    """Something to draw on a map."""

    kind: Literal["river", "drain", "fixed head", "head-dependent", "inflow", "pumping"]
    name: str
    segments: Array
    """(segments, ends, coordinates). A point is a segment of no length."""
    layer: int = 0

    @classmethod
    def at(cls, kind: Any, name: str, points: Array, layer: int) -> "Mark":
        return cls(kind, name, np.stack([points, points], axis=1), layer)


class Medium(Protocol):
    """The ground and its boundaries. Heads, fields and test functions come as lists over the layers."""

    space: fd.FunctionSpace
    scalars: list[str]
    """Those that its forms need, and any field of ln S."""
    fixed: dict[str, Held]
    exchanges: list[Exchange]
    drives: list[Drive]
    """Of any stresses of its own that vary in time."""
    means: list[Array]
    """Of its fields, if it knows them."""
    is_conductivity: list[bool]
    """For each layer, whether its field is no transmissivity."""

    def scale_and_guess(self, levels: Sequence[tuple[Array, Array]]) -> tuple[float, Array]:
        """A typical thickness or relief, and heads to start from. `levels` are those of rivers, with their places."""

    def marks(self) -> list[Mark]: ...

    def floor(self, points: Array, layer: int) -> Array:
        """The head at which a well there runs dry."""

    def has_ground(self, points: Array, layers: Indices) -> Mask:
        """Whether each point's layer exists there."""

    def flow(
        self, heads: Any, fields: Any, tests: Any, scalars: Mapping[str, Expression], scale: float
    ) -> ufl.Form: ...

    def stored(self, heads: Any, tests: Any, scalars: Mapping[str, Expression], scale: float) -> ufl.Form:
        """The water that it holds, if it has a storage."""

    def gains(self, heads: Any, xi: Any, tests: Any, scalars: Mapping[str, Expression]) -> dict[str, ufl.Form]:
        """By their names in the budget."""


def space_of(mesh: fd.MeshGeometry, degree: int, layers: int) -> fd.FunctionSpace:
    return (
        fd.VectorFunctionSpace(mesh, "CG", degree, dim=layers) if layers > 1 else fd.FunctionSpace(mesh, "CG", degree)
    )


def by_layer(function: Expression) -> list[Expression]:
    return list(function) if function.ufl_shape else [function]


def saturated(
    head: Expression, bottom: Expression, top: Expression | None, scale: float, dry: float = DRY
) -> Expression:
    """The thickness, with both of its corners rounded."""
    least, rounding = fd.Constant(dry * scale), fd.Constant(ROUNDING * scale)
    thickness = least + rounded_ramp(head - bottom - least, least)
    if top is None:
        return thickness
    return thickness - rounded_ramp(head - ufl.max_value(top, bottom + 2 * least + rounding), rounding)


def rounded_ramp(value: Expression, width: Expression) -> Expression:
    """The `ramp` of the exchanges, in UFL."""
    t = ufl.max_value(value / width, -1)
    return ufl.conditional(ufl.lt(t, 1), width * (1 + t) ** 3 * (3 - t) / 16, value)
