"""Prints the objective and its gradient for a job, on however many ranks it is started with."""

import json
import sys
from pathlib import Path

from mpi4py import MPI

from parinv.job.load import load_job
from parinv.job.progress import Progress
from parinv.job.run import Run
from parinv.parallel import Layout


def study_of(path, *settings, world=MPI.COMM_SELF):
    kind, job = load_job(path, settings)
    return kind.study()(job, Run(job, path, Layout.split(world), Progress(speaks=False), Path(), None))


if __name__ == "__main__":
    results = []
    for path, *settings in json.loads(sys.argv[1]):
        study = study_of(Path(path), *settings, world=MPI.COMM_WORLD)
        value, gradient = study.chain().total(study.setup.box.start)
        results += [value, *gradient]
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(results))
