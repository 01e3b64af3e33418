"""The method for any mix of unknowns: quasi-Newton steps in whitened variables, then Laplace's approximation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import SolveError, Stopped
from parinv.inference.optimiser import Fit, Function, Variables, joined
from parinv.inference.total import Summand
from parinv.problem.formulation import Formulation
from parinv.problem.refinement import with_short_steps
from parinv.problem.roles import Comparison, Solution
from parinv.storage.results import Result
from parinv.uncertainty.laplace import Laplace, laplace_at
from parinv.uncertainty.level import LevelPosterior
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.statistics import most_evident

_WEIGHT_ROUNDS = 2
_ROUGHLY, _LEVEL_LOOSENESS = 100, 200
"""Factors on the tolerance of fits that only lead to another."""
_USUAL_RANK = 40


def whitened(formulation: Formulation) -> Solution:
    def refit(earlier: Solution, comparisons: Sequence[Comparison], stage: Callable[[str], str]) -> Solution:
        later = _Whitened(formulation, comparisons, stage).solution(earlier.fit.point)
        return replace(later, fit=joined(earlier.fit, later.fit))

    first = _Whitened(formulation, formulation.comparisons).solution(formulation.space.box.start)
    return with_short_steps(formulation, first, refit)


class _Whitened:
    def __init__(
        self, formulation: Formulation, comparisons: Sequence[Comparison], stage: Callable[[str], str] = str
    ) -> None:
        self._stage = stage
        self._formulation, self._run, self._space = formulation, formulation.run, formulation.space
        self._settings, self._remarks = formulation.problem.uncertainty, Result()
        self._statistics = self._space.axes(formulation.statistics)
        self._comparisons = self._weighed(comparisons)
        self._total = formulation.total(self._comparisons)

    def solution(self, start: Array) -> Solution:
        """What is done before a stop or a failed solve is kept."""
        fit = self._minimise(self._total, start, "fit")
        point, posterior, single = fit.point, None, not self._space.scalars and len(self._space.blocks) == 1
        try:
            self._run.pause()
            if fit.status in ("converged", "stalled") and len(self._statistics):
                fit, posterior = self._over_statistics(fit)
                point = fit.point
            elif fit.status in ("converged", "stalled"):
                levels = self._over_levels(fit.point) if single and len(self._comparisons) == 1 else None
                point = levels.mean if levels else fit.point
                if levels and self._settings.enabled:
                    rest = self._laplace(point, levels.axis[None], math.ceil(1.4 * levels.rank) + 10)
                    posterior = replace(self._posterior(point, levels.deviations, rest), at_quantile=levels.at_quantile)
                elif self._settings.enabled:
                    posterior = self._posterior(point, self._statistics, self._laplace(point, self._statistics))
        except Stopped:
            pass
        except SolveError as error:
            self._remarks.note("fit.no_errors", cause=f"beside the estimate {error}")
        return Solution(fit, self._space.values(point), posterior, self._comparisons, self._remarks)

    def _minimise(self, function: Function, start: Array, stage: str, looseness: float = 1.0) -> Fit:
        """With the statistics as they are at `start`."""
        space, free = self._space, Laplace.holding_only(self._statistics, self._space.comm).root

        def held(point: Array) -> tuple[float, Array]:
            value, gradient = function(point)
            return value, free(gradient)

        variables = Variables.within(space.box, start, space.comm, divided=space.keys is not None)
        settings = self._formulation.problem.optimiser
        return self._run.minimise(
            held if len(self._statistics) else function, variables, settings, self._stage(stage), looseness
        )

    def _weighed(self, comparisons: Sequence[Comparison]) -> Sequence[Comparison]:
        """An automatic weight depends on the unknowns, so it is found at their start and again at rough fits."""
        point = start = self._space.box.start
        for number in range(_WEIGHT_ROUNDS + 1 if any(each.needs_weight for each in comparisons) else 0):
            if number:
                total = self._formulation.total(comparisons)
                point = self._minimise(total, start, f"fit for the weight {number}", _ROUGHLY).point
                self._run.pause()
            stages = (f"weight {number}" + (f" of term {term + 1}" if term else "") for term in count())
            comparisons = [each.weighed(self._space, point, self._stage(next(stages))) for each in comparisons]
        return comparisons

    def _over_levels(self, mode: Array) -> LevelPosterior | None:
        iterations = self._remarks.summary["level_iterations"] = []

        def minimise(function: Function, position: float) -> Fit:
            fit = self._minimise(function, np.zeros(len(mode)), f"level {position:+.3f}", _LEVEL_LOOSENESS)
            iterations.append(fit.iterations)
            self._run.pause()
            return fit

        return self._comparisons[0].levels(self._space, mode, minimise) if self._settings.average_level else None

    def _over_statistics(self, first: Fit) -> tuple[Fit, Posterior]:
        box, numbers, fits, rest = self._space.box, count(1), [first], list[Laplace]()

        def fitted(start: Array) -> tuple[Array, float]:
            stage = f"statistics {next(numbers)}"
            fits.append(self._minimise(self._total, start.clip(box.low, box.high), stage, _ROUGHLY))
            self._run.pause()
            rest[:] = [self._laplace(fits[-1].point, self._statistics)]
            return fits[-1].point, self._run.layout.world.bcast(fits[-1].objectives[-1] + rest[0].log_narrowing)

        point, deviations, found = most_evident(fitted, first.point, self._statistics, self._space.comm)
        fit = joined(first, self._minimise(self._total, point, "last fit"))
        fit.status = fit.status if found else "iteration limit"
        return fit, self._posterior(fit.point, deviations, rest[0])

    def _laplace(self, point: Array, held: Array, rank: int = _USUAL_RANK) -> Laplace:
        values, vague = self._space.values(point), ~self._space.has_prior
        expected = replace(self._total, summands=[Summand(c.names, c.expected(values)) for c in self._comparisons])

        def function(trial: Array) -> tuple[float, Array]:
            self._run.pause()
            value, gradient = expected(trial)
            return value, gradient + vague * (trial - point)  # a scalar with no prior gets a wide one here

        trial = self._space.white_noise(self._run.stream.child("eigenvectors"))
        with self._run.progress.task("finding the directions that the data inform"):
            found, enough = laplace_at(
                function, point, trial, self._space.comm, range(rank, self._settings.max_rank), held
            )
        if not enough:
            self._remarks.note("fit.rank_exhausted", rank=self._settings.max_rank)
        return found

    def _posterior(self, point: Array, deviations: Array, rest: Laplace) -> Posterior:
        self._remarks.arrays["field_curvatures"] = rest.curvatures[np.isfinite(rest.curvatures)]
        return Posterior(self._space, self._run.layout, self._run.stream, point, deviations, rest)
