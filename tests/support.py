"""What many tests need: child processes under mpiexec, public data, and Taylor tests."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}


def shared(relative):
    """A file of the public data beside the checkout. The test skips where it is absent."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent")
    return path


def launch(*command, ranks=1, cwd=None, timeout=300):
    prefix = ["mpiexec", "-n", str(ranks)] if ranks > 1 else []
    return subprocess.run(
        [*prefix, *map(str, command)], cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True, timeout=timeout
    )


def python(script, *arguments, ranks=1):
    """Run a script whose first rank prints JSON as its last line, and return that."""
    done = launch(sys.executable, "-m", "mpi4py", script, *arguments, ranks=ranks)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def taylor_order(function, point, direction, step=1e-2):
    """The slope at which the first-order remainder of `function`, which returns (value, gradient), vanishes."""
    value, gradient = function(point)
    slope = np.vdot(gradient, direction)
    steps = step / 2.0 ** np.arange(4)
    remainders = [abs(function(point + h * direction)[0] - value - h * slope) for h in steps]
    return np.polyfit(np.log(steps), np.log(remainders), 1)[0]


def parinv(*arguments, ranks=1, cwd=None):
    return launch(sys.executable, "-m", "parinv", *arguments, ranks=ranks, cwd=cwd)


def summary(folder):
    return json.loads((Path(folder) / "summary.json").read_text())


def asked(summary, key="parameters"):
    """Without the statistics."""
    return {name: value for name, value in summary[key].items() if "." not in name}


def simulator(study):
    """That of a job's one term."""
    return study.formulation.simulators[0]


def data_of(study):
    """Given or made."""
    return study.formulation.data[0]


def comparison(study):
    return study.formulation.comparisons[0]
