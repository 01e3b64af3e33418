"""The values of a case that are guesses, and how far each may be off."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from parinv.grid.case import SWING_BUS
from parinv.grid.linear import LinearGrid
from parinv.grid.machines import Machine
from parinv.grid.settings import CaseSection

_SATURATION = re.compile(r"S1[02]|S?E[12]")
"""Drawn apart, its points might make no curve."""


class _Value(NamedTuple):
    name: str
    kind: str
    """A key of `CaseSection`."""
    place: int
    """Among the linear grid's numbers."""
    value: float


def guessed_values(linear: LinearGrid, tolerances: CaseSection, stated: Collection[str]) -> pd.DataFrame:
    """With the `tolerance` of each: the standard deviation of its logarithm. What has no effect is left out."""
    acting = np.zeros(len(linear.start), dtype=bool)
    for each in linear.at(linear.start).network.groups:
        acting[each.varying[each.entries.slopes.any(axis=2)]] = True
    of_devices = (each for machine in linear.grid.machines for each in _of_devices(linear, machine))
    values = [*(each for each in of_devices if acting[each.place] and each.name not in stated), *_of_network(linear)]
    table = pd.DataFrame(values, columns=_Value._fields)
    table["tolerance"] = table["kind"].map({key: getattr(tolerances, key) for key in CaseSection.model_fields})
    return table[(table["tolerance"] > 0) & (table["value"] != 0)].reset_index(drop=True)


def case_key(role: str, parameter: str) -> str:
    """Which of the `CaseSection`'s tolerances a device's parameter has."""
    keys = {"X": "reactances", "T": "time_constants", "D": "damping", "H": "inertias"}
    return keys.get(parameter[0], "controls") if role == "machine" else "controls"


def _of_devices(linear: LinearGrid, machine: Machine) -> Iterator[_Value]:
    for name, (role, own) in {**machine.names, "ZX": ("machine", "X")}.items():
        if not _SATURATION.fullmatch(own):
            place = linear.places[full := f"{name}_{machine.label}"]
            yield _Value(full, case_key(role, own), place, linear.start[place])


def _of_network(linear: LinearGrid) -> Iterator[_Value]:
    case, flow, factors = linear.grid.case, linear.grid.flow, linear.factors
    for branch, place in zip(case.branches, factors.impedance, strict=True):
        ends = " to ".join(str(bus) if bus > 0 else "its star point" for bus in branch.buses)
        yield _Value(f"the impedance from bus {ends} '{branch.circuit}'", "lines", place, 1 / abs(branch.series[1]))
    for bus, load, active, reactive in zip(case.buses, flow.demand, factors.active, factors.reactive, strict=True):
        yield _Value(f"the load's MW at bus {bus}", "loads", active, load.real * case.mva)
        yield _Value(f"the load's Mvar at bus {bus}", "loads", reactive, load.imag * case.mva)
    for each, place in zip(case.generators, factors.dispatch, strict=True):
        if case.buses[each.bus].kind != SWING_BUS:
            yield _Value(f"the MW of '{each.id}' at bus {each.bus}", "dispatch", place, each.power.real * case.mva)
    for bus, voltage in {each.bus: each.voltage for each in reversed(case.generators)}.items():
        if bus not in flow.fixed:
            yield _Value(f"the set voltage at bus {bus}", "voltages", factors.voltage[case.position[bus]], voltage)
    for bus, place in zip(linear.noisy, linear.sizes, strict=True):
        yield _Value(f"the relative load noise at bus {bus}", "load_noises", place, 1.0)
