"""Unknown statistics, such as the size of a forcing or of a noise, with the other unknowns integrated out.

The best fit of all together is no guide to them: a field absorbs part of the noise, which then looks small, and it
costs less the wider its prior is. So each set of statistics is weighed by its evidence, found by Laplace's method.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from mpi4py import MPI

from parinv.base.chain import Array
from parinv.base.parallel import summed

_ROUNDS = 12
_FIRST_STEP, _LONGEST_STEP = 0.5, 1.0
"""In the statistics' variables, whose priors have a standard deviation of 1."""
_NEAR = 0.5
"""Standard errors, from which one more Newton step ends the search."""


def most_evident(
    fitted: Callable[[Array], tuple[Array, float]], start: Array, axes: Array, comm: MPI.Comm
) -> tuple[Array, Array, bool]:
    """The best point at the most evident statistics, rows for its covariance over them, and whether they were found.

    `fitted` gives the best point that is where its argument is along the `axes`, and the negative log-evidence there.
    It is called last at the point that is returned.
    """
    (centre, cost), steps = fitted(start), _FIRST_STEP * axes
    for _ in range(_ROUNDS):
        (above, higher), (below, lower) = (
            map(np.array, zip(*(fitted(centre + side * step) for step in steps), strict=True)) for side in (1, -1)
        )
        steps, curvature = (above - below) / 2, np.diag(higher + lower - 2 * cost)
        for i, j in combinations(range(len(steps)), 2):
            curvature[i, j] = curvature[j, i] = fitted(centre + steps[i] + steps[j])[1] - higher[i] - higher[j] + cost
        # Far from the optimum the evidence may be flat, or curve the wrong way.
        strengths, rotation = np.linalg.eigh(curvature)
        root = (rotation / np.sqrt(np.abs(strengths).clip(_FIRST_STEP**2))).T
        newton, steps = root @ (lower - higher) / 2, root @ steps
        reach = np.abs(summed(comm, axes @ (newton @ steps))).max()
        centre, cost = fitted(centre + _LONGEST_STEP / max(reach, _LONGEST_STEP) * newton @ steps)
        if np.linalg.norm(newton) < _NEAR:
            return centre, steps, True
    return centre, steps, False
