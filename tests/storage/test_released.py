"""What an earlier release stored still opens, reports and resumes."""

import shutil

import decay
import h5py
import pandas as pd
import pytest
from aquifers import TWIN, job_in, run
from mpi4py import MPI
from storage.test_nothing_lost import contents, damaged_copies
from storage.test_restarts import StopAfter
from support import ROOT, parinv, summary

from parinv.base.errors import InputError
from parinv.base.progress import Progress
from parinv.inference.run import Run
from parinv.job import fingerprint
from parinv.job.execute import Request
from parinv.job.sweep import sweep
from parinv.report.page import write_report
from parinv.stored import Stored

KINDS = ["darcy", "equations", "grid", "correction"]


def released(name, tmp_path):
    return shutil.copytree(ROOT / "tests/released" / name, tmp_path / name)


@pytest.fixture
def moved_starts(monkeypatch):
    """For each fit, whether it began elsewhere than at its own start."""
    moved, start_of = [], Run.start_of

    def watched(run, value, variables, naming=None):
        start = start_of(run, value, variables, naming)
        moved.append(bool((start != variables.start).any()))
        return start

    monkeypatch.setattr(Run, "start_of", watched)
    return moved


@pytest.mark.parametrize("kind", KINDS)
def test_a_released_fit_opens_reports_and_resumes_to_todays_answer(tmp_path, moved_starts, kind):
    folder = released(kind, tmp_path)
    out, before = folder / "out", contents(folder / "out")
    assert Stored(out).summary == summary(out)
    assert "The run was stopped by SIGUSR1" in write_report(out).read_text()
    run("invert", folder, resume=True, stop=StopAfter(0))
    assert before.items() < contents(out).items()

    resumed = run("invert", folder, resume=True).summary
    assert any(moved_starts)
    fresh = run("invert", folder, out="fresh").summary
    assert resumed["status"] == "converged"
    assert resumed["objective"] == pytest.approx(fresh["objective"], rel=1e-5, abs=1e-7)
    for name, value in fresh["parameters"].items():  # a guess of which the data say little is as loose as its error
        loose = 0.01 * fresh["standard_errors"][name] if kind == "grid" and "." in name else 0.0
        assert resumed["parameters"][name] == pytest.approx(value, rel=1e-3, abs=loose), name
    assert contents(out).keys() == contents(folder / "fresh").keys()


def test_a_released_run_that_was_killed_resumes_from_its_checkpoint_alone(tmp_path, moved_starts):
    folder = released("equations", tmp_path)
    for name in contents(folder / "out").keys() - {"checkpoint.h5"}:
        (folder / "out" / name).unlink()
    assert run("invert", folder, resume=True).summary["parameters"]["rate"] == pytest.approx(1, abs=0.1)
    assert any(moved_starts)


def test_a_released_field_resumes_on_a_divided_mesh(tmp_path):
    folder = released("darcy", tmp_path)
    reached, alone = summary(folder / "out")["objective"], shutil.copytree(folder, tmp_path / "alone")
    done = parinv("invert", "job.toml", "--out", "out", "--resume", "--groups", 1, ranks=2, cwd=folder)
    assert done.returncode == 0, done.stderr
    started = summary(folder / "out")["initial_objective"]
    assert started == pytest.approx(run("invert", alone, resume=True).summary["initial_objective"], rel=1e-9)
    assert started == pytest.approx(reached, abs=0.05)


def test_what_the_user_has_changed_since_a_release_is_refused(tmp_path):
    folder = released("equations", tmp_path)
    with pytest.raises(InputError, match=r"written, at model\.scheme;"):
        run("invert", folder, "model.scheme=rk4", resume=True)
    job_in(folder, (folder / "job.toml").read_text().replace("scenarios = 50\n", ""))
    with (folder / "records.csv").open("a") as records:
        records.write("\n")
    with pytest.raises(InputError, match=r"written, at observations\.file, scenarios;"):
        run("invert", folder, resume=True)


def test_an_edit_in_a_released_folder_is_kept(tmp_path):
    folder = released("correction", tmp_path)
    (folder / "out/corrected.toml").write_text("mine")
    run("invert", folder, resume=True)
    assert (folder / "out/corrected.toml").read_text() == "mine"
    assert [path.name for path in (folder / "out").glob("*-2.*")] == ["corrected-2.toml"]


def test_damage_to_a_released_checkpoint_gets_a_message_or_the_right_answer(tmp_path):
    folder = released("darcy", tmp_path)
    path, right = folder / "out/checkpoint.h5", run("invert", folder, out="fresh").summary["objective"]
    whole = path.read_bytes()
    for data in damaged_copies(whole, 3, seed=0):
        path.write_bytes(data)
        try:
            assert run("invert", folder, resume=True).summary["objective"] == pytest.approx(right, abs=1e-4)
        except InputError as error:
            assert str(error).startswith(f"{path}: ")
    for value in (1e6, float("nan")):
        path.write_bytes(whole)
        with h5py.File(path, "r+") as file:
            file["divided/0/point"][3] = value
        assert run("invert", folder, resume=True).summary["objective"] == right


@pytest.mark.parametrize(("text", "settings"), [(None, TWIN), (decay.JOB, ())], ids=["field", "equations"])
def test_other_code_keeps_only_the_best_point_of_a_finished_fit(tmp_path, monkeypatch, moved_starts, text, settings):
    if text:
        job_in(tmp_path, text)
    first = run("invert", tmp_path, *settings).summary
    monkeypatch.setattr(fingerprint, "code_digest", lambda: "the next release")
    with pytest.raises(InputError, match="at seed;"):
        run("invert", tmp_path, *settings, "seed=2", resume=True)
    assert not any(moved_starts)
    second = run("invert", tmp_path, *settings, resume=True).summary
    assert any(moved_starts)
    assert second["iterations"] < first["iterations"]
    assert second["objective"] == pytest.approx(first["objective"], abs=1e-5)


def test_a_released_sweep_keeps_its_cases_and_fits_them_again_from_there(tmp_path, moved_starts):
    out = released("sweep", tmp_path) / "out"
    [old] = (out / "cases").iterdir()
    before = contents(old)
    assert "1 converged" in write_report(out).read_text()
    for _ in range(2):
        assert sweep(Request("sweep", out.parent / "job.toml", out), MPI.COMM_SELF, Progress(False)) == 0
        [case] = pd.read_csv(out / "sweep.csv").itertuples()
        assert out / case.earlier_folder == old != out / case.folder
    assert any(moved_starts)
    assert contents(old) == before
