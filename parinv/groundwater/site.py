"""An aquifer on its mesh, beside its wells."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from parinv.base.errors import InputError
from parinv.data.well_settings import Surveys
from parinv.data.wells import Wells
from parinv.groundwater import outputs
from parinv.groundwater.amounts import Amounts
from parinv.groundwater.darcy import Darcy
from parinv.groundwater.flow import AquiferFlow
from parinv.groundwater.forecasts import Forecasts
from parinv.groundwater.histories import varies
from parinv.groundwater.surveys import Schedule
from parinv.inference.guesses import Guesses
from parinv.inference.unknowns import Values
from parinv.pde.domain import Domain
from parinv.pde.equation import Equation
from parinv.pde.model import Pde
from parinv.pde.predictions import Outlook
from parinv.problem.definition import Term
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior

if TYPE_CHECKING:
    from parinv.pde.simulator import FieldSimulator


class AquiferSite:
    """It is a `Site`."""

    def __init__(self, darcy: Darcy, domain: Domain, pde: Pde, term: Term, wells: Wells, guesses: Guesses) -> None:
        self.darcy, self._prefix = darcy, guesses.prefix
        if key := next((key for key, each in darcy.stresses() if varies(each)), None):
            raise InputError(f"{key}: a series in time needs model.storage")
        given, simulation = term.data if isinstance(term.data, Surveys) else Surveys(), darcy.simulation
        is_pumped = bool(darcy.pumping or (simulation and any(each.kind == "WEL" for each in simulation.packages)))
        self.schedule = Schedule(darcy.wells(pde.crs), is_pumped, wells, given.surveys)
        self.flow = AquiferFlow(darcy, Amounts(domain, guesses, pde.crs), pde.unknown, self.schedule.cases)
        self._fluxes = {self._outlet(name): each for name, each in given.fluxes.items()}
        self.equation: Equation = self.flow.equation(list(self._fluxes))
        self.fields, self.forcing, self.units = self.flow.fields, darcy.forcing_of(pde.forcing), darcy.own_units
        if timed := [name for name, each in darcy.forecasts.items() if each.duration]:
            raise InputError(f"forecasts.{timed[0]}.duration has no effect without model.storage; remove it")

    def arranged(self, wells: Wells, noise: float, is_fitted: bool) -> Wells:
        layers = np.array([each.layer for each in wells.channels])
        if wells.source.name and len(absent := np.flatnonzero(~self.flow.medium.has_ground(wells.points, layers))):
            first = absent[0]
            raise InputError(
                f"{wells.places[first]}: layer {layers[first] + 1} is inactive at well {wells.names[first]}"
            )
        fluxes = self._fluxes if is_fitted else {}
        return self.schedule.arranged(wells, fluxes, {name: self.flow.place_of(name) for name in fluxes}, noise)

    def prepare(self, simulator: "FieldSimulator") -> None:
        self._simulator, self._forecasts = simulator, None
        if self.darcy.forecasts:
            wells = [each.model_copy(update={"rate": self.schedule.rate_now(each)}) for each in self.flow.wells]
            self._forecasts = Forecasts(self.darcy.model_copy(update={"pumping": wells}), simulator, self._prefix)

    def report(self, result: Result, values: Values, posterior: Posterior | None) -> None:
        outputs.add_properties(result, self, self._simulator, values, posterior)

    def predict(self, result: Result, values: Values) -> None:
        outputs.add_flow(result, self, self._simulator, self._simulator.system, values, self.schedule.present)
        if sum(each is not None for each in self.schedule.cases) > 1:
            result.note("aquifer.present", survey=self.schedule.latest)

    def forecast(self, result: Result, values: Values, posterior: Posterior | None, outlook: Outlook) -> None:
        if self._forecasts and not posterior:
            result.note("aquifer.no_forecasts")
        elif self._forecasts and posterior:
            self._forecasts.add_to(result, values, posterior, partial(outlook.seen_by, self.schedule.latest))
            outputs.lead_with_forecasts(result, self)

    def _outlet(self, name: str) -> str:
        for outlet in sorted(self.flow.outlets, key=lambda each: each != name):
            if outlet.casefold() == name.casefold():
                return outlet
        raise InputError(
            f"observations.fluxes.{name}: no river, drain or boundary with a fixed head has that name; "
            f"there are {', '.join(self.flow.outlets[:30])}"
        )
