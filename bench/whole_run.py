"""A whole run of jobs/subsurface.toml, from the command to the report, in evaluations of pyadjoint's gradient.

./run python bench/whole_run.py
"""

import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

JOB = Path(__file__).parent.parent / "jobs" / "subsurface.toml"


def run_seconds():
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        subprocess.run(["parinv", "invert", JOB, "--out", out], stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started


def evaluation_seconds():
    """Its imports start MPI, so it comes after the runs."""
    from darcy_speed import reused_solver
    from harness import median_seconds
    from taping import conditions_of, taped

    from parinv.job.execute import study_of

    study = study_of(JOB)
    point = 0.3 * study.prior.white_noise(study.run.stream.child("benchmark"))
    solver = partial(reused_solver, conditions_of(study))
    return median_seconds(partial(taped(study, solver), point), repeats=3)[0]


whole = statistics.median(run_seconds() for _ in range(3))
print(f"the run takes {whole:.1f} s", flush=True)
evaluation = evaluation_seconds()
print(f"pyadjoint takes {evaluation:.2f} s, so that is {whole / evaluation:.1f} evaluations")
