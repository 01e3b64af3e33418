"""Three exact ways to get a linear equation's ensemble and gradient from one factorisation.

| path        | pairs of solves | suits                              |
|-------------|-----------------|------------------------------------|
| scenarios   | Ns              | a small ensemble                   |
| modes       | K               | a forcing of low rank K            |
| reciprocity | M               | few sensors                        |

The last two find G, the K × M response of the sensors to the modes. The ensemble is then mean + Z G.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, Protocol, Self

import numpy as np

from parinv.base.chain import Array, Model, Moments
from parinv.base.parallel import Layout, blocks_of, summed, together
from parinv.base.randomness import Stream
from parinv.pde.linear import LinearSystem
from parinv.pde.sensors import Sensors

PathName = Literal["scenarios", "modes", "reciprocity"]

KEPT_BYTES = 2**29
"""How much a rank keeps of each kind of block: draws, loads and solutions. The rest is computed again."""
_BLOCK_BYTES = 2**26
_COLUMNS = 64


class Store:
    """Blocks kept up to a budget. `scale` turns a block's rows into bytes alike on all ranks of a mesh."""

    def __init__(self, scale: int) -> None:
        self._room = KEPT_BYTES // max(scale, 1)
        self._blocks: dict[range, Array] = {}

    def get(self, rows: range, compute: Callable[[range], Array]) -> Array:
        block = self._blocks.get(rows)
        if block is None:
            block = compute(rows)
            if len(rows) <= self._room:
                self._blocks[rows] = block
                self._room -= len(rows)
        return block


class FieldModel(Model, Protocol):
    """What a study needs of a path."""

    sensors: Sensors
    layout: Layout
    modes: int

    @property
    def name(self) -> str: ...

    def jacobian(self, parameters: Array, transform: Callable[[Array], Array]) -> Array:
        """The gradient of each sensor's reading under the mean forcing, with `transform` applied to blocks of them."""


