"""An evaluation of an ambient fit, with its gradient, for every inertia from 30 PMUs at the largest plants.

./run python bench/grid_ambient_speed.py

The peer is the dense method, by a Lyapunov equation, which this takes from the repository's history. It knows the case,
while parinv's gradient is in thousands of its values too. The records are noise, which costs as much as any.
"""

import math
import subprocess
import sys
import time
from dataclasses import replace
from types import ModuleType

import numpy as np
from grid_cases import grid_of, pmu_buses
from harness import ROOT

from parinv.inference.run import Run
from parinv.inference.total import parameters_of
from parinv.problem.formulation import Formulation
from parinv.series.comparison import SeriesComparison

DENSE = "93075f9"


def from_history(path, name):
    source = subprocess.run(["git", "show", f"{DENSE}:{path}"], cwd=ROOT, capture_output=True, check=True).stdout
    module = sys.modules[name] = ModuleType(name)
    exec(source, vars(module))
    return module


def seconds(objective, parameters, repeats):
    times = []
    for _ in range(repeats):
        started = time.process_time()
        objective(parameters)
        times.append(time.process_time() - started)
    return min(times)


def formulated(name):
    grid, rng = grid_of(name, dt=1 / 30), np.random.default_rng(0)
    observations = {"buses": pmu_buses(grid, 30), "quantities": ["vm", "va"]}
    formulation = Formulation(grid.problem(parameters={"H": {}}, truth={}, observations=observations), Run())
    [setup] = (each.setup for each in formulation.simulators)
    shape = 1, len(setup.given.times)
    columns = {name: rng.normal(1.0, noise, shape) for name, noise in zip(setup.quantities, setup.noise, strict=True)}
    formulation.data = [replace(setup.given, columns=columns)]
    return formulation


def sparse(formulation):
    [comparison], space = formulation.comparisons, formulation.space
    network = comparison.objective.model.linear.network
    states = sum(len(group.element.states) * len(group.rows) for group in network.groups)
    took = seconds(comparison.objective, parameters_of(comparison.names, space.values(space.box.start)), 3)
    print(
        f"{states:,} states and {network.ports // 2:,} buses: {took:.2f} s, at "
        f"{len(comparison.objective.rule.angles)} frequencies"
    )
    return took, states


def dense(formulation):
    from_history("parinv/dynamics/stationary.py", "parinv.dynamics.stationary")
    scores, [simulator] = from_history("parinv/grid/ambient.py", "dense").ambient_scores, formulation.simulators
    features = formulation.comparisons[0]._records.features
    treatment = replace(simulator.treatment, features=lambda *_: features, scores=scores)
    comparison = SeriesComparison(simulator.setup, formulation.data[0], treatment)
    return seconds(comparison.objective, simulator.setup.box.start, 1)


if __name__ == "__main__":
    small, states = sparse(wecc := formulated("wecc240"))
    peer = dense(wecc)
    print(f"The dense method: {peer:.1f} s, {peer / small:.0f} times as long")
    large, more = sparse(formulated("activsg2000"))
    print(f"The cost grows as states^{math.log(large / small) / math.log(more / states):.2f}")
