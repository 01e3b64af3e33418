"""What a result says of the time steps, for fits, corrections and made records alike."""

import numpy as np

from parinv.dynamics import Timeline
from parinv.problem.refinement import SHARE, Steps
from parinv.series.setup import Setup
from parinv.storage.results import Result

MOST_NAMED = 6


def steps_used(setup: Setup, timelines: list[Timeline]) -> dict[str, str | float]:
    return {
        "scheme": setup.model.scheme_used,
        "steps": max(timeline.steps for timeline in timelines),
        "longest_step": max(timeline.longest_step for timeline in timelines),
        "halvings": setup.halvings,
    }


def add_steps(result: Result, setup: Setup, steps: Steps, timelines: list[Timeline]) -> None:
    """To the result of a fit. A bias belongs beside its answer."""
    result.summary |= (used := steps_used(setup, timelines))
    if not (shift := steps.shift):
        result.note("steps.untested", used=used, obstacle=steps.obstacle)
        return
    ratios, biases = shift.in_errors, dict(zip(shift.names, -shift.moves, strict=True))
    result.summary["step_bias_in_errors"] = ratios.max()
    result.summary["step_bias"] = {name: bias for name, bias in biases.items() if name in setup.problem.scalars}
    worst = [index for index in np.argsort(-ratios)[:MOST_NAMED] if ratios[index] > SHARE]
    if biased := [(shift.names[index], -shift.moves[index], ratios[index]) for index in worst]:
        result.lead("steps.biased", used=used, biased=biased, fixed=setup.has_fixed_steps, obstacle=steps.obstacle)
    else:
        result.note("steps.harmless", used=used, ratio=max(ratios.max(), 0.01))
