"""Prints the objective and its gradient for a job, on however many ranks it is started with."""

import json
import sys
from pathlib import Path

from mpi4py import MPI

from parinv.job.execute import study_of

if __name__ == "__main__":
    results = []
    for path, *settings in json.loads(sys.argv[1]):
        study = study_of(Path(path), *settings, world=MPI.COMM_WORLD)
        value, gradient = study.objective()(study.objective().space.box.start)
        results += [value, *gradient]
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(results))
