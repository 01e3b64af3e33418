"""Ending every rank, with one message, when any of them fails."""

import sys
import time
import traceback
from collections.abc import Callable

from mpi4py import MPI

from parinv.errors import ParinvError

PATIENCE = 2.0
"""Seconds that a failed rank waits to learn whether all have failed."""


def guarded(work: Callable[[], int], world: MPI.Intracomm) -> int:
    """The exit status of `work`. If it fails on some ranks only, the others may be waiting for them: abort."""
    failures = world.Dup()
    try:
        return work()
    except Exception as error:
        explained = isinstance(error, ParinvError)
        status = error.exit_status if isinstance(error, ParinvError) else 1
        message = f"parinv: {error}" if explained else traceback.format_exc().rstrip()
    # Higher ranks wait longer, so that the lowest failed rank is the one to speak.
    deadline = time.monotonic() + PATIENCE + 0.5 * world.rank.bit_length()
    all_failed = failures.Ibarrier()
    while not all_failed.Test():
        if time.monotonic() > deadline:
            print(f"{message}\nparinv: rank {world.rank} failed; ending the others", file=sys.stderr, flush=True)
            world.Abort(status)
        time.sleep(0.005)
    if world.rank == 0:
        print(message, file=sys.stderr, flush=True)
    return failures.bcast(status)
