"""The chain from parameters to score, composed into one function with its gradient."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from parinv.base.chain import Array, Feature, Model, Moments, MomentScore, MomentSimulation, Prior, Pullback, Simulation
from parinv.base.errors import SolveError
from parinv.base.parallel import Layout, blocks_of, summed, together
from parinv.base.timing import Timings
from parinv.scores import Score
from parinv.scores.noise import SensorNoise

KEPT_BYTES = 2**29
"""Of the model's outputs, for the features' pullbacks. Past this a block is simulated again."""


@dataclass
class Objective:
    """weight × score(features(model + noise)), plus ½‖point‖² where there is a prior.

    With a prior the point is the whitened parameters, divided over `layout.within`. All groups return the same bits,
    so that all take the same steps. Where any group has no solution, all raise `SolveError`.
    """

    model: Model
    score: Score
    scenarios: int
    layout: Layout = field(default_factory=Layout.serial)
    noise: SensorNoise | None = None
    features: Sequence[Feature] = ()
    prior: Prior | None = None
    weight: float = 1.0
    timings: Timings = field(default_factory=Timings)

    def __call__(self, point: Array) -> tuple[float, Array]:
        value, gradient = self._evaluate(point, with_gradient=True)
        return value, gradient

    def value(self, point: Array) -> float:
        return self._evaluate(point, with_gradient=False)[0]

    def score_alone(self, point: Array) -> tuple[float, Array]:
        """Without the prior's term, whose curvature would hide a wrong gradient from a Taylor test."""
        value, gradient = self(point)
        return value - 0.5 * self.layout.within.allreduce(float(point @ point)), gradient - point

    def of_each(self, point: Array, observed: Array) -> Array:
        """The unweighted score of each of these rows, which need not be the score's own."""
        layout = self.layout
        with together(layout.world):
            simulation = self.model.at(self.parameters(point))
        if self._is_direct and isinstance(simulation, MomentSimulation) and isinstance(self.score, MomentScore):
            moments = simulation.moments(self.scenarios)
            with together(layout.world):
                values = self.score.each_of_moments(observed, moments)
        else:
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
        return blocks_of(self.layout.share(self.scenarios), self.model.block_size)

    def parameters(self, point: Array) -> Array:
        return self.prior.parameters(point) if self.prior else point

    def _evaluate(self, point: Array, with_gradient: bool) -> tuple[float, Array]:
        phase, layout = self.timings.phase, self.layout
        with phase("prior"):
            parameters = self.parameters(point)
        with phase("model"), together(layout.world):
            simulation = self.model.at(parameters)
        value = self.weight * self._score(simulation, with_gradient)
        gradient = np.zeros(len(point))
        if with_gradient:
            with phase("model"):
                share = simulation.gradient()
            with phase("reduction"):
                gradient = self.weight * summed(layout.across, share)
        if self.prior:
            value += 0.5 * layout.within.allreduce(float(point @ point))
            with phase("prior"):
                gradient = self.prior.pull_back(gradient) + point if with_gradient else gradient
        with phase("reduction"):
            layout.across.Bcast(gradient)
            value = layout.world.bcast(value)
            if not np.isfinite(value + layout.within.allreduce(float(gradient.sum()))):
                raise SolveError("the score or its gradient is not finite")
        return value, gradient

    def _score(self, simulation: Simulation, pull_back: bool) -> float:
        phase, layout = self.timings.phase, self.layout
        if self._is_direct and isinstance(simulation, MomentSimulation) and isinstance(self.score, MomentScore):
            with phase("model"):
                moments: Moments = simulation.moments(self.scenarios)
            with phase("score"), together(layout.world):
                value, slope = self.score.of_moments(moments)
            if pull_back:
                with phase("model"):
                    simulation.pull_back_moments(self.scenarios, slope)
            return value

        blocks = self._blocks
        rows: list[Array] = []
        pullbacks: dict[range, Pullback] = {}
        with phase("model"), together(layout.world):
            held = 0
            for scenarios in blocks:
                scored, pullback, size = self._scored_rows(simulation, scenarios)
                rows.append(scored)
                held += size
                if pull_back and held <= KEPT_BYTES:
                    pullbacks[scenarios] = pullback
        with phase("score"), together(layout.world):
            value, cotangents = self.score.evaluate(rows, layout.across)
        if pull_back:
            with phase("model"), together(layout.world):
                for scenarios in blocks:
                    if scenarios not in pullbacks:
                        pullbacks[scenarios] = self._scored_rows(simulation, scenarios)[1]
                    with phase("score"):
                        cotangent = pullbacks.pop(scenarios)(next(cotangents))
                    simulation.pull_back(scenarios, cotangent)
        return value

    def _scored_rows(self, simulation: Simulation, scenarios: range) -> tuple[Array, Pullback, int]:
        """Also the bytes that the pullback holds on to."""
        block = simulation.forward(scenarios)
        with self.timings.phase("score"):
            rows, pullback = apply_features(self.features, self.noise(scenarios, block) if self.noise else block)
        return rows, pullback, block.nbytes * bool(self.features)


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
