"""What a sweep's bookkeeping touches. The fits are left out."""

import hashlib
import json
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from mpi4py import MPI

from parinv import cli
from parinv.base.errors import InputError
from parinv.base.progress import Progress
from parinv.job import execute, plan, teams
from parinv.job.cases import Case
from parinv.job.claims import turns
from parinv.job.execute import Request
from parinv.job.slurm import batch_of
from parinv.job.sweep import close_sweep, sweep, sweep_bundle, sweep_case
from parinv.report import page
from parinv.report.sweep import figures
from parinv.storage import fingerprint
from parinv.stored import ROSTER, Stored

ALONE = MPI.COMM_SELF, Progress(False)
JOB = """
model = { kind = "equations", dt = 1, rates.y = "rate", initial.y = 1.0 }
parameters.rate.start = 1
observations.noise = 0.01
sweep = { seeds = 4, product.observations.file = ["a.dat", "b.dat", "c.dat"] }
"""


@pytest.fixture
def asked(tmp_path, monkeypatch):
    def fit(request, *_, **__):
        _, job = request.loaded
        assert job.sweep is None
        (request.out / "summary.json").write_text(json.dumps({"status": "converged", "objective": job.seed}))

    monkeypatch.setattr(teams, "execute", fit)
    monkeypatch.setattr(teams, "collect_garbage", lambda _: None)
    monkeypatch.setattr(execute, "report_of", lambda out: out)
    (tmp_path / "job.toml").write_text(JOB)
    for name in "abc":
        (tmp_path / f"{name}.dat").write_text(name)
    return Request("sweep", tmp_path / "job.toml", tmp_path / "out")


def calls(monkeypatch, owner, name, key):
    counts, function = Counter(), getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: counts.update([key(*given)]) or function(*given))
    return counts


def table(request):
    return pd.read_csv(request.out / "sweep.csv")


def test_each_case_is_checked_once_and_each_file_hashed_once(asked, monkeypatch):
    fingerprint.code_digest()
    hashed = calls(monkeypatch, hashlib, "file_digest", lambda file, _: Path(file.name).name)
    checked = calls(monkeypatch, plan, "fingerprint", lambda job, _: (job.observations.file, job.seed))
    assert sweep(asked, *ALONE) == 0
    assert ([hashed[f"{name}.dat"] for name in "abc"], list(checked.values())) == ([1] * 3, [1] * 12)
    assert table(asked)["objective"].tolist() == table(asked)["seed"].tolist() == [1, 2, 3, 4] * 3


def test_a_bundle_touches_only_its_own_cases_and_a_report_gathers_midway(asked, monkeypatch):
    asked.out.mkdir()
    batch_of(asked, array=True).roster.write()
    monkeypatch.setattr(fingerprint, "_CHECKSUMS", {})
    hashed = calls(monkeypatch, hashlib, "file_digest", lambda file, _: Path(file.name).name)
    read = calls(monkeypatch, Case, "outcome", lambda case: case.number)
    assert sweep_bundle(asked, *ALONE, "3/5") == 0
    assert (hashed, set(read)) == ({"b.dat": 1}, {5, 6, 7})
    assert {path.name for path in asked.out.iterdir()} == {ROSTER, "cases"}

    monkeypatch.setattr(page, "pictures", lambda _: [])
    monkeypatch.setattr(page, "_MOST_ROWS", 4)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    cli.report(asked.out)
    assert table(asked)["status"].tolist() == ["missing"] * 4 + ["converged"] * 3 + ["missing"] * 5
    html = (asked.out / "report.html").read_text()
    assert ("These are 4 of 12" in html, html.count("<td>converged")) == (True, 3)

    assert [sweep_bundle(asked, *ALONE, f"{number}/5") for number in (5, 1, 2, 4)] == [0] * 4
    assert close_sweep(asked, *ALONE) == 0
    assert not (asked.out / ROSTER).exists()


def test_tasks_need_no_submit_and_notice_data_that_changed_before_any_table(asked):
    assert sweep_bundle(asked, *ALONE, "1/3") == 0
    before = {f"cases/{path.name}" for path in (asked.out / "cases").iterdir()}
    (asked.job_file.parent / "a.dat").write_text("other")
    assert sweep_case(asked, *ALONE, 2) == 0
    assert table(asked)["status"][:4].tolist() == ["missing", "converged", "missing", "missing"]
    assert set(table(asked)["earlier_folder"].dropna()) == before


@pytest.mark.parametrize("bundle", ["0/3", "4/3", "2", "1/x"])
def test_a_bundle_that_there_is_not_is_refused(asked, bundle):
    with pytest.raises(InputError, match="K/N"):
        sweep_bundle(asked, *ALONE, bundle)


def test_many_teams_take_each_turn_once_with_few_looks(tmp_path, monkeypatch):
    looks = calls(monkeypatch, Path, "exists", lambda _: "all")
    queues, taken = [turns(500, team, 100, tmp_path) for team in range(100)], []
    for _ in range(6):
        taken += [next(queue, None) for queue in queues]
    assert taken == [*range(500), *[None] * 100]
    assert looks["all"] < 15 * 500


def test_a_figure_of_many_cases_has_few_ticks_and_keys(asked, monkeypatch):
    sweep(asked, *ALONE)
    stored = Stored(asked.out)
    many = pd.DataFrame({"a": range(10_000), "b": [2 ** (n % 200 / 10) for n in range(10_000)], "objective": 1.0})
    stored.summary["settings"], stored.table = ["a", "b"], lambda _: many
    [(_, figure)] = figures(stored)
    assert len(figure.axes[0].get_xticks()) < 20
    assert (len(figure.legends[0].texts), len(figure.axes[0].collections)) == (10, 2)
