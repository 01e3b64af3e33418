"""Gmsh files, with every physical group that each element is in."""

import contextlib
import io
from pathlib import Path
from string import digits
from typing import BinaryIO, NamedTuple

import meshio.gmsh
import numpy as np
from meshio._common import num_nodes_per_cell
from meshio.gmsh import _gmsh41, common
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from parinv.chain import Array
from parinv.errors import InputError
from parinv.pde.geometry import Geometry, Indices
from parinv.tables import check_size

MAX_FILE_BYTES = 2**33

_SIMPLICES = {1: "line", 2: "triangle", 3: "tetra"}
"""meshio names those of higher order by their count of nodes too, as in triangle6."""


class _Block(NamedTuple):
    """Elements of one shape that are in the same physical groups."""

    elements: meshio.CellBlock
    groups: list[int]

    @property
    def shape(self) -> str:
        return self.elements.type.rstrip(digits)

    @property
    def corners(self) -> Indices:
        return self.elements.data[:, : self.elements.dim + 1]


class _Contents(NamedTuple):
    points: Array
    blocks: list[_Block]
    names: dict[str, Indices]
    """The tag and the dimension of each named group."""


def read_gmsh(path: Path) -> Geometry:
    """A Gmsh file of version 2.2 or 4.1. Its physical curves (in 3-D, surfaces) are the boundaries."""
    points, blocks, named = _contents(path)
    dimension = max((block.elements.dim for block in blocks), default=0)
    corners = _domain([block for block in blocks if block.elements.dim == dimension >= 2], path)
    used, cells = np.unique(corners, return_inverse=True)
    renumbered = np.full(len(points), -1)
    renumbered[used] = np.arange(len(used))
    points = points[used]
    if not np.isfinite(points).all():
        raise InputError(f"{path}: a node's coordinates are not finite")
    if np.ptp(points[:, dimension:], axis=0).sum() > 1e-9 * np.ptp(points, axis=0).max():
        raise InputError(
            f"{path}: its triangles do not lie in a plane of constant z, and it has no tetrahedra; "
            "put any volume in a physical group too"
        )
    sides: dict[int, list[Indices]] = {}
    for block in blocks:
        for tag in filter(None, block.groups) if block.shape == _SIMPLICES[dimension - 1] else ():
            sides.setdefault(tag, []).append(renumbered[block.corners])
    names = {name: int(tag) for name, (tag, of) in named.items() if of == dimension - 1}
    if names and not sides:
        raise InputError(f"{path}: version 2.2 loses the physical groups under 'save all elements'; save it as 4.1")
    facets = {tag: np.concatenate(pieces) for tag, pieces in sides.items()}
    geometry = Geometry(points[:, :dimension], cells.reshape(-1, dimension + 1), facets, names)
    _check_elements(geometry, path)
    return geometry


def _contents(path: Path) -> _Contents:
    check_size(path, MAX_FILE_BYTES)
    try:
        with path.open("rb") as file, contextlib.redirect_stderr(io.StringIO()):
            if b"$MeshFormat" not in iter(lambda: file.readline().strip(), b""):
                raise ValueError("it has no $MeshFormat")
            version, size_bytes, is_text = meshio.gmsh.main._read_header(file)
            contents = _version_2(path) if version.startswith("2") else _version_4(file, is_text, size_bytes)
        if any(block.elements.data.shape[1] != num_nodes_per_cell[block.elements.type] for block in contents.blocks):
            raise ValueError("it ends early")
        return contents
    except Exception as error:  # meshio lets whatever its parser meets escape
        cause = f" ({error})" if str(error) else ""
        raise InputError(f"{path}: it cannot be read as a Gmsh mesh{cause}; save it as version 2.2 or 4.1") from None


def _version_2(path: Path) -> _Contents:
    """It repeats an element for each group that it is in. Group 0 is no boundary, but may be a zone."""
    mesh = meshio.gmsh.read(path)
    tags = mesh.cell_data.get("gmsh:physical") or [np.zeros(len(elements), int) for elements in mesh.cells]
    blocks = [
        _Block(meshio.CellBlock(elements.type, elements.data[own == tag]), [int(tag)])
        for elements, own in zip(mesh.cells, tags, strict=True)
        for tag in np.unique(own)
    ]
    return _Contents(mesh.points, blocks, mesh.field_data)


def _version_4(file: BinaryIO, is_text: bool, size_bytes: int) -> _Contents:
    """By section: meshio's whole reader keeps only an element's first group, and fails if some have none."""
    names: dict[str, Indices] = {}
    groups: tuple[dict[int, list[int]], ...] = ({},) * 4
    points = numbers = np.empty(0)
    for section in map(bytes.strip, iter(file.readline, b"")):
        if section == b"$PhysicalNames":
            common._read_physical_names(file, names)
        elif section == b"$Entities":
            groups, _ = _gmsh41._read_entities(file, is_text, size_bytes)
        elif section == b"$PartitionedEntities":
            raise ValueError("it is partitioned, which parinv does by itself")
        elif section == b"$Nodes":
            points, numbers, _ = _gmsh41._read_nodes(file, is_text, size_bytes)
        elif section == b"$Elements":
            cells, tags, _ = _gmsh41._read_elements(file, numbers, None, None, is_text, size_bytes, {})
            blocks = [
                _Block(elements, [abs(int(tag)) for tag in groups[elements.dim].get(entity[0], [])])
                for elements, entity in zip(cells, tags["gmsh:geometrical"], strict=True)
                if len(entity)
            ]
            return _Contents(points, blocks, names)
    raise ValueError("it has no $Elements")


def _domain(blocks: list[_Block], path: Path) -> Indices:
    """The corners of each element, once."""
    if not blocks:
        raise InputError(f"{path}: it has no triangles or tetrahedra; put the domain in a physical group too")
    for shape in {block.shape for block in blocks} - set(_SIMPLICES.values()):
        raise InputError(f"{path}: it has {shape} elements; parinv needs triangles or tetrahedra")
    if len({bool(block.groups) for block in blocks}) > 1:
        raise InputError(
            f"{path}: only part of the mesh is in a physical group, so the rest may or may not belong to the domain; "
            "put the whole domain in groups, and save it without 'save all elements'"
        )
    corners = np.concatenate([block.corners for block in blocks])
    _, first = np.unique(np.sort(corners, axis=1), axis=0, return_index=True)
    return corners[np.sort(first)]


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
