"""What some wells read of a flow that is linear about its steady state, at each shift. No time step is taken."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
from mpi4py import MPI

from parinv.base.chain import Array
from parinv.base.parallel import Layout, summed, together
from parinv.inference.total import by_name, parameters_of
from parinv.inference.unknowns import Values
from parinv.pde.algebra import Method
from parinv.pde.contraction import Contraction
from parinv.pde.equation import derivative
from parinv.pde.forcing import RandomField
from parinv.pde.linear import LinearSystem
from parinv.pde.sensors import Sensors
from parinv.pde.transient.drives import Drives, added
from parinv.pde.transient.shifts import Shifts
from parinv.pde.transient.solves import ShiftedSolves
from parinv.pde.transient.variations import Variations

_NUDGE = 1e-4
"""Of a drive's reach: the step by which its load is found, if the equation is not linear."""


class Response:
    """All is at the values last given to `hold`. Every rank calls each method.

    The `gains` have a column for each well, and a row for each *input*: first the steady state, and then for each drive
    that varies each shift, and last what a sensor beside a boundary reads of it at once.
    """

    gains: Array
    modal: Array
    """(shifts × wells, modes), for the forcing's modes with no amplitudes."""

    def __init__(
        self,
        system: LinearSystem,
        shifts: Shifts,
        sensors: Sensors,
        drives: Drives,
        forcing: RandomField,
        scalars: Collection[str],
        method: Method,
        layout: Layout,
    ) -> None:
        self.shifts, self.sensors, self.forcing = shifts, sensors, forcing
        self._system, self._drives, self._scalars, self._layout = system, drives, scalars, layout
        forms = self._forms = system.forms
        self._solves = ShiftedSolves(system, shifts, method, layout)
        self._varying = [drives.each[number] for number in drives.varying]
        boundaries = forms.boundaries
        shifted = np.array([[each.name == name for name in boundaries.scalars] for each in self._varying], float)
        self._lifts = (
            shifted.reshape(len(self._varying), len(boundaries.scalars)) @ boundaries.shifted_by.T @ boundaries.lifts
        )
        self._held: Array | None = None

    def hold(self, values: Values) -> None:
        forms, system, across = self._forms, self._system, self._layout.across
        self._values = self._drives.joined(values, self._drives.before)
        parameters = parameters_of(forms.names, self._values)
        is_same = self._held is not None and np.array_equal(parameters, self._held)
        if not self._layout.world.allreduce(is_same, op=MPI.LAND):
            self._held, self._parameters = None, parameters
            with together(across):
                self._at_rest()
                with self._dividing():
                    self._solves.update()
                    self._influences = self._solves.influences(self.sensors.unit_loads(range(len(self.sensors))))
                self._loads = self._loads_of_drives()
            self._read_loads()
            self._levels, self._held, self._is_varied = self.sensors.read(system.means), parameters, False
        self._sizes = np.array([each.size(values) for each in self._varying])
        self.gains = np.vstack([self._levels, *(self._sizes[:, None, None] * self._unit_gains)])

    def by_drive(self, gains: Array) -> Array:
        """A view of the drives' rows of the `gains` or their like, as (drives, shifts + 1, wells, …)."""
        return gains[1:].reshape(len(self._varying), len(self.shifts) + 1, *gains.shape[1:])

    def gradient(self, of_gains: Array, of_modal: Array | None = None) -> dict[str, Array]:
        """From the cotangents of the two. The result is whole in every group, and has one row."""
        forms, system, is_first = self._forms, self._system, self._layout.across.rank == 0
        by_drive = self.by_drive(of_gains)
        unit, numbers = self._sizes[:, None, None] * by_drive, list(self._influences)
        forced = dict.fromkeys(numbers, np.zeros(()))
        if of_modal is not None and numbers:  # all at once, since each pass over the modes reads them all
            own = of_modal.reshape(len(self.shifts), -1, self.forcing.modes)[numbers].reshape(-1, self.forcing.modes)
            with self._dividing():
                forced = dict(zip(numbers, np.split(system.loads(self.forcing, own), len(numbers)), strict=True))

        def loads_at(number: int) -> Array:
            return unit[:, number].T @ self._loads + forced[number]

        with together(self._layout.across):
            self._at_rest()
            stiffness, (contraction, slopes, bending) = system.no_sums(), self._of_mass
            mass = contraction.no_sums()
            with self._dividing():
                for pair in (pair for chain in self._solves.chains for pair in self._solves.pairs(chain, loads_at)):
                    system.collect(stiffness, [pair.of_stiffness], [self._influences[pair.number]])
                    with system.timings.phase("contraction"):
                        contraction.add(mass, pair.of_mass, self._influences[pair.number])
            contraction.publish(mass)
            parts = [self._named(list(forms.unknowns), np.hstack(forms.in_unknowns(slopes())))]
            load = self.sensors.spread(is_first * of_gains[:1]) - (bending().dat.data_ro.ravel() if bending else 0.0)
            parts.append(self._named(forms.names, system.gradient(stiffness, [load])[None]))
            for drive, own in enumerate(unit):
                weights = sum((own[n] @ each for n, each in self._influences.items()), np.zeros(forms.size))
                parts += self._through_load(drive, weights[None])
        total = {name: summed(self._layout.across, rows) for name, rows in added(*parts).items()}
        by_size = np.sum(by_drive * self._unit_gains, axis=(1, 2))
        factors = ({e.factor: np.array([[slope]])} for e, slope in zip(self._varying, by_size, strict=True) if e.factor)
        return added(self._drives.pulled_back(total, self._drives.before), *factors)

    def jacobian(self) -> dict[str, Array]:
        """Of the `gains`, by name, with a row for each of their entries in order."""
        forms, count, wells = self._forms, len(self._varying), len(self.sensors)
        found = {name: np.zeros((*self.gains.shape, len(self._values[name]))) for name in forms.names}
        by_drive = {name: self.by_drive(rows) for name, rows in found.items()}
        with together(self._layout.across):
            for chain in self._solves.chains if count else ():
                for name, rows in self._rows([chain], lambda n, chain=chain: self._in_turn(chain, n)).items():
                    by_drive[name][:, chain] += rows.reshape(wells, len(chain), count, -1).transpose(2, 1, 0, 3)
            numbers = list(self._influences)
            for drive in range(count if numbers else 0):
                for part in self._through_load(drive, self._sizes[drive] * np.vstack([*self._influences.values()])):
                    for name, rows in part.items():
                        by_drive[name][drive, numbers] += rows.reshape(len(numbers), wells, -1)
            if self._layout.across.rank == 0:
                self._at_rest()
                [operator], loads = self._system.operators, self.sensors.unit_loads(range(wells))
                for name, rows in self._named(
                    forms.names, operator.sensitivities(loads, operator.adjoints(loads))
                ).items():
                    found[name][0] = rows
        total = {name: summed(self._layout.across, rows).reshape(self.gains.size, -1) for name, rows in found.items()}
        parts = [self._drives.pulled_back(total, self._drives.before)]
        for number, each in enumerate(self._varying):
            if each.factor:
                own = (np.arange(count) == number)[:, None, None] * self._unit_gains
                parts.append({each.factor: np.append(np.zeros(wells), own)[:, None]})
        return added(*parts)

    def slopes_against(self, weights: Any, coefficients: Any) -> dict[str, Any]:
        """The gradient of each well's response to each row of the modes' coefficients, under weights on the shifts.

        All three are complex. It comes by name, as (wells, rows, entries).
        """
        count, found = len(coefficients), dict[str, Array]()
        loads = self._system.loads(self.forcing, np.vstack([coefficients.real, coefficients.imag]))
        turned = np.vstack([-loads[count:], loads[:count]])
        with together(self._layout.across):
            if self._solves.chains:
                found = self._rows(self._solves.chains, lambda n: weights[n].real * loads + weights[n].imag * turned)
        shapes = max(self._layout.across.allgather({name: rows.shape for name, rows in found.items()}), key=len)
        found = {name: summed(self._layout.across, found.get(name, np.zeros(shape))) for name, shape in shapes.items()}
        return {name: rows[:, :count] + 1j * rows[:, count:] for name, rows in found.items()}

    def _dividing(self) -> AbstractContextManager[None]:
        return self._layout.dividing(len(self.shifts.chains))

    def _rows(self, chains: list[range], loads_at: Any) -> dict[str, Array]:
        self._at_rest()
        if not self._is_varied:
            self._variations.update()
            self._is_varied = True
        pairs = [pair for chain in chains for pair in self._solves.pairs(chain, loads_at)]
        with self._system.timings.phase("curvature"):
            return self._variations.rows(
                [self._influences[each.number] for each in pairs], [each[1:] for each in pairs]
            )

    def _in_turn(self, chain: range, number: int) -> Array:
        """The drives' loads, among rows for each of a chain's shifts."""
        return np.kron(np.equal(chain, number)[:, None], self._sizes[:, None] * self._loads)

    def _at_rest(self) -> None:
        self._system.hold(self._parameters)
        self._forms.assign(self._parameters)
        self._forms.random.dat.data_wo[:] = 0.0
        self._forms.move_to(self._system.means[0], 0)

    def _nudge(self, drive: int) -> float:
        """It moves the forms, and tells how far."""
        forms, each = self._forms, self._varying[drive]
        step = abs(each.size(self._values) or 1.0) * self._drives.reaches[self._drives.varying[drive]]
        step *= 1.0 if forms.is_linear else _NUDGE
        forms.assign(parameters_of(forms.names, {**self._values, each.name: self._values[each.name] + step}))
        forms.move_to(self._system.means[0] + step * self._lifts[drive], 0)
        return step

    def _loads_of_drives(self) -> Array:
        loads = np.empty((len(self._varying), self._forms.size))
        with self._system.timings.phase("assembly"):
            at_rest = self._forms.imbalance() if self._varying else 0.0
            for drive in range(len(loads)):
                step = self._nudge(drive)
                loads[drive] = (at_rest - self._forms.imbalance()) / step
        return loads

    def _read_loads(self) -> None:
        wells, modes, timings = len(self.sensors), self.forcing.modes, self._system.timings
        gains, modal = (
            np.zeros((len(self._loads), len(self.shifts) + 1, wells)),
            np.zeros((len(self.shifts), wells, modes)),
        )
        for number, influences in self._influences.items():
            gains[:, number] = self._loads @ influences.T
        if modes and self._influences:
            with self._dividing():
                projected = self._system.project(self.forcing, [np.vstack([*self._influences.values()])])
            modal[list(self._influences)] = projected.reshape(-1, wells, modes)
        with timings.phase("reduction"):
            self._unit_gains, self.modal = summed(self._layout.world, gains), summed(self._layout.across, modal)
        self._unit_gains[:, -1], self.modal = (
            self.sensors.read(self._lifts),
            self.modal.reshape(len(modal) * wells, modes),
        )

    def _through_load(self, drive: int, weights: Array) -> list[dict[str, Array]]:
        """Parts of the gradient of weights · a drive's load."""
        forms, name, parts = self._forms, self._varying[drive].name, []
        is_in_form = name in forms.unknowns or name in forms.boundaries.scalars
        step = self._nudge(drive)
        for sign in (1, -1):
            if is_in_form:
                rows = np.hstack(forms.in_unknowns(forms.residual_slopes(weights)))
                parts.append(self._named(list(forms.unknowns), sign / step * rows))
            if forms.exchanges.scalars:
                rows = forms.exchanges.sensitivities(forms.exchanges.read(weights))
                parts.append(self._named(forms.exchanges.scalars, -sign / step * rows))
            self._at_rest()
        return parts

    def _named(self, names: list[str], rows: Array) -> dict[str, Array]:
        return by_name(names, self._values, rows)

    @cached_property
    def _of_mass(self) -> tuple[Contraction, Any, Any]:
        """With the assemblers of its gradient in the unknowns and, if there is one, in the state."""
        forms, contraction = self._forms, Contraction(self._forms, self._forms.mass)
        bending = derivative(contraction.form, forms.state)
        return contraction, forms.gradients_of(contraction.form), None if bending.empty() else forms.assembler(bending)

    @cached_property
    def _variations(self) -> Variations:
        return Variations(self._forms, self._scalars)
