"""What a record may hold, in any amount, that is none of the model's business."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from parinv.base.chain import Array
from parinv.data.signals import Signal

_DECAYS = np.array([0.01, 0.04, 0.16, 0.64])
"""As shares of a record, the times over which an unknown start may fade. Any between is nearly a sum of these."""


@dataclass(frozen=True)
class Nuisances:
    has_level: bool
    year: float | None
    """In the model's unit, if seasons are left out."""
    has_start: bool
    rates: Sequence[Signal] = ()
    """Of pumping, if the records are of the pumped wells: their losses go with the rate and with its square."""

    def at(self, times: Array, span: tuple[float, float]) -> Array:
        """A column for each, in a record with these ends."""
        length = span[1] - span[0]
        columns = [np.ones((len(times), int(self.has_level)))]
        if self.year and length >= 1.9 * self.year:
            angles = 2 * np.pi * np.outer(times, [1, 2]) / self.year
            columns += [np.cos(angles), np.sin(angles)]
        if self.has_start and length:
            columns.append(np.exp(-np.outer((times - span[0]).clip(0), 1 / (_DECAYS * length))))
        rates = (each.at(np.nextafter(times, -np.inf)) / np.abs(each.values).max() for each in self.rates)
        return np.hstack([*columns, *(np.column_stack([each, each**2]) for each in rates)])
