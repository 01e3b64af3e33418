"""The memory that a field problem needs, and what has room. No Firedrake is needed."""

import math
from dataclasses import dataclass

import numpy as np
from petsc4py import PETSc

from parinv.base.errors import InputError
from parinv.pde.geometry import Geometry
from parinv.pde.settings import BoxMesh

_PROGRAM_BYTES = 0.5 * 2**30
_USABLE = 0.8
_CELL_BYTES = 600
"""A group's first rank builds the whole mesh, before it is divided."""
_IN_A_ROW = {2: 12, 3: 29}
"""Entries of a matrix, by the dimension."""
_SQUARES = {True: 16, False: 9}
"""The peak of a run in arrays of wells × wells, as measured with the default score and with another."""
_LINEARISED_SQUARES, _JACOBIANS, _LINEARISED_WELLS = 45, 7, 5000


@dataclass(frozen=True)
class Size:
    dimension: int
    cells: int
    unknowns: float
    dense_bytes: float = 0.0
    """Of the arrays over the wells, which every rank holds whole."""
    factors: int = 1
    """The factorisations that are kept at once."""

    @classmethod
    def of(cls, mesh: BoxMesh | Geometry, degree: int) -> "Size":
        """Of the mesh alone."""
        if isinstance(mesh, BoxMesh):
            cells = math.prod(mesh.cells) * math.factorial(len(mesh.cells))
            return cls(len(mesh.cells), cells, math.prod(degree * count + 1 for count in mesh.cells))
        vertices, dimension = mesh.vertices.shape
        return cls(dimension, len(mesh.cells), vertices * degree**dimension)

    def bytes_per_rank(self, mesh_ranks: int, direct: bool) -> float:
        """A rough upper estimate, for quadratic elements on a cube or a square, where a factor is at its largest."""
        count = self.unknowns
        solver = 60 * count * math.log2(count + 1) if self.dimension == 2 else 170 * count ** (4 / 3)
        mesh_and_matrices = count * (2000 if self.dimension == 2 else 4000)
        blocks = min(8 * 600 * count / mesh_ranks, 2**31)
        divided = mesh_and_matrices + self.factors * (solver if direct else 1000 * count)
        return _PROGRAM_BYTES + self.dense_bytes + max(blocks + divided / mesh_ranks, _CELL_BYTES * self.cells)

    def fits(self, mesh_ranks: int, direct: bool, available: float) -> bool:
        return self._has_indices(mesh_ranks) and _has_room(self.bytes_per_rank(mesh_ranks, direct), available)

    def require_room(self, mesh_ranks: int, direct: bool, available: float) -> None:
        needed = self.bytes_per_rank(mesh_ranks, direct)
        if needed <= available and self._has_indices(mesh_ranks):
            return
        if needed <= available:
            raise InputError(
                f"model.mesh: {self.unknowns:,.0f} unknowns on {mesh_ranks} rank(s) are past this PETSc's 32-bit "
                "indices; use a coarser mesh, divide it over more ranks, or build PETSc with 64-bit indices"
            )
        if 2 * self.dense_bytes > needed - _PROGRAM_BYTES:
            cause, advice = "observations: the wells and their ensemble", "use fewer wells or scenarios"
        elif needed == _PROGRAM_BYTES + self.dense_bytes + _CELL_BYTES * self.cells:
            cause, advice = f"model.mesh: {self.cells:,} elements, which one rank must build,", "use a coarser mesh"
        else:
            cause = f"model.mesh: {self.unknowns:,.0f} unknowns on {mesh_ranks} rank(s)"
            advice = "use a coarser mesh, or divide it over more ranks and nodes"
            advice += ', or set solver.method = "multigrid"' if direct else ""
        raise InputError(
            f"{cause} need about {needed / 2**30:,.1f} GiB of memory on each rank, which has "
            f"{available / 2**30:,.1f} GiB; give each rank more, or {advice}"
        )

    def _has_indices(self, mesh_ranks: int) -> bool:
        """For all unknowns, and for the entries of a rank's rows."""
        return self.unknowns * max(_IN_A_ROW[self.dimension] / mesh_ranks, 1) < np.iinfo(PETSc.IntType).max


def simulation_bytes(wells: int, modes: int, surveys: int) -> float:
    """The wells' responses to the modes, their cotangents and the readings, with working copies."""
    return 8.0 * wells * 4 * (modes + surveys)


def fit_bytes(by_default_score: bool, wells: int, members: int) -> float:
    """What a fit adds: covariances between the wells, and the `members` that a rank holds at once."""
    return 8.0 * wells * (_SQUARES[by_default_score] * wells + 2 * members)


def has_room_to_linearise(wells: int, entries: float, available: float) -> bool:
    """For a Jacobian with so many `entries` on a rank, and for the covariances among the wells that go with it."""
    needed = _PROGRAM_BYTES + 8.0 * (_JACOBIANS * entries + _LINEARISED_SQUARES * wells**2)
    return wells <= _LINEARISED_WELLS and _has_room(needed, available)


def _has_room(needed: float, available: float) -> bool:
    """With a margin on all but the program itself, whose size is known."""
    return needed - _PROGRAM_BYTES <= _USABLE * (available - _PROGRAM_BYTES)
