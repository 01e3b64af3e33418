"""The long steps of a fit in whitened variables. Each is kept in the checkpoint, under a name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from parinv.base.chain import Array
from parinv.inference.optimiser import Fit, Function, Variables
from parinv.inference.restart import Naming
from parinv.inference.total import Summand, Total, parameters_of
from parinv.inference.unknowns import Space
from parinv.problem.formulation import Formulation
from parinv.problem.roles import Comparison
from parinv.storage.results import Result
from parinv.uncertainty.laplace import Laplace, lanczos

_STEP = 1e-4


class Workings:
    def __init__(self, formulation: Formulation, named: Callable[[str], str] = str) -> None:
        self.formulation, self.named, self.run = formulation, named, formulation.run
        self.settings, space = formulation.problem.uncertainty, formulation.space
        self.held = space.axes(formulation.statistics)
        """The statistics, which no fit moves."""
        self.free = Laplace.holding_only(self.held, space.comm).root

    def total(self, space: Space, comparisons: Sequence[Comparison]) -> Total:
        return replace(self.formulation.total(comparisons), space=space)

    def fit(
        self, space: Space, comparisons: Sequence[Comparison], start: Array, name: str = "fit", looseness: float = 1.0
    ) -> Fit:
        total, statistics = self.total(space, comparisons), start - self.free(start)

        def function(point: Array) -> tuple[float, Array]:
            value, gradient = total(self.free(point) + statistics)
            return value, self.free(gradient)

        variables = Variables.within(space.box, start, space.comm, divided=space.keys is not None)
        fit = self.minimise(function, variables, name, looseness)
        return replace(fit, point=self.free(fit.point) + statistics)

    def resumed(self, comparisons: Sequence[Comparison], start: Array) -> Array:
        """With its scalars where a checkpoint that other code wrote has them, if that is better."""
        space = self.formulation.space
        if space.keys is not None or space.comm.size > 1:
            return start
        values, names = space.values(start), list(space.scalars)
        slopes = space.pull_back(start, dict.fromkeys(names, np.ones((1, 1))))[0, : len(names)] if names else start[:0]
        naming = Naming(names, parameters_of(names, values) - slopes * start[: len(names)], slopes)
        return self.run.start_of(self.total(space, comparisons).value, Variables.within(space.box, start), naming)

    def minimise(self, function: Function, variables: Variables, name: str, looseness: float) -> Fit:
        return self.run.minimise(function, variables, self.formulation.problem.optimiser, self.named(name), looseness)

    def remembered(self, name: str, compute: Callable[[], Array]) -> Array:
        """A vector of the variables."""
        return self.run.remember_point(self.named(name), compute, self.formulation.space.keys is not None)

    def curvature(self, name: str, space: Space, point: Array, summands: Sequence[Summand], remarks: Result) -> Laplace:
        """That of these objectives, by differences of their gradient: an evaluation for each direction."""
        scores, numbers = Total(space, summands, self.run.layout, self.run.timings).score_alone, count(1)

        def product(vector: Array) -> Array:
            self.run.progress.update(f"{self.named(name)} that the data inform: {(number := next(numbers))}")
            moved = self.remembered(f"{name} {number}", lambda: scores(point + _STEP * self.free(vector))[1])
            return self.free(moved - gradient) / _STEP

        gradient = self.remembered(f"{name} 0", lambda: scores(point)[1])
        trial = self.free(space.white_noise(self.run.stream.child("eigenvectors")))
        with self.run.progress.task(self.named(name), announce=False):
            found, enough = lanczos(product, trial, space.comm, self.settings.max_rank)
        if not enough:
            remarks.note("fit.rank_exhausted", rank=self.settings.max_rank)
        return found
