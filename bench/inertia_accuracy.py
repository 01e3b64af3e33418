"""The error of the estimated inertia over many seeds, for the shipped jobs as they stand.

./run python bench/inertia_accuracy.py [CASE...] [--seeds 20] [--first 1] [--set KEY=VALUE]
"""

import argparse
from pathlib import Path

import numpy as np

from parinv.job.execute import study_of

JOBS = Path(__file__).parent.parent / "jobs"
CASES = {
    f"{name}-{truth}": (JOBS / job, truth, settings)
    for name, job, settings in [
        ("default", "inertia.toml", []),
        ("noisy", "inertia.toml", ["observations.noise=1e-3"]),
        ("energy", "paper/inertia-energy.toml", []),
        ("variogram", "paper/inertia-variogram.toml", []),
    ]
    for truth in (10, 20)
}


def summary(path, settings):
    return study_of(path, *settings).invert().summary


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--set", action="append", default=[], dest="settings")
    arguments = parser.parse_args()
    for case in arguments.cases:
        path, truth, settings = CASES[case]
        settings = settings + arguments.settings
        seeds = range(arguments.first, arguments.first + arguments.seeds)
        fits = [summary(path, [*settings, f"truth.m={truth}", f"seed={seed}"]) for seed in seeds]
        errors = np.array([fit["parameters"]["m"] - truth for fit in fits])
        print(
            f"{case}: RMSE {np.sqrt(np.mean(errors**2)):.3f}, bias {errors.mean():+.3f} ± "
            f"{errors.std(ddof=1) / np.sqrt(len(errors)):.3f}, worst {np.abs(errors).max():.2f}; "
            f"{sum(fit['status'] == 'converged' for fit in fits)} of {len(fits)} converged",
            flush=True,
        )
