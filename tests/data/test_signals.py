"""Stresses that vary in time."""

import numpy as np
import pandas as pd
import pytest
from support import shared

from parinv.base.errors import InputError
from parinv.data.records import Clock
from parinv.data.signals import Signal, is_series, read_signal

DATED = Clock(86400.0, pd.Timestamp("2024-05-02"))


def read(folder, source, key="forcing.rain", clock=DATED, before="mean", **options):
    if isinstance(source, str):
        (folder / "series.csv").write_text(source)
        source = folder / "series.csv"
    return read_signal(source, key, clock, before=before, **options)


def test_each_value_holds_until_the_next(tmp_path):
    times = np.array([-1, 0, 0.9, 1, 99])
    assert read(tmp_path, [[0, 5], [1, 2]], before="zero").at(times).tolist() == [0, 5, 5, 2, 2]
    assert read(tmp_path, "time,stage\n1,2\n0.5,\n0,5\n1,2\n", before="first").at(times).tolist() == [5, 5, 5, 2, 2]
    assert Signal.constant(3.0).at(times).tolist() == [3] * 5


def test_rain_takes_its_mean_where_it_is_not_known(tmp_path):
    text = "date;evap;Rain (mm)\n01.05.2024;0;1\n02.05.2024;0;\n03.05.2024;0;2\n04.05.2024;0;0\n07.05.2024;0;9\n"
    signal = read(tmp_path, text, unit="m/d", until=3)
    assert 1000 * signal.at(np.arange(-2, 7) + 0.5) == pytest.approx([3, 1, 3, 2, 0, 3, 3, 9, 3])


def test_units_are_converted(tmp_path):
    monthly = "year,month,rain_mm\n2023,1,31\n2023,2,28\n2023,3,31\n2023,4,30\n2023,5,31\n"
    assert read(tmp_path, monthly, unit="m/d").values[:4] == pytest.approx(1e-3)
    for text in ("time (h),P1 (l/s),P2\n12,1,7\n", "name,time,rate l/s\nP2,0,7\nP1,0.5,1\n"):
        signal = read(tmp_path, text, "pumping.P1.rate", before="zero", unit="m3/d")
        assert (*signal.times, *signal.values) == pytest.approx((0.5, 86.4))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([[1, 2], [0, 1]], {}, "must increase"),
        ([[1, 2, 3]], {}, "pairs"),
        ("date,rain\n2024-05-01,1\n", {"clock": Clock(1.0)}, "the readings have none"),
        ("time,rain\n2020,1\n2021,2\n", {}, "may not count from 2024-05-02"),
        ("time,a,b\n0,1,2\n", {}, "any of 'a', 'b'"),
        ("time,rain\n0,1\n0,2\n", {}, "line 3: .* another value"),
        ("time,rain\n0,\n", {}, "no values"),
        ("time,rain (kg)\n0,1\n1,1\n", {"unit": "m/d"}, "is in kg"),
        ("date,rain\n2020-01-01,1\n2020-01-02,1\n", {"until": 9}, "from 2020-01-01 to 2020-01-03"),
    ],
)
def test_refusals_name_the_cause(tmp_path, source, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, source, **options)


def test_maps_are_no_series(tmp_path):
    grid = "ncols 2\nnrows 2\nxllcorner 0\nyllcorner 0\ncellsize 1\n1 2\n3 4\n"
    for text, expected in {"Date;Stage\n2024-05-01;1\n": True, "x,y,T\n0,0,1\n": False, grid: False}.items():
        (tmp_path / "file.txt").write_text(text)
        assert is_series(tmp_path / "file.txt") == expected


def test_public_rain_is_read_as_it_is():
    path = shared("data/heads/rain_nb1.csv")
    signal = read_signal(path, "forcing.rain", Clock(86400.0, pd.Timestamp("1980-01-02")), before="mean", unit="m/d")
    assert (signal.times[0], signal.values[1]) == (-1, 0.0025)
    assert signal.before == pytest.approx(pd.read_csv(path)["rain"].mean())
