"""Functions of position from samples: on a lattice, scattered, or along a curve. `where` names them in messages."""

import itertools
import math

import numpy as np
from scipy.interpolate import LinearNDInterpolator, RegularGridInterpolator
from scipy.sparse import coo_array, csgraph, diags_array
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import blocks_of
from parinv.pde.geometry import Indices, Source, show

_NEAR = 0.02
"""Points within this share of a line's length are on it: a gauge stands beside its river."""


def interpolant(samples: Array, values: Array, where: str, curve: Array | None = None) -> Source:
    """`values` may be NaN. `curve` holds the segments along which alone the function is needed."""
    distinct, counts = np.unique(samples[~np.isnan(values)], axis=0, return_counts=True)
    if (counts > 1).any():
        raise InputError(f"{where}: the point {show(distinct[np.argmax(counts)])} is given twice")
    if len(distinct) < 2:
        raise InputError(f"{where}: a field needs at least two points; for one value, give a number")
    known = ~np.isnan(values)
    if curve is not None and AlongCurve.suits(curve, samples[known]):
        return AlongCurve(curve, samples[known], values[known], where)
    axes, places = zip(*(np.unique(column, return_inverse=True) for column in samples.T), strict=True)
    shape = [len(axis) for axis in axes]
    # An exported raster has no rows for its empty cells.
    if min(shape) > 1 and (math.prod(shape) == len(samples) or 100 < math.prod(shape) < 2 * len(samples)):
        lattice = np.full(shape, np.nan)
        lattice[tuple(place[known] for place in places)] = values[known]
        return Lattice(list(axes), lattice, where)
    return Scattered(samples[known], values[known], where)


