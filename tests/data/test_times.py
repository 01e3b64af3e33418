"""Time stamps as loggers, agencies and historians write them."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parinv.base.errors import InputError
from parinv.data.records import read_records
from parinv.data.tables import read_text

MOMENTS = [datetime(2023, 6, 14, 11, 45) + timedelta(minutes=minutes) for minutes in (0, 15, 735, 750)]
"""Through noon and midnight, where AM and PM go wrong."""
SINCE_1970 = [(moment - datetime(1970, 1, 1)) // timedelta(seconds=1) for moment in MOMENTS]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(header, stamps, values=None, **options):
        path = tmp_path_factory.mktemp("times") / "records.csv"
        rows = zip(stamps, range(len(stamps)) if values is None else values, strict=True)
        path.write_text("\n".join([f"{header};v", *(f"{stamp};{value}" for stamp, value in rows)]))
        return read_records(path, ["v"], **options)

    return read


def spelt(form, moments=MOMENTS):
    return [moment.strftime(form) for moment in moments]


def dates_of(records):
    return records.table()["time"][~np.isnan(records.columns["v"][0])].tolist()


@pytest.mark.parametrize(
    ("header", "stamps"),
    [
        ("time", spelt("%m/%d/%y %I:%M:%S %p")),
        ("time", spelt("%-m/%-d/%Y %-I:%M%p")),
        ("time", spelt("%d-%m-%Y %H:%M")),
        ("time", spelt("%d.%m.%y %H:%M:%S,000")),
        ("time", spelt("%d-%b-%y %H:%M")),
        ("time", spelt("%B %d, %Y %I:%M %p")),
        ("time", spelt("%a %b %d %H:%M:%S %Y")),
        ("time", spelt("%Y/%m/%d %H:%M")),
        ("time", spelt("%Y%m%d%H%M")),
        ("time", spelt("%Y%m%d%H%M%S000")),
        ("time", spelt("%Y%m%dT%H%M%S")),
        ("Date Time", spelt("%Y-%m-%d %H:%M")),
        ("Date;Time", spelt("%m/%d/%Y;%I:%M:%S %p")),
        ("Time;Date", spelt("%H:%M;%d %b %Y")),
        ("Datum;Uhrzeit", spelt("%d.%m.%Y;%H:%M")),
        ("date;time", spelt("%Y%m%d;%H%M")),
        ("time", spelt("%a %d/%m/%Y %H:%M:%S:000")),
        ("date;time", spelt("%Y-%m-%d 00:00:00;%H:%M:%S")),
        ("date;time", ["2023-06-14;11:45", "2023-06-14;12:00", "2023-06-14;24:00", "2023-06-15;00:15"]),
        ("year;month;day;hour;minute", spelt("%Y;%-m;%-d;%-H;%-M")),
        ("time", SINCE_1970),
        ("time (ms)", [1000 * seconds for seconds in SINCE_1970]),
        ("time", [(seconds + 62135596800) * 10**7 for seconds in SINCE_1970]),
        ("date", [seconds / 86400 + 25569 for seconds in SINCE_1970]),
    ],
)
def test_one_record_however_its_dates_are_written(read, header, stamps):
    records = read(header, stamps, time_unit="minutes")
    assert records.times[~np.isnan(records.columns["v"][0])] == pytest.approx([0, 15, 735, 750])
    assert dates_of(records) == [moment.isoformat() for moment in MOMENTS]
    assert records.ignored == []


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2099, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["%d/%m/%Y %H:%M", "%m-%d-%Y %I:%M %p", "%d %B %Y %H:%M", "%Y%m%d%H%M"]),
)
def test_dates_come_back_as_they_were(read, moments, form):
    moments = sorted({each.replace(second=0, microsecond=0) for each in [*moments, datetime(2001, 2, 23, 4, 5)]})
    records = read("time", spelt(form, moments), jitter=0)
    assert (records.times[0], pd.to_datetime(dates_of(records)).tolist()) == (0, moments)


@pytest.mark.parametrize(
    ("header", "stamps"),
    [
        ("time;tz_cd", ["2023-11-05 01:30;EDT", "2023-11-05 01:00;EST", "2023-11-05 01:30;EST"]),
        ("time", ["2023-11-05 01:30 EDT", "2023-11-05 01:00 EST", "2023-11-05 06:30 UTC"]),
        ("time;zone", [f"2023-11-05 {clock};America/New_York" for clock in ("01:30", "01:00", "01:30")]),
        ("Date Time, GMT-04:00", ["2023-11-05 01:30", "2023-11-05 02:00", "2023-11-05 02:30"]),
    ],
)
def test_a_clock_that_is_put_back(read, header, stamps):
    records = read(header, stamps)
    assert records.times.tolist() == [0, 1800, 3600]
    assert dates_of(records)[0] == "2023-11-05T01:30:00-04:00"


@pytest.mark.parametrize(
    ("header", "stamps", "times"),
    [
        ("time", spelt("%H:%M:%S"), [0, 900, 44100, 45000]),
        ("time", spelt("%I:%M %p"), [0, 900, 44100, 45000]),
        ("time", ["38:59.5", "39:00.0"], [0, 0.5]),
        ("time", ["0:00:00", "1:00:00", "20:00:00"], [0, 3600, 72000]),
        ("time (mm:ss)", ["0:00", "0:30", "75:00"], [0, 30, 4500]),
        ("date;time;ms", ["2023/06/14;09:00:00;500", "2023/06/14;09:00:01;0"], [0, 0.5]),
        ("date", ["13/01/68", "13/01/69", "13/01/70"], [0, 366 * 86400, 731 * 86400]),
        ("date (dd/mm/yyyy)", ["01/02/2024", "02/02/2024"], [0, 86400]),
        ("date;time", [f"2023-06-14;{clock}" for clock in (930, 945, 1000)], [0, 900, 1800]),
        ("date;time (s)", [f"2023-06-14;{seconds}" for seconds in (1000, 1100, 1200)], [1000, 1100, 1200]),
        ("year", [1821, 1934, 2020], [0, 113, 199]),
    ],
)
def test_other_clocks(read, header, stamps, times):
    records = read(header, stamps)
    assert records.times[~np.isnan(records.columns["v"][0])] == pytest.approx(times)


@pytest.mark.parametrize(
    ("header", "stamps", "message"),
    [
        ("date", ["01-02-2024", "02-02-2024"], "the day or the month may be first; set observations.day_first"),
        ("date", ["Mon 02/03/2020", "Tue 02/04/2020"], "the day or the month may be first"),
        ("date", ["23-06-14", "23-06-15"], "the year may be first or last"),
        ("date", ["13/06/2023", "06/14/2023"], "line 3, column 'date': '06/14/2023' is no time"),
        ("date", ["2023-06-14", "today"], "line 3, column 'date': 'today' is no time"),
        ("date", [20240228, 20240230], "line 3, column 'date': '20240230' is no time"),
        ("date", [240228, 240229], "240228 is no date"),
        ("date;time", ["2023-06-14;10:00", "2023-06-14;"], "line 3.* is no time"),
        ("time;tz", ["2023-06-14 10:00;MEZ", "2023-06-14 11:00;MESZ"], "the time zone changes"),
        ("time", spelt("2023-11-05 %H:%M", [MOMENTS[0], MOMENTS[1], MOMENTS[0]]), "put back needs a column 'zone'"),
        ("time;well", ["0;A", "0;B", "1;A", "1;B"], "the column 'well' tells the rows apart"),
        ("time", [f"2023-06-14 10:{row // 6:02}" for row in range(120)], "times need all their digits"),
    ],
)
def test_what_is_unsettled_is_refused(read, header, stamps, message):
    with pytest.raises(InputError, match=message):
        read(header, stamps)


def test_the_job_settles_the_order_and_the_origin(read):
    stamps = ["01/02/2024", "01/03/2024"]
    assert read("date", stamps, day_first=True, time_unit="days", origin="2024-01-31").times.tolist() == [1, 30]
    assert read("date", stamps, day_first=False, time_unit="days", origin="1 Jan 2024").times.tolist() == [1, 2]
    assert read("date", [20240201, 20240301], time_unit="days", origin=20240131.0).times.tolist() == [1, 30]
    assert read("time", ["09:00", "09:01"], origin="08:59:30").times.tolist() == [30, 90]
    assert read("time", ["2024-01-01T10:00+01:00"], origin="2024-01-01T08:00Z").times.tolist() == [3600]
    with pytest.raises(InputError, match="has no dates"):
        read("time", [0, 1], origin="2024-01-01")


def test_numbered_replicates_may_be_stacked(read):
    records = read("time;replicate", ["0;1", "5;1", "0;2", "5;2", "5;3"])
    assert (records.times.tolist(), records.columns["v"].tolist()) == ([0, 0, 5, 5, 5], [[0, 2, 1, 3, 4]])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["# °C\n", "t;€\n1;2", "±", "name,x\nSão João,1\n", "§§,ÄÖÜ,µS/cm\n1,2,3\n", ""])
def test_short_files_are_decoded(tmp_path, encoding, text):
    (tmp_path / "t.csv").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(tmp_path / "t.csv") == text


def test_uneven_digits_beside_a_date_are_not_guessed_at(read):
    stamps = [f"2023-06-14;{digits}" for digits in (905, 950, 1130)]
    with pytest.raises(InputError, match="line 4, column 'time': beside a date, 1130 may be a time of day"):
        read("date;time", stamps)
    assert np.diff(read("date;time (min)", stamps).times).tolist() == [45, 45, 45, 45, 45]
