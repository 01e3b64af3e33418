"""The few series that the many entries of a MODFLOW package follow.

A *table* has a row for each stress period, or block of them, and a column for each entry.
"""

from typing import NamedTuple

import numpy as np

from parinv.base.chain import Array
from parinv.pde.geometry import Indices

MAX_SERIES = 200
_SIZES_AGREE, _LEVELS_AGREE = 2e-4, 1e-3
"""As shares of a series' reach. Files hold rounded numbers."""


class EntryGroup(NamedTuple):
    entries: Indices
    sizes: Array
    series: Array | None
    """What multiplies the sizes in each row, if they change."""


def products(table: Array) -> list[EntryGroup]:
    """Groups that add up to the table. Past `MAX_SERIES` that vary, the list is cut short."""
    is_still = (table == table[0]).all(axis=0)
    still, moving = np.flatnonzero(is_still), np.flatnonzero(~is_still)
    peaks = table[np.abs(table).argmax(axis=0), np.arange(table.shape[1])]
    shapes = table[:, moving] / peaks[moving]
    groups = _alike(shapes, np.full(len(moving), _SIZES_AGREE))
    found = [EntryGroup(moving[each], peaks[moving[each]], shapes[:, each[0]]) for each in groups]
    if len(found) > len(table):  # many wells in few periods: switch each row on in turn
        rows = [(moving[row[moving] != 0], row, own) for row, own in zip(table, np.eye(len(table)), strict=True)]
        found = [EntryGroup(entries, row[entries], own) for entries, row, own in rows if len(entries)]
    return [EntryGroup(still, table[0, still], None)] * bool(len(still)) + found


def rises(table: Array) -> tuple[Indices, list[Array]]:
    """For levels: the series that are added to the first row, and which each entry follows, or −1. It is cut alike."""
    departures, owners = table - table[0], np.full(table.shape[1], -1)
    reaches = np.abs(departures).max(axis=0)
    moving = np.flatnonzero(reaches)
    groups = [moving[each] for each in _alike(departures[:, moving], _LEVELS_AGREE * reaches[moving])]
    for number, each in enumerate(groups):
        owners[each] = number
    return owners, [departures[:, each[0]] for each in groups]


def _alike(columns: Array, tolerances: Array) -> list[Indices]:
    weights = np.random.default_rng(0).random(len(columns))
    means, rest, groups = weights / weights.sum() @ columns, np.arange(columns.shape[1]), list[Indices]()
    while len(rest) and len(groups) <= MAX_SERIES:
        first = rest[0]
        near = rest[np.abs(means[rest] - means[first]) <= tolerances[first]]  # few others need a closer look
        groups.append(near[np.abs(columns[:, near] - columns[:, [first]]).max(axis=0) <= tolerances[first]])
        rest = np.setdiff1d(rest, groups[-1], assume_unique=True)
    return groups
