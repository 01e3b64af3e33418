"""The scalars of an equation that vary in time."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from parinv.base.chain import Array
from parinv.data.loggers import Loggers
from parinv.data.records.clock import Clock
from parinv.data.signals import Signal
from parinv.inference.unknowns import Values


class Drive(NamedTuple):
    """A known series, times an unknown `factor` if it names one. Drives of one name add up."""

    name: str
    signal: Callable[[str, Clock], Signal]
    """In each test, on its clock. All have the same value before their first time."""
    factor: str | None = None
    is_load: bool = True
    """Whether it leaves the operator of a linear equation as it is, which a conductance does not."""
    is_weather: bool = False
    """Whether its future is like its past, and not its last value."""

    @classmethod
    def of(cls, name: str, signal: Signal, factor: str | None = None) -> "Drive":
        """One that is the same in every test."""
        return cls(name, lambda *_: signal, factor)

    @classmethod
    def dated(cls, name: str, read: Callable[[Clock], Signal], factor: str | None = None) -> "Drive":
        """One that is the same on each date, in whichever test."""
        kept = cache(read)
        return cls(name, lambda _, clock: kept(clock), factor)

    def size(self, values: Values) -> float:
        return float(values[self.factor][0]) if self.factor else 1.0


class Drives:
    """A *moment* has the value of each one's signal."""

    def __init__(self, drives: Sequence[Drive], loggers: Loggers | None = None) -> None:
        tests = {test: loggers.clock_of(test) for test in loggers.tests} if loggers else {"": Clock()}
        self.each, self.signals = drives, [[each.signal(*test) for each in drives] for test in tests.items()]
        self.names = list(dict.fromkeys(each.name for each in drives))
        self.factors = list(dict.fromkeys(each.factor for each in drives if each.factor))
        self.before = np.array([each.before for each in self.signals[0]])
        self.reaches = np.array([[_reach(each) for each in own] for own in self.signals]).max(axis=0)
        """How far each gets from its value before."""
        self.varying = np.flatnonzero(self.reaches).tolist()

    def changes(self, test: int) -> Array:
        """The times at which any changes."""
        own = (each.times[np.diff(each.values, prepend=each.before) != 0] for each in self.signals[test])
        return np.unique(np.concatenate([np.empty(0), *own]))

    def moments(self, test: int, times: Array) -> Array:
        return np.reshape([each.at(times) for each in self.signals[test]], (len(self.each), len(times))).T

    def joined(self, values: Values, moment: Array) -> dict[str, Array]:
        """The values, with those of the driven scalars."""
        driven = dict.fromkeys(self.names, np.zeros(1))
        for each, value in zip(self.each, moment, strict=True):
            driven[each.name] = driven[each.name] + each.size(values) * value
        return {**values, **driven}

    def pulled_back(self, gradients: dict[str, Array], moment: Array) -> dict[str, Array]:
        """The reverse of that, for rows of gradients."""
        rest = {name: rows for name, rows in gradients.items() if name not in self.names}
        for each, value in zip(self.each, moment, strict=True):
            if each.factor:
                rest[each.factor] = rest.get(each.factor, 0.0) + value * gradients[each.name]
        return rest


def added(*parts: Values) -> dict[str, Array]:
    """Gradients by name."""
    total: dict[str, Array] = {}
    for name, rows in (item for part in parts for item in part.items()):
        total[name] = total[name] + rows if name in total else rows
    return total


def _reach(signal: Signal) -> float:
    return float(np.abs(signal.values - signal.before).max(initial=0.0))
