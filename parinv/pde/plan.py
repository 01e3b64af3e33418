"""The memory that a field problem needs, and the layout and solver that follow from it. No Firedrake is needed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from mpi4py import MPI

from parinv.base.errors import InputError
from parinv.base.memory import bytes_per_rank
from parinv.base.parallel import divisors, on_root
from parinv.pde.geometry import Geometry
from parinv.pde.gmsh import read_gmsh
from parinv.pde.settings import BoxMesh

_PROGRAM_BYTES = 0.5 * 2**30
_USABLE = 0.8
_SQUARES = {True: 16, False: 9}
"""The peak of a run in arrays of wells × wells, as measured with the default score and with another."""
_LINEARISED_SQUARES, _JACOBIANS, _LINEARISED_WELLS = 45, 7, 5000


@dataclass(frozen=True)
class Size:
    dimension: int
    unknowns: float
    dense_bytes: float = 0.0
    """Of the arrays over the wells, which every rank holds whole."""
    factors: int = 1
    """The factorisations that are kept at once."""

    @classmethod
    def of(cls, mesh: BoxMesh | Geometry | str | PathLike[str], degree: int) -> "Size":
        """Of the mesh alone."""
        if isinstance(mesh, BoxMesh):
            return cls(len(mesh.cells), math.prod(degree * count + 1 for count in mesh.cells))
        vertices, dimension = (mesh if isinstance(mesh, Geometry) else read_gmsh(Path(mesh))).vertices.shape
        return cls(dimension, vertices * degree**dimension)

    def bytes_per_rank(self, mesh_ranks: int, direct: bool) -> float:
        """A rough upper estimate, for quadratic elements on a cube or a square, where a factor is at its largest."""
        count = self.unknowns
        solver = 60 * count * math.log2(count + 1) if self.dimension == 2 else 170 * count ** (4 / 3)
        mesh_and_matrices = count * (2000 if self.dimension == 2 else 4000)
        blocks = min(8 * 600 * count / mesh_ranks, 2**31)
        divided = mesh_and_matrices + self.factors * (solver if direct else 1000 * count)
        return _PROGRAM_BYTES + self.dense_bytes + blocks + divided / mesh_ranks

    def fits(self, mesh_ranks: int, direct: bool, available: float) -> bool:
        return self.bytes_per_rank(mesh_ranks, direct) <= _USABLE * available

    def require_room(self, mesh_ranks: int, direct: bool, available: float) -> None:
        needed = self.bytes_per_rank(mesh_ranks, direct)
        if needed <= available:
            return
        if 2 * self.dense_bytes > needed - _PROGRAM_BYTES:
            cause, advice = "observations: the wells and their ensemble", "use fewer wells or scenarios"
        else:
            cause = f"model.mesh: {self.unknowns:,.0f} unknowns on {mesh_ranks} rank(s)"
            advice = "use a coarser mesh, or divide it over more ranks and nodes"
            advice += ', or set solver.method = "multigrid"' if direct else ""
        raise InputError(
            f"{cause} need about {needed / 2**30:,.1f} GiB of memory on each rank, which has "
            f"{available / 2**30:,.1f} GiB; give each rank more, or {advice}"
        )


def simulation_bytes(wells: int, modes: int, surveys: int) -> float:
    """The wells' responses to the modes, their cotangents and the readings, with working copies."""
    return 8.0 * wells * 4 * (modes + surveys)


def fit_bytes(by_default_score: bool, wells: int, members: int) -> float:
    """What a fit adds: covariances between the wells, and the `members` that a rank holds at once."""
    return 8.0 * wells * (_SQUARES[by_default_score] * wells + 2 * members)


def has_room_to_linearise(wells: int, entries: float, available: float) -> bool:
    """For a Jacobian with so many `entries` on a rank, and for the covariances among the wells that go with it."""
    needed = _PROGRAM_BYTES + 8.0 * (_JACOBIANS * entries + _LINEARISED_SQUARES * wells**2)
    return wells <= _LINEARISED_WELLS and needed <= max(_USABLE * available, 1.1 * _PROGRAM_BYTES)


def default_groups(
    size_of: Callable[[], Size], scenarios: int, method: str, world: MPI.Intracomm, memory: float | None
) -> int:
    """As many groups as have room for a factor each: they hardly communicate, and a factor serves many solves."""
    if world.size == 1:
        return 1
    size, available = on_root(world, size_of), bytes_per_rank(world, memory)
    choices = [groups for groups in divisors(world.size) if groups <= scenarios]
    for direct in {"auto": (True, False), "direct": (True,), "multigrid": (False,)}[method]:
        if fitting := [groups for groups in choices if size.fits(world.size // groups, direct, available)]:
            return max(fitting)
    return 1
