"""Flaws of a mesh that would not stop a solver, but would change its answer."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from parinv.base.chain import Array
from parinv.base.parallel import blocks_of
from parinv.pde.geometry import Indices, show

_GAP = 1e-3
"""A slit narrower than this share of the elements beside it is taken for a seam."""
_MEND = "join the parts (Gmsh's Coherence or BooleanFragments), or give a wall that is meant a thickness"


def flaw(vertices: Array, cells: Indices) -> str | None:
    """What is wrong with the mesh, in words."""
    edges = vertices[cells[:, 1:]] - vertices[cells[:, :1]]
    flat = np.abs(np.linalg.det(edges)) <= 1e-13 * np.linalg.norm(edges, axis=2).prod(axis=1)
    if flat.any():
        return f"the element at {show(vertices[cells[np.argmax(flat), 0]])} is flat"
    links = (np.repeat(cells[:, 0], cells.shape[1]), cells.ravel())
    pieces, _ = connected_components(coo_array((np.ones(cells.size), links), shape=(len(vertices),) * 2))
    if pieces > 1:
        return f"the mesh is in {pieces} separate pieces; merge their nodes (Gmsh's Coherence)"
    sides, apexes = _free_sides(cells)
    rim = vertices[np.unique(sides)]
    doubled = KDTree((rim - vertices.min(axis=0)) / np.ptp(vertices, axis=0)).query_pairs(1e-8)
    if doubled:
        return (
            f"{len(doubled)} node(s) are doubled, the first at {show(rim[min(doubled)[0]])}, "
            f"so the mesh has a wall there; {_MEND}"
        )
    middles = vertices[sides].mean(axis=1)
    just_outside = middles + _GAP * (middles - vertices[apexes])
    covered = _first_covered(just_outside, vertices[cells[np.isin(cells, sides).any(axis=1)]])
    if covered is not None:
        return (
            f"elements meet or overlap at {show(middles[covered])} without sharing their nodes, "
            f"so the mesh has a wall there; {_MEND}"
        )
    return None


def _free_sides(cells: Indices) -> tuple[Indices, Indices]:
    """The sides that belong to one cell only, and the corner of that cell which faces each."""
    ordered = np.sort(cells, axis=1)
    sides = np.concatenate([np.delete(ordered, corner, axis=1) for corner in range(cells.shape[1])])
    order = np.lexsort(sides.T)
    changes = np.r_[True, np.diff(sides[order], axis=0).any(axis=1), True]
    free = order[changes[:-1] & changes[1:]]
    return sides[free], ordered.T.ravel()[free]


def _first_covered(points: Array, simplices: Array) -> int | None:
    """The number of a point that lies in one of the simplices."""
    tree = KDTree(points)
    for block in blocks_of(range(len(simplices)), 4096):
        corners = simplices[block]
        centres = corners.mean(axis=1)
        near = tree.query_ball_point(centres, np.linalg.norm(corners - centres[:, None], axis=2).max(axis=1))
        owners = np.repeat(np.arange(len(corners)), [len(numbers) for numbers in near])
        candidates = np.concatenate(near).astype(int)
        inverses = np.linalg.inv(corners[:, 1:] - corners[:, :1])
        shares = np.einsum("ni,nij->nj", points[candidates] - corners[owners, 0], inverses[owners])
        inside = (shares.min(axis=1) > -1e-9) & (shares.sum(axis=1) < 1 + 1e-9)
        if inside.any():
            return int(candidates[np.argmax(inside)])
    return None
