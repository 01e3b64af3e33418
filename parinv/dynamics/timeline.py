"""The steps of a simulation, and those at which it is sampled."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from parinv.base.chain import Array
from parinv.base.errors import InputError

MAX_STEPS = 10_000_000


@dataclass(frozen=True)
class Timeline:
    times: Array
    """The start, and the end of every step."""
    sampled: NDArray[np.int64]
    """Ascending positions in `times`."""

    @classmethod
    def regular(cls, dt: float, steps: int) -> Self:
        """Equal steps, sampled at the start and after each."""
        return cls(dt * np.arange(steps + 1, dtype=float), np.arange(steps + 1))

    @classmethod
    def through(cls, samples: ArrayLike, dt: float, stops: ArrayLike = ()) -> Self:
        """Steps of at most `dt` from time 0, which land on every sample and on the `stops` before the last sample."""
        samples, stops = np.asarray(samples, dtype=float), np.asarray(stops, dtype=float)
        if samples[-1] > dt * MAX_STEPS:
            raise InputError(f"model.dt = {dt:g}: reaching t = {samples[-1]:g} takes more than {MAX_STEPS:,} steps")
        knots = np.unique(np.concatenate([[0.0], samples, stops[(stops > 0) & (stops < samples[-1])]]))
        knots = knots[np.diff(knots, prepend=-dt) > 1e-6 * shortest_gap(samples, dt)]
        gaps = np.diff(knots)
        # Evenly spaced samples shorten all steps alike, those before the first sample too.
        usual = float(np.median(gaps)) if len(gaps) else dt
        step = usual / np.ceil(usual / dt * (1 - 1e-4))
        counts = np.ceil(gaps / (step if step > dt / 100 else dt) * (1 - 1e-6)).astype(np.int64)
        ends = np.concatenate([[0], np.cumsum(counts)])
        times = np.interp(np.arange(ends[-1] + 1), ends, knots)
        return cls(times, ends[np.searchsorted(knots, samples, side="right") - 1])

    def halved(self, count: int = 1) -> Self:
        """With every step cut in two, so many times over."""
        return type(self)(halved(self.times, count), self.sampled * 2**count)

    @property
    def longest_step(self) -> float:
        return float(np.diff(self.times).max(initial=0.0))

    @property
    def steps(self) -> int:
        return len(self.times) - 1

    @property
    def samples(self) -> Array:
        return self.times[self.sampled]


def halved(times: Array, count: int = 1) -> Array:
    parts = 2**count
    return np.interp(np.arange((len(times) - 1) * parts + 1) / parts, np.arange(len(times)), times)


def shortest_gap(times: Array, dt: float) -> float:
    """At most `dt`. Times that differ by a small share of it are the same."""
    return float(np.diff(np.unique(times)).min(initial=dt))
