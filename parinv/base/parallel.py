"""How ranks are arranged, and who owns which scenarios."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import Failure, InputError, ParinvError

T = TypeVar("T")

PATIENCE = 2.0
"""Seconds that a failed rank waits to learn whether all have failed."""


@dataclass(frozen=True)
class Layout:
    """A grid of ranks: scenario groups × ranks that share one mesh."""

    world: MPI.Intracomm
    across: MPI.Intracomm
    """One rank of each group, all holding the same part of the mesh."""
    within: MPI.Intracomm
    """The ranks of this group."""
    divided: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float), compare=False)
    """The seconds of work that the groups have divided, by the number of its pieces."""

    @classmethod
    def split(cls, world: MPI.Intracomm, groups: int | None = None) -> Self:
        """Divide `world` into `groups` groups of neighbouring ranks; by default each rank is a group."""
        groups = world.size if groups is None else groups
        if groups < 1 or world.size % groups:
            choices = ", ".join(str(count) for count in divisors(world.size))
            raise InputError(f"--groups {groups}: {world.size} rank(s) cannot form that many groups; choose {choices}")
        if groups in (1, world.size):  # no new communicators, to which Firedrake would tie new caches
            alone = MPI.COMM_SELF
            return cls(world, alone, world) if groups == 1 else cls(world, world, alone)
        group, member = divmod(world.rank, world.size // groups)
        return cls(world, MPI.Intracomm(world.Split(member, group)), MPI.Intracomm(world.Split(group, member)))

    @classmethod
    def serial(cls) -> Self:
        return cls(MPI.COMM_SELF, MPI.COMM_SELF, MPI.COMM_SELF)

    def alone(self) -> "Layout":
        """That of this group, working by itself."""
        return Layout(self.within, MPI.COMM_SELF, self.within)

    @property
    def groups(self) -> int:
        return self.across.size

    def share(self, count: int) -> range:
        """This group's part of `count` items."""
        return share_of(self.across, count)

    @contextmanager
    def dividing(self, pieces: int) -> Iterator[None]:
        """The body is this group's share of so many. Its time tells `check` what more groups would save."""
        started = time.perf_counter()
        yield
        self.divided[pieces] += time.perf_counter() - started

    def __str__(self) -> str:
        return f"{self.groups}×{self.within.size}"


def divisors(number: int) -> list[int]:
    return [candidate for candidate in range(1, number + 1) if number % candidate == 0]


def share_of(comm: MPI.Comm, count: int) -> range:
    """This rank's part of `count` items. Shares differ by at most one item."""
    return range(count * comm.rank // comm.size, count * (comm.rank + 1) // comm.size)


def packs(count: int) -> int:
    """Paths and solves are worked out eight at a time, and fewer take as long."""
    return math.ceil(count / 8)


def blocks_of(items: range, size: int) -> list[range]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def summed(comm: MPI.Comm, values: Array) -> Array:
    """The sum of `values` over the ranks. It may overwrite its argument."""
    values = np.ascontiguousarray(values)
    comm.Allreduce(MPI.IN_PLACE, values)
    return values


def stacked(comm: MPI.Comm, rows: NDArray[Any]) -> NDArray[Any]:
    """All ranks' rows in turn, on every rank. They are counted in rows, so the whole may pass 2³¹ bytes."""
    if comm.size == 1:
        return rows
    counts = comm.allgather(len(rows))
    whole = np.empty((sum(counts), *rows.shape[1:]), rows.dtype)
    if whole.size:
        row = MPI.BYTE.Create_contiguous(whole[:1].nbytes).Commit()
        comm.Allgatherv([np.ascontiguousarray(rows), len(rows), row], [whole, counts, row])
        row.Free()
    return whole


def summed_share(comm: MPI.Comm, rows: Array, count: int) -> Array:
    """The transpose of that: of the sum of the ranks' `rows`, the `count` that are this rank's in turn."""
    if comm.size == 1:
        return rows
    own = np.empty((count, *rows.shape[1:]))
    comm.Reduce_scatter(np.ascontiguousarray(rows), own, comm.allgather(own.size))
    return own


def transposed(comm: MPI.Comm, rows: Array) -> Array:
    """All ranks' rows in turn, in this rank's share of the columns."""
    return np.vstack(comm.alltoall(np.array_split(rows, comm.size, axis=1))) if comm.size > 1 else rows


def team_size(ranks: int) -> int:
    return max(each for each in divisors(ranks) if each**2 <= ranks)


@contextmanager
def teams_of(comm: MPI.Comm) -> Iterator[MPI.Intracomm]:
    """This rank's, among about as many teams of neighbours as each has ranks. It is for work with two dimensions."""
    team: Any = comm.Split(*divmod(comm.rank, team_size(comm.size)))
    try:
        yield team
    finally:
        team.Free()


@contextmanager
def together(comm: MPI.Comm) -> Iterator[None]:
    """If the body raises a `ParinvError` on any rank, raise it on all. The body must not communicate after it may."""
    failure = None
    try:
        yield
    except ParinvError as error:
        failure = error
    first = comm.allreduce(comm.rank if failure else comm.size, op=MPI.MIN)
    if first < comm.size:
        raise comm.bcast(failure, root=first)


def on_root(comm: MPI.Comm, work: Callable[[], T]) -> T:
    """Do `work` on the first rank, and give its result or its `ParinvError` to all."""
    with together(comm):
        result = work() if comm.rank == 0 else None
    return comm.bcast(result)


def led_by_root(comm: MPI.Comm, work: Callable[..., T], *collectives: Callable[..., Any]) -> T:
    """Like `on_root`, for `work` that is given the `collectives`: whenever it calls one, all ranks make that call.

    An iteration that each rank ran for itself could part ways by rounding, on unlike processors, and hang.
    """

    def call(index: int, *arguments: Any) -> Any:
        comm.bcast((index, arguments))
        return collectives[index](*arguments)

    if comm.size == 1:
        return work(*collectives)
    with together(comm):
        result = None
        if comm.rank == 0:
            try:
                result = work(*(partial(call, index) for index in range(len(collectives))))
            except ParinvError:
                comm.bcast(None)
                raise
            comm.bcast(None)
        else:
            while order := comm.bcast(None):
                with suppress(ParinvError):  # the first rank has it too, and decides what follows
                    collectives[order[0]](*order[1])
    return comm.bcast(result)


@contextmanager
def all_or_none(comm: MPI.Intracomm) -> Iterator[None]:
    """Any failure of the body is passed on if all ranks fail. If only some do, the others may be waiting: abort."""
    failures = comm.Dup()
    try:
        yield
    except Exception as error:
        # Higher ranks wait longer, so that the lowest failed rank is the one to speak.
        deadline = time.monotonic() + PATIENCE + 0.5 * comm.rank.bit_length()
        all_failed = failures.Ibarrier()
        while not all_failed.Test():
            if time.monotonic() > deadline:
                failure = Failure.of(error)
                print(f"{failure.message}\n(on rank {comm.rank}; ending the others)", file=sys.stderr, flush=True)
                comm.Abort(failure.status)
            time.sleep(0.005)
        raise
    finally:
        failures.Free()
