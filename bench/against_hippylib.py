"""The time to a converged fit of the main job, beside hIPPYlib's solvers and BFGS on the same objective.

./run python bench/against_hippylib.py PYTHON

PYTHON is the interpreter of another environment, with fenics=2019.1.0 and scipy from conda-forge, and hippylib.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import AQUIFER, ROOT

from parinv.inference.optimiser import Variables, minimise
from parinv.job.execute import study_of

study = study_of(AQUIFER)
[simulator], [comparison] = study.formulation.simulators, study.formulation.comparisons
objective, forcing, prior = study.objective(), simulator.forms.forcing, study.prior
objective(0 * prior.mean)
started = time.perf_counter()
fit = minimise(objective, Variables(0 * prior.mean))
seconds = time.perf_counter() - started
print(f"parinv: {seconds:.2f} s, {fit.iterations} iterations, objective {fit.objectives[-1]:.6f}", flush=True)

with tempfile.TemporaryDirectory() as scratch:
    np.savez(
        Path(scratch, "problem.npz"),
        points=simulator.domain.points,
        cells=simulator.domain.cells,
        forcings=forcing.fields(simulator.model.stream.normal(range(simulator.scenarios), forcing.modes)),
        wells=comparison.wells.points,
        readings=comparison.wells.readings[0],
        noise=comparison.assumed_noise,
        mean=prior.mean,
        root=prior.colour(np.eye(len(prior.mean))),
    )
    peer = Path(sys.argv[1]).absolute()
    environment = {"HOME": str(Path.home()), "PATH": f"{peer.parent}:/usr/bin:/bin", "OMP_NUM_THREADS": "1"}
    environment |= {"CONDA_PREFIX": str(peer.parent.parent), "PKG_CONFIG_PATH": f"{peer.parent.parent}/lib/pkgconfig"}
    environment |= {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS")}
    subprocess.run(
        [peer, ROOT / "bench" / "hippylib_peer.py", Path(scratch, "problem.npz")], env=environment, check=True
    )
