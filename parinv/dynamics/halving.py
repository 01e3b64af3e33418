"""The error of the time steps, from what halving them all changes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.randomness import Stream
from parinv.dynamics.ensemble import Draws, Ensemble
from parinv.dynamics.forcing import Process
from parinv.dynamics.timeline import halved

ORDERS = {"backward-euler": 1, "euler": 1, "trapezoid": 2, "tr-bdf2": 2, "rk4": 4}
SHARE = 1 / 3
"""Of a standard error. A smaller bias takes under 2% off the coverage of a 90% interval."""
_LONGEST_LEAP = 3
"""Halvings at once. The order of a scheme says little of steps that are far too long."""
_LINEAR, _CLOSE, _MOST_CORRECTIONS = 3.0, 0.05, 4
"""One Newton step tells a move of so many standard errors. A longer one is corrected until it changes by this share."""


@dataclass(frozen=True)
class Shift:
    """How some values move when the steps are shortened."""

    names: Sequence[str]
    moves: Array
    errors: Array
    """The values' standard errors."""
    floors: Array
    """Moves that are not worth more steps, however small the errors."""

    @property
    def in_errors(self) -> Array:
        return _ratios(self.moves, self.errors)

    def halvings_needed(self, order: int) -> int:
        excess = _ratios(self.moves, np.fmax(SHARE * self.errors, self.floors)).max()
        return math.ceil(min(math.log2(max(excess, 1.0)) / order, _LONGEST_LEAP))

    def extrapolated(self, order: int) -> "Shift":
        """From halved steps to steps of no length, by Richardson's rule."""
        return replace(self, moves=self.moves / (1 - 2.0**-order))


def followed(newton_step: Callable[[Array], Array], errors: Array) -> Array:
    """An estimate's move to halved steps. `newton_step` takes the move so far, and keeps the estimate's curvature."""
    moves = newton_step(np.zeros(len(errors)))
    length = _ratios(moves, errors).max()
    for _ in range(_MOST_CORRECTIONS):
        if length <= max(_LINEAR, _CLOSE * _ratios(moves, errors).max()):
            break
        try:
            change = newton_step(moves)
        except SolveError:
            break
        if _ratios(change, errors).max() >= length:
            break
        moves, length = moves + change, _ratios(change, errors).max()
    return moves


def _ratios(moves: Array, scales: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(np.abs(moves) / scales, posinf=np.inf)


@dataclass(frozen=True)
class _Thinned(Process):
    def draw(self, stream: Stream, scenarios: range, times: Array) -> Array:
        return super().draw(stream, scenarios, halved(times))[:, ::2]


def forced_as_if_halved(ensemble: Ensemble, stream: Stream) -> Ensemble:
    """With every second value of the forcing that `stream` gives on halved steps, so that only the steps differ."""
    processes = {name: _Thinned(**vars(process)) for name, process in ensemble.draws.processes.items()}
    return replace(ensemble, draws=Draws(processes, stream, ensemble.timeline.times, budget=0))
