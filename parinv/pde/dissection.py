"""Cholesky's method by nested dissection, where the first cuts are those between the ranks.

Each rank eliminates its inner unknowns. Then ever larger teams of ranks eliminate the unknowns between their two
halves, in a dense *front*. `Geometry.partition` halves the mesh in the same way. An entry between two ranks is the
lower rank's to bring, and puts the higher rank's unknown on the border of both.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc
from scipy.linalg import blas, lapack

from parinv.base.cache import BUDGET
from parinv.base.chain import Array
from parinv.base.parallel import share_of, stacked, summed
from parinv.pde.geometry import Indices
from parinv.pde.subdomain import Subdomain, add_at


class FrontsTooLarge(Exception):
    """All of a team's ranks hold its front, which suits a mesh that is flat, thin or small."""


class _Front:
    """Unknowns go by their places in the order of elimination. The team divides the `rest`, after the `pivots`."""

    below: Array
    """This rank's rows of the factor, beneath the pivots."""

    def __init__(self, team: MPI.Comm, pivots: slice, rest: Indices) -> None:
        self.team, self.pivots, self.rest, self._share = team, pivots, rest, share_of(team, len(rest))
        self.own, self._unknowns = rest[self._share], np.r_[pivots, rest]
        self.shape = len(self._unknowns), pivots.stop - pivots.start

    def factor(self, border: Indices, left: Array, earlier: Sequence[tuple["_Front", Array]]) -> tuple[Array, bool]:
        """From what is `left` on the border, and earlier fronts' rows. It gives its rows, and whether it failed."""
        panel = np.zeros(self.shape)
        rows, columns = self._reach(border, border)
        self._add(panel, border[rows], border[columns], left[rows, columns])
        for front, below in earlier:
            rows, columns = self._reach(front.own, front.rest)
            self._add(panel, front.own[rows], front.rest[columns], front.below[rows] @ -below[columns].T)
        square, below = np.split(summed(self.team, panel), [self.shape[1]])
        self._upper, failed = lapack.dpotrf(square.T)
        self.below = self._solved(below[self._share].T, is_back=False, side=False).T
        return stacked(self.team, self.below), bool(failed)

    def eliminate(self, loads: Array) -> None:
        """Each rank has a part of the loads. Those of the pivots become whole."""
        loads[self.pivots] = self._solved(summed(self.team, loads[self.pivots]).T, is_back=False, side=True).T
        loads[self.own] -= self.below @ loads[self.pivots]

    def complete(self, solution: Array) -> None:
        solution[self.pivots] -= summed(self.team, self.below.T @ solution[self.own])
        solution[self.pivots] = self._solved(solution[self.pivots].T, is_back=True, side=True).T

    def _solved(self, block: Array, is_back: bool, side: bool) -> Array:
        return blas.dtrsm(1.0, self._upper, block, side=side, trans_a=is_back == side) if block.size else block

    def _reach(self, rows: Indices, columns: Indices) -> tuple[slice, slice]:
        first, last = self.pivots.start, self.pivots.stop
        return slice(np.searchsorted(rows, first), None), slice(*np.searchsorted(columns, [first, last]))

    def _add(self, panel: Array, rows: Indices, columns: Indices, part: Array) -> None:
        add_at(panel, np.searchsorted(self._unknowns, rows), columns - self.pivots.start, part)


