"""Ending every rank, with one message, when any of them fails."""

import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from mpi4py import MPI

from parinv.base.errors import InputError, ParinvError
from parinv.job.launch import launched_as

PATIENCE = 2.0
"""Seconds that a failed rank waits to learn whether all have failed."""


@dataclass(frozen=True)
class Failure:
    message: str
    status: int


def attempt(work: Callable[[], int], comm: MPI.Intracomm) -> int | Failure:
    """The exit status of `work`, or its failure if all ranks fail. If only some do, others may be waiting: abort."""
    failures = comm.Dup()
    try:
        status = work()
    except ParinvError as error:
        failure = Failure(f"parinv: {error}", error.exit_status)
    except PermissionError as error:
        failure = Failure(f"parinv: {error.filename}: {error.strerror}", InputError.exit_status)
    except Exception:
        failure = Failure(traceback.format_exc().rstrip(), 1)
    else:
        failures.Free()
        return status
    # Higher ranks wait longer, so that the lowest failed rank is the one to speak.
    deadline = time.monotonic() + PATIENCE + 0.5 * comm.rank.bit_length()
    all_failed = failures.Ibarrier()
    while not all_failed.Test():
        if time.monotonic() > deadline:
            print(f"{failure.message}\n(on rank {comm.rank}; ending the others)", file=sys.stderr, flush=True)
            comm.Abort(failure.status)
        time.sleep(0.005)
    failure = failures.bcast(failure)
    failures.Free()
    return failure


def guarded(work: Callable[[], int], world: MPI.Intracomm) -> int:
    """The exit status of the whole program."""
    tasks, task = launched_as()
    if world.size == 1 < tasks:
        outcome: int | Failure = Failure(_SEPARATE_WORLDS.format(tasks=tasks), InputError.exit_status)
    else:
        outcome, task = attempt(work, world), world.rank
    if not isinstance(outcome, Failure):
        return outcome
    if task == 0:
        print(outcome.message, file=sys.stderr, flush=True)
    return outcome.status


_SEPARATE_WORLDS = (
    "parinv: {tasks} tasks were started, but each is an MPI world of its own and would repeat the whole job. "
    "Give srun the plug-in that suits this MPI (as in --mpi=pmix; see srun --mpi=list), or use this MPI's own mpiexec"
)
