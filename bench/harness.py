"""What the benchmarks share."""

import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from mpi4py import MPI

from parinv.job.execute import Request, opened
from parinv.job.progress import Progress

ROOT = Path(__file__).parent.parent
JOBS = ROOT / "jobs"


@contextmanager
def study_of(job, *settings, world=MPI.COMM_SELF, groups=None):
    """The study that `parinv invert` would run, quietly and with a scratch folder."""
    with tempfile.TemporaryDirectory() as scratch:
        request = Request("invert", JOBS / job, Path(scratch), settings, groups)
        with opened(request, world, Progress(speaks=False)) as (study, _):
            yield study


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
