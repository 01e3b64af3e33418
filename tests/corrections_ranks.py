"""Prints the corrected states of some jobs, on however many ranks it is started with.

For the second list of jobs, the ranks are unlike.
"""

import json
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

from parinv.inference.least_squares import Residuals
from parinv.job.execute import study_of


def fits(cases, world):
    results = [study_of(Path(path), *settings, world=world).invert() for path, *settings in cases]
    return [[each.arrays[f"states/{key}"].tolist() for key in ("corrected", "deviation")] for each in results]


def round_differently():
    """By far more than any processor, so that every choice that this rank made for itself would differ."""
    joined, svdvals = Residuals.joined, np.linalg.svdvals
    Residuals.joined = lambda *both: Residuals(1.1 * joined(*both).residuals, joined(*both).jacobian)
    Residuals.gradient = property(lambda self: 0.1 + self.residuals @ self.jacobian)
    np.linalg.svdvals = lambda matrix: svdvals(matrix) ** 9


if __name__ == "__main__":
    world = MPI.COMM_WORLD
    found = fits(json.loads(sys.argv[1]), world)
    if world.rank:
        round_differently()
    found += fits(json.loads(sys.argv[2]), world)
    if world.rank == 0:
        print(json.dumps(found))
