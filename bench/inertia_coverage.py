"""How often the 90% interval of the three-bus system's inertia covers the truth, in twin experiments.

./run python bench/inertia_coverage.py [SCORE...] [--seeds 200] [--first 1] [--set KEY=VALUE]
"""

import argparse

import numpy as np
from harness import JOBS
from scipy.stats import norm

from parinv.job.execute import study_of

SCORES = ["dawid-sebastiani", "energy", "variogram", "hybrid"]
SMALL = ["observations.batches=50", "scenarios=100", "scan=4"]


def error_and_standard_error(job, settings):
    summary = study_of(job, *settings).invert().summary
    return summary["parameters"]["m"] - summary["truth"]["m"], summary["standard_errors"]["m"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scores", nargs="*", default=SCORES)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first", type=int, default=1)
    parser.add_argument("--job", default="inertia.toml")
    parser.add_argument("--set", action="append", default=[], dest="settings")
    arguments = parser.parse_args()
    for score in arguments.scores:
        settings = [*SMALL, f"score.kind={score}", *arguments.settings]
        seeds = range(arguments.first, arguments.first + arguments.seeds)
        fits = [error_and_standard_error(JOBS / arguments.job, [*settings, f"seed={seed}"]) for seed in seeds]
        errors, standard = np.transpose(fits)
        # A fit that gives no finite standard error counts as a miss.
        covered = np.isfinite(standard) & (np.abs(errors) < norm.ppf(0.95) * standard)
        print(
            f"{score}: {covered.sum()} of {len(fits)} covered; RMSE {np.sqrt(np.mean(errors**2)):.3f}, "
            f"bias {errors.mean():+.3f}, median standard error {np.nanmedian(standard):.3f}",
            flush=True,
        )
