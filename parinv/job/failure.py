"""Ending every rank, with one message, when any of them fails."""

import sys
from collections.abc import Callable

from mpi4py import MPI

from parinv.base.errors import Failure, InputError
from parinv.base.parallel import all_or_none
from parinv.job.launch import launched_as


def attempt(work: Callable[[], int], comm: MPI.Intracomm) -> int | Failure:
    """The exit status of `work`, or the first rank's failure if all ranks fail."""
    try:
        with all_or_none(comm):
            return work()
    except Exception as error:
        return comm.bcast(Failure.of(error))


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