class Dissection:
    """Of a symmetric matrix whose pattern stays as it is. All of its ranks call each method."""

    def __init__(self, matrix: PETSc.Mat) -> None:
        self._matrix, self._comm = matrix, matrix.comm.tompi4py()
        (first, last), (starts, columns, _) = matrix.getOwnershipRange(), matrix.getValuesCSR()
        self._most_in_a_row = self._comm.allreduce(int(np.diff(starts).max(initial=0)), op=MPI.MAX)
        numbers = np.append(np.arange(first, last), ghosts := np.unique(columns[columns >= last]))
        levels = self._levels(numbers, self._lowest_ranks(ghosts))
        order, inner = np.argsort(levels, kind="stable"), int(np.sum(levels == 0))
        self._border = order[inner:]
        self._join(numbers[self._border], levels[self._border])

        rows = np.repeat(np.arange(first, last), np.diff(starts))
        self._entries = np.flatnonzero(columns >= rows)
        pairs = np.argsort(order)[np.searchsorted(numbers, [rows[self._entries], columns[self._entries]])]
        self._is_on_border, diagonal = pairs.min(axis=0) >= inner, np.arange(inner, len(order))
        self._on_border = tuple(np.sort(pairs[:, self._is_on_border] - inner, axis=0)[::-1])
        rows, columns = (np.append(each, diagonal) for each in pairs[:, ~self._is_on_border])
        self._leaf = Subdomain(rows, columns, inner, np.where(order < last - first, order, -1))

    def factor(self) -> None:
        """It raises `LinAlgError` if the matrix is not definite, or `MemoryError`."""
        values, failures = self._matrix.getValuesCSR()[2][self._entries], list[Exception]()
        # This outweighs all that elimination takes from the border, so that CHOLMOD finds it definite too.
        ballast = 2 * self._most_in_a_row * self._with_ghosts(self._matrix.getDiagonal())[self._border]
        try:
            left = self._leaf.factor(np.append(values[~self._is_on_border], ballast))
        except (np.linalg.LinAlgError, MemoryError) as error:
            left, failures = np.zeros((len(ballast),) * 2), [error]
        left[np.diag_indices_from(left)] -= ballast
        left[self._on_border] += values[self._is_on_border]
        earlier: list[tuple[_Front, Array]] = []
        for front in self._fronts:
            with np.errstate(all="ignore"):
                below, failed = front.factor(self._places, left, earlier)
            earlier.append((front, below))
            failures += [np.linalg.LinAlgError()] * failed
        if failures := self._comm.allreduce(failures[:1]):
            raise max(failures, key=lambda each: isinstance(each, MemoryError))

    def solve(self, block: Array) -> Array:
        panels, on_border = self._leaf.eliminated(np.ascontiguousarray(block))
        between, solution = np.zeros((self._between, len(block))), np.empty(block.shape)
        between[self._places] = on_border
        for front in self._fronts:
            front.eliminate(between)
        for front in reversed(self._fronts):
            front.complete(between)
        self._leaf.complete(panels, between[self._places], solution)
        return solution

    def _lowest_ranks(self, ghosts: Indices) -> Array:
        """That have each of its own unknowns, and then each of these of higher ranks."""
        owned, taken = self._matrix.createVecLeft(), PETSc.IS().createGeneral(ghosts, comm=MPI.COMM_SELF)
        self._ghostly = PETSc.Vec().createSeq(len(ghosts), comm=MPI.COMM_SELF)
        self._scatter = PETSc.Scatter().create(owned, taken, self._ghostly, None)
        for each in (owned, self._ghostly):
            each.set(-self._comm.rank)
        self._scatter(self._ghostly, owned, PETSc.InsertMode.MAX, PETSc.ScatterMode.REVERSE)
        return -self._with_ghosts(owned)

    def _with_ghosts(self, owned: PETSc.Vec) -> Array:
        self._scatter(owned, self._ghostly)
        values = np.append(owned.array_r, self._ghostly.array_r)
        owned.destroy()
        return values

    def _levels(self, numbers: Indices, lowest: Array) -> Indices:
        """For each unknown, how many of this rank's teams are too small to hold all the ranks that have it."""
        ends, levels = self._matrix.getOwnershipRanges(), np.zeros(len(numbers), int)
        for team in _teams_of(self._comm):
            first = self._comm.rank - team.rank
            levels += (lowest < first) | (numbers >= ends[first + team.size])
        return levels

    def _join(self, numbers: Indices, levels: Indices) -> None:
        """Find the fronts, and the places in their order of the unknowns on its border."""
        teams, count = _teams_of(self._comm), self._matrix.getSize()[0]
        # Levels are counted back from the last, on which all ranks agree.
        keys = (levels.astype(np.int64) - len(teams)) * count + numbers
        lasts = [(level + 1 - len(teams)) * count for level in range(len(teams))]
        reached = [np.unique(stacked(team, keys[levels >= n])) for n, team in enumerate(teams)]
        pivots = [each[each < last] for each, last in zip(reached, lasts, strict=True)]
        ordered, ends = np.concatenate(pivots), np.cumsum([0, *map(len, pivots)]).tolist()
        self._places, self._between = np.searchsorted(ordered, keys), len(ordered)
        self._fronts = [
            _Front(team, slice(*ends[n : n + 2]), np.searchsorted(ordered, reached[n][len(pivots[n]) :]))
            for n, team in enumerate(teams)
            if len(pivots[n])
        ]
        held = 8 * (len(keys) ** 2 + sum(rows * columns for rows, columns in (e.shape for e in self._fronts)))
        if self._comm.allreduce(held, op=MPI.MAX) > BUDGET / 2:  # working copies take as much again
            raise FrontsTooLarge


def _free(comm: MPI.Comm, key: int, teams: list[MPI.Intracomm]) -> None:
    for team in teams:
        team.Free()


_TEAMS = MPI.Comm.Create_keyval(delete_fn=_free)


def _teams_of(comm: MPI.Intracomm) -> list[MPI.Intracomm]:
    """This rank's, from itself alone to all. They are kept with the communicator."""
    smaller: Any = comm.Get_attr(_TEAMS)
    if smaller is None:
        smaller, team = [], comm
        while team.size > 1:
            smaller.insert(0, team := MPI.Intracomm(team.Split(int(team.rank >= team.size // 2), team.rank)))
        comm.Set_attr(_TEAMS, smaller)
    return [*smaller, comm]
