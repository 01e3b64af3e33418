"""A Gaussian process at some wells, by its cross-spectra: draws, and what readings imply of the gaps between them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline

from parinv.base.chain import Array, Mask

_MOST_ITERATIONS, _TOLERANCE = 300, 1e-2
"""Of conjugate gradients, whose residuals are in conditional deviations."""


class WellProcess:
    """Series are (times, wells, columns), and are taken to repeat after their last time."""

    def __init__(self, spectra: Any, angles: Array, count: int) -> None:
        """`spectra` has a matrix for each angle."""
        self._given, own = (spectra, angles), (2 * np.pi * np.fft.rfftfreq(count)).clip(angles[0], angles[-1])
        self.spectra, self._count = make_interp_spline(np.log(angles), spectra, k=1)(np.log(own)), count

    def filtered(self, matrices: Any, series: Array) -> Array:
        return np.fft.irfft(matrices @ np.fft.rfft(series, axis=0), self._count, axis=0)

    def variances(self, matrices: Any) -> Array:
        """At each well, of a process with these spectra."""
        return np.einsum("nii->ni", matrices).real.mean(axis=0)

    def drawn(self, white: Array) -> Array:
        return self.filtered(np.linalg.cholesky(self.spectra), white)

    def filled(self, series: Array, is_gap: Mask, cleaned: Callable[[Array], Array]) -> Array:
        """With the conditional mean in each gap. The series may also hold any amount of what is `cleaned` away."""
        precision, gaps = np.linalg.inv(self.spectra), is_gap[..., None]
        scales, series = self.variances(precision)[:, None], bridged(series, is_gap)
        residual = -cleaned(self.filtered(precision, cleaned(series))) * gaps
        direction, size = residual / scales, np.sum(residual**2 / scales, axis=(0, 1))
        for _ in range(_MOST_ITERATIONS):
            if size.max() <= _TOLERANCE**2 * is_gap.sum():
                break
            pushed = cleaned(self.filtered(precision, cleaned(direction))) * gaps
            step = size / np.sum(direction * pushed, axis=(0, 1)).clip(1e-300)
            series, residual = series + step * direction, residual - step * pushed
            size, earlier = np.sum(residual**2 / scales, axis=(0, 1)), size
            direction = residual / scales + size / earlier.clip(1e-300) * direction
        return series

    def from_others(self, series: Array) -> Array:
        """What the other wells imply of each. All of them imply any further ones that the spectra have."""
        # Real records do not repeat, and the jump from their end to their start would ring: a slow ramp joins them.
        closed = np.concatenate([series, np.linspace(series[-1], series[0], len(series) // 4)])
        longer, count = WellProcess(*self._given, len(closed)), series.shape[1]
        longer.spectra[0] = self.spectra[0]
        precision = np.linalg.inv(longer.spectra[:, :count, :count])
        own = np.eye(count) - precision / np.einsum("nii->ni", precision).real[..., None]
        weights = np.concatenate([own, longer.spectra[:, count:, :count] @ precision], axis=1)
        return longer.filtered(weights, closed)[: len(series)]


def bridged(series: Array, is_gap: Mask) -> Array:
    """With straight lines across the gaps."""
    series, times = series.copy(), np.arange(len(series))
    for well, column in np.ndindex(series.shape[1:]):
        gaps, own = is_gap[:, well], series[:, well, column]
        own[gaps] = 0.0 if gaps.all() else np.interp(times[gaps], times[~gaps], own[~gaps])
    return series
