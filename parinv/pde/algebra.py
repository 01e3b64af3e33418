"""PETSc matrices and solvers applied to blocks, without copies."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
from petsc4py import PETSc

from parinv.base.chain import Array
from parinv.base.errors import ParinvError, SolveError
from parinv.inference.optimiser import petsc_options
from parinv.pde.dissection import Dissection, FrontsTooLarge

Method = Literal["direct", "multigrid"]

_ZERO_PIVOT, _NO_MEMORY = (71, 81), 55
"""PETSc's error codes."""
_MUMPS_NO_MEMORY = (-5, -7, -8, -9, -11, -13, -14, -15, -17, -19, -20)
_ADVICE = 'give each rank more, divide the mesh over more ranks (--groups), or set solver.method = "multigrid"'
_NO_ROOM = f"the linear solver ran out of memory; {_ADVICE}"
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
    """Solves with a matrix for many right-hand sides. It is factored on first use, and again by `factor`.

    PETSc options under `prefix` override its choices.
    """

    def __init__(self, matrix: PETSc.Mat, prefix: str, method: Method = "direct", definite: bool = True) -> None:
        self._matrix, self._prefix, self._method, self._definite = matrix, prefix, method, definite
        self._has_factored, is_chosen = False, any(name.startswith(prefix) for name in PETSc.Options().getAll())
        is_own = definite and method == "direct" and PETSc.Sys.hasExternalPackage("cholmod") and not is_chosen
        try:
            self._way = Dissection(matrix) if is_own else _ByPetsc(matrix, prefix, method, definite)
        except FrontsTooLarge:
            self._way = _ByPetsc(matrix, prefix, method, definite)

    def factor(self) -> None:
        try:
            self._way.factor()
        except MemoryError:
            raise OutOfMemory(_NO_ROOM) from None
        except np.linalg.LinAlgError:
            if self._has_factored or not self._definite:
                raise SolveError("the PDE's matrix is singular for this field") from None
            self._definite = False  # it only looked so
            self._way = _ByPetsc(self._matrix, self._prefix, self._method, definite=False)
            self.factor()
        self._has_factored = True

    def solve(self, block: Array, is_transposed: bool = False) -> Array:
        if not self._has_factored:
            self.factor()
        if not len(block):
            return np.empty(block.shape)
        if isinstance(self._way, _ByPetsc):
            return self._way.solve(block, is_transposed and not self._definite)
        return self._way.solve(block)


class _ByPetsc:
    def __init__(self, matrix: PETSc.Mat, prefix: str, method: Method, definite: bool) -> None:
        self._matrix, self._prefix = matrix, prefix
        self._defaults = {prefix + name: value for name, value in _options(matrix, method, definite).items()}
        matrix.setOption(PETSc.Mat.Option.SPD, definite)
        if definite:
            matrix.setOption(PETSc.Mat.Option.SYMMETRY_ETERNAL, True)
        self._ksp = PETSc.KSP().create(matrix.comm)
        self._ksp.setOptionsPrefix(prefix)
        self._ksp.setOperators(matrix)
        with petsc_options(self._defaults, {}):
            self._ksp.setFromOptions()

    def factor(self) -> None:
        try:
            with self._minding_memory(), petsc_options(self._defaults, {}):
                self._ksp.setUp()
        except PETSc.Error as error:
            if error.ierr not in _ZERO_PIVOT:
                raise
        else:
            if not self._ksp.getPC().getFailedReason():
                self._defaults = {}
                return
        self._ksp.getPC().setFailedReason(0)
        raise np.linalg.LinAlgError

    def solve(self, block: Array, is_transposed: bool = False) -> Array:
        solution, comm = np.empty(block.shape), self._matrix.comm
        size = self._matrix.getSizes()[0], (None, len(block))
        sides = [PETSc.Mat().createDense(size, array=a.T, comm=comm) for a in (np.ascontiguousarray(block), solution)]
        with self._minding_memory():
            (self._ksp.matSolveTranspose if is_transposed else self._ksp.matSolve)(*sides)
        for side in sides:
            side.destroy()
        if self._ksp.getConvergedReason() < 0:
            raise SolveError("the PDE's linear solver did not converge for this field")
        return solution

    @contextmanager
    def _minding_memory(self) -> Iterator[None]:
        """Raise `OutOfMemory` if the block fails for that cause, which PETSc may report like a singular matrix."""
        try:
            yield
        except PETSc.Error as error:
            if error.ierr == _NO_MEMORY or _SUITESPARSE_NO_MEMORY.search(str(error)) or self._mumps_lacks_memory():
                raise OutOfMemory(_NO_ROOM) from None
            raise
        if self._ksp.getPC().getFailedReason() and (code := self._mumps_lacks_memory()):
            advice = _ADVICE
            if code in (-8, -9):
                advice = f"give it more working space, as with PETSC_OPTIONS='-{self._prefix}mat_mumps_icntl_14 200'"
            raise OutOfMemory(f"MUMPS ran out of memory (its error {code}); {advice}")

    def _mumps_lacks_memory(self) -> int:
        """MUMPS's error code if so, and else 0."""
        preconditioner = self._ksp.getPC()
        if preconditioner.getFactorSolverType() != "mumps":
            return 0
        code = preconditioner.getFactorMatrix().getMumpsInfog(1)
        return code if code in _MUMPS_NO_MEMORY else 0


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
    # UMFPACK is the quickest, but it is serial and not in every PETSc.
    serial = not definite and matrix.comm.size == 1 and PETSc.Sys.hasExternalPackage("umfpack")
    return {
        "ksp_type": "preonly",
        "pc_type": "cholesky" if definite else "lu",
        "pc_factor_mat_solver_type": "umfpack" if serial else "mumps",
        "mat_umfpack_irstep": 0,
        # Try nested dissection as well as minimum degree: solves outweigh set-up.
        "mat_umfpack_ordering": "best",
        "mat_mumps_icntl_27": 64,
    }
