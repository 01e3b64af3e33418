"""Whatever becomes of a run, what was in its folder before is whole."""

import errno
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import decay
import numpy as np
import pandas as pd
import pytest
from aquifers import job_in, run
from mpi4py import MPI
from storage.test_restarts import StopAfter
from support import ENVIRONMENT, parinv, summary

from parinv.base.atomic import replacing
from parinv.base.errors import InputError, ParinvError
from parinv.base.parallel import Layout
from parinv.base.progress import Progress
from parinv.job.execute import Request
from parinv.job.sweep import sweep
from parinv.report.files import mark, remove_report, write_marked
from parinv.storage import checksum, saving
from parinv.storage.results import Result
from parinv.storage.saving import store
from parinv.stored import Stored

JOB = "scan = 3\n" + decay.JOB


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name[0] != "."}


def damaged_copies(data, count, seed):
    """Cut short, or with one bit changed: as often in the first 600 bytes as in all the rest."""
    generator = np.random.default_rng(seed)
    for number in range(count):
        place = int(generator.integers(600 if number % 4 < 2 else len(data)))
        flipped = bytes([data[place] ^ 1 << int(generator.integers(8))])
        yield data[:place] if number % 2 else data[:place] + flipped + data[place + 1 :]


def stored(folder, command="invert", **files):
    result = Result({"status": "done"}, **files)
    store(result, command, {}, folder, Layout.serial(), folder / "job.toml")
    return result


@pytest.fixture
def finished(tmp_path):
    job_in(tmp_path, JOB)
    assert run("invert", tmp_path).exit_status == 0
    return contents(tmp_path / "out")


@pytest.mark.parametrize("option", ["resume", "overwrite"])
def test_a_run_stopped_at_once_leaves_a_finished_folder_as_it_was(tmp_path, finished, option):
    assert run("invert", tmp_path, "resources.wall_time=1e-6", **{option: True}).exit_status == 3
    assert contents(tmp_path / "out") == finished


def test_a_replacement_takes_the_place_of_a_result_only_when_it_is_finished(tmp_path, finished):
    out = tmp_path / "out"
    halfway = run("invert", tmp_path, "seed=2", overwrite=True, stop=StopAfter(7)).summary
    assert (halfway["status"], halfway["iterations"] > 0) == ("stopped", True)
    assert finished.items() < contents(out).items()
    with pytest.raises(InputError, match="at seed"):
        run("invert", tmp_path, "seed=3", resume=True)
    assert (
        run("invert", tmp_path, resume=True).summary["parameters"] == json.loads(finished["summary.json"])["parameters"]
    )
    assert run("invert", tmp_path, "seed=2", resume=True).exit_status == 0
    assert (contents(out).keys(), Stored(out).job["seed"]) == (finished.keys(), 2)
    assert run("invert", tmp_path, "seed=2", resume=True).exit_status == 0


def test_a_replacement_that_fails_leaves_the_folder_as_it_was(tmp_path, finished, monkeypatch):
    out = tmp_path / "out"
    with pytest.raises(ParinvError, match="no solution"):
        run("invert", tmp_path, 'model.rates.y="push - rate*sqrt(y - 5)"', overwrite=True)
    assert finished.items() <= contents(out).items()

    def full(path, contents):
        raise OSError(errno.ENOSPC, "")

    monkeypatch.setattr(saving, "write_contents", full)
    with pytest.raises(ParinvError, match="No space left"):
        run("invert", tmp_path, "seed=2", overwrite=True)
    assert finished.items() <= contents(out).items()
    assert not list(out.glob(".partial*"))


@pytest.mark.parametrize("killed", [False, True])
def test_an_unfinished_fit_is_not_replaced_by_less(tmp_path, killed):
    job_in(tmp_path, JOB)
    run("invert", tmp_path, stop=StopAfter(7))
    for name in ("result.h5", "summary.json") if killed else ():
        (tmp_path / "out" / name).unlink()
    before = contents(tmp_path / "out")
    run("invert", tmp_path, resume=True, stop=StopAfter(0))
    run("invert", tmp_path, "seed=2", overwrite=True, stop=StopAfter(2))
    assert before.items() < contents(tmp_path / "out").items()


def test_a_sweep_that_is_stopped_before_any_case_keeps_its_table(tmp_path):
    job = job_in(tmp_path, JOB + "[sweep]\nseeds = 1")

    def status(*settings):
        return sweep(Request("sweep", job, tmp_path / "out", settings), MPI.COMM_SELF, Progress(False))

    assert status() == 0
    before = contents(tmp_path / "out")
    assert status("scenarios=60", "resources.wall_time=1e-6") == 3
    assert contents(tmp_path / "out") == before


def test_edited_files_are_neither_replaced_nor_removed(tmp_path):
    tables = {"inputs": pd.DataFrame({"u": [1.5]})}
    stored(tmp_path, tables=tables, texts={"corrected.toml": 'file = "inputs.csv"', "fitted.dyr": "1", "stale.txt": ""})
    for name in ("corrected.toml", "inputs.csv", "fitted.dyr", "summary.json"):
        (tmp_path / name).write_text(f"my {name}")
    for _ in range(2):
        result = stored(tmp_path, tables=tables, texts={"corrected.toml": 'file = "inputs.csv"'})
        assert "corrected.toml is yours or has been edited, and is left alone: this run's is corrected-2.toml." in (
            result.findings
        )
        found = contents(tmp_path)
        assert json.loads(found.pop("summary.json")) == Stored(tmp_path).summary
        del found["result.h5"]
        assert found == {
            "corrected.toml": b"my corrected.toml",
            "inputs.csv": b"my inputs.csv",
            "fitted.dyr": b"my fitted.dyr",
            "summary-2.json": b"my summary.json",
            "corrected-2.toml": b'file = "inputs-2.csv"',
            "inputs-2.csv": b"u\n1.5\n",
        }


