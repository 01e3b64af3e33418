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
from functools import cached_property
from typing import Literal, Protocol

import numpy as np

from parinv.base.cache import Cache
from parinv.base.chain import Array, Model, Moments
from parinv.base.parallel import Layout, blocks_of, summed, together
from parinv.base.randomness import Stream
from parinv.pde.linear import LinearSystem
from parinv.pde.sensors import Sensors

PathName = Literal["scenarios", "modes", "reciprocity"]

_BLOCK_BYTES = 2**26
_COLUMNS = 64


class FieldModel(Model, Protocol):
    """A path. Its parameters are those of its forms, then the statistics of its forcing."""

    sensors: Sensors
    layout: Layout
    modes: int

    @property
    def name(self) -> str: ...

    def jacobian(self, parameters: Array, transform: Callable[[Array], Array]) -> Array:
        """Each reading's gradient in the forms' parameters under the mean forcing, `transform`ed in blocks."""


def sensor_gradients(model: FieldModel, of_loads: Callable[[Array], Array]) -> Array:
    """A row for each sensor, from its point load. The groups divide the work."""
    sensors, layout = model.sensors, model.layout
    with together(layout.across):
        own = [of_loads(sensors.unit_loads(block)) for block in blocks_of(layout.share(len(sensors)), _COLUMNS // 2)]
    return np.concatenate([block for share in layout.across.allgather(own) for block in share])


class LinearPath:
    """What the simulations of a path share: the system, and the draws and loads that no parameter changes."""

    def __init__(self, name: PathName, system: LinearSystem, sensors: Sensors, stream: Stream, layout: Layout) -> None:
        self.name, self.system, self.sensors, self.stream, self.layout = name, system, sensors, stream, layout
        self.modes = system.forms.forcing.modes
        self.row_bytes = 8 * system.forms.space.dim() // layout.within.size
        self.columns = min(max(_BLOCK_BYTES // self.row_bytes, 8), _COLUMNS)
        self.block_size = self.columns if name == "scenarios" else max(2**20 // max(self.modes, len(sensors)), 1)
        self._loads, self._draws, self._draw_moments = Cache[Array](), Cache[Array](), dict[int, Moments]()

    def at(self, parameters: Array) -> "_LinearSimulation":
        return _SIMULATIONS[self.name](self, parameters)

    def jacobian(self, parameters: Array, transform: Callable[[Array], Array]) -> Array:
        system, forms = self.system, self.system.forms
        with together(self.layout.across):
            system.hold(forms.forcing.split(parameters)[0])
        return sensor_gradients(self, lambda b: transform(forms.sensitivities(b, system.solve(b.copy(), True))))

    def draws(self, scenarios: range) -> Array:
        size = 8 * self.modes * len(scenarios)
        return self._draws.fetch(scenarios, lambda: self.stream.normal(scenarios, self.modes), size)

    def loads(self, rows: range) -> Array:
        """Of these scenarios or, on the path of that name, of these modes."""

        def compute() -> Array:
            is_mode = self.name == "modes"
            return self.system.loads(np.eye(len(rows), self.modes, rows.start) if is_mode else self.draws(rows))

        return self._loads.fetch(rows, compute, len(rows) * self.row_bytes)

    def moments_of_draws(self, count: int) -> Moments:
        """These never change, so a score of moments costs the same for any number of scenarios."""
        if count not in self._draw_moments:
            total, scatter = np.zeros(self.modes), np.zeros((self.modes, self.modes))
            for scenarios in blocks_of(self.layout.share(count), self.block_size):
                draws = self.stream.normal(scenarios, self.modes)
                total += draws.sum(axis=0)
                scatter += draws.T @ draws
            mean = summed(self.layout.across, total) / count
            scatter = summed(self.layout.across, scatter) - count * np.outer(mean, mean)
            self._draw_moments[count] = Moments(mean, scatter / max(count - 1, 1))
        return self._draw_moments[count]


class _LinearSimulation(ABC):
    """All share one factorisation, which each has done again if another has since taken it."""

    def __init__(self, path: LinearPath, parameters: Array) -> None:
        self._path, self._sensors, self._across = path, path.sensors, path.layout.across
        self._parameters, self._statistics = path.system.forms.forcing.split(parameters.copy())
        with together(self._across):
            self._mean = path.sensors.read(path.system.assemble(self._parameters))[0]
        self._solutions, self._mean_cotangent = Cache[Array](), np.zeros(len(path.sensors))

    @abstractmethod
    def forward(self, scenarios: range) -> Array: ...

    @abstractmethod
    def pull_back(self, scenarios: range, cotangent: Array) -> None: ...

    def gradient(self) -> Array:
        with together(self._across):
            return self._system.gradient(self._sums, self._sensors.spread(self._mean_cotangent[None])[0])

    @property
    def _system(self) -> LinearSystem:
        self._path.system.hold(self._parameters)
        return self._path.system

    @cached_property
    def _sums(self) -> Array:
        return self._path.system.contraction.no_sums()

    def _responses(self, rows: range) -> Array:
        size = len(rows) * self._path.row_bytes
        return self._solutions.fetch(rows, lambda: self._system.solve(self._path.loads(rows)), size)

    def _collect(self, rows: range, cotangent: Array) -> None:
        adjoints = self._system.solve(self._sensors.spread(cotangent), transposed=True)
        self._system.collect(self._sums, self._responses(rows), adjoints)


class _ByScenarios(_LinearSimulation):
    """A forward and an adjoint solve for each scenario."""

    def forward(self, scenarios: range) -> Array:
        return self._mean + self._sensors.read(self._responses(scenarios))

    def pull_back(self, scenarios: range, cotangent: Array) -> None:
        self._collect(scenarios, cotangent)
        self._mean_cotangent += cotangent.sum(axis=0)


class _ByResponse(_LinearSimulation):
    """The groups divide the solves that give G, and no scenario needs one."""

    def __init__(self, path: LinearPath, parameters: Array) -> None:
        super().__init__(path, parameters)
        response = np.zeros((path.modes, len(path.sensors)))
        with together(self._across):
            self._fill_own_part(response)
        with path.system.timings.phase("reduction"):
            self._unit_response = summed(self._across, response)
        self._amplitudes = path.system.forms.forcing.amplitudes(self._statistics)[:, None]
        self._response, self._response_cotangent = self._amplitudes * self._unit_response, np.zeros_like(response)

    def forward(self, scenarios: range) -> Array:
        outputs = self._path.draws(scenarios) @ self._response
        outputs += self._mean
        return outputs

    def pull_back(self, scenarios: range, cotangent: Array) -> None:
        self._mean_cotangent += cotangent.sum(axis=0)
        self._response_cotangent += self._path.draws(scenarios).T @ cotangent

    def moments(self, count: int) -> Moments:
        draws = self._path.moments_of_draws(count)
        self._weighted_response = draws.covariance @ self._response
        return Moments(self._mean + draws.mean @ self._response, self._response.T @ self._weighted_response)

    def pull_back_moments(self, count: int, cotangent: Moments) -> None:
        if self._across.rank == 0:  # the groups' cotangents are added up later
            self._mean_cotangent += cotangent.mean
            self._response_cotangent += np.outer(self._path.moments_of_draws(count).mean, cotangent.mean)
            self._response_cotangent += 2 * self._weighted_response @ cotangent.covariance

    def gradient(self) -> Array:
        system = self._path.system
        of_amplitudes = np.einsum("km,km->k", self._response_cotangent, self._unit_response)
        with system.timings.phase("reduction"):
            cotangent = summed(self._across, self._amplitudes * self._response_cotangent)
        with together(self._across):
            self._collect_own_part(cotangent)
        return np.append(super().gradient(), system.forms.forcing.pull_back(self._statistics, of_amplitudes))

    @abstractmethod
    def _fill_own_part(self, response: Array) -> None: ...

    @abstractmethod
    def _collect_own_part(self, cotangent: Array) -> None: ...

    def _own_blocks(self, count: int) -> list[range]:
        return blocks_of(self._path.layout.share(count), self._path.columns)


class _ByModes(_ByResponse):
    """A forward and an adjoint solve for each mode of the forcing."""

    def _fill_own_part(self, response: Array) -> None:
        for modes in self._own_blocks(len(response)):
            response[modes] = self._sensors.read(self._responses(modes))

    def _collect_own_part(self, cotangent: Array) -> None:
        for modes in self._own_blocks(len(cotangent)):
            self._collect(modes, cotangent[modes])


class _ByReciprocity(_ByResponse):
    """An adjoint solve for each sensor gives its response to every load; the gradient takes a forward solve more."""

    def _fill_own_part(self, response: Array) -> None:
        for sensors in self._own_blocks(len(self._sensors)):
            response[:, sensors] = self._system.project(self._influences(sensors)).T

    def _collect_own_part(self, cotangent: Array) -> None:
        system = self._system
        for sensors in self._own_blocks(len(self._sensors)):
            system.collect(self._sums, system.solve(system.loads(cotangent[:, sensors].T)), self._influences(sensors))

    def _influences(self, sensors: range) -> Array:
        size = len(sensors) * self._path.row_bytes
        return self._solutions.fetch(sensors, lambda: self._system.solve(self._sensors.unit_loads(sensors), True), size)


_SIMULATIONS: dict[PathName, Callable[[LinearPath, Array], _LinearSimulation]] = {
    "scenarios": _ByScenarios,
    "modes": _ByModes,
    "reciprocity": _ByReciprocity,
}


def cheapest_path(scenarios: float, modes: int, sensors: int) -> PathName:
    # Reciprocity also multiplies by the modes in each evaluation, where the others keep their loads.
    costs: dict[PathName, float] = {
        "modes": modes,
        "scenarios": scenarios,
        "reciprocity": sensors * (1.2 + modes / 2000),
    }
    return min(costs, key=costs.__getitem__)
