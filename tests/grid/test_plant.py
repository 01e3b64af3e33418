"""Play-in: one plant under the voltage that its PMU recorded."""

import numpy as np
import pandas as pd
import pytest
from support import ROOT, shared

import parinv as pv
from parinv.base.errors import InputError
from parinv.grid import read_dyr
from parinv.job.execute import study_of

STARTER = ROOT / "parinv/starters/plant"
RATINGS = {"mva": 400, "kv": 18, "frequency": 50, "impedance": (0.002, 0.21)}
UNITS = {"voltage_unit": "kV", "line_to_line": True}
TRUTH = {"H": 5.2, "KA": 40, "R": 0.05}


@pytest.fixture(scope="module")
def table():
    return pd.read_csv(STARTER / "pmu.csv").rename(columns=lambda title: title.split()[0])


def problem(records, dyr=STARTER / "plant.dyr", ratings=(), **keys):
    keys = {"parameters": {key: {} for key in TRUTH}, "observations": UNITS} | keys
    return pv.Plant(dyr, **RATINGS | dict(ratings)).problem(records, **keys)


def assert_near_the_truth(estimate):
    for name, value in TRUTH.items():
        assert abs(estimate.values[name] - value) < 3 * estimate.posterior.std(name)
    assert estimate.values["H"] == pytest.approx(TRUTH["H"], rel=0.03)
    assert estimate.values["R"] == pytest.approx(TRUTH["R"], rel=0.03)


def test_it_writes_what_was_asked_for_and_determined_and_draws_before_and_after(table, tmp_path):
    estimate = pv.fit(problem(table, parameters={key: {} for key in [*TRUTH, "vrmin"]}))
    assert_near_the_truth(estimate)
    summary, folder = estimate.summary, estimate.save(tmp_path / "fit").parent
    assert summary["undetermined_parameters"] == ["VRMIN"]  # the regulator never gets there
    assert summary["misfit"]["after"]["p"] < 0.4 < 4 < summary["misfit"]["before"]["p"]
    assert not summary["unsuited_events"]
    old, new = (
        {name: value for device in read_dyr(path).devices for name, value in device.values.items()}
        for path in (STARTER / "plant.dyr", folder / "fitted.dyr")
    )
    assert {name for name in old if old[name] != new[name]} == TRUTH.keys()
    determined = estimate.tables["plant"].set_index("name")["determined"]
    assert determined["Xdp"]
    assert not determined["TR"]
    assert (folder / "figures/play_in.png").exists()


def test_the_gradient_passes_the_taylor_test():
    assert study_of(STARTER / "job.toml").check().summary["taylor_order"] > 1.9


def test_untidy_records_off_the_nominal_frequency_do_no_harm(table):
    untidy = table.assign(va=(table["va"] + 360 * 0.03 * table["time"] + 180) % 360 - 180).drop([200, 201, 333])
    untidy.loc[150, ["vm", "va", "p", "q"]] = 0.0
    untidy.loc[400, "p"] += 80
    untidy.loc[450, "va"] += 3
    estimate = pv.fit(problem(untidy, events=[{}, {"window": (1, 8)}]))
    assert_near_the_truth(estimate)
    assert "Set aside 2 sample(s)" in str(estimate)


def test_a_model_that_lacks_its_governor_is_doubted(table):
    fitted = problem(table, ratings={"ignore": ["tgov1"]}, parameters={"H": {}}, uncertainty={"guesses": False})
    assert "does NOT explain event 1" in pv.fit(fitted).result.findings[0]


def test_a_real_export_is_read_as_it_is_with_its_currents():
    """No model comes with it, so the starter's stands in. Its powers are worked out here from the file's own rows."""
    file = shared("data/pmu/ambient_and_ringdown.csv")
    rows = pd.read_csv(file)
    turned = np.exp(1j * np.radians(rows["VoltageAng"] - rows["CurrentAng"]))
    powers = 3e-6 * rows["VoltageMag"] * rows["CurrentMag"] * turned
    times = (pd.to_datetime(rows["Timestamp"]) - pd.to_datetime(rows["Timestamp"][0])).dt.total_seconds()
    stated = problem(file, ratings={"kv": 345, "frequency": 60}, observations={"voltage_unit": "V"})
    result = pv.simulate(stated)
    read = result.tables["play_in"].dropna()
    assert len(read) > 0.99 * len(rows)
    nearest = np.searchsorted(times, read["time"] - 0.01)
    np.testing.assert_allclose(read["time"], times[nearest], atol=2e-3)
    np.testing.assert_allclose(read["p"] + 1j * read["q"], powers[nearest], rtol=1e-9)
    assert "gaps of over 0.25 s" in str(result)


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ({}, {"observations": {"voltage_unit": "V"}}, 'would suit .* "kV" with line_to_line = true'),
        ({}, {"ratings": {"kv": None}}, "model.kv"),
        ({}, {"ratings": {"mva": 100}}, "starts at 31.* MVA, but model.mva is 100"),
        ({"va": 0.0}, {}, "va never moves"),
        ({"va": np.nan}, {}, "its angle va or frequency f"),
        ({"q": np.nan}, {}, "needs both p and q"),
        ({"f": 60.0}, {}, "look at model.frequency"),
        ({}, {"parameters": {"KAA": {}}}, "did you mean KA"),
        ({}, {"parameters": {"H": -1}}, "H must be positive"),
        ({}, {"events": [{"window": (30, 40)}]}, r"events\[1\] has no 30 samples"),
        ({}, {"dyr": ROOT / "parinv/starters/grid/valley.dyr", "ratings": {"bus": 4}}, "'A' at bus 4, 'B' at bus 4"),
    ],
)
def test_bad_input_is_named(table, change, keys, message):
    with pytest.raises(InputError, match=message):
        problem(table.assign(**change), **keys)


def test_only_the_plants_own_records_need_to_be_supported(table, tmp_path):
    for bus in (2, 7):
        (tmp_path / f"{bus}.dyr").write_text((STARTER / "plant.dyr").read_text() + f"{bus} 'PSS9Z' 1 1.0 2.0 /\n")
    assert list(problem(table, tmp_path / "7.dyr").unknowns) == list(TRUTH)
    with pytest.raises(InputError, match=r"PSS9Z \(line 7\)"):
        problem(table, tmp_path / "2.dyr")
