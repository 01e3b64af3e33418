"""The fit of a play-in: Gauss–Newton steps, in turn with new weights from the misfit that they leave."""

import math
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from parinv.base.chain import Array
from parinv.grid.plant.misfit import PowerMisfit
from parinv.inference.least_squares import Residuals, gauss_newton
from parinv.inference.optimiser import Fit, Variables, joined
from parinv.inference.run import Run
from parinv.inference.settings import Optimiser
from parinv.inference.total import by_name, parameters_of
from parinv.inference.unknowns import Space
from parinv.uncertainty.posterior import Posterior

_ROUGH_GAINS = (0.05, 0.01, 0.0)
"""For each round, the share of the objective that a step must gain."""
_NEGLIGIBLE = 0.05
"""A gain in the log-density: that of a third of a standard error."""
_PAIRS = 12


def fitted(misfit: PowerMisfit, space: Space, run: Run, settings: Optimiser) -> tuple[Fit, Posterior | None]:
    """Every unknown has a prior. The first round's plain weights find the swings from afar."""
    names, whole = list(misfit.unknowns), Fit(space.box.start)
    for number, gain in enumerate(_ROUGH_GAINS):
        values = space.values(whole.point)
        misfit = misfit.weighed(parameters_of(names, values), has_memory=number > 0)
        residuals = partial(_residuals, misfit, space)
        variables = Variables.within(space.box, whole.point)
        solve = partial(
            gauss_newton,
            residuals,
            variables,
            options=settings.petsc,
            peers=run.layout.world,
            gain=gain,
            negligible=_NEGLIGIBLE,
            max_iterations=settings.max_iterations,
        )
        with run.progress.task(f"fitting, round {number + 1} of {len(_ROUGH_GAINS)}", announce=False):
            fit = run.remember_fit(f"round {number + 1}", solve)
        # Each round has weights of its own, so the history is shifted to meet the latest.
        earlier = [value + fit.objectives[0] - whole.objectives[-1] for value in whole.objectives]
        whole = joined(replace(whole, objectives=earlier), fit)
    if whole.status not in ("converged", "stalled"):
        return whole, None
    posterior = _posterior(misfit, space, run, whole.point)
    return replace(whole, point=posterior.point), posterior


def _posterior(misfit: PowerMisfit, space: Space, run: Run, best: Array) -> Posterior:
    """The weights take the voltage's noise for the powers', but it also biases the `best` fit. Further noise shows by
    how much: the mean of the shifts that it causes is taken off, and the errors include them all."""
    plain, shifts, stream = _residuals(misfit, space, best), [], run.stream.child("voltage noise")
    root = solve_triangular(cholesky(plain.jacobian.T @ plain.jacobian, lower=True), np.eye(len(best)), lower=True)
    for number, sign in product(range(_PAIRS), (-1, 1)):
        run.pause()
        generator = stream.generator(number)
        noisy = replace(misfit, drives=[drive.with_noise(generator, sign) for drive in misfit.drives])
        shifts.append(root @ (plain.gradient - _residuals(noisy, space, best).gradient) @ root)
    point = (best - np.mean(shifts, axis=0)).clip(space.box.low, space.box.high)
    deviations = np.vstack([root, np.divide(shifts, math.sqrt(len(shifts)))])
    return Posterior(space, run.layout, run.stream, *run.layout.world.bcast((point, deviations)))


def _residuals(misfit: PowerMisfit, space: Space, point: Array) -> Residuals:
    names, values = list(misfit.unknowns), space.values(point)
    residuals, jacobian = misfit.residuals(parameters_of(names, values))
    of_data = Residuals(residuals, space.pull_back(point, by_name(names, values, jacobian)))
    return of_data.joined(Residuals(point, np.eye(len(point))))
