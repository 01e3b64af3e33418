"""Meshes of triangles or tetrahedra as plain arrays: built-in boxes and Gmsh files."""

import contextlib
import io
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import digits

import meshio.gmsh
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from parinv.chain import Array
from parinv.errors import InputError
from parinv.tables import check_size

MAX_CELLS = 100_000_000
MAX_FILE_BYTES = 2**33

Indices = NDArray[np.integer]
_SIMPLICES = {1: "line", 2: "triangle", 3: "tetra"}
"""meshio names those of higher order by their count of nodes too, as in triangle6."""
_SAVED_ALL = "its physical groups cannot be told apart; save it without 'save all elements' (Mesh.SaveAll = 0)"


@dataclass(frozen=True)
class Geometry:
    vertices: Array
    cells: Indices
    facets: dict[int, Indices]
    """For each boundary tag, the vertices of its facets."""
    names: dict[str, int]
    """The tags of the boundaries that have names."""

    def partition(self, parts: int) -> list[Indices]:
        """The cells of each part, by recursive bisection. Unlike a graph partitioner's, it is the same every time."""
        centres = self.vertices[self.cells].mean(axis=1)
        cell_size = np.ptp(self.vertices[self.cells], axis=1).mean(axis=0)

        def bisect(cells: Indices, count: int) -> list[Indices]:
            if count == 1:
                return [np.sort(cells)]
            axis = np.argmax(np.ptp(centres[cells], axis=0) / cell_size)
            ordered = cells[np.argsort(centres[cells, axis], kind="stable")]
            cut = len(cells) * (count // 2) // count
            return bisect(ordered[:cut], count // 2) + bisect(ordered[cut:], count - count // 2)

        return bisect(np.arange(len(self.cells)), parts)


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


def read_gmsh(path: Path) -> Geometry:
    """A Gmsh file of version 2 or 4. Its physical curves (in 3-D, surfaces) are the boundaries."""
    check_size(path, MAX_FILE_BYTES)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            mesh = meshio.gmsh.read(path)
    except Exception as error:  # meshio lets whatever its parser meets escape
        if "gmsh:physical" in str(error):
            raise InputError(f"{path}: {_SAVED_ALL}") from None
        cause = f" ({error})" if str(error) else ""
        raise InputError(f"{path}: it cannot be read as a Gmsh mesh{cause}; save it as version 2.2 or 4.1") from None
    dimension = max((block.dim for block in mesh.cells), default=0)
    if dimension < 2:
        raise InputError(f"{path}: it has no triangles or tetrahedra; put the domain in a physical group too")
    other = {block.type.rstrip(digits) for block in mesh.cells if block.dim == dimension} - {_SIMPLICES[dimension]}
    if other:
        raise InputError(f"{path}: it has {other.pop()} elements; parinv needs triangles or tetrahedra")
    corners = np.concatenate([block.data[:, : dimension + 1] for block in mesh.cells if block.dim == dimension])
    # Version 2 repeats an element for each physical group that it is in.
    _, first = np.unique(np.sort(corners, axis=1), axis=0, return_index=True)
    used, cells = np.unique(corners[np.sort(first)], return_inverse=True)
    renumbered = np.full(len(mesh.points), -1)
    renumbered[used] = np.arange(len(used))
    points = mesh.points[used]
    if not np.isfinite(points).all():
        raise InputError(f"{path}: a node's coordinates are not finite")
    if np.ptp(points[:, dimension:], axis=0).sum() > 1e-9 * np.ptp(points, axis=0).max():
        raise InputError(f"{path}: its triangles do not lie in a plane of constant z, and it has no tetrahedra")
    names = {name: int(tag) for name, (tag, of) in mesh.field_data.items() if of == dimension - 1}
    facets = {tag: renumbered[nodes] for tag, nodes in _physical_facets(mesh, dimension, names).items()}
    if names and not facets:
        raise InputError(f"{path}: {_SAVED_ALL}")
    geometry = Geometry(points[:, :dimension], cells.reshape(-1, dimension + 1), facets, names)
    _check_elements(geometry, path)
    return geometry


def _physical_facets(mesh: meshio.Mesh, dimension: int, names: dict[str, int]) -> dict[int, Indices]:
    found: dict[int, list[Indices]] = {}
    for position, tags in enumerate(mesh.cell_data.get("gmsh:physical", [])):
        block = mesh.cells[position]
        if block.type.rstrip(digits) != _SIMPLICES[dimension - 1]:
            continue
        members = {int(tag): tags == tag for tag in np.unique(tags) if tag > 0}
        # Version 4 tags an element with its first group only; the named sets hold the others.
        members |= {tag: mesh.cell_sets[name][position] for name, tag in names.items() if name in mesh.cell_sets}
        for tag, rows in members.items():
            found.setdefault(tag, []).append(block.data[rows, :dimension])
    return {tag: np.concatenate(pieces) for tag, pieces in found.items() if sum(map(len, pieces))}


def _check_elements(geometry: Geometry, path: Path) -> None:
    vertices, cells = geometry.vertices, geometry.cells
    edges = vertices[cells[:, 1:]] - vertices[cells[:, :1]]
    flat = np.abs(np.linalg.det(edges)) <= 1e-13 * np.linalg.norm(edges, axis=2).prod(axis=1)
    if flat.any():
        raise InputError(f"{path}: the element at {vertices[cells[np.argmax(flat), 0]].tolist()} is flat")
    links = (np.repeat(cells[:, 0], cells.shape[1]), cells.ravel())
    pieces, _ = connected_components(coo_array((np.ones(cells.size), links), shape=(len(vertices),) * 2))
    if pieces > 1:
        raise InputError(f"{path}: the mesh is in {pieces} separate pieces; merge their nodes (Gmsh's Coherence)")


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
