"""When a model's outputs are wanted."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye_array

from parinv.base.chain import Array
from parinv.pde.geometry import Indices
from parinv.pde.transient.drives import Drives

_WIDEST = 1e6
"""The most that the longest lag may be of the shortest."""
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Timetable:
    """*Instants*, sorted by test and time, and *rows* that average them. Outputs have a column for each well."""

    tests: Indices
    times: Array
    rows: csr_array
    is_drawdown: bool = False
    """Whether outputs are falls from the steady state."""

    @classmethod
    def of(cls, tests: Indices, times: Array, is_drawdown: bool = False) -> tuple["Timetable", Indices]:
        """With a row for each instant; and the instant of each of these readings, which may be in any order."""
        order, instants = np.lexsort([times, tests]), np.empty(len(times), int)
        is_new = np.append(True, (np.diff(times[order]) != 0) | (np.diff(tests[order]) != 0))
        instants[order] = np.cumsum(is_new) - 1
        rows = eye_array(int(is_new.sum()), format="csr")
        return cls(tests[order][is_new], times[order][is_new], rows, is_drawdown), instants

    def of_test(self, test: int) -> slice:
        return slice(*np.searchsorted(self.tests, [test, test + 1]))

    def lags(self, drives: Drives) -> tuple[float, float]:
        """The shortest and the longest time from a change of the drives to an instant that matter."""
        shortest, longest = np.inf, 0.0
        for test in np.unique(self.tests).tolist():
            times, changes = self.times[self.of_test(test)], drives.changes(test)
            if len(changes) and (span := times[-1] - changes[0]) > 0:
                latest = np.searchsorted(changes, times - _ROUNDING * span) - 1
                shortest, longest = min(shortest, (times - changes[latest])[latest >= 0].min()), max(longest, span)
        return (max(shortest, longest / _WIDEST), longest) if longest else (np.inf, 0.0)
