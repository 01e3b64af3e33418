"""A system under random forcing, as the first link of the chain."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from parinv.base.cache import BUDGET, Cache
from parinv.base.chain import Array
from parinv.dynamics.forcing import ForcingDraws
from parinv.dynamics.initial import Start
from parinv.dynamics.integrator import Integrator, Paths, Tape
from parinv.dynamics.timeline import Timeline

MOST_TANGENTS = 2
"""With more parameters than this, one adjoint is cheaper than a tangent for each."""

_BLOCK_BYTES = 2**21


@dataclass(frozen=True)
class Ensemble:
    """Maps the system's parameters to outputs of shape (scenario, sample, output)."""

    integrator: Integrator
    timeline: Timeline
    start: Start
    draws: ForcingDraws
    known: Mapping[str, Array] = field(default_factory=dict)
    """The series that are not random, at the timeline's times."""
    derivatives: Literal["auto", "tangent", "adjoint", "none"] = "auto"
    """What a forward run prepares for the pullback. With "none" it is quickest, and a pullback starts afresh."""
    memory: float = BUDGET
    """Bytes that it may keep for the pullback. Past them it keeps checkpoints, and recomputes."""
    noun: str = "scenario"

    @property
    def block_size(self) -> int:
        """Whole packs of lanes, few enough for the features to work in the processor's cache."""
        system, timeline, lanes = self.integrator.system, self.timeline, self.integrator.kernels.lanes
        row = len(timeline.sampled) * len(system.outputs) + len(timeline.times) * len(self.draws.processes)
        return lanes * int(np.clip(_BLOCK_BYTES // (8 * row * lanes), 1, 32))

    def at(self, parameters: Array) -> "EnsembleAt":
        return EnsembleAt(self, np.asarray(parameters, dtype=float))

    def initial(self, parameters: Array) -> tuple[Array, Array]:
        """The point at time 0 with the forcing at its mean, and the Jacobian of its states in the parameters."""
        series = [self.known[name][0] if name in self.known else 0.0 for name in self.integrator.system.series]
        return self.start.solve(self.integrator.kernels, parameters, series)


class EnsembleAt:
    """The ensemble at fixed parameters: a `Simulation`."""

    def __init__(self, model: Ensemble, parameters: Array) -> None:
        self._model, self._parameters = model, parameters
        point, slopes = model.initial(parameters)
        self._initial = point[: len(slopes)]
        self._directions = np.hstack([slopes.T, np.eye(len(parameters))])
        self._draws = model.draws.at(dict(zip(model.integrator.system.parameters, parameters, strict=False)))
        self._kept = Cache[Array | Tape](model.memory)
        self._gradient = np.zeros(len(parameters))

    def forward(self, scenarios: range) -> Array:
        model, integrator, timeline = self._model, self._model.integrator, self._model.timeline
        if model.derivatives == "none":
            return integrator.run(self._paths(scenarios, with_slopes=False)).outputs
        paths, count = self._paths(scenarios), len(scenarios)
        few = model.derivatives == "auto" and len(self._parameters) <= MOST_TANGENTS
        size = 8 * count * self._parameters.size * len(timeline.sampled) * len(integrator.system.outputs)
        if (few or model.derivatives == "tangent") and size <= self._kept.room:
            outputs, tangents, _ = integrator.run(paths, self._directions)
            self._kept.offer(scenarios, tangents, size)
        else:
            # A tenth of the room is left for the checkpoints of later blocks.
            spacing = integrator.spacing(count, timeline.steps, self._kept.room - model.memory / 10)
            outputs, _, tape = integrator.run(paths, spacing=spacing)
            assert tape
            self._kept.offer(scenarios, tape, tape.marks.nbytes)
        return outputs

    def tangents(self, scenarios: range) -> tuple[Array, Array]:
        """The outputs, and their derivatives in the parameters as (scenario, parameter, sample, output)."""
        return self._model.integrator.run(self._paths(scenarios), self._directions)[:2]

    def gradients(self, scenarios: range, cotangent: Array) -> Array:
        """Each scenario's share of the gradient. It may be asked for again, with another cotangent."""
        kept = self._kept.get(scenarios)
        if isinstance(kept, np.ndarray):
            return np.einsum("spto,sto->sp", kept, cotangent)
        return self._model.integrator.pull_back(self._paths(scenarios), cotangent, kept) @ self._directions.T

    def pull_back(self, scenarios: range, cotangent: Array) -> None:
        self._gradient += self.gradients(scenarios, cotangent).sum(axis=0)

    def gradient(self) -> Array:
        return self._gradient

    def _paths(self, scenarios: range, with_slopes: bool = True) -> Paths:
        model = self._model
        initial = np.broadcast_to(self._initial, (len(scenarios), len(self._initial)))
        series = {**model.known, **self._draws(scenarios, with_slopes)}
        return Paths(model.timeline, initial, self._parameters, series, scenarios.start, model.noun)
