"""Triangles whose vertices are the centres of a grid's cells, and whose edges include all links between those."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from parinv.base.chain import Array, Mask
from parinv.base.errors import InputError
from parinv.pde.geometry import Geometry, Indices


class Outlines(NamedTuple):
    """Of a grid's cells."""

    centres: Array
    corners: Array
    rings: Sequence[Sequence[int]]
    turn: float
    """The angle of the grid's first axis."""
    path: Path


class CellNetwork:
    """The centres of the `used` cells are the first vertices. The others lie on the grid's rim."""

    def __init__(self, grid: Outlines, used: Mask) -> None:
        centres, corners, outlines, turn, path = grid
        sides = np.array(
            [
                (cell, *pair)
                for cell, ring in enumerate(outlines)
                for pair in zip(ring, [*ring[1:], ring[0]], strict=True)
            ]
        )
        sides = sides[sides[:, 1] != sides[:, 2]]
        owners, ends = sides[:, 0], corners[sides[:, 1:]]
        steps, arms = ends[:, 1] - ends[:, 0], ends[:, 0] - centres[owners]
        widths, doubled = np.linalg.norm(steps, axis=1), arms[:, 0] * steps[:, 1] - arms[:, 1] * steps[:, 0]
        self.areas: Array = np.abs(np.bincount(owners, doubled)) / 2
        self.cells = np.flatnonzero(used)
        self.vertex_of = np.cumsum(used) - 1
        """For each cell that is used."""

        kept = np.flatnonzero(used[owners])
        kept = kept[np.lexsort(np.sort(sides[kept, 1:], axis=1).T)]
        is_shared = ~np.diff(np.sort(sides[kept, 1:], axis=1), axis=0).any(axis=1)
        pairs = np.column_stack([kept[:-1][is_shared], kept[1:][is_shared]])
        self.links: Indices = self.vertex_of[owners[pairs]]
        self.reaches: Array = (np.abs(doubled) / widths**2)[pairs]
        """From each end of a link to the side that they share, over that side's width."""
        across = steps[pairs[:, 0]] @ [np.cos(turn), np.sin(turn)] / widths[pairs[:, 0]]
        self.across: Array = across**2
        """The square of the share of a link's direction that is along the grid's second axis."""

        rim = np.setdiff1d(kept, pairs)
        on_rim, numbers = np.unique(sides[rim, 1:], return_inverse=True)
        vertices = np.vstack([centres[used], ends[rim].mean(axis=1), corners[on_rim]])
        middles, numbers = len(self.cells) + np.arange(len(rim)), len(self.cells) + len(rim) + numbers.reshape(-1, 2)
        edges = [self.links, *(np.column_stack([middles, each]) for each in (self.vertex_of[owners[rim]], *numbers.T))]
        self._tree, self._centres = KDTree(vertices), KDTree(centres[used])
        triangles = self._filled(vertices, np.unique(np.sort(np.vstack(edges), axis=1), axis=0), path)
        self.geometry = Geometry(vertices, triangles, {1: np.vstack(edges[2:])}, {"outer": 1})
        following = np.roll(triangles, -1, axis=1)
        counts = coo_array((np.ones(triangles.size), (triangles.ravel(), following.ravel())), (len(vertices),) * 2)
        self.neighbours = (counts + counts.T).tocsr()
        """For each edge, how many triangles have it."""

    def vertices_at(self, points: Array) -> Indices:
        """The nearest."""
        return self._tree.query(points)[1]

    def cells_at(self, points: Array) -> Indices:
        """Those with the nearest centres."""
        return self.cells[self._centres.query(points)[1]]

    def hung_from(self, anchors: Mask) -> tuple[Indices, Indices]:
        """For each vertex, the nearest cell of the `anchors`, and the next vertex on the way there, or a negative."""
        graph, vertices = self.neighbours.tocoo(), self.geometry.vertices
        graph = coo_array((np.linalg.norm(vertices[graph.row] - vertices[graph.col], axis=1), graph.coords)).tocsr()
        sources = self.vertex_of[anchors]
        _, following, nearest = csgraph.dijkstra(graph, indices=sources, min_only=True, return_predecessors=True)
        return self.cells[np.where(nearest < 0, sources[0], nearest)], following

    def _filled(self, vertices: Array, edges: Indices, path: Path) -> Indices:
        faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(vertices[edges])))
        points, owners = shapely.get_coordinates(faces, return_index=True)
        faces = faces[np.unique(owners[self.vertices_at(points) < len(self.cells)])]  # the others are holes
        if not np.isclose(shapely.area(faces).sum(), self.areas[self.cells].sum(), rtol=1e-6):
            raise InputError(
                f"{path}: some lines between neighbouring cells' centres cross each other or the grid's rim"
            )
        triangles = shapely.get_coordinates(shapely.constrained_delaunay_triangles(faces)).reshape(-1, 4, 2)
        return self.vertices_at(triangles[:, :3])
