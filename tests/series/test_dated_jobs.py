"""Whole jobs on records with dates, units and replicates."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI
from support import ROOT, asked, data_of, shared

from parinv.base.errors import InputError
from parinv.base.progress import Progress
from parinv.job.execute import Request, execute, study_of
from parinv.report import series, states
from parinv.stored import Stored

FAULTS = ROOT / "tests/faults"
CORRECTION = "correction.kind=parameters"
TANK = """
model = { kind = "equations", dt = 0.5, scheme = "rk4", rates = { h = "q - h/tau" }, initial = { h = 0 } }
parameters.tau = { start = 2, bounds = [0.5, 20] }
inputs.q = { file = "q.csv", hold = true }
"""
HOURS = np.arange(25.0)
LEVELS = 4 * (1 - np.exp(-(HOURS - 3).clip(0) / 4))
"""With tau = 4 hours, and q = 1 from the third hour."""


def stamps(hours, start="2024-05-31 20:00"):
    return pd.Timestamp(start) + pd.to_timedelta(hours, "h")


def tank(folder, *settings, **tables):
    (folder / "job.toml").write_text(TANK)
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    return study_of(folder / "job.toml", *settings)


@pytest.mark.parametrize(
    ("fault", "settings", "right", "slack", "unit"),
    [
        ("dates-from-1970", [], 5, 0.002, "seconds"),
        ("dotnet-ticks", [], 1.5, 0.01, "seconds"),
        ("dst-spring", [], 21602, 2, "seconds"),
        ("hobo-am-pm", [], 21602, 2, "seconds"),
        ("solinst-date-and-time", [], 21602, 2, "seconds"),
        ("solinst-date-and-time", ["observations.file=data-cp1252.csv"], 21602, 2, "seconds"),
        ("time-of-day", [], 1, 0.02, "seconds"),
        ("time-units", [], 0.3, 0.005, "minutes"),
        ("time-units", ["observations.time_unit=hours"], 18, 0.3, "hours"),
        ("time-units", ["observations={file='yyyymmdd.csv', time_unit='days'}"], 0.05, 0.001, "days"),
        ("time-units", ["observations={file='iso.csv', time_unit=1.1574074e-5}"], 0.05, 0.001, "days"),
    ],
)
def test_the_right_answer_in_a_named_unit(fault, settings, right, slack, unit):
    result = study_of(FAULTS / fault / "job.toml", *settings).invert()
    assert list(asked(result.summary).values()) == pytest.approx([right], abs=slack)
    assert f"The model's time is in {unit}." in result.findings


def test_compact_stamps_pass_the_minute():
    records = data_of(study_of(FAULTS / "time-units/job.toml", "observations.file=stamp14.csv"))
    assert records.times.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("settings", [[], [CORRECTION]])
def test_replicates_are_all_used(tmp_path, settings):
    job = FAULTS / "replicates/job.toml"
    result = study_of(job, *settings).invert()
    assert result.summary["parameters"]["tau"] == pytest.approx(21600, abs=60)
    assert any("30 row(s) repeat a time" in finding for finding in result.findings)

    for position in range(3):
        table = pd.read_csv(job.with_name("data.csv"))
        table.loc[3 + position :: 3, "h"] += 0.003
        table.to_csv(tmp_path / "raised.csv", index=False)
        raised = study_of(job, *settings, f"observations.file='{tmp_path / 'raised.csv'}'").invert()
        assert raised.summary["parameters"]["tau"] < result.summary["parameters"]["tau"] - 20


@pytest.mark.parametrize(
    "q",
    [
        {"time (min)": [0, 180], "q": [0, 1]},
        {"date": stamps([-5, 3]), "q": [0, 1]},
        {"date": stamps([-5, 3], "2024-05-31 18:00Z"), "q": [0, 1]},
    ],
    ids=["a plan in minutes", "no zone", "another zone"],
)
def test_an_input_keeps_its_place_among_dated_records(tmp_path, q):
    levels = {"date": stamps(HOURS, "2024-05-31 20:00+02:00"), "h": LEVELS}
    study = tank(tmp_path, "observations={file='h.csv', time_unit='hours'}", h=levels, q=q)
    assert study.invert().summary["parameters"]["tau"] == pytest.approx(4, rel=1e-3)


def test_other_files_are_put_in_the_fitted_units(tmp_path):
    tables = {
        "h": {"time (h)": HOURS, "h (m)": LEVELS},
        "q": {"time (s)": [0, 10800], "q": [0, 1]},
        "feet": {"time (min)": 60 * HOURS, "h [ft]": LEVELS / 0.3048, "q": 1.0 * (HOURS >= 3)},
        "psi": {"time (h)": HOURS, "h (psi)": LEVELS},
    }
    result = tank(tmp_path, "observations={file='h.csv', held_out='feet.csv', noise=0.01}", **tables).invert()
    assert result.summary["parameters"]["tau"] == pytest.approx(4, rel=1e-3)
    assert any("held-out" in finding and "hold 100% of the values" in finding for finding in result.findings)
    result = tank(tmp_path, "observations.file=h.csv", CORRECTION, "validation.file=feet.csv").invert()
    assert result.summary["validation_rmse"]["h"] < 1e-3
    with pytest.raises(InputError, match=r"psi\.csv: 'h' is in psi, which cannot be converted"):
        tank(tmp_path, "observations={file='h.csv', held_out='psi.csv'}")


def test_a_logged_input_that_ends_early_is_not_held_for_ever(tmp_path):
    tables = {"h": {"date": stamps(HOURS), "h": LEVELS}, "q": {"date": stamps(HOURS / 2), "q": HOURS % 2}}
    with pytest.raises(InputError, match="the input 'q' has a gap from t = 12 to 24"):
        tank(tmp_path, "observations={file='h.csv', time_unit='hours'}", **tables).invert()


def test_records_that_are_made_under_dated_inputs_are_dated(tmp_path):
    observations = "observations={time_unit='hours', origin=2024-05-31T20:00:00, duration=24, interval=1}"
    made = tank(tmp_path, observations, "truth.tau=4", q={"date": stamps([-5, 3]), "q": [0, 1]}).simulate()
    table = made.tables["observations"]
    assert table["time"].tolist() == [stamp.isoformat() for stamp in stamps(HOURS)]
    assert table["h"].tolist() == pytest.approx(LEVELS, abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "table", "figures", "figure"),
    [([], "predictions", series.figures, "ensemble"), ([CORRECTION], "states", states.figures, "states")],
)
def test_dates_come_back_in_tables_and_figures(tmp_path, settings, table, figures, figure):
    request = Request("invert", FAULTS / "dst-spring/job.toml", tmp_path / "out", settings)
    execute(request, MPI.COMM_SELF, Progress(speaks=False), report=False)
    dates = pd.read_csv(tmp_path / f"out/{table}.csv")["date"]
    assert dates.iloc[[0, -1]].tolist() == ["2023-03-11T23:00:00-05:00", "2023-03-13T04:45:00-05:00"]
    [axes] = dict(figures(Stored(tmp_path / "out")))[figure].axes
    assert (axes.get_xlabel(), axes.lines[0].get_xdata()[0]) == ("date (UTC-05:00)", np.datetime64("2023-03-11T23:00"))


def test_pmu_columns_in_other_units_are_converted(tmp_path):
    volts = ["observations.voltage_unit=kV", "observations.noise={}", "observations.duration=31"]
    table = study_of(ROOT / "jobs/grid.toml", *volts).simulate().tables["observations"]
    mixed = table.assign(vm_1=1000 * table["vm_1"], va_2=np.radians(table["va_2"]))
    titles = {"vm_1": "vm_1 (V)", "vm_2": "vm_2 (kV)", "va_2": "va_2 [rad]"}
    mixed.assign(time=1000 * table["time"]).rename(columns=titles | {"time": "time (ms)"}).to_csv(
        tmp_path / "pmus.csv", index=False
    )
    given = data_of(study_of(ROOT / "jobs/grid.toml", *volts[:2], f"observations.file='{tmp_path / 'pmus.csv'}'"))
    assert given.times == pytest.approx(table["time"])
    for name in titles:
        assert given.columns[name][0] == pytest.approx(table[name])


def test_the_manual_fits_a_real_well_as_pastas_does(tmp_path):
    for name in ("head", "rain", "evap"):
        shutil.copy(shared(f"data/heads/{name}_nb1.csv"), tmp_path / f"{name}.csv")
    page = (ROOT / "docs/reference/equations.md").read_text(encoding="utf-8")
    [job] = (each for each in re.findall(r"```toml\n(.*?)```", page, re.DOTALL) if "head.csv" in each)
    (tmp_path / "job.toml").write_text(job)
    result = study_of(tmp_path / "job.toml").invert()
    found = result.summary["parameters"]
    assert (found["gain"], found["tau"]) == pytest.approx((631, 165), rel=0.03)
    assert result.tables["predictions"]["date"][0] == "1985-11-14"