def sensor_gradients(model: FieldModel, of_loads: Callable[[Array], Array]) -> Array:
    """A row for each sensor, from its point load. The groups divide the work."""
    sensors, layout = model.sensors, model.layout
    with together(layout.across):
        own = [of_loads(sensors.unit_loads(block)) for block in blocks_of(layout.share(len(sensors)), _COLUMNS // 2)]
    return np.concatenate([block for share in layout.across.allgather(own) for block in share])


class LinearPath(ABC):
    """A model, and also its simulation at the field last given to `at`."""

    name: PathName
    block_size: int

    def __init__(self, system: LinearSystem, sensors: Sensors, stream: Stream, layout: Layout) -> None:
        self.system, self.sensors, self.stream, self.layout = system, sensors, stream, layout
        self.modes = system.forms.forcing.modes
        self._row_bytes = 8 * system.forms.space.dim() // layout.within.size
        self._columns = self.block_size = min(max(_BLOCK_BYTES // self._row_bytes, 8), _COLUMNS)
        self._loads = Store(self._row_bytes)

    def at(self, parameters: Array) -> Self:
        self._solutions = Store(self._row_bytes)
        with together(self.layout.across):
            self._mean = self.sensors.read(self.system.set_field(parameters))[0]
        return self

    @abstractmethod
    def forward(self, scenarios: range) -> Array: ...

    @abstractmethod
    def pull_back(self, scenarios: range, cotangent: Array) -> None: ...

    @abstractmethod
    def gradient(self) -> Array: ...

    def jacobian(self, parameters: Array, transform: Callable[[Array], Array]) -> Array:
        system = self.system
        with together(self.layout.across):
            if not system.holds(parameters):
                system.set_field(parameters)
        return sensor_gradients(self, lambda loads: transform(system.forms.sensitivities(system.solve(loads, True))))

    def _own_blocks(self, count: int) -> list[range]:
        return blocks_of(self.layout.share(count), self._columns)

    def _draw(self, scenarios: range) -> Array:
        return self.stream.normal(scenarios, self.modes)

    def _responses(self, rows: range, coefficients: Callable[[range], Array]) -> Array:
        def solve(rows: range) -> Array:
            return self.system.solve(self._loads.get(rows, lambda rows: self.system.loads(coefficients(rows))))

        return self._solutions.get(rows, solve)

    def _adjoints(self, cotangent: Array) -> Array:
        return self.system.solve(self.sensors.spread(cotangent), transposed=True)


class ScenarioPath(LinearPath):
    """A forward and an adjoint solve for each scenario."""

    name = "scenarios"

    def at(self, parameters: Array) -> Self:
        self._mean_adjoint = np.zeros(self.system.forms.size)
        return super().at(parameters)

    def forward(self, scenarios: range) -> Array:
        return self._mean + self.sensors.read(self._responses(scenarios, self._draw))

    def pull_back(self, scenarios: range, cotangent: Array) -> None:
        adjoints = self._adjoints(cotangent)
        self.system.collect(self._responses(scenarios, self._draw), adjoints)
        self._mean_adjoint += adjoints.sum(axis=0)

    def gradient(self) -> Array:
        return self.system.gradient(self._mean_adjoint)


class ResponsePath(LinearPath):
    """The groups divide the solves that give G, and no scenario needs one."""

    def __init__(self, system: LinearSystem, sensors: Sensors, stream: Stream, layout: Layout) -> None:
        super().__init__(system, sensors, stream, layout)
        self.block_size = max(2**20 // max(self.modes, len(sensors)), 1)
        self._draws = Store(8 * self.modes)
        self._draw_moments: dict[int, Moments] = {}

    def at(self, parameters: Array) -> Self:
        super().at(parameters)
        response = np.zeros((self.modes, len(self.sensors)))
        with together(self.layout.across):
            self._fill_own_part(response)
        with self.system.timings.phase("reduction"):
            self.response = summed(self.layout.across, response)
        self._mean_cotangent, self._response_cotangent = np.zeros(len(self.sensors)), np.zeros_like(response)
        return self

    def forward(self, scenarios: range) -> Array:
        outputs = self._draws.get(scenarios, self._draw) @ self.response
        outputs += self._mean
        return outputs

    def pull_back(self, scenarios: range, cotangent: Array) -> None:
        self._mean_cotangent += cotangent.sum(axis=0)
        self._response_cotangent += self._draws.get(scenarios, self._draw).T @ cotangent

    def moments(self, count: int) -> Moments:
        draws = self._moments_of_draws(count)
        self._weighted_response = draws.covariance @ self.response
        return Moments(self._mean + draws.mean @ self.response, self.response.T @ self._weighted_response)

    def pull_back_moments(self, count: int, cotangent: Moments) -> None:
        if self.layout.across.rank == 0:  # the groups' cotangents are added up later
            self._mean_cotangent += cotangent.mean
            self._response_cotangent += np.outer(self._moments_of_draws(count).mean, cotangent.mean)
            self._response_cotangent += 2 * self._weighted_response @ cotangent.covariance

    def gradient(self) -> Array:
        with self.system.timings.phase("reduction"):
            cotangent = summed(self.layout.across, self._response_cotangent)
        with together(self.layout.across):
            self._collect_own_part(cotangent)
            mean_adjoint = self._adjoints(self._mean_cotangent[None])[0]
        return self.system.gradient(mean_adjoint)

    @abstractmethod
    def _fill_own_part(self, response: Array) -> None: ...

    @abstractmethod
    def _collect_own_part(self, cotangent: Array) -> None: ...

    def _moments_of_draws(self, count: int) -> Moments:
        """These never change, so a score of moments costs the same for any number of scenarios."""
        if count not in self._draw_moments:
            total, scatter = np.zeros(self.modes), np.zeros((self.modes, self.modes))
            for draws in map(self._draw, blocks_of(self.layout.share(count), self.block_size)):
                total += draws.sum(axis=0)
                scatter += draws.T @ draws
            mean = summed(self.layout.across, total) / count
            scatter = summed(self.layout.across, scatter) - count * np.outer(mean, mean)
            self._draw_moments[count] = Moments(mean, scatter / max(count - 1, 1))
        return self._draw_moments[count]


class ModePath(ResponsePath):
    """A forward and an adjoint solve for each mode of the forcing."""

    name = "modes"

    def _fill_own_part(self, response: Array) -> None:
        for modes in self._own_blocks(self.modes):
            response[modes] = self.sensors.read(self._responses(modes, self._unit_coefficients))

    def _collect_own_part(self, cotangent: Array) -> None:
        for modes in self._own_blocks(self.modes):
            self.system.collect(self._responses(modes, self._unit_coefficients), self._adjoints(cotangent[modes]))

    def _unit_coefficients(self, modes: range) -> Array:
        return np.eye(len(modes), self.modes, modes.start)


class ReciprocityPath(ResponsePath):
    """An adjoint solve for each sensor gives its response to every load; the gradient takes a forward solve more."""

    name = "reciprocity"

    def _fill_own_part(self, response: Array) -> None:
        for sensors in self._own_blocks(len(self.sensors)):
            response[:, sensors] = self.system.project(self._solutions.get(sensors, self._influences)).T

    def _collect_own_part(self, cotangent: Array) -> None:
        for sensors in self._own_blocks(len(self.sensors)):
            responses = self.system.solve(self.system.loads(cotangent[:, sensors].T))
            self.system.collect(responses, self._solutions.get(sensors, self._influences))

    def _influences(self, sensors: range) -> Array:
        return self.system.solve(self.sensors.unit_loads(sensors), transposed=True)


PATHS: dict[PathName, type[LinearPath]] = {path.name: path for path in (ScenarioPath, ModePath, ReciprocityPath)}


def cheapest_path(scenarios: int, modes: int, sensors: int) -> PathName:
    # Reciprocity also multiplies by the modes in each evaluation, where the others keep their loads.
    costs: dict[PathName, float] = {
        "modes": modes,
        "scenarios": scenarios,
        "reciprocity": sensors * (1.2 + modes / 2000),
    }
    return min(costs, key=costs.__getitem__)
