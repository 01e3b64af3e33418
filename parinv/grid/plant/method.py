"""The fit of a play-in: Gauss–Newton steps, in turn with new weights from the misfit that they leave."""

import math
from dataclasses import replace
from functools import partial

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
_DRAWS = 12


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
    return whole, _posterior(misfit, space, run, whole.point)


def _posterior(misfit: PowerMisfit, space: Space, run: Run, point: Array) -> Posterior:
    """The weights take the voltage's noise for the powers', but it also biases a fit. So the errors include how far
    further noise would move the estimate."""
    plain, shifts = _residuals(misfit, space, point), []
    root = solve_triangular(cholesky(plain.jacobian.T @ plain.jacobian, lower=True), np.eye(len(point)), lower=True)
    for generator in map(run.stream.child("voltage noise").generator, range(_DRAWS)):
        run.pause()
        noisy = replace(misfit, drives=[drive.with_noise(generator) for drive in misfit.drives])
        shifts.append(root @ (_residuals(noisy, space, point).gradient - plain.gradient) @ root / math.sqrt(_DRAWS))
    return Posterior(space, run.layout, run.stream, point, run.layout.world.bcast(np.vstack([root, shifts])))


def _residuals(misfit: PowerMisfit, space: Space, point: Array) -> Residuals:
    names, values = list(misfit.unknowns), space.values(point)
    residuals, jacobian = misfit.residuals(parameters_of(names, values))
    of_data = Residuals(residuals, space.pull_back(point, by_name(names, values, jacobian)))
    return of_data.joined(Residuals(point, np.eye(len(point))))
