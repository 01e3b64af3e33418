"""What the PMUs measure, in which units and with how much noise, and what is scored of it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from parinv.base.errors import InputError
from parinv.data.records import Clock, Records
from parinv.data.tables.units import converted
from parinv.grid.assembly import Meters
from parinv.grid.case import RawCase
from parinv.grid.machines import Machine
from parinv.grid.meters import ANGLES, OF_BUSES, OF_CURRENTS, Meter, meters_of
from parinv.grid.settings import PmuSection
from parinv.scores.series import Series
from parinv.series.reading import records_of

KINDS = (*OF_BUSES, *OF_CURRENTS)
_NOISE_PU, _NOISE_DEGREES, _NOISE_HZ = 1e-4, 0.01, 1e-3
USUAL_NOISE = {"vm_noise": _NOISE_PU, "va_noise": _NOISE_DEGREES, "f_noise": _NOISE_HZ}
USUAL_NOISE |= {"im_noise": 5e-4, "ia_noise": 0.03, "p_noise": 5e-4, "q_noise": 5e-4}
"""In per unit, degrees and hertz, whatever the records' units. A machine's are on its own base."""
_POWERS = {"mw": ("MW", "Mvar", 1.0), "kw": ("kW", "kvar", 1e3), "w": ("W", "var", 1e6)}
"""By `power_unit`, the units of P and of Q, and how many make a megawatt."""
_AMPERES = {"a": 1000 / math.sqrt(3), "ka": 1 / math.sqrt(3)}
"""For each MVA over kV, by `current_unit`."""
VOLTS = {("v", False): 1000 / math.sqrt(3), ("v", True): 1000.0, ("kv", False): 1 / math.sqrt(3), ("kv", True): 1.0}
"""For each kV of a bus's base, by `voltage_unit` and `line_to_line`."""


class Pmus:
    def __init__(self, section: PmuSection, case: RawCase, machines: Sequence[Machine]) -> None:
        self._section, self._case = section, case
        self._machine_buses = list(dict.fromkeys(machine.generator.bus for machine in machines))
        self._meters = dict(meters_of(case, machines))
        self.measurable = list(self._meters)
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
                    "for a machine p_BUS, q_BUS, im_BUS, ia_BUS, delta_BUS and speed_BUS, and for a branch the like "
                    "of p_BUS_to_BUS, or of p_BUS_to_BUS_CIRCUIT where several join those buses"
                )

    def read(self, data: Any, is_random: bool) -> Records:
        """Columns that state a unit other than the job's are converted, where it has the same dimension."""
        section = self._section
        options = {"alone": True, "replicates": False, "time_unit": section.time_unit or "seconds"}
        records = records_of(data, section, self.measurable, is_random, **options)
        records = records.like(replace(records, clock=Clock(1.0))) if isinstance(data, Records) else records
        angle = "deg" if section.angle_unit == "degrees" else "rad"
        ours = {"vm": section.voltage_unit.replace("v", "V"), "va": angle, "ia": angle, "delta": angle}
        ours["im"] = section.current_unit.replace("a", "A")
        ours["p"], ours["q"], _ = _POWERS.get(section.power_unit, ("pu", "pu", 1.0))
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
        listed = section.quantities or (KINDS if found else OF_BUSES)
        buses = section.buses or (self._case.buses if found else self._machine_buses)
        # The branches at a bus are many, so they count only where the records have them.
        there: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        for name, meter in self._meters.items():
            if name in found if found else not meter.branch:
                there[meter.bus, meter.kind].append(name)
        names = [name for bus in buses for kind in listed if kind in KINDS for name in there[bus, kind]]
        names += [name for name in listed if name not in KINDS]
        if not (names or found):
            raise InputError("observations.quantities: none of the PMUs' buses has a machine whose current to measure")
        if records and found:
            for bus in section.buses or ():
                if not any(self._meters[name].bus == bus for name in names):
                    raise InputError(f"{records.source}: there is no column for the PMU at bus {bus}")
            if not names:
                raise InputError(f"{records.source}: there is no column of {', '.join(listed)}")
        return list(dict.fromkeys(names))

    def meter(self, name: str) -> Meter:
        """Of any name that is `measurable`."""
        meter = self._meters[name]
        return replace(meter, scale=self._scale(meter.kind, meter.bus))

    def meters(self, quantities: Sequence[str]) -> Meters:
        return Meters(
            buses_of(quantities, "f"),
            {bus: self.volts(bus) for bus in buses_of(quantities, "vm")},
            self.turn / (2 * math.pi),
            self.nominal_frequency,
            self._section.frequency_lag,
            {name: self.meter(name) for name in quantities if _kind(name) in OF_CURRENTS},
        )

    def noise(self, quantities: Sequence[str]) -> dict[str, float]:
        given = self._section.noise
        if not isinstance(given, dict):
            return dict.fromkeys(quantities, float(given))
        return {name: float(given.get(name, given.get(_kind(name), self._usual_noise(name)))) for name in quantities}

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
            if kind in ANGLES:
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

    def _scale(self, kind: str, bus: int) -> float:
        section, case = self._section, self._case
        if kind in ANGLES:
            return self.turn / (2 * math.pi)
        if kind in ("p", "q") and section.power_unit != "pu":
            return case.mva * _POWERS[section.power_unit][2]
        if kind == "im" and section.current_unit != "pu":
            if not case.buses[bus].kv:
                raise InputError(f'{case.path}: bus {bus} has no base voltage; give observations.current_unit = "pu"')
            return case.mva / case.buses[bus].kv * _AMPERES[section.current_unit]
        return self.volts(bus) if kind == "vm" else self.nominal_frequency if kind == "f" else 1.0

    def _usual_noise(self, name: str) -> float:
        meter = self.meter(name)
        level = USUAL_NOISE.get(f"{meter.kind}_noise", 0.0) * meter.scale
        if meter.kind in ANGLES:
            return math.radians(level)
        if meter.kind == "f":
            return level / self._case.hertz
        return level * meter.machine.generator.mva / self._case.mva if meter.machine else level


def _kind(name: str) -> str:
    return name.partition("_")[0]


def buses_of(quantities: Sequence[str], kind: str) -> list[int]:
    return [int(name.partition("_")[2]) for name in quantities if _kind(name) == kind]
