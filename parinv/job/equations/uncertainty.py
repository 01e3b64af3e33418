"""The standard errors of a fit to time series, and what to say of them."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage

from parinv.base.chain import Array, Mask
from parinv.base.errors import SolveError
from parinv.inference.ensembles import all_members
from parinv.job.equations.scoring import Chain
from parinv.job.equations.search import Search
from parinv.job.equations.setup import Setup
from parinv.scores.features import Composed
from parinv.uncertainty.standard_errors import LEVEL, Errors, deviations_of, sandwich, widening

MAX_PARAMETERS = 300
ENOUGH_BATCHES, ENOUGH_SCENARIOS = 20, 20
_MADE_BATCHES, _MADE_VALUES = 200, 2**24
_SLOPE_STEP = 1e-5
_CURVATURE_STEP, _ROUGH_STEP = 1e-3, 1e-2
"""As shares of a parameter's size. The longer step spans the kinks of scores that are made of distances."""
_PRECISE = 0.05
"""A log-density is close to quadratic over errors below this share of a parameter's size."""
_PRESSED = 3.0
"""A parameter is held at its bound if its gradient is this many standard deviations from 0."""
_VAGUE = 0.5 / LEVEL
"""A standard error above this share of a parameter's size says next to nothing."""
_ENTANGLED = 0.95


@dataclass(frozen=True)
class Uncertainty:
    names: Sequence[str]
    point: Array
    errors: Errors
    undetermined: Mask
    at_bound: Mask
    caveats: Sequence[str]

    def summary(self) -> dict[str, Any]:
        names = self.names
        rows = (dict(zip(names, row, strict=True)) for row in self.errors.correlations)
        return {
            "standard_errors": dict(zip(names, self.errors.standard_errors, strict=True)),
            "correlations": dict(zip(names, rows, strict=True)),
            "undetermined_parameters": self._among(self.undetermined),
        }

    def answer(self, truth: Mapping[str, float]) -> str:
        values = [
            f"{name} = {with_error(value, error)}" + (f" (truth {truth[name]:g})" if name in truth else "")
            for name, value, error in zip(self.names, self.point, self.errors.standard_errors, strict=True)
        ]
        meaning = "; ± is one standard error" if np.isfinite(self.errors.standard_errors).any() else ""
        return f"{', '.join(values)}{meaning}."

    def findings(self) -> list[str]:
        lost, held = self.errors.lost, self.errors.held
        sentences = {
            "The data do not determine {}: other values fit as well, alone or in combination.": lost,
            "The data hardly determine {}: the 90% interval is over ± half the value.": self.undetermined & ~lost,
            "At a bound, and pressed against it: {}. The best value lies beyond, and the other errors take this one as "
            "known.": self.at_bound & held,
            "At a bound: {}. The best value may lie beyond, and the standard error ignores the bound.": self.at_bound
            & ~held,
        }
        findings = [text.format(", ".join(self._among(which))) for text, which in sentences.items() if which.any()]
        correlations = np.triu(np.nan_to_num(self.errors.correlations), 1)
        i, j = divmod(int(np.abs(correlations).argmax()), len(correlations))
        if abs(correlations[i, j]) > _ENTANGLED:
            findings.append(
                f"The errors of {self.names[i]} and {self.names[j]} have the correlation {correlations[i, j]:.3f}: "
                "the data determine a combination of them better than either."
            )
        return [*findings, *self.caveats]

    def _among(self, which: Mask) -> list[str]:
        return [name for name, chosen in zip(self.names, which, strict=True) if chosen]


def with_error(value: float, error: float) -> str:
    """To two digits of the error."""
    if not 0 < error < math.inf:
        return f"{value:.6g}" + (" (undetermined)" if error == math.inf else "")
    digits = math.floor(math.log10(max(abs(value), error))) - math.floor(math.log10(error)) + 2
    return f"{value:#.{min(digits, 12)}g}".rstrip(".") + " ± " + f"{error:#.2g}".rstrip(".")


