"""Steady flow in an aquifer, as its user states it."""

from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from parinv.base.errors import InputError
from parinv.base.settings import File, Section
from parinv.data.rasters import require_projected
from parinv.groundwater.settings import Adjusted, Amount, Layer, Leakage, Pumping, Stresses, Units
from parinv.inference.guesses import Guesses, stated
from parinv.pde.geometry import Geometry
from parinv.pde.settings import OutlineMesh, Spatial

if TYPE_CHECKING:
    from parinv.data.wells import Wells
    from parinv.groundwater.modflow import Modflow
    from parinv.groundwater.site import AquiferSite
    from parinv.pde.domain import Domain
    from parinv.pde.model import Pde
    from parinv.problem.definition import Term


class Aquifer(Section):
    """The part of `Darcy` that a job states under `[model]`."""

    head: dict[str, Amount] = {}
    """The head on boundaries, by name or tag."""
    inflow: dict[str, Amount] = {}
    """For each unit of length of a boundary, into the top layer. Boundaries with neither head nor inflow are closed."""
    bottom: Spatial | None = None
    """With it the flow is unconfined, and exp(m) is a conductivity."""
    top: Spatial | None = None
    """Where that aquifer becomes confined."""
    leakage: Leakage | None = None
    modflow: File | None = None
    """The mfsim.nam of a MODFLOW 6 simulation, which gives the grid, the properties and the stresses."""
    packages: dict[str, Adjusted] = {}
    """Factors and shifts for its CHD, WEL, RIV, DRN and GHB packages, by name. They may be guesses."""
    crs: Annotated[str, Field(pattern=r"^((?i:epsg):\d+|local)$")] | None = None
    """The coordinate system that GIS files are brought into: "EPSG:25832", or "local". By default the outline's."""
    units: Units | None = None
    degree: Literal[1, 2, 3] = 2
    """Of the elements for the head. The field is linear on each element."""


class Darcy(Aquifer, Stresses):
    """The physics −∇·(T ∇u) = ξ for a `Pde`, as in `Darcy(head={"left": 100, "right": "90 + y/50"})`.

    In plan view, u is a head [L], T a transmissivity [L²/T] and ξ a recharge [L/T]. T is eᵐ or, over a `bottom`, eᵐ
    times the saturated thickness. An inflow along a curve inside the mesh is a line source. A head, an inflow, a stage,
    a conductance or a rate may be a `Guess`.
    """

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if any(each.prior for each in self.layers):
            raise ValueError("a layer's prior is its Field among the problem's unknowns: m, m_2 and so on")
        if self.modflow:
            self.refuse_idle("beside modflow", "head", "inflow", "bottom", "top", "leakage", "degree")
            if any(each != Layer() for each in self.layers):
                raise ValueError("beside modflow, layers may state only their prior")
            return self
        self.refuse_idle("without modflow", "packages")
        if self.layers:
            self.refuse_idle("beside layers, which have their own", "bottom", "top")
        for number, layer in enumerate(self.stack, 1):
            if layer.top is not None and layer.bottom is None:
                raise ValueError("a top needs a bottom; without either, the field is a transmissivity")
            if (layer.leakance is None) != (number == len(self.stack)):
                raise ValueError("each layer but the last needs a leakance to the one below, and the last has none")
        if not (any(layer.head for layer in self.stack) or self.rivers or self.drains or self.leakage):
            raise ValueError(
                "give the head on at least one boundary, as in head = { top = 1.0 }, or a river, a drain or leakage"
            )
        return self

    @property
    def stack(self) -> list[Layer]:
        """The layers, be there one or several, each with its heads."""
        layers = self.layers or [Layer.model_construct(bottom=self.bottom, top=self.top)]
        return [each.model_copy(update={"head": self.head}) if each.head is None else each for each in layers]

    @cached_property
    def simulation(self) -> "Modflow | None":
        if not self.modflow:
            return None
        from parinv.groundwater.modflow import read_modflow

        return read_modflow(self.modflow)

    @property
    def layer_count(self) -> int:
        return len(self.simulation.active) if self.simulation else len(self.stack)

    @property
    def order(self) -> int:
        return 1 if self.modflow else self.degree

    @property
    def own_crs(self) -> str | None:
        stated = self.crs and ("local" if self.crs == "local" else self.crs.upper())
        crs = stated or (self.simulation.crs if self.simulation else None)
        if crs and crs != "local":
            require_projected(crs, "model.crs" if stated else f"{self.modflow}: the grid's CRS")
        return crs

    @property
    def typical_head(self) -> float | None:
        heads = map(stated, [*self.head.values(), *(each.stage for each in self.rivers)])
        return max((abs(head) for head in heads if isinstance(head, float)), default=0.0) or None

    def wells(self, crs: str | None) -> list[Pumping]:
        """With each of those in files by itself."""
        return [well for each in self.pumping for well in (_from_points(each, crs) if each.points else [each])]

    def geometry(self, mesh: Any, crs: str | None, present: "Darcy | None" = None) -> Geometry | None:
        """A disc is centred on the wells of the `present`, if this is a forecast."""
        if self.simulation:
            return self.simulation.network.geometry
        if not isinstance(mesh, OutlineMesh):
            return None
        from parinv.data.shapes import read_features
        from parinv.pde.meshing import triangulated

        waters = [each for each in self.rivers + self.drains if not isinstance(each.line, str)]
        lines = [read_features(each.line, each.name, crs).course() for each in waters]  # type: ignore[arg-type]
        screens = np.array([(*well.place, well.radius) for well in self.wells(crs)]).reshape(-1, 3)
        centres = [well.place for well in (present or self).wells(crs)]
        return triangulated(mesh, crs, lines, screens, np.mean(np.array(centres or [(0, 0)]), axis=0))

    def placed(self, domain: "Domain", pde: "Pde", term: "Term", wells: "Wells", guesses: Guesses) -> "AquiferSite":
        from parinv.groundwater.site import AquiferSite  # a job is validated without Firedrake

        return AquiferSite(self, domain, pde, term, wells, guesses)


def field_names(first: str, layers: int) -> list[str]:
    return [first, *(f"{first}_{number}" for number in range(2, layers + 1))]


def _from_points(given: Pumping, crs: str | None) -> list[Pumping]:
    from parinv.data.shapes import points_table
    from parinv.data.tables import read_table

    assert given.points
    table = read_table(points_table(given.points, crs), ["x", "y"])
    rates = (
        (given.scale * table.numbers(given.rate)).tolist() if isinstance(given.rate, str) else [given.rate] * len(table)
    )
    wells = zip(table.text(given.name), table.numbers("x").tolist(), table.numbers("y").tolist(), rates, strict=True)
    found = [
        given.model_copy(update={"name": n, "x": x, "y": y, "rate": rate, "points": None, "scale": 1.0})
        for n, x, y, rate in wells
    ]
    for row, well in enumerate(found):
        if not well.name:
            raise InputError(f"{table.place(row, given.name)}: each well needs a name")
    return found
