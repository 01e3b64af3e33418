"""The weight that puts a score on the scale of a log-likelihood, so that it can be added to a prior.

For a log-likelihood, the curvature H equals the variance V of the gradient over data sets. Another score is scaled so
that this holds in the directions where its gradient varies most: weight = tr(H V) / tr(V²).
"""

from collections.abc import Callable

import numpy as np
from mpi4py import MPI

from parinv.base.chain import Array, Function
from parinv.base.errors import SolveError
from parinv.base.parallel import summed

_STEP = 1e-3


def matching_weight(objective_for: Callable[[Array], Function], made: Array, point: Array, comm: MPI.Comm) -> float:
    """`made` holds batches simulated at `point`. `objective_for` scores batches by their mean."""
    gradients = np.array([objective_for(batch[None])(point)[1] for batch in made])
    gradients = gradients - gradients[0]  # the mean of equal rows is not exact, and its rounding is no variance
    gradients -= gradients.mean(axis=0)
    variances, mixing = np.linalg.eigh(summed(comm, gradients @ gradients.T) / (len(made) - 1))
    leading = variances > 0.05 * variances[-1]
    variances = variances[leading]
    directions = mixing[:, leading].T @ gradients / np.sqrt(variances * (len(made) - 1))[:, None]
    expected = objective_for(made)
    slope = expected(point)[1]
    changes = [direction @ (expected(point + _STEP * direction)[1] - slope) for direction in directions]
    curvatures = np.abs(summed(comm, np.array(changes, dtype=float)) / _STEP)
    if not (len(variances) and curvatures.any()):
        raise SolveError("the score does not vary from one data set to the next, so give score.weight")
    return float(curvatures @ variances / (variances @ variances))
