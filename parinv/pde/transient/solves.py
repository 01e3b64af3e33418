"""A linear system's solves at its shifts, which the groups divide."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from petsc4py import PETSc

from parinv.base.chain import Array
from parinv.base.parallel import Layout
from parinv.pde.algebra import BlockSolver, Method, multiply
from parinv.pde.linear import LinearSystem
from parinv.pde.operator import looks_definite
from parinv.pde.transient.shifts import Shifts


class Pair(NamedTuple):
    """One shift's part of a gradient: −influences · (dK `of_stiffness` + dM `of_mass`)."""

    number: int
    of_stiffness: Array
    of_mass: Array


class ShiftedSolves:
    """It keeps a factorisation for each of this group's shifts."""

    def __init__(self, system: LinearSystem, shifts: Shifts, method: Method, layout: Layout) -> None:
        self._system, self._shifts, self._method = system, shifts.values, method
        self.chains = [shifts.chains[number] for number in layout.share(len(shifts.chains))]
        self._assemble_mass = system.forms.assembler(system.forms.mass, mat_type="aij")
        self._solvers: dict[int, tuple[PETSc.Mat, BlockSolver]] = {}

    def update(self) -> None:
        """At the system's operator, and the forms' state."""
        [operator], timings = self._system.operators, self._system.timings
        with timings.phase("assembly"):
            mass = self._mass = self._assemble_mass().petscmat
            fixed = self._system.forms.boundaries.entries + mass.getOwnershipRange()[0]
            mass.zeroRowsColumns(fixed.astype(PETSc.IntType), diag=0.0)
        with timings.phase("factorisation"):
            for number in (number for chain in self.chains for number in chain):
                matrix, solver = self._solvers.get(number) or (operator.matrix.duplicate(), None)
                operator.matrix.copy(matrix, PETSc.Mat.Structure.SAME_NONZERO_PATTERN)
                matrix.axpy(self._shifts[number], mass, PETSc.Mat.Structure.SAME_NONZERO_PATTERN)
                if not solver:
                    is_definite = operator.may_be_definite and looks_definite(matrix)
                    solver = BlockSolver(matrix, "pde_", self._method, is_definite)
                self._solvers[number] = matrix, solver
                solver.factor()

    def influences(self, readings: Array) -> dict[int, Array]:
        """By shift: a block whose product with a load is what each of these readings gets of it."""
        found = {}
        with self._system.timings.phase("solves"):
            for chain in self.chains:
                loads = self._free(readings)
                for number in chain:
                    found[number] = self._solvers[number][1].solve(loads, is_transposed=True)
                    if number != chain[-1]:
                        loads = loads - 2 * self._shifts[number] * multiply(self._mass, found[number], transpose=True)
        return found

    def pairs(self, chain: range, loads_at: Callable[[int], Array]) -> Iterator[Pair]:
        """For the gradient of the sum over a chain of influences · loads."""
        later = None
        for number in reversed(chain):
            shift, loads = self._shifts[number], self._free(loads_at(number))
            with self._system.timings.phase("solves"):
                if later is not None:
                    loads -= 2 * shift * multiply(self._mass, later)
                states = self._solvers[number][1].solve(loads)
            yield Pair(number, states, shift * (states if later is None else states + 2 * later))
            later = states if later is None else later + states

    def _free(self, loads: Array) -> Array:
        loads = np.array(loads)
        loads[:, self._system.forms.boundaries.entries] = 0.0
        return loads
