"""Twin experiments on the paper's aquifer: iterations by mesh, and the error over eight true fields.

./run python bench/darcy_accuracy.py [KEY=VALUE...]
"""

import sys

import numpy as np
from harness import AQUIFER

from parinv.job.execute import study_of

SEEDS = range(1, 9)
STANDARD = "prior.informed=[]"
CASES = {
    "informed prior": [],
    "standard prior": [STANDARD],
    "standard prior, noise 0.01": [STANDARD, "observations.noise=0.01"],
    "standard prior, noise 0.001": [STANDARD, "observations.noise=0.001"],
    "standard prior, 20 surveys": [STANDARD, "observations.surveys=20"],
}


def fitted(cells, seed, settings):
    mesh = f"model.mesh.cells=[{cells}, {cells}]"
    return study_of(AQUIFER, mesh, f"seed={seed}", *settings, *sys.argv[1:]).invert().summary


def main():
    for title, settings in CASES.items():
        runs = [fitted(32, seed, settings) for seed in SEEDS]
        rmse, before, iterations = (
            np.array([run[key] for run in runs]) for key in ("rmse", "prior_rmse", "iterations")
        )
        converged = sum(run["status"] == "converged" for run in runs)
        print(f"{title}: mean RMSE {rmse.mean():.3f} of {before.mean():.3f}, ratio {rmse.mean() / before.mean():.2f}")
        print(f"    {converged} converged, in {iterations.min()} to {iterations.max()} iterations", flush=True)
    for title in ("informed prior", "standard prior"):
        counts = [fitted(cells, 1, CASES[title])["iterations"] for cells in (16, 32, 64)]
        print(f"{title}: iterations on 16², 32² and 64² cells: {counts}")


if __name__ == "__main__":
    main()
