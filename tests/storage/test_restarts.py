"""Stops, kills and --resume."""

import resource
import signal
import subprocess
import sys
import time
from itertools import count

import decay
import pytest
from aquifers import TWIN, as_options, job_in, run
from support import ENVIRONMENT, parinv, summary

from parinv.base.errors import InputError, ParinvError
from parinv.base.stopping import Stop
from parinv.report.page import write_report
from parinv.stored import Stored


class StopAfter(Stop):
    """Asks to stop at a given chance to do so."""

    def __init__(self, chances):
        super().__init__()
        self.chances = count(chances, -1)

    def requested(self):
        return "a test" * (next(self.chances) <= 0)


def started(folder, *settings, ranks=1):
    """A fit in a child process, which has just made its third iteration."""
    command = ["parinv", "invert", folder / "job.toml", "--out", folder / "out", *as_options(*settings)]
    launcher = ["mpiexec", "-n", str(ranks)] * (ranks > 1)
    child = subprocess.Popen(
        [*launcher, sys.executable, "-m", *command, "--groups", "1"], env=ENVIRONMENT, stdout=subprocess.PIPE, text=True
    )
    next(line for line in child.stdout if "iteration 3" in line or "scan" in line)
    return child


@pytest.mark.parametrize(("text", "settings"), [(None, TWIN), (decay.JOB, ())], ids=["field", "equations"])
def test_a_run_stopped_in_any_phase_reaches_the_same_answer(tmp_path, text, settings):
    if text:
        job_in(tmp_path, text)
    unbroken = run("invert", tmp_path, *settings, out="unbroken").summary
    for stops in range(40):
        result = run("invert", tmp_path, *settings, resume=True, stop=StopAfter(4 * stops))
        if result.exit_status == 0:
            break
        assert (result.exit_status, summary(tmp_path / "out")["status"]) == (3, "stopped")
    assert stops >= 3
    assert result.summary["status"] == "converged"
    assert result.summary["initial_objective"] == pytest.approx(unbroken["initial_objective"], rel=1e-12)
    assert result.summary["objective"] == pytest.approx(unbroken["objective"], abs=1e-5)
    assert result.summary["parameters"] == pytest.approx(unbroken["parameters"], rel=1e-3)
    assert result.summary.get("rmse") == pytest.approx(unbroken.get("rmse"), abs=0.01)


def test_a_signalled_run_on_a_divided_mesh_resumes_on_one_rank(tmp_path):
    settings = (*TWIN, "model.mesh.cells=[12,12]", "scenarios=64", "observations.sensors=60")
    unbroken = run("invert", tmp_path, *settings, out="unbroken").summary
    child = started(tmp_path, *settings, ranks=2)
    child.send_signal(signal.SIGUSR1)
    child.communicate(timeout=60)
    stopped = summary(tmp_path / "out")
    assert (child.returncode, stopped["status"]) == (3, "stopped")
    result = run("invert", tmp_path, *settings, resume=True)
    objectives = Stored(tmp_path / "out")["history/objective"]
    assert objectives[3] < objectives[0]
    assert (objectives[1:] <= objectives[:-1] + 1e-9).all()
    assert result.summary["objective"] == pytest.approx(unbroken["objective"], abs=1e-5)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_signals(tmp_path, number):
    job_in(tmp_path, decay.JOB)
    child = started(tmp_path, "scenarios=2000")
    child.send_signal(number)
    child.communicate(timeout=60)
    assert child.returncode == (-number if number == signal.SIGKILL else 3)
    assert run("invert", tmp_path, "scenarios=2000", resume=True).summary["status"] == "converged"


def test_the_wall_time_limit_stops_a_run(tmp_path):
    done = parinv("invert", job_in(tmp_path, decay.JOB), "--out", tmp_path / "out", "--set", "resources.wall_time=0.01")
    assert (done.returncode, summary(tmp_path / "out")["stopped_by"]) == (3, "the wall-time limit")
    assert (tmp_path / "out" / "checkpoint.h5").exists()


def test_a_changed_job_or_file_is_refused(tmp_path):
    (tmp_path / "wells.csv").write_text("x,y,head\n0.5,0.5,0.6\n0.2,0.7,0.7\n")
    wells = "observations.file=wells.csv"
    assert run("invert", tmp_path, wells, "optimiser.max_iterations=1").summary["status"] == "iteration limit"
    with pytest.raises(InputError, match=r"changed since this was written, at forcing\.std"):
        run("invert", tmp_path, wells, "forcing.std=0.5", resume=True)
    assert run("invert", tmp_path, wells, resume=True).summary["status"] == "converged"
    (tmp_path / "wells.csv").write_text("x,y,head\n0.5,0.5,0.6\n0.2,0.7,0.8\n")
    with pytest.raises(InputError, match=r"at observations\.file"):
        run("invert", tmp_path, wells, resume=True)


def test_signals_while_a_finished_run_exits_leave_its_status(tmp_path):
    command = [sys.executable, "-m", "parinv", "check", job_in(tmp_path, decay.JOB), "--out", tmp_path / "out"]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as child:
        next(line for line in child.stdout if line.startswith("The results are in"))
        while child.poll() is None:
            child.send_signal(signal.SIGUSR1)
            time.sleep(0.001)
    assert child.returncode == 0


def test_a_file_added_during_a_stop_is_spared(tmp_path):
    run("invert", tmp_path, *TWIN, stop=StopAfter(3))
    (tmp_path / "out" / "predictions.csv").write_text("mine")
    run("invert", tmp_path, *TWIN, resume=True)
    assert (tmp_path / "out" / "predictions.csv").read_text() == "mine"
    assert (tmp_path / "out" / "predictions-2.csv").exists()


def test_a_run_leaves_nothing_of_the_result_that_it_replaced(tmp_path):
    out, data = tmp_path / "out", "observations.file=out/observations.csv"
    run("simulate", tmp_path, *TWIN)
    run("invert", tmp_path, data, "optimiser.max_iterations=1", overwrite=True)
    write_report(out)
    (out / "figures" / "for-the-paper.png").write_bytes((out / "figures" / "field.png").read_bytes())
    run("check", tmp_path, *TWIN, overwrite=True)
    left = {path.name for path in out.rglob("*") if path.suffix in (".csv", ".html", ".png")}
    assert left == {"observations.csv", "predictions.csv", "guesses.csv", "budget.csv", "for-the-paper.png"}


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path):
    run("invert", tmp_path, *TWIN, stop=StopAfter(3))
    before = (tmp_path / "out" / "checkpoint.h5").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(ParinvError, match=r"checkpoint\.h5: it could not be written"):
            run("invert", tmp_path, *TWIN, resume=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "out" / "checkpoint.h5").read_bytes() == before
    assert run("invert", tmp_path, *TWIN, resume=True).exit_status == 0
