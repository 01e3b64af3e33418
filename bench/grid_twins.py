"""The errors of inertias fitted to ten minutes of ambient records, beside their standard errors.

./run python bench/grid_twins.py kundur|ieee39|valley [--seeds 20] [--first 1] [--set KEY=VALUE]

Each H starts 30% too high or too low at random, and the load noise, 1% in truth, at twice or half that.
"""

import argparse
import time

import numpy as np
from grid_cases import CASES, grid_study, machines_in

from parinv.uncertainty.posterior import NINETY_PERCENT


def twin(files, names, seed, settings):
    """The relative errors and standard errors of each H, and last of the total inertia."""
    rng = np.random.default_rng(seed)
    starts = [f"parameters.{name}.factor={rng.choice([0.7, 1.3])}" for name in names]
    study = grid_study(
        files, f"seed={seed}", *starts, f"parameters.load_noise.factor={rng.choice([0.5, 2])}", *settings
    )
    summary = study.invert().summary
    assert summary["status"] == "converged", f"seed {seed}: {summary['status']}"
    keys = {"parameters": "MW s", "standard_errors": "standard_error", "truth": "truth"}
    values, errors, truth = (
        np.array([*(summary[key][name] for name in names), summary["total_inertia"][own]]) for key, own in keys.items()
    )
    return values / truth - 1, errors / truth


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], dest="settings")
    arguments = parser.parse_args()
    files, started = CASES[arguments.case], time.process_time()
    names = [f"H_{machine.label}" for machine in machines_in(files)]
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    errors, standard = np.stack([twin(files, names, seed, arguments.settings) for seed in seeds], axis=2)
    for name, error, own in zip([*names, "total"], errors, standard, strict=True):
        print(
            f"{name}: worst error {np.abs(error).max():.2%}, RMS error {np.sqrt(np.mean(error**2)):.2%}, "
            f"bias {error.mean():+.2%}, standard error {own.mean():.2%}"
        )
    ratios = errors[:-1] / standard[:-1]
    print(
        f"error / standard error over {ratios.size} inertias: RMS {np.sqrt(np.mean(ratios**2)):.2f}, largest "
        f"{np.abs(ratios).max():.1f}, {np.mean(np.abs(ratios) < NINETY_PERCENT):.0%} within the 90% interval; "
        f"{(time.process_time() - started) / len(seeds):.1f} CPU s a twin"
    )
