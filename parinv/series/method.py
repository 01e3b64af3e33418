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
from parinv.series.evidence import log_narrowing
from parinv.series.one_sided import Minimum, OneSided
from parinv.storage.checkpoint import FORMER
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.sandwich import Scatter, Shares
from parinv.uncertainty.standard_errors import Errors

MAX_PARAMETERS = 300
_SCANNED_DEVIATIONS = 2.0
"""On either side of a prior's centre."""
_SCREENINGS = 3
"""A wild reading distorts the fit by which the others are judged."""


@runtime_checkable
class Batched(Protocol):
    """A comparison whose score is a sum over independent batches."""

    names: Sequence[str]
    looks_further: bool
    """Whether its parameters are profiled, and its fit cross-validated."""

    @property
    def rows(self) -> int: ...

    @property
    def is_random(self) -> bool: ...

    @property
    def noises(self) -> Sequence[str]:
        """The guesses of its sensors' noise."""

    @property
    def is_likelihood(self) -> bool: ...

    def missing_constant(self, estimate: Array) -> float:
        """What the score of a likelihood lacks of the negative log-density."""

    @property
    def ensemble_variance(self) -> float:
        """That of such a score, over other draws."""

    def shares(self, estimate: Array) -> Shares:
        """As a function of its own parameters."""

    def screened(self, estimate: Array, stage: str) -> Comparison:
        """Without the readings that this fit shows to be wrong; itself, if they are those that it has left out."""

    def influenced(self, influence: Array) -> Comparison:
        """The same, knowing the inverse curvature in its parameters."""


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
        self._problem, self._names = formulation.problem, list(self._space.scalars)
        self._whole = _Whole(formulation.total())
        box, has_prior = self._space.comm.bcast((self._space.box, self._space.has_prior))
        self._box = _BoxWithPriors(box.start, box.low, box.high, has_prior)
        self._rows = sum(each.rows for each in _batched(formulation.comparisons))
        self._is_statistic = np.isin(self._names, formulation.dotted_guesses)
        single_paths = [each for each in _batched(formulation.comparisons) if not each.is_random]
        self._noises = np.isin(self._names, [name for each in single_paths for name in each.noises])
        is_guess = np.isin(self._names, [*formulation.guesses])
        unscanned, settings = self._is_statistic if is_guess.all() else is_guess, self._problem.optimiser
        self._search = Search(self._whole, self._box, self._run, self._names, settings, self._rows, unscanned)
        self._errors: Errors | None = None
        self._influence = np.empty((0, 0))

    def solution(self) -> Solution:
        fit, comparisons = self._screened_fit()
        first = self._solved(fit, comparisons, str)
        solution = with_short_steps(self._formulation, first, self._refit, lambda: self._influence)
        if solution.posterior and all(each.looks_further for each in _batched(solution.comparisons)):
            with suppress(Stopped):
                solution = self._with_limits(solution)
            solution = replace(solution, comparisons=[*map(self._influenced, _batched(solution.comparisons))])
        self._add_evidence(solution)
        return self._reported(solution)

    def _screened_fit(self) -> tuple[Fit, Sequence[Comparison]]:
        comparisons: Sequence[Comparison] = self._formulation.comparisons
        fit = self._scanned_fit(comparisons, str)
        for number in range(1, _SCREENINGS + 1):
            if fit.status == "stopped":
                break
            screened = [
                each.screened(self._whole.values(each.names, fit.point), f"screening {number} of term {term}")
                for term, each in enumerate(_batched(comparisons), 1)
            ]
            if screened == comparisons:
                break
            comparisons, fit = screened, self._scanned_fit(screened, f"{{}}, after screening {number}".format)
        return fit, comparisons

    def _scanned_fit(self, comparisons: Sequence[Comparison], stage: Callable[[str], str]) -> Fit:
        box, search, rule = self._box, self._search, self._problem.terms[0].score
        search.total = self._whole = _Whole(self._formulation.total(comparisons))
        reach = np.where(box.has_prior, _SCANNED_DEVIATIONS, np.inf)
        scanned = Box(box.start, box.low.clip(min=-reach), box.high.clip(max=reach))
        start = search.scan(self._problem.scan, scanned, stage)
        if is_one_score(self._problem):
            search.weight = 1 / (rule.weight or 1.0)
            if not rule.is_log_density:
                # Such a score has the data's units, or their fourth power: a power of ten brings a row's near 1.
                mean = search.weight * abs(np.nanmin(search.scan_values)) / self._rows
                search.weight *= 10.0 ** -round(math.log10(mean or 1.0))
        # Far from the minimum, the noise of a single path would grow to hide its misfit.
        parts = [~self._noises, self._noises] if self._noises.any() else []
        if not parts and self._is_statistic.any() and self._run.checkpoint.get(FORMER):
            parts = [~self._is_statistic]  # a stored point may be from a fit that had no guesses
        return search.fit_in_turn(start, parts, stage)

    def _refit(self, earlier: Solution, comparisons: Sequence[Comparison], stage: Callable[[str], str]) -> Solution:
        self._search.total = self._whole = _Whole(self._formulation.total(comparisons))
        return self._solved(joined(earlier.fit, self._search.fit(earlier.fit.point, stage)), comparisons, stage)

    def _solved(self, fit: Fit, comparisons: Sequence[Comparison], stage: Callable[[str], str]) -> Solution:
        posterior, remarks, self._errors = None, Result(), None
        if fit.status not in ("converged", "stalled"):
            remarks.note("fit.no_errors", cause="the fit has not reached a minimum")
        elif np.sum(~self._is_statistic) > MAX_PARAMETERS:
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

        terms, has_prior = [*map(shares, comparisons)], self._box.has_prior
        scatter = Scatter(whole, terms, has_prior, self._box, point, self._is_log_density, self._noises)
        errors = self._errors = scatter.errors(self._search.inert, ~self._is_statistic, run, stage)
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

    @property
    def _is_log_density(self) -> bool:
        return all(term.score.is_log_density for term in self._problem.terms)

    def _with_limits(self, solution: Solution) -> Solution:
        """A fit that began on a plateau may have stayed there, and goes on from any better point of a profile."""
        found = self._one_sided(solution, str)
        if found.better is not None:
            stage = "{}, from a profile".format
            solution = self._solved(
                joined(solution.fit, self._search.fit(found.better, stage)), solution.comparisons, stage
            )
            found = self._one_sided(solution, stage)
        found.add_to(solution.remarks, self._names)
        if not ((posterior := solution.posterior) and (flat := found.on_plateau)):
            return solution

        def unseen(gradient: Array) -> bool:
            return bool(self._space.comm.bcast(gradient)[flat].any()) or posterior.unseen(gradient)

        held = posterior.held - {self._names[index] for index in flat}
        return replace(solution, posterior=replace(posterior, unseen=unseen, held=held, _deviations_of={}))

    def _one_sided(self, solution: Solution, stage: Callable[[str], str]) -> OneSided:
        if not (self._errors and self._is_log_density):
            return OneSided()
        is_likelihood = all(each.is_likelihood for each in _batched(solution.comparisons))
        is_likelihood &= not any(term.cut for term in self._problem.terms)
        minimum = Minimum(self._whole, self._box, solution.fit.point, self._errors, is_likelihood)
        return minimum.one_sided(~self._box.has_prior, self._names, self._run, stage)

    def _influenced(self, comparison: Batched) -> Comparison:
        own = [self._names.index(name) for name in comparison.names]
        return comparison.influenced(self._influence[np.ix_(own, own)])

    def _add_evidence(self, solution: Solution) -> None:
        """It needs proper priors, and a minimum that no bound holds back."""
        box, comparisons, point = self._box, _batched(solution.comparisons), solution.fit.point
        if not (self._errors and solution.posterior) or solution.posterior.held:
            return
        if box.part(~box.has_prior).is_finite and all(each.is_likelihood for each in comparisons):
            constants = [each.missing_constant(self._whole.values(each.names, point)) for each in comparisons]
            narrowing = log_narrowing(self._errors.curvature, box, point, box.has_prior)
            solution.remarks.summary |= {
                "log_evidence": -(solution.fit.objectives[-1] + sum(constants) + narrowing),
                "log_evidence_error": math.sqrt(sum(each.ensemble_variance for each in comparisons)),
            }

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
