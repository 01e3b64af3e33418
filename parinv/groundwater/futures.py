"""Variants of a fitted aquifer, ready to be solved. One with a new well gets a mesh that is graded towards it."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import Delaunay, KDTree

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import on_root, stacked
from parinv.groundwater.amounts import Amounts
from parinv.groundwater.darcy import Darcy
from parinv.groundwater.flow import AquiferFlow
from parinv.groundwater.settings import Pumping
from parinv.inference.guesses import Guesses
from parinv.inference.total import parameters_of
from parinv.inference.unknowns import Values
from parinv.pde.domain import Domain
from parinv.pde.forcing import RandomField
from parinv.pde.forms import Forms
from parinv.pde.geometry import Indices
from parinv.pde.newton import NewtonSystem
from parinv.pde.sensors import Sensors
from parinv.pde.settings import FieldFile, FieldForcing, OutlineMesh
from parinv.pde.transient.drives import Drives
from parinv.pde.transient.stepper import Step, Stepper

if TYPE_CHECKING:
    from parinv.pde.placement import MeshSimulator


class _Transfer:
    """Of fields, from one mesh to another of the same area."""

    def __init__(self, source: Domain, target: Domain) -> None:
        points, self._comm = stacked(source.comm, source.points) - source.lower, source.comm
        self._triangles, self._targets = Delaunay(points), target.points - source.lower
        self._nearest = KDTree(points).query(self._targets)[1]

    def __call__(self, field: Array) -> Array:
        whole = stacked(self._comm, field)
        values = LinearNDInterpolator(self._triangles, whole)(self._targets)
        return np.where(np.isnan(values), whole[self._nearest], values)


class Steady(NamedTuple):
    heads: Array
    fluxes: dict[str | int, float]
    falling_short: list[str]


def _one_rate(well: Pumping) -> tuple[str, Any]:
    """With its key. A table has kept the entry of the present survey."""
    key = f"pumping.{well.name}.rate"
    rates = (
        {f"{key}.{name}": each for name, each in well.rate.items()} if isinstance(well.rate, dict) else {key: well.rate}
    )
    if len(rates) != 1 or isinstance(well.rate, list | FieldFile):
        raise InputError("each well needs one rate")
    return rates.popitem()


class _Solver:
    """Of one aquifer under one mean recharge."""

    def __init__(
        self, darcy: Darcy, forcing: RandomField, domain: Domain, simulator: "MeshSimulator", prefix: str
    ) -> None:
        pde = simulator.pde
        cases = [{well.name: _one_rate(well) for well in darcy.wells(pde.crs)}]
        self.flow = AquiferFlow(
            darcy, Amounts(domain, Guesses(False, prefix), pde.crs, simulator.field_names), pde.unknown, cases
        )
        self.forms = Forms(domain, self.flow.equation([]), forcing, pde.unknown, simulator.uniform)
        if strays := {*self.forms.names, *forcing.statistics} - {*simulator.parameters}:
            raise InputError(f"unknown name '{min(strays)}': it is no coordinate, and nothing that is fitted")
        self.system = NewtonSystem(self.forms, simulator.method, simulator.run.timings)

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(self.system, Drives([]), is_rough=True)


@dataclass(frozen=True, eq=False)
class Future:
    solver: _Solver
    forcing: RandomField
    transfers: Mapping[str, _Transfer]

    def sensors_at(self, points: Array, layers: Indices) -> Sensors:
        return Sensors(self.solver.forms.domain, self.solver.forms.space, points, components=layers)

    def solved(self, values: Values, draw: Array | None = None, near: Array | None = None) -> Steady:
        """Under these coefficients of the recharge's modes, or else under its mean."""
        forms, forcing = self.solver.forms, self.forcing
        forms.assign(parameters_of(forms.names, self._carried(values)))
        coefficients = np.zeros(forcing.modes) if draw is None else draw[: forcing.modes]
        amplitudes = forcing.amplitudes(parameters_of(forcing.statistics, values))
        forms.random.dat.data_wo[:] = forcing.fields(amplitudes * coefficients[None])[0]
        [heads] = self.solver.system.solve(None if near is None else near[None], is_rough=True)
        return Steady(heads, forms.outflows(), forms.exchanges.falling_short())

    def stepped(self, values: Values, start: Array, lags: Array, substeps: int) -> Iterator[Steady]:
        """At so long after these heads."""
        forms, none, lengths = self.solver.forms, np.empty(0), np.diff(lags, prepend=0.0)
        parts = np.where(lags == lags[0], 4 * substeps, (substeps + 1) // 2)
        steps = [Step(length, none) for length in np.repeat(lengths / parts, parts).tolist()]
        for number, (_, heads) in enumerate(self.solver.stepper.stages(self._carried(values), start, steps, none), 1):
            if number in np.cumsum(parts):
                yield Steady(heads, forms.outflows(), [])

    def _carried(self, values: Values) -> Values:
        return {**values, **{name: transfer(values[name]) for name, transfer in self.transfers.items()}}


class Futures:
    """It builds each mesh, each solver and each variant once."""

    def __init__(self, darcy: Darcy, simulator: "MeshSimulator", prefix: str) -> None:
        self.darcy, self.forcing, self.prefix = darcy, simulator.forms.forcing.given, prefix
        self._simulator = simulator
        self._domains = {self._features(darcy): simulator.domain}
        self._transfers: dict[Domain, dict[str, _Transfer]] = {simulator.domain: {}}
        self._solvers, self._futures = dict[Hashable, _Solver](), dict[Hashable, Future]()

    def pair(self, darcy: Darcy, forcing: FieldForcing) -> tuple[Future, Future]:
        """The present and this variant, on one mesh."""
        simulator, pde, layout = self._simulator, self._simulator.pde, self._simulator.run.layout
        if (features := self._features(darcy)) not in self._domains:
            geometry = on_root(layout.world, partial(darcy.geometry, pde.mesh, pde.crs, self.darcy))
            domain = self._domains[features] = Domain(lambda: geometry, layout.within)  # type: ignore[arg-type, return-value]
            self._transfers[domain] = dict.fromkeys(simulator.fields, _Transfer(simulator.domain, domain))
        domain = self._domains[features]
        return self._future(self.darcy, self.forcing, domain), self._future(darcy, forcing, domain)

    def _future(self, darcy: Darcy, given: FieldForcing, domain: Domain) -> Future:
        shared = domain, repr([darcy.model_dump(exclude={"forecasts"}, exclude_defaults=True), given.mean])
        if (key := (shared, repr(given))) not in self._futures:
            forcing = self._simulator.forms.forcing.changed(domain, given)
            if shared not in self._solvers:
                self._solvers[shared] = _Solver(darcy, forcing, domain, self._simulator, self.prefix)
            self._futures[key] = Future(self._solvers[shared], forcing, self._transfers[domain])
        return self._futures[key]

    def _features(self, darcy: Darcy) -> str:
        """What a mesh that parinv makes depends on."""
        if darcy.modflow or not isinstance(self._simulator.pde.mesh, OutlineMesh):
            return ""
        screens = [(each.place, each.radius) for each in darcy.wells(self._simulator.pde.crs)]
        return repr([screens, [each.line for each in darcy.rivers + darcy.drains]])
