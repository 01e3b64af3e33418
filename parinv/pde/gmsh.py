"""From a Gmsh file to a mesh with its boundaries."""

from pathlib import Path

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.pde.geometry import Geometry, Indices
from parinv.pde.msh import Elements, read_msh
from parinv.pde.soundness import flaw

_SIMPLICES = {1: "line", 2: "triangle", 3: "tetra"}


def read_gmsh(path: Path) -> Geometry:
    """A Gmsh file of version 2.2 or 4.1. Its physical curves (in 3-D, surfaces) are the boundaries."""
    points, blocks, named = read_msh(path)
    dimension = max((block.dimension for block in blocks), default=0)
    corners = _domain([block for block in blocks if block.dimension == dimension >= 2], path)
    used, cells = np.unique(corners, return_inverse=True)
    renumbered = np.full(len(points), -1)
    renumbered[used] = np.arange(len(used))
    points = points[used]
    if not (np.abs(points) < 1e50).all():
        raise InputError(f"{path}: a node's coordinates are not finite")
    sides: dict[int, list[Indices]] = {}
    for block in blocks:
        for tag in filter(None, block.groups) if block.shape == _SIMPLICES[dimension - 1] else ():
            sides.setdefault(tag, []).append(renumbered[block.corners])
    names = {name: tag for (of, name), tag in named.items() if of == dimension - 1}
    if names and not sides:
        raise InputError(f"{path}: version 2.2 loses the physical groups under 'save all elements'; save it as 4.1")
    facets = {tag: np.concatenate(pieces) for tag, pieces in sides.items()}
    axes = [0, 1, 2] if dimension == 3 else _plane(points, path)
    geometry = Geometry(points[:, axes], cells.reshape(-1, dimension + 1), facets, names, is_section=axes == [0, 2])
    if cause := flaw(geometry.vertices, geometry.cells):
        raise InputError(f"{path}: {cause}")
    return geometry


def _domain(blocks: list[Elements], path: Path) -> Indices:
    """The corners of each element, once."""
    if not blocks:
        raise InputError(f"{path}: it has no triangles or tetrahedra; put the domain in a physical group too")
    if others := {block.shape for block in blocks if block.shape != _SIMPLICES.get(block.dimension)}:
        raise InputError(f"{path}: it has {min(others)} elements; parinv needs triangles or tetrahedra")
    if len({bool(block.groups) for block in blocks}) > 1:
        raise InputError(
            f"{path}: only part of the mesh is in a physical group, so the rest may or may not belong to the domain; "
            "put the whole domain in groups, and save it without 'save all elements'"
        )
    corners = np.concatenate([block.corners for block in blocks])
    _, first = np.unique(np.sort(corners, axis=1), axis=0, return_index=True)
    return corners[np.sort(first)]


def _plane(points: Array, path: Path) -> list[int]:
    """The two axes of a plan or of a vertical section."""
    size = np.ptp(points, axis=0)
    for normal, axes in ((2, [0, 1]), (1, [0, 2])):
        if size[normal] <= 1e-9 * size.max():
            return axes
    raise InputError(
        f"{path}: it has no tetrahedra, and its triangles lie in no plane of constant z or y; "
        "turn a section into the x–z plane, flatten a plan, or put the volume in a physical group too"
    )
