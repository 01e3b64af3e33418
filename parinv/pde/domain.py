"""The mesh of one scenario group, and the space that the unknown field lives in."""

from collections.abc import Callable
from functools import cached_property

import firedrake as fd
import numpy as np
import ufl
from firedrake.mesh import plex_from_cell_list
from mpi4py import MPI
from numpy.typing import ArrayLike, NDArray
from petsc4py import PETSc

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import stacked, together
from parinv.base.randomness import scramble
from parinv.pde.geometry import Geometry, Indices

Profile = Callable[[Array], Array]
"""A function of position: (points, dimension) to (points,)."""


class Domain:
    """A mesh divided over `comm`, alike in every group. Only the first rank calls `geometry`."""

    def __init__(self, geometry: Callable[[], Geometry], comm: MPI.Comm) -> None:
        self.comm = comm
        with together(comm):
            whole = geometry() if comm.rank == 0 else None
            if whole and len(whole.cells) < comm.size:
                raise InputError(f"model.mesh: its {len(whole.cells)} elements cannot be shared by {comm.size} ranks")
        names, self.tags, self.lower, self.upper = comm.bcast(
            whole and (whole.names, sorted(whole.facets), whole.vertices.min(axis=0), whole.vertices.max(axis=0))
        )
        self.names: dict[str, int] = {name: tag for name, tag in names.items() if tag in self.tags}
        self.dimension = len(self.lower)
        self.axes = ("x", "z") if comm.bcast(whole and whole.is_section) else ("x", "y", "z")[: self.dimension]
        self.size: Array = self.upper - self.lower
        self.mesh = _distributed(whole, self.dimension, comm)
        self.cell_count = comm.allreduce(self.mesh.cell_set.size)
        self.space = fd.FunctionSpace(self.mesh, "CG", 1)
        self.points = self.nodes(self.space)
        """The vertices that this rank owns."""

    def boundary(self, name: str | int, where: str = "boundary") -> int:
        """The tag of a boundary given by name or number."""
        text = str(name).strip()
        folded = [tag for other, tag in self.names.items() if other.strip().casefold() == text.casefold()]
        if text in self.names or len(folded) == 1:
            return self.names.get(text, folded[0])
        if text.isdecimal() and int(text) in self.tags:
            return int(text)
        titles = {tag: f"{title} ({tag})" for title, tag in self.names.items()}
        known = ", ".join(titles.get(tag, str(tag)) for tag in self.tags) or "none: give it physical groups"
        raise InputError(f"{where}: the mesh has no boundary '{name}'; it has {known}")

    def along(self, boundary: str | int, integrand: ufl.core.expr.Expr) -> ufl.Form:
        """The integral over a boundary, which may run through the mesh as well as round it."""
        tag = self.boundary(boundary)
        tagged = self._facets(tag)
        outer, inner = (
            self.comm.allreduce(int(np.isin(side.facets, tagged).sum()))
            for side in (self.mesh.exterior_facets, self.mesh.interior_facets)
        )
        return (integrand * fd.ds(tag) if outer else 0) + (fd.avg(integrand) * fd.dS(tag) if inner else 0)

    def sides(self, tag: int | None) -> tuple[Indices, Indices, Array]:
        """This rank's cells with a side on a boundary, their corners that face it, and their shares of that side."""
        facets = self.mesh.cell_closure[: self.mesh.cell_set.size, -self.dimension - 2 : -1]
        cells, apexes = np.nonzero(
            np.isin(facets, self.mesh.exterior_facets.facets if tag is None else self._facets(tag))
        )
        return cells, apexes, np.where(np.isin(facets[cells, apexes], self.mesh.interior_facets.facets), 0.5, 1.0)

    def curve(self, tag: int | None = None) -> Array:
        """A boundary in two dimensions, or the whole rim, as (segments, ends, coordinates), alike on any layout."""
        cells, apexes, _ = self.sides(tag)
        ends = self.corners[cells[:, None], np.array([[1, 2], [0, 2], [0, 1]])[apexes]]
        ends = np.take_along_axis(ends, np.lexsort(ends.transpose(2, 0, 1))[..., None], axis=1)
        return np.unique(stacked(self.comm, ends), axis=0)

    def own_nodes(self, space: fd.FunctionSpace, on: int | None = None) -> Indices:
        """The numbers of the nodes that this rank owns; with `on`, of those on that boundary."""
        nodes = np.arange(space.dof_dset.size) if on is None else fd.DirichletBC(space, 0, on).nodes
        return nodes[nodes < space.dof_dset.size]

    def nodes(self, space: fd.FunctionSpace) -> Array:
        """The positions of the nodes of a Lagrange space that this rank owns."""
        vectors = fd.VectorFunctionSpace(self.mesh, "CG", space.ufl_element().degree())
        positions = self.mesh.coordinates
        if vectors != positions.function_space():
            positions = fd.Function(vectors).interpolate(positions)
        return positions.dat.data_ro.copy()

    def function(self, space: fd.FunctionSpace, profile: Profile, on: int | None = None) -> fd.Function:
        """The interpolant of `profile`; with `on`, only along that boundary, where alone it need be defined."""
        function, positions, nodes = fd.Function(space), self.nodes(space), self.own_nodes(space, on)
        values = function.dat.data_wo
        with together(self.comm):
            values[nodes] = profile(positions[nodes])
        return function

    @cached_property
    def volumes(self) -> Array:
        """The lumped mass matrix: the share of the domain around each vertex."""
        return fd.assemble(fd.TestFunction(self.space) * fd.dx).dat.data_ro.copy()

    @cached_property
    def typical_edge(self) -> float:
        """That of the elements which cover most of the domain."""
        total = self.comm.allreduce(float(self.volumes.sum()))
        return float(f"{(self.comm.allreduce(float(self.volumes @ self.volumes)) / total) ** (1 / self.dimension):.2g}")

    def per_axis(self, given: ArrayLike, where: str) -> Array:
        if np.ndim(given) and np.shape(given) != (self.dimension,):
            raise InputError(f"{where}: the mesh has {self.dimension} dimensions, so give that many numbers")
        return np.full(self.dimension, given, dtype=float)

    def distance(self, values: Array, others: Array | float) -> float:
        """The root mean square difference over the domain."""
        return self.average((values - others) ** 2) ** 0.5

    def average(self, values: Array) -> float:
        return self.comm.allreduce(float(self.volumes @ values)) / self.comm.allreduce(float(self.volumes.sum()))

    def extremes(self, values: Array) -> tuple[float, float]:
        lowest, highest = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        return self.comm.allreduce(lowest, op=MPI.MIN), self.comm.allreduce(highest, op=MPI.MAX)

    @cached_property
    def keys(self) -> NDArray[np.uint64]:
        """A name for each vertex, from its place in the bounding box: the same on any layout and in any units."""
        keys = np.zeros(len(self.points), dtype=np.uint64)
        for column in np.rint((self.points - self.lower) / self.size * 2.0**26).astype(np.uint64).T:
            keys = scramble(keys + column + np.uint64(1))
        return keys

    @property
    def corners(self) -> Array:
        """The positions of the corners of this rank's cells, as (cells, corners, coordinates). All ranks must ask."""
        coordinates = self.mesh.coordinates
        return coordinates.dat.data_ro_with_halos[coordinates.cell_node_map().values]

    @property
    def cells(self) -> Indices:
        """This rank's cells, positively oriented, by the numbers that putting all ranks' `points` end to end gives."""
        cells, corners = self.space.dof_dset.lgmap.indices[self.space.cell_node_map().values], self.corners
        inverted = np.linalg.det(corners[:, 1:] - corners[:, :1]) < 0
        cells[inverted, :2] = cells[inverted, 1::-1]
        return cells.astype(np.int64)

    def _facets(self, tag: int) -> Indices:
        plex = self.mesh.topology_dm
        return (
            plex.getStratumIS("Face Sets", tag).indices if plex.getStratumSize("Face Sets", tag) else np.empty(0, int)
        )


