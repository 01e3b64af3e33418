"""The method for any mix of unknowns: quasi-Newton steps in whitened variables, then a Gaussian about the result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import SolveError, Stopped
from parinv.inference.optimiser import joined
from parinv.inference.total import Summand
from parinv.inference.unknowns import Space
from parinv.problem.averaging import Averaging
from parinv.problem.fisher import FisherScoring
from parinv.problem.formulation import Formulation
from parinv.problem.refinement import with_short_steps
from parinv.problem.roles import Comparison, Informative, Solution
from parinv.problem.stages import Workings
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior

_WEIGHT_ROUNDS = 2
_ROUGHLY = 100
"""The factor on the tolerance of fits that only lead to a weight."""


def whitened(formulation: Formulation) -> Solution:
    def refit(earlier: Solution, comparisons: Sequence[Comparison], stage: Callable[[str], str]) -> Solution:
        later = _solution(Workings(formulation, stage), comparisons, earlier.fit.point)
        return replace(later, fit=joined(earlier.fit, later.fit))

    first = _solution(Workings(formulation), formulation.comparisons, formulation.space.box.start)
    return with_short_steps(formulation, first, refit)


def _solution(stages: Workings, comparisons: Sequence[Comparison], start: Array) -> Solution:
    """The default score gives the posterior mean. Another gives its best fit, at the statistics that it finds."""
    if any(isinstance(each, Informative) for each in comparisons):
        return FisherScoring(stages, comparisons, start).solution()
    formulation, likelihoods = stages.formulation, [each.likelihood() for each in comparisons]
    stand_ins = [likelihood or each for likelihood, each in zip(likelihoods, comparisons, strict=True)]
    if any(likelihoods) and stand_ins == list(comparisons) and not any(each.needs_weight for each in comparisons):
        return Averaging(stages, comparisons, start).solution()
    space, deviations = formulation.space, np.empty((0, len(start)))
    if formulation.statistics:
        before = Workings(formulation, lambda name: stages.named(f"statistics, {name}"))
        space, start, deviations = Averaging(before, stand_ins, start).statistics()
    return _best_fit(stages, [each.given(space, start) for each in comparisons], space, start, deviations)


def _best_fit(
    stages: Workings, comparisons: Sequence[Comparison], space: Space, start: Array, deviations: Array
) -> Solution:
    """What is done before a stop or a failed solve is kept."""
    run, remarks, posterior = stages.run, Result(), None
    comparisons = _weighed(stages, comparisons, space, start)
    fit = stages.fit(space, comparisons, start)
    values = space.values(fit.point)
    try:
        run.pause()
        if fit.status in ("converged", "stalled") and stages.settings.enabled:
            expected = [Summand(each.names, each.expected(values)) for each in comparisons]
            rest = stages.curvature("directions", space, fit.point, expected, remarks).holding(stages.held)
            remarks.arrays["field_curvatures"] = rest.curvatures[np.isfinite(rest.curvatures)]
            posterior = Posterior(space, run.layout, run.stream, fit.point, deviations, rest)
    except Stopped:
        pass
    except SolveError as error:
        remarks.note("fit.no_errors", cause=f"beside the estimate {error}")
    return Solution(fit, values, posterior, [each.given(space, fit.point) for each in comparisons], remarks)


def _weighed(stages: Workings, comparisons: Sequence[Comparison], space: Space, start: Array) -> Sequence[Comparison]:
    """An automatic weight depends on the unknowns, so it is found at their start and again at rough fits."""
    point = start
    for number in range(_WEIGHT_ROUNDS + 1 if any(each.needs_weight for each in comparisons) else 0):
        if number:
            point = stages.fit(space, comparisons, start, f"fit for the weight {number}", _ROUGHLY).point
            stages.run.pause()
        names = (f"weight {number}" + (f" of term {term + 1}" if term else "") for term in count())
        comparisons = [each.weighed(space, point, stages.named(next(names))) for each in comparisons]
    return comparisons
