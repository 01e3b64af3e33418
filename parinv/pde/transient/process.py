"""A Gaussian process at some wells, by its cross-spectra: draws, and what readings imply of the gaps between them."""

from itertools import pairwise
from typing import Any

import numpy as np

from parinv.base.chain import Array, Mask

_MOST_ITERATIONS, _TOLERANCE = 300, 1e-2
"""Of conjugate gradients, whose residuals are in conditional deviations."""


class WellProcess:
    """Series are (times, wells, columns), and are taken to repeat after their last time."""

    def __init__(self, spectra: Any, angles: Array, count: int) -> None:
        """`spectra` has a matrix for each angle, which serves the frequencies nearest to it."""
        nearest = np.searchsorted(np.sqrt(angles[1:] * angles[:-1]), 2 * np.pi * np.fft.rfftfreq(count))
        used, firsts, sizes = np.unique(nearest, return_index=True, return_counts=True)
        self.spectra, self._count, self._shares = spectra[used], count, sizes / sizes.sum()
        self._slices = [slice(*pair) for pair in pairwise([*firsts, len(nearest)])]

    def filtered(self, matrices: Any, series: Array) -> Array:
        waves = np.fft.rfft(series, axis=0)
        parts = [np.tensordot(waves[own], each, (1, 1)) for own, each in zip(self._slices, matrices, strict=True)]
        return np.fft.irfft(np.concatenate(parts).transpose(0, 2, 1), self._count, axis=0)

    def variances(self, matrices: Any) -> Array:
        """At each well, of a process with these spectra."""
        return self._shares @ np.einsum("nii->ni", matrices).real

    def drawn(self, white: Array) -> Array:
        return self.filtered(np.linalg.cholesky(self.spectra), white)

    def filled(self, series: Array, is_gap: Mask) -> Array:
        """With the conditional mean in each gap."""
        precision, gaps = np.linalg.inv(self.spectra), is_gap[..., None]
        scales, series = self.variances(precision)[:, None], bridged(series, is_gap)
        residual = -self.filtered(precision, series) * gaps
        direction, size = residual / scales, np.sum(residual**2 / scales, axis=(0, 1))
        for _ in range(_MOST_ITERATIONS):
            if size.max() <= _TOLERANCE**2 * is_gap.sum():
                break
            pushed = self.filtered(precision, direction) * gaps
            step = size / np.sum(direction * pushed, axis=(0, 1)).clip(1e-300)
            series, residual = series + step * direction, residual - step * pushed
            size, earlier = np.sum(residual**2 / scales, axis=(0, 1)), size
            direction = residual / scales + size / earlier.clip(1e-300) * direction
        return series

    def from_others(self, series: Array) -> tuple[Array, Array]:
        """What the other wells imply of each, and the variance of what they leave.

        Any wells that the spectra have after those of the series are implied by all of these.
        """
        count = series.shape[1]
        precision, across = np.linalg.inv(self.spectra[:, :count, :count]), self.spectra[:, count:, :count]
        own, gains = 1 / np.einsum("nii->ni", precision).real, across @ precision
        left = self.spectra[:, count:, count:] - gains @ across.conj().transpose(0, 2, 1)
        gains = np.concatenate([np.eye(count) - own[..., None] * precision, gains], axis=1)
        return self.filtered(gains, series), np.append(self._shares @ own, self.variances(left))


def bridged(series: Array, is_gap: Mask) -> Array:
    """With straight lines across the gaps."""
    series, times = series.copy(), np.arange(len(series))
    for well, column in np.ndindex(series.shape[1:]):
        gaps, own = is_gap[:, well], series[:, well, column]
        own[gaps] = 0.0 if gaps.all() else np.interp(times[gaps], times[~gaps], own[~gaps])
    return series
