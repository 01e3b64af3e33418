"""Three ways to get the same ensemble and gradient from a `LinearSystem`'s one factorisation.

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
from parinv.pde.forcing import RandomField
from parinv.pde.instruments import Instruments
from parinv.pde.linear import Blocks, LinearSystem, Sums

PathName = Literal["scenarios", "modes", "reciprocity"]

_BLOCK_BYTES = 2**26
_COLUMNS = 64


class FieldModel(Model, Protocol):
    """A path. Its parameters are those of its forms, then the statistics of its forcing."""

    forcing: RandomField
    sensors: Instruments
    stream: Stream
    modes: int

    @property
    def name(self) -> str: ...


class LinearPath:
    """What the simulations of a path share: the system, and the draws and loads that no parameter changes."""

    def __init__(
        self,
        name: PathName,
        system: LinearSystem,
        forcing: RandomField,
        sensors: Instruments,
        stream: Stream,
        layout: Layout,
    ) -> None:
        self.name, self.system, self.sensors, self.stream, self.layout = name, system, sensors, stream, layout
        self.forcing, self.modes = forcing, forcing.modes
        self.row_bytes = 8 * len(system.operators) * system.forms.space.dim() // layout.within.size
        self.columns = min(max(_BLOCK_BYTES // self.row_bytes, 8), _COLUMNS)
        self.block_size = self.columns if name == "scenarios" else max(2**20 // max(self.modes, len(sensors)), 1)
        self._loads, self._draws, self._draw_moments = Cache[Array](), Cache[Array](), dict[int, tuple[Array, Array]]()
        self._amplitudes = np.ones(self.modes)
        """Of the scenarios whose loads are kept."""

    def at(self, parameters: Array) -> "_LinearSimulation":
        return _SIMULATIONS[self.name](self, parameters)

    def draws(self, scenarios: range) -> Array:
        size = 8 * self.modes * len(scenarios)
        return self._draws.fetch(scenarios, lambda: self.stream.normal(scenarios, self.modes), size)

    def loads(self, rows: range, amplitudes: Array) -> Array:
        """Of these scenarios or, on the path of that name, of these modes with no amplitudes."""
        if self.name == "scenarios" and not np.array_equal(amplitudes, self._amplitudes):
            self._loads, self._amplitudes = Cache(), amplitudes

        def compute() -> Array:
            is_mode = self.name == "modes"
            coefficients = np.eye(len(rows), self.modes, rows.start) if is_mode else amplitudes * self.draws(rows)
            return self.system.loads(self.forcing, coefficients)

        return self._loads.fetch(rows, compute, len(rows) * self.row_bytes)

    def moments_of_draws(self, count: int) -> tuple[Array, Array]:
        """Their mean, and rows whose outer products add up to their covariance.

        These never change, so a score of moments costs the same for any number of scenarios.
        """
        if count in self._draw_moments:
            return self._draw_moments[count]
        if count <= 2 * self.modes or not self.modes:
            draws = self.stream.normal(range(count), self.modes)
            mean, root = draws.mean(axis=0), draws - draws.mean(axis=0)
        else:
            total, scatter = np.zeros(self.modes), np.zeros((self.modes, self.modes))
            for scenarios in blocks_of(self.layout.share(count), self.block_size):
                draws = self.stream.normal(scenarios, self.modes)
                total += draws.sum(axis=0)
                scatter += draws.T @ draws
            mean = summed(self.layout.across, total) / count
            root = np.linalg.cholesky(summed(self.layout.across, scatter) - count * np.outer(mean, mean), upper=True)
        return self._draw_moments.setdefault(count, (mean, root / max(count - 1, 1) ** 0.5))


class _LinearSimulation(ABC):
    """All share one factorisation, which each has done again if another has since taken it."""

    def __init__(self, path: LinearPath, parameters: Array) -> None:
        self._path, self._sensors, self._across = path, path.sensors, path.layout.across
        self._parameters, self._statistics = path.forcing.split(parameters.copy())
        self._amplitudes = path.forcing.amplitudes(self._statistics)
        with together(self._across):
            self._mean = path.sensors.read(self._system.means[:, None])[0]
        self._solutions, self._mean_cotangent = Cache[Blocks](), np.zeros(len(path.sensors))

    @abstractmethod
    def forward(self, scenarios: range) -> Array: ...

    @abstractmethod
    def pull_back(self, scenarios: range, cotangent: Array) -> None: ...

    def gradient(self) -> Array:
        with together(self._across):
            gradient = self._system.gradient(self._sums, self._sensors.spread(self._mean_cotangent[None]))
        return np.append(gradient, np.zeros(len(self._statistics)))

    @property
    def _system(self) -> LinearSystem:
        self._path.system.hold(self._parameters)
        return self._path.system

    @cached_property
    def _sums(self) -> list[Sums]:
        return self._path.system.no_sums()

    def _responses(self, rows: range) -> Blocks:
        size = len(rows) * self._path.row_bytes
        return self._solutions.fetch(
            rows, lambda: self._system.responses(self._path.loads(rows, self._amplitudes)), size
        )

    def _collect(self, rows: range, cotangent: Array) -> None:
        adjoints = self._system.adjoints(self._sensors.spread(cotangent))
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
            self._response = self._amplitudes[:, None] * summed(self._across, response)
        self._response_cotangent = np.zeros_like(response)

    def forward(self, scenarios: range) -> Array:
        outputs = self._path.draws(scenarios) @ self._response
        outputs += self._mean
        return outputs

    def pull_back(self, scenarios: range, cotangent: Array) -> None:
        self._mean_cotangent += cotangent.sum(axis=0)
        self._response_cotangent += self._path.draws(scenarios).T @ cotangent

    def moments(self, count: int) -> Moments:
        mean, root = self._path.moments_of_draws(count)
        self._deviations = root @ self._response
        return Moments(self._mean + mean @ self._response, self._deviations.T @ self._deviations)

    def pull_back_moments(self, count: int, cotangent: Moments) -> None:
        if self._across.rank == 0:  # the groups' cotangents are added up later
            mean, root = self._path.moments_of_draws(count)
            self._mean_cotangent += cotangent.mean
            self._response_cotangent += np.outer(mean, cotangent.mean)
            self._response_cotangent += 2 * root.T @ (self._deviations @ cotangent.covariance)

    def gradient(self) -> Array:
        with self._path.system.timings.phase("reduction"):
            cotangent = summed(self._across, self._amplitudes[:, None] * self._response_cotangent)
        with together(self._across):
            self._collect_own_part(cotangent)
        return super().gradient()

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
            response[:, sensors] = self._system.project(self._path.forcing, self._influences(sensors)).T

    def _collect_own_part(self, cotangent: Array) -> None:
        system = self._system
        for sensors in self._own_blocks(len(self._sensors)):
            responses = system.responses(system.loads(self._path.forcing, cotangent[:, sensors].T))
            system.collect(self._sums, responses, self._influences(sensors))

    def _influences(self, sensors: range) -> Blocks:
        size = len(sensors) * self._path.row_bytes
        return self._solutions.fetch(sensors, lambda: self._system.adjoints(self._sensors.unit_loads(sensors)), size)


_SIMULATIONS: dict[PathName, Callable[[LinearPath, Array], _LinearSimulation]] = {
    "scenarios": _ByScenarios,
    "modes": _ByModes,
    "reciprocity": _ByReciprocity,
}


def cheapest_path(scenarios: int, modes: int, sensors: int) -> PathName:
    # Reciprocity also multiplies by the modes in each evaluation, where the others keep their loads.
    costs: dict[PathName, float] = {
        "modes": modes,
        "scenarios": scenarios,
        "reciprocity": sensors * (1.2 + modes / 2000),
    }
    return min(costs, key=costs.__getitem__)