def test_an_edited_report_is_kept(tmp_path):
    page = mark("report").encode()
    assert write_marked(tmp_path, "report.html", page + b"1") == write_marked(tmp_path, "report.html", page + b"2")
    (tmp_path / "report.html").write_bytes(page + b"my remark")
    assert write_marked(tmp_path, "report.html", page).name == "report-2.html"
    remove_report(tmp_path)
    assert contents(tmp_path) == {"report.html": page + b"my remark"}


def test_every_damaged_checkpoint_gets_the_one_message(tmp_path, finished):
    whole, path = finished["checkpoint.h5"], tmp_path / "out" / "checkpoint.h5"
    blanked = bytes(checksum.BLOCK) + whole[checksum.BLOCK :]
    for data in [*damaged_copies(whole, 400, seed=0), b"", whole + b"\0", blanked, whole[checksum.BLOCK :]]:
        path.write_bytes(data)
        with pytest.raises(InputError, match=r"checkpoint\.h5: this checkpoint is damaged"):
            run("invert", tmp_path, resume=True)
        assert contents(tmp_path / "out") == finished | {"checkpoint.h5": data}
    assert run("invert", tmp_path, overwrite=True).exit_status == 0


def test_two_ranks_also_leave_a_result_whole_and_refuse_damage_once(tmp_path, finished):
    command = "invert", "job.toml", "--out", "out", "--resume"
    late = parinv(*command, "--set", "resources.wall_time=1e-6", "--out-of-time", 75, ranks=2, cwd=tmp_path)
    assert (late.returncode, contents(tmp_path / "out")) == (75, finished)
    (tmp_path / "out/checkpoint.h5").write_bytes(finished["checkpoint.h5"][:-1])
    refused = parinv(*command, ranks=2, cwd=tmp_path)
    assert (refused.returncode, refused.stderr.count("this checkpoint is damaged")) == (2, 1)


def test_writers_at_once_have_their_own_temporary_files_and_only_an_abandoned_one_is_removed(tmp_path):
    path, abandoned = tmp_path / "sweep.csv", tmp_path / ".partial-0123-sweep.csv"
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    with replacing(path) as first:
        first.write_text("first")
        with replacing(path) as second:
            second.write_text("second")
        assert path.read_text() == "second"
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("sweep.csv", "first")]


def test_dates_come_back_as_dates(tmp_path):
    dates = pd.Series(pd.to_datetime(["2024-03-10 01:30:00.25", None, "2024-03-10 03:30"], format="ISO8601"))
    zoned = {"zone": dates.dt.tz_localize("America/New_York"), "offset": dates.dt.tz_localize("+05:30")}
    table = pd.DataFrame({"time": dates, **zoned, "name": ["a", "", "é"], "head": [1.0, np.nan, 2.0]})
    stored(tmp_path, tables={"heads": table}, arrays={"times": dates.to_numpy()})
    pd.testing.assert_frame_equal(Stored(tmp_path).table("heads"), table)
    np.testing.assert_array_equal(Stored(tmp_path)["times"], dates.to_numpy())


# Root may write anywhere, so once all is imported the child becomes another user.
AS_ANOTHER_USER = """
import os, sys
from parinv import cli
from parinv.job import equations, execute, failure, fingerprint, slurm, sweep
cli.app(["check", "--help"], standalone_mode=False)
fingerprint.code_digest()
for folder in (".", "out"):
    os.chmod(folder, 0o555)
os.chmod("out/.parinv.lock", 0o666)
if os.geteuid() == 0:
    os.seteuid(65534)
for command in sys.argv[1:]:
    sys.argv[1:] = command.split()
    try:
        cli.main()
    except SystemExit as end:
        print(end.code)
os.seteuid(os.getuid())
"""


def test_a_read_only_folder_gets_a_message():
    commands = ["invert job.toml", "invert job.toml --out out --resume", "sweep job.toml", "submit job.toml"]
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders admit no other user
        job_in(folder := Path(name), JOB + "[sweep]\nseeds = 1")
        run("invert", folder)
        before = summary(folder / "out")
        command = [sys.executable, "-c", AS_ANOTHER_USER, *commands]
        done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=200)
        assert done.stdout.split()[-len(commands) :] == ["2"] * len(commands), done.stderr
        assert done.stderr.count("results cannot be written there: Permission denied\n") == len(commands)
        assert (done.stderr.count("\n"), summary(folder / "out")) == (len(commands), before)


def test_a_report_on_a_read_only_file_system_gets_a_message(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "")

    for method in ("write_bytes", "unlink"):
        monkeypatch.setattr(Path, method, refuse)
    with pytest.raises(ParinvError, match=r"report\.html: it could not be written.*Read-only file system"):
        write_marked(tmp_path, "report.html", b"")
