"""A PMU's files, as stretches of voltage and power in per unit."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.records import Records
from parinv.grid.case import GENERATOR_BUS, Bus, RawCase
from parinv.grid.machines import Machine
from parinv.grid.plant.settings import PlantEvent, PlantPmu, PlantSettings
from parinv.grid.pmus import VOLTS, Pmus
from parinv.grid.screening import Screen
from parinv.grid.settings import PmuSection, PmuUnits
from parinv.series.reading import records_of
from parinv.series.settings import Recording
from parinv.storage.results import Result

_TITLES = {
    "vm": ("VoltageMag", "Voltage Magnitude"),
    "va": ("VoltageAng", "Voltage Angle"),
    "f": ("Frequency", "Freq"),
    "p": ("Active Power", "MW"),
    "q": ("Reactive Power", "Mvar"),
    "im": ("CurrentMag", "Current Magnitude"),
    "ia": ("CurrentAng", "Current Angle"),
}
"""What exports call each quantity. These need no entry in `columns`."""
_LONGEST_GAP, _FEWEST_SAMPLES = 0.25, 30
"""No voltage is guessed across a longer gap, in seconds. A shorter stretch between two such gaps tells nothing."""
_VOLTAGE_SLACK, _FREQUENCY_SLACK = 0.25, 0.05
_MOST_POWER, _LEAST_POWER = 2.0, 0.02
"""In per unit. A machine that starts with more, or never has the less, is in other units."""


@dataclass(frozen=True)
class Stretch:
    """Every time has its voltage. The powers may have gaps."""

    source: str
    times: Array
    """In seconds since the file's first row."""
    magnitude: Array
    angle: Array
    """In radians, and not wrapped."""
    powers: Array
    """P and Q, as (time, 2)."""
    deviation: Array | None
    """In radians a second, if the angle had to be worked out from the frequency."""
    event: PlantEvent


