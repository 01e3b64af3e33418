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
from copy import copy
from functools import cached_property
from typing import Literal, Protocol, Self

import numpy as np

from parinv.base.cache import Cache
from parinv.base.chain import Array, Model, Moments
from parinv.base.parallel import Layout, blocks_of, packs, stacked, summed, summed_share, together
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

    def alone(self) -> Self:
        """For a group that works by itself."""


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

    def alone(self) -> Self:
        other = copy(self)
        other.layout = self.layout.alone()
        return other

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
    """The groups divide the solves that give G, and no scenario needs one. Each solve gives a row of G, or a column."""

    _by_columns: bool

    def __init__(self, path: LinearPath, parameters: Array) -> None:
        super().__init__(path, parameters)
        count, length = (path.modes, len(path.sensors))[:: -1 if self._by_columns else 1]
        self._own, self._pieces = path.layout.share(count), packs(count)
        with together(self._across), path.layout.dividing(self._pieces):
            own = np.vstack([np.empty((0, length)), *map(self._solved, blocks_of(self._own, path.columns))])
        with path.system.timings.phase("reduction"):
            self._response = self._amplitudes[:, None] * self._turned(stacked(self._across, own))
        self._of_members = np.zeros_like(self._response)
        self._of_moments: Array | None = None
        """The cotangents of G from this group's members; or that of this group's part of G, from the moments."""

    def forward(self, scenarios: range) -> Array:
        outputs = self._path.draws(scenarios) @ self._response
        outputs += self._mean
        return outputs

    def pull_back(self, scenarios: range, cotangent: Array) -> None:
        self._mean_cotangent += cotangent.sum(axis=0)
        self._of_members += self._path.draws(scenarios).T @ cotangent

    def moments(self, count: int) -> Moments:
        mean, root = self._path.moments_of_draws(count)
        self._deviations = root @ self._response
        return Moments(self._mean + mean @ self._response, self._deviations.T @ self._deviations)

    def pull_back_moments(self, count: int, cotangent: Moments) -> None:
        (mean, root), own = self._path.moments_of_draws(count), slice(self._own.start, self._own.stop)
        modes, wells = np.s_[:, own] if self._by_columns else np.s_[own, :]
        if self._across.rank == 0:  # the groups' gradients are added up later
            self._mean_cotangent += cotangent.mean
        spread = np.linalg.multi_dot([root[:, modes].T, self._deviations, cotangent.covariance[:, wells]])
        self._of_moments = self._amplitudes[modes, None] * (np.outer(mean[modes], cotangent.mean[wells]) + 2 * spread)

    def gradient(self) -> Array:
        if self._of_moments is None:
            with self._path.system.timings.phase("reduction"):
                whole = self._turned(self._amplitudes[:, None] * self._of_members)
                rows = summed_share(self._across, whole, len(self._own))
        else:
            rows = self._turned(self._of_moments)
        with together(self._across), self._path.layout.dividing(self._pieces):
            for block in blocks_of(self._own, self._path.columns):
                self._collect_solved(block, rows[block.start - self._own.start :][: len(block)])
        return super().gradient()

    def _turned(self, response: Array) -> Array:
        return response.T if self._by_columns else response

    @abstractmethod
    def _solved(self, block: range) -> Array: ...

    @abstractmethod
    def _collect_solved(self, block: range, cotangent: Array) -> None: ...


class _ByModes(_ByResponse):
    """A forward and an adjoint solve for each mode of the forcing."""

    _by_columns = False

    def _solved(self, block: range) -> Array:
        return self._sensors.read(self._responses(block))

    def _collect_solved(self, block: range, cotangent: Array) -> None:
        self._collect(block, cotangent)


class _ByReciprocity(_ByResponse):
    """An adjoint solve for each sensor gives its response to every load; the gradient takes a forward solve more."""

    _by_columns = True

    def _solved(self, block: range) -> Array:
        return self._system.project(self._path.forcing, self._influences(block))

    def _collect_solved(self, block: range, cotangent: Array) -> None:
        system = self._system
        system.collect(
            self._sums, system.responses(system.loads(self._path.forcing, cotangent)), self._influences(block)
        )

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
