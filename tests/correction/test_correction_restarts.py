"""Corrections that are stopped, resumed and repeated."""

import numpy as np
import pandas as pd
import pytest
from aquifers import run
from correction.test_corrections import DUFFING, duffing_table, write_job
from storage.test_restarts import StopAfter
from support import ROOT

from parinv.correction import fitting
from parinv.job.execute import study_of
from parinv.report.page import write_report

NETWORK = ["correction.units=2", "correction.starts=2"]


def stopped_again_and_again(folder, settings, chances):
    """The results of the runs that were stopped, that of the last, and that of an unbroken one."""
    write_job(folder, DUFFING, duffing_table(duration=3)[0])
    results = [run("invert", folder, *settings, stop=StopAfter(1))]
    while results[-1].summary["status"] == "stopped" and len(results) < 30:
        assert results[-1].exit_status == 3
        saved = pd.read_csv(folder / "out/states.csv")
        assert saved.v.to_numpy() == pytest.approx(results[-1].tables["states"].v.to_numpy())
        results.append(run("invert", folder, *settings, resume=True, stop=StopAfter(chances(len(results)))))
    assert len(results) > 2
    return results[:-1], results[-1], run("invert", folder, *settings, out="whole")


@pytest.mark.parametrize(("settings", "chances"), [(["correction.kind=linear"], 6), (NETWORK, 2)])
def test_a_stopped_run_saves_its_best_point_and_resumes_to_the_same_states(tmp_path, settings, chances):
    (first, *_, latest), last, whole = stopped_again_and_again(tmp_path, settings, lambda _: chances)
    assert first.summary["fit_rmse"] == first.summary["uncorrected_rmse"]
    assert latest.summary["fit_rmse"]["x"] < 0.2 * first.summary["fit_rmse"]["x"]
    assert last.tables["states"].equals(whole.tables["states"])

    (tmp_path / "corrected.toml").write_text(latest.texts["corrected.toml"])
    latest.tables["corrected-inputs"].to_csv(tmp_path / "corrected-inputs.csv", index=False)
    made = study_of(tmp_path / "corrected.toml").simulate().tables["observations"]
    assert made.v.to_numpy() == pytest.approx(latest.tables["states"].v.to_numpy(), abs=1e-9)


@pytest.mark.parametrize("method", ["adam", "proximal"])
def test_the_papers_methods_resume_from_their_last_round(tmp_path, monkeypatch, method):
    monkeypatch.setattr(fitting, "_GRACE", 0)
    settings = "correction.kind=linear", f"correction.method={method}", "correction.evanescent.rounds=5"
    _, last, whole = stopped_again_and_again(tmp_path, settings, lambda _: 3)
    assert last.tables["states"].equals(whole.tables["states"])


@pytest.mark.parametrize(
    ("settings", "chances"), [(["correction.kind=linear"], lambda _: 14), (NETWORK, lambda n: 5**n)]
)
def test_a_long_stage_or_start_is_interrupted(tmp_path, monkeypatch, settings, chances):
    monkeypatch.setattr(fitting, "_GRACE", 0)
    _, last, whole = stopped_again_and_again(tmp_path, settings, chances)
    assert last.summary["status"] == "converged"
    assert last.summary["fit_rmse"] == pytest.approx(whole.summary["fit_rmse"], rel=1e-3)


def test_a_stopped_run_has_a_report(tmp_path):
    write_job(tmp_path, DUFFING, duffing_table(duration=3)[0])
    run("invert", tmp_path, "correction.kind=linear", stop=StopAfter(3))
    assert "with no bands and no verdict" in write_report(tmp_path / "out").read_text()


def test_a_seeded_correction_repeats_to_the_bit():
    litter, found = [], set()
    for size in range(1, 300, 60):
        litter.append(np.empty(size))  # so that the vectors lie elsewhere
        result = study_of(ROOT / "jobs/chain.toml", "observations.duration=2").invert()
        found.add(result.arrays["states/corrected"].tobytes())
    assert len(found) == 1