def _distributed(whole: Geometry | None, dimension: int, comm: MPI.Comm) -> fd.MeshGeometry:
    plex = plex_from_cell_list(dimension, whole and whole.cells, whole and whole.vertices, comm)
    plex.createLabel("Face Sets")
    with together(comm):
        if whole:
            _label_facets(plex, whole)
    # A sum over groups adds like to like only if all groups divide the mesh in the same way.
    parts = whole.partition(comm.size) if whole else [np.empty(0, dtype=int)] * comm.size
    shell = np.array([len(part) for part in parts], PETSc.IntType), np.concatenate(parts).astype(PETSc.IntType)
    return fd.Mesh(plex, comm=comm, distribution_parameters={"partition": shell if comm.size > 1 else True})


def _label_facets(plex: PETSc.DMPlex, whole: Geometry) -> None:
    first_vertex, _ = plex.getDepthStratum(0)
    label = plex.getLabel("Face Sets")
    for tag, facets in whole.facets.items():
        for vertices in facets:
            joined = plex.getFullJoin((vertices + first_vertex).tolist()) if vertices.min() >= 0 else []
            if len(joined) != 1:
                name = next((f"'{name}'" for name, other in whole.names.items() if other == tag), tag)
                raise InputError(
                    f"model.mesh: boundary {name} leaves the elements' sides; "
                    "embed it in the domain, as with Gmsh's Curve{...} In Surface{...}"
                )
            label.setValue(joined[0], tag)
