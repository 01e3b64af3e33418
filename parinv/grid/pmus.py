"""What the PMUs measure, in which units and with how much noise, and what is scored of it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from parinv.base.errors import InputError
from parinv.data.records import Clock, Records
from parinv.data.tables.units import converted
from parinv.grid.assembly import Meters
from parinv.grid.case import RawCase
from parinv.grid.machines import Machine
from parinv.grid.settings import PmuSection
from parinv.scores.series import Series
from parinv.series.reading import records_of

KINDS = ("vm", "va", "f")
_NOISE_PU, _NOISE_DEGREES, _NOISE_HZ = 1e-4, 0.01, 1e-3
USUAL_NOISE = {"vm_noise": _NOISE_PU, "va_noise": _NOISE_DEGREES, "f_noise": _NOISE_HZ}
"""In per unit, degrees and hertz, whatever the records' units."""
VOLTS = {("v", False): 1000 / math.sqrt(3), ("v", True): 1000.0, ("kv", False): 1 / math.sqrt(3), ("kv", True): 1.0}
"""For each kV of a bus's base, by `voltage_unit` and `line_to_line`."""


class Pmus:
    def __init__(self, section: PmuSection, case: RawCase, machines: Sequence[Machine]) -> None:
        self._section, self._case = section, case
        self._machine_buses = list(dict.fromkeys(machine.generator.bus for machine in machines))
        self.measurable = [f"{kind}_{bus}" for bus in case.buses if bus > 0 for kind in KINDS]
        rotors = [machine for machine in machines if machine.has_rotor]
        self.measurable += [f"{kind}_{machine.label}" for machine in rotors for kind in ("delta", "speed")]
        self.turn = 360.0 if section.angle_unit == "degrees" else 2 * math.pi
        self.nominal_frequency = case.hertz if section.frequency_unit == "hz" else 1.0
        if absent := set(section.buses or ()) - set(case.buses):
            raise InputError(f"observations.buses: {case.path.name} has no bus {min(absent)} in service")
        if isinstance(section.time_unit, str) and section.time_unit != "seconds":
            raise InputError("observations.time_unit: a grid's time is in seconds; give the seconds for 1 in the file")
        if isinstance(noise := section.noise, str) or (isinstance(noise, dict) and str in map(type, noise.values())):
            raise InputError(
                "observations.noise: a grid's must be numbers; for ambient records, leave it out to fit it"
            )
        named = {"quantities": section.quantities, "noise": section.noise, "columns": section.columns}
        for key, names in named.items():
            others = ("time", "batch") if key == "columns" else KINDS
            if strays := set(names if isinstance(names, list | dict) else ()) - {*self.measurable, *others}:
                raise InputError(
                    f"observations.{key}: '{min(strays)}' cannot be measured; the names are vm_BUS, va_BUS and f_BUS, "
                    "and for a machine delta_BUS and speed_BUS"
                )

    def read(self, data: Any, is_random: bool) -> Records:
        """Columns that state a unit other than the job's are converted, where it has the same dimension."""
        section = self._section
        options = {"alone": True, "replicates": False, "time_unit": section.time_unit or "seconds"}
        records = records_of(data, section, self.measurable, is_random, **options)
        records = records.like(replace(records, clock=Clock(1.0))) if isinstance(data, Records) else records
        angle = "deg" if section.angle_unit == "degrees" else "rad"
        ours = {"vm": section.voltage_unit.replace("v", "V"), "va": angle, "delta": angle}
        ours["f"] = section.frequency_unit.replace("hz", "Hz")
        # Per unit against volts is left to the check on the values, which says what would suit them.
        stated = {name: unit for name, unit in records.units.items() if _kind(name) in ours}
        usable = {name: unit for name, unit in stated.items() if converted(1.0, unit, ours[_kind(name)])}
        return replace(records, units=usable).in_units({name: ours[_kind(name)] for name in usable}, "the job's")

    def quantities(self, records: Records | None) -> list[str]:
        """Those that the job names, as far as the records have them."""
        section, found = self._section, list(records.columns) if records else []
        if records and records.ignored and not found:
            raise InputError(
                f"{records.source}: none of the columns {', '.join(records.ignored[:20])} has a name such as "
                f"{self.measurable[0]} or {self.measurable[1]}; say which holds which in observations.columns"
            )
        if found and not (section.buses or section.quantities):
            return found
        listed = section.quantities or KINDS
        buses = section.buses or (self._case.buses if found else self._machine_buses)
        names = [f"{kind}_{bus}" for bus in buses for kind in listed if kind in KINDS]
        names = [name for name in names if name in found or not found] + [name for name in listed if name not in KINDS]
        if records and found:
            for bus in section.buses or ():
                if not any(f"{kind}_{bus}" in names for kind in KINDS):
                    raise InputError(f"{records.source}: there is no column for the PMU at bus {bus}")
            if not names:
                raise InputError(f"{records.source}: there is no column of {', '.join(listed)}")
        return list(dict.fromkeys(names))

    def meters(self, quantities: Sequence[str]) -> Meters:
        return Meters(
            buses_of(quantities, "f"),
            {bus: self.volts(bus) for bus in buses_of(quantities, "vm")},
            self.turn / (2 * math.pi),
            self.nominal_frequency,
            self._section.frequency_lag,
        )

    def noise(self, quantities: Sequence[str]) -> dict[str, float]:
        given = self._section.noise
        if not isinstance(given, dict):
            return dict.fromkeys(quantities, float(given))
        usual = {f"vm_{bus}": _NOISE_PU * self.volts(bus) for bus in buses_of(quantities, "vm")}
        usual |= {"va": _NOISE_DEGREES * self.turn / 360, "f": _NOISE_HZ * self.nominal_frequency / self._case.hertz}
        return {
            name: float(given.get(name, given.get(_kind(name), usual.get(name, usual.get(_kind(name), 0.0)))))
            for name in quantities
        }

    def unstated_noise(self, quantities: Sequence[str]) -> dict[str, str]:
        """For each of a PMU's quantities whose noise the job does not give, the key of `USUAL_NOISE` that stands in."""
        given = self._section.noise
        unstated = (name for name in quantities if isinstance(given, dict) and not {name, _kind(name)} & {*given})
        return {name: f"{_kind(name)}_noise" for name in unstated if _kind(name) in KINDS}

    def series(self, quantities: Sequence[str], ambient: bool) -> dict[str, Series]:
        """Differences lose a meter's offset, and in ambient records the drift of the frequency too.

        A PMU works out its frequency from its angle, through a filter of its maker's, so the angle is preferred.
        """
        series = {}
        for name in quantities:
            kind, _, place = name.partition("_")
            if kind in ("va", "delta"):
                series[name + ("′′" if ambient else "′")] = Series(angle=name, turn=self.turn, differences=1 + ambient)
            elif kind != "f" or f"va_{place}" not in quantities:
                series[f"{name}′" if ambient else name] = Series(value=name, differences=int(ambient))
        return series

    def volts(self, bus: int) -> float:
        """1 pu in the records' unit."""
        section, kv = self._section, self._case.buses[bus].kv
        if section.voltage_unit == "pu":
            return 1.0
        if not kv:
            raise InputError(f"{self._case.path}: bus {bus} has no base voltage, so its records must be in per unit")
        return kv * VOLTS[section.voltage_unit, section.line_to_line]


def _kind(name: str) -> str:
    return name.partition("_")[0]


def buses_of(quantities: Sequence[str], kind: str) -> list[int]:
    return [int(name.partition("_")[2]) for name in quantities if _kind(name) == kind]
