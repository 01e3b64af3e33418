"""Stationary Gaussian processes in time, sampled exactly."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import fft
from scipy.linalg import lapack

from parinv.base.cache import Cache
from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.randomness import Stream
from parinv.dynamics.timeline import halved

_REACH = 6.0
"""Lengths beyond which the squared-exponential kernel is below rounding."""
_REFINEMENT = 8
_CHORD = 1e-5
"""The relative change of a length over which a draw's slope is taken."""


@dataclass(frozen=True)
class Process:
    """Mean 0 and covariance k(lag / length) + offset, with k(h) = exp(−h²), or exp(−|h|) for Ornstein–Uhlenbeck.

    The equations give it its mean and its size, which may therefore depend on parameters.
    """

    length: float
    kernel: Literal["gaussian", "ornstein-uhlenbeck"] = "gaussian"
    offset: float = 0.0
    """The variance of a constant that is drawn once for each path."""
    parameter: str = ""
    """If the length is fitted, its name."""
    limits: tuple[float, float] | None = None
    """The least and the greatest length that it may take. They fix the frequencies, so that draws vary smoothly."""

    @property
    def _span(self) -> tuple[float, float]:
        return self.limits or (self.length, self.length)

    def series(self, name: str, normal: Array, times: Array, with_slopes: bool = True) -> dict[str, Array]:
        """The draws ξ. For a fitted length ℓ, a and b such that ξ = a + ℓ b nearby, so that ℓ gets its derivative."""
        if not self.parameter:
            return {name: self._coloured(normal, times)}
        if not self._span[0] <= self.length * (1 + _CHORD) or self.length * (1 - _CHORD) > self._span[1]:
            raise SolveError(f"{self.parameter} = {self.length:g} is too far from its start; give it wider bounds")
        if not with_slopes:
            return {name: self._coloured(normal, times), slope_of(name): np.zeros((len(normal), len(times)))}
        below, above = (
            replace(self, length=self.length * (1 + side * _CHORD))._coloured(normal, times) for side in (-1, 1)
        )
        slope = (above - below) / (2 * _CHORD * self.length)
        return {name: (above + below) / 2 - self.length * slope, slope_of(name): slope}

    def draw(self, stream: Stream, scenarios: range, times: Array) -> Array:
        """A row for each scenario."""
        return self._coloured(self.white(stream, scenarios, times), times)

    def white(self, stream: Stream, scenarios: range, times: Array) -> Array:
        """The normal numbers behind the draws, which are the same for every length within the limits."""
        if self.kernel == "ornstein-uhlenbeck":
            return stream.normal(scenarios, 1 + len(times))
        waves = self._frequencies(times) if self._is_smooth(times) else self._circulant(times)[1]
        return stream.normal(scenarios, 1 + 2 * len(waves))

    def _coloured(self, normal: Array, times: Array) -> Array:
        if self.kernel == "ornstein-uhlenbeck":
            paths = self._markov(normal[:, 1:], times)
        elif self._is_smooth(times):
            paths = normal[:, 1:] @ self._fourier_basis(times)
        else:
            size, amplitudes, nodes = self._circulant(times)
            paths = fft.irfft(amplitudes * normal[:, 1:].view(complex), size)[:, nodes]
        return paths + math.sqrt(self.offset) * normal[:, :1]

    def _is_smooth(self, times: Array) -> bool:
        return bool(self._span[0] > (times[-1] - times[0]) / 16)

    def _frequencies(self, times: Array) -> Array:
        period = times[-1] - times[0] + _REACH * self._span[1]
        return np.arange(0, 2 * _REACH / self._span[0], 2 * np.pi / period)

    def _markov(self, normal: Array, times: Array) -> Array:
        """x[n] = decay × x[n − 1] + innovation is a bidiagonal system."""
        lags = np.diff(times) / self.length
        innovations = normal * np.sqrt(np.concatenate([[1.0], -np.expm1(-2 * lags)]))
        bands = np.stack([np.ones(len(times)), np.append(-np.exp(-lags), 0.0)])
        return lapack.dtbtrs(bands, innovations.T, uplo="L", diag="U", overwrite_b=True)[0].T

    def _fourier_basis(self, times: Array) -> Array:
        """A process that is smooth over the record has few modes, which can be summed at any times."""
        frequencies = self._frequencies(times)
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
        size = 2 * fft.next_fast_len(math.ceil((elapsed[-1] + _REACH * self._span[1]) / step / 2) + 1, real=True)
        variances = self._spectrum(size, step) * size / 2
        variances[[0, -1]] *= 2  # these two frequencies have no imaginary part
        # Which frequencies are drawn must not depend on rounding, so the cut comes from the kernel itself.
        kept = math.ceil(10 / self._span[0] * size * step / (2 * np.pi)) + 1
        return size, np.sqrt(variances[:kept].clip(0)), nodes

    def _spectrum(self, size: int, step: float) -> Array:
        if not self.limits:
            lags = np.minimum(np.arange(size), size - np.arange(size)) * step
            return fft.rfft(np.exp(-((lags / self.length) ** 2))).real
        # The same by Poisson's summation, since rounding in the transform's tail would swamp the slope in the length.
        steps = max(self.length / step, 1 / _REACH)
        reach = math.ceil(2 / steps) + 1
        aliases = fft.rfftfreq(size) + np.arange(-reach, reach + 1)[:, None]
        return math.sqrt(math.pi) * steps * np.exp(-((math.pi * steps * aliases) ** 2)).sum(axis=0)


