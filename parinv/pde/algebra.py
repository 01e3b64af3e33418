"""PETSc matrices and solvers applied to blocks, without copies."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
from petsc4py import PETSc

from parinv.base.chain import Array
from parinv.base.errors import ParinvError, SolveError
from parinv.inference.optimiser import petsc_options

Method = Literal["direct", "multigrid"]

_ZERO_PIVOT, _NO_MEMORY = (71, 81), 55
"""PETSc's error codes."""
_MUMPS_NO_MEMORY = (-5, -7, -8, -9, -11, -13, -14, -15, -17, -19, -20)
_SUITESPARSE_NO_MEMORY = re.compile(r"CHOLMOD.*status -[23]\b|umfpack_\w+_(numeric|symbolic) failed", re.I)


class OutOfMemory(ParinvError):
    """It is no `SolveError`: the field is not at fault, so a line search must not back off from it."""


def multiply(matrix: PETSc.Mat, block: Array, transpose: bool = False) -> Array:
    """The matrix, or its transpose, times each row of the block."""
    inputs, outputs = matrix.createVecs()[:: -1 if transpose else 1]
    product = np.empty((len(block), outputs.getLocalSize()))
    apply = matrix.multTranspose if transpose else matrix.mult
    for row, result in zip(block, product, strict=True):
        inputs.array_w[:] = row
        apply(inputs, outputs)
        result[:] = outputs.array_r
    inputs.destroy()
    outputs.destroy()
    return product


class BlockSolver:
    """Solves with a matrix for many right-hand sides. It is factored on first use, and again after it has changed.

    PETSc options under `prefix` override its choices.
    """

    ksp: PETSc.KSP
    _defaults: dict[str, Any]
    _has_factored: bool

    def __init__(self, matrix: PETSc.Mat, prefix: str, method: Method = "direct", definite: bool = True) -> None:
        self._matrix, self._prefix, self._method = matrix, prefix, method
        self._configure(definite)

    def factor(self) -> None:
        try:
            with self.minding_memory(), petsc_options({} if self._has_factored else self._defaults, {}):
                self.ksp.setUp()
        except PETSc.Error as error:
            if error.ierr not in _ZERO_PIVOT:
                raise
        else:
            if not self.ksp.getPC().getFailedReason():
                self._has_factored = True
                return
        self.ksp.getPC().setFailedReason(0)
        if self._has_factored or not self._definite:
            raise SolveError("the PDE's matrix is singular for this field")
        self._configure(definite=False)  # it only looked definite
        self.factor()

    @contextmanager
    def minding_memory(self) -> Iterator[None]:
        """Raise `OutOfMemory` if the block fails for that cause, which PETSc may report like a singular matrix."""
        advice = 'give each rank more, divide the mesh over more ranks (--groups), or set solver.method = "multigrid"'
        try:
            yield
        except PETSc.Error as error:
            if error.ierr == _NO_MEMORY or _SUITESPARSE_NO_MEMORY.search(str(error)) or self._mumps_lacks_memory():
                raise OutOfMemory(f"the linear solver ran out of memory; {advice}") from None
            raise
        if self.ksp.getPC().getFailedReason() and (code := self._mumps_lacks_memory()):
            if code in (-8, -9):
                advice = f"give it more working space, as with PETSC_OPTIONS='-{self._prefix}mat_mumps_icntl_14 200'"
            raise OutOfMemory(f"MUMPS ran out of memory (its error {code}); {advice}")

    def _mumps_lacks_memory(self) -> int:
        """MUMPS's error code if so, and else 0."""
        preconditioner = self.ksp.getPC()
        if preconditioner.getFactorSolverType() != "mumps":
            return 0
        code = preconditioner.getFactorMatrix().getMumpsInfog(1)
        return code if code in _MUMPS_NO_MEMORY else 0

    def _configure(self, definite: bool) -> None:
        self._definite, self._has_factored = definite, False
        self._defaults = {
            self._prefix + name: value for name, value in _options(self._matrix, self._method, definite).items()
        }
        self._matrix.setOption(PETSc.Mat.Option.SPD, definite)
        if definite:
            self._matrix.setOption(PETSc.Mat.Option.SYMMETRY_ETERNAL, True)
        self.ksp = PETSc.KSP().create(self._matrix.comm)
        self.ksp.setOptionsPrefix(self._prefix)
        self.ksp.setOperators(self._matrix)
        with petsc_options(self._defaults, {}):
            self.ksp.setFromOptions()

    def solve(self, block: Array) -> Array:
        return self._apply(self.ksp.matSolve, block)

    def solve_transposed(self, block: Array) -> Array:
        return self._apply(self.ksp.matSolve if self._definite else self.ksp.matSolveTranspose, block)

    def _apply(self, solve: Callable[[PETSc.Mat, PETSc.Mat], None], block: Array) -> Array:
        if not self._has_factored:
            self.factor()
        solution = np.empty(block.shape)
        if not len(block):
            return solution
        size, comm = (self._matrix.getSizes()[0], (None, len(block))), self._matrix.comm
        sides = [PETSc.Mat().createDense(size, array=a.T, comm=comm) for a in (np.ascontiguousarray(block), solution)]
        with self.minding_memory():
            solve(*sides)
        for side in sides:
            side.destroy()
        if self.ksp.getConvergedReason() < 0:
            raise SolveError("the PDE's linear solver did not converge for this field")
        return solution


def _options(matrix: PETSc.Mat, method: Method, definite: bool) -> Mapping[str, Any]:
    if method == "multigrid":
        return {
            "ksp_type": "cg" if definite else "gmres",
            "ksp_rtol": 1e-12,
            "ksp_max_it": 500,
            "pc_type": "hypre",
            # hypre's classical defaults make dense coarse levels in three dimensions.
            "pc_hypre_boomeramg_coarsen_type": "HMIS",
            "pc_hypre_boomeramg_interp_type": "ext+i",
            "pc_hypre_boomeramg_P_max": 4,
            "pc_hypre_boomeramg_strong_threshold": 0.4,
            # Relaxing coarse and fine points apart doubles the cost of a cycle, and saves no iterations.
            "pc_hypre_boomeramg_no_CF": True,
        }
    # SuiteSparse is the quickest, but it is serial and not in every PETSc.
    package = "cholmod" if definite else "umfpack"
    serial = matrix.comm.size == 1 and PETSc.Sys.hasExternalPackage(package)
    return {
        "ksp_type": "preonly",
        "pc_type": "cholesky" if definite else "lu",
        "pc_factor_mat_solver_type": package if serial else "mumps",
        "mat_umfpack_irstep": 0,
        # Try nested dissection as well as minimum degree, and merge small supernodes: solves outweigh set-up.
        "mat_umfpack_ordering": "best",
        "mat_cholmod_nmethods": 3,
        "mat_cholmod_nrelax": "12,32,64",
        "mat_cholmod_zrelax": "0.8,0.3,0.1",
        "mat_cholmod_print": 0,
        "mat_mumps_icntl_27": 64,
    }
