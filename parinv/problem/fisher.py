"""The method for terms that know their curvature: short quasi-Newton fits, each in the metric of the posterior so far.

Records of thousands of readings pin hundreds of directions far more tightly than the priors do, and a fit in the
priors' own metric would take thousands of steps. Between the fits, the statistics are averaged over by `Evidence`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.special import expit

from parinv.base.chain import Array
from parinv.base.errors import SolveError, Stopped
from parinv.base.parallel import summed
from parinv.inference.optimiser import Fit, Variables, joined
from parinv.inference.total import Summand
from parinv.problem.roles import Comparison, Informative, Solution
from parinv.problem.stages import Workings
from parinv.storage.results import Result
from parinv.uncertainty.approximation import Approximation
from parinv.uncertainty.evidence import Average, Evidence
from parinv.uncertainty.laplace import Laplace
from parinv.uncertainty.linearised import Adjustment, LinearTerm, Remainder
from parinv.uncertainty.posterior import Posterior

_ROUNDS, _ITERATIONS = 15, 30
"""A metric that has not led to the minimum in so many iterations is out of date."""
_CLEAR = 4.0
"""In standard errors: a bound that is further off than this is none."""
_SETTLED = 0.5
"""In standard errors: the most that the last round moves a statistic, or all else in the root mean square."""
_BETTER = 0.1
"""A minimum that is lower by less than this is the same one, or as good."""

_Settled = tuple[Approximation[LinearTerm], Average | None, str]


class FisherScoring:
    """Comparisons that are not `Informative` take part by their objectives. Every rank makes one."""

    def __init__(self, stages: Workings, comparisons: Sequence[Comparison], start: Array) -> None:
        self._stages, self._run, self._comparisons = stages, stages.run, comparisons
        self._space, self._point, self._names = stages.formulation.space, start, stages.formulation.statistics
        self._priors = {name: prior for each in comparisons for name, prior in getattr(each, "priors", {}).items()}
        self._fits, self._remarks = list[Fit](), Result()
        self._minima: list[Array] = []
        """The step to each other minimum, times the root of its probability. These widen the errors."""

    def solution(self) -> Solution:
        """What is done before a stop or a failed solve is kept."""
        posterior, status = None, "stopped"
        try:
            self._point = self._stages.resumed(self._comparisons, self._point)
            near, average, status = self._best_settled()
            if status == "converged":
                near, status = self._by_their_rules(near)
            if status == "converged":
                posterior = self._posterior(near, average) if self._stages.settings.enabled else None
        except Stopped:
            status = "stopped"
            if not self._fits:
                raise
        except SolveError as error:
            if not self._fits:
                raise
            status = "stalled"
            self._remarks.note("fit.no_errors", cause=f"beside the estimate {error}")
        fit = replace(reduce(joined, self._fits), point=self._point, status=status)  # type: ignore[arg-type]
        comparisons = [each.given(self._space, self._point) for each in self._comparisons]
        return Solution(fit, self._space.values(self._point), posterior, comparisons, self._remarks)

    def _best_settled(self) -> _Settled:
        best, own = self._settle(), [each for each in self._comparisons if isinstance(each, Informative)]
        rivals = [rival for each in own for rival in each.rivals(self._space, self._point)]
        for number, rival in enumerate(rivals if best[2] == "converged" else (), 1):
            kept, found = (self._space, self._point, self._comparisons, self._fits, self._remarks), None
            least, self._point, self._fits, self._remarks = self._fits[-1].objectives[-1], rival, [], Result()
            try:
                with suppress(SolveError):
                    found = self._settle(f"start {number + 1}, ")
            finally:
                excess = self._fits[-1].objectives[-1] - least if found and found[2] == "converged" else np.inf
                self._minima.append((self._point - kept[1]) * expit(-abs(excess)) ** 0.5)
                if found and excess < -_BETTER:
                    best, self._fits = found, [*kept[3], *self._fits]
                else:
                    self._space, self._point, self._comparisons, self._fits, self._remarks = kept
        return best

    def _settle(self, prefix: str = "") -> _Settled:
        is_fit, limit = False, self._stages.formulation.problem.optimiser.max_iterations
        for number in range(1, _ROUNDS + 1):
            name, values = f"{prefix}round {number}", self._space.values(self._point)
            self._run.pause()
            with self._run.progress.task(f"{name}: finding the curvature"):
                self._comparisons = [
                    each.renewed(values, self._stages.named(f"{name}, term {n}"))
                    if isinstance(each, Informative)
                    else each
                    for n, each in enumerate(self._comparisons, 1)
                ]
                near, average, unrest = self._near(name), None, np.inf
                if is_fit:  # away from a fit, what the linearisation misses would pass for a rough field
                    near, average, unrest = self._averaged(near, name)
            is_fit, move = self._fit(near, name)
            is_final = all(each.is_final for each in self._comparisons if isinstance(each, Informative))
            if self._run.layout.world.bcast(is_final and is_fit and max(unrest, move) < _SETTLED):
                return replace(near, point=self._point), average, "converged"
            if sum(each.iterations for each in self._fits) >= limit:
                return near, average, "iteration limit"
        self._remarks.note("fit.unsettled", rounds=_ROUNDS)
        return replace(near, point=self._point), average, "converged" if is_fit else self._fits[-1].status

    def _near(self, name: str) -> Approximation[LinearTerm]:
        space, point, values = self._space, self._point, self._space.values(self._point)
        own = [each for each in self._comparisons if isinstance(each, Informative)]
        terms = [term for each in own if (term := each.linear(space, point))]
        rows = [each.curvature(space, point) for each in own]
        if summands := [Summand(e.names, e.expected(values)) for e in self._comparisons if e not in own]:
            rows.append(self._stages.curvature(f"{name}, directions", space, point, summands, self._remarks).rows)
        adjustments = [Adjustment(Remainder.none(term.readings), values) for term in terms]
        return Approximation.at(space, point, terms, adjustments).with_others(np.vstack(rows))

    def _averaged(
        self, near: Approximation[LinearTerm], name: str
    ) -> tuple[Approximation[LinearTerm], Average | None, float]:
        """Moved to the statistics' mean, and by how many of their errors."""
        stages, space = self._stages, near.space
        if not self._names:
            return near, None, 0.0

        def found() -> dict[str, Array]:
            self._run.progress.update(f"{stages.named(name)}: averaging over the statistics")
            return vars(Evidence(near, self._names, self._priors, 0.0, self._run).average())

        average = Average(**self._run.remember(stages.named(f"{name}, average"), found))
        moves = average.variables - summed(space.comm, stages.held @ near.point)
        values = space.values(point := near.point + moves @ stages.held)
        adjustments = [each._replace(statistics=values) for each in near.adjustments]
        priors = {field: each.at(values) for field, each in self._priors.items()}
        near = replace(near, point=point, adjustments=adjustments).carried(space.with_priors(priors))
        self._space, self._point = near.space, near.point
        return near, average, float(np.abs(moves / average.errors).max())

    def _fit(self, near: Approximation[LinearTerm], name: str, iterations: int = _ITERATIONS) -> tuple[bool, float]:
        """Whether it came close to a minimum, and how far it moved. Scalars near a bound keep their own metric."""
        stages, space, origin, box = self._stages, self._space, self._point, self._space.box
        total, rows = stages.total(space, self._comparisons), stages.free(near.rows())
        metric = Laplace.of_rows(rows, space.comm)
        variances = 1 - (metric.curvatures / (1 + metric.curvatures)) @ metric.directions**2
        is_near = np.minimum(origin - box.low, box.high - origin) ** 2 < _CLEAR**2 * variances
        if space.comm.allreduce(int(is_near.any())):
            metric = Laplace.of_rows(rows * ~is_near, space.comm)
        scales = 1 / np.sqrt(1 + is_near * np.sum(rows**2, axis=0))
        held, settings = metric.holding(stages.held), stages.formulation.problem.optimiser

        def root(vector: Array) -> Array:
            return scales * held.root(vector)

        def function(scaled: Array) -> tuple[float, Array]:
            point = (moved := origin + root(scaled)).clip(box.low, box.high)
            value, gradient = total(point)
            return value, root(gradient * (is_near | (point == moved)))

        low, high = ((bound - origin) / scales for bound in (box.low, box.high))
        steps = replace(box, low=np.where(is_near, low, -np.inf), high=np.where(is_near, high, np.inf))
        variables = Variables.within(steps, 0 * origin, space.comm, space.keys is not None)
        settings = settings.model_copy(update={"max_iterations": min(iterations, settings.max_iterations)})
        looseness = min(each.looseness for each in self._comparisons if isinstance(each, Informative))
        fit = self._run.minimise(function, variables, settings, stages.named(name), looseness)
        self._fits.append(fit)
        self._point = (origin + root(fit.point)).clip(box.low, box.high)
        self._run.pause()
        told = max(np.sum(metric.curvatures / (1 + metric.curvatures)), 1.0)
        gain, left = fit.objectives[0] - fit.objectives[-1], fit.gradient_norms[-1]
        return fit.status == "converged" or left**2 < _SETTLED**2 * told, float(np.sqrt(2 * abs(gain) / told))

    def _by_their_rules(self, near: Approximation[LinearTerm]) -> tuple[Approximation[LinearTerm], str]:
        values, before = self._space.values(self._point), self._comparisons
        self._comparisons = [each.by_rule(values) if isinstance(each, Informative) else each for each in before]
        if self._comparisons == before:
            return near, "converged"
        efficiency = min(each.efficiency for each in self._comparisons if isinstance(each, Informative))
        near = replace(near, others=efficiency**0.5 * near.others)
        is_fit, _ = self._fit(near, "fit", _ROUNDS * _ITERATIONS)
        return replace(near, point=self._point), "converged" if is_fit else self._fits[-1].status

    def _posterior(self, near: Approximation[LinearTerm], average: Average | None) -> Posterior:
        stages, deviations = self._stages, np.empty((0, len(self._point)))
        rest = Laplace.of_rows(stages.free(near.rows()), near.space.comm)
        self._remarks.arrays["field_curvatures"] = rest.curvatures[::-1]
        if average:
            deviations = near.least_steps(average.responses) + average.root @ stages.held
        rest, own = rest.holding(stages.held), [each for each in self._comparisons if isinstance(each, Informative)]
        strays = rest.root(rest.root(np.vstack([each.strays(near.space, near.point) for each in own])))
        deviations = np.vstack([deviations, strays, *self._minima])
        return Posterior(near.space, self._run.layout, self._run.stream, near.point, deviations, rest)
