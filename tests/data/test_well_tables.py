"""Tables of wells in other layouts and units."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import ROOT, simulator

from parinv.base.errors import InputError
from parinv.data.well_settings import WellColumns
from parinv.data.wells import read_wells
from parinv.job.execute import study_of
from parinv.report.findings import worded

FAULTS = ROOT / "tests/faults"
JOB = FAULTS / "wells/job.toml"
CLEAN = pd.read_csv(FAULTS / "wells/wells.csv")


def read(folder, text, like=None, **columns):
    (folder / "wells.csv").write_text(text)
    return read_wells(folder / "wells.csv", WellColumns(**columns), 2, like)


def placed(folder, table, *settings):
    table.to_csv(folder / "wells.csv", index=False)
    return simulator(study_of(JOB, f"observations.file='{folder / 'wells.csv'}'", *settings)).wells


def test_surveys_in_feet_are_put_in_the_unit_of_the_jobs_heads(tmp_path):
    heads = CLEAN[["head_1", "head_2"]].to_numpy().T
    wells = simulator(study_of(JOB, "observations.file=feet.csv")).wells
    assert wells.readings == pytest.approx(heads, abs=0.002)
    assert worded(wells.notes) == ["In feet.csv, 'head 2 (ft)' was converted to m."]
    titles = {"head_1": "head_1_ft", "head_2": "head 2 [m asl]"}
    feet_first = CLEAN.assign(head_1=CLEAN["head_1"] / 0.3048).rename(columns=titles)
    assert placed(tmp_path, feet_first).readings == pytest.approx(heads)


def test_whole_numbers_under_the_title_of_a_survey_are_readings(tmp_path):
    assert read(tmp_path, "x,y,spring survey,autumn survey\n0,0,12,11.5").readings.tolist() == [[12], [11.5]]


def test_a_remark_in_brackets_is_no_unit(tmp_path):
    assert read(tmp_path, "x,y,head (am),head (pm)\n0,0,1.5,1.25").readings.tolist() == [[1.5], [1.25]]


def test_further_wells_are_put_in_the_fitted_unit(tmp_path):
    fitted = read(tmp_path, "x,y,date,head (m)\n0,0,2024-05-01,1\n0,0,2024-06-01,2")
    further = read(tmp_path, "x,y,date,head (cm)\n1,1,2024-06-01,250\n2,2,2024-07-01,300", fitted)
    assert (further.surveys, np.nan_to_num(further.readings).tolist()) == (["2024-06-01"], [[2.5, 0]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["observations.file=depth.csv"], r"'depth to water \(m\)' holds depths"),
        (["observations.file=km.csv"], "in kilometres, and the mesh in metres"),
        (["observations.file=lonlat.csv"], "Longitudes and latitudes must first be projected"),
        (["observations.file=lonlat.csv", "observations.columns={x='lon', y='lat'}"], "longitudes and latitudes"),
        (["observations.file=minmax.csv"], "line 4: the row 'Mean' seems to sum up"),
    ],
)
def test_the_cause_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        study_of(JOB, *settings)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.assign(x=CLEAN["x"] / 1000, y=CLEAN["y"] / 1000), "in kilometres.* state their unit"),
        (CLEAN.assign(x=CLEAN["x"] / 0.3048, y=CLEAN["y"] / 0.3048), "in feet, and the mesh in metres"),
        (CLEAN.assign(x=8.5 + CLEAN["x"] / 75e3, y=47.3 + CLEAN["y"] / 111e3), "longitudes and latitudes"),
        (CLEAN.rename(columns={"x": "x (km)", "y": "y (m)"}), "the coordinates are in km and in m"),
        (CLEAN.iloc[:, :4].rename(columns={"head_1": "Level (m bgl)"}), "holds depths"),
        (CLEAN.rename(columns={"head_1": "head 1 (m)", "head_2": "head 2 (kPa)"}), "a pressure"),
        (CLEAN.replace("W20", "Median").iloc[:, ::-1], "line 21: the row 'Median' seems to sum up"),
        (CLEAN.assign(unit=["m", "ft"] * 20), "the rows are in different units"),
        (pd.concat([CLEAN, CLEAN[:1]]), "line 42: this row repeats an earlier one"),
        (pd.concat([CLEAN.assign(when="wet"), CLEAN.assign(when="dry")]), "if 'when' says which survey"),
    ],
)
def test_the_cause_is_named_in_other_tables(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        placed(tmp_path, table)


def test_wells_around_a_pump_may_huddle(tmp_path):
    close = CLEAN.assign(x=2000 + CLEAN["x"] / 2000, y=1500 + CLEAN["y"] / 2000)
    assert placed(tmp_path, close).points == pytest.approx(close[["x", "y"]].to_numpy())


@pytest.mark.parametrize(("fault", "surveys"), [("long-well-table", 2), ("nwis-rdb-wells", 1)])
def test_agencies_tables_give_the_true_level(fault, surveys):
    """A recharge of 0.1 raises the head by 0.1 x (100 - x) / 2k."""
    wells = simulator(study_of(FAULTS / fault / "job.toml")).wells
    assert wells.readings.shape == (surveys, 12)
    x = wells.points[:, 0]
    k = 0.1 * x * (100 - x) / 2 / (wells.readings - (20 - x / 10))
    assert np.log(k) == pytest.approx(1.61, abs=0.02)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("well,x,y,date,head\nA,0,0,{0} 09:10,1\nB,1,0,{0} 11:30,2\nA,0,0,{1} 10:00,3", {}),
        ("survey,date,well,x,y,level\n{0},1.5.24,A,0,0,1\n{0},2.5.24,B,1,0,2\n{1},1.6.24,A,0,0,3", {}),
        ("well,x,y,when,level\nA,0,0,{0},1\nA,0,0,{1},3\nB,1,0,{0},2", {"survey": "when"}),
    ],
)
def test_a_row_for_each_reading(tmp_path, text, columns):
    surveys = ["2024-05-01", "2024-06-01"]
    wells = read(tmp_path, text.format(*surveys), **columns)
    assert (wells.names, wells.surveys) == (["A", "B"], surveys)
    assert np.nan_to_num(wells.readings).tolist() == [[1, 2], [3, 0]]


def test_in_a_vertical_section_z_is_the_second_coordinate(tmp_path):
    (tmp_path / "wells.csv").write_text("x,y,z,head\n1,0,2,3.5")
    wells = read_wells(tmp_path / "wells.csv", WellColumns(), 2, is_section=True)
    assert (wells.points.tolist(), wells.surveys) == ([[1, 2]], ["head"])


def test_a_well_that_is_read_twice_in_a_survey_is_two_sensors(tmp_path):
    wells = read(tmp_path, "well,x,y,year,head\nA,0,0,2023,1.0\nA,0,0,2023,1.1\nA,0,0,2024,2.0")
    assert (wells.names, np.nan_to_num(wells.readings).tolist()) == (["A", "A"], [[1, 1.1], [2, 0]])


def test_a_blank_survey_is_reported(tmp_path):
    findings = study_of(FAULTS / "blank-survey-unreported/job.toml").invert().findings
    assert "In wells.csv, these surveys have no reading and were left out: s1." in findings
    [finding] = worded(read(tmp_path, "well,x,y,season,head\nA,0,0,wet,1.5\nA,0,0,dry,").notes)
    assert finding.endswith("left out: dry.")


def test_a_formula_with_no_stored_value_is_no_blank(tmp_path):
    with pytest.raises(InputError, match=r"line 3, column 'head': the formula '=C2\+0.5' has no stored value"):
        read_wells(FAULTS / "uncached-formula/formula.xlsx", WellColumns(), 2)
    book = openpyxl.Workbook()
    for row in (["x", "y", "spring", "autumn"], [0, 0, 1.5, "=C2-1"], [1, 0, 2.5, "=C3-1"]):
        book.active.append(row)
    book.save(tmp_path / "wells.xlsx")
    with pytest.raises(InputError, match="line 2, column 'autumn': the formula"):
        read_wells(tmp_path / "wells.xlsx", WellColumns(), 2)