def no_errors(setup: Setup, point: Array, cause: str) -> Uncertainty:
    nothing = np.zeros(len(point), dtype=bool)
    zeros = np.zeros((len(point), len(point)))
    errors = Errors(zeros + np.nan, nothing, ~nothing, zeros, zeros, zeros[0])
    caveats = [f"There are no standard errors, because {cause}."]
    return Uncertainty(list(setup.problem.parameters), point, errors, nothing, nothing, caveats)


def uncertainty_of(setup: Setup, chain: Chain, search: Search, point: Array) -> Uncertainty:
    """Every rank calls it."""
    if len(point) > MAX_PARAMETERS:
        return no_errors(setup, point, f"there are more than {MAX_PARAMETERS} parameters")
    box, run = setup.box, setup.run
    try:
        with run.progress.task("standard errors"):
            scatter = _Scatter(setup, chain, point)
            stages = [setup.stage(f"errors {i + 1}") for i in range(len(point))]
            found = [run.remember(stage, partial(scatter.along, i)) for i, stage in enumerate(stages)]
    except SolveError as error:
        return no_errors(setup, point, f"beside the estimate {error}")
    curvature, deviations = np.array([each["curvature"] for each in found]), np.hstack([e["deviations"] for e in found])
    at_bound, gradient = box.at_bound(point), np.array([each["gradient"] for each in found])
    pressed = at_bound & (np.abs(gradient) > _PRESSED * np.linalg.norm(deviations, axis=0))
    errors = sandwich(curvature, deviations, search.inert, pressed)

    relative, factors = errors.standard_errors / box.sizes(point), np.ones(len(point))
    for i in np.flatnonzero(np.isfinite(relative) & (relative > _PRECISE * setup.job.score.is_log_density)).tolist():
        factors[i] = run.remember(setup.stage(f"interval {i + 1}"), partial(scatter.tested, errors, i))["factor"]
    errors = errors.widened(factors)
    vague = errors.standard_errors > _VAGUE * np.maximum(box.sizes(point), np.abs(box.start))
    caveats = _caveats(setup, chain, scatter.is_made)
    return Uncertainty(list(setup.problem.parameters), point, errors, vague, at_bound, caveats)


class _Scatter:
    """The total's derivatives, by differences, and how its gradient varies between batches."""

    def __init__(self, setup: Setup, chain: Chain, point: Array) -> None:
        self._setup, self._total, self._point = setup, chain.total, point
        self._box, self._sizes = setup.box, setup.box.sizes(point)
        self.is_made = chain.total.batches < max(ENOUGH_BATCHES, 2 * len(point))
        self._draws = [rows[None] for rows in chain.total.observed]
        if self.is_made:
            made = _made_rows(setup, chain, point)
            self._draws = [np.concatenate(pair) for pair in zip(self._draws, made, strict=True)]

    def along(self, index: int) -> dict[str, ArrayLike]:
        """One parameter's row of the curvature, its gradient, and its column of the deviations."""
        box, point, axis = self._box, self._point, np.arange(len(self._point)) == index
        reach = axis * self._sizes * (_CURVATURE_STEP if self._setup.job.score.is_log_density else _ROUGH_STEP)
        low, high = np.maximum(point - reach, box.low), np.minimum(point + reach, box.high)
        curvature = (self._total(high)[1] - self._total(low)[1]) / (high - low)[index]
        step = axis * _SLOPE_STEP * box.inward(point)
        gradient, deviations = self._split((self._shares(point + step) - self._at_estimate) / step[index])
        return {"curvature": curvature, "gradient": gradient, "deviations": deviations}

    def tested(self, errors: Errors, index: int) -> dict[str, float]:
        """The widening of one parameter's error. The others move with it as they are correlated."""
        box, route = self._box, errors.covariance[index] / errors.standard_errors[index]
        step = errors.influence[index] * _SLOPE_STEP / np.abs(errors.influence[index] / self._sizes).max()

        def statistic(distance: float) -> float:
            moved = self._point + distance * route
            if box.low[index] <= moved[index] <= box.high[index]:
                moved = moved.clip(box.low + np.abs(step), box.high - np.abs(step))
                with suppress(SolveError):
                    gradient, deviations = self._split(self._shares(moved + step) - self._shares(moved))
                    return gradient / (float(np.linalg.norm(deviations)) or math.inf)
            return math.copysign(math.inf, distance)

        return {"factor": widening(statistic)}

    @cached_property
    def _at_estimate(self) -> Array:
        return self._shares(self._point)

    def _shares(self, parameters: Array) -> Array:
        return self._total.by_batch(parameters, self._draws)

    def _split(self, slopes: Array) -> tuple[float, Array]:
        """From each batch's slope in each draw, the data's first: the total's slope, and a column of deviations."""
        total = self._total
        gradients = slopes[1:] if self.is_made else slopes.T
        return float(slopes[0].sum()), deviations_of(gradients[..., None], total.batches, total.scenarios)


