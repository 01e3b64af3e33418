"""Exit statuses, messages, the output folder, and failures under mpiexec."""

import sys

import pytest
from aquifers import TWIN, as_options, job_in, run
from support import launch, parinv, summary

from parinv.base.atomic import replacing
from parinv.base.errors import InputError, ParinvError
from parinv.storage.folder import Folder, default_folder

SET_TWIN = as_options(*TWIN)


def test_help_and_validation_do_not_import_firedrake(tmp_path):
    for arguments in (["--help"], ["check", job_in(tmp_path), "--set", "unknown=1"]):
        done = launch(sys.executable, "-X", "importtime", "-m", "parinv", *arguments)
        assert "typer" in done.stderr
        assert "firedrake" not in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--groups", 3], "cannot form that many groups"), (["--groups", 1, "--set", "model.head.top=log(x)"], "finite")],
)
def test_bad_input_gets_one_message_and_status_2(tmp_path, options, message):
    done = parinv("invert", job_in(tmp_path), *SET_TWIN, *options, ranks=2, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.count("parinv:") == done.stderr.count(message) == 1
    assert "Traceback" not in done.stderr


def test_an_unconverged_fit_is_saved_with_status_3(tmp_path):
    (tmp_path / "results" / "job").mkdir(parents=True)
    done = parinv("invert", job_in(tmp_path), *SET_TWIN, "--set", "optimiser.max_iterations=2", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (3, "")
    assert "\x1b" not in done.stdout
    found = summary(tmp_path / "results" / "job-2")
    assert (found["status"], found["iterations"]) == ("iteration limit", 2)


def test_a_failure_on_one_rank_ends_the_job():
    script = """
from mpi4py import MPI
from parinv.job.failure import guarded
world = MPI.COMM_WORLD
raise SystemExit(guarded(lambda: world.allreduce(1 // (world.rank - 1)), world))
"""
    done = launch(sys.executable, "-c", script, ranks=3, timeout=60)
    assert done.returncode == 1
    assert done.stderr.count("ZeroDivisionError") == 1


def test_nothing_is_replaced_unasked(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "observations.csv").write_text("mine")
    run("simulate", tmp_path, *TWIN)
    assert (tmp_path / "out" / "observations.csv").read_text() == "mine"
    assert (tmp_path / "out" / "observations-2.csv").exists()
    with pytest.raises(InputError, match="holds earlier results"):
        run("simulate", tmp_path, *TWIN)


def test_a_job_does_not_reuse_the_default_folder_of_its_namesake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jobs = [tmp_path / name for name in ("a/job.toml", "b/job.toml", "job-3.toml")]
    for job in jobs:
        with Folder(default_folder(job, "invert", reuse=True), job) as folder:
            (folder.path / "checkpoint.h5").touch()
    assert [default_folder(job, "invert", reuse=True).name for job in jobs] == ["job", "job-2", "job-3"]
    assert default_folder(jobs[0], "invert", reuse=False).name == "job-4"


def test_two_runs_cannot_share_a_folder(tmp_path):
    with Folder(tmp_path / "out"), pytest.raises(InputError, match="another run"):
        run("simulate", tmp_path, *TWIN)
    assert run("simulate", tmp_path, *TWIN).exit_status == 0


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "result"
    path.write_text("whole")
    with pytest.raises(ParinvError, match="No space left"), replacing(path) as temporary:
        temporary.write_text("hal")
        raise OSError(28, "")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("result", "whole")]
