"""Stationary Gaussian processes in time, sampled exactly."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import fft
from scipy.linalg import lapack

from parinv.base.chain import Array
from parinv.base.randomness import Stream

_REACH = 6.0
"""Lengths beyond which the squared-exponential kernel is below rounding."""
_REFINEMENT = 8


@dataclass(frozen=True)
class Process:
    """Mean 0 and covariance k(lag / length) + offset, with k(h) = exp(−h²), or exp(−|h|) for Ornstein–Uhlenbeck.

    The equations give it its mean and its size, which may therefore depend on parameters.
    """

    length: float
    kernel: Literal["gaussian", "ornstein-uhlenbeck"] = "gaussian"
    offset: float = 0.0
    """The variance of a constant that is drawn once for each path."""

    def draw(self, stream: Stream, scenarios: range, times: Array) -> Array:
        """A row for each scenario."""
        if self.kernel == "ornstein-uhlenbeck":
            normal = stream.normal(scenarios, 1 + len(times))
            paths = self._markov(normal[:, 1:], times)
        elif self.length > (times[-1] - times[0]) / 16:
            basis = self._fourier_basis(times)
            normal = stream.normal(scenarios, 1 + len(basis))
            paths = normal[:, 1:] @ basis
        else:
            size, amplitudes, nodes = self._circulant(times)
            normal = stream.normal(scenarios, 1 + 2 * len(amplitudes))
            paths = fft.irfft(amplitudes * (normal[:, 1::2] + 1j * normal[:, 2::2]), size)[:, nodes]
        return paths + math.sqrt(self.offset) * normal[:, :1]

    def _markov(self, normal: Array, times: Array) -> Array:
        """x[n] = decay × x[n − 1] + innovation is a bidiagonal system."""
        lags = np.diff(times) / self.length
        innovations = normal * np.sqrt(np.concatenate([[1.0], -np.expm1(-2 * lags)]))
        bands = np.stack([np.ones(len(times)), np.append(-np.exp(-lags), 0.0)])
        return lapack.dtbtrs(bands, innovations.T, uplo="L", diag="U", overwrite_b=True)[0].T

    def _fourier_basis(self, times: Array) -> Array:
        """A process that is smooth over the record has few modes, which can be summed at any times."""
        period = times[-1] - times[0] + _REACH * self.length
        frequencies = np.arange(0, 2 * _REACH / self.length, 2 * np.pi / period)
        variances = np.exp(-((frequencies * self.length / 2) ** 2)) * np.where(frequencies > 0, 2, 1)
        waves = np.sqrt(variances / variances.sum())[:, None] * np.exp(1j * np.outer(frequencies, times))
        return np.vstack([waves.real, waves.imag])

    def _circulant(self, times: Array) -> tuple[int, Array, slice | Array]:
        """The length of a periodic grid, the amplitude of each frequency that matters, and the nodes of the times."""
        elapsed = times - times[0]
        step, nodes = elapsed[-1] / (len(times) - 1), slice(len(times))
        if not np.allclose(np.diff(times), step, rtol=1e-5, atol=0):
            step /= _REFINEMENT  # uneven times take the nearest node of a finer grid
            nodes = np.rint(elapsed / step).astype(int)
        size = 2 * fft.next_fast_len(math.ceil((elapsed[-1] + _REACH * self.length) / step / 2) + 1, real=True)
        lags = np.minimum(np.arange(size), size - np.arange(size)) * step
        spectrum = fft.rfft(np.exp(-((lags / self.length) ** 2))).real
        variances = spectrum * size / 2
        variances[[0, -1]] *= 2  # these two frequencies have no imaginary part
        # Which frequencies are drawn must not depend on rounding, so the cut comes from the kernel itself.
        kept = math.ceil(10 / self.length * size * step / (2 * np.pi)) + 1
        return size, np.sqrt(variances[:kept].clip(0)), nodes
