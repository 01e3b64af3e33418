"""What the benchmarks share."""

import statistics
import time
from pathlib import Path

from mpi4py import MPI

from parinv.base.memory import reuse_freed_blocks

ROOT = Path(__file__).parent.parent
JOBS = ROOT / "jobs"
AQUIFER = JOBS / "subsurface.toml"

reuse_freed_blocks()  # as the command does


def median_seconds(*works, repeats=5, world=MPI.COMM_SELF):
    """The median wall time of each work. They take turns, to meet the same load; the first turn is a warm-up."""
    times = [[] for _ in works]
    for _ in range(repeats + 1):
        for work, taken in zip(works, times, strict=True):
            world.Barrier()
            started = time.perf_counter()
            work()
            taken.append(world.allreduce(time.perf_counter() - started, op=MPI.MAX))
    return [statistics.median(taken[1:]) for taken in times]
