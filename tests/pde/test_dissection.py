"""The factorisation that follows the ranks, against a dense one."""

import json

import numpy as np
import pytest
from mpi4py import MPI
from petsc4py import PETSc
from scipy import sparse
from support import python

from parinv.pde import dissection
from parinv.pde.algebra import BlockSolver
from parinv.pde.dissection import Dissection


def divided(dense, ends, comm):
    own = sparse.csr_array(dense[ends[comm.rank] : ends[comm.rank + 1]])
    rows = [own.indptr.astype(PETSc.IntType), own.indices.astype(PETSc.IntType), own.data]
    return PETSc.Mat().createAIJ(((own.shape[0], None),) * 2, csr=rows, comm=comm)


def errors(comm):
    """Patterns from none to full, rows of any scale, and shares that may be empty."""
    for seed in range(30):
        rng = np.random.default_rng(seed)
        size, sides = int(rng.integers(1, 90)), int(rng.choice([1, 3, 8, 33, 70]))
        root = rng.standard_normal((size, size)) * (rng.random((size, size)) < rng.choice([0, 0.01, 0.04, 1]))
        scales, plain = np.exp(8 * rng.standard_normal(size)), root @ root.T + np.eye(size)
        ends, loads = [0, *np.sort(rng.integers(0, size + 1, comm.size - 1)), size], rng.standard_normal((sides, size))
        own, matrix = slice(*ends[comm.rank : comm.rank + 2]), divided(scales * plain * scales[:, None], ends, comm)
        factors = Dissection(matrix)
        matrix.scale(-1)
        with pytest.raises(np.linalg.LinAlgError):
            factors.factor()
        matrix.scale(-1)
        factors.factor()
        found = (factors.solve((loads * scales)[:, own]) * scales[own]) - np.linalg.solve(plain, loads.T).T[:, own]
        yield comm.allreduce(np.abs(found).max(initial=0.0), op=MPI.MAX)


def falls_back(comm):
    """Fronts that have no room are left to PETSc's solver."""
    dissection.BUDGET, dense = 100, np.eye(20) + 1
    ends = [20 * rank // comm.size for rank in range(comm.size + 1)]
    with pytest.raises(dissection.FrontsTooLarge):
        Dissection(matrix := divided(dense, ends, comm))
    return np.abs(BlockSolver(matrix, "pde_").solve(np.ones((1, 20 // comm.size))) - 1 / 21).max()


def test_on_one_rank():
    assert max(errors(MPI.COMM_SELF)) < 1e-11


def test_on_five_ranks():
    assert max(python(__file__, ranks=5)) < 1e-10


if __name__ == "__main__":
    found = [*errors(MPI.COMM_WORLD), falls_back(MPI.COMM_WORLD)]
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
