"""Any function of time or frequency that a linear flow needs, as a weighted sum of solves with K + sM.

A mode of the flow decays at its rate λ, and the solve at a shift s divides it by λ + s. So weights that make those
fractions add up to the mode's response, whatever λ, give the response of the whole flow. They are found once, by least
squares, and depend on no unknown.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from parinv.base.chain import Array
from parinv.data.signals import Signal

_SECTOR = math.radians(65)
"""How far from the real axis the rates of an operator that is not symmetric are allowed for."""
_LAGS_PER_DECADE = 150


class Shifts:
    """For lags from `shortest` to `longest`.

    The solves of a *chain* are Crank–Nicolson steps, of length 2/s, each from the one before. A diffusion's rates are
    real, and its shifts are chains of one. Complex rates need so many that only a chain keeps the weights small.
    """

    def __init__(self, shortest: float, longest: float, is_diffusion: bool, is_rough: bool = False) -> None:
        """Responses are good to about 1e-4, or 2e-3 if they may be rough."""
        self.shortest, self.longest, self._is_diffusion = shortest, max(longest, 2 * shortest), is_diffusion
        per_decade, reach = (12, 30) if not is_diffusion else (4, 10) if is_rough else (5, 20)
        self.values = _spaced(2 / self.longest, reach / shortest, per_decade)
        count = len(self.values)
        self.chains = [range(each, each + 1) for each in range(count)] if is_diffusion else [range(count)]

    def __len__(self) -> int:
        return len(self.values)

    def of_frequencies(self, angles: Array, interval: float) -> Any:
        """Weights for a load that is constant over each interval, and turns by so many radians from one to the next."""

        def response(angle: float) -> Callable[[Any], Any]:
            return lambda rates: _risen(rates, interval) / -np.expm1(-rates * interval - 1j * angle)

        return np.array([self._fitted(response(each), max(each / interval, 1 / self.longest)) for each in angles])

    def of_steps(self, lags: Array) -> Array:
        """Weights for a load that was switched on so long ago."""
        return self._steps(np.log(lags.clip(self.shortest, self.longest))) * (lags / self.shortest).clip(0, 1)[:, None]

    def of_signal(self, signal: Signal, times: Array) -> Array:
        """Weights for a load that follows the signal's departure from its value before.

        Between close lags the response to a step is linear, so any number of changes cost the same.
        """
        departures = signal.values - signal.before
        jumps, lags = np.diff(departures, prepend=0.0), _spaced(self.shortest, self.longest, _LAGS_PER_DECADE)
        total = np.zeros((len(times), len(self)))
        if np.count_nonzero(jumps) <= len(lags) / 4:
            for time, jump in zip(signal.times[jumps != 0], jumps[jumps != 0], strict=True):
                total += jump * self.of_steps(times - time)
            return total
        knots, lags = np.append(signal.times, max(times.max(), signal.times[-1]) + 1), np.append(0.0, lags)
        integral = np.append(0.0, np.cumsum(departures * np.diff(knots)))
        slopes = np.diff(self.of_steps(lags), axis=0) / np.diff(lags)[:, None]
        for first in range(0, len(times), 4096):
            earlier = np.interp(times[first : first + 4096, None] - lags, knots, integral)
            total[first : first + 4096] = -np.diff(earlier, axis=1) @ slopes
        return total

    @cached_property
    def _steps(self) -> CubicSpline:
        def response(lag: float) -> Callable[[Any], Any]:
            return lambda rates: _risen(rates, lag)

        lags = _spaced(self.shortest, self.longest, 24)
        return CubicSpline(np.log(lags), [self._fitted(response(lag), 1 / lag).real for lag in lags])

    @cached_property
    def _samples(self) -> tuple[Any, Any]:
        """Rates, and what each solve does to them."""
        rates: Any = _spaced(1e-3 / self.longest, 1e4 / self.shortest, 10 if self._is_diffusion else 25)
        if self._is_diffusion:
            return rates, 1 / (rates[:, None] + self.values)
        rates = np.outer(np.exp([1j * _SECTOR, -1j * _SECTOR]), rates).ravel()
        gains = (rates[:, None] - self.values) / (rates[:, None] + self.values)
        return rates, np.cumprod(np.insert(gains[:, :-1], 0, 1.0, axis=1), axis=1) / (rates[:, None] + self.values)

    def _fitted(self, response: Callable[[Any], Any], rate: float) -> Any:
        """Errors count against the response's size, which stops growing below this rate."""
        rates, solves = self._samples
        weights = np.abs(rates) + rate
        design = weights[:, None] * solves
        scales = np.linalg.norm(design, axis=0)
        factor, triangle = np.linalg.qr(design / scales)
        return np.linalg.solve(triangle, factor.conj().T @ (weights * response(rates))) / scales


def _risen(rates: Any, lag: float) -> Any:
    return -np.expm1(-rates * lag) / rates


def _spaced(first: float, last: float, per_decade: float) -> Array:
    return np.geomspace(first, last, math.ceil(per_decade * math.log10(last / first)) + 1)
