"""Sources and sinks at points, whose strength may depend on the state there: wells, rivers and drains.

They are kept out of the UFL form, so that they need not follow the mesh, and any number of them compile nothing.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import firedrake as fd
import numpy as np
from numpy.typing import ArrayLike
from petsc4py import PETSc
from scipy.sparse import csr_array, vstack

from parinv.base.chain import Array
from parinv.pde.domain import Domain
from parinv.pde.sensors import Sensors


@dataclass(frozen=True)
class Exchange:
    """At each point, conductance × (max(u, bed) − level) + rate leaves. A bed above the level counts as at the level.

    Each number may be an array over the points, and a rate or a floor may also have a row for each case.
    """

    names: Sequence[str]
    """Its own, and those of any wholes that it is part of."""
    points: Array
    component: ArrayLike = 0
    conductance: ArrayLike = 0.0
    level: ArrayLike = 0.0
    bed: ArrayLike = -np.inf
    rate: ArrayLike = 0.0
    floor: ArrayLike = -np.inf
    """The rate dwindles to nothing as the state falls to this."""
    depth: ArrayLike = np.nan
    """Over which it does; by default a share of the state's scale."""
    factors: Sequence[str | None] = (None,)
    """A scalar that multiplies all of it: one, or one for each case."""
    shift: str | None = None
    """A scalar that is added to the level."""


class _Law(NamedTuple):
    """The outflows and their slopes in the state, and how each of the two changes, before any factor."""

    outflow: Array
    slope: Array
    curvature: Array
    outflow_by_shift: Array
    slope_by_shift: Array


ROUNDING, _DWINDLING = 1e-3, 5e-2
"""As shares of the state's scale: how far a corner is rounded, and over what depth a rate dwindles."""


def ramp(values: Array, width: float) -> tuple[Array, Array, Array]:
    """max(0, ·) with its corner rounded over ±`width`, and its first two derivatives."""
    t = (values / width).clip(-1, 1)
    rounded = width * (1 + t) ** 3 * (3 - t) / 16
    return np.where(t < 1, rounded, values), (1 + t) ** 2 * (2 - t) / 4, 0.75 * (1 - t**2) / width


