"""Stresses that vary in time."""

from dataclasses import dataclass

import numpy as np

from parinv.base.chain import Array


@dataclass(frozen=True)
class Signal:
    times: Array
    """Increasing. Each value holds from its time until the next, and the last for ever."""
    values: Array
    before: float
    """The value before the first time."""

    def at(self, times: Array) -> Array:
        return np.append(self.before, self.values)[np.searchsorted(self.times, times, side="right")]

    @classmethod
    def constant(cls, value: float) -> "Signal":
        return cls(np.empty(0), np.empty(0), value)
