"""Time steps that are short enough: they are all halved until that no longer moves the answer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, Self, TypeVar, runtime_checkable

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.inference.run import Run
from parinv.inference.total import Differentiable
from parinv.inference.unknowns import Scalar, box_of
from parinv.problem.definition import Problem
from parinv.problem.formulation import Formulation
from parinv.problem.roles import Comparison, Solution

MOST_HALVINGS = 6
"""Records with no noise would ask for halvings without end."""
FIT_FLOOR = 1e-6
"""As a share of an unknown's size, about the least move that the optimisers can tell."""
SHARE = 1 / 3
"""Of a standard error. A smaller bias takes under 2% off the coverage of a 90% interval."""
_LONGEST_LEAP = 3
"""Halvings at once. The order of a scheme says little of steps that are far too long."""
_LINEAR, _CLOSE, _MOST_CORRECTIONS = 3.0, 0.05, 4
"""One Newton step tells a move of so many standard errors. A longer one is corrected until it changes by this share."""


class Stepped(Protocol):
    """A model on its time steps."""

    run: Run

    @property
    def halvings(self) -> int: ...

    @property
    def order(self) -> int: ...

    @property
    def has_fixed_steps(self) -> bool:
        """If so, their error is only told."""

    def halvings_with_room(self, most: int) -> int: ...

    def halved(self, count: int = 1) -> Self: ...

    def stage(self, name: str) -> str: ...


T = TypeVar("T")
S = TypeVar("S", bound=Stepped)


@dataclass(frozen=True)
class Shift:
    """How some values move when the steps are shortened."""

    names: Sequence[str]
    moves: Array
    errors: Array
    """The values' standard errors."""
    floors: Array
    """Moves that are not worth more steps, however small the errors."""

    @property
    def in_errors(self) -> Array:
        return _ratios(self.moves, self.errors)

    def halvings_needed(self, order: int) -> int:
        excess = _ratios(self.moves, np.fmax(SHARE * self.errors, self.floors)).max()
        return math.ceil(min(math.log2(max(excess, 1.0)) / order, _LONGEST_LEAP))


@dataclass(frozen=True)
class Steps:
    """How good the steps that were used are."""

    shift: Shift | None = None
    """To steps of no length, if they were tested."""
    obstacle: str = ""
    """Why they were not halved, or not tried."""


def followed(newton_step: Callable[[Array], Array], errors: Array) -> Array:
    """An estimate's move to halved steps. `newton_step` takes the move so far, and keeps the estimate's curvature."""
    moves = newton_step(np.zeros(len(errors)))
    length = _ratios(moves, errors).max()
    for _ in range(_MOST_CORRECTIONS):
        if length <= max(_LINEAR, _CLOSE * _ratios(moves, errors).max()):
            break
        try:
            change = newton_step(moves)
        except SolveError:
            break
        if _ratios(change, errors).max() >= length:
            break
        moves, length = moves + change, _ratios(change, errors).max()
    return moves


