"""Parameters that the data bound on one side only, of which a standard error says nothing true."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from parinv.base.chain import Array, Mask
from parinv.base.randomness import NINETY_PERCENT
from parinv.inference.box import Box
from parinv.inference.optimiser import CLEAR_GAIN
from parinv.inference.profile import Profile
from parinv.inference.run import Run
from parinv.inference.total import Differentiable
from parinv.storage.results import Result
from parinv.uncertainty.standard_errors import Errors

_LOOSE, _MOST_PROFILED = 0.25, 6
"""So many are profiled, of those whose error is over this share of their size."""
_PLATEAU = 10.0
"""Values that fit alike over such a factor have no standard error."""


@dataclass
class OneSided:
    limits: dict[int, tuple[float, float]] = field(default_factory=dict)
    """By the parameter's position: the limit that the data set, and the user's bound on the other side."""
    better: Array | None = None
    """A clearly better point than the estimate, if the profiles met one."""

    @property
    def on_plateau(self) -> list[int]:
        return [index for index, (limit, end) in self.limits.items() if abs(end) > _PLATEAU * abs(limit)]

    def add_to(self, result: Result, names: Sequence[str]) -> None:
        found = result.summary["one_sided_parameters"] = {
            names[index]: {"at_least" if end > limit else "at_most": limit}
            for index, (limit, end) in sorted(self.limits.items())
        }
        if found:
            result.lead("series.one_sided", limits=found)


@dataclass(frozen=True)
class Minimum:
    total: Differentiable
    box: Box
    point: Array
    errors: Errors
    is_likelihood: bool
    """Otherwise the sandwich's errors tell the scale of the total."""

    def one_sided(self, free: Mask, names: Sequence[str], run: Run, stage: Callable[[str], str]) -> OneSided:
        """Among those that are `free` of a prior. Every rank calls it."""
        errors, found, gain = self.errors, OneSided(), 2 * CLEAR_GAIN
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = errors.standard_errors**2 / np.diag(errors.influence)
            finite = ratios[np.isfinite(ratios) & free]
            unit = 1.0 if self.is_likelihood or not len(finite) else float(np.median(finite))
            scales = np.sqrt(unit / np.abs(np.diag(errors.curvature)))
        # On a slope that flattens out, the sandwich's error may be small while the curvature is nearly none.
        widths = np.fmax(errors.standard_errors, np.fmax(np.sqrt(unit * np.diag(errors.influence).clip(0)), scales))
        looseness = run.layout.world.bcast(free * np.nan_to_num(widths / self.box.sizes(self.point)))
        for index in np.argsort(-looseness)[:_MOST_PROFILED].tolist():
            if looseness[index] > _LOOSE:
                with run.progress.task(name := stage(f"limits of {names[index]}")):
                    profile = run.remember(name, partial(self._profiled, index, scales, unit, run))
                if not math.isnan(profile["limit"]):
                    found.limits[index] = float(profile["limit"]), float(profile["end"])
                if profile["gain"] > gain:
                    found.better, gain = profile["best"], float(profile["gain"])
        return found

    def _profiled(self, index: int, scales: Array, unit: float, run: Run) -> dict[str, ArrayLike]:
        profile = Profile(_Scaled(self.total, 1 / unit), self.box, self.point, scales, index, run)
        limit, end = profile.one_sided(NINETY_PERCENT**2 / 2)
        return {"limit": limit, "end": end, "best": profile.best, "gain": profile.gain}


@dataclass(frozen=True)
class _Scaled:
    total: Differentiable
    factor: float

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        value, gradient = self.total(parameters)
        return self.factor * value, self.factor * gradient

    def value(self, parameters: Array) -> float:
        return self.factor * self.total.value(parameters)
