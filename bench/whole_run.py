"""A whole run of jobs/subsurface.toml, from the command to the report, in evaluations of pyadjoint's gradient.

./run python bench/whole_run.py
"""

import os
import subprocess
import tempfile
from functools import partial

from darcy_speed import reused_solver
from harness import AQUIFER, median_seconds
from taping import taped

from parinv.job.execute import study_of

study = study_of(AQUIFER)
point = 0.3 * study.prior.white_noise(study.run.stream.child("benchmark"))
peer = partial(taped(study, partial(reused_solver, study.formulation.simulators[0].forms.conditions)), point)
with tempfile.TemporaryDirectory() as out:
    commands = [
        ["parinv", "invert", AQUIFER, "--out", f"{out}/fit", "--overwrite"],
        ["parinv", "simulate", AQUIFER, "--out", f"{out}/made", "--overwrite"],
    ]
    # os.environ lacks what MPI has set in this process since, which a child would take for a launcher's.
    runs = [partial(subprocess.run, each, env=os.environ, stdout=subprocess.DEVNULL, check=True) for each in commands]
    evaluation, whole, least = median_seconds(peer, *runs)
print(f"pyadjoint {evaluation:.2f} s; the run {whole:.1f} s, or {whole / evaluation:.1f} evaluations")
print(f"starting, making the readings and drawing one map take {least / evaluation:.1f} of them")