def _ratios(moves: Array, scales: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(np.abs(moves) / scales, posinf=np.inf)


def refined(
    setup: S, outcome: T, shift_of: Callable[[T, S], Shift | str], again: Callable[[T, S], T]
) -> tuple[T, S, Steps]:
    """Halve all steps until that no longer moves the `outcome`, unless they are fixed. Every rank calls it.

    `shift_of` tells the move to steps half as long, or why it cannot. `again` carries an outcome to shorter steps.
    """
    while room := setup.halvings_with_room(MOST_HALVINGS + 1 - setup.halvings):
        try:
            shift = shift_of(outcome, setup)
        except SolveError as error:
            shift = f"on halved steps {error}"
        if isinstance(shift, str):
            return outcome, setup, Steps(obstacle=shift)
        shift = replace(shift, moves=shift.moves / (1 - 2.0**-setup.order))  # to no length, by Richardson's rule
        needed = setup.run.layout.world.bcast(shift.halvings_needed(setup.order))
        if setup.has_fixed_steps or not needed:
            return outcome, setup, Steps(shift)
        if room == 1:  # that halving is for the test of the last steps
            at_limit = setup.halvings == MOST_HALVINGS
            cause = "no more halvings are made; lower model.dt" if at_limit else "there is no room for more steps"
            return outcome, setup, Steps(shift, cause)
        setup = setup.halved(min(needed, room - 1))
        outcome = again(outcome, setup)
    return outcome, setup, Steps(obstacle="there is no room for twice as many steps")


@runtime_checkable
class Refinable(Protocol):
    """A comparison whose unknowns are all scalars, and whose model takes time steps."""

    @property
    def stepped(self) -> Stepped | None:
        """None if the steps need no test, as when they made the data too."""

    @property
    def noises(self) -> Sequence[str]:
        """The guesses of its sensors' noise."""

    def on(self, halvings: int) -> Comparison:
        """With the steps halved so often in all."""

    def judged(self, steps: Steps) -> Comparison:
        """The same, to report this."""

    def before_halving(self) -> Differentiable:
        """Its objective under the draws of halved steps."""


Refit = Callable[[Solution, Sequence[Comparison], Callable[[str], str]], Solution]
"""It goes on from a solution with slightly different comparisons. The function renames its stages."""


def with_short_steps(
    formulation: Formulation, solution: Solution, refit: Refit, influence: Callable[[], Array] | None = None
) -> Solution:
    """Refine each term that has steps, in turn. Every rank calls it.

    `influence` gives the inverse curvature in the scalars at the last fit, if that is not the posterior's covariance.
    """
    for number, comparison in enumerate(solution.comparisons):
        if isinstance(comparison, Refinable) and comparison.stepped:
            term = _RefinedTerm(formulation, number, influence)
            solution, _, steps = refined(comparison.stepped, solution, term.shift, partial(term.again, refit))
            solution = replace(solution, comparisons=term.among(solution, term.of(solution).judged(steps)))
    return solution


@dataclass(frozen=True)
class _RefinedTerm:
    formulation: Formulation
    number: int
    influence: Callable[[], Array] | None

    def of(self, solution: Solution) -> Refinable:
        comparison = solution.comparisons[self.number]
        assert isinstance(comparison, Refinable)
        return comparison

    def among(self, solution: Solution, comparison: Comparison) -> list[Comparison]:
        return [comparison if number == self.number else each for number, each in enumerate(solution.comparisons)]

    def stage(self, setup: Stepped, name: str) -> str:
        return setup.stage(name) + (f" of term {self.number + 1}" if self.number else "")

    def again(self, refit: Refit, earlier: Solution, setup: Stepped) -> Solution:
        return refit(earlier, self.among(earlier, self.of(earlier).on(setup.halvings)), partial(self.stage, setup))

    def shift(self, solution: Solution, setup: Stepped) -> Shift | str:
        """Newton's method, on the change that halved steps make to the term's gradient."""
        if not (posterior := solution.posterior):
            return "there are no standard errors to compare it with"
        problem, space, run = self.formulation.problem, self.formulation.space, setup.run
        names, box, comparison = list(space.scalars), box_of(space.scalars), self.of(solution)
        point = np.array([solution.values[name][0] for name in names])
        errors = np.array([posterior.local_std(name)[0] for name in names])
        unit = dict(zip(names, np.eye(len(names))[..., None], strict=True))
        influence = self.influence() if self.influence else posterior.covariance(space.pull_back(posterior.point, unit))
        noises = np.isin(names, comparison.noises)  # they are held, since they would only absorb the steps' error
        influence = influence - influence[:, noises] @ _inverse(influence[np.ix_(noises, noises)]) @ influence[noises]
        stiffness = np.array(
            [_prior_curvature(each, at) for each, at in zip(space.scalars.values(), point, strict=True)]
        )
        own = np.eye(len(names))[[names.index(name) for name in solution.comparisons[self.number].names]]

        def test() -> dict[str, Array]:
            coarse, finer = comparison.before_halving()(own @ point)[1], comparison.on(setup.halvings + 1).objective
            gradients = []

            def newton_step(moves: Array) -> Array:
                gradients.append(finer(own @ (point + moves).clip(box.low, box.high))[1] @ own)
                return influence @ (coarse @ own - gradients[-1] - stiffness * moves)

            if len(problem.terms) > 1:  # beyond the first step, the other terms would pull too
                return {"moves": newton_step(np.zeros(len(names))), "slopes": np.zeros(len(names))}
            return {"moves": followed(newton_step, errors), "slopes": gradients[-1]}

        with run.progress.task(stage := self.stage(setup, "test of the steps")):
            found = run.remember(stage, test)
        freed = np.isin(names, list(posterior.held)) & (found["slopes"] * box.inward(point) < 0)
        moves, scales = np.where(freed, [[np.inf], [0.0]], [found["moves"], errors])
        floors = FIT_FLOOR * box.sizes(point)
        return Shift(np.compress(~noises, names).tolist(), moves[~noises], scales[~noises], floors[~noises])


def _inverse(block: Array) -> Array:
    """Of part of an inverse curvature, in which a scalar that is held has only zeros."""
    return np.linalg.inv(block + np.diag(np.diag(block) == 0))


def _prior_curvature(scalar: Scalar, value: float) -> float:
    width = scalar.std or value * math.log(scalar.factor or 1)
    return width**-2 if width else 0.0


def is_one_score(problem: Problem) -> bool:
    """Whether the objective is a single term with no prior, whose scale therefore does not matter."""
    return len(problem.terms) == 1 and not any(each.std or each.factor for each in problem.scalars.values())
