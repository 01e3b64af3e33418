"""The two halves of the sandwich, by differences of an objective and of its batches' shares."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from parinv.base.chain import Array, Function, Mask
from parinv.base.errors import SolveError
from parinv.inference.box import Box
from parinv.inference.run import Run
from parinv.uncertainty.standard_errors import Errors, deviations_of, sandwich, variance_from_neighbours, widening

_SLOPE_STEP = 1e-5
_CURVATURE_STEP, _ROUGH_STEP = 1e-3, 1e-2
"""As shares of a parameter's size. The longer step spans the kinks of scores that are made of distances."""
_PRECISE = 0.05
"""A log-density is close to quadratic over errors below this share of a parameter's size."""
_FLAT = 1e-2
"""A log-density is flat in a parameter whose whole size changes it by less."""
_PRESSED = 3.0
"""A parameter is held at its bound if its gradient is this many standard deviations from 0."""


class Shares(NamedTuple):
    """A term's score, batch by batch."""

    at: Callable[[Array], Array]
    """From a point to (draw, batch). The first draw is the data; any others are made, if the batches are few."""
    scenarios: float
    is_cut: bool = False
    """The batches follow one another in a record, and so may not be independent."""

    def split(self, changes: Array) -> tuple[float, Array]:
        """From the change in each share: that in the term, and a column of deviations."""
        gradients = changes[1:] if len(changes) > 1 else changes.T
        return float(changes[0].sum()), deviations_of(gradients[..., None], changes.shape[1], self.scenarios)


@dataclass(frozen=True)
class Scatter:
    """How the gradient of the `total` at its minimum would vary with other data.

    A prior counts as one more reading: a variable that `has_prior` is whitened, so it adds 1 to both halves.
    """

    total: Function
    terms: Sequence[Shares]
    has_prior: Mask
    box: Box
    point: Array
    is_log_density: bool
    noises: Mask
    """Those of single paths. On average they share no curvature with the other parameters, so none is counted."""

    def errors(self, inert: Mask, tested: Mask, run: Run, stage: Callable[[str], str]) -> Errors:
        """Every rank calls it. Only the intervals of the `tested` may be widened by a test at their ends."""
        count = len(self.point)
        with run.progress.task("standard errors"):
            found = [run.remember(stage(f"errors {i + 1}"), partial(self._along, i)) for i in range(count)]
        curvature, gradient = (np.array([each[key] for each in found]) for key in ("curvature", "gradient"))
        curvature *= self.noises[:, None] == self.noises
        deviations = np.hstack([each["deviations"] for each in found])
        pressed = self.box.at_bound(self.point) & (np.abs(gradient) > _PRESSED * np.linalg.norm(deviations, axis=0))
        errors = self._sandwich(curvature, deviations, inert, pressed)

        relative, factors = errors.standard_errors / self.box.sizes(self.point), np.ones(count)
        for i in np.flatnonzero(tested & np.isfinite(relative) & (relative > _PRECISE * self.is_log_density)).tolist():
            factors[i] = run.remember(stage(f"interval {i + 1}"), partial(self._tested, errors, i))["factor"]
        for term in (number for number, each in enumerate(self.terms) if each.is_cut):
            shifts = np.column_stack([each[f"batches {term}"] for each in found]) @ errors.influence
            added = variance_from_neighbours(shifts) / errors.standard_errors**2
            factors = np.sqrt(factors**2 + np.nan_to_num(added))
        return replace(errors, deviations=errors.deviations * factors)

    def _sandwich(self, curvature: Array, deviations: Array, inert: Mask, pressed: Mask) -> Errors:
        """One parameter should not lose the others: far out on a plateau its differences are mostly rounding, and at a
        bound the curvature may be negative. So each such is set apart in turn, and the fewest losses count."""
        flat = np.abs(np.diag(curvature)) * self.box.sizes(self.point) ** 2 < _FLAT * self.is_log_density
        apart = [(inert | more, pressed) for more in [*np.eye(len(flat), dtype=bool)[flat & ~inert], flat]]
        errors = sandwich(curvature, deviations, inert, pressed)
        if (errors.lost & self.has_prior).any():
            apart.append((inert, self.box.at_bound(self.point)))
        for masks in apart if errors.lost.sum() > 1 else ():
            errors = min(errors, sandwich(curvature, deviations, *masks), key=lambda each: each.lost.sum())
        return errors

    def _along(self, index: int) -> dict[str, ArrayLike]:
        """One parameter's row of the curvature, its gradient, and its column of the deviations."""
        box, point, axis = self.box, self.point, np.arange(len(self.point)) == index
        reach = axis * box.sizes(point) * (_CURVATURE_STEP if self.is_log_density else _ROUGH_STEP)
        low, high = np.maximum(point - reach, box.low), np.minimum(point + reach, box.high)
        curvature = (self.total(high)[1] - self.total(low)[1]) / (high - low)[index]
        step = axis * _SLOPE_STEP * box.inward(point)
        changes = self._changes(point, step, self._at_estimate)
        change, deviations = self._pooled(point, step, changes)
        found = {f"batches {term}": each[0] / step[index] for term, each in enumerate(changes)}
        return found | {
            "curvature": curvature,
            "gradient": change / step[index],
            "deviations": deviations / step[index],
        }

    def _tested(self, errors: Errors, index: int) -> dict[str, float]:
        """The widening of one parameter's error. The others move with it as they are correlated."""
        box, influence = self.box, errors.influence[index]
        route = errors.deviations[:, index] @ errors.deviations / errors.standard_errors[index]
        step = influence * _SLOPE_STEP / np.abs(influence / box.sizes(self.point)).max()

        def statistic(distance: float) -> float:
            moved = self.point + distance * route
            if box.low[index] <= moved[index] <= box.high[index]:
                moved = moved.clip(box.low + np.abs(step), box.high - np.abs(step))
                with suppress(SolveError):
                    changes = self._changes(moved, step, [term.at(moved) for term in self.terms])
                    change, deviations = self._pooled(moved, step, changes)
                    return change / (float(np.linalg.norm(deviations)) or math.inf)
            return math.copysign(math.inf, distance)

        return {"factor": widening(statistic)}

    @cached_property
    def _at_estimate(self) -> list[Array]:
        return [term.at(self.point) for term in self.terms]

    def _changes(self, point: Array, step: Array, shares: Sequence[Array]) -> list[Array]:
        """In each term's `shares`, over a short step from the point that has them."""
        return [term.at(point + step) - before for term, before in zip(self.terms, shares, strict=True)]

    def _pooled(self, point: Array, step: Array, changes: Sequence[Array]) -> tuple[float, Array]:
        """The total's change, and a column of deviations."""
        parts = [term.split(each) for term, each in zip(self.terms, changes, strict=True)]
        parts.append((float(point @ (step * self.has_prior)), step[self.has_prior, None]))
        return sum(change for change, _ in parts), np.vstack([deviations for _, deviations in parts])
