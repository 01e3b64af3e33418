"""The choice of the time steps, for fits, corrections and made records alike, and what to say of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from parinv.base.errors import SolveError
from parinv.dynamics import Timeline
from parinv.dynamics.halving import ORDERS, SHARE, Shift
from parinv.job.equations.setup import Setup
from parinv.storage.results import Result

T = TypeVar("T")

MOST_HALVINGS = 6
"""Records with no noise would ask for halvings without end."""
FIT_FLOOR = 1e-6
"""As a share of an unknown's size, about the least move that the optimisers can tell."""
_MOST_NAMED = 6


@dataclass(frozen=True)
class Steps:
    setup: Setup
    """On the steps that were used."""
    shift: Shift | None = None
    """To steps of no length, if they were tested."""
    obstacle: str = ""
    """Why they were not halved, or not tried."""

    def summary(self, timelines: list[Timeline]) -> dict[str, Any]:
        problem = self.setup.problem
        return {
            "scheme": problem.scheme_used,
            "steps": max(timeline.steps for timeline in timelines),
            "longest_step": max(timeline.longest_step for timeline in timelines),
            "halvings": problem.halvings,
        }

    def described(self, timelines: list[Timeline]) -> str:
        used = self.summary(timelines)
        halved = f" (halved {used['halvings']} time(s))" if used["halvings"] else ""
        steps = f"{used['steps']:,} steps of at most {used['longest_step']:.3g}"
        return f"The scheme was {used['scheme']}, in {steps}{halved}."

    @property
    def are_too_long(self) -> bool:
        return bool(self.shift and self.shift.in_errors.max() > SHARE)

    def judged(self) -> str:
        """What they do to a fit's estimate."""
        if not (shift := self.shift):
            return f"Their error was not tested, because {self.obstacle}." if self.obstacle else ""
        ratios = shift.in_errors
        if not self.are_too_long:
            return f"They bias the estimate by about {max(ratios.max(), 0.01):.2f} standard errors or less."
        worst = [index for index in np.argsort(-ratios)[:_MOST_NAMED] if ratios[index] > SHARE]
        biased = ", ".join(_biased(shift.names[index], -shift.moves[index], ratios[index]) for index in worst)
        if self.setup.problem.scheme:
            advice = "Leave out model.scheme, and parinv shortens them as needed."
        else:
            cause = self.obstacle or "the records are so exact that a bias under a millionth of a value shows"
            advice = f"They were left at that, because {cause}."
        return f"The steps BIAS {biased}, which the standard errors leave out. {advice}"

    def judged_for_records(self) -> str:
        if not self.obstacle:
            return ""
        if not self.shift:
            return self.judged()
        named = zip(self.shift.names[:_MOST_NAMED], self.shift.moves, strict=False)
        errors = ", ".join(f"{move:.2g} in {name}" for name, move in named)
        return f"Their error is still about {errors}. They were left at that, because {self.obstacle}."


def _biased(name: str, bias: float, ratio: float) -> str:
    if np.isinf(bias):
        return f"{name} as far as its bound"
    return f"{name} by about {bias:+.2g} ({float(f'{ratio:.2g}'):g} standard errors)"


def refined(
    setup: Setup, outcome: T, shift_of: Callable[[T, Setup], Shift | str], again: Callable[[T, Setup], T]
) -> tuple[T, Steps]:
    """Halve all steps until that no longer moves the `outcome`, unless the job names its scheme. Every rank calls it.

    `shift_of` tells the move to steps half as long, or why it cannot. `again` carries an outcome to shorter steps.
    """
    while True:
        problem, room = setup.problem, setup.halvings_with_room(MOST_HALVINGS + 1 - setup.problem.halvings)
        if not room:
            return outcome, Steps(setup, obstacle="there is no room for twice as many steps")
        try:
            shift = shift_of(outcome, setup)
        except SolveError as error:
            shift = f"on halved steps {error}"
        if isinstance(shift, str):
            return outcome, Steps(setup, obstacle=shift)
        order = ORDERS[problem.scheme_used]
        shift = shift.extrapolated(order)
        needed = setup.run.layout.world.bcast(shift.halvings_needed(order))
        if problem.scheme or not needed:
            return outcome, Steps(setup, shift)
        if room == 1:  # that halving is for the test of the last steps
            at_limit = problem.halvings == MOST_HALVINGS
            cause = "no more halvings are made; lower model.dt" if at_limit else "there is no room for more steps"
            return outcome, Steps(setup, shift, cause)
        setup = setup.halved(min(needed, room - 1))
        outcome = again(outcome, setup)


def add_steps(result: Result, steps: Steps, timelines: list[Timeline]) -> None:
    """To the result of a fit, whose first finding is its answer. A bias belongs beside that."""
    result.summary |= steps.summary(timelines)
    if shift := steps.shift:
        result.summary["step_bias_in_errors"] = shift.in_errors.max()
        named = zip(shift.names, -shift.moves, strict=True)
        result.summary["step_bias"] = {name: move for name, move in named if name in steps.setup.problem.parameters}
    place = 1 if steps.are_too_long else len(result.findings)
    result.findings.insert(place, f"{steps.described(timelines)} {steps.judged()}".strip())
