"""Draws of the forcing that one survey saw."""

from typing import TYPE_CHECKING

import numpy as np

from parinv.base.chain import Array
from parinv.inference.ensembles import all_members
from parinv.inference.total import parameters_of
from parinv.inference.unknowns import Values
from parinv.scores.marginals import solved

if TYPE_CHECKING:
    from parinv.pde.simulator import FieldSimulator


class SeenForcing:
    """A fresh draw is moved by a Kalman gain until it explains the readings, as far as their errors ask."""

    def __init__(
        self, simulator: "FieldSimulator", values: Values, readings: Array, noise: Array, errors: Array
    ) -> None:
        """`errors` is the covariance that draws of the unknowns leave the outputs, beside the `noise`. Collective."""
        self._simulator, self._forcing, self._seen = simulator, simulator.forms.forcing, np.isfinite(readings)
        self._readings, self._noise, count = readings[self._seen], noise[self._seen], simulator.fresh_scenarios
        model = simulator.path("fresh forcing", count)
        members = all_members(model, parameters_of(simulator.parameters, values), count, simulator.run.layout)
        spread = (members - members.mean(axis=0))[:, self._seen] / (count - 1) ** 0.5
        total = spread.T @ spread + errors[np.ix_(self._seen, self._seen)] + np.diag(self._noise**2)
        across = spread.T @ model.stream.normal(range(count), model.modes) / (count - 1) ** 0.5
        self._gain = solved(total, across) * self._amplitudes(values)

    def given(self, values: Values, draw: Array, number: int) -> Array:
        """The standard coefficients of the modes, under these unknowns. The group works by itself."""
        simulator, amplitudes = self._simulator, self._amplitudes(values)
        parameters = parameters_of(simulator.forms.names, values)
        states = simulator.system.states(parameters, amplitudes * draw[None], is_rough=True)
        noise = self._noise * simulator.stream.child("seen noise").generator(number).standard_normal(len(self._noise))
        move = (self._readings + noise - simulator.sensors.read(states)[0, self._seen]) @ self._gain
        return draw + np.divide(move, amplitudes, out=0 * move, where=amplitudes > 1e-100)

    def _amplitudes(self, values: Values) -> Array:
        return self._forcing.amplitudes(parameters_of(self._forcing.statistics, values))
