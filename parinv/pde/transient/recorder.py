"""A PDE in time, as one set of loggers sees it."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.signal import fftconvolve, lfilter

from parinv.base.chain import Array
from parinv.base.parallel import Layout, blocks_of
from parinv.base.randomness import Stream
from parinv.data.loggers import Loggers
from parinv.inference.total import parameters_of
from parinv.inference.unknowns import Values
from parinv.pde.forcing import RandomField
from parinv.pde.sensors import Sensors
from parinv.pde.transient.drives import Drives
from parinv.pde.transient.even_times import EvenTimes
from parinv.pde.transient.hydrographs import ByShifts, BySteps, Hydrographs
from parinv.pde.transient.response import Response
from parinv.pde.transient.shifts import Shifts
from parinv.pde.transient.stepper import Stepper
from parinv.pde.transient.timetable import Timetable

if TYPE_CHECKING:
    from parinv.pde.transient.simulator import RecordSimulator


def shifts_for(simulator: "RecordSimulator", drives: Drives, timetable: Timetable, lattice: EvenTimes | None) -> Shifts:
    """They span the lags from the drives' changes to the readings, and those of a random forcing's `lattice`."""
    shortest, longest = timetable.lags(drives)
    if lattice:
        shortest = min(lattice.interval, np.inf if simulator.takes_steps and drives.varying else shortest)
        longest = max(longest, lattice.interval * lattice.count)
    return Shifts(min(shortest, longest or 1.0), longest, bool(simulator.site), is_rough=bool(lattice))


class Recorder:
    """With a random forcing, that is constant over each interval of a `lattice`. Every rank makes one."""

    def __init__(
        self,
        simulator: "RecordSimulator",
        loggers: Loggers,
        forcing: RandomField,
        lattice: EvenTimes | None,
        layout: Layout,
    ) -> None:
        self.loggers, self.forcing, self.lattice, self._simulator = loggers, forcing, lattice, simulator
        self.layout = layout
        forms, wells = simulator.forms, loggers.wells
        layers = np.array([each.layer for each in wells.channels]) if wells.has_layers else None
        self.sensors = Sensors(forms.domain, forms.space, wells.points, forms.equation.observed, layers)
        self.drives = Drives(simulator.drives, loggers)
        self.timetable, self.instants = Timetable.of(loggers.test, loggers.times, loggers.is_drawdown)
        self.takes_steps = simulator.takes_steps and bool(self.drives.varying)

    @cached_property
    def shifts(self) -> Shifts:
        return shifts_for(self._simulator, self.drives, self.timetable, self.lattice)

    @cached_property
    def response(self) -> Response:
        own = self._simulator
        return Response(
            own.system, self.shifts, self.sensors, self.drives, self.forcing, own.uniform, own.method, self.layout
        )

    def course(self, timetable: Timetable) -> Hydrographs:
        own = self._simulator
        if not self.takes_steps:
            return ByShifts(self.response, self.drives, timetable)
        stepper = Stepper(own.newton, self.drives)
        return BySteps(stepper, self.sensors, self.drives, timetable, own.pde.solver.substeps, self.layout)

    def means(self, values: Values) -> Array:
        """For each reading, under the known stresses alone."""
        return self._at_instants.outputs(values)[self.instants, self.loggers.well]

    def amplitudes(self, values: Values) -> Array:
        return self.forcing.amplitudes(parameters_of(self.forcing.statistics, values))

    def drawn(self, values: Values, duration: float, stream: Stream) -> Array:
        """For each reading, the effect of one draw of the random forcing, which has acted for as long before."""
        assert self.lattice
        lattice, response, count = self.lattice, self.response, 2 * self.lattice.count
        response.hold(values)
        modal, kept = (response.modal * self.amplitudes(values)).T, np.exp(-lattice.interval / duration)
        loads = np.vstack([stream.normal(rows, len(modal)) @ modal for rows in blocks_of(range(count), 512)])
        loads[1:] *= np.sqrt(1 - kept**2)
        loads = lfilter([1.0], [1.0, -kept], loads, axis=0).reshape(count, len(self.shifts), -1)
        pulses = np.diff(self.shifts.of_steps(lattice.interval * np.arange(lattice.count + 1.0)), axis=0)
        rises = sum(fftconvolve(loads[:, n], pulse[:, None], axes=0) for n, pulse in enumerate(pulses.T))
        return lattice.at_readings(np.asarray(rises)[lattice.count : count], self.loggers) * (
            -1 if self.loggers.is_drawdown else 1
        )

    @cached_property
    def _at_instants(self) -> Hydrographs:
        return self.course(self.timetable)
