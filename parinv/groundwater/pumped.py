"""Records beside the wells that are pumped: which are read in those, and whether they suit the rates."""

from collections.abc import Sequence

import numpy as np

from parinv.base.chain import Mask
from parinv.base.errors import InputError
from parinv.data.loggers import Loggers
from parinv.data.signals import Signal
from parinv.groundwater.settings import Pumping
from parinv.pde.transient.curves import series_of
from parinv.pde.transient.drives import Drive, Drives

_IN_WELL = 1.5
"""Radii from its centre."""
_AT_REST = 0.05
"""The share of a test's largest drawdown that may be read before it starts."""


class PumpedWells:
    def __init__(self, wells: Sequence[Pumping], drives: Sequence[Drive], prefix: str, loggers: Loggers) -> None:
        self._wells, self._loggers, self._drives = wells, loggers, Drives(drives, loggers)
        self._own = [
            [n for n, each in enumerate(drives) if each.name == f"{prefix}pumping.{well.name}.rate"] for well in wells
        ]

    @property
    def rates(self) -> list[Signal]:
        """Of every well in every test in which it runs."""
        return [own[n] for own in self._drives.signals for numbers in self._own for n in numbers if own[n].values.any()]

    @property
    def readings(self) -> Mask:
        """Those of a well in a test in which it is pumped."""
        loggers, sites = self._loggers, self._loggers.wells
        is_pumped, layers = (
            np.zeros((len(loggers.tests), len(sites.points)), bool),
            [e.layer + 1 for e in sites.channels],
        )
        for well, numbers in zip(self._wells, self._own, strict=True):
            runs = [any(signals[number].values.any() for number in numbers) for signals in self._drives.signals]
            is_in = np.linalg.norm(sites.points - well.place, axis=1) <= _IN_WELL * well.radius
            is_pumped |= np.outer(runs, is_in & np.equal(layers, well.layer))
        return is_pumped[loggers.test, loggers.well]

    def check(self, starts: dict[str, float]) -> None:
        """Where pumping alone changes, drawdowns start from 0 and go the way of the first rate."""
        loggers, drives, numbers = self._loggers, self._drives, [n for each in self._own for n in each]
        for test in range(len(loggers.tests)) if numbers and {*drives.varying} <= {*numbers} else ():
            own, (start, end) = loggers.where(loggers.test == test), np.append(drives.changes(test), [np.inf] * 2)[:2]
            place, size = (
                f"{loggers.wells.source}" + (f", test {name}" if (name := loggers.tests[test]) else ""),
                np.abs(own.values).max(),
            )
            signs = [np.sign(starts.get(each.factor or "", 1.0)) for each in drives.each]
            rate, first = (
                (drives.moments(test, np.array([start]))[0] * signs)[numbers].sum(),
                own.where(own.times <= end),
            )
            ends = np.reshape([first.values[each][[0, -1]] for each in series_of(first)], (-1, 2))
            if not (len(ends) and start < np.inf):
                continue
            fall = np.sign(rate) * np.sum(ends[:, 1] - ends[:, 0])
            if not loggers.is_drawdown:
                if fall > size / 2 and np.abs(ends[:, 0]).min() < _AT_REST * size:
                    raise InputError(
                        f"{place}: these heads rise from 0 while water is taken; "
                        'if they are drawdowns, say observations.quantity = "drawdown"'
                    )
            elif (early := np.abs(own.values[own.times <= start]).max(initial=0.0)) > _AT_REST * size:
                raise InputError(
                    f"{place}: a drawdown of {early:g} is read before the pump starts, at time {start:g}. "
                    "With dates, time 0 is that of the first reading, so give the pump's start as observations.origin"
                )
            elif fall < -size / 2:
                raise InputError(
                    f"{place}: the drawdowns go against the rate; both are positive where water is taken out"
                )
