"""Readings that a PDE makes itself: for a twin experiment, to verify on, or to weigh a score."""

from dataclasses import replace
from itertools import cycle, islice
from typing import TYPE_CHECKING

import numpy as np

from parinv.base.chain import Array
from parinv.data.wells import Wells
from parinv.inference.ensembles import all_members
from parinv.inference.total import parameters_of
from parinv.inference.unknowns import Values
from parinv.pde.paths import FieldModel
from parinv.scores.noise import SensorNoise

if TYPE_CHECKING:
    from parinv.pde.simulator import FieldSimulator


def of_truth(simulator: "FieldSimulator", count: int, purpose: str) -> Wells:
    """By the whole equation, with the forcing and the noise as they are stated."""
    wells, truth, forcing, size = simulator.wells, simulator.truth, simulator.stated_forcing, simulator.noise.made
    title = "head" if simulator.site else "reading"
    usual = [title] if count == 1 else [f"{title}_{number + 1}" for number in range(count)]
    model = simulator.path(f"{purpose} forcing", count, forcing=forcing, is_whole=True)
    parameters = parameters_of([*simulator.forms.names, *forcing.statistics], truth)
    readings = _noisy(simulator, model, parameters, truth[size][0] if isinstance(size, str) else size, count, purpose)
    return replace(wells, surveys=[*islice(cycle(wells.groups), count)] or usual, readings=readings)


def of_values(simulator: "FieldSimulator", values: Values, count: int, purpose: str) -> Array:
    """By the model that is fitted."""
    model, parameters = simulator.path(f"{purpose} forcing", count), parameters_of(simulator.parameters, values)
    return _noisy(simulator, model, parameters, simulator.noise.size(values), count, purpose)


def _noisy(
    simulator: "FieldSimulator", model: FieldModel, parameters: Array, noise: float, count: int, purpose: str
) -> Array:
    """Each survey has its own forcing, and they are of the wells' groups in turn."""
    wells = simulator.wells
    sensors = SensorNoise(simulator.noise.at(noise, wells), simulator.stream.child(f"{purpose} noise"))
    readings = sensors(range(count), all_members(model, parameters, count, simulator.run.layout))
    return np.where(wells.read_by([*islice(cycle(wells.groups or [""]), count)]), readings, np.nan)
