"""Stretches of time that are each scored on the wells that have readings in them.

Filling a long gap would tie the fit to the model that filled it, so loggers that came and went get windows instead.
"""

from typing import Any, NamedTuple

import numpy as np

from parinv.base.chain import Mask
from parinv.pde.geometry import Indices

_COUNTS, _SHORTEST = (1, 2, 3, 4, 6, 8, 12, 16), 48
_PRESENT = 1 / 3
"""The share of a window that a well must have read."""
_PRICE = 0.02
"""Of a further window, as a share of the readings: each loses the slowest waves."""


class WellWindow(NamedTuple):
    times: slice
    wells: Indices

    def of(self, table: Any) -> Any:
        return table[self.times, self.wells]

    def among(self, matrices: Any) -> Any:
        return matrices[..., self.wells[:, None], self.wells]


def windows_of(is_gap: Mask) -> list[WellWindow]:
    """All are equally long. There are as many as leave the fewest values filled in or left out."""

    def shares(count: int) -> Any:
        return 1 - is_gap[: len(is_gap) // count * count].reshape(count, -1, is_gap.shape[1]).mean(axis=1)

    def loss(count: int) -> float:
        own = shares(count)
        return np.where(own >= min(_PRESENT, own.max()), 1 - own, own).sum() / own.sum() + _PRICE * count

    own = shares(min((each for each in _COUNTS if each == 1 or len(is_gap) // each >= _SHORTEST), key=loss))
    length, present = len(is_gap) // len(own), own >= min(_PRESENT, own.max())
    return [
        WellWindow(slice(n * length, (n + 1) * length), np.flatnonzero(e)) for n, e in enumerate(present) if e.any()
    ]
