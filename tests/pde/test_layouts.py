"""Under mpiexec, every layout gives what one rank gives."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from aquifers import TWIN, as_options, job_in, study_of, write_gmsh
from mpi4py import MPI
from support import parinv, python, simulator, summary

from parinv.stored import Stored

GMSH = ("model.mesh=square.msh", "model.head={ top = 1, 5 = 0 }", "forcing.nugget=0.1", "prior.measured=k.csv")
CASES = [
    ("solver.path=scenarios",),
    ("solver.path=modes", "observations.surveys=3"),
    ("solver.path=reciprocity", "forcing.kernel=exponential"),
    ("solver.method=multigrid", 'score={ kind = "hybrid", weight = 30, fair = true }'),
]


def evaluations(folder, world, groups):
    """For each case, the objective and then its gradient in the order of the vertices' keys."""
    for case in CASES:
        study = study_of(folder, *TWIN, *GMSH, *case, world=world, groups=groups)
        value, gradient = study.objective()(0.3 * study.prior.white_noise(study.run.stream.child("test")))
        keys, gradient = (
            np.concatenate(simulator(study).domain.comm.allgather(own))
            for own in (simulator(study).domain.keys, gradient)
        )
        yield [value, *gradient[np.argsort(keys)]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    job_in(folder)
    write_gmsh(folder / "square.msh")
    (folder / "k.csv").write_text("x,y,k\n0.2,0.3,2.5\n0.9,0.9,0.4\n")
    return folder


@pytest.fixture(scope="module")
def on_one_rank(folder):
    return np.array(list(evaluations(folder, MPI.COMM_SELF, 1)))


@pytest.mark.parametrize(("groups", "mesh_ranks"), [(2, 1), (3, 1), (1, 2), (2, 2)])
def test_objective_and_gradient(folder, on_one_rank, groups, mesh_ranks):
    found = np.array(python(__file__, folder, groups, ranks=groups * mesh_ranks))
    errors = np.linalg.norm((found - on_one_rank)[:, 1:], axis=1) / np.linalg.norm(on_one_rank[:, 1:], axis=1)
    print(f"value {np.abs(found[:, 0] / on_one_rank[:, 0] - 1).max():.0e}, gradient {errors.max():.0e}")
    assert found[:, 0] == pytest.approx(on_one_rank[:, 0], rel=1e-9)
    assert errors.max() < 1e-9


def test_a_whole_inversion(folder):
    options = as_options(*TWIN, *GMSH)
    fields = []
    for ranks, groups in ((1, 1), (4, 2)):
        out = folder / f"on-{ranks}"
        done = parinv("invert", folder / "job.toml", "--out", out, "--groups", groups, *options, ranks=ranks)
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("The fit converged") == 1
        stored = Stored(out)
        corners = np.column_stack([stored["mesh/points"], stored["field/estimate"], stored["field/std"]])[
            stored["mesh/cells"]
        ].mean(axis=1)
        fields.append(corners[np.lexsort(corners[:, :2].round(9).T)])
    assert summary(out)["layout"] == "2×2"
    assert fields[1] == pytest.approx(fields[0], abs=1e-4)


if __name__ == "__main__":
    found = list(evaluations(Path(sys.argv[1]), MPI.COMM_WORLD, int(sys.argv[2])))
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