def _made_rows(setup: Setup, chain: Chain, point: Array) -> list[Array]:
    """Other data that the fitted model might have given, with the same gaps: (draw, batch, row, output)."""
    total, mapped, stream = chain.total, Composed(chain.scored.features), setup.run.stream("errors")
    wanted = max(_MADE_BATCHES, 4 * len(point))
    affordable = max(_MADE_VALUES // chain.batches.observed.size, ENOUGH_BATCHES, len(point) + 2)
    draws, made, first = min(math.ceil(wanted / total.batches) + 1, affordable), [], 0
    for number, (ensemble, rows) in enumerate(zip(total.ensembles, total.observed, strict=True)):
        fresh = replace(ensemble, derivatives="none", draws=ensemble.draws.keyed(stream.child(f"forcing {number}")))
        count = draws * len(rows)
        members = all_members(fresh, point, count if setup.problem.processes else 1, setup.run.layout)
        if setup.problem.processes:
            noise = setup.noise_at(point) * stream.child("noise").normal(
                range(first, first + count), *members.shape[1:]
            )
            values = mapped(members + noise)[0]
        else:
            fitted = mapped(members)[0]
            residuals = rows.reshape(-1, *fitted.shape[1:]) - np.tile(fitted, (len(rows), 1, 1))
            white = stream.normal(range(first, first + draws), *residuals.shape)
            values = rows.reshape(residuals.shape) - residuals + _coloured(white, residuals, fitted, len(point))
        made.append(np.where(np.isnan(rows), np.nan, values.reshape(draws, *rows.shape)))
        first += count
    return made


def _coloured(white: Array, residuals: Array, fitted: Array, parameters: int) -> Array:
    """Noise with the smoothed spectrum of each series' residuals, which are (row, time, series)."""
    times, present = residuals.shape[1], np.maximum((~np.isnan(residuals)).sum(axis=(0, 1)), 1)
    power = (np.abs(fft.fft(np.nan_to_num(residuals), axis=1)) ** 2).sum(axis=0) / present
    # The fit has emptied as many frequencies as it has parameters, so the band must be several times as wide.
    band = min(max(math.isqrt(times), 10 * parameters // len(residuals)) | 1, times)
    power = ndimage.uniform_filter1d(power, band, axis=0, mode="wrap") / max(1 - parameters / present.sum(), 0.1)
    amplitude = np.sqrt(power.clip(0)) + 1e-9 * np.abs(fitted).max(axis=(0, 1))
    return fft.ifft(amplitude * fft.fft(white, axis=2), axis=2).real


def _caveats(setup: Setup, chain: Chain, few: bool) -> list[str]:
    batches, scenarios, caveats = chain.total.batches, chain.total.scenarios, []
    if not setup.problem.processes:
        return ["The standard errors take the residuals for stationary noise; an error of the model is not."] * few
    if few:
        caveats.append(
            f"{batches} batch(es) are too few to show their own scatter, so the standard errors come from batches made "
            "by the fitted model. They are unreliable if the model is wrong."
        )
    if scenarios < ENOUGH_SCENARIOS:
        caveats.append(f"{scenarios} scenario(s) are too few for the estimate or its standard errors to be reliable.")
    elif scenarios < batches:
        caveats.append(
            f"With {scenarios:,} scenarios for {batches:,} batches, {batches / (batches + scenarios):.0%} of the "
            "variance comes from the ensemble: more scenarios would shrink the errors."
        )
    return caveats