class Exchanges:
    """All of an equation's. Every rank of the mesh holds all points, and calls each method."""

    def __init__(
        self, domain: Domain, space: fd.FunctionSpace, given: Sequence[Exchange], cases: int, scale: float
    ) -> None:
        def joined(key: str, *rows: int) -> Array:
            parts = (np.broadcast_to(getattr(each, key), (*rows, len(each.points))) for each in given)
            return np.hstack([np.empty((*rows, 0)), *parts])

        def incidence(names: Sequence[str | None]) -> Array:
            return np.array([[name == each for each in self.scalars] for name in names], float)[self._owners]

        self._given, self._scale = given, scale
        self._owners = np.repeat(np.arange(len(given)), [len(each.points) for each in given])
        self._conductance, self._level, self._bed = map(joined, ("conductance", "level", "bed"))
        self._rates, self._floors = joined("rate", cases), joined("floor", cases)
        self._half_depths = np.nan_to_num(joined("depth"), nan=_DWINDLING * scale) / 2
        self.is_linear = bool(np.isneginf(self._bed).all() and np.isneginf(self._floors).all())
        self.holds_level = bool(self._conductance.any())
        self.scalars = [*dict.fromkeys(name for each in given for name in (*each.factors, each.shift) if name)]
        self.values = np.ones(len(self.scalars))
        if not given:
            return
        self._factors = [incidence([each.factors[n % len(each.factors)] for each in given]) for n in range(cases)]
        self._shifts = incidence([each.shift for each in given])
        points, components = np.vstack([each.points for each in given]), joined("component").astype(int)
        self._sensors = Sensors(domain, space, points, components=components)
        self._entries, self._positions = _products(self._sensors.matrix, domain)

    def __bool__(self) -> bool:
        return bool(self._given)

    def weights(self, names: Collection[str]) -> Array:
        """For each name, 1 at the points that it stands for."""
        rows = [[name in each.names for each in self._given] for name in names]
        return np.reshape(rows, (len(names), len(self._given))).astype(float)[:, self._owners]

    def totals(self, values: Array) -> dict[str, float]:
        """Of values at the points, by name."""
        totals = defaultdict[str, float](float)
        for each, total in zip(self._given, np.bincount(self._owners, values).tolist(), strict=True):
            for name in each.names:
                totals[name] += total
        return totals

    def move_to(self, state: Array, case: int) -> None:
        """All that follows is at this state."""
        heights, self._case = self.read(state[None])[0], case
        level, rate, depth = self._level + self._shifts @ self.values, self._rates[case], self._half_depths
        below, cut, bend = ramp(np.minimum(self._bed, level) - heights, ROUNDING * self._scale)
        t = ((heights - self._floors[case]) / depth - 1).clip(-1, 1)
        _, running, easing = ramp(t, 1.0)
        conductance, bed_follows = self._conductance, level <= self._bed
        self._law = _Law(
            conductance * (heights - level + below) + rate * running,
            conductance * (1 - cut) + rate * easing / depth,
            conductance * bend - rate * 1.5 * t * (abs(t) < 1) / depth**2,
            conductance * (bed_follows * cut - 1),
            -conductance * bed_follows * bend,
        )
        self._above_steepest = heights - self._floors[case] - depth
        self._factor = self._factors[case] @ self.values + ~self._factors[case].any(axis=1)

    @property
    def outflows(self) -> Array:
        return self._factor * self._law.outflow

    @property
    def slopes(self) -> Array:
        return self._factor * self._law.slope

    def falling_short(self) -> list[str]:
        """The names whose rates have dwindled by more than a hundredth."""
        if not self:
            return []
        wanted, taken = self.totals(self._factor * self._rates[self._case]), self.totals(self.outflows)
        has_rate = self.totals(np.abs(self._factor * self._rates[self._case]))
        return [name for name, size in has_rate.items() if size and wanted[name] - taken[name] > size / 100]

    def safe_share(self, step: Array) -> float:
        """Of a step, so that no rate leaps across its dwindling. Newton's method would leap to and fro."""
        before, depth = self._above_steepest, self._half_depths
        after = before + self.read(step[None])[0]
        leaps = (np.sign(before) != np.sign(after)) & (np.abs(before) > depth / 2)
        return float(np.min(before[leaps] / (before[leaps] - after[leaps]), initial=1.0))

    def read(self, block: Array) -> Array:
        return self._sensors.read(block)

    def spread(self, weights: Array) -> Array:
        return self._sensors.spread(weights)

    def add_slopes(self, matrix: PETSc.Mat) -> None:
        matrix.setValuesCSR(*self._positions, self._entries @ self.slopes, addv=True)
        matrix.assemble()

    def sensitivities(self, weights: Array) -> Array:
        """For each row, the gradient of weights · outflows in the scalars."""
        return self._in_scalars(weights, self._law.outflow, self._law.outflow_by_shift)

    def bending(self, weights: Array) -> tuple[Array, Array]:
        """The gradient of weights · slopes, in the state and in the scalars."""
        in_state = self.spread((weights * self._factor * self._law.curvature)[None])[0]
        return in_state, self._in_scalars(weights, self._law.slope, self._law.slope_by_shift)

    def slopes_in_scalars(self) -> Array:
        """The derivative of the `slopes` in each scalar, as (points, scalars)."""
        by_shift = (self._factor * self._law.slope_by_shift)[:, None] * self._shifts
        return self._law.slope[:, None] * self._factors[self._case] + by_shift

    def _in_scalars(self, weights: Array, by_factor: Array, by_shift: Array) -> Array:
        return (weights * by_factor) @ self._factors[self._case] + (weights * self._factor * by_shift) @ self._shifts


def _products(own: csr_array, domain: Domain) -> tuple[csr_array, tuple[Array, Array]]:
    """The map from d to this rank's entries of B diag(d) Bᵀ, and where those are. `own` holds its rows of B."""
    whole, own_entries = vstack(domain.comm.allgather(own)).T.tocsr(), own.tocoo()
    pairs = whole[own_entries.col].tocoo()
    rows, points = own_entries.row[pairs.row].astype(np.int64), own_entries.col[pairs.row]
    places, numbers = np.unique(rows * whole.shape[1] + pairs.col, return_inverse=True)
    entries = csr_array((own_entries.data[pairs.row] * pairs.data, (numbers, points)), (len(places), own.shape[1]))
    starts = np.searchsorted(places, np.arange(own.shape[0] + 1) * whole.shape[1])
    return entries, (starts.astype(PETSc.IntType), (places % whole.shape[1]).astype(PETSc.IntType))
