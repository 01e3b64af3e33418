"""Meshes of triangles or tetrahedra as plain arrays, and the built-in boxes."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import InputError

MAX_CELLS = 100_000_000
ALONG_RIM = 1 / 7
"""A line that is within this share of an element of the rim, and runs along it, is meant to be on it."""
_RING_SIDES = 16

Indices = NDArray[np.integer]


class Source(Protocol):
    """A function of position that can be integrated, because it knows how much it may vary between samples."""

    where: str
    """Its place in the job, or its file, for messages."""
    is_uniform: bool

    def __call__(self, points: Array) -> Array: ...

    def spread(self, lower: Array, upper: Array) -> Array:
        """For each box, a bound on its greatest less its least value; or 0 if it has no detail finer than the box."""


@dataclass(frozen=True)
class Geometry:
    vertices: Array
    cells: Indices
    facets: dict[int, Indices]
    """For each boundary tag, the vertices of its facets."""
    names: dict[str, int]
    """The tags of the boundaries that have names."""
    is_section: bool = False
    """Whether its two coordinates are x and z."""

    def partition(self, parts: int) -> list[Indices]:
        """The cells of each part, by recursive bisection. Unlike a graph partitioner's, it is the same every time."""
        corners = self.vertices[self.cells]
        lower, upper = corners.min(axis=1), corners.max(axis=1)
        # The pieces of a box's cell then stay together, or else a cut would be a saw, and twice as long.
        centres, cell_size = (lower + upper) / 2, (upper - lower).mean(axis=0)

        def bisect(cells: Indices, count: int) -> list[Indices]:
            if count == 1:
                return [np.sort(cells)]
            axis = np.argmax(np.ptp(centres[cells], axis=0) / cell_size)
            ordered = cells[np.lexsort([*centres[cells].T, centres[cells, axis]])]
            cut = len(cells) * (count // 2) // count
            return bisect(ordered[:cut], count // 2) + bisect(ordered[cut:], count - count // 2)

        return bisect(np.arange(len(self.cells)), parts)


def show(point: Iterable[float]) -> str:
    return f"({', '.join(f'{coordinate:.10g}' for coordinate in point)})"


def ring(x: float, y: float, radius: float) -> Array:
    """The sides of a polygon that acts like a circle of that radius, as (sides, ends, coordinates)."""
    turns = np.linspace(0, 2 * np.pi, _RING_SIDES, endpoint=False)
    reach = radius * math.exp((np.pi / _RING_SIDES) ** 2 / 3)
    corners = [x, y] + reach * np.column_stack([np.cos(turns), np.sin(turns)])
    return np.stack([corners, np.roll(corners, -1, axis=0)], axis=1)


def box(cells: Sequence[int], lower: Sequence[float] | None = None, upper: Sequence[float] | None = None) -> Geometry:
    """A box, by default the unit one, with each of its cells cut into two triangles or six tetrahedra."""
    dimension = len(cells)
    if math.prod(cells) * math.factorial(dimension) > MAX_CELLS:
        raise InputError(f"model.mesh: the mesh would have more than the limit of {MAX_CELLS:,} elements")
    axes = [np.linspace(0, 1, count + 1) for count in cells]
    start = np.array(lower or [0.0] * dimension)
    size = np.array(upper or [1.0] * dimension) - start
    vertices = start + size * np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, dimension)
    numbers = np.arange(len(vertices)).reshape([count + 1 for count in cells])
    sides = itertools.product(range(dimension), (0, -1))
    facets = {tag: _simplices(np.moveaxis(numbers, axis, 0)[end]) for tag, (axis, end) in enumerate(sides, 1)}
    names = ["left", "right", *(["front", "back"] if dimension == 3 else []), "bottom", "top"]
    return Geometry(vertices, _simplices(numbers), facets, dict(zip(names, facets, strict=True)))


def _simplices(numbers: Indices) -> Indices:
    """Kuhn's triangulation of a lattice: a simplex for each order in which the axes can be stepped along."""
    simplices = []
    for order in itertools.permutations(range(numbers.ndim)):
        window = [slice(None, -1)] * numbers.ndim
        corners = [numbers[tuple(window)].ravel()]
        for axis in order:
            window[axis] = slice(1, None)
            corners.append(numbers[tuple(window)].ravel())
        simplices.append(np.column_stack(corners))
    return np.stack(simplices, axis=1).reshape(-1, numbers.ndim + 1)
