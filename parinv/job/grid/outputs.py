"""What a grid engineer takes away: inertias, a DYR file, the power flow and the modes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from parinv.job.equations.uncertainty import Uncertainty, with_error
from parinv.job.grid.model import Grid
from parinv.storage.results import Result

_STILL = 1e-4
"""Slower than this, in 1/s, a mode is the common angle or the frequency of a grid with no governors."""


def add_inertias(result: Result, grid: Grid, uncertainty: Uncertainty, truth: Mapping[str, float]) -> None:
    """Each machine's H on its own base, and the kinetic energy Σ H × MVA of them all."""
    known, machines = grid.parameters.known, [machine for machine in grid.machines if not machine.is_infinite]
    ratings = {f"H_{machine.label}": machine.generator.mva for machine in machines}
    if not ratings.keys() & set(uncertainty.names):
        return
    values = {**known, **dict(zip(uncertainty.names, uncertainty.point, strict=True))}
    errors = dict(zip(uncertainty.names, uncertainty.errors.standard_errors, strict=True))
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
    error = uncertainty.errors.of_sum(np.array([ratings.get(name, 0.0) for name in uncertainty.names]))
    total = result.summary["total_inertia"] = {"MW s": energy, "standard_error": error, "MVA": rating}
    finding = f"The total inertia is {with_error(energy / 1000, error / 1000)} GW·s"
    if ratings.keys() & truth.keys():
        table["true H"] = [truth.get(name, known[name]) for name in ratings]
        total["truth"] = table["MVA"] @ table["true H"]
        finding += f" (truth {total['truth'] / 1000:.5g})"
    result.findings[:1] = [
        f"{finding}, or H = {with_error(energy / rating, error / rating)} s on the machines' {rating:,.0f} MVA.",
        f"With each H in seconds on its machine's own base, {result.findings[0]}",
    ]


def add_doubt(result: Result) -> None:
    """Standard errors look as small when the model is wrong, so this must come before them."""
    if result.summary.get("verification", {}).get("calibration", "calibrated") != "calibrated":
        result.findings.insert(
            0,
            "The fitted model does not quite explain the records, so its values may be wrong by many standard "
            "errors. Look at which bus each PMU is at, at the case's dispatch, and at parameters such as Xdp.",
        )


def add_dyr(result: Result, grid: Grid, uncertainty: Uncertainty) -> None:
    """A value that the data do not determine would only spoil the file."""
    parameters = grid.parameters
    fitted = dict(zip(uncertainty.names, uncertainty.point, strict=True))
    doubtful = [name for name in uncertainty.summary()["undetermined_parameters"] if name in parameters.owners]
    values = {**parameters.known, **{name: value for name, value in fitted.items() if name not in doubtful}}
    changed = {
        machine.device_with(name).field(name): values[full]
        for full, (machine, name) in parameters.owners.items()
        if values[full] != machine.values[name]
    }
    result.texts["fitted.dyr"] = grid.dynamics.rewritten(changed)
    kept = f", except {', '.join(doubtful)}, which these PMUs cannot determine" if doubtful else ""
    result.findings.append(f"fitted.dyr is {grid.dynamics.path.name} with the fitted values{kept}.")


def power_flow_table(grid: Grid) -> pd.DataFrame:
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


def described_flow(grid: Grid) -> str:
    """A solved case is saved with its voltages, which are a test of how it was read."""
    case, voltages = grid.case, grid.flow.voltages
    real = np.array(list(case.buses)) > 0
    saved, solved = np.array([bus.voltage for bus in case.buses.values()])[real], voltages[real]
    magnitude, angle = np.abs(abs(solved) - abs(saved)).max(), np.abs(np.angle(solved / saved, deg=True)).max()
    return (
        f"The power flow of {real.sum():,} buses and {len(grid.machines):,} machines, at {case.hertz:g} Hz with "
        f"{case.mva * grid.flow.demand.real.sum():,.0f} MW of load, is within {magnitude:.2g} pu and {angle:.2g}° of "
        f"the voltages saved in {case.path.name}."
    )


def described_modes(modes: NDArray[np.complex128]) -> tuple[dict[str, Any], str]:
    finding, swings = f"The grid has {len(modes)} modes.", modes[modes.imag > _STILL]
    if len(swings):
        ratios = -swings.real / np.abs(swings)
        finding += (
            f" The least damped oscillation is at {swings[ratios.argmin()].imag / (2 * math.pi):.3g} Hz, "
            f"with a damping ratio of {round(ratios.min(), 4) + 0.0:.2%}."
        )
    if modes[0].real > _STILL:
        finding += f" It is unstable: a mode grows at {modes[0].real:.3g}/s."
    return {"modes": [[mode.real, mode.imag] for mode in modes]}, finding
