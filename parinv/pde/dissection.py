"""Cholesky's method by nested dissection, where the first cuts are those between the ranks.

Each rank eliminates its inner unknowns. Then the two halves of ever larger ranges of ranks add up what they have left,
in a dense *front*, and eliminate the unknowns between them. `Geometry.partition` halves the mesh in the same way.
An entry between two ranks is the lower rank's to bring, and puts the higher rank's unknown on the border.
"""

from dataclasses import dataclass

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc
from scipy.linalg import blas, lapack

from parinv.base.chain import Array
from parinv.pde.geometry import Indices
from parinv.pde.subdomain import Subdomain, extend

_TAG = 1


@dataclass
class _Front:
    """This rank leads it. Its unknowns are those left by the lower half and by the upper, with the `pivots` first."""

    partner: int
    """The leader of the upper half."""
    own: Indices
    others: Indices
    """Where those of each half are."""
    pivots: int
    size: int

    def factor(self, own: Array, others: Array) -> Array:
        whole, count = np.zeros((self.size, self.size), order="F"), self.pivots
        extend(whole, own, self.own)
        extend(whole, others, self.others)
        if not count:
            return whole
        self._lower, failed = lapack.dpotrf(whole[:count, :count], lower=True)
        if failed:
            raise np.linalg.LinAlgError
        self._below = blas.dtrsm(1.0, self._lower, whole[count:, :count], side=True, lower=True, trans_a=True)
        rest = whole[count:, count:]
        return blas.dsyrk(-1.0, self._below, 1.0, rest, lower=True) if rest.size else np.empty((0, 0))

    def eliminated(self, own: Array, others: Array) -> tuple[Array, Array]:
        loads = np.zeros((self.size, own.shape[1]))
        loads[self.own] = own
        loads[self.others] += others
        first, rest = np.split(loads, [self.pivots])
        if self.pivots:
            first = blas.dtrsm(1.0, self._lower, first.T, side=True, lower=True, trans_a=True).T
            rest -= self._below @ first
        return first, rest

    def completed(self, first: Array, rest: Array) -> tuple[Array, Array]:
        if self.pivots:
            first = blas.dtrsm(1.0, self._lower, (first - self._below.T @ rest).T, side=True, lower=True).T
        solution = np.vstack([first, rest])
        return solution[self.own], solution[self.others]


