"""A fit killed at random moments and resumed on changing layouts; and memory over many evaluations and cases.

./run python bench/endurance.py [kills] [memory]
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import AQUIFER, JOBS
from mpi4py import MPI

from parinv.base.progress import Progress
from parinv.job import sweep
from parinv.job.execute import Request, study_of

SETTINGS = ("model.mesh.cells=[16,16]", "prior.informed=[]", "observations.noise=0.01", "uncertainty.enabled=false")
LAYOUTS = [(1, 1), (2, 2), (2, 1)]
KILLS = 20


def started(out, ranks, groups):
    options = [word for setting in SETTINGS for word in ("--set", setting)]
    command = ["mpiexec", "-n", str(ranks), "parinv", "invert", AQUIFER, "--out", out, "--groups", str(groups)]
    return subprocess.Popen([*command, "--resume", *options], stdout=subprocess.PIPE, text=True, env=dict(os.environ))


def kills(scratch):
    rng, killed, runs = np.random.default_rng(0), 0, 0
    started(scratch / "unbroken", 1, 1).communicate()
    expected = json.loads((scratch / "unbroken" / "summary.json").read_text())
    while killed < KILLS:
        runs += 1
        out = scratch / str(runs)
        while True:
            launcher = started(out, *LAYOUTS[killed % len(LAYOUTS)])
            next(line for line in launcher.stdout if "Path:" in line)
            ranks = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
            time.sleep(rng.uniform(0, 1.2))
            if killed == KILLS or (out / "summary.json").exists():
                launcher.communicate()
                break
            for rank in ranks:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(rank), signal.SIGKILL)
            launcher.communicate()
            killed += 1
        found = json.loads((out / "summary.json").read_text())
        gaps = ", ".join(f"{key} {abs(found[key] - expected[key]):.0e}" for key in ("objective", "rmse"))
        print(f"after {killed} kills in all, run {runs}: {found['status']}; it differs from the unbroken one by {gaps}")


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def memory(scratch):
    aquifer, grid = study_of(AQUIFER, "model.mesh.cells=[32,32]"), study_of(JOBS / "inertia.toml", "scenarios=200")
    start = aquifer.prior.white_noise(aquifer.run.stream.child("benchmark"))
    for name, objective, point in (
        ("aquifer", aquifer.objective(), start),
        ("three-bus", grid.objective(), np.array([20.0])),
    ):
        sizes = [objective(point * (0.3 + number / 1000)) and resident() for number in range(200)]
        print(f"{name}: {sizes[9]:.0f} MB after 10 evaluations, {sizes[-1]:.0f} MB after 200")
    sizes = []
    for seeds in (5, 20):
        request = Request("sweep", AQUIFER, scratch / "sweep", [SETTINGS[0], SETTINGS[3], f"sweep.seeds={seeds}"])
        with contextlib.redirect_stdout(None):
            sweep.sweep(request, MPI.COMM_SELF, Progress(speaks=False))
        sizes.append(resident())
    print(f"sweep: {sizes[0]:.0f} MB after 5 cases, {sizes[1]:.0f} MB after 20")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or ["kills", "memory"]:
            {"kills": kills, "memory": memory}[part](Path(folder))
