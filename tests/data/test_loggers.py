"""Records of wells in time."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.special import exp1
from support import shared

from parinv.base.errors import InputError
from parinv.data.loggers import Loggers, read_loggers, spikes
from parinv.data.records import Clock
from parinv.data.tables import write_table
from parinv.data.well_settings import MAX_LOGGED, Surveys
from parinv.data.wells import Wells

WELLS = "name,x,y,radius\nA,1.5,2,\nB,3,4,0.1\nC M,5,6,\n"
LONG = "name,x,y,time,head\nA,1.5,2,0.5,10.25\nB,3,4,0,11.5\nA,1.5,2,0,10.5\nB,3,4,0.5,\n"


def saved(folder, text, name="records.csv"):
    (folder / name).write_text(text)
    return folder / name


def read(folder, text, like=None, time_unit="d", layers=1, **keys):
    keys = {"wells": saved(folder, WELLS, "wells.csv")} | keys
    is_one = isinstance(text, str)
    source = (
        saved(folder, text) if is_one else {key: saved(folder, text[key], f"{n}.csv") for n, key in enumerate(text)}
    )
    return read_loggers(source, Surveys(**keys), 2, time_unit=time_unit, length_unit="m", layers=layers, like=like)


def written(folder, loggers):
    for stem, table in loggers.as_given().items():
        write_table(folder / f"{stem}.csv", table)
    return [(folder / f"{stem}.csv").read_text() for stem in loggers.as_given()]


@pytest.mark.parametrize(
    "text",
    [
        LONG,
        LONG + "A,1.5,2,0,10.5\n",
        "Site 7\n\n" + LONG.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        "Well,Time (h),Head (cm),remark\na,0,1050,dry day\nA,12,1025,\nB,0,1150,\n",
        "time_min\tA\tB\n720\t10.25\tNA\n0\t10.5\t11.5\n",
        "date,time,A (cm),B_m,remark\n31.05.2024,06:00,1050,11.5,\n31.05.2024,18:00,1025,,\n",
        '"Date Time, GMT-05:00",A,B\n2024-05-31 06:00,10.5,11.5\n2024-05-31 18:00,10.25,\n',
        "time,A,B\n06:00,10.5,11.5\n18:00,10.25,\n18:30,,\n",
    ],
)
def test_layouts_are_read_alike_and_written_as_given(tmp_path, text):
    first = read(tmp_path, text)
    for loggers in (first, read(tmp_path, *written(tmp_path, first))):
        assert (loggers.wells.names, loggers.wells.points.tolist()) == (["A", "B"], [[1.5, 2], [3, 4]])
        assert (loggers.well.tolist(), loggers.times.tolist()) == ([0, 0, 1], [0, 0.5, 0])
        assert loggers.values == pytest.approx([10.5, 10.25, 11.5])
        assert (loggers.tests, loggers.is_drawdown) == ([""], False)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.booleans(), st.booleans())
def test_any_records_come_back_from_their_files(tmp_path_factory, seed, is_wide, is_dated):
    folder, generator = tmp_path_factory.mktemp("trip"), np.random.default_rng(seed)
    minutes, values = generator.permutation(5000)[:6], generator.normal(size=(6, 3))
    values[1:][generator.random((5, 3)) < 0.3] = np.nan
    stamps = pd.Timestamp("2024-03-30T22:00+01:00") + pd.to_timedelta(minutes, "min") if is_dated else minutes
    table = pd.DataFrame(values, columns=["A", "B", "C M"]).assign(time=stamps)
    table = table if is_wide else table.melt("time", var_name="name", value_name="drawdown")
    first = read(folder, dict.fromkeys(["a/b", "A b"], table.to_csv(index=False)))
    assert list(first.as_given()) == ["observations_a_b", "observations_A_b_"]
    assert sorted(first.values[first.test == 1]) == sorted(values[np.isfinite(values)])
    changed = replace(first, values=generator.normal(size=len(first.values)))
    again = read(folder, dict(zip(first.tests, written(folder, changed), strict=True)))
    pd.testing.assert_frame_equal(again.table(), changed.table(), check_exact=True)


def test_each_test_starts_at_its_first_date_and_held_out_ones_with_the_fitted(tmp_path):
    fitted = read(tmp_path, "test,date,A\none,2024-05-01,1\ntwo,2024-06-02,3\ntwo,2024-06-01,2\n")
    assert (fitted.tests, fitted.times.tolist()) == (["one", "two"], [0, 0, 1])
    assert fitted.table()["date"].tolist() == ["2024-05-01", "2024-06-01", "2024-06-02"]
    assert read(tmp_path, "test,date,B\ntwo,2024-06-05,1\nnew,2024-07-01,1\n", fitted).times.tolist() == [4, 0]
    assert read(tmp_path, "date,B\n2024-06-05,1\n", read(tmp_path, "date,A\n2024-06-01,1\n")).times.tolist() == [4]
    assert read(tmp_path, "time,B\n12:00,1\n", read(tmp_path, "time,A\n06:00,1\n")).times.tolist() == [0.25]


def test_time_0_may_be_stated(tmp_path):
    assert read(tmp_path, "date,A\n03/02/2024,1\n", origin="01/02/2024", day_first=True).times.tolist() == [2]
    assert read(tmp_path, "time (h),A\n30,1\n", origin=6).times.tolist() == [1]
    assert read(tmp_path, "time (h),A\n30,1\n", time_unit=None).times.tolist() == [30]


def test_a_blank_file_is_a_plan_and_unlike_repeats_are_kept(tmp_path):
    plan = read(tmp_path, "time,A,B\n1,,\n2,,\n")
    assert (plan.has_readings, plan.times.tolist()) == (False, [1, 2, 1, 2])
    made = replace(plan, values=np.arange(4.0)).where(np.array([False, True, False, False]))
    assert written(tmp_path, made) == ["time,A,B\n2,1.0,\n"]
    layered = read(tmp_path, "x,y,layer,t,value\n0,0,2,1,5\n0,0,2,1,6\n0,0,1,1,7\n", layers=2, wells=None).table()
    assert layered[["name", "layer", "head"]].to_numpy().tolist() == [["1", 2, 5], ["1", 2, 6], ["2", 1, 7]]


@pytest.mark.parametrize("start", [None, pd.Timestamp("2024-05-01")])
def test_planned_records_are_written_long(tmp_path, start):
    plan = Loggers.planned(Wells.at(np.eye(2)), np.array([0, 0.5]), True, Clock(86400.0, start))
    made = replace(plan, values=np.arange(4.0))
    pd.testing.assert_frame_equal(read(tmp_path, *written(tmp_path, made)).table(), made.table())


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("date,A\n2024-05-01,1\n", {"time_unit": None}, r"line 2, column 'date'.*model\.units"),
        ("date,A\n2024-05-01,1\n", {"origin": 0}, r"observations\.origin"),
        ("date,A\n01/02/2024,1\n", {}, "day or the month"),
        (LONG, {"origin": "2024-05-01"}, "has no dates"),
        (LONG + "A,9,2,1,1\n", {}, r"line 6: well A is at \(9.0, 2.0\), but at .* line 2"),
        (LONG.replace("head", "depth to water"), {}, "holds depths"),
        (LONG, {"quantity": "drawdown"}, r"observations\.quantity"),
        ("time,A (m bgl)\n0,1\n", {}, "holds depths"),
        ("time,A (kPa)\n0,1\n", {}, "pressures"),
        ("time,A,D\n0,1,2\n", {}, "column 'D': there is no well 'D'"),
        ("time,A\n0,1\n", {"wells": None}, r"observations\.wells"),
        ("time,head\n0,1\n", {}, "which well"),
        ("name,time,head\nA,0,1\nD,0,1\n", {}, "line 3, column 'name'"),
        ("name,time,head,drawdown\nA,0,1,2\n", {}, "may each hold"),
        ("time,A\n0,1\n1,dry\n", {}, "line 3, column 'A'"),
        ("time,A\n45000.5,1\n", {}, "spreadsheet's count"),
        ("A,B\n0,1\n", {}, r"columns\.time"),
        ({"a": "time,A\n0,1\n", "b": "time,A\n0,\n"}, {}, "no readings"),
        ({"a": "time,A\n0,1\n", "b": LONG}, {}, "holds heads"),
    ],
)
def test_refusals_name_the_cause(tmp_path, text, keys, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, **keys)


def test_too_many_readings_are_refused_unparsed(tmp_path):
    with pytest.raises(InputError, match="limit of 5,000,000"):
        read(tmp_path, "time,A,B\n" + "0,1,1\n" * (MAX_LOGGED // 2 + 2000))


def record(values):
    plan = Loggers.planned(Wells.at(np.zeros((1, 2))), np.arange(len(values), dtype=float), False, Clock())
    return replace(plan, values=values)


def test_spikes_are_found_and_peaks_and_onsets_are_not():
    generator = np.random.default_rng(1)
    for kept in (0.2, 0.6, 0.98):
        rain = generator.pareto(1.2, 5000) * (generator.random(5000) < 0.2)
        assert not spikes(record(lfilter([1], [1, -kept], rain) + generator.normal(0, 0.01, 5000))).any()
    falls = [exp1(1e-6 / np.maximum(np.arange(200.0) - start, 1e-12)) for start in (0, 100)]
    heads = 27 - 0.1 * (falls[0] - falls[1]) + generator.normal(0, 0.003, 200)
    assert not spikes(record(heads)).any()
    heads[30], heads[60:63], heads[150] = 10 * heads[30], [19, 18.5, 19], heads[150] / 10
    assert np.flatnonzero(spikes(record(heads))).tolist() == [30, 60, 61, 62, 150]


def test_public_records_are_read_as_they_are_and_have_no_spikes(tmp_path):
    folder = shared("data/pumping")
    tests = {name: folder / f"lauswiesen_{name}.csv" for name in ("B2", "B3", "B4", "B5")}
    sources = [
        (folder / "dalem.csv", None, 51),
        (folder / "oude_korendijk.csv", None, 69),
        (tests, folder / "lauswiesen_wells.csv", 4 * 5 * 6301),
        (shared("data/heads/head_nb1.csv"), saved(tmp_path, "name,x,y\nnb1,0,0\n"), 644),
    ]
    for source, wells, count in sources:
        loggers = read_loggers(source, Surveys(wells=wells), 2, time_unit="d")
        assert (len(loggers.values), loggers.is_drawdown, spikes(loggers).sum()) == (count, count != 644, 0)
