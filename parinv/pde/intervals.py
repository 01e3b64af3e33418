"""Interval arithmetic, which bounds a formula over whole boxes, and so finds peaks that samples would miss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from parinv.base.formulas import NUMPY_FUNCTIONS


@dataclass(frozen=True)
class Interval:
    """Numbers or arrays. A bound that is infinite or NaN says nothing."""

    low: Any
    high: Any

    @staticmethod
    def at(value: float) -> "Interval":
        return Interval(np.float64(value), np.float64(value))

    @staticmethod
    def around(*values: Any) -> "Interval":
        return Interval(reduce(np.minimum, values), reduce(np.maximum, values))

    def __pos__(self) -> "Interval":
        return self

    def __neg__(self) -> "Interval":
        return Interval(-self.high, -self.low)

    def __abs__(self) -> "Interval":
        return Interval(np.maximum(self.low, -self.high).clip(0), np.maximum(-self.low, self.high))

    def __add__(self, other: "Interval") -> "Interval":
        return Interval(self.low + other.low, self.high + other.high)

    def __sub__(self, other: "Interval") -> "Interval":
        return self + -other

    def __mul__(self, other: "Interval") -> "Interval":
        return Interval.around(*(a * b for a in (self.low, self.high) for b in (other.low, other.high)))

    def __truediv__(self, other: "Interval") -> "Interval":
        pole = (other.low < 0) & (other.high >= 0)
        return self * Interval(np.where(pole, -np.inf, 1 / other.high), np.where(pole, np.inf, 1 / other.low))

    def __pow__(self, power: "Interval") -> "Interval":
        if np.ndim(power.low) or power.low % 1:
            return FUNCTIONS["exp"](power * FUNCTIONS["log"](self))
        if power.low < 0:
            return Interval.at(1) / self**-power
        base = self if power.low % 2 else abs(self)
        return Interval(base.low**power.low, base.high**power.low)


def _monotone(name: str, lowest: float = -np.inf, highest: float = np.inf) -> Callable[[Interval], Interval]:
    function = NUMPY_FUNCTIONS[name]
    return lambda x: Interval.around(*(function(np.clip(end, lowest, highest)) for end in (x.low, x.high)))


def _cos(x: Interval) -> Interval:
    def passes(angle: float) -> Any:
        return np.floor((x.high - angle) / (2 * np.pi)) > np.floor((x.low - angle) / (2 * np.pi))

    ends = Interval.around(np.cos(x.low), np.cos(x.high))
    return Interval(np.where(passes(np.pi), -1.0, ends.low), np.where(passes(0), 1.0, ends.high))


def _sin(x: Interval) -> Interval:
    return _cos(x - Interval.at(np.pi / 2))


def _atan2(y: Interval, x: Interval) -> Interval:
    corners = Interval.around(*(np.arctan2(a, b) for a in (y.low, y.high) for b in (x.low, x.high)))
    cut = (x.low < 0) & (y.low < 0) & (y.high >= 0)
    return Interval(np.where(cut, -np.pi, corners.low), np.where(cut, np.pi, corners.high))


FUNCTIONS: dict[str, Callable[..., Interval]] = {
    **{name: _monotone(name) for name in ("sign", "exp", "atan", "sinh", "tanh")},
    **{name: _monotone(name, 0) for name in ("sqrt", "log", "ln", "log10")},
    **{name: _monotone(name, -1, 1) for name in ("asin", "acos")},
    "abs": abs,
    "cosh": lambda x: _monotone("cosh")(abs(x)),
    "cos": _cos,
    "sin": _sin,
    "tan": lambda x: _sin(x) / _cos(x),
    "atan2": _atan2,
    "min": lambda a, b: Interval(np.minimum(a.low, b.low), np.minimum(a.high, b.high)),
    "max": lambda a, b: Interval(np.maximum(a.low, b.low), np.maximum(a.high, b.high)),
}