def slope_of(name: str) -> str:
    """The second series of a process whose length is fitted."""
    return f"{name}′"


@dataclass
class ForcingDraws:
    """The random series of each scenario. They are kept while they fit in `budget` bytes, and drawn again past it."""

    processes: Mapping[str, Process]
    stream: Stream
    times: Array
    budget: float | None = None
    as_if_halved: bool = False
    """Take every second value of those drawn for halved steps, so that beside them only the steps differ."""

    def __post_init__(self) -> None:
        self._kept, self._white = Cache[dict[str, Array]](self.budget), Cache[Array](self.budget)
        self._last: ForcingDraws | None = None

    def at(self, values: Mapping[str, float]) -> "ForcingDraws":
        """With the lengths that are fitted at these values. The last ones are often asked for again."""
        moved = {name: replace(p, length=values[p.parameter]) for name, p in self.processes.items() if p.parameter}
        if not moved:
            return self
        processes = {**self.processes, **moved}
        if not self._last or self._last.processes != processes:
            self._last = replace(self, processes=processes)
            self._last._white = self._white
        return self._last

    def unbounded(self, parameters: Collection[str]) -> "ForcingDraws":
        """With these lengths drawn as known ones are."""
        freed = {name: replace(p, limits=None) for name, p in self.processes.items() if p.parameter in parameters}
        return replace(self, processes={**self.processes, **freed})

    def __call__(self, scenarios: range, with_slopes: bool = True) -> dict[str, Array]:
        with_slopes &= any(process.parameter for process in self.processes.values())
        if kept := self._kept.get((scenarios, with_slopes)):
            return kept
        times, stride = (halved(self.times), 2) if self.as_if_halved else (self.times, 1)
        draws = {
            key: np.ascontiguousarray(rows[:, ::stride])
            for name, process in self.processes.items()
            for key, rows in process.series(name, self._normal(name, scenarios, times), times, with_slopes).items()
        }
        return self._kept.offer((scenarios, with_slopes), draws, sum(series.nbytes for series in draws.values()))

    def _normal(self, name: str, scenarios: range, times: Array) -> Array:
        if (normal := self._white.get((name, scenarios))) is None:
            normal = self.processes[name].white(self.stream.child(name), scenarios, times)
        return self._white.offer((name, scenarios), normal, normal.nbytes) if self.processes[name].limits else normal
