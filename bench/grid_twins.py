"""The errors of inertias fitted to ten minutes of ambient records, when the true grid is not the case's.

./run python bench/grid_twins.py valley|kundur|ieee39|wecc240|activsg2000 [--seeds 40] [--first 1] [--right] [--powers]
                                 [--known] [--statistics] [--pmus N] [--dt SECONDS]

The whole nonlinear model makes the records. Each true H is 30% above or below the file's, and the load noise of 1%
starts at twice or half that. Reactances are off by 10%, time constants by 20%, damping by 50%, controls by 30%, and
lines, step-ups, loads and dispatch by 5%. A true grid that is unstable is drawn again.

--right       The case is right but for its inertias.
--known       The fit takes the case as known.
--powers      The machines' P and Q are measured too.
--statistics  The loads fluctuate by 2% over 3 s and have a reactive noise, and the PMUs' noise is twice the stated.
--pmus N      They are at the N largest plants. Every true H is a fifth lower, or the total would be near the file's.
"""

import argparse
import re
import time
from dataclasses import replace

import numpy as np
from grid_cases import grid_of, pmu_buses

import parinv as pv
from parinv.base.errors import InputError, SolveError
from parinv.base.memory import peak_bytes
from parinv.base.randomness import NINETY_PERCENT
from parinv.dynamics.oscillations import Oscillations
from parinv.grid.linear import LinearGrid
from parinv.grid.modes import least_decay
from parinv.grid.operating_point import Factors, OperatingPoint
from parinv.grid.power_flow import solve_power_flow
from parinv.grid.settings import CaseSection


def spread(role, name):
    if role == "machine":
        return {"X": 0.1, "T": 0.2, "D": 0.5}.get(name[0], 0.0)
    return 0.3 if re.fullmatch(r"[KTR]\w?|TATB", name) else 0.0


def true_grid(arguments, rng):
    """A `Grid`, and how many were drawn before it."""
    common = 0.8 if arguments.pmus else 1.0
    for discarded in range(100):
        system, size = (grid := grid_of(arguments.case, dt=arguments.dt)).system, 0.0 if arguments.right else 1.0
        point = OperatingPoint(system.case, system.flow)
        factors = Factors(*(np.exp(0.05 * size * rng.standard_normal(count)) for count in point.sizes))
        case = point.changed(factors._replace(voltage=np.ones(point.sizes[-1])))
        changed, values = dict(zip(system.case.generators, case.generators, strict=True)), {"load_noise": 0.01}
        for machine in system.machines:
            for name, value in machine.values.items():
                error = size * spread(*machine.names[name]) * rng.standard_normal()
                values[f"{name}_{machine.label}"] = value * (
                    common * rng.choice([0.7, 1.3]) if name == "H" else np.exp(error)
                )
        system.machines = [
            replace(each.with_values(values), generator=changed[each.generator]) for each in system.machines
        ]
        system.case, system.netted = case, [changed[each] for each in system.netted]
        try:
            system.flow = solve_power_flow(case, reactive_limits=False)
            linear = LinearGrid(system, values, [], [], 1.0)
            if least_decay(Oscillations(linear.at(linear.start).network)) > 0:
                return grid, discarded
        except (InputError, SolveError):
            continue
    raise SystemExit("no true grid is stable")


def twin(arguments, seed):
    """Rows of relative errors and standard errors: of each H, and last of the total. Then what else is counted."""
    rng = np.random.default_rng(seed)
    (true, discarded), grid = true_grid(arguments, rng), grid_of(arguments.case, dt=arguments.dt)
    noise = {"vm": 1e-4, "va": 0.01}
    observations = {"quantities": ["vm", "va", *["p", "q"] * arguments.powers], "noise": noise}
    observations |= {"buses": pmu_buses(grid, arguments.pmus)} if arguments.pmus else {}
    made = {"parameters": {"load_noise": 0.02 if arguments.statistics else 0.01}, "observations": observations}
    if arguments.statistics:
        made["observations"] = observations | {"noise": {kind: 2 * level for kind, level in noise.items()}}
        made["forcing"] = {"length": 3.0, "reactive": 0.3}
    records = pv.simulate(true.problem(**made), seed=seed).tables["observations"]
    keys = {"case": dict.fromkeys(CaseSection.model_fields, 0.0)} if arguments.known else {}
    parameters = {"H": {}, "load_noise": {"factor": float(rng.choice([0.5, 2]))}}
    started = time.process_time()
    problem = grid.problem(records, parameters=parameters, observations=observations, **keys)
    estimate = pv.fit(problem, seed=seed, progress=bool(arguments.pmus))
    table, total = estimate.tables["machines"], estimate.summary["total_inertia"]
    truth = np.array([each.values["H"] for each in true.system.machines if each.has_inertia])
    truth = np.append(truth, truth @ table["MVA"])
    errors = np.append(table["H"], total["MW s"]) / truth - 1
    standard = np.append(table["standard error"], total["standard_error"]) / truth
    suits = estimate.summary["verification"]["calibration"] == "calibrated"
    counted = [estimate.summary["status"] == "converged", suits, discarded, time.process_time() - started]
    print(
        f"seed {seed}: total {errors[-1]:+.2%} ± {standard[-1]:.2%}, worst H {np.abs(errors).max():.1%}",
        *counted,
        flush=True,
    )
    return np.array([errors, standard]), counted


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case")
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--first", type=int, default=1)
    parser.add_argument("--pmus", type=int)
    parser.add_argument("--dt", type=float, default=0.01)
    for flag in ("right", "powers", "known", "statistics"):
        parser.add_argument(f"--{flag}", action="store_true")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    found, counted = map(np.array, zip(*(twin(arguments, seed) for seed in seeds), strict=True))
    for name, (errors, standard) in (("H", found[..., :-1].swapaxes(0, 1)), ("total", found[..., -1].T)):
        print(
            f"{name}: RMS error {np.sqrt(np.mean(errors**2)):.2%}, bias {errors.mean():+.2%}, RMS standard error "
            f"{np.sqrt(np.mean(standard**2)):.2%}, {np.mean(np.abs(errors) < NINETY_PERCENT * standard):.1%} covered"
        )
    converged, calibrated, discarded, seconds = counted.sum(axis=0)
    print(
        f"Of {len(seeds)} fits, {converged:.0f} converged and {calibrated:.0f} were called calibrated, in "
        f"{seconds / len(seeds):.1f} CPU s each and {peak_bytes() / 2**30:.2f} GiB. "
        f"{discarded:.0f} true grids were drawn again."
    )
