"""Blanks and missing rows in known inputs."""

import numpy as np
import pandas as pd
import pytest
from correction.test_corrections import write_job
from scipy.signal import lsim
from series.test_equations import TANK
from support import asked

from parinv.base.errors import InputError
from parinv.job.execute import study_of

TIMES = np.arange(400) / 20
SMOOTH, ROUGH = 1 + np.sin(1.3 * TIMES), np.random.default_rng(0).uniform(0, 2, 400)
TRUTH = {"gain": 1.5, "leak": 0.4}
CORRECTION, HELD = "correction.kind=parameters", "inputs.pump.hold=true"


def tank(pump, blank=(), held=False):
    level = lsim(([1.5], [1, 0.4]), pump, TIMES, interp=not held)[1]
    return pd.DataFrame({"time": TIMES, "level": level, "pump": np.where(np.isin(range(400), blank), np.nan, pump)})


def fit(folder, table, *settings):
    return study_of(write_job(folder, TANK, table), *settings).invert()


@pytest.mark.parametrize("settings", [[], [CORRECTION]])
@pytest.mark.parametrize(
    ("pump", "blank", "longest"),
    [(ROUGH, [50, 51, 200], 0.15), (SMOOTH, range(100, 106), 0.35), (SMOOTH, np.flatnonzero(np.arange(400) % 3), 0.15)],
    ids=["few", "smooth", "slower"],
)
def test_harmless_gaps_are_bridged_and_reported(tmp_path, settings, pump, blank, longest):
    result = fit(tmp_path, tank(pump, blank), "model.initial.level=0", *settings)
    assert asked(result.summary) == pytest.approx(TRUTH, rel=0.03)
    assert any(f"input pump were bridged. The longest lasts {longest}," in line for line in result.findings)


@pytest.mark.parametrize("settings", [[], [CORRECTION], [HELD]])
@pytest.mark.parametrize(
    "table",
    [tank(SMOOTH, range(101, 180)), tank(SMOOTH).drop(range(101, 180)), tank(ROUGH, range(101, 180))[40:]],
    ids=["blanks", "missing rows", "late start"],
)
def test_a_long_gap_is_refused_by_its_times(tmp_path, table, settings):
    late = [] if table.time.min() == 0 or CORRECTION in settings else ["observations.origin=2"]
    times = "3 to 7" if late else "5 to 9"
    with pytest.raises(InputError, match=rf"records\.csv: in batch '1', the input 'pump' has a gap from t = {times};"):
        fit(tmp_path, table, *settings, *late)


@pytest.mark.parametrize(
    ("table", "settings"),
    [(tank(ROUGH, range(100, 106)), []), (tank(ROUGH, range(1, 399, 2)), []), (tank(SMOOTH, range(150, 400)), [HELD])],
    ids=["rough", "many", "held to the end"],
)
def test_other_harmful_gaps_are_refused(tmp_path, table, settings):
    with pytest.raises(InputError, match="would bias the fit"):
        fit(tmp_path, table, *settings)


def test_the_remedies_that_it_names_work(tmp_path):
    table = tank(SMOOTH, range(101, 180))
    split = table.dropna().assign(batch=lambda rows: rows.time > 7)
    for result in (fit(tmp_path, table, "observations.window=[0, 5]"), fit(tmp_path, split)):
        assert asked(result.summary) == pytest.approx(TRUTH, rel=1e-4)
        assert not any("bridged" in line for line in result.findings)
    accepted = fit(tmp_path, table, "inputs.pump.longest_gap=4")
    assert asked(accepted.summary) != pytest.approx(TRUTH, rel=0.05)


def test_batches_cut_from_a_long_record_are_left_out_at_a_gap(tmp_path):
    result = fit(tmp_path, tank(SMOOTH, range(101, 180)), "observations.cut=true", "observations.window=[0, 2]")
    assert asked(result.summary) == pytest.approx(TRUTH, rel=1e-4)
    assert "3 more batch(es) were left out, for a long gap in a known input." in result.findings


def test_corners_changes_and_a_change_of_rate_are_no_gaps(tmp_path):
    corners = pd.DataFrame({"time": [0, 1, 2, 3, 4, 15, 20], "pump": [0, 2, 1, 2, 0, 3, 1]})
    corners.to_csv(tmp_path / "pump.csv", index=False)
    ramps, steps = np.interp(TIMES, corners.time, corners.pump), (TIMES >= 3) * 1.0 + (TIMES >= 11)
    switches = np.random.default_rng(0).integers(2, size=100).repeat(4)
    tank(switches)[np.diff(switches, prepend=-1) != 0].drop(columns="level").to_csv(tmp_path / "on.csv", index=False)
    for table, *settings in [
        (tank(switches, held=True).drop(columns="pump"), "inputs.pump.file=on.csv", HELD),
        (tank(ramps).drop(columns="pump"), "inputs.pump.file=pump.csv"),
        (tank(steps, np.flatnonzero(np.diff(steps, prepend=-1) == 0), held=True), HELD),
        (tank(ramps).iloc[[*range(100), *range(100, 400, 20)]],),
    ]:
        result = fit(tmp_path, table, *settings)
        assert asked(result.summary) == pytest.approx(TRUTH, rel=1e-4)
        assert not any("bridged" in line for line in result.findings)
