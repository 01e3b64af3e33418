"""The batch script, and its life under a real Slurm, which .ci/slurm provides."""

import os
import shlex
import sys
import time

import decay
import pandas as pd
import pytest
from aquifers import as_options, job_in
from support import ROOT, launch, parinv, summary

from parinv.base.errors import InputError
from parinv.job.execute import Request
from parinv.job.slurm import batch_of
from parinv.job.sweep import UNTRIED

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
    script = batch_of(Request("invert", job_in(folder, decay.JOB), folder / "out", [resources])).script
    for directive in ("--ntasks=8", "--nodes=2", "--time=26:00:00", "--signal=USR1@300", "--partition=big"):
        assert f"#SBATCH {directive}\n" in script
    (tmp_path / "script").write_text("srun() { printf '%q ' \"$@\"; }\n" + script.replace("\ncd ", "\n: "))
    words = shlex.split(launch("bash", "script", cwd=tmp_path).stdout)
    assert words[-8:-5] == [str(folder / "job.toml"), "--out", str(folder / "out")]
    assert words[-3:] == ["--resume", "--set", resources]
    assert not (tmp_path / "spoiled").exists()
    with pytest.raises(InputError, match=r"resources\.partition"):
        batch_of(Request("invert", folder / "job.toml", settings=['resources.partition="a\\nrm x"']))


def as_task(script, task, tasks, srun, restarts=0):
    slurm = f'srun() {{ {srun}; }}; scontrol() {{ echo "$@"; }}; SLURM_RESTART_COUNT={restarts} SLURM_JOB_ID=7'
    array = f"SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID={task} SLURM_ARRAY_TASK_COUNT={tasks}"
    return launch("bash", "-c", f"{slurm} {array}\n{script}")


@pytest.mark.parametrize(
    ("status", "restarts", "said"),
    [(75, 0, "requeue 7_2\n"), (75, 10, "--gather\n"), (3, 0, "--gather\n")],
    ids=["late", "last", "unfit"],
)
def test_a_task_of_an_array_requeues_itself_alone_and_the_last_to_end_gathers(tmp_path, status, restarts, said):
    script = batch_of(Request("sweep", job_in(tmp_path, decay.JOB + "[sweep]\nseeds = 2"), tmp_path), array=True).script
    (tmp_path / "summary.json").write_text('{"stopped_by": "SIGUSR1"}' if status == 3 else '{"stopped_by": ""}')
    srun = 'printf "%s\\n" "$@" | grep -e --gather; return '
    assert as_task(script, 1, 2, srun + "137").stdout == ""
    done = as_task(script, 2, 2, srun + str(status), restarts)
    assert (done.stdout, done.returncode) == (said, 3)


def test_an_array_is_cut_into_bundles_and_one_that_a_death_cut_short_starts_again(tmp_path):
    job = job_in(tmp_path, decay.JOB + "[sweep]\nseeds = 7\n[resources]\narray_tasks = 3")
    script = batch_of(Request("sweep", job, tmp_path), array=True).script
    assert "#SBATCH --array=1-3\n" in script
    dies_once = f'echo "${{@: -1}}"; [ -n "$died" ] || {{ died=1; touch "$out/{UNTRIED}2"; return 1; }}'
    done = as_task(script, 2, 3, dies_once)
    assert (done.stdout, done.returncode) == ("2/3\n2/3\n", 0)


def test_submit_passes_on_nothing_of_the_allocation_that_it_runs_in(tmp_path):
    (tmp_path / "sbatch").write_text("#!/bin/sh\nenv | grep -E '^(SLURM|PMI|SBATCH)' | sort\n")
    (tmp_path / "sbatch").chmod(0o755)
    step = ["SLURM_JOB_ID=7", "SLURM_MEM_PER_NODE=500", "SLURM_STEP_NUM_TASKS=4", "SLURM_PROCID=0", "PMIX_RANK=0"]
    site = ["SBATCH_ACCOUNT=ours", f"SLURM_CONF={tmp_path}/slurm.conf"]
    command = sys.executable, "-m", "parinv", "submit", job_in(tmp_path, decay.JOB)
    done = launch("env", f"PATH={tmp_path}:{os.environ['PATH']}", *step, *site, *command, cwd=tmp_path)
    assert (done.stdout.splitlines()[:-1], done.stderr) == (site, "")


@real_slurm
@pytest.mark.parametrize("plugin", ["none", "pmix"])
def test_submit_prints_once_in_any_step_and_again_in_the_same(tmp_path, plugin):
    command = shlex.join([sys.executable, "-m", "parinv", "submit", str(job_in(tmp_path, decay.JOB)), "--print"])
    done = launch("srun", f"--mpi={plugin}", "-n", 2, "bash", "-c", f"{command} && {command}", cwd=tmp_path)
    assert (done.returncode, done.stdout.count("#!/bin/bash")) == (0, 2), done.stderr


@real_slurm
def test_a_job_submitted_from_an_allocation_with_other_memory_runs(tmp_path):
    job, out = job_in(tmp_path, decay.JOB), tmp_path / "out"
    options = as_options("resources.ranks=2", 'resources.memory_per_rank="1000M"')
    done = launch("srun", "--mem=1000", sys.executable, "-m", "parinv", "submit", job, "--out", out, *options)
    assert done.returncode == 0, done.stderr
    until(lambda: not queue())
    assert summary(out)["layout"] == "2×1", log_of(out)


@real_slurm
def test_the_scaling_script_refuses_separate_worlds(tmp_path):
    options = "--wait", "--ntasks=2", f"--chdir={ROOT}", f"--output={tmp_path}/slurm-1.log"
    assert launch("sbatch", *options, ROOT / "jobs/scaling.sbatch", "--mpi=none").returncode == 2
    assert log_of(tmp_path).count("an MPI world of its own") == 1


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
    job = job_in(tmp_path, decay.JOB + "[sweep]\nseeds = 3\n[resources]\narray_tasks = 2")
    assert parinv("submit", job, "--array", "--out", tmp_path / "out").returncode == 0
    until(lambda: not queue())
    assert pd.read_csv(tmp_path / "out" / "sweep.csv")["status"].tolist() == ["converged"] * 3, log_of(tmp_path / "out")
    assert (tmp_path / "out" / "report.html").exists()


@real_slurm
def test_separate_worlds_of_one_are_refused(tmp_path):
    job = job_in(tmp_path, decay.JOB)
    done = launch("srun", "--mpi=none", "-n", 2, sys.executable, "-m", "parinv", "invert", job, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.count("an MPI world of its own") == 1
    assert not (tmp_path / "results").exists()
