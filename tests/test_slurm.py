"""The batch script, and its life under a real Slurm, which .ci/slurm provides."""

import os
import shlex
import sys
import time

import decay
import pandas as pd
import pytest
from aquifers import as_options, job_in
from support import launch, parinv, summary

from parinv.errors import InputError
from parinv.job.execute import Request
from parinv.job.slurm import batch_script

# Never a site's own Slurm: these tests would spend somebody's allocation.
real_slurm = pytest.mark.skipif(
    not os.environ.get("PARINV_TEST_SLURM"), reason="no test Slurm; run .ci/slurm ./run pytest as root"
)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def log_of(out):
    return "".join(path.read_text() for path in out.glob("slurm-*.log"))


def queue():
    return launch("squeue", "--noheader", "--format=%T %r").stdout


def test_the_script_asks_for_the_jobs_resources_and_keeps_text_as_text(tmp_path):
    folder = tmp_path / "it's $(touch spoiled) 5%"
    folder.mkdir()
    resources = 'resources={ ranks = 8, nodes = 2, wall_time = "1-02:00:00", partition = "big" }'
    script, _ = batch_script(Request("invert", job_in(folder, decay.JOB), folder / "out", [resources]))
    for directive in ("--ntasks=8", "--nodes=2", "--time=26:00:00", "--signal=USR1@300", "--partition=big"):
        assert f"#SBATCH {directive}\n" in script
    (tmp_path / "script").write_text("srun() { printf '%q ' \"$@\"; }\n" + script.replace("\ncd ", "\n: "))
    words = shlex.split(launch("bash", "script", cwd=tmp_path).stdout)
    assert words[-6:] == [str(folder / "job.toml"), "--out", str(folder / "out"), "--resume", "--set", resources]
    assert not (tmp_path / "spoiled").exists()
    with pytest.raises(InputError, match=r"resources\.partition"):
        batch_script(Request("invert", folder / "job.toml", settings=['resources.partition="a\\nrm x"']))


def test_a_task_of_an_array_requeues_itself_alone(tmp_path):
    script, _ = batch_script(Request("sweep", job_in(tmp_path, decay.JOB + "[sweep]\nseeds = 2"), tmp_path), array=True)
    (tmp_path / "summary.json").write_text('{"stopped_by": "SIGUSR1"}')
    slurm = 'srun() { return 3; }; scontrol() { echo "$@"; }; SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=2'
    assert launch("bash", "-c", f"{slurm}\n{script}").stdout == "requeue 7_2\n"


@real_slurm
def test_a_job_that_is_warned_saves_requeues_itself_and_finishes(tmp_path):
    out, options = tmp_path / "my out 5%", as_options("resources.ranks=2", "scenarios=20000")
    done = parinv("submit", job_in(tmp_path, decay.JOB), "--out", out, *options)
    assert done.returncode == 0, done.stderr
    number = done.stdout.split()[3]
    until(lambda: "scan" in log_of(out))
    launch("scancel", "--signal=USR1", number)
    until(lambda: "stopped by SIGUSR1" in log_of(out))
    until(lambda: not queue())
    assert (summary(out)["status"], summary(out)["layout"]) == ("converged", "2×1"), log_of(out)
    assert log_of(out).count("setting up") == 2


@real_slurm
def test_a_sweep_as_an_array(tmp_path):
    job = job_in(tmp_path, decay.JOB + "[sweep]\nseeds = 2")
    assert parinv("submit", job, "--array", "--out", tmp_path / "out").returncode == 0
    until(lambda: not queue())
    assert pd.read_csv(tmp_path / "out" / "sweep.csv")["status"].tolist() == ["converged"] * 2, log_of(tmp_path / "out")


@real_slurm
def test_separate_worlds_of_one_are_refused(tmp_path):
    job = job_in(tmp_path, decay.JOB)
    done = launch("srun", "--mpi=none", "-n", 2, sys.executable, "-m", "parinv", "invert", job, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.count("an MPI world of its own") == 1
    assert not (tmp_path / "results").exists()
