"""Inertias from an event, in records that start off the nominal frequency or away from the saved power flow.

./run python bench/grid_events.py [--seeds 5] [--as-saved]

The starter's grid loses 60 MW of load, under PMUs at its machines. In the true grid each load and each machine's power
is off by a draw of 5%, and each voltage set point by 1%. With --as-saved, the fit does not look at the first samples.
"""

import argparse
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
from grid_cases import CASES

import parinv as pv
from parinv.grid.operating_point import Factors, OperatingPoint
from parinv.grid.power_flow import solve_power_flow

EVENTS = [{"load": 7, "mw": -60, "mvar": -15, "at": 1.01}]
VOLTAGES, POWERS = ["vm", "va", "f"], ["vm", "va", "f", "p", "q"]
TWINS = {
    "as the case": (0.0, 0.0, VOLTAGES),
    "20 mHz fast": (0.02, 0.0, VOLTAGES),
    "another flow": (0.0, 1.0, VOLTAGES),
    "another flow, with P and Q": (0.0, 1.0, POWERS),
}


def records_of(seed, hertz, distance, quantities):
    grid, rng = pv.Grid(*CASES["valley"]), np.random.default_rng(seed)
    system = grid.system
    point = OperatingPoint(system.case, system.flow)
    draws = zip((0, 0.05, 0.05, 0.05, 0.01), point.sizes, strict=True)
    case = point.changed(Factors(*(np.exp(distance * rng.normal(0, std, size)) for std, size in draws)))
    flow = solve_power_flow(case)
    pairs = zip(system.case.generators, case.generators, strict=True)
    system.flow = replace(flow, generation={own: flow.generation[moved] for own, moved in pairs})
    problem = grid.problem(events=EVENTS, observations={"duration": 12, "quantities": quantities})
    table = pv.simulate(problem, seed=seed).tables["observations"]
    for name in table:
        table[name] += {"f": hertz, "va": 360 * hertz * table["time"]}.get(name.partition("_")[0], 0.0)
    return table


def errors_of(seed, *twin):
    """Of each H, and last of the total."""
    problem = pv.Grid(*CASES["valley"]).problem(records_of(seed, *twin), events=EVENTS, parameters={"H": {}}, scan=0)
    table = pv.fit(problem).tables["machines"]
    total = table["MVA"] @ table["H"] / (table["MVA"] @ table["H in the file"])
    return np.append(table["H"] / table["H in the file"], total) - 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--as-saved", action="store_true")
    arguments = parser.parse_args()
    as_saved = mock.patch("parinv.grid.builder.started_as_recorded", lambda reader, *_: reader.system)
    with as_saved if arguments.as_saved else nullcontext():
        for label, twin in TWINS.items():
            errors = np.array([errors_of(seed, *twin) for seed in range(1, arguments.seeds + 1)])
            # The two machines at bus 4 swing together, so that voltages tell only their sum.
            parts = {"H at buses 1 to 3": errors[:, :3], "H at bus 4": errors[:, 3:-1], "the total": errors[:, -1]}
            print(f"{label}: RMS error of", ", ".join(f"{k} {np.sqrt(np.mean(v**2)):.2%}" for k, v in parts.items()))
