import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import shared

from parinv.base.errors import InputError
from parinv.data.records import read_records

NAN = np.nan


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(text, names=("v",), **options):
        path = tmp_path_factory.mktemp("records") / "records.csv"
        path.write_text(text)
        return read_records(path, names, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "time,v\n0,1\n0.5,2\n1,\n2,4",
        "Voltage over time\n\nTime (s);V [pu];note\n0;1;a\n0,5;2;b\n2;4;c",
        "v\tt\n4\t2\n1\t0\n2\t0.5",
        "timestamp,v\n2024-05-31T23:59:59Z,1\n2024-05-31T23:59:59.5Z,2\n2024-06-01T02:00:01+02:00,4",
        "time,v\n2024-05-31 10:00:00,1\n2024-05-31 10:00:00.500,2\n2024-05-31 10:00:02,4",
        ",v\n1506219709000000000,1\n1506219709500000033,2\n1506219711000000000,4",
        "time,v\n1506219709000,1\n1506219709500,2\n1506219711000,4",
        "time,v\n1506219709.0,1\n1506219709.5,2\n1506219711.0,4",
    ],
)
def test_one_record_however_it_is_written(read, text):
    records = read(text)
    assert records.times == pytest.approx([0, 0.5, 1, 1.5, 2])
    assert records.columns["v"][0] == pytest.approx([1, 2, NAN, NAN, 4], nan_ok=True)


@pytest.mark.parametrize(("first", "second", "start"), [(3, 3, 3), (0, 10, 0), (86400, 86400, 0)])
def test_batches_count_from_zero_unless_their_times_are_a_clock(read, first, second, start):
    records = read(f"batch,time,v\na,{first},1\na,{first + 1},2\nb,{second},3\nb,{second + 1},4")
    assert records.times.tolist() == [start, start + 1]
    assert (records.labels, records.columns["v"].tolist()) == (["a", "b"], [[1, 2], [3, 4]])


@pytest.mark.parametrize("days", [("31.05.2024", "1.6.2024"), ("31/05/2024", "01/06/2024"), ("5/31/2024", "6/1/2024")])
def test_dates_whose_order_is_clear(read, days):
    assert read(f"time,v\n{days[0]} 23:00,1\n{days[1]} 1:00,2").times.tolist() == [0, 7200]


def test_a_unit_below_the_header_counts(read):
    with pytest.raises(InputError, match="the times are in ms"):
        read("time,v\nms,1/s\n0,1\n20,2")


def test_a_stated_origin_and_unit(read):
    assert read("time (ms),v\n1500,1\n1600,2", time_unit=1e-3, origin=1000).times == pytest.approx([0.5, 0.6])


def test_uneven_times_are_kept_as_they_are(read):
    records = read("time,v\n0,1\n1.1,2\n2,3\n3.05,4")
    assert (records.interval, records.times.tolist()) == (None, [0, 1.1, 2, 3.05])


def test_a_state_called_T_is_not_the_time(read):
    records = read("t,T\n0,5\n1,6", ["T"])
    assert (records.times.tolist(), records.columns["T"].tolist()) == ([0, 1], [[5, 6]])


@given(st.sampled_from([25, 30, 60, 120]), st.sets(st.integers(1, 298), max_size=60), st.integers(3, 6))
def test_rounded_stamps_and_dropped_rows_land_on_their_grid(read, rate, dropped, digits):
    kept = [row for row in range(300) if row not in dropped]
    records = read("time,v\n" + "\n".join(f"{row / rate:.{digits}f},{row}" for row in kept), jitter=0.25)
    assert records.interval == pytest.approx(1 / rate, rel=1e-3)
    assert records.columns["v"][0, kept].tolist() == kept


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,v\n0,1\n1,2\n0,3", "line 4: this time occurs twice"),
        ("time,v\n01/02/2024 10:00,1", "line 2, column 'time': in '01/02/2024' the day or the month"),
        ("time [ms],v\n0,1\n10,2", "observations.time_unit"),
        ("time,v\n45425.41667,1\n45425.41668,2", "count of days"),
        ("when,v\n0,1", "observations.columns.time"),
        ("a,b\n0,1", "no header line names the columns v"),
        ("batch,time,v\n1,0,1\n,1,2", "line 3, column 'batch': the batch is blank"),
        ("time,v\n0,1\n1,high", "line 3, column 'v': 'high' is not a number"),
        ("time,v\n0,1\n1,1\n2,1\n3,1\n9000000000,1", "past the limit"),
    ],
)
def test_bad_records_are_explained(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    "datasets",
    [
        {"time": [0.0, 0.5], "v": [[1, 2], [3, NAN]]},
        {"time": [0.0, 0.5, 0.0], "batch": [7, 7, 8], "v": [1, 2, 3]},
        {"time": 1506219709 * 10**9 + np.array([[0, 5], [70, 75]]) * 10**8, "v": [[1, 2], [3, NAN]]},
        {"time": ["2024-05-31T10:00:00", "2024-05-31T10:00:00.5"], "v": [[1, 2], [3, NAN]]},
    ],
)
def test_hdf5(tmp_path, datasets):
    with h5py.File(tmp_path / "records.h5", "w") as file:
        file.update(datasets)
    records = read_records(tmp_path / "records.h5", ["v"])
    assert records.times == pytest.approx([0, 0.5])
    assert records.columns["v"] == pytest.approx(np.array([[1, 2], [3, NAN]]), nan_ok=True)


def test_hdf5_of_mismatched_shapes(tmp_path):
    with h5py.File(tmp_path / "records.h5", "w") as file:
        file.update({"time": [0.0, 1.0, 2.0], "v": np.ones((3, 2))})
    with pytest.raises(InputError, match="'time' has shape"):
        read_records(tmp_path / "records.h5", ["v"])


def test_a_real_phasor_record():
    records = read_records(shared("data/pmu/voltage_sag.csv"), columns={"v": "L1-Mag", "angle": "l1-ang"})
    assert records.interval == pytest.approx(1 / 120, rel=1e-6)
    assert (records.times[0], records.columns["v"][0, 0]) == (0, 284.0966796875)
    assert not np.isnan(records.columns["angle"]).any()


@pytest.mark.parametrize(
    ("name", "columns", "rows", "last"),
    [
        ("heads/rain_nb1.csv", {"v": "rain"}, 13454, 13453 * 86400),
        ("pumping/lauswiesen_B2.csv", {"v": "B1"}, 6301, 6300),
        ("pumping/dalem.csv", {"v": "drawdown", "batch": "name"}, 51, 0.333),
        ("pumping/oude_korendijk.csv", {"v": "drawdown", "batch": "name"}, 69, 845 / 1440),
    ],
)
def test_real_records(name, columns, rows, last):
    records = read_records(shared(f"data/{name}"), ["v"], columns=columns)
    assert (np.isfinite(records.columns["v"]).sum(), records.times[-1]) == (rows, pytest.approx(last, rel=1e-5))
