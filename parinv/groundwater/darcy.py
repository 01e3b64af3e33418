"""Flow in an aquifer, as its user states it."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import model_validator

from parinv.base.errors import InputError
from parinv.base.settings import File, Section
from parinv.data.rasters import require_projected
from parinv.groundwater.settings import Adjusted, Amount, Layer, Leakage, Level, Pumping, Stresses, Units
from parinv.inference.guesses import Guesses, stated
from parinv.pde.geometry import Geometry
from parinv.pde.settings import Field, FieldForcing, OutlineMesh, Spatial

if TYPE_CHECKING:
    from parinv.data.wells import Wells
    from parinv.groundwater.modflow import Modflow
    from parinv.groundwater.site import AquiferSite
    from parinv.groundwater.site_in_time import TransientSite
    from parinv.pde.domain import Domain
    from parinv.pde.model import Pde
    from parinv.pde.transient.simulator import RecordSimulator
    from parinv.problem.definition import Term


class Aquifer(Section):
    """The part of `Darcy` that a job states under `[model]`."""

    head: dict[str, Level] = {}
    """The head on boundaries, by name or tag."""
    inflow: dict[str, Level] = {}
    """For each unit of length of a boundary, into the top layer. Boundaries with neither head nor inflow are closed."""
    bottom: Spatial | None = None
    """With it the flow is unconfined, and exp(m) is a conductivity."""
    top: Spatial | None = None
    """Where that aquifer becomes confined."""
    leakage: Leakage | None = None
    storage: Amount | Field | None = None
    """The storativity, or specific yield. With it the flow is transient. A *Field* makes its logarithm unknown.
    Beside `modflow` it replaces STO's, in every layer."""
    initial: Literal["steady", "uncertain"] = "steady"
    """With a storage, the state before any stress changes. An uncertain one may fade from each record in any way."""
    modflow: File | None = None
    """The mfsim.nam of a MODFLOW 6 simulation, which gives the grid, the properties and the stress periods."""
    packages: dict[str, Adjusted] = {}
    """Factors and shifts for its CHD, WEL, RIV, DRN and GHB packages, by name. They may be guesses."""
    crs: Annotated[str, pydantic.Field(pattern=r"^((?i:epsg):\d+|local)$")] | None = None
    """The coordinate system that GIS files are brought into: "EPSG:25832", or "local". By default the outline's."""
    units: Units | None = None
    degree: Literal[1, 2, 3] = 2
    """Of the elements for the head. The field is linear on each element."""


class Darcy(Aquifer, Stresses):
    """The physics −∇·(T ∇u) = ξ for a `Pde`, as in `Darcy(head={"left": 100, "right": "90 + y/50"})`.

    In plan view, u is a head [L], T a transmissivity [L²/T] and ξ a recharge [L/T]. T is eᵐ or, over a `bottom`, eᵐ
    times the saturated thickness. An inflow along a curve inside the mesh is a line source. A head, an inflow, a stage,
    a conductance or a rate may be a `Guess`.

    With a `storage` S, S ∂u/∂t joins the left side. It may name a `Field` of the problem, which is then ln S.
    """

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if any(each.prior for each in self.layers):
            raise ValueError("a layer's prior is its Field among the problem's unknowns: m, m_2 and so on")
        if isinstance(self.storage, Field):
            raise ValueError('a field of ln S is a Field among the problem\'s unknowns; name it, as in storage="s"')
        if self.modflow:
            self.refuse_idle("beside modflow", "head", "inflow", "bottom", "top", "leakage", "degree")
            if any(each != Layer() for each in self.layers):
                raise ValueError("beside modflow, layers may state only their prior")
            return self
        self.refuse_idle("without modflow", "packages")
        if not self.is_transient:
            self.refuse_idle("without storage", "initial")
        elif any(each.storage is None for each in self.stack):
            raise ValueError("if one layer has a storage, each needs one, or the model one for the others")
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
        shared = {"head": self.head, "storage": self.storage}
        return [
            each.model_copy(update={k: v for k, v in shared.items() if getattr(each, k) is None}) for each in layers
        ]

    @property
    def is_transient(self) -> bool:
        if self.simulation and self.simulation.periods.is_transient:
            return True
        return any(each.storage is not None for each in self.stack)

    @property
    def own_units(self) -> Units | None:
        return self.units or (self.simulation.units if self.simulation else None)

    @property
    def labels(self) -> tuple[str | None, str | None]:
        if units := self.own_units:
            return units.length, units.time
        return None, (self.simulation.periods.clock.unit or None) if self.simulation and self.is_transient else None

    def forcing_of(self, given: FieldForcing) -> FieldForcing:
        """With the mean recharge of a MODFLOW model, unless another is given."""
        if self.simulation and "mean" not in given.model_fields_set:
            return given.model_copy(update={"mean": self.simulation.mean_recharge})
        return given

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

    def stresses(self) -> Iterator[tuple[str, Any]]:
        """Whatever might be a series in time, with its key."""
        yield from ((f"model.head.{name}", each) for layer in self.stack for name, each in (layer.head or {}).items())
        yield from ((f"model.inflow.{name}", each) for name, each in self.inflow.items())
        yield from ((f"rivers.{each.name}.stage", each.stage) for each in self.rivers)
        yield from ((f"drains.{each.name}.stage", each.stage) for each in self.drains)
        yield "model.leakage.head", self.leakage and self.leakage.head
        for well in self.pumping:
            for each in well.rate.values() if isinstance(well.rate, dict) else [well.rate]:
                yield f"pumping.{well.name}.rate", each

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

    def placed_in_time(self, simulator: "RecordSimulator", guesses: Guesses) -> "TransientSite":
        from parinv.groundwater.site_in_time import TransientSite

        return TransientSite(self, simulator, guesses)


def field_names(first: str, layers: int) -> list[str]:
    return [first, *(f"{first}_{number}" for number in range(2, layers + 1))]


def _from_points(given: Pumping, crs: str | None) -> list[Pumping]:
    from parinv.data.shapes import points_table
    from parinv.data.tables import read_table

    assert given.points
    table = read_table(points_table(given.points, crs), ["x", "y"])
    rates = (
        (given.scale * table.numbers(given.rate, blanks=True)).tolist()
        if isinstance(given.rate, str)
        else [given.rate] * len(table)
    )
    wells = zip(table.text(given.name), table.numbers("x").tolist(), table.numbers("y").tolist(), rates, strict=True)
    has_radii = "radius" not in given.model_fields_set and table.find("radius") is not None
    radii = table.numbers("radius", blanks=True).tolist() if has_radii else [np.nan] * len(table)
    found = [
        given.model_copy(
            update={"name": n, "x": x, "y": y, "rate": rate, "points": None, "scale": 1.0}
            | ({"radius": r} if r > 0 else {})
        )
        for (n, x, y, rate), r in zip(wells, radii, strict=True)
    ]
    for row, well in enumerate(found):
        if not well.name:
            raise InputError(f"{table.place(row, given.name)}: each well needs a name")
    return [well for well in found if well.rate == well.rate]  # one with a blank rate is only observed
