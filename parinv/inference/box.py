"""Where scalars start, the bounds that they keep within, and what a large change in each is."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from parinv.base.chain import Array


@dataclass(frozen=True)
class Box:
    start: Array
    low: Array
    high: Array

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.high - self.low).all())

    @property
    def is_wide(self) -> NDArray[np.bool_]:
        """Whether each one's bounds are decades apart."""
        return (self.low > 0) & (self.high >= 100 * self.low)

    def part(self, chosen: NDArray[np.bool_]) -> Self:
        return replace(self, **{name: values[chosen] for name, values in vars(self).items()})

    def sizes(self, point: Array) -> Array:
        """A large change in each parameter."""
        width = self.high - self.low
        least = np.where(np.isfinite(width), np.where(self.low <= 0, width * 1e-2, 0.0), np.abs(self.start))
        sizes = np.minimum(np.maximum(np.abs(point), least), width)
        return np.where(sizes > 0, sizes, 1.0)

    def inward(self, point: Array) -> Array:
        """Those changes, each away from the nearer bound."""
        return self.sizes(point) * np.where(self.high - point < point - self.low, -1, 1)

    def at_bound(self, point: Array) -> NDArray[np.bool_]:
        return np.minimum(point - self.low, self.high - point) <= 1e-9 * self.sizes(point)

    def spread(self, count: int) -> Array:
        """Evenly scattered points; by ratio along a parameter whose bounds are decades apart."""
        dimensions = len(self.start)
        if dimensions == 1:
            unit = np.linspace(0, 1, count)[:, None]
        else:
            from scipy.stats import qmc  # slow to import

            unit = qmc.Halton(dimensions, scramble=False).random(count + 1)[1:]
        wide = self.is_wide
        by_ratio = self.low * (np.where(wide, self.high, 1.0) / np.where(wide, self.low, 1.0)) ** unit
        return np.where(wide, by_ratio, self.low + (self.high - self.low) * unit).clip(self.low, self.high)
