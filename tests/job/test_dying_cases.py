"""Sweeps with a case that kills its process, as the kernel does when memory or processor time runs out."""

import signal
import sys

import decay
import pandas as pd
from aquifers import job_in
from mpi4py import MPI
from support import launch, summary

from parinv.base.progress import Progress
from parinv.job.cases import STARTS
from parinv.job.execute import Request
from parinv.job.plan import Plan
from parinv.job.sweep import sweep
from parinv.storage.folder import Folder

JOB = "scan = 0\n" + decay.JOB + "[sweep]\nseeds = 3"
SEED_2_KILLS = """
import os, signal
from parinv import cli
from parinv.job import execute
from parinv.inference import run

pause = run.Run.pause
run.Run.pause = lambda self: os.kill(os.getpid(), signal.SIGKILL) if self.seed == 2 else pause(self)
execute.report_of = lambda out: out
cli.main()
"""


def cases_of(request):
    plan = Plan(request)
    return plan.checked(plan.numbers, request)


def statuses(out):
    return pd.read_csv(out / "sweep.csv")["status"].tolist()


def test_a_case_that_dies_is_recorded_and_the_rest_run_before_it_is_tried_again(tmp_path):
    job, out = job_in(tmp_path, JOB), tmp_path / "out"
    first, second = (launch(sys.executable, "-c", SEED_2_KILLS, "sweep", job, "--out", out) for _ in range(2))
    assert (first.returncode, second.returncode) == (-signal.SIGKILL, -signal.SIGKILL)
    assert statuses(out) == ["converged", "failed", "converged"]
    assert "Case 2 failed: its process was killed" in second.stdout
    assert sweep(Request("sweep", job, out), MPI.COMM_SELF, Progress(False)) == 0
    assert statuses(out) == ["converged"] * 3


def test_cases_that_died_together_twice_run_one_at_a_time(tmp_path):
    job, out = job_in(tmp_path, JOB), tmp_path / "out"
    for case, deaths in zip(cases_of(Request("sweep", job, out)), (2, 3, 2), strict=True):
        case.folder.mkdir(parents=True)
        (case.folder / STARTS).write_text("\n" * deaths)
    assert launch(sys.executable, "-c", SEED_2_KILLS, "sweep", job, "--out", out, ranks=2).returncode
    assert statuses(out) == ["converged", "failed", "converged"]


def test_a_case_that_is_running_elsewhere_is_not_taken_for_dead(tmp_path):
    request = Request("sweep", job_in(tmp_path, JOB), tmp_path / "out", ["sweep.seeds=1"])
    [case] = cases_of(request)
    with Folder(case.folder):
        (case.folder / STARTS).write_text("\n")
        assert sweep(request, MPI.COMM_SELF, Progress(False)) == 3
    assert (statuses(request.out), case.open_starts) == (["missing"], 1)
    assert "Running elsewhere, or killed: case 1." in summary(request.out)["findings"]
