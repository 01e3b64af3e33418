"""Ambient records as stationary series: differences of block means, each of one quantity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.signal import welch

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.records import Records
from parinv.dynamics.lags import Filters
from parinv.scores.features import Composed
from parinv.scores.innovations import Innovations
from parinv.scores.series import Features
from parinv.series.objective import NOTHING_TO_SCORE
from parinv.series.scoring import Scored
from parinv.series.setup import Setup

BLOCK = 0.1
"""In seconds."""
_SHORTEST_WINDOW, _LONGEST_WINDOW, _MOST_OUTPUTS = 3, 40, 1000
"""In blocks, and in values."""
_SEGMENT = 400
"""Blocks, for the spectra that are drawn."""


@dataclass(frozen=True)
class AmbientRecords:
    """The series that have the most values come first, and blank ones are left out."""

    records: Records
    features: Features
    values: Array
    """Batch, time, series."""
    filters: Filters
    length: int
    """Of a window, in blocks."""

    @classmethod
    def of(cls, setup: Setup, records: Records, stated: Features) -> Self:
        if not records.interval:
            raise InputError(f"ambient records need evenly spaced times, and those of {records.source} are not")
        block = records.interval * (period := max(round((stated.block or BLOCK) / records.interval), 1))
        values, stride = _series(setup, records, Features(series=stated.series, block=block))
        counts = np.isfinite(values).sum(axis=(0, 1))
        order = [each for each in np.argsort(-counts, kind="stable") if counts[each] > _LONGEST_WINDOW]
        if not order:
            raise InputError(NOTHING_TO_SCORE)
        series = dict(list(stated.series.items())[each] for each in order)
        usual = max(min(_MOST_OUTPUTS // len(order), _LONGEST_WINDOW, values.shape[1] // 4), _SHORTEST_WINDOW)
        length = max(round(stated.pool / block), 2) if stated.pool else usual
        if length > values.shape[1]:
            raise InputError(f"features.pool = {length * block:g}: the series last only {values.shape[1] * block:g}")
        filters = Filters(records.interval / stride, stride, period, np.array([e.differences for e in series.values()]))
        return cls(
            records, Features(series=series, block=block, pool=length * block), values[..., order], filters, length
        )

    @property
    def names(self) -> Sequence[str]:
        return list(self.features.series)

    @property
    def quantities(self) -> Sequence[str]:
        return [entry.quantities[0] for entry in self.features.series.values()]

    def like(self, setup: Setup, records: Records) -> Self:
        """The same series, of other records."""
        if not np.isclose(records.interval or 0, interval := self.filters.step * self.filters.stride, rtol=1e-3):
            raise InputError(f"{records.source}: the samples must be {interval:g} s apart, as the fitted ones are")
        values, _ = _series(setup, records, Features(series=self.features.series, block=self.features.block))
        return replace(self, records=records, values=values)

    def innovations(self) -> Innovations:
        if self.values.shape[1] < self.length or not (score := Innovations(self.values, self.length)).rows:
            raise InputError(NOTHING_TO_SCORE)
        return score

    def blurred(self, share: float) -> tuple[Innovations, Array]:
        """With a share of each series added to itself at another time; and the covariances of that, at each lag."""
        values, (_, times, series) = np.nan_to_num(self.values), self.values.shape
        shifted = (np.roll(values[..., each], times * (each + 1) // (series + 1), axis=1) for each in range(series))
        noise = share * np.stack(list(shifted), axis=2)
        lags = np.array([np.sum(noise[:, lag:] * noise[:, : times - lag], axis=(0, 1)) for lag in range(self.length)])
        return replace(self, values=self.values + noise).innovations(), lags / noise[..., 0].size

    def densities(self) -> tuple[Array, Array]:
        """Frequencies, and each series' spectral density by Welch's method."""
        segment = min(_SEGMENT, self.values.shape[1] // 2)
        hertz, found = welch(np.nan_to_num(self.values), 1 / self.filters.block, nperseg=segment, detrend=False, axis=1)
        return hertz[2:-1], found.mean(axis=0)[2:-1] / np.isfinite(self.values).mean(axis=(0, 1))


def _series(setup: Setup, records: Records, features: Features) -> tuple[Array, int]:
    """And the time steps between samples."""
    batches = setup.batches(records, whole=True)
    values = Composed(Scored.of(features, batches).series)(batches.observed)[0]
    return values, int(batches.timeline.sampled[1] - batches.timeline.sampled[0])
