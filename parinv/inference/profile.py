"""How far a parameter can go on either side before the objective rises, with the others fitted again."""

import math
from collections.abc import Iterator

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.inference.box import Box
from parinv.inference.optimiser import Variables, minimise
from parinv.inference.run import Run
from parinv.inference.total import Differentiable

_GROWTH, _STATIONS = 3.0, 12
_CLOSE, _MOST_HALVINGS = 0.03, 16
"""A limit is found to this share of itself."""
_TOLERANCE, _MOST_ITERATIONS = 0.1, 50


class Profile:
    """Of one parameter, from the minimum `point`. Every rank makes one.

    The `total` is on the scale of a log-density, and `scales` are the changes that would each raise it by about ½.
    """

    def __init__(self, total: Differentiable, box: Box, point: Array, scales: Array, index: int, run: Run) -> None:
        self._total, self._box, self._point, self._index, self._run = total, box, point, index, run
        self._others, self._scales = np.arange(len(point)) != index, np.fmin(scales, box.sizes(point))
        self._first = total.value(point)
        self.best, self.gain = point, 0.0
        """The lowest point that was met, and by how much it is lower."""

    def one_sided(self, rise: float) -> tuple[float, float]:
        """If the profile climbs by `rise` on one side only: where it does, and the far end of the other. Or NaN."""
        (below, low), (above, high) = self._walk(-1, rise), self._walk(1, rise)
        if math.isnan(low) == math.isnan(high):
            return math.nan, math.nan
        if math.isnan(high):
            return self._crossing(below, low, rise), self._box.high[self._index]
        return self._crossing(above, high, rise), self._box.low[self._index]

    def _walk(self, side: int, rise: float) -> tuple[Array, float]:
        """The last point that fits, and the first value that does not, if there is one."""
        inside = self._point
        for value in self._stations(side):
            if (found := self._fitting(inside, value, rise)) is None:
                return inside, value
            inside = found
        return inside, math.nan

    def _stations(self, side: int) -> Iterator[float]:
        index, box = self._index, self._box
        first, end = self._point[index], (box.high if side > 0 else box.low)[index]
        by_ratio = first > 0 and box.low[index] >= 0
        for factor in _GROWTH ** np.arange(1, _STATIONS + 1):
            value = first * factor**side if by_ratio else first + side * factor * self._scales[index]
            if side * value >= side * end:
                break
            yield value
        if math.isfinite(end) and end != first:
            yield end

    def _crossing(self, inside: Array, outside: float, rise: float) -> float:
        for _ in range(_MOST_HALVINGS):
            last = inside[self._index]
            middle = math.sqrt(last * outside) if min(last, outside) > 0 else (last + outside) / 2
            if abs(last - outside) <= 2 * _CLOSE * abs(middle):
                break
            found = self._fitting(inside, middle, rise)
            inside, outside = (inside, middle) if found is None else (found, outside)
        return middle

    def _fitting(self, near: Array, value: float, rise: float) -> Array | None:
        """The best point with that value of the parameter, unless it is worse than the minimum by `rise`."""
        self._run.pause()
        try:
            point, objective = self._refitted(np.where(self._others, near, value))
        except SolveError:
            return None
        if self._first - objective > self.gain:
            self.best, self.gain = point, self._first - objective
        return point if objective <= self._first - self.gain + rise else None

    def _refitted(self, start: Array) -> tuple[Array, float]:
        box, others, scales = self._box, self._others, self._scales[self._others]
        if not others.any():
            return start, self._total.value(start)

        def point_at(scaled: Array) -> Array:
            point = start.copy()
            point[others] += scales * scaled
            return point.clip(box.low, box.high)

        def function(scaled: Array) -> tuple[float, Array]:
            value, gradient = self._total(point_at(scaled))
            return value, scales * gradient[others]

        low, high = ((ends - start)[others] / scales for ends in (box.low, box.high))
        variables = Variables.within(Box(0 * scales, low, high), 0 * scales)
        peers = self._run.layout.across
        fit = minimise(function, variables, tolerance=_TOLERANCE, max_iterations=_MOST_ITERATIONS, peers=peers)
        return point_at(fit.point), fit.objectives[-1]
