"""Readings that no aquifer would give, found without a model.

A spike leaves the record and comes back to it at once. Pumping and recovery do not come back, and a peak after rain
comes back by degrees. A record's first and last readings are never spikes, since pumping may have begun there.
"""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from parinv.base.chain import Array, Mask
from parinv.data.loggers.loggers import Loggers

_LONGEST = 3
"""Readings in one spike."""
_ABSURD = 10.0
"""A spike is so many times the steps around it, and the large steps of its record."""


def spikes(loggers: Loggers) -> Mask:
    """Which readings are, as when a logger is pulled out or a decimal slips."""
    found = np.zeros(len(loggers.values), bool)
    begins = np.flatnonzero((np.diff(loggers.test) != 0) | (np.diff(loggers.well) != 0)) + 1
    for begin, end in pairwise([0, *begins, len(found)]):
        if end - begin > 2 * _LONGEST:
            found[begin:end] = _in_record(loggers.times[begin:end], loggers.values[begin:end])
    return found


def _in_record(times: Array, values: Array) -> Mask:
    found, steps = np.zeros(len(values), bool), np.abs(np.diff(values))
    moves = np.sort(steps[steps > 0])  # a logger at rest repeats its last digit
    if not len(moves):
        return found
    # The very largest steps may be those of the spikes themselves.
    large = moves[max(len(moves) - 1 - max(len(moves) // 20, 4), 0)]
    span = np.ptp(ndimage.median_filter(values, 2 * _LONGEST + 1, mode="mirror"))
    steps, intervals = np.pad(steps, 2), np.pad(np.diff(times), 2)
    for length in range(1, _LONGEST + 1):
        windows = sliding_window_view(values, length + 2)
        left, run, right = windows[:, 0], windows[:, 1:-1], windows[:, -1]
        excess = np.maximum(run.min(axis=1) - np.maximum(left, right), np.minimum(left, right) - run.max(axis=1))
        around = np.maximum(sliding_window_view(steps, length + 5)[:, [0, 1, -2, -1]].max(axis=1), np.abs(right - left))
        # Between two long silences, the water had time to go anywhere.
        waits = sliding_window_view(intervals, length + 5)
        is_prompt = waits[:, [2, -3]].min(axis=1) <= _ABSURD * waits[:, [0, 1, -2, -1]].max(axis=1)
        firsts = np.flatnonzero((excess > _ABSURD * np.maximum(around, large)) & (excess > span / 2) & is_prompt) + 1
        found[firsts[:, None] + np.arange(length)] = True
    return found
