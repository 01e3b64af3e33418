"""Prints the corrected states of some jobs, on however many ranks it is started with."""

import json
import sys
from pathlib import Path

from mpi4py import MPI

from parinv.job.execute import study_of


def fits(cases, world):
    results = [study_of(Path(path), *settings, world=world).invert() for path, *settings in cases]
    return [[each.arrays[f"states/{key}"].tolist() for key in ("corrected", "deviation")] for each in results]


if __name__ == "__main__":
    found = fits(json.loads(sys.argv[1]), MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
