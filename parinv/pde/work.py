"""How long a field problem takes on each layout, and which to choose. Only the ratios of its seconds matter."""

import math
from dataclasses import dataclass, replace
from typing import Self

from parinv.base.parallel import divisors, packs
from parinv.pde.plan import Size
from parinv.uncertainty.approximation import PAIRS

USUAL_SHIFTS = 17
"""Those of five years of days. A layout is chosen before the records are read."""
_DRAWS, _DRAWS_EACH = 2 * PAIRS, 2.5
"""A posterior solves at so many draws at a time, and at so many for each evaluation of its fit."""
_IN_STEP = 5e-3
"""Seconds of an evaluation that the ranks of a mesh lose to each other, whenever their number doubles."""


@dataclass(frozen=True)
class Work:
    """An evaluation factors one matrix in every group. The groups then divide its `pieces`."""

    size: Size
    method: str
    pieces: int
    solves: int
    """Pairs of them, in each piece."""
    factors: int = 0
    """In each piece."""
    is_in_time: bool = False

    @classmethod
    def of_solves(cls, size: Size, method: str, count: int) -> Self:
        return cls(size, method, packs(count), math.ceil(count / packs(count)))

    def seconds(self, groups: int, mesh_ranks: int) -> float:
        """Of an evaluation."""
        factor, solves = self._factor(mesh_ranks), self.solves * 1.5e-7 * self.size.unknowns * _left(mesh_ranks, 0.025)
        own = math.ceil(self.pieces / groups)
        return factor + own * (self.factors * factor + solves) + _IN_STEP * math.log2(mesh_ranks)

    def groups(self, ranks: int, available: float) -> int:
        """The quickest for a whole fit, among those that have room for their factors."""

        def seconds(groups: int) -> float:
            draws = 0 if self.is_in_time else _DRAWS_EACH * math.ceil(_DRAWS / groups) / _DRAWS
            return self.seconds(groups, ranks // groups) + draws * self._factor(ranks // groups)

        def fits(groups: int, direct: bool) -> bool:
            kept = 1 + self.is_in_time * math.ceil(self.pieces / groups)
            return replace(self.size, factors=kept).fits(ranks // groups, direct, available)

        for direct in {"auto": (True, False), "direct": (True,), "multigrid": (False,)}[self.method]:
            if fitting := [groups for groups in divisors(ranks) if fits(groups, direct)]:
                return min(fitting, key=seconds)
        return 1

    def _factor(self, mesh_ranks: int) -> float:
        """With its assembly."""
        count, is_flat = self.size.unknowns, self.size.dimension == 2
        factor, assembly = (5e-8 * math.log2(count), 1e-6) if is_flat else (2.4e-8 * count**0.5, 4e-6)
        return count * (factor * _left(mesh_ranks, 0.07 if is_flat else 0.13) + assembly / mesh_ranks)


def _left(ranks: int, in_fronts: float) -> float:
    """The share of one rank's time that so many take. All of them repeat a part of the work in the fronts."""
    return in_fronts + (1 - in_fronts) / ranks
