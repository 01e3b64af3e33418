"""The chain from a model's parameters to its score, composed into one function with its gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from parinv.base.cache import Cache
from parinv.base.chain import (
    Array,
    Feature,
    Model,
    MomentModel,
    Moments,
    MomentScore,
    MomentSimulation,
    Pullback,
    Simulation,
)
from parinv.base.errors import SolveError
from parinv.base.parallel import Layout, blocks_of, packs, summed, together
from parinv.base.timing import Timings
from parinv.scores import Score
from parinv.scores.noise import SensorNoise, with_moments


@dataclass
class Objective:
    """weight × score(features(model + noise)). Calling it gives the value and the gradient.

    All groups return the same bits, so that all take the same steps. Where any has no solution, all raise `SolveError`.
    """

    model: Model | MomentModel
    score: Score
    scenarios: int
    layout: Layout = field(default_factory=Layout.serial)
    noise: SensorNoise | None = None
    features: Sequence[Feature] = ()
    weight: float = 1.0
    timings: Timings = field(default_factory=Timings)

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        simulation = self._at(parameters)
        return _with_gradient(
            self._score(simulation, pull_back=True), simulation, self.layout, self.timings, self.weight
        )

    def value(self, parameters: Array) -> float:
        return agreed(self.layout, self.weight * self._score(self._at(parameters), pull_back=False))

    def of_each(self, parameters: Array, observed: Array) -> Array:
        """The unweighted score of each of these rows, which need not be the score's own."""
        layout, simulation = self.layout, self._at(parameters)
        if self._is_direct and isinstance(simulation, MomentSimulation) and isinstance(self.score, MomentScore):
            moments = simulation.moments(self.scenarios)
            with together(layout.world):
                values = self.score.each_of_moments(observed, moments)
        else:
            assert isinstance(simulation, Simulation)
            with together(layout.world):
                rows = [self._scored_rows(simulation, scenarios)[0] for scenarios in self._blocks]
            with together(layout.world):
                values = self.score.of_each(observed, rows, layout.across)
        return layout.world.bcast(values)

    @property
    def _is_direct(self) -> bool:
        return self.noise is None and not self.features

    @property
    def _blocks(self) -> list[range]:
        assert isinstance(self.model, Model)
        return blocks_of(self.layout.share(self.scenarios), self.model.block_size)

    def _at(self, parameters: Array) -> Simulation | MomentSimulation:
        with self.timings.phase("model"), together(self.layout.world):
            return self.model.at(parameters)

    def _score(self, simulation: Simulation | MomentSimulation, pull_back: bool) -> float:
        phase, layout = self.timings.phase, self.layout
        if self._is_direct and isinstance(simulation, MomentSimulation) and isinstance(self.score, MomentScore):
            with phase("model"):
                moments = simulation.moments(self.scenarios)
            with phase("score"), together(layout.world):
                value, slope = self.score.of_moments(moments)
            if pull_back:
                with phase("model"):
                    simulation.pull_back_moments(self.scenarios, slope)
            return value

        assert isinstance(simulation, Simulation)
        blocks, rows, pullbacks = self._blocks, [], Cache[Pullback]()
        pieces = packs(self.scenarios)
        with phase("model"), together(layout.world), layout.dividing(pieces):
            for scenarios in blocks:
                scored, pullback, size = self._scored_rows(simulation, scenarios)
                rows.append(scored)
                if pull_back:
                    pullbacks.offer(scenarios, pullback, size)
        with phase("score"), together(layout.world), layout.dividing(pieces):
            value, cotangents = self.score.evaluate(rows, layout.across)
        if pull_back:
            with phase("model"), together(layout.world), layout.dividing(pieces):
                for scenarios in blocks:
                    pullback = pullbacks.get(scenarios) or self._scored_rows(simulation, scenarios)[1]
                    with phase("score"):
                        cotangent = pullback(next(cotangents))
                    simulation.pull_back(scenarios, cotangent)
        return value

    def _scored_rows(self, simulation: Simulation, scenarios: range) -> tuple[Array, Pullback, int]:
        """Also the bytes that the pullback holds on to."""
        block = simulation.forward(scenarios)
        with self.timings.phase("score"):
            rows, pullback = apply_features(self.features, self.noise(scenarios, block) if self.noise else block)
        return rows, pullback, block.nbytes * bool(self.features)


@dataclass(frozen=True)
class MomentObjective:
    """Likewise for any function of the ensemble's moments."""

    model: Model | MomentModel
    rule: Callable[[Moments], tuple[float, Moments]]
    scenarios: int
    layout: Layout
    timings: Timings

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        simulation, value, slope = self._scored(parameters)
        with self.timings.phase("model"):
            simulation.pull_back_moments(self.scenarios, slope)
        return _with_gradient(value, simulation, self.layout, self.timings)

    def value(self, parameters: Array) -> float:
        return agreed(self.layout, self._scored(parameters)[1])

    def _scored(self, parameters: Array) -> tuple[MomentSimulation, float, Moments]:
        with self.timings.phase("model"):
            with together(self.layout.world):
                simulation = with_moments(self.model, parameters, self.layout)
            moments = simulation.moments(self.scenarios)
        with self.timings.phase("score"), together(self.layout.world):
            return simulation, *self.rule(moments)


def _with_gradient(
    value: float, simulation: Simulation | MomentSimulation, layout: Layout, timings: Timings, weight: float = 1.0
) -> tuple[float, Array]:
    with timings.phase("model"):
        share = simulation.gradient()
    with timings.phase("reduction"):
        gradient = weight * summed(layout.across, share)
        layout.across.Bcast(gradient)
        return agreed(layout, weight * value, layout.within.allreduce(float(gradient.sum()))), gradient


def agreed(layout: Layout, value: float, gradient_sum: float = 0.0) -> float:
    value = layout.world.bcast(value)
    if not np.isfinite(value + gradient_sum):
        raise SolveError("the score or its gradient is not finite")
    return value


def apply_features(features: Sequence[Feature], block: Array) -> tuple[Array, Pullback]:
    """Map a block of scenarios, or of observed batches, to the rows that a score takes."""
    pullbacks = []
    for feature in features:
        block, pullback = feature(block)
        pullbacks.append(pullback)
    shape = block.shape

    def pull_back(cotangent: Array) -> Array:
        cotangent = cotangent.reshape(shape)
        for pullback in reversed(pullbacks):
            cotangent = pullback(cotangent)
        return cotangent

    return block.reshape(len(block), -1), pull_back
