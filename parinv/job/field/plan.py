"""The memory that a field problem needs, and the layout and solver that follow from it. No Firedrake is needed."""

import math
from dataclasses import dataclass

from mpi4py import MPI

from parinv.job.field.schema import Box, DarcyModel, FieldJob
from parinv.memory import bytes_per_rank
from parinv.parallel import divisors, on_root
from parinv.pde.gmsh import read_gmsh

_PROGRAM_BYTES = 0.5 * 2**30
_USABLE = 0.8


@dataclass(frozen=True)
class Size:
    dimension: int
    unknowns: float

    @classmethod
    def of(cls, job: FieldJob) -> "Size":
        mesh, degree = job.model.mesh, job.model.degree if isinstance(job.model, DarcyModel) else 2
        if isinstance(mesh, Box):
            return cls(len(mesh.cells), math.prod(degree * count + 1 for count in mesh.cells))
        vertices, dimension = read_gmsh(mesh).vertices.shape
        return cls(dimension, vertices * degree**dimension)

    def bytes_per_rank(self, mesh_ranks: int, direct: bool) -> float:
        """A rough upper estimate, for quadratic elements on a cube or a square, where a factor is at its largest."""
        count = self.unknowns
        solver = 60 * count * math.log2(count + 1) if self.dimension == 2 else 170 * count ** (4 / 3)
        mesh_and_matrices = count * (2000 if self.dimension == 2 else 4000)
        blocks = min(8 * 600 * count / mesh_ranks, 2**31)
        return _PROGRAM_BYTES + blocks + (mesh_and_matrices + (solver if direct else 1000 * count)) / mesh_ranks

    def fits(self, mesh_ranks: int, direct: bool, available: float) -> bool:
        return self.bytes_per_rank(mesh_ranks, direct) <= _USABLE * available


def default_groups(job: FieldJob, world: MPI.Intracomm) -> int:
    """As many groups as have room for a factor each: they hardly communicate, and a factor serves many solves."""
    if world.size == 1:
        return 1
    size, available = on_root(world, lambda: Size.of(job)), bytes_per_rank(world, job.resources.bytes_per_rank)
    choices = [groups for groups in divisors(world.size) if groups <= job.scenarios]
    for direct in {"auto": (True, False), "direct": (True,), "multigrid": (False,)}[job.solver.method]:
        if fitting := [groups for groups in choices if size.fits(world.size // groups, direct, available)]:
            return max(fitting)
    return 1
