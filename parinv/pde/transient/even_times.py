"""Even times for uneven records."""

import math
from dataclasses import dataclass

import numpy as np

from parinv.base.chain import Array
from parinv.data.loggers import Loggers

MAX_TIMES, MAX_PAIRS = 50_000, 40_000_000
"""The second is of times × wells², which is the size of the cross-spectra that fill the gaps."""


@dataclass(frozen=True)
class EvenTimes:
    start: float
    interval: float
    count: int

    @classmethod
    def of(cls, loggers: Loggers) -> "EvenTimes":
        """At the typical well's typical interval, or a multiple of it, and in step with most readings."""
        times, gaps = loggers.times, np.diff(loggers.times)
        wells = np.where((np.diff(loggers.well) == 0) & (gaps > 0), loggers.well[1:], -1)
        typical = sorted(np.median(gaps[wells == each]) for each in np.unique(wells[wells >= 0]))
        interval = float(typical[len(typical) // 2]) if typical else 1.0
        interval *= math.ceil((np.ptp(times) / interval + 1) / min(MAX_TIMES, MAX_PAIRS / len(typical or [0]) ** 2))
        phase = np.angle(np.exp(2j * np.pi * (times - times.min()) / interval).sum()) / (2 * np.pi)
        start = float(times.min() + round(phase, 6) * interval)
        return cls(start, interval, round((times.max() - start) / interval) + 1)

    @property
    def times(self) -> Array:
        return self.start + self.interval * np.arange(self.count)

    def nearest(self, loggers: Loggers) -> Array:
        """(times, wells), with the reading nearest to each time, or NaN if none is within half an interval."""
        places = (loggers.times - self.start) / self.interval
        rows = np.rint(places).astype(int).clip(0, self.count - 1)
        order = np.argsort(-np.abs(places - rows), kind="stable")
        table = np.full((self.count, len(loggers.wells.points)), np.nan)
        table[rows[order], loggers.well[order]] = loggers.values[order]
        return table

    def at_readings(self, table: Array, loggers: Loggers) -> Array:
        """The reverse of that, by interpolation."""
        places = ((loggers.times - self.start) / self.interval).clip(0, self.count - 1)
        below = places.astype(int)
        before, after = table[below, loggers.well], table[(below + 1).clip(max=self.count - 1), loggers.well]
        return before + (places - below) * (after - before)
