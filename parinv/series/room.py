"""How much memory a fit to time series needs on each rank, from its sizes alone."""

import math
from dataclasses import dataclass, replace
from typing import Self

from parinv.base.cache import BUDGET
from parinv.series.model import DynamicModel
from parinv.uncertainty.verification import MEMBERS

_LIBRARIES = 2**28
_LANES = 8
_COPIES_OF_TIMES, _COPIES_OF_FORCING, _COPIES_OF_VALUES = 6, 4, 8
"""That are held at once, as measured."""
_FEWEST_MEMBERS, _MEMBERS_VALUES = 20, 2**24


def members_with_room(values: int) -> int:
    """How many paths of so many values each may be held, to test a fit."""
    return min(max(_MEMBERS_VALUES // values, _FEWEST_MEMBERS), MEMBERS)


@dataclass(frozen=True)
class Extent:
    model: DynamicModel
    steps: int
    samples: int
    """In a batch."""
    batches: int
    quantities: int
    paths: int = 0
    """As long as a batch, that are held beside the batches: members or tangents."""
    is_taped: bool = False
    """Whether the unknowns are kept at every step, whatever that takes."""

    @classmethod
    def of(cls, model: DynamicModel, duration: float, samples: int, batches: int, quantities: int) -> Self:
        gaps = max(samples - 1, 1)
        steps = gaps * max(math.ceil(duration / gaps / model.dt * (1 - 1e-4)), 1)
        return cls(model, steps, samples, batches, quantities)

    def halved(self, count: int) -> Self:
        return replace(self, steps=self.steps * 2**count)

    @property
    def bytes(self) -> float:
        model, random = self.model, len(self.model.processes)
        known = sum(1 if name in model.schedules else self.batches for name in model.known)
        each_step = _COPIES_OF_TIMES + known + _LANES * _COPIES_OF_FORCING * random
        each_sample = _COPIES_OF_VALUES * self.quantities * (self.batches + self.paths)
        tape = 8 * self.steps * _LANES * len(model.system.unknowns)
        kept = (tape if self.is_taped else min(tape, BUDGET)) + min(8 * self.steps * MEMBERS * random, BUDGET)
        return _LIBRARIES + kept + 8.0 * (self.steps * each_step + self.samples * each_sample)