class PlantReader:
    """Its `remarks` tell what of the records was left out."""

    def __init__(self, section: PlantPmu, settings: PlantSettings, machine: Machine) -> None:
        self._section, self._settings, self._bus, self.remarks = section, settings, machine.generator.bus, Result()
        if strays := section.columns.keys() - {*_TITLES, "time", "batch"}:
            raise InputError(f"observations.columns: '{min(strays)}' is none of time, batch, {', '.join(_TITLES)}")
        buses = {self._bus: Bus(self._bus, settings.kv or 0.0, GENERATOR_BUS, 1.0)}
        units = PmuSection(**section.model_dump(include=set(PmuUnits.model_fields)))
        self._pmus = Pmus(units, RawCase(settings.dyr, settings.mva, settings.frequency, buses), [machine])

    def stretches(self, data: Any, event: PlantEvent, where: str) -> list[Stretch]:
        """One for each batch, or more where it has long gaps."""
        records, found = self._read(data), list[Stretch]()
        for batch in range(len(records.labels)):
            columns = {name: rows[batch] for name, rows in records.columns.items()}
            found += self._cut(records.source, records.times - records.times[0], columns, event)
        if not found:
            raise InputError(
                f"{records.source}: {where} has no {_FEWEST_SAMPLES} samples of the voltage without a long gap; "
                f"the records last {np.ptp(records.times):g} s"
            )
        if event.at and not any(each.times[0] < event.at < each.times[-1] for each in found):
            raise InputError(f"{where}.at: {records.source} has no records about {event.at:g} s in this window")
        if len(found) > len(records.labels):
            self.remarks.note("plant.cut", source=records.source, gap=_LONGEST_GAP, count=len(found))
        for stretch in found:
            self._check_powers(stretch)
        return found

    def _read(self, data: Any) -> Records:
        """In per unit and radians."""
        section, titles = self._section, [title for name in _TITLES for title in (name, *_TITLES[name])]
        data = Path(data) if isinstance(data, str | PathLike) else data
        stated = Recording(columns=section.columns, interval=section.interval, time_unit="seconds")
        records = records_of(data, stated, titles, is_random=True, alone=True, replicates=False)
        own = {
            f"{name}_{self._bus}": title
            for name in _TITLES
            for title in (*reversed(_TITLES[name]), name)
            if title in records.columns and np.isfinite(records.columns[title]).any()
        }
        units = {name: records.units[title] for name, title in own.items() if title in records.units}
        named = replace(records, columns={name: records.columns[title] for name, title in own.items()}, units=units)
        screen = Screen(self._pmus.read(named, is_random=False), self._pmus.turn, self.remarks)
        screen.drop_zeros()
        columns = {name.partition("_")[0]: rows for name, rows in screen.records.columns.items()}
        if not ("vm" in columns and columns.keys() & {"va", "f"}):
            others = f"; the columns {', '.join(records.ignored[:20])} were not used" if records.ignored else ""
            raise InputError(
                f"{records.source}: a play-in needs the voltage's magnitude vm, and its angle va or frequency f{others}"
                ". Say which column holds which in observations.columns"
            )
        return replace(records, columns=self._in_per_unit(records.source, columns))

    def _in_per_unit(self, source: str, columns: Mapping[str, Array]) -> dict[str, Array]:
        section, kv = self._section, self._settings.kv
        from_currents = {"va", "im", "ia"} <= columns.keys() and not {"p", "q"} <= columns.keys()
        unused = {"f"} if "va" in columns else set()
        unused |= {"p", "q"} if from_currents else {"im", "ia"}
        if not kv and (section.voltage_unit != "pu" or (from_currents and section.current_unit != "pu")):
            raise InputError("model.kv: records in volts or amperes need the voltage between lines that is 1 pu")
        scaled = {
            k: rows / self._pmus.meter(f"{k}_{self._bus}").scale for k, rows in columns.items() if k not in unused
        }
        if abs(np.nanmedian(scaled["vm"]) - 1) > _VOLTAGE_SLACK:
            raise InputError(f"{source}: {self._other_voltage_unit(float(np.nanmedian(columns['vm'])))}")
        if "f" in columns:
            usual, nominal = np.nanmedian(columns["f"]), self._pmus.nominal_frequency
            if abs(usual / nominal - 1) > _FREQUENCY_SLACK:
                raise InputError(
                    f"{source}: f is about {usual:.5g}, not {nominal:g}; look at model.frequency and "
                    "observations.frequency_unit"
                )
        if "va" in columns:
            self._check_angles(source, columns["va"])
        if from_currents:
            power = scaled["vm"] * scaled["im"] * np.exp(1j * (scaled["va"] - scaled["ia"]))
            scaled |= {"p": power.real, "q": power.imag}
        return scaled

    def _other_voltage_unit(self, usual: float) -> str:
        kv = self._settings.kv or 0.0
        units = {'"pu"': 1.0} | {
            f'"{unit.replace("v", "V")}" with line_to_line = {str(between).lower()}': kv * volts
            for (unit, between), volts in VOLTS.items()
        }
        fitting = [unit for unit, volts in units.items() if abs(usual - volts) < _VOLTAGE_SLACK * volts]
        advice = f"it would suit observations.voltage_unit = {fitting[0]}" if fitting else None
        return f"vm is about {usual:.5g}, far from 1 pu; {advice or 'look at observations.voltage_unit and model.kv'}"

    def _check_angles(self, source: str, angles: Array) -> None:
        """Where an angle wraps, it shows its unit."""
        jumps, is_small = np.abs(np.diff(angles)), np.nanmax(np.abs(angles)) <= 2 * math.pi
        in_radians, in_degrees = is_small and (abs(jumps - 2 * math.pi) < 0.1).any(), (abs(jumps - 360) < 6).any()
        if in_radians if self._pmus.turn == 360 else in_degrees:
            unit = self._section.angle_unit
            raise InputError(f"{source}: the angles do not seem to be in {unit}; see observations.angle_unit")
        if np.nanmin(angles) == np.nanmax(angles):
            raise InputError(f"{source}: va never moves, as when it is the angles' reference; export it with none")

    def _cut(self, source: str, times: Array, columns: Mapping[str, Array], event: PlantEvent) -> Iterator[Stretch]:
        first, last = event.window or (0.0, np.inf)
        rows = np.flatnonzero(np.isfinite(columns["vm"] + columns["va" if "va" in columns else "f"]))
        rows = rows[(first <= times[rows] + 1e-9) & (times[rows] - 1e-9 <= last)]
        powers = np.transpose([columns.get(name, np.full(len(times), np.nan)) for name in "pq"])
        for part in np.split(rows, 1 + np.flatnonzero(np.diff(times[rows]) > _LONGEST_GAP)):
            if len(part) < _FEWEST_SAMPLES:
                continue
            if "va" in columns:
                angle, deviation = np.unwrap(columns["va"][part]), None
            else:
                deviation = 2 * math.pi * self._settings.frequency * (columns["f"][part] - 1)
                angle = np.append(0.0, np.cumsum(np.diff(times[part]) * (deviation[1:] + deviation[:-1]) / 2))
            yield Stretch(source, times[part], columns["vm"][part], angle, powers[part], deviation, event)

    def _check_powers(self, stretch: Stretch) -> None:
        is_known = np.isfinite(stretch.powers)
        if is_known.all(axis=1).sum() < _FEWEST_SAMPLES:
            raise InputError(
                f"{stretch.source}: from {stretch.times[0]:g} s on, a play-in needs both p and q, or im and ia beside "
                "va. Say which column holds which in observations.columns"
            )
        sizes, mva = np.hypot(*stretch.powers[is_known.all(axis=1)].T), self._settings.mva
        if (first := np.median(sizes[:9])) > _MOST_POWER or sizes.max() < _LEAST_POWER:
            raise InputError(
                f"{stretch.source}: the plant starts at {first * mva:.4g} MVA, but model.mva is {mva:g}; look at that, "
                "and at observations.power_unit or current_unit"
            )
        if (active := np.nanmedian(stretch.powers[:, 0])) < -_LEAST_POWER:
            self.remarks.note("plant.absorbs", source=stretch.source, power=-active * mva)
