"""A path that starts from a noisy first row, whose true values are fitted with the rest.

They are fitted anew for every set of parameters (variable projection). The misfit is then stationary in them, so its
gradient in the parameters needs no further term, and its curvature allows for what they absorb.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.dynamics import Ensemble
from parinv.dynamics.integrator import Paths
from parinv.series.batches import Batches, Condition
from parinv.series.setup import Setup

_REACH = 5.0
"""In standard deviations of the reading. Far from the right parameters, a free start would only hide the misfit."""


class Spread(NamedTuple):
    """Of a fitted start, for given parameters."""

    changes: Array
    """In the path, by independent errors of one standard deviation."""
    log_narrowing: float
    """The logarithm of the volume that the start may take, over that which the readings leave it."""


@dataclass(frozen=True, kw_only=True)
class WithFittedStart(Ensemble):
    rows: Sequence[int]
    """Of the states that are fitted."""
    deviations: Array
    """Of their readings."""
    observed: Array
    noise_at: Callable[[Array], Array]

    def initial(self, parameters: Array) -> tuple[Array, Array]:
        point, slopes = super().initial(parameters)
        present, noise = ~np.isnan(self.observed), self.noise_at(parameters)
        changes = self.deviations[:, None] * np.eye(len(point))[self.rows]
        directions = changes[:, : len(slopes) + len(parameters)]
        if (noise <= 0).any():
            raise SolveError("a sensor noise is not positive")

        @lru_cache(maxsize=1)
        def linearised(*shifts: float) -> tuple[Array, Array]:
            start = (point + np.array(shifts) @ changes)[None, : len(slopes)]
            path, tangents, _ = self.integrator.run(Paths(self.timeline, start, parameters, self.known), directions)
            jacobian = np.broadcast_to(np.moveaxis(tangents / noise, 1, -1), (*present.shape, len(shifts)))
            return ((path - self.observed) / noise)[present], jacobian[present]

        def residuals(shifts: Array) -> Array:
            try:
                return linearised(*shifts)[0]
            except SolveError:
                return np.full(present.sum(), np.inf)  # the search backs off

        as_read = np.zeros(len(self.rows))
        if not np.abs(linearised(*as_read)[0]).max() < 1e100:  # its square would overflow
            return point, slopes
        tight = {"ftol": None, "xtol": 1e-9, "gtol": 1e-9, "max_nfev": 30}
        found = least_squares(residuals, as_read, lambda at: linearised(*at)[1], (-_REACH, _REACH), "dogbox", **tight)
        return point + found.x @ changes, slopes

    def spread(self, parameters: Array) -> Spread:
        point, slopes = self.initial(parameters)
        directions = self.deviations[:, None] * np.eye(len(slopes) + len(parameters))[self.rows]
        paths = Paths(self.timeline, point[None, : len(slopes)], parameters, self.known)
        tangents = self.integrator.run(paths, directions)[1][0]
        weights = np.isfinite(self.observed).sum(axis=0) / self.noise_at(parameters) ** 2
        values, axes = np.linalg.eigh(np.einsum("ito,jto,to->ij", tangents, tangents, weights))
        uninformed = 2 * math.pi / (2 * _REACH) ** 2
        values = values.clip(0) + uninformed
        changes = np.tensordot(axes.T / np.sqrt(values)[:, None], tangents, axes=1)
        return Spread(changes, float(np.log(values / uninformed).sum() / 2))


def with_fitted_start(ensemble: Ensemble, setup: Setup, batches: Batches, experiment: Condition) -> Ensemble:
    """Where the score is least squares on samples that include the first row, and their noise is stated."""
    rule, names = setup.term.score, [name for name in experiment.initial if name in setup.quantities]
    is_least_squares = rule.is_log_density and rule.noise and not setup.term.features
    has_first_row = batches.timeline.sampled[0] == 0 and np.isfinite(batches.observed[experiment.batches]).any()
    has_room = 8 * len(names) * len(experiment.batches) * batches.observed[0].size <= ensemble.memory
    if not (names and is_least_squares and setup.noise.all() and has_first_row and has_room):
        return ensemble
    return WithFittedStart(
        **vars(ensemble),
        rows=[setup.model.system.states.index(name) for name in names],
        deviations=setup.noise[[setup.quantities.index(name) for name in names]],
        observed=batches.observed[experiment.batches],
        noise_at=setup.noise_at,
    )
