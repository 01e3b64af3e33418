"""The method for scalars of time series: a scan, quasi-Newton steps, and the sandwich for the errors."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np

from parinv.base.chain import Array, Mask
from parinv.base.errors import SolveError, Stopped
from parinv.inference.box import Box
from parinv.inference.optimiser import Fit, joined
from parinv.inference.scan import Search
from parinv.inference.total import Total, parameters_of
from parinv.problem.formulation import Formulation
from parinv.problem.refinement import is_one_score, with_short_steps
from parinv.problem.roles import Comparison, Solution
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.sandwich import Scatter, Shares

MAX_PARAMETERS = 300
_SCANNED_DEVIATIONS = 2.0
"""On either side of a prior's centre."""


@runtime_checkable
class Batched(Protocol):
    """A comparison whose score is a sum over independent batches."""

    names: Sequence[str]

    @property
    def rows(self) -> int: ...

    def shares(self, estimate: Array) -> Shares:
        """As a function of its own parameters."""


def scanned(formulation: Formulation) -> Solution:
    return _Scanned(formulation).solution()


@dataclass(frozen=True)
class _BoxWithPriors(Box):
    has_prior: Mask

    def sizes(self, point: Array) -> Array:
        """A prior's deviation is a large change, however near 0 its whitened variable is."""
        return np.where(self.has_prior, np.minimum(1.0, self.high - self.low), super().sizes(point))


@dataclass(frozen=True)
class _Whole:
    """A total of points that every rank holds whole. Of the ranks that share a mesh, only the first has the scalars."""

    total: Total

    def own(self, rows: Array) -> Array:
        return rows[..., :0] if self.total.space.comm.rank else rows

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        return self.total.space.comm.bcast(self.total(self.own(parameters)))

    def value(self, parameters: Array) -> float:
        return self.total.value(self.own(parameters))

    def values(self, names: Sequence[str], point: Array) -> Array:
        return parameters_of(names, self.total.space.values(self.own(point)))


class _Scanned:
    def __init__(self, formulation: Formulation) -> None:
        self._formulation, self._run, self._space = formulation, formulation.run, formulation.space
        self._problem, self._names, self._whole = (
            formulation.problem,
            list(self._space.scalars),
            _Whole(formulation.total()),
        )
        box, has_prior = self._space.comm.bcast((self._space.box, self._space.has_prior))
        self._box = _BoxWithPriors(box.start, box.low, box.high, has_prior)
        self._rows = sum(each.rows for each in _batched(formulation.comparisons))
        self._search = Search(self._whole, self._box, self._run, self._names, self._problem.optimiser, self._rows)
        self._influence = np.empty((0, 0))

    def solution(self) -> Solution:
        box, search, rule = self._box, self._search, self._problem.terms[0].score
        reach = np.where(box.has_prior, _SCANNED_DEVIATIONS, np.inf)
        start = search.scan(self._problem.scan, Box(box.start, box.low.clip(min=-reach), box.high.clip(max=reach)))
        if is_one_score(self._problem):
            search.weight = 1 / (rule.weight or 1.0)
            if not rule.is_log_density:
                # Such a score has the data's units, or their fourth power: a power of ten brings a row's near 1.
                mean = search.weight * abs(np.nanmin(search.scan_values)) / self._rows
                search.weight *= 10.0 ** -round(math.log10(mean or 1.0))
        first = self._solved(search.fit(start), self._formulation.comparisons, str)
        return self._reported(with_short_steps(self._formulation, first, self._refit, lambda: self._influence))

    def _refit(self, earlier: Solution, comparisons: Sequence[Comparison], stage: Callable[[str], str]) -> Solution:
        self._search.total = self._whole = _Whole(self._formulation.total(comparisons))
        return self._solved(joined(earlier.fit, self._search.fit(earlier.fit.point, stage)), comparisons, stage)

    def _solved(self, fit: Fit, comparisons: Sequence[Comparison], stage: Callable[[str], str]) -> Solution:
        posterior, remarks = None, Result()
        if fit.status not in ("converged", "stalled"):
            remarks.note("fit.no_errors", cause="the fit has not reached a minimum")
        elif len(self._names) > MAX_PARAMETERS:
            remarks.note("fit.no_errors", cause=f"there are more than {MAX_PARAMETERS} parameters")
        else:
            try:
                posterior = self._posterior(fit.point, _batched(comparisons), stage)
            except SolveError as error:
                remarks.note("fit.no_errors", cause=f"beside the estimate {error}")
        return Solution(fit, self._space.values(self._whole.own(fit.point)), posterior, comparisons, remarks)

    def _posterior(self, point: Array, comparisons: Sequence[Batched], stage: Callable[[str], str]) -> Posterior:
        whole, space, run = self._whole, self._space, self._run

        def shares(comparison: Batched) -> Shares:
            own = partial(whole.values, comparison.names)
            found = comparison.shares(own(point))
            return found._replace(at=lambda trial: found.at(own(trial)))

        is_log_density = all(term.score.is_log_density for term in self._problem.terms)
        scatter = Scatter(whole, [*map(shares, comparisons)], self._box.has_prior, self._box, point, is_log_density)
        errors = scatter.errors(self._search.inert, run, stage)
        slopes = space.comm.bcast(space.pull_back(whole.own(point), dict.fromkeys(self._names, np.ones((1, 1)))))
        self._influence = slopes.T * errors.influence * slopes
        return Posterior(
            space,
            run.layout,
            run.stream,
            whole.own(point),
            whole.own(errors.deviations),
            unseen=lambda gradient: errors.is_unseen(space.comm.bcast(gradient)),
            held=frozenset(np.compress(errors.held, self._names).tolist()),
        )

    def _reported(self, solution: Solution) -> Solution:
        """The objective is told as the mean score of a row, whatever the search scaled it by."""
        search, result, fit = self._search, solution.remarks, solution.fit

        def values_at(points: Sequence[Array] | Array) -> Array:
            return np.reshape([self._whole.values(self._names, each) for each in points], (-1, len(self._names)))

        if np.nanargmin(search.scan_values):
            result.note("series.scanned", count=len(search.scanned))
        result.note("series.misled", name=search.misled)
        result.note("series.passed_over", failures=[str(each) for each in search.failures])
        result.summary["initial_objective"] = search.scan_values[0] / self._rows
        result.summary["failed_points"] = len(search.failures)
        result.arrays["history/parameters"] = values_at(search.trace)
        with suppress(Stopped):
            for index, (points, scores) in enumerate([] if fit.status == "stopped" else search.profiles(fit.point)):
                result.arrays[f"profiles/{index}/parameter"] = values_at(points)[:, index]
                result.arrays[f"profiles/{index}/score"] = scores / self._rows
        objectives = [value / (search.weight * self._rows) for value in fit.objectives]
        return replace(solution, fit=replace(fit, objectives=objectives))


def _batched(comparisons: Sequence[Comparison]) -> list[Batched]:
    return [each for each in comparisons if isinstance(each, Batched)]
