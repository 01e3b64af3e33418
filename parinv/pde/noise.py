"""The noise of the wells' readings, as it is stated or guessed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import chdtrc, chdtri, ndtri

from parinv.base.chain import Array, Moments
from parinv.base.errors import InputError
from parinv.data.wells import Wells
from parinv.inference.guesses import Guess, Guesses, stated
from parinv.inference.unknowns import Scalar, Values
from parinv.uncertainty.forecast import left_out

OTHERS = "others"
_SHARE, _FACTOR = 0.05, 10.0
"""A noise that is left out is guessed as this share of the readings' spread, to within this factor."""
_SURVEYS, _FALSE_ALARMS = 100, 0.01
_FEWEST = 5
"""Wells for each one that may be found noisier than the rest."""


def robust_spread(readings: Array) -> float:
    """Their standard deviation, as far as a few gross ones let it be told."""
    offsets = np.abs(readings - np.nanmedian(readings))
    return float(np.nanmedian(offsets) / ndtri(0.75) or np.nanmean(offsets))


def excess_variances(readings: Array, covariance: Array) -> Array:
    """For each well that scatters clearly more from survey to survey than its neighbours imply, by how much.

    One such well makes those around it look worse too, so they are taken one at a time.
    """
    readings, excess = readings[:_SURVEYS], np.zeros(len(covariance))
    freedom = np.isfinite(readings).sum(axis=0) - 1
    if (judged := freedom > 0).sum() < _FEWEST:
        return excess
    mean, typical = np.nansum(readings, axis=0) / (freedom + 1).clip(1), chdtri(freedom[judged], 0.5)
    for _ in range(judged.sum() // _FEWEST):
        means, deviations = left_out(readings, Moments(mean, covariance + np.diag(excess)), 0 * covariance)
        squares = np.nansum(((readings - means) / deviations) ** 2, axis=0)[judged]
        scale = max(np.median(squares / typical), 1.0)
        chances = chdtrc(freedom[judged], squares / scale)
        if chances.min() > _FALSE_ALARMS / judged.sum():
            break
        worst = np.lexsort([-squares, chances])[0]
        well = np.flatnonzero(judged)[worst]
        excess[well] += (squares[worst] / freedom[well] - scale) * np.nanmean(deviations[:, well] ** 2)
    return excess


class WellNoise:
    """One size, which may be a scalar, and a factor on it for each well that is named."""

    def __init__(self, given: Any, wells: Wells, guesses: Guesses) -> None:
        by_name = dict(given) if isinstance(given, Mapping) else {OTHERS: given}
        if strays := by_name.keys() - {OTHERS, *wells.names}:
            raise InputError(f"observations.noise.{min(strays)}: there is no such well; `{OTHERS}` stands for the rest")
        named = {name: each for name, each in by_name.items() if name != OTHERS}
        if wrong := [name for name, each in named.items() if not (isinstance(each, int | float) and each > 0)]:
            raise InputError(f"observations.noise.{wrong[0]}: one well's noise must be a plain number above 0")
        if OTHERS not in by_name and (unnamed := [name for name in wells.names if name not in named]):
            raise InputError(f"observations.noise: well {unnamed[0]} has none; give it one, or all `{OTHERS}`")
        common = by_name[OTHERS] if OTHERS in by_name else float(np.median([*named.values()]))
        if named and (isinstance(common, str) or not stated(common)):
            raise InputError(
                f"observations.noise.{OTHERS}: beside the noises of single wells it must be a number above 0"
            )
        self.made = stated(common)
        """What made readings get: a size, or the name of one."""
        if common == 0 and guesses.by_default and wells.surveys:
            spread = robust_spread(wells.readings) or float(np.nanmax(np.abs(wells.readings))) or 1.0
            common = Guess(float(f"{_SHARE * spread:.2g}"), factor=_FACTOR)
        self.name = common if isinstance(common, str) else guesses.name_of("observations.noise", common)
        self._size, self._factors = stated(common), {name: each / stated(common) for name, each in named.items()}

    def size(self, values: Values) -> float:
        return float(values[self.name][0]) if self.name else self._size

    def first(self, scalars: Mapping[str, Scalar]) -> float:
        """Where the fit starts."""
        return scalars[self._size].first if isinstance(self._size, str) and self._size in scalars else self._size

    def factors(self, wells: Wells) -> Array:
        return np.array([self._factors.get(name, 1.0) for name in wells.names]) * ~wells.is_flux

    def at(self, size: float, wells: Wells) -> Array:
        """A flux keeps its own, whatever the size."""
        return size * self.factors(wells) + wells.own_noises
