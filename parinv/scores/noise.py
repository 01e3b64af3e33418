"""The link that adds sensor noise to the ensemble, of a size that is known or is to be fitted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

from parinv.base.cache import Cache
from parinv.base.chain import Array, Model, MomentModel, Moments, MomentSimulation, Simulation
from parinv.base.parallel import Layout, blocks_of, packs, together
from parinv.base.randomness import Stream
from parinv.scores.base import member_cotangents, moments_of


class SensorNoise:
    """Independent Gaussian noise, keyed by scenario. `std` broadcasts against one scenario's outputs."""

    def __init__(self, std: float | Array, stream: Stream) -> None:
        self.std, self.stream, self._kept = std, stream, Cache[Array]()

    def __call__(self, scenarios: range, block: Array) -> Array:
        """The block with its noise. The pullback is the identity."""
        return block + self.draws(scenarios, block)

    def draws(self, scenarios: range, like: Array) -> Array:
        return self._kept.fetch(
            scenarios, lambda: self.std * self.stream.normal(scenarios, *like.shape[1:]), like.nbytes
        )


@dataclass(frozen=True)
class WithDrawnNoise:
    """A model with one more parameter for each of the `noises`: a factor on it."""

    model: Model
    noises: Sequence[SensorNoise]

    @property
    def block_size(self) -> int:
        return self.model.block_size

    def at(self, parameters: Array) -> "_Drawn":
        own, sizes = np.split(parameters, [-len(self.noises)])
        return _Drawn(self.model.at(own), self.noises, sizes, np.zeros(len(sizes)))


@dataclass
class _Drawn:
    simulation: Simulation
    noises: Sequence[SensorNoise]
    sizes: Array
    slopes: Array

    def forward(self, scenarios: range) -> Array:
        block = self.simulation.forward(scenarios)
        return block + np.tensordot(self.sizes, [noise.draws(scenarios, block) for noise in self.noises], axes=1)

    def pull_back(self, scenarios: range, cotangent: Array) -> None:
        self.slopes += [np.vdot(noise.draws(scenarios, cotangent), cotangent) for noise in self.noises]
        self.simulation.pull_back(scenarios, cotangent)

    def gradient(self) -> Array:
        return np.append(self.simulation.gradient(), self.slopes)


@dataclass(frozen=True)
class WithExactNoise:
    """Likewise for a score of moments, which needs no draws. Each of the `covariances` is a noise's at a size of 1."""

    model: Model | MomentModel
    covariances: Sequence[Array]
    layout: Layout

    def at(self, parameters: Array) -> "_Exact":
        own, sizes = np.split(parameters, [-len(self.covariances)])
        return _Exact(self, with_moments(self.model, own, self.layout), sizes, np.zeros(len(sizes)))


@dataclass
class _Exact:
    model: WithExactNoise
    simulation: MomentSimulation
    sizes: Array
    slopes: Array

    def moments(self, count: int) -> Moments:
        mean, covariance = self.simulation.moments(count)
        return Moments(mean, covariance + np.tensordot(self.sizes**2, self.model.covariances, axes=1))

    def pull_back_moments(self, count: int, cotangent: Moments) -> None:
        if self.model.layout.across.rank == 0:  # the groups' gradients are added up later
            self.slopes += 2 * self.sizes * [np.vdot(cotangent.covariance, each) for each in self.model.covariances]
        self.simulation.pull_back_moments(count, cotangent)

    def gradient(self) -> Array:
        return np.append(self.simulation.gradient(), self.slopes)


def with_moments(model: Model | MomentModel, parameters: Array, layout: Layout) -> MomentSimulation:
    """The model's simulation if it knows its moments, and otherwise one that finds them from its members."""
    simulation = model.at(parameters)
    if isinstance(simulation, MomentSimulation):
        return simulation
    assert isinstance(model, Model)
    return _OfMembers(simulation, model.block_size, layout)


class _OfMembers:
    def __init__(self, simulation: Simulation, block_size: int, layout: Layout) -> None:
        self._simulation, self._block_size, self._layout = simulation, block_size, layout

    def moments(self, count: int) -> Moments:
        layout, blocks = self._layout, blocks_of(self._layout.share(count), self._block_size)
        with together(layout.world), layout.dividing(packs(count)):
            self._members = {scenarios: self._simulation.forward(scenarios) for scenarios in blocks}
        self._rows = [block.reshape(len(block), -1) for block in self._members.values()]
        outputs = layout.across.allreduce(max((rows.shape[1] for rows in self._rows), default=0), op=MPI.MAX)
        self._moments = moments_of(self._rows, outputs, layout.across)
        return self._moments

    def pull_back_moments(self, count: int, cotangent: Moments) -> None:
        cotangents = member_cotangents(self._rows, self._moments.mean, cotangent, count)
        with together(self._layout.world), self._layout.dividing(packs(count)):
            for (scenarios, block), rows in zip(self._members.items(), cotangents, strict=True):
                self._simulation.pull_back(scenarios, rows.reshape(block.shape))

    def gradient(self) -> Array:
        return self._simulation.gradient()