class Lattice:
    """Multilinear, and constant for one spacing beyond the samples: they may be the centres of cells."""

    is_uniform = False

    def __init__(self, axes: list[Array], values: Array, where: str) -> None:
        if min(values.shape) < 2:
            raise InputError(f"{where}: a field needs at least two different values of each coordinate")
        self.where, self._axes, self._values = where, axes, values
        self._reach = int(np.clip(min(values.shape) // 10, 1, 3))
        for _ in range(self._reach):
            _fill_rims(values)
        self._between = RegularGridInterpolator(axes, values)
        self._lower, self._upper, self._margin = np.transpose([(a[0], a[-1], np.diff(a).max()) for a in axes])

    def __call__(self, points: Array) -> Array:
        clipped = points.clip(self._lower, self._upper)
        beyond = (np.abs(points - clipped) > self._margin * (1 + 1e-9)).any(axis=1)
        _require_cover(self.where, self._lower, self._upper, points[beyond])
        values = self._between(clipped)
        if np.isnan(values).any():
            raise InputError(
                f"{self.where}: it has a hole at {show(points[np.isnan(values)][0])}, in the mesh, that is more than "
                f"{self._reach} cell(s) from any value; fill it, with 0 if that is meant"
            )
        return values

    def spread(self, lower: Array, upper: Array) -> Array:
        margin = (upper - lower) / 4
        starts, stops = (
            np.column_stack([np.searchsorted(axis, column) for axis, column in zip(self._axes, ends.T, strict=True)])
            for ends in (lower - margin, upper + margin)
        )
        spreads = np.zeros(len(lower))
        for box in np.flatnonzero((stops - starts).max(axis=1) > 2):
            window = self._values[tuple(map(slice, (starts[box] - 1).clip(0), stops[box] + 1))]
            spreads[box] = np.fmax.reduce(window, axis=None) - np.fmin.reduce(window, axis=None)
        return spreads


def _fill_rims(values: Array) -> None:
    """Give each empty cell that has neighbours with values their mean."""
    empty = np.isnan(values)
    if not empty.any():
        return
    known, rim = np.pad(~empty, 1), np.zeros_like(empty)
    shifts = list(itertools.product(range(3), repeat=values.ndim))
    beside = [known[tuple(map(slice, shift, np.add(shift, values.shape)))] for shift in shifts]
    for has_value in beside:
        rim |= has_value
    cells = np.nonzero(rim & empty)
    totals, counts = np.zeros((2, len(cells[0])))
    for shift, has_value in zip(shifts, beside, strict=True):
        used = has_value[cells]
        totals[used] += values[tuple(index[used] + step - 1 for index, step in zip(cells, shift, strict=True))]
        counts += used
    values[cells] = totals / counts


class Scattered:
    """Linear within the line, plane or volume that the samples span, and the nearest sample a little beyond."""

    is_uniform = False

    def __init__(self, samples: Array, values: Array, where: str) -> None:
        self.where, self._values = where, values
        self._lower, self._upper, self._centre = samples.min(axis=0), samples.max(axis=0), samples.mean(axis=0)
        _, sizes, directions = np.linalg.svd(samples - self._centre, full_matrices=False)
        spanned = directions[sizes > 1e-6 * sizes[0]]
        self._span = np.eye(len(spanned)) if len(spanned) == samples.shape[1] else spanned
        within = (samples - self._centre) @ self._span.T
        self._scale = np.ptp(within, axis=0)
        self._tree = KDTree(within / self._scale)
        self._margin = 2 / len(samples) ** (1 / len(spanned))
        if len(spanned) == 1:
            order = np.argsort(within[:, 0])
            self._between = RegularGridInterpolator(self._tree.data[order].T, values[order], bounds_error=False)
        else:
            self._between = LinearNDInterpolator(self._tree.data, values)

    def __call__(self, points: Array) -> Array:
        within = (points - self._centre) @ self._span.T
        aside = np.linalg.norm(points - self._centre - within @ self._span, axis=1) > _NEAR * self._scale.max()
        if aside.any():
            raise InputError(
                f"{self.where}: its points lie on a line or a plane, but the mesh reaches {show(points[aside][0])}"
            )
        within /= self._scale
        clipped = within.clip(self._tree.mins, self._tree.maxes)
        beyond = (np.abs(within - clipped) > self._margin * (1 + 1e-9)).any(axis=1)
        _require_cover(self.where, self._lower, self._upper, points[beyond])
        values = self._between(clipped)
        missing = np.isnan(values)
        values[missing] = self._values[self._tree.query(within[missing])[1]]
        return values

    def spread(self, lower: Array, upper: Array) -> Array:
        centres = ((lower + upper) / 2 - self._centre) @ self._span.T / self._scale
        widths = ((upper - lower) @ np.abs(self._span.T) / self._scale).max(axis=1)
        groups = self._tree.query_ball_point(centres, 0.75 * widths, p=np.inf)
        return np.array([np.ptp(self._values[near]) if len(near) > 1 else 0.0 for near in groups])


class AlongCurve:
    """Linear in the distance along a curve, which may bend and branch, and constant a little beyond the last gauge."""

    is_uniform = False

    def __init__(self, segments: Array, gauges: Array, values: Array, where: str) -> None:
        self.where = where
        numbers, feet = feet_on(segments, gauges)
        self._segments = _cut(segments, numbers, feet)
        nodes, ends = np.unique(self._segments.reshape(-1, 2), axis=0, return_inverse=True)
        ends, lengths = ends.reshape(-1, 2), _lengths(self._segments)
        graph = coo_array((lengths, ends.T), shape=(len(nodes),) * 2).tocsr()
        gauged = KDTree(nodes).query(feet)[1]
        distances = csgraph.dijkstra(graph, directed=False, indices=gauged, min_only=True)
        spacing = np.linalg.norm(np.ptp(gauges, axis=0)) / (len(gauges) - 1)
        beyond = np.isinf(distances) | ((np.bincount(ends.ravel()) == 1) & (distances > spacing * (1 + 1e-9)))
        _require_cover(where, gauges.min(axis=0), gauges.max(axis=0), nodes[beyond])
        # Laplace's equation along the curve, with the gauges' values fixed.
        counts, totals = (np.bincount(gauged, weights, len(nodes)) for weights in (np.ones(len(values)), values))
        laplacian = csgraph.laplacian(graph.power(-1.0) + graph.power(-1.0).T)
        matrix = diags_array((counts == 0).astype(float)) @ laplacian + diags_array(counts)
        self._values = spsolve(matrix.tocsc(), totals)[ends]

    @staticmethod
    def suits(segments: Array, points: Array) -> bool:
        """Whether the points are gauges on the curve, rather than a map that covers it."""
        near = _NEAR * np.linalg.norm(np.ptp(segments.reshape(-1, 2), axis=0))
        parts = (points[rows] for rows in blocks_of(range(len(points)), 256))
        return all(np.linalg.norm(feet_on(segments, part)[1] - part, axis=1).max() <= near for part in parts)

    def __call__(self, points: Array) -> Array:
        numbers, feet = feet_on(self._segments, points)
        segments, (first, last) = self._segments[numbers], self._values[numbers].T
        return first + (last - first) * np.linalg.norm(feet - segments[:, 0], axis=1) / _lengths(segments)

    def spread(self, lower: Array, upper: Array) -> Array:
        middles = KDTree(self._segments.mean(axis=1))
        groups = middles.query_ball_point((lower + upper) / 2, np.linalg.norm(upper - lower, axis=1) * 0.75)
        return np.array([np.ptp(self._values[near]) if len(near) > 1 else 0.0 for near in groups])


def _lengths(segments: Array) -> Array:
    return np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1)


def feet_on(segments: Array, points: Array) -> tuple[Indices, Array]:
    """For each point, the nearest segment and the nearest place on it."""
    starts, steps = segments[:, 0], segments[:, 1] - segments[:, 0]
    numbers, feet = np.empty(len(points), int), np.empty_like(points)
    for rows in blocks_of(range(len(points)), 256):
        offsets = points[rows, None] - starts
        shares = ((offsets * steps).sum(axis=2) / (steps**2).sum(axis=1)).round(9).clip(0, 1)[..., None]
        numbers[rows] = nearest = np.square(offsets - shares * steps).sum(axis=2).argmin(axis=1)
        share = shares[np.arange(len(rows)), nearest]
        feet[rows] = (1 - share) * segments[nearest, 0] + share * segments[nearest, 1]
    return numbers, feet


def _cut(segments: Array, numbers: Indices, cuts: Array) -> Array:
    """The segments, with those of these numbers divided at the cuts."""
    parts = [np.delete(segments, numbers, axis=0)]
    for number in np.unique(numbers):
        stops = np.unique(np.vstack([segments[number], cuts[numbers == number]]), axis=0)
        stops = stops[np.argsort(np.linalg.norm(stops - segments[number, 0], axis=1))]
        parts.append(np.stack([stops[:-1], stops[1:]], axis=1))
    return np.concatenate(parts)


def _require_cover(where: str, lower: Array, upper: Array, beyond: Array) -> None:
    if len(beyond):
        raise InputError(f"{where}: it covers {show(lower)} to {show(upper)}, but the mesh reaches {show(beyond[0])}")
