"""Starting a fit from the best point that other code reached, whatever its stages and variables were."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.inference.optimiser import Variables
from parinv.storage.checkpoint import Arrays, Stage

_FARTHEST = 1e8
"""In variables where a step of 1 is plausible. Only damage leads further."""


@dataclass(frozen=True)
class Naming:
    """A fit's first variables as named parameters in their own units: value = origin + scale × variable."""

    names: Sequence[str]
    origin: Array
    scale: Array

    def of(self, point: Array) -> Arrays:
        """For a stage to hold."""
        values = self.origin + self.scale * point[: len(self.names)]
        return {"parameter_names": np.array(self.names, dtype=str), "parameter_values": values}

    def moved(self, point: Array, arrays: Arrays) -> Array:
        """`point`, with the values that a stage holds for any of these names."""
        stored = dict(zip(arrays["parameter_names"].tolist(), arrays["parameter_values"].tolist(), strict=True))
        moved = point.copy()
        for index, name in enumerate(self.names):
            if name in stored:
                moved[index] = (stored[name] - self.origin[index]) / self.scale[index]
        return moved


def best_start(former: Stage, value: Callable[[Array], float], variables: Variables, naming: Naming | None) -> Array:
    """The best of the fit's own start and the `former` point. That is judged afresh, since it may mean little now."""
    comm, start = variables.comm, variables.start
    scaled = (former.divided if variables.divided else former.arrays).get("point")
    candidates = [scaled] if scaled is not None and scaled.shape == start.shape else []
    if naming and "parameter_names" in former.arrays:
        candidates.append(naming.moved(candidates[0] if candidates else start, former.arrays))
    elif naming and scaled is not None and not variables.divided and len(scaled) < len(naming.names):
        # The first release kept no names. Its variables were the first scalars' changes, as shares of their starts.
        shares = np.abs(naming.origin / naming.scale)[: len(scaled)] * scaled
        candidates.append(start + np.pad(shares, (0, len(start) - len(scaled))))
    candidates = [each for each in candidates if all(comm.allgather(bool((np.abs(each) < _FARTHEST).all())))]
    if variables.bounds:
        candidates = [each.clip(*variables.bounds) for each in candidates]

    def merit(point: Array) -> float:
        try:
            with np.errstate(all="ignore"):
                found = value(point)
        except SolveError:
            return math.inf
        return found if math.isfinite(found) else math.inf

    return min([start, *candidates], key=merit) if candidates else start
