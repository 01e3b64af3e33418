"""The centre of a prior whose mean the user has left out, from the readings."""

from typing import TYPE_CHECKING

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.inference.ensembles import ensemble_moments
from parinv.inference.total import parameters_of
from parinv.pde.noise import robust_spread

if TYPE_CHECKING:
    from parinv.pde.simulator import FieldSimulator

_GROSS = 5.0
"""In spreads of the readings about their median. A mistyped one must not set the level."""
_ROUNDS, _WETTER = 8, 3.0


def level_of_readings(simulator: "FieldSimulator", readings: Array) -> float | None:
    """The uniform ln k that fits them best beside a noise of any size, if the heads depend on it at all."""
    level, readings = 0.0, np.where(simulator.wells.is_flux, np.nan, readings)
    for number in range(_ROUNDS):
        try:
            step = _step(simulator, readings, level)
        except SolveError:
            step = _WETTER
        if step is None and number == 0:
            return None
        level += step or 0.0
        if abs(step or 0.0) < 0.2:
            break
    return level


def _step(simulator: "FieldSimulator", readings: Array, start: float) -> float | None:
    """Near a level, heads are about a + (b + the forcing's effect)/k, so two solves give them for every k.

    In a confined aquifer with no rivers that is exact.
    """
    model, layout, median = simulator.model, simulator.run.layout, np.nanmedian(readings)
    (one, covariance), (half, _) = (
        ensemble_moments(
            model, parameters_of(simulator.parameters, simulator.start(level)), simulator.scenarios, layout
        )
        for level in (start, start + np.log(2))
    )
    readings = np.where(np.abs(readings - median) > _GROSS * robust_spread(readings), np.nan, readings)
    spread, survey = robust_spread(readings), readings[np.isfinite(readings).sum(axis=1).argmax()]
    seen = np.isfinite(survey)
    variances, axes = np.linalg.eigh(covariance[np.ix_(seen, seen)])
    effect, misfit = 2 * (one - half)[seen] @ axes, (survey - 2 * half + one)[seen] @ axes
    size = np.sqrt(np.mean(effect**2 + variances))
    if not (spread and size > 1e-9 * np.abs(one).max()):
        return None
    # At the lowest level the effect would be far greater than the readings' spread.
    levels = np.round(np.log(size / spread), 1) + np.arange(-5, 5, 0.05)
    factors, noises = np.exp(-levels)[:, None], spread * np.exp(np.arange(-6, 1.5, 0.25))
    totals = (factors**2 * variances.clip(0) + noise**2 for noise in noises)
    costs = np.min([np.sum((misfit - factors * effect) ** 2 / each + np.log(each), axis=1) for each in totals], axis=0)
    return layout.world.bcast(float(levels[costs.argmin()]))
