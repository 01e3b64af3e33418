"""Under mpiexec: how far each layout is from one rank, for problems in time."""

import json
from dataclasses import replace

import numpy as np
from in_time import cases, formulated, stressed
from mpi4py import MPI

import parinv as pv

world, found = MPI.COMM_WORLD, {"objective": {}, "fit": {}}


def slopes(problem, comm, groups):
    formulation = formulated(problem, comm, groups)
    space, stream = formulation.space, formulation.run.stream
    value, gradient = formulation.total()(0.3 * space.white_noise(stream))
    return np.array([value, *(space.comm.allreduce(gradient @ space.white_noise(stream, n)) for n in (1, 2))])


def fitted(problem, comm, groups):
    estimate = pv.fit(problem, comm=comm, groups=groups)
    figures = [estimate.summary[key] for key in ("rmse", "field_std")]
    return np.array(
        [*figures, estimate.tables["forecasts"]["mean"].sum(), estimate.tables["predictions"]["predicted"].std()]
    )


problems = {name: each for name, each in cases().items() if name in ("steps", "loggers", "plume")}
[term] = problems["loggers"].terms
darcy = stressed(forecasts={"more": pv.Scenario(scale={"pumping.P2.rate": 2}, samples=20, duration=3)})
whole = replace(problems["loggers"], terms=[replace(term, model=replace(term.model, physics=darcy))])
for key, work, name, problem in [
    *(("objective", slopes, *each) for each in problems.items()),
    ("fit", fitted, "", whole),
]:
    alone = work(problem, MPI.COMM_SELF, 1)
    for groups in (1, 2):
        found[key][f"{name} {groups}"] = np.abs(work(problem, world, groups) / alone - 1).max()
if world.rank == 0:
    print(json.dumps(found))
