"""The mean of a prior that the user has left out, from the readings."""

import math
from typing import TYPE_CHECKING

from scipy.optimize import minimize_scalar

from parinv.base.chain import Array, Moments
from parinv.base.errors import InputError
from parinv.inference.ensembles import ensemble_moments
from parinv.inference.total import parameters_of
from parinv.objective import Objective
from parinv.pde.screening import least_noise, screened, span, with_noise
from parinv.scores import DawidSebastiani

if TYPE_CHECKING:
    from parinv.pde.simulator import FieldSimulator


def level_of_readings(simulator: "FieldSimulator") -> float:
    """The uniform ln k that fits them best, leaving out those that would be set aside if the field were uniform."""
    readings, model, scenarios = simulator.wells.readings, simulator.model, simulator.scenarios
    if not (len(readings) and model.modes and scenarios > 1 and span(readings)):
        raise InputError(
            "prior.mean is needed: give the typical ln k in the units of the mesh and the forcing. It can be "
            "derived only from readings under a random forcing, and 0 suits only a dimensionless problem"
        )
    noise, layout = simulator.noise_at(simulator.start(level=0.0)), simulator.run.layout

    def uniform(level: float) -> Array:
        return parameters_of(simulator.parameters, simulator.start(level))

    def best(readings: Array) -> float:
        score = DawidSebastiani(readings, max(noise, least_noise(readings)))
        objective = Objective(model, score, scenarios, layout)
        # The forcing's effect goes as 1/k. At `lowest` it would exceed the whole span of the readings.
        lowest = math.log(simulator.spread(simulator.start(level=0.0)) / span(readings))
        return lowest + round(minimize_scalar(lambda up: objective.value(uniform(lowest + up)), bounds=(0, 8)).x, 3)

    if not simulator.term.screen:
        return best(readings)
    levels = []

    def moments_for(readings: Array) -> Moments:
        levels.append(best(readings))
        moments = ensemble_moments(model, uniform(levels[-1]), scenarios, layout)
        return layout.world.bcast(with_noise(moments, noise, readings))

    screened(readings, moments_for)  # its last round is on the readings that it keeps
    return levels[-1]
