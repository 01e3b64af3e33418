"""What a grid engineer takes away: inertias, a DYR file, the power flow and the modes."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from parinv.base.notes import Note
from parinv.grid.modes import STILL
from parinv.grid.network import PowerSystem
from parinv.grid.parameters import Parameters
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior

_MOST_LISTED = 20
"""More inertias than this are left to the table."""


def add_all(
    grid: PowerSystem,
    parameters: Parameters,
    truth: Mapping[str, float],
    remarks: Result,
    result: Result,
    values: Mapping[str, float],
    posterior: Posterior | None,
) -> None:
    if result.summary["status"] in ("converged", "stalled", "iteration limit"):
        _add_inertias(result, grid, {**parameters.known, **values}, {**parameters.known, **truth}, posterior)
        # Standard errors look as small when the model is wrong, so this must come before them.
        if result.summary.get("verification", {}).get("calibration", "calibrated") != "calibrated":
            result.notes.insert(0, Note("grid.doubt", {}, leads=True))
    if result.summary["status"] == "converged":
        _add_dyr(result, grid, parameters, values)
    result.notes += [*grid.remarks.notes, *remarks.notes]
    result.tables["power_flow"] = _power_flow_table(grid)


def _add_inertias(
    result: Result,
    grid: PowerSystem,
    values: Mapping[str, float],
    truth: Mapping[str, float],
    posterior: Posterior | None,
) -> None:
    """Each machine's H on its own base, and the kinetic energy Σ H × MVA of them all."""
    machines, errors = [each for each in grid.machines if each.has_inertia], result.summary["standard_errors"]
    ratings = {f"H_{machine.label}": machine.generator.mva for machine in machines}
    if not (fitted := {name: rating for name, rating in ratings.items() if name in errors}):
        return
    table = result.tables["machines"] = pd.DataFrame(
        {
            "bus": [machine.generator.bus for machine in machines],
            "id": [machine.generator.id for machine in machines],
            "model": [machine.devices["machine"].name for machine in machines],
            "MVA": ratings.values(),
            "H in the file": [machine.values["H"] for machine in machines],
            "H": [values[name] for name in ratings],
            "standard error": [errors.get(name, math.nan) for name in ratings],
        }
    )
    rating, energy = table["MVA"].sum(), table["MVA"] @ table["H"]
    error = posterior.std_of_sum(fitted) if posterior else math.nan
    total = result.summary["total_inertia"] = {"MW s": energy, "standard_error": error, "MVA": rating}
    if ratings.keys() & result.summary.get("truth", {}).keys():
        table["true H"] = [truth[name] for name in ratings]
        total["truth"] = table["MVA"] @ table["true H"]
    answer, leading = result.notes[0].facts, [Note("grid.inertia", {"total": total}, leads=True)]
    if len(set(areas := [grid.case.buses[machine.generator.bus].area for machine in machines])) > 1:
        found = result.tables["areas"] = _area_table(table.assign(area=areas, name=ratings.keys()), posterior)
        leading.append(Note("grid.areas", {"areas": found.to_dict("records")}, leads=True))
    if len(fitted) > _MOST_LISTED:
        answer = {**answer, "values": {name: value for name, value in answer["values"].items() if name not in fitted}}
    result.notes[:1] = [
        *leading,
        Note("grid.values", {**answer, "are_listed": len(fitted) <= _MOST_LISTED}, leads=True),
    ]


def _area_table(machines: pd.DataFrame, posterior: Posterior | None) -> pd.DataFrame:
    rows = []
    for area, own in machines.groupby("area"):
        ratings = own.set_index("name")["MVA"]
        fitted = {name: rating for name, rating in ratings.items() if posterior and name in posterior.space.scalars}
        row = {"area": area, "MVA": ratings.sum(), "MW s in the file": own["MVA"] @ own["H in the file"]}
        row["MW s"] = own["MVA"] @ own["H"]
        row["standard error"] = posterior.std_of_sum(fitted) if posterior and fitted else math.nan
        rows.append(row | ({"true MW s": own["MVA"] @ own["true H"]} if "true H" in own else {}))
    return pd.DataFrame(rows)


def _add_dyr(result: Result, grid: PowerSystem, parameters: Parameters, fitted: Mapping[str, float]) -> None:
    """A value that the data do not determine would only spoil the file."""
    doubtful = [name for name in result.summary["undetermined_parameters"] if name in parameters.owners]
    values = {**parameters.known, **{name: value for name, value in fitted.items() if name not in doubtful}}
    changed = {
        machine.device_with(name).field(name): values[full]
        for full, (machine, name) in parameters.owners.items()
        if values[full] != machine.values[name]
    }
    result.texts["fitted.dyr"] = grid.dynamics.rewritten(changed)
    result.note("grid.dyr", dyr=grid.dynamics.path.name, doubtful=doubtful)


def _power_flow_table(grid: PowerSystem) -> pd.DataFrame:
    case, flow = grid.case, grid.flow
    supply = case.mva * case.by_bus((generator.bus, power) for generator, power in flow.generation.items())
    table = pd.DataFrame(
        {
            "bus": list(case.buses),
            "vm": np.abs(flow.voltages),
            "va": np.angle(flow.voltages, deg=True),
            "generation MW": supply.real,
            "generation Mvar": supply.imag,
            "load MW": case.mva * flow.demand.real,
            "load Mvar": case.mva * flow.demand.imag,
        }
    )
    return table[table["bus"] > 0]


def add_flow(result: Result, grid: PowerSystem) -> None:
    """A solved case is saved with its voltages, which are a test of how it was read."""
    case, voltages = grid.case, grid.flow.voltages
    real = np.array(list(case.buses)) > 0
    saved, solved = np.array([bus.voltage for bus in case.buses.values()])[real], voltages[real]
    magnitude, angle = np.abs(abs(solved) - abs(saved)).max(), np.abs(np.angle(solved / saved, deg=True)).max()
    sizes = {"buses": int(real.sum()), "machines": len(grid.machines), "load": case.mva * grid.flow.demand.real.sum()}
    result.note("grid.flow", **sizes, hertz=case.hertz, magnitude=magnitude, angle=angle, raw=case.path.name)


def add_swings(
    result: Result, modes: NDArray[np.complex128], devices_in: Callable[[complex], list[tuple[str, float]]]
) -> None:
    result.summary["modes"] = [[mode.real, mode.imag] for mode in modes]
    swings = [(-mode.real / abs(mode), mode.imag / (2 * math.pi)) for mode in modes if mode.imag > STILL]
    growth = modes[0].real if modes[0].real > STILL else 0.0
    result.note("grid.modes", count=len(modes), swing=min(swings, default=None), growth=growth)
    if growth:
        devices = result.summary["growing_mode"] = dict(devices_in(modes[0]))
        result.note("grid.growing", hertz=abs(modes[0].imag) / (2 * math.pi), devices=devices)
