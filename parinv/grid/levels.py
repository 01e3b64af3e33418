"""The records' mean values, as readings of the operating point.

Their errors are those of instrument transformers. A few are wrong by far more, such as an angle behind a winding that
turns it by 30°, so the errors have heavy tails. All angles are relative to a reference that nobody knows.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from parinv.base.chain import Array
from parinv.grid.linear import LinearGridAt
from parinv.grid.meters import ANGLES, Meter, branch_end, central_angle
from parinv.grid.network import PowerSystem

_ERRORS = {"vm": 0.005, "va": math.radians(0.3), "im": 0.01, "ia": math.radians(1), "p": 0.01, "q": 0.01}
"""Of a power or a current's magnitude, as a share of the current."""
_LEAST_CURRENT, _FREEDOM = 0.05, 2.0
REFERENCE = math.radians(10)
"""The standard deviation of the reference, about that which suits the case as it stands."""


class LevelsAt(NamedTuple):
    """The score's gradient is the weighted sum of some rows, and their outer products add up to its curvature."""

    value: float
    weights: Array
    in_numbers: sparse.csr_array
    in_reference: Array


class Levels:
    def __init__(self, columns: Mapping[str, Array], meters: Mapping[str, Meter], grid: PowerSystem, at: LinearGridAt):
        """The `meters` are the linear grid's."""
        own = {name: meter for name, meter in meters.items() if meter.kind in _ERRORS}
        self._rows = np.flatnonzero([name in own for name in meters])
        self._is_angle = np.array([meter.kind in ANGLES for meter in own.values()], dtype=bool)
        self._errors = np.array([_error(meter, grid) for meter in own.values()])
        values = [columns[name].ravel() / meter.scale for name, meter in own.items()]
        self._means = np.array([np.nanmean(each) for each in values])
        if len(angles := np.flatnonzero(self._is_angle)):
            phasors = np.nan_to_num(np.exp(1j * np.array([values[each] for each in angles])))
            overlaps = phasors @ phasors[np.abs(phasors).sum(axis=1).argmax()].conj()
            self._means[angles], self._errors[angles[overlaps == 0]] = np.angle(overlaps), np.inf
            self._means[angles] -= central_angle((self._means - at.network.readings()[0][self._rows])[angles])

    def at(self, grid: LinearGridAt, reference: float) -> "LevelsAt":
        readings, gradients = (each[self._rows] for each in grid.network.readings())
        misses = readings + self._is_angle * reference - self._means
        misses = np.where(self._is_angle, np.angle(np.exp(1j * misses)), misses) / self._errors
        roots, value = np.sqrt((_FREEDOM + 1) / (_FREEDOM + misses**2)), np.log1p(misses**2 / _FREEDOM).sum()
        scales = roots / self._errors
        rows = sparse.diags_array(scales) @ gradients
        return LevelsAt((_FREEDOM + 1) / 2 * float(value), roots * misses, rows, scales * self._is_angle)


def _error(meter: Meter, grid: PowerSystem) -> float:
    if meter.kind in ("vm", *ANGLES):
        return _ERRORS[meter.kind]
    voltages, position = grid.flow.voltages, grid.case.position
    if meter.branch:
        far, own, across = branch_end(meter.branch, meter.bus)
        current = own * voltages[position[meter.bus]] + across * voltages[position[far]]
    else:
        assert meter.machine
        current = grid.flow.generation[meter.machine.generator]
    return _ERRORS[meter.kind] * max(abs(current), _LEAST_CURRENT)
