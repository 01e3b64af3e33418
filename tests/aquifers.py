"""Small aquifers for tests."""

from contextlib import contextmanager

import numpy as np
from mpi4py import MPI
from scipy.spatial import Delaunay

from parinv.job.execute import Request, execute, opened
from parinv.job.progress import Progress

JOB = """
scenarios = 7

[model]
kind = "darcy"
mesh = { cells = [6, 6] }
head = { top = 1.0, bottom = "0.1*x" }
inflow = { right = 0.3 }

[forcing]
std = 0.7
length = [0.5, 0.4]

[prior]
mean = 0.0

[observations]
noise = 0.05
"""
TWIN = ('truth.field="prior"', "observations.sensors=12")


def job_in(folder, text=JOB):
    path = folder / "job.toml"
    path.write_text(text)
    return path


@contextmanager
def study_of(folder, *settings, world=MPI.COMM_SELF, groups=None):
    request = Request("invert", folder / "job.toml", folder / "scratch", settings, groups)
    if not request.job_file.exists():
        job_in(folder)
    with opened(request, world, Progress(speaks=False)) as (study, _):
        yield study


def run(command, folder, *settings, out="out"):
    """Run a command in this process, on the folder's job or the usual one."""
    if not (folder / "job.toml").exists():
        job_in(folder)
    request = Request(command, folder / "job.toml", folder / out, settings)
    return execute(request, MPI.COMM_SELF, Progress(speaks=False))


def write_gmsh(path, side=7):
    """An unstructured unit square in Gmsh's format 2.2. Its bottom has a tag but no name, and its left has neither."""
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), axis=-1).reshape(-1, 2)
    inner = ((grid > 0) & (grid < 1)).all(axis=1)
    grid[inner] += np.random.default_rng(0).uniform(-0.3, 0.3, (inner.sum(), 2)) / side
    numbers = np.arange(side**2).reshape(side, side) + 1
    sides = {5: numbers[0], 6: numbers[-1], 7: numbers[:, -1]}
    elements = [f"1 2 {tag} {tag} {row[i]} {row[i + 1]}" for tag, row in sides.items() for i in range(side - 1)]
    elements += [f"2 2 1 1 {a} {b} {c}" for a, b, c in Delaunay(grid).simplices + 1]
    lines = ["$MeshFormat", "2.2 0 8", "$EndMeshFormat", "$PhysicalNames", "2", '1 6 "Top"', '1 7 "right"']
    lines += ["$EndPhysicalNames", "$Nodes", str(len(grid)), *(f"{i} {x} {y} 0" for i, (x, y) in enumerate(grid, 1))]
    lines += ["$EndNodes", "$Elements", str(len(elements)), *(f"{i} {row}" for i, row in enumerate(elements, 1))]
    path.write_text("\n".join([*lines, "$EndElements", ""]))
    return path
