"""An aquifer with storage on its mesh, beside its loggers."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from parinv.base.chain import Mask
from parinv.base.errors import InputError
from parinv.base.parallel import together
from parinv.data.loggers import Loggers
from parinv.data.signals import Signal
from parinv.groundwater import outputs, period_drives
from parinv.groundwater.amounts import Amounts
from parinv.groundwater.cells import Cells
from parinv.groundwater.darcy import Darcy
from parinv.groundwater.flow import AquiferFlow
from parinv.groundwater.forecasts_in_time import ForecastsInTime
from parinv.groundwater.histories import Histories
from parinv.groundwater.pumped import PumpedWells
from parinv.inference.guesses import Guesses
from parinv.inference.unknowns import Values
from parinv.pde.transient.drives import Drives
from parinv.pde.transient.sequel import Sequel
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior

if TYPE_CHECKING:
    from parinv.pde.transient.simulator import RecordSimulator


class TransientSite:
    """It is a `SiteInTime`."""

    def __init__(self, darcy: Darcy, simulator: "RecordSimulator", guesses: Guesses) -> None:
        self._simulator, self._prefix, pde = simulator, guesses.prefix, simulator.pde
        with together(simulator.run.layout.world):
            histories = Histories(darcy, pde.crs, simulator.loggers, simulator.further, guesses)
        simulator.notes += histories.notes
        self.darcy, met = histories.darcy, Guesses(guesses.by_default, guesses.prefix)
        rates = {well.name: (f"pumping.{well.name}.rate", well.rate) for well in self.darcy.pumping}
        amounts = Amounts(simulator.domain, met, pde.crs, simulator.field_names)
        self.flow = AquiferFlow(self.darcy, amounts, pde.unknown, [rates])
        driven = {each.name for each in histories.drives}
        guesses.scalars |= {name: each for name, each in met.scalars.items() if name not in driven}
        self.equation = replace(self.flow.equation([]), initial=darcy.initial)
        self.fields, self.forcing, self.units = self.flow.fields, darcy.forcing_of(pde.forcing), darcy.own_units
        self.drives = list(histories.drives)
        if model := darcy.simulation:
            simulator.notes += period_drives.notes_on_times(model.periods, simulator.loggers)
            self.forcing, own = period_drives.with_recharge(model, self.flow.medium.drives, self.forcing, guesses)
            self.drives += period_drives.on_clock(model.periods, own)

    def accepted(self, loggers: Loggers) -> Mask:
        """A well that is being pumped has losses and a storage of its own. It counts only if no other is read."""
        wells, layers = loggers.wells, np.array([each.layer for each in loggers.wells.channels])
        if len(absent := np.flatnonzero(~self.flow.medium.has_ground(wells.points, layers))):
            first = absent[0]
            raise InputError(
                f"{wells.places[first]}: layer {layers[first] + 1} is inactive at well {wells.names[first]}"
            )
        is_pumped = self._pumped(loggers).readings
        return is_pumped if is_pumped.all() else ~is_pumped

    def losses(self, loggers: Loggers) -> list[Signal]:
        return pumped.rates if (pumped := self._pumped(loggers)).readings.all() else []

    def check(self, loggers: Loggers) -> None:
        self._pumped(loggers).check({name: each.first for name, each in self._simulator.scalars.items()})

    def _pumped(self, loggers: Loggers) -> PumpedWells:
        return PumpedWells(self.flow.wells, self.drives, self._prefix, loggers)

    def prepare(self) -> None:
        if drives := self.flow.medium.drives:
            period_drives.refuse_hidden_changes(self.darcy, drives, self._simulator.forms.forcing.given, self._prefix)
        self._forecasts = ForecastsInTime(self.darcy, self._simulator, self._prefix) if self.darcy.forecasts else None

    def report(self, result: Result, values: Values, posterior: Posterior | None) -> None:
        outputs.add_properties(result, self, self._simulator, values, posterior)
        if self.losses(self._simulator.loggers):
            result.note("records.losses")

    def predict(self, result: Result, values: Values) -> None:
        """The map and the budget are of the steady state that the records start from, which drawdowns do not tell."""
        simulator = self._simulator
        outputs.add_labels(result, self, simulator)
        if (model := self.darcy.simulation) and not model.periods.steady and isinstance(self.flow.medium, Cells):
            period_drives.note_start(result, model, self.flow.medium, self.fields, simulator)
        if simulator.loggers.is_drawdown:
            outputs.note_reach(result, self, simulator, values)
        else:
            drives = Drives(simulator.drives, simulator.loggers)
            outputs.add_flow(result, self, simulator, simulator.newton, drives.joined(values, drives.before))

    def forecast(self, result: Result, values: Values, posterior: Posterior | None, sequel: Sequel) -> None:
        if self._forecasts and not posterior:
            result.note("aquifer.no_forecasts")
        elif self._forecasts and posterior:
            self._forecasts.add_to(result, values, posterior, sequel)
            outputs.lead_with_forecasts(result, self)
