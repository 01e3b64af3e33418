"""Triangles inside an outline, made by Netgen. They follow given lines, and shrink towards wells."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.shapes import read_features, segments_of
from parinv.pde.geometry import ALONG_RIM, Geometry, Indices, ring, show
from parinv.pde.settings import OutlineMesh

MAX_TRIANGLES = 5_000_000
_USUAL_COUNT = 1000
"""Squares of the default size in the area."""
_DETAIL, _NEAR = 0.02, 0.1
"""As shares of the size: the detail of a line that is kept, and how near to the outline it is taken to be on it."""
_GRADING = 0.2
"""How fast the size may grow with distance."""
_DISC_SIDES = 96


def triangulated(
    mesh: OutlineMesh, crs: str | None, rivers: Sequence[Any] = (), wells: ArrayLike = (), centre: ArrayLike = (0, 0)
) -> Geometry:
    """`rivers` are Shapely's lines, and `wells` has a row of x, y and the radius for each. A disc has the `centre`."""
    area = _area(mesh, crs, centre)
    size = mesh.size or math.sqrt(area.area / _USUAL_COUNT)
    if 2.4 * area.area / size**2 > MAX_TRIANGLES:
        raise InputError(f"model.mesh.size: that would be past the limit of {MAX_TRIANGLES:,} elements")
    if not mesh.radius:
        area = area.simplify(_DETAIL * size)
    named = {
        name: read_features(each, f"model.mesh.boundaries.{name}", crs).course()
        for name, each in mesh.boundaries.items()
    }
    lines = [each.simplify(_DETAIL * size) for each in (*named.values(), *rivers) if each.length]
    wells, (segments, sides) = np.reshape(wells, (-1, 3)), _skeleton(area, lines, [*named.values()], size)
    rings = _rings(wells, area, segments)
    vertices, cells, edges = _by_netgen(
        np.vstack([segments, rings]), np.vstack([sides, np.ones((len(rings), 2))]), size, wells
    )

    facets = _boundaries(vertices, edges, area, named, rings, size)
    tags = {name: tag for tag, name in enumerate(facets, 1) if len(facets[name])}
    return Geometry(vertices, cells, {tag: facets[name] for name, tag in tags.items()}, tags)


def _boundaries(
    vertices: Array, edges: Indices, area: Any, named: Mapping[str, Any], rings: Array, size: float
) -> dict[str, Indices]:
    stops = shapely.points([vertices[edges[:, 0]], vertices[edges].mean(axis=1), vertices[edges[:, 1]]])

    def beside(line: Any, share: float) -> Any:
        return shapely.dwithin(stops, line, share * size).all(axis=0)

    is_free = ~beside(shapely.multilinestrings(rings), 1e-7) if len(rings) else np.ones(len(edges), bool)
    rims = {"outer": area.exterior, "holes": shapely.MultiLineString(list(area.interiors))}
    chosen = {name: is_free & beside(rim, _DETAIL) for name, rim in rims.items()}
    is_rim = chosen["outer"] | chosen["holes"]
    for name, line in named.items():
        own = np.where(is_rim, beside(line, ALONG_RIM), is_free & beside(line, 2 * _DETAIL))
        if not own.any():
            raise InputError(f"model.mesh.boundaries.{name}: it is no line in or along the outline")
        chosen |= {rim: chosen[rim] & ~own for rim in rims} | {name: own}
    return {name: edges[own] for name, own in chosen.items()}


