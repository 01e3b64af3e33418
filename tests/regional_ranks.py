"""Regional aquifers on one rank, and on each layout of all. The first rank prints what must agree."""

import json
import sys
from pathlib import Path

import numpy as np
from modflow_models import valley
from mpi4py import MPI
from regional import EVERYTHING, LAYERED, UNCONFINED, study_from

from parinv.base.parallel import divisors
from parinv.storage.results import Result

world = MPI.COMM_WORLD
folder = Path(sys.argv[1], str(world.rank))
valley(folder)
MESH = "model.mesh={ outline = [[0, 0], [1200, 0], [1100, 1000], [0, 900]], size = 300 }", "model.inflow={}"
JOBS = {
    "confined": (EVERYTHING,),
    "unconfined": (EVERYTHING, *UNCONFINED),
    "meshed layers": (
        EVERYTHING,
        *MESH,
        "model.head={ holes = 21 }",
        "model.mesh.holes=[[200, 200], [300, 200], [300, 350]]",
        *LAYERED,
        "observations.fluxes={ brook.noise = 20, holes.noise = 9 }",
    ),
    "imported": (
        'model = { kind = "darcy", modflow = "mfsim.nam", packages.brook.factor.guess = 1 }\ntruth.field = "prior"',
        "forcing={ std = 2e-4, length = { known = 900 } }",
        "observations={ sensors = 9, noise = 0.05, fluxes = { upper.noise = 20, chd_0.noise = 20 } }",
        "scenarios=4",
    ),
}


def figures(**layout):
    found = {}
    for name, job in JOBS.items():
        study = study_from(folder, *job, **layout)
        total, [simulator], result = study.formulation.total(), study.formulation.simulators, Result()
        space, stream = total.space, study.run.stream
        value, gradient = total(0.2 * space.white_noise(stream) * ~space.axes(study.formulation.statistics).any(axis=0))
        slopes = [space.comm.allreduce(gradient @ space.white_noise(stream, number)) for number in range(1, 4)]
        simulator.site.predict(result, simulator.truth)
        found |= {f"{name}: value": [value], f"{name}: gradient": slopes}
        found[f"{name}: readings"] = np.nan_to_num(study.formulation.data[0].readings).ravel().tolist()
        found[f"{name}: budget"] = result.tables["budget"][["in", "out"]].to_numpy().ravel().tolist()
    return found


shared = [figures(world=world, groups=groups) for groups in divisors(world.size)]
if world.rank == 0:
    print(json.dumps([figures(), *shared]))
