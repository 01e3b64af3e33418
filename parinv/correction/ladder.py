"""The default method: Gauss–Newton with a penalty on the correction, whose weight the data choose among decades.

The objective is ½ (Σ weighted residuals² + penalty × their number × Σ scaled weights²).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from parinv.base.chain import Array
from parinv.correction.augmented import Augmented
from parinv.correction.misfit import Misfit
from parinv.inference.least_squares import Residuals, gauss_newton
from parinv.inference.optimiser import Fit, joined
from parinv.inference.settings import Optimiser

_CLOSE_DECADE, _FIRST_DECADE, _HIGHEST_DECADE = -7, -3, 3
_ROUNDING = 1e-13
"""Residuals of this size, against the data's spread, are as good as none."""
_VAGUE = 1e-4
"""The penalty on what is not part of the correction, over that on what is. It only keeps the problem regular."""
_GROWTH, _MOST_RETRIES, _PIECES, _MOST_PIECE_STATES = 1.5, 20, 16, 400
_SHORTEST, _LEAST_SHARE = 8, 0.025
"""Of the first stretch of the records: its samples, and its share of them."""


class Effort(NamedTuple):
    """When to leave a stage."""

    gain: float
    """The share of the objective that a step must gain."""
    iterations: int


_GLANCE, ROUGH = Effort(1e-2, 10), Effort(3e-3, 30)


@dataclass
class Ladder:
    """A fit that goes on from one length of the records, or one penalty, to the next."""

    model: Augmented
    settings: Optimiser
    fit: Fit
    """All stages as one."""
    stage: Callable[[str, Callable[..., Fit]], Fit]
    """Carries out each stage, or recalls it by its title. It may tell `solve` when it is `interrupted`."""
    first: int = _FIRST_DECADE
    """The decade of the penalty at which the approach ends."""

    def approach(self) -> None:
        """Fit ever longer stretches of the records: over a short one, a wrong model has no time to lose its way."""
        misfit = self.model.misfit
        longest = max(len(each.observed) for each in misfit.courses)
        stretches = int(math.log(min(longest / _SHORTEST, 1 / _LEAST_SHARE), _GROWTH))
        shares = [*_GROWTH ** -np.arange(stretches, 0, -1), *[1.0] * _MOST_RETRIES]
        for number, share in enumerate(shares, 1):
            wanted = [math.ceil(share * len(each.observed)) for each in misfit.courses]
            part = misfit.shortened(map(min, wanted, misfit.moved_to(self.fit.point).followed()))
            if share == 1 and part.count == misfit.count:
                return
            self._solve(f"stretch {number} of the records", part, 10.0**_FIRST_DECADE, 1.0, _GLANCE)

    def approach_by_pieces(self) -> None:
        """Fit short pieces of the records, each from its own start, and then join them pair by pair. The correction
        has then seen all the data before it must follow any for long, which a sensitive or chaotic system needs."""
        misfit = self.model.misfit
        shortest, batches = min(len(each.observed) for each in misfit.courses), len(misfit.courses)
        most = min(_PIECES, shortest // _SHORTEST, _MOST_PIECE_STATES // (batches * len(misfit.state_sizes)))
        if most < 2:
            return self.approach()
        count, self.first = 2 ** int(math.log2(most)), _CLOSE_DECADE
        decades, kept = range(_FIRST_DECADE, _CLOSE_DECADE - 1, -1), list[Array]()
        while True:
            pieces = replace(self.model, misfit=misfit.in_pieces(count))
            point = pieces.misfit.zero
            for columns, values in zip(pieces.misfit.columns, kept, strict=False):
                point[columns] = values
            self.fit.point = point
            if count == 1:
                return None
            ladder = replace(self, model=pieces)
            for decade in decades:
                ladder._solve(f"{count} pieces, at penalty {10.0**decade}", pieces.misfit, 10.0**decade, 1e-2, ROUGH)
            self.fit, kept = ladder.fit, [ladder.fit.point[columns] for columns in pieces.misfit.columns[::2]]
            count, decades = count // 2, decades[-1:]

    def settle(self, penalty: float, effort: Effort, title: str = "penalty") -> None:
        self._solve(f"{title} {penalty!r}", self.model.misfit, penalty, _VAGUE, effort)

    def descend(self, penalty: float, effort: Effort) -> None:
        """To a given penalty, by way of the decades above it."""
        for decade in range(self.first, math.floor(math.log10(penalty)), -1):
            self.settle(10.0**decade, effort)
        self.settle(penalty, effort)

    def choose(self, merit: Callable[[float], float], margin: float, least: float, effort: Effort) -> float:
        """The penalty of least `merit`, at whose point the fit is left. It is sought down the decades, or else up,
        until two in a row are no better by the `margin`."""
        points: dict[int, Array] = {}

        def tried(decade: int) -> float:
            self.settle(10.0**decade, effort)
            points[decade] = self.fit.point
            # All ranks must take the same turns, however their processors round.
            return self.model.misfit.comm.bcast(merit(10.0**decade))

        first = self.first
        best, record = first, tried(first)
        downward = range(first - 1, round(math.log10(least)) - 1, -1)
        for decades in (downward, range(first + 1, _HIGHEST_DECADE + 1)):
            for decade in decades:
                if abs(decade - best) > 2:
                    break
                if (value := tried(decade)) < record - margin:
                    best, record = decade, value
            self.fit.point = points[best]
            if best != first:
                break
        return 10.0**best

    def evidence(self, penalty: float) -> float:
        """−2 log of the marginal likelihood by Laplace's method, with the noise level at its most likely."""
        misfit, point = self.model.misfit, self.fit.point
        roots = self._roots(misfit, penalty, _VAGUE)
        residuals, jacobian = misfit.linearised(point)
        squares = residuals @ residuals + np.sum((roots * point) ** 2) + misfit.count * _ROUNDING**2
        return float(misfit.count * np.log(squares) + np.log1p(np.linalg.svdvals(jacobian / roots) ** 2).sum())

    def _roots(self, misfit: Misfit, penalty: float, vague: float) -> Array:
        penalties = np.where(self.model.corrective, penalty, vague * min(penalty, 10.0**_FIRST_DECADE))
        return np.sqrt(max(misfit.count, 1) * penalties)

    def _solve(self, title: str, misfit: Misfit, penalty: float, vague: float, effort: Effort) -> None:
        roots, iterations = self._roots(misfit, penalty, vague), min(effort.iterations, self.settings.max_iterations)
        while True:
            solve = partial(
                gauss_newton,
                lambda point: misfit.linearised(point).joined(Residuals(roots * point, np.diag(roots))),
                self.model.variables(self.fit.point),
                gain=effort.gain,
                negligible=misfit.count * _ROUNDING**2,
                max_iterations=iterations,
                options=self.settings.petsc,
                peers=misfit.comm,
            )
            # The limit is in the title, so that a run resumed with a higher one does the stage again.
            part = self.stage(f"{title}, up to {iterations} steps", solve)
            self.fit = joined(self.fit, part)
            if part.status != "stopped":
                return
            iterations -= part.iterations  # what is left of it is a stage of its own
