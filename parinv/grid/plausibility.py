"""Whether records can be of this case, in the units that the job says. Differences would hide a mistake, and the
inertias would take it up."""

import math

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.records import Records
from parinv.grid.meters import branch_end
from parinv.grid.network import PowerSystem
from parinv.grid.pmus import VOLTS, Pmus, buses_of
from parinv.storage.results import Result

_VOLTAGE_SLACK, _FREQUENCY_SLACK = 0.25, 0.05
"""A record further than this from the power flow is in other units."""
_LEAST_WANDER, _ANGLE_SLACK = math.radians(5), math.radians(5)
_OTHER_UNIT, _LEAST_FLOW = 20.0, 0.1
"""No other dispatch multiplies a flow of at least this many per unit by so much, nor divides a machine's."""


class Plausibility:
    def __init__(self, records: Records, pmus: Pmus, grid: PowerSystem) -> None:
        self._source, self._pmus, self._grid = records.source, pmus, grid
        self._columns = {name: rows.ravel() for name, rows in records.columns.items() if np.isfinite(rows).any()}
        self._voltages = dict(zip(grid.case.buses, grid.flow.voltages, strict=True))
        self._buses = buses_of(list(self._columns), "va")
        self._angles = np.array([self._columns[f"va_{bus}"] for bus in self._buses])

    def check_units(self) -> None:
        for bus in buses_of(list(self._columns), "vm"):
            self._check_magnitude(bus)
        for bus in buses_of(list(self._columns), "f"):
            usual, nominal = np.nanmedian(self._columns[f"f_{bus}"]), self._pmus.nominal_frequency
            if abs(usual / nominal - 1) > _FREQUENCY_SLACK:
                raise InputError(
                    f"{self._source}: f_{bus} is about {usual:.5g}, but the case has {nominal:g} there; look at "
                    f"observations.frequency_unit and at BASFRQ on the first line of {self._grid.case.path.name}, or "
                    'leave frequencies out with observations.quantities = ["vm", "va"]'
                )
        if self._buses:
            self._check_angle_unit()
        for name in self._columns:
            if name.startswith(("p_", "im_")):
                self._check_flow(name)

    def check_reference(self) -> None:
        """With no infinite bus, ambient angles wander together far more than they move apart."""
        if not self._buses:
            return
        phasors = self._phasors()
        wander = _spread(phasors)
        steadiest = int(wander.argmin())
        apart = np.delete(_spread(phasors * phasors[steadiest].conj()), steadiest)
        is_free = len(apart) and not any(machine.is_infinite for machine in self._grid.machines)
        is_constant = np.nanmin(self._angles[steadiest]) == np.nanmax(self._angles[steadiest])
        if is_constant or (is_free and wander[steadiest] < min(np.median(apart), _LEAST_WANDER)):
            raise InputError(
                f"{self._source}: va_{self._buses[steadiest]} hardly moves, as when angles are relative to a reference "
                'bus; export them with no reference, or fit without them by observations.quantities = ["vm", "f"]'
            )

    def note_offsets(self, result: Result) -> None:
        """An offset does no harm in itself, but another operating point or a PMU at another bus does."""
        if len(self._buses) < 2:
            return
        turned = self._phasors() / np.array([self._voltages[bus] for bus in self._buses])[:, None]
        offsets = np.abs(np.angle(np.nan_to_num(turned) @ np.nan_to_num(turned).conj().T))
        reference = int(offsets.sum(axis=1).argmin())
        pairs = zip(self._buses, offsets[reference], strict=True)
        far = {bus: math.degrees(offset) for bus, offset in pairs if offset > _ANGLE_SLACK}
        result.note("grid.offsets", reference=self._buses[reference], far=far)

    def _check_magnitude(self, bus: int) -> None:
        usual, size = np.nanmedian(self._columns[f"vm_{bus}"]), abs(self._voltages[bus])
        expected, kv = size * self._pmus.volts(bus), self._grid.case.buses[bus].kv
        if abs(usual / expected - 1) <= _VOLTAGE_SLACK:
            return
        units = {'"pu"': 1.0} | {
            f'"{unit.replace("v", "V")}" with line_to_line = {str(between).lower()}': kv * volts
            for (unit, between), volts in VOLTS.items()
        }
        fitting = [unit for unit, volts in units.items() if abs(usual - size * volts) < _VOLTAGE_SLACK * size * volts]
        advice = (
            f"it would suit observations.voltage_unit = {fitting[0]}"
            if fitting
            else f"no observations.voltage_unit suits that on a base of {kv:g} kV, so the PMU may be at another bus"
        )
        raise InputError(
            f"{self._source}: vm_{bus} is about {usual:.5g}, but the case has {expected:.5g} there; {advice}"
        )

    def _check_flow(self, name: str) -> None:
        meter, values = self._pmus.meter(name), self._columns[name]
        voltage = self._voltages[meter.bus]
        if meter.branch:
            far, own, mutual = branch_end(meter.branch, meter.bus)
            power = voltage * (own * voltage + mutual * self._voltages[far]).conjugate()
        else:
            assert meter.machine
            power = self._grid.flow.generation[meter.machine.generator]
        if abs(flow := power.real if meter.kind == "p" else abs(power / voltage)) < _LEAST_FLOW:
            return
        # The first values, which come before any event.
        usual, expected = np.median(values[np.isfinite(values)][:9]), flow * meter.scale
        fact = f"{self._source}: {name} starts at about {usual:.5g}, but the case has {expected:.5g} there"
        if abs(usual / expected) > _OTHER_UNIT or (meter.machine and abs(expected) > _OTHER_UNIT * abs(usual)):
            raise InputError(f"{fact}; look at observations.{'power' if meter.kind == 'p' else 'current'}_unit")
        if meter.machine and usual * expected < 0:
            raise InputError(f"{fact}; a machine's powers count out of it, so change the signs of its P and Q")

    def _check_angle_unit(self) -> None:
        angles, flow = self._angles, np.array([self._voltages[bus] for bus in self._buses])
        apart = np.abs(np.angle(flow / flow[0], deg=True)).max()
        jumps, seen = np.abs(np.diff(angles)), np.ma.masked_invalid(np.abs(angles - angles[0]))
        in_radians = np.nanmax(np.abs(angles)) <= 2 * math.pi and (
            (np.abs(jumps - 2 * math.pi) < 0.1).any() or seen.max() < apart / 10 > 0.1
        )
        in_degrees = (np.abs(jumps - 360) < 6).any() or np.ma.median(seen, axis=1).max() > 7
        unit = "degrees" if self._pmus.turn == 360 else "radians"
        if in_radians if unit == "degrees" else in_degrees:
            raise InputError(f"{self._source}: the angles do not seem to be in {unit}; see observations.angle_unit")

    def _phasors(self) -> Array:
        return np.exp(2j * math.pi / self._pmus.turn * self._angles)


def _spread(phasors: Array) -> Array:
    """Of each row's angle, in radians; its standard deviation, if that is small."""
    length = np.abs(np.nansum(phasors, axis=1)) / np.isfinite(phasors).sum(axis=1).clip(1)
    return np.sqrt(2 * (1 - length).clip(0))
