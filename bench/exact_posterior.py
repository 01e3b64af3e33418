"""The default estimate beside the exact posterior mean, which no estimate can beat on average.

./run python bench/exact_posterior.py FIRST_SEED LAST_SEED [KEY=VALUE...]

The exact mean comes from Hamiltonian Monte Carlo on a small mesh, with the true noise and an ensemble so large that
the score is the log-likelihood.
"""

import sys

import numpy as np
import pandas as pd
from harness import AQUIFER

from parinv.base.errors import SolveError
from parinv.job.execute import study_of
from parinv.problem.whitened import whitened

SMALL = ("model.mesh.cells=[10,10]", "forcing.nugget=0")
EXACT = ("scenarios=20000",)
WARM_UP, DRAWS, LEAPS, ACCEPTANCE = 100, 500, 12, 0.7


def chain(cost, point, root, rng):
    """Draws from exp(−cost), whose covariance should be roughly root rootᵀ."""
    (value, gradient), step = cost(point), 0.1
    for number in range(WARM_UP + DRAWS):
        momentum, size = rng.normal(size=root.shape[1]), step * rng.uniform(0.3, 1.7)
        before, trial, slope = value + momentum @ momentum / 2, point, gradient
        try:
            for _ in range(LEAPS):
                momentum = momentum - size / 2 * slope @ root
                trial = trial + size * root @ momentum
                height, slope = cost(trial)
                momentum = momentum - size / 2 * slope @ root
            chance = np.exp(min(before - height - momentum @ momentum / 2, 0))
        except SolveError:
            chance = 0.0
        if rng.random() < chance:
            point, value, gradient = trial, height, slope
        if number < WARM_UP:
            step *= np.exp((chance - ACCEPTANCE) / (1 + number) ** 0.4)
        else:
            yield point


def compare(seed, settings):
    study = study_of(AQUIFER, *SMALL, *settings, f"seed={seed}")
    solution, distance = whitened(study.formulation), study.prior.domain.distance
    posterior, truth = solution.posterior, study.formulation.simulators[0].truth["m"]
    colouring = study.prior.colour(np.eye(len(truth)))
    samples = np.linalg.solve(
        colouring.T, np.array([posterior.sample(n)["m"] - study.prior.mean for n in range(2000)]).T
    )
    exact = study_of(AQUIFER, *SMALL, *settings, *EXACT, f"seed={seed}").objective()
    points = chain(exact, samples[:, 0], np.linalg.cholesky(np.cov(samples)), np.random.default_rng(seed))
    fields = np.array([study.prior.parameters(point) for point in points])
    first, second = (half.mean(axis=0) for half in np.split(fields, 2))
    means = {"prior": study.prior.mean, "default": solution.values["m"], "exact": fields.mean(axis=0)}
    return {name: distance(mean, truth) for name, mean in means.items()} | {
        "default to exact": distance(means["default"], means["exact"]),
        "sampling error": distance(first, second) / 2,
        "exact spread": distance(fields.std(axis=0), 0.0),
    }


if __name__ == "__main__":
    first, last, *settings = sys.argv[1:]
    runs = pd.DataFrame({seed: compare(seed, settings) for seed in range(int(first), int(last) + 1)}).T
    print(*settings, runs.round(2), runs.mean().round(3), sep="\n")
    default, exact = runs[["default", "exact"]].mean() / runs["prior"].mean()
    print(f"RMSE over the prior mean's: default {default:.3f}, exact {exact:.3f}")
    squares = (runs**2).mean()
    excess = (squares["default to exact"] - squares["sampling error"]) / squares["exact spread"]
    print(f"over the posterior, the default's RMS error is {np.sqrt(1 + excess):.3f} times the least possible")
