"""Records of wells in time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.notes import Note
from parinv.data.records.clock import Clock
from parinv.data.wells import Wells

Indices = NDArray[np.integer]


@dataclass(frozen=True)
class Loggers:
    """One entry for each reading, sorted by test, well and time."""

    wells: Wells
    """Each site once, with no surveys."""
    tests: list[str]
    """One with no name is ""."""
    test: Indices
    well: Indices
    times: Array
    values: Array
    is_drawdown: bool
    clock: Clock
    notes: Sequence[Note] = ()

    @property
    def has_readings(self) -> bool:
        """Otherwise these are the times at which to make some."""
        return not np.isnan(self.values).all()

    @classmethod
    def planned(cls, wells: Wells, times: Array, is_drawdown: bool, clock: Clock) -> "Loggers":
        """Every well at every time."""
        well, at = np.repeat(np.arange(len(wells.points)), len(times)), np.tile(np.sort(times), len(wells.points))
        return cls(wells, [""], np.zeros_like(well), well, at, np.full(len(at), np.nan), is_drawdown, clock)
