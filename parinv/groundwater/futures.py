"""Variants of a fitted aquifer, ready to be solved. One with a new well gets a mesh that is graded towards it."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import Delaunay, KDTree

from parinv.base.chain import Array
from parinv.base.parallel import on_root
from parinv.data.wells import Wells
from parinv.groundwater.amounts import Amounts
from parinv.groundwater.darcy import Darcy
from parinv.groundwater.flow import AquiferFlow
from parinv.groundwater.surveys import Schedule
from parinv.inference.guesses import Guesses
from parinv.inference.total import parameters_of
from parinv.inference.unknowns import Values
from parinv.pde.domain import Domain
from parinv.pde.forms import Forms
from parinv.pde.geometry import Indices
from parinv.pde.newton import NewtonSystem
from parinv.pde.sensors import Sensors
from parinv.pde.settings import FieldForcing, OutlineMesh

if TYPE_CHECKING:
    from parinv.pde.simulator import FieldSimulator

_TOLERANCE = 1e-6
"""Of a solve. No gradient is taken, and the draws differ by far more."""


class _Transfer:
    """Of fields, from one mesh to another of the same area."""

    def __init__(self, source: Domain, target: Domain) -> None:
        points, self._comm = np.concatenate(source.comm.allgather(source.points)) - source.lower, source.comm
        self._triangles, self._targets = Delaunay(points), target.points - source.lower
        self._nearest = KDTree(points).query(self._targets)[1]

    def __call__(self, field: Array) -> Array:
        whole = np.concatenate(self._comm.allgather(field))
        values = LinearNDInterpolator(self._triangles, whole)(self._targets)
        return np.where(np.isnan(values), whole[self._nearest], values)


class Future:
    def __init__(
        self, darcy: Darcy, forcing: FieldForcing, domain: Domain, simulator: "FieldSimulator", prefix: str
    ) -> None:
        pde = simulator.pde
        cases = Schedule(darcy.wells(pde.crs), False, Wells.at(np.empty((0, 2))), 1).cases
        self.flow = AquiferFlow(darcy, Amounts(domain, Guesses(False, prefix), pde.crs), pde.unknown, cases)
        random = simulator.forms.forcing.changed(domain, forcing)
        self._forms = Forms(domain, self.flow.equation(self.flow.outlets), random, pde.unknown, simulator.scalars)
        self._system = NewtonSystem(self._forms, simulator.method, simulator.run.timings, _TOLERANCE)
        self._transfers = (
            {} if domain is simulator.domain else dict.fromkeys(simulator.fields, _Transfer(simulator.domain, domain))
        )

    def sensors_at(self, points: Array, layers: Indices) -> Sensors:
        return Sensors(self._forms.domain, self._forms.space, points, components=layers)

    def afresh(self) -> None:
        """What follows does not depend on earlier solves, and so not on which group has which draws."""
        self._system.operators[0].is_factored = False

    def solution(self, values: Values, draw: Array | None = None, near: Array | None = None) -> Array:
        """Under these coefficients of the recharge's modes, or else under its mean."""
        forms, forcing = self._forms, self._forms.forcing
        carried = {name: transfer(values[name]) for name, transfer in self._transfers.items()}
        forms.assign(parameters_of(forms.names, {**values, **carried}))
        amplitudes = forcing.amplitudes(parameters_of(forcing.statistics, values))
        forms.random.dat.data_wo[:] = (
            0.0 if draw is None else forcing.fields(amplitudes * draw[None, : forcing.modes])[0]
        )
        return self._system.solve(None if near is None else near[None])[0]

    @property
    def modes(self) -> int:
        return self._forms.forcing.modes

    def state(self, solution: Array) -> Array:
        return solution[: self._forms.size]

    def fluxes(self, solution: Array) -> dict[str, float]:
        return dict(zip(self.flow.outlets, solution[self._forms.size :].tolist(), strict=True))


class Futures:
    """It builds each mesh and each variant once."""

    def __init__(self, darcy: Darcy, simulator: "FieldSimulator", prefix: str) -> None:
        self.darcy, self.forcing, self.prefix = darcy, simulator.forms.forcing.given, prefix
        self._simulator, self._built = simulator, dict[tuple[Domain, str], Future]()
        self._domains = {self._features(darcy): simulator.domain}

    def pair(self, darcy: Darcy, forcing: FieldForcing) -> tuple[Future, Future]:
        """The present and this variant, on one mesh."""
        pde, layout = self._simulator.pde, self._simulator.run.layout
        if (features := self._features(darcy)) not in self._domains:
            geometry = on_root(layout.world, partial(darcy.geometry, pde.mesh, pde.crs, self.darcy))
            self._domains[features] = Domain(lambda: geometry, layout.within)  # type: ignore[arg-type, return-value]
        domain = self._domains[features]
        return self._future(self.darcy, self.forcing, domain), self._future(darcy, forcing, domain)

    def _future(self, darcy: Darcy, forcing: FieldForcing, domain: Domain) -> Future:
        packages = {name: each for name, each in darcy.packages.items() if each.model_fields_set}
        key = domain, repr([darcy.model_copy(update={"forecasts": {}, "packages": packages}), forcing])
        if key not in self._built:
            self._built[key] = Future(darcy, forcing, domain, self._simulator, self.prefix)
        return self._built[key]

    def _features(self, darcy: Darcy) -> str:
        """What a mesh that parinv makes depends on."""
        if darcy.modflow or not isinstance(self._simulator.pde.mesh, OutlineMesh):
            return ""
        screens = [(each.place, each.radius) for each in darcy.wells(self._simulator.pde.crs)]
        return repr([screens, [each.line for each in darcy.rivers + darcy.drains]])
