"""The search for a few scalar parameters: a coarse scan, since scores have local minima, then TAO."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from parinv.base.chain import Array, Mask
from parinv.base.errors import SolveError
from parinv.inference.box import Box
from parinv.inference.optimiser import BLIND_PROBES, CLEAR_GAIN, Fit, Variables, joined, value_or_infinity
from parinv.inference.restart import Naming
from parinv.inference.run import Run
from parinv.inference.settings import Optimiser
from parinv.inference.total import Differentiable

_SCANNED_PARAMETERS, _POINTS_EACH = 3, 16
_PROBED_PARAMETERS = 10
_PROFILED_PARAMETERS, _PROFILE_POINTS = 6, 9
_PROBE = 1e-3
_APPROACHES, _NEAR = 3, 10.0
"""So many fits may be spent on coming within so many standard errors of the minimum."""
_ATTEMPTS = 3
_APPROACH_SLOPE = 10.0
"""TAO's first step is then a fifth of the parameters' sizes."""
_ROUNDING = 1e-11
"""The share of the objective below which a line search can see no gain."""


@dataclass(frozen=True)
class _Part:
    """A total as a function of the `chosen` parameters, with the others as at a `point`."""

    total: Differentiable
    point: Array
    chosen: Mask

    def whole(self, parameters: Array) -> Array:
        point = self.point.copy()
        point[self.chosen] = parameters
        return point

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        value, gradient = self.total(self.whole(parameters))
        return value, gradient[self.chosen]

    def value(self, parameters: Array) -> float:
        return self.total.value(self.whole(parameters))


class Search:
    """Every rank makes one, and all find the same point. The `total` is a sum over so many `rows` of data.

    The parameters that are `guesses` are not scanned, and do not count where the parameters must be few.
    """

    def __init__(
        self,
        total: Differentiable,
        box: Box,
        run: Run,
        names: Sequence[str],
        settings: Optimiser,
        rows: int = 1,
        guesses: Mask | None = None,
    ) -> None:
        self._is_asked = np.ones(len(box.start), dtype=bool) if guesses is None else ~guesses
        self.total, self._box, self._run, self._names, self._settings = total, box, run, names, settings
        self._scanned_total, self._rows = total, rows
        self.weight = 1.0
        """It minimises the total times this, which should be on the scale of a log-density."""
        self.scanned = np.empty((0, len(box.start)))
        self.scan_values = np.empty(0)
        """Unweighted, and NaN where the model has no solution."""
        self.failures: list[SolveError] = []
        """Of the points that were tried and passed over."""
        self.trace: list[Array] = []
        """The points that the optimiser evaluated, since this run began or resumed."""
        self.inert = np.zeros(len(box.start), dtype=bool)
        """The parameters that the score does not depend on."""
        self.misled = ""
        """If the fit stalled where the values belie the gradient, the parameter that shows it most."""

    def scan(self, count: int | None, box: Box, stage: Callable[[str], str] = str) -> Array:
        """The best of the start and `count` points between those bounds."""
        asked = box.part(self._is_asked)
        if count is None:
            count = _POINTS_EACH * len(asked.start) if len(asked.start) <= _SCANNED_PARAMETERS else 0
        points = [asked.start, *(asked.spread(count) if count and asked.is_finite else [])]
        self.scanned = np.array([*map(_Part(self.total, box.start, self._is_asked).whole, points)])
        self.scan_values, self._scanned_total = self._values(self.scanned, stage("scan")), self.total
        if np.isnan(self.scan_values).all():
            raise self.failures[0]
        return self.scanned[np.nanargmin(self.scan_values)]

    def fit(self, start: Array, stage: Callable[[str], str] = str) -> Fit:
        """A small gradient is no minimum if the gradient is wrong, or the objective has steps: values must agree.

        `stage` renames the stages.
        """
        fits, self.misled = [], ""
        for attempt in ("", *(f", attempt {number}" for number in range(2, _ATTEMPTS + 1))):
            fit, scale = self._descend(start, stage(f"{{}}{attempt}").format)
            fits.append(fit)
            if fit.status != "converged":
                break
            lower = self._lower_nearby(fit, scale, stage(f"nearby{attempt}"))
            if lower is None:
                break
            start, fit.status = lower, "stalled"
        else:
            self.misled = self._names[int(np.abs((start - fit.point) / self._box.sizes(start)).argmax())]
        return reduce(joined, fits)

    def fit_in_turn(self, start: Array, parts: Sequence[Mask], stage: Callable[[str], str] = str) -> Fit:
        """Each of the `parts` with the rest held, and then all together."""
        fits: list[Fit] = []
        for number, chosen in enumerate(parts, 1):
            part, names = _Part(self.total, start, chosen), np.compress(chosen, self._names).tolist()
            search = Search(part, self._box.part(chosen), self._run, names, self._settings, self._rows)
            search.weight, search.failures = self.weight, self.failures
            fit, _ = search._descend(start[chosen], stage(f"{{}} of part {number}").format)
            self.trace += map(part.whole, search.trace)
            fits.append(replace(fit, point=(start := part.whole(fit.point))))
            if fit.status == "stopped":
                return reduce(joined, fits)
        return reduce(joined, [*fits, self.fit(start, stage)])

    def _lower_nearby(self, fit: Fit, scale: Array, stage: str) -> Array | None:
        """A clearly better point, a standard error or so away. With no gradient, the distance is anyone's guess."""
        box, sizes = self._box, self._box.sizes(fit.point)
        moves = [*(self._probes() * np.minimum(scale, BLIND_PROBES[0] * sizes))]
        moves += [
            share * axis for axis in np.diag(sizes)[self.inert][:_PROBED_PARAMETERS] for share in BLIND_PROBES[1:]
        ]
        points = (fit.point + np.vstack([moves, np.negative(moves)])).clip(box.low, box.high)

        def values() -> dict[str, list[float]]:
            return {"values": [self.weight * value_or_infinity(self.total.value, point) for point in points]}

        found, reached = self._run.remember(stage, values)["values"], fit.objectives[-1]
        margin = max(CLEAR_GAIN, self._settings.tolerance, _ROUNDING * abs(reached))
        return points[found.argmin()] if found.min() < reached - margin else None

    def _descend(self, start: Array, stage: Callable[[str], str]) -> tuple[Fit, Array]:
        """Minimise in units of each parameter's curvature, so that the tolerance means the same in every problem."""
        fits: list[Fit] = []
        point, (gradient, scale) = start, self._gradient_and_scale(start)
        # Far from the minimum, curvature means little and may be negative: approach in units of the parameters' sizes.
        while len(fits) < _APPROACHES and np.linalg.norm(gradient * scale) > _NEAR:
            sizes = self._box.sizes(point)
            factor = _APPROACH_SLOPE / float(np.linalg.norm(gradient * sizes))
            fits.append(self._minimise(point, sizes, factor, stage(f"approach {len(fits) + 1}")))
            point = fits[-1].point
            if fits[-1].status not in ("converged", "stalled"):
                return reduce(joined, fits), scale
            gradient, scale = self._gradient_and_scale(point)
        fit = self._minimise(point, scale, 1.0, stage("fit"))
        if fit.status == "stalled" and fit.gradient_norms[-1] ** 2 < _ROUNDING * abs(fit.objectives[-1]):
            fit.status = "converged"
        return reduce(joined, [*fits, fit]), scale

    def _minimise(self, start: Array, scale: Array, factor: float, stage: str) -> Fit:
        box = self._box

        def point_at(scaled: Array) -> Array:
            return (start + scale * scaled).clip(box.low, box.high)

        def function(scaled: Array) -> tuple[float, Array]:
            self.trace.append(point_at(scaled))
            try:
                value, gradient = self.total(point_at(scaled))
            except SolveError as error:
                self.failures.append(error)
                raise
            return factor * self.weight * value, factor * self.weight * scale * gradient

        bounded = np.isfinite([box.low, box.high]).any()
        bounds = ((box.low - start) / scale, (box.high - start) / scale) if bounded else None
        naming = Naming(self._names, start, scale)
        fit = self._run.minimise(
            function, Variables(np.zeros(len(start)), bounds), self._settings, stage, naming=naming
        )
        objectives, norms = (np.divide(values, factor).tolist() for values in (fit.objectives, fit.gradient_norms))
        return replace(fit, point=point_at(fit.point), objectives=objectives, gradient_norms=norms)

    def profiles(self, best: Array) -> list[tuple[Array, Array]]:
        """For the first few parameters, points that differ from the `best` in it, and the objective there."""
        box, profiles = self._box, []
        if len(best) == 1 and len(self.scanned) > 2 and self.total is self._scanned_total:
            return [(self.scanned, self.scan_values)]
        for index, size in enumerate(box.sizes(best)[: min(self._is_asked.sum(), _PROFILED_PARAMETERS)]):
            points = np.tile(best, (_PROFILE_POINTS, 1))
            low, high = np.clip([best[index] - size / 4, best[index] + size / 4], box.low[index], box.high[index])
            points[:, index] = np.linspace(low, high, _PROFILE_POINTS)
            profiles.append((points, self._values(points, f"profile {index + 1}")))
        return profiles

    def _values(self, points: Array, stage: str) -> Array:
        def evaluate(point: Array) -> dict[str, float | str]:
            try:
                return {"value": self.total.value(point), "failure": ""}
            except SolveError as error:
                return {"value": math.nan, "failure": str(error)}

        with self._run.progress.task(f"{stage}: {len(points)} point(s)"):
            found = [self._run.remember(f"{stage} {i}", partial(evaluate, point)) for i, point in enumerate(points)]
        self.failures += [SolveError(str(each["failure"])) for each in found if str(each["failure"])]
        return np.array([each["value"] for each in found])

    def _probes(self) -> Array:
        """Directions: along each parameter if they are few, or one across all."""
        count = len(self._box.start)
        signs = np.where(self._run.stream.child("probe").generator().random(count) < 0.5, -1.0, 1.0)
        return np.eye(count) if self._is_asked.sum() <= _PROBED_PARAMETERS else signs[None]

    def _gradient_and_scale(self, point: Array) -> tuple[Array, Array]:
        """The gradient that the bounds leave, and 1/√curvature: for each parameter if they are few, or one for all."""
        gradient, inward = self.weight * self.total(point)[1], self._box.inward(point)
        curvature = np.zeros(len(point))
        for probe in self._probes():
            moved = (point + _PROBE * inward * probe).clip(self._box.low, self._box.high)
            with suppress(SolveError):
                change = (self.weight * self.total(moved)[1] - gradient) * inward / _PROBE
                curvature[probe != 0] = abs(change @ probe) / (probe @ probe)
        stiffness = np.maximum(curvature, np.abs(gradient * inward))
        self.inert = stiffness < 1e-9 * self._rows
        blocked = self._box.at_bound(point) & (gradient * inward > 0)
        return np.where(blocked, 0.0, gradient), np.abs(inward) / np.sqrt(np.maximum(stiffness, 1.0))
