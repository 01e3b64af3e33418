"""Small aquifers for tests."""

import numpy as np
from mpi4py import MPI
from scipy.spatial import Delaunay

from parinv.base.progress import Progress
from parinv.job import execute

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


def study_of(folder, *settings, **layout):
    """On the folder's job, or the usual one."""
    return execute.study_of(_job(folder), *settings, **layout)


def run(command, folder, *settings, out="out", **options):
    """Run a command in this process, without figures."""
    request = execute.Request(command, _job(folder), folder / out, settings, **options)
    return execute.execute(request, MPI.COMM_SELF, Progress(speaks=False), report=False)


def as_options(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def _job(folder):
    return folder / "job.toml" if (folder / "job.toml").exists() else job_in(folder)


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
