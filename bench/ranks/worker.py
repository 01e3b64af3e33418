"""What each rank of a measurement runs, with the arguments NAME FOLDER SIZE RANKS GROUPS. It prints JSON."""

import ctypes
import json
import sys
import time
from pathlib import Path

from mpi4py import MPI
from ranks import tracing
from ranks.imagined import BusiestGroup
from ranks.workloads import MEMORY, WORKLOADS

from parinv.base import memory
from parinv.base.parallel import Layout
from parinv.base.progress import Progress
from parinv.job import execute
from parinv.job.study import Study

WORLD = MPI.COMM_WORLD
_REPEATS, _LONG = 3, 10
"""An evaluation that takes over so many seconds is timed once, after its warm-up."""


class Clock:
    """Each stretch that it times is also traced, under its number."""

    def __init__(self):
        self.walls = []

    def start(self):
        WORLD.Barrier()
        self._started = time.perf_counter()
        tracing.call("begin", len(self.walls))

    def stop(self):
        tracing.call("end")
        self.walls.append(WORLD.allreduce(time.perf_counter() - self._started, op=MPI.MAX))


def evaluations(workload, layout, clock):
    evaluate, timings = workload.evaluation(layout)
    tracing.mark(by_task=False)
    for _ in range(1 + _REPEATS):
        timings.seconds.clear()
        clock.start()
        evaluate()
        clock.stop()
        if len(clock.walls) > 1 and clock.walls[-1] > _LONG:
            break
    return {"layout": str(layout), "wall_phases": timings.seconds}


def whole_run(workload, groups, clock):
    """From when the job is set up, with its data, to the stored result. The report is not drawn."""
    if tracing.is_on and WORLD.size > 16:  # they cannot all keep their freed blocks, at some cost in time
        ctypes.CDLL(None).mallopt(memory._M_TRIM_THRESHOLD, 2**25)
    invert, (job, settings) = Study.invert, workload.job()

    def timed(study):
        _ = study.formulation.space
        tracing.mark(by_task=True)
        clock.start()
        return invert(study)

    Study.invert = timed
    request = execute.Request("invert", job, workload.folder / "out", settings, groups, overwrite=True)
    summary = execute.execute(request, WORLD, Progress(speaks=False), report=False).summary
    clock.stop()
    return {"layout": summary["layout"], "wall_phases": summary["timings"], "answer": summary["objective"]}


if __name__ == "__main__":
    name, folder, size, ranks, groups = sys.argv[1:]
    workload, clock = WORKLOADS[name](Path(folder), float(size)), Clock()
    if tracing.is_on:  # the layout is to be a cluster's, where each rank brings its own memory
        memory.machine_bytes, memory.cgroup_limits = lambda: MEMORY * max(WORLD.size, 16), list
    if workload.is_whole_run:
        found = whole_run(workload, int(groups), clock)
    elif int(ranks) == WORLD.size:
        found = evaluations(workload, Layout.split(WORLD, int(groups)), clock)
    else:
        found = evaluations(workload, BusiestGroup.among(int(groups), WORLD), clock)
    found |= {"walls": clock.walls, "peaks": WORLD.gather(memory.peak_bytes()), "phases": WORLD.gather(tracing.phases)}
    if WORLD.rank == 0:
        print(json.dumps(found))