class Dissection:
    """Of a symmetric matrix whose pattern stays as it is. All of its ranks call each method."""

    def __init__(self, matrix: PETSc.Mat) -> None:
        self._matrix, self._comm = matrix, matrix.comm.tompi4py()
        (first, last), (starts, columns, _) = matrix.getOwnershipRange(), matrix.getValuesCSR()
        rows = np.repeat(np.arange(first, last), np.diff(starts))
        self._most_in_a_row = self._comm.allreduce(int(np.diff(starts).max(initial=0)), op=MPI.MAX)
        ghosts, lowest = self._ghosts(columns[columns >= last])
        is_inner = (lowest == self._comm.rank) & (np.arange(len(lowest)) < last - first)
        places = np.argsort(~is_inner, kind="stable")
        numbers, inner = np.append(np.arange(first, last), ghosts)[places], int(is_inner.sum())
        local = np.argsort(places)
        self._entries = np.flatnonzero(columns >= rows)
        rows, columns = local[rows[self._entries] - first], columns[self._entries]
        columns = local[np.where(columns < last, columns - first, last - first + np.searchsorted(ghosts, columns))]
        self._is_on_border, border = np.minimum(rows, columns) >= inner, np.arange(inner, len(places))
        pairs = np.array([rows, columns])[:, self._is_on_border] - inner
        self._on_border, self._border = (pairs.max(axis=0), pairs.min(axis=0)), places[inner:]
        rows, columns = (np.append(each[~self._is_on_border], border) for each in (rows, columns))
        self._leaf = Subdomain(rows, columns, inner, np.where(places < last - first, places, -1))
        self._join(np.array([numbers[inner:], lowest[self._border]]))

    def factor(self) -> None:
        """It raises `LinAlgError` if the matrix is not definite, or `MemoryError`."""
        values, failure = self._matrix.getValuesCSR()[2][self._entries], None
        # This outweighs all that elimination takes from the border, so that CHOLMOD finds it definite too.
        ballast = 2 * self._most_in_a_row * self._with_ghosts(self._matrix.getDiagonal())[self._border]
        rest = np.zeros((len(ballast),) * 2, order="F")
        try:
            rest = self._leaf.factor(np.append(values[~self._is_on_border], ballast))
        except (np.linalg.LinAlgError, MemoryError) as error:
            failure = error
        rest[np.diag_indices_from(rest)] -= ballast
        rest[self._on_border] += values[self._is_on_border]
        for front in self._fronts:
            others = self._received(front.partner, len(front.others), len(front.others)).T
            try:
                rest = front.factor(rest, others)
            except np.linalg.LinAlgError as error:
                rest, failure = np.zeros((front.size - front.pivots,) * 2, order="F"), failure or error
        if self._leader is not None:
            self._comm.Send(rest.T, self._leader, _TAG)
        if failures := self._comm.allreduce([failure] if failure else []):
            raise max(failures, key=lambda each: isinstance(each, MemoryError))

    def solve(self, block: Array) -> Array:
        solution, firsts = np.empty(block.shape), []
        panels, rest = self._leaf.eliminated(np.ascontiguousarray(block))
        for front in self._fronts:
            first, rest = front.eliminated(rest, self._received(front.partner, len(front.others), rest.shape[1]))
            firsts.append(first)
        if self._leader is not None:
            self._comm.Send(rest, self._leader, _TAG)
            rest = self._received(self._leader, *rest.shape)
        for front in reversed(self._fronts):
            rest, others = front.completed(firsts.pop(), rest)
            self._comm.Send(others, front.partner, _TAG)
        self._leaf.complete(panels, rest, solution)
        return solution

    def _ghosts(self, columns: Indices) -> tuple[Indices, Indices]:
        """The unknowns of higher ranks among these; and for its own and then those, the lowest rank that has each."""
        ghosts, owned = np.unique(columns).astype(PETSc.IntType), self._matrix.createVecLeft()
        self._ghostly = PETSc.Vec().createSeq(len(ghosts), comm=MPI.COMM_SELF)
        taken = PETSc.IS().createGeneral(ghosts, comm=MPI.COMM_SELF)
        self._scatter = PETSc.Scatter().create(owned, taken, self._ghostly, None)
        for each in (owned, self._ghostly):
            each.set(-self._comm.rank)
        self._scatter(self._ghostly, owned, PETSc.InsertMode.MAX, PETSc.ScatterMode.REVERSE)
        return ghosts, -self._with_ghosts(owned).astype(int)

    def _with_ghosts(self, owned: PETSc.Vec) -> Array:
        self._scatter(owned, self._ghostly)
        values = np.append(owned.array_r, self._ghostly.array_r)
        owned.destroy()
        return values

    def _join(self, rest: Indices) -> None:
        """Find its fronts and its leader, from the number and the lowest rank of each unknown on its border."""
        rank, ends, ranges = self._comm.rank, self._matrix.getOwnershipRanges(), []
        low, high = 0, self._comm.size
        while high - low > 1:
            ranges.append((low, middle := (low + high) // 2, high))
            low, high = (low, middle) if rank < middle else (middle, high)
        self._fronts, self._leader = list[_Front](), None
        for low, middle, high in reversed(ranges):
            if rank == middle:
                self._leader = low
                self._comm.send(rest, low, _TAG)
                return
            both, which = np.unique(np.hstack([rest, self._comm.recv(None, middle, _TAG)]), axis=1, return_inverse=True)
            is_pivot = (both[1] >= low) & (both[0] < ends[high])
            own, others = np.split(np.argsort(np.argsort(~is_pivot, kind="stable"))[which.ravel()], [rest.shape[1]])
            self._fronts.append(_Front(middle, own, others, int(is_pivot.sum()), len(is_pivot)))
            rest = both[:, ~is_pivot]

    def _received(self, source: int, *shape: int) -> Array:
        self._comm.Recv(values := np.empty(shape), source, _TAG)
        return values
