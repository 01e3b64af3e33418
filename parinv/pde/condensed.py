"""Thousands of wells, as the few hundred combinations of them in which anything shows above the noise."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from parinv.base.chain import Array, Moments
from parinv.inference.unknowns import Values
from parinv.scores.base import Pattern
from parinv.scores.condensed import pooled_along
from parinv.scores.dawid_sebastiani import PooledBatches
from parinv.uncertainty.laplace import WEAKEST_CURVATURE
from parinv.uncertainty.linearised import LinearTerm, Remainder, mixed

if TYPE_CHECKING:
    from parinv.pde.linearisation import FieldLinearisation

_FEWEST = 256
"""So many cost little, and leave room for statistics that are far from the present ones."""


def worthwhile_axes(strengths: Array, patterns: int) -> int | None:
    """How many to keep, of axes with these variances over the noise's; or None, if that would save too little."""
    count = max(int(np.sum(strengths > WEAKEST_CURVATURE / 10)), _FEWEST)
    return count if 4 * patterns * count**2 <= len(strengths) ** 2 else None


class CondensedWells:
    """It is a `LinearTerm`, whose outputs are the coefficients of orthonormal `axes`."""

    def __init__(
        self, whole: "FieldLinearisation", remainder: Remainder, axes: Array, patterns: Sequence[Pattern], weight: float
    ) -> None:
        self._whole, self._of_wells, self._axes, self._patterns, self._weight = whole, remainder, axes, patterns, weight
        self.space, self.point, self.readings, self.gains = whole.space, whole.point, whole.readings, whole.gains
        self.remainder = Remainder.none(len(axes))._replace(
            shared=self._along(remainder.shared), own=self._along(remainder.own)
        )

    @cached_property
    def jacobian(self) -> Array:
        return self._axes @ self._whole.jacobian

    def forcing_size(self, statistics: Values, gains: Sequence[float]) -> float:
        return self._whole.forcing_size(statistics, gains)

    def pooled(self, remainder: Remainder, statistics: Values, gains: Sequence[float] = ()) -> PooledBatches:
        whole, shape = self._whole, mixed(self._whole.stretch(statistics), [*self._shapes], [*self._shapes.values()])
        mean = whole.moments.mean + self._of_wells.bias + whole.growth(gains)
        moments = Moments(mean, whole.forcing_size(statistics, gains) ** 2 * (shape + remainder.own))
        noise = whole.variances(self._of_wells, statistics, gains)
        return pooled_along(self._axes, self._patterns, moments, noise, self._weight)

    def condensed(self, remainder: Remainder, statistics: Values) -> tuple[LinearTerm, Remainder]:
        return self, remainder

    @cached_property
    def _shapes(self) -> dict[float, Array]:
        return {ratio: self._along(covariance) for ratio, covariance in self._whole.shapes.items()}

    def _along(self, covariance: Array) -> Array:
        return self._axes @ covariance @ self._axes.T