def _area(mesh: OutlineMesh, crs: str | None, centre: ArrayLike) -> Any:
    if mesh.outline:
        area = read_features(mesh.outline, "model.mesh.outline", crs).area()
    else:
        area = shapely.Point(centre).buffer(mesh.radius, quad_segs=_DISC_SIDES // 4)
    if mesh.holes:
        area = area.difference(read_features(mesh.holes, "model.mesh.holes", crs).area())
    pieces = sorted(shapely.get_parts(area), key=lambda piece: -piece.area)
    if area.is_empty:
        raise InputError("model.mesh.holes: they cover the whole outline")
    # Outlines and holes that were drawn along each other leave slivers.
    if len(pieces) > 1 and pieces[1].area > 1e-4 * area.area:
        inside = pieces[1].representative_point().coords[0]
        raise InputError(f"model.mesh.outline: it is in separate pieces, one at {show(inside)}; choose one by `where`")
    return pieces[0]


def _skeleton(area: Any, lines: Sequence[Any], named: Sequence[Any], size: float) -> tuple[Array, Array]:
    """Segments that meet only at their ends, and for each whether the area is on its left and on its right."""
    grid, rim = 10.0 ** math.floor(math.log10(size * _DETAIL / 2)), area.boundary
    inner = shapely.linestrings(
        segments_of(shapely.segmentize(shapely.intersection([*lines, shapely.Point()], area), size))
    )
    inner = inner[~shapely.covers(rim.buffer(_NEAR * size), inner)]
    # A named part of the outline must end at a corner.
    ends = shapely.get_parts(shapely.boundary(shapely.line_merge([*named, shapely.LineString()])))
    ends = ends[shapely.dwithin(ends, rim, _NEAR * size)]
    feet = shapely.multipoints(shapely.get_point(shapely.shortest_line(ends, rim), 1))
    rim = shapely.snap(rim, feet, grid) if len(ends) else rim
    whole = shapely.union_all([rim, *inner], grid_size=grid)
    faces = shapely.get_parts(shapely.polygonize(shapely.get_parts(whole)))
    area = shapely.union_all(faces[shapely.contains(area, shapely.point_on_surface(faces))])
    segments = segments_of(whole)
    aside = (segments[:, 1] - segments[:, 0]) @ [[0, 1], [-1, 0]]
    aside *= grid / 100 / np.linalg.norm(aside, axis=1, keepdims=True)
    sides = np.column_stack([shapely.contains_xy(area, segments.mean(axis=1) + way * aside) for way in (1, -1)])
    return segments[sides.any(axis=1)], sides[sides.any(axis=1)]


def _rings(wells: Array, area: Any, segments: Array) -> Array:
    """The sides of those screens that are clear of all else. Wells in several layers may share one."""
    taken, rings = shapely.multilinestrings(segments), [np.empty((0, 2, 2))]
    for x, y, radius in wells:
        if area.contains(centre := shapely.Point(x, y)) and centre.distance(taken) > 1.5 * radius:
            rings.append(ring(x, y, radius))
            taken = shapely.GeometryCollection([taken, centre.buffer(1.5 * radius)])
    return np.vstack(rings)


def _by_netgen(segments: Array, sides: Array, size: float, wells: Array) -> tuple[Array, Indices, Indices]:
    """The vertices, the triangles, and the edges along the segments."""
    from netgen import geom2d, meshing

    corners, ends = np.unique(segments.reshape(-1, 2), axis=0, return_inverse=True)
    origin, drawing = corners.min(axis=0), geom2d.SplineGeometry()
    for corner in (corners - origin) / size:
        drawing.AppendPoint(*corner)
    for (first, last), (left, right) in zip(ends.reshape(-1, 2).tolist(), sides.tolist(), strict=True):
        drawing.Append(["line", first, last], leftdomain=int(left), rightdomain=int(right))
    wishes = meshing.MeshingParameters(maxh=1.0, grading=_GRADING, segmentsperedge=0.2)
    for x, y, radius in (wells - [*origin, 0]) / size:
        wishes.RestrictH(x, y, 0, radius)
    meshing.SetMessageImportance(0)
    try:
        made = drawing.GenerateMesh(wishes)
    except Exception as error:  # Netgen's own type is not exported
        raise InputError(
            f"model.mesh: the outline cannot be meshed ({error}); simplify it, or try another size"
        ) from None
    cells, edges = made.Elements2D().NumPy()["nodes"][:, :3] - 1, made.Elements1D().NumPy()["nodes"][:, :2] - 1
    return origin + size * np.array(made.Coordinates()), cells.astype(np.int64), edges.astype(np.int64)
