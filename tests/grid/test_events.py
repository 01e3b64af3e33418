"""Events on a network: the currents and powers that PMUs see of them, and the state that they start from."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT

import parinv as pv
from parinv.base.errors import InputError

FILES = [ROOT / f"parinv/starters/grid/valley.{suffix}" for suffix in ("raw", "dyr")]
STEP = {"at": 0.51, "voltage_step": 0.02, "power_step": -0.03}
EVENTS = [
    {"generator": 2, **STEP},
    {"load": 7, "mw": 50, "at": 3.01, "until": 3.51},
    {"trip_generator": "4_b", "at": 4.01},
]
QUANTITIES = ["vm", "va", "p", "q", "im_2", "ia_2", "vm_6", "va_6", "p_6_to_2", "q_6_to_2", "p_2_to_6", "q_2_to_6"]


def problem(records=None, grid=None, **observations):
    keys = {"events": EVENTS, "parameters": {"H_1": {}}, "observations": {"quantities": QUANTITIES, **observations}}
    return (grid or pv.Grid(*FILES, scheme="trapezoid")).problem(records, **keys)


@pytest.fixture(scope="module")
def records():
    return pv.simulate(problem(noise=0, duration=6)).tables["observations"]


def test_a_machines_power_is_the_power_flows_and_goes_on_into_its_branch(records):
    power = records["p_2"] + 1j * records["q_2"]
    assert power[0].real == pytest.approx(300)
    np.testing.assert_allclose(records["p_2_to_6"] + 1j * records["q_2_to_6"], power, rtol=1e-6)
    turned = np.exp(1j * np.radians(records["va_2"] - records["ia_2"]))
    np.testing.assert_allclose(math.sqrt(3) * 0.018 * records["vm_2"] * records["im_2"] * turned, power, rtol=1e-9)
    loss = 0.003 * 400 * np.abs(power / 400 / records["vm_2"]) ** 2
    np.testing.assert_allclose(records["p_2_to_6"] + records["p_6_to_2"], loss, rtol=1e-4)


def test_each_event_moves_the_powers_as_it_should(records):
    total, times = records[["p_1", "p_2", "p_3", "p_4_A", "p_4_B"]].sum(axis=1), records["time"]
    assert np.ptp(total[times < 0.51]) < 1e-6
    assert 0.005 < records["vm_2"][89] - records["vm_2"][0] < 0.03
    gains = records[60:90].mean() - records.iloc[0]
    assert gains["p_2"] < 0 < gains["p_1"]
    # The voltages sag at once, so the other loads give up a part.
    assert 35 < total[91] - total[90] < 50
    assert 35 < total[105] - total[106] < 50
    assert records["p_4_B"][120] > 150
    assert not records["p_4_B"][121:].any()
    assert records["p_4_A"][121] > records["p_4_A"][120] + 50


def test_the_gradient_through_them_passes_the_taylor_test(records):
    assert (
        pv.check(problem(records.assign(p_1=records["p_1"] + records["time"] ** 2 / 9))).summary["taylor_order"] > 1.9
    )


@pytest.mark.parametrize(("factor", "advice"), [(0.01, "observations.power_unit"), (-1, "change the signs")])
def test_powers_that_cannot_be_the_machines_are_refused(records, factor, advice):
    with pytest.raises(InputError, match=advice):
        problem(records.assign(p_2=factor * records["p_2"]))


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"trip_generator": 4}, 'there are "4_A", "4_B"'),
        ({"generator": 3, "power_step": 0.1}, "has no governor"),
        ({"load": 7}, "give the size of the step"),
        ({"load": 77, "mw": 1}, "has no bus 77"),
        ({"trip_generator": 1, "until": 2}, "until has no effect"),
    ],
)
def test_events_that_cannot_happen_are_refused(event, message):
    with pytest.raises(InputError, match=message):
        pv.Grid(*FILES).problem(events=[{"at": 1, **event}])


def test_a_fit_starts_at_the_frequency_and_the_dispatch_of_the_records(records, tmp_path):
    raw = FILES[0].read_text().replace("240.0, 0.0", "220.0, 0.0").replace("-50.0, 1.02", "-50.0, 1.04")
    (tmp_path / "other.raw").write_text(raw)
    fast = records.assign(**{k: records[k] + 7.2 * records["time"] + 100 for k in records if k[:2] in ("va", "ia")})
    stated = problem(fast, pv.Grid(tmp_path / "other.raw", FILES[1], scheme="trapezoid"))
    np.testing.assert_allclose(stated.terms[0].data.columns["va_1"][0], records["va_1"] + 100, atol=1e-6)
    estimate = pv.fit(replace(stated, scan=0))
    flow = estimate.tables["power_flow"].set_index("bus")
    assert flow["generation MW"][1] == pytest.approx(240, abs=1)
    assert flow["vm"][3] == pytest.approx(1.02, abs=1e-3)
    assert estimate.values["H_1"] == pytest.approx(3.6, rel=0.01)
    assert "+20 mHz from the nominal" in str(estimate)


@pytest.mark.parametrize("place", ["currents", "beyond the step-up", "frequency"])
def test_a_play_in_finds_the_values_of_a_machine_in_the_network(records, place):
    """The plant's DYR file is wrong in these three, and its set points are stepped."""
    keys = {"mva": 400, "kv": 18, "frequency": 50, "impedance": (0.002, 0.21)}
    own = records[["time", "vm_2", "va_2", "im_2", "ia_2"]].rename(columns=lambda name: name.removesuffix("_2"))
    if place == "beyond the step-up":
        own = own[["time"]].assign(vm=records["vm_6"] / 1.025, va=records["va_6"])
        own, keys["step_up"] = own.assign(p=-records["p_6_to_2"], q=-records["q_6_to_2"]), (0.003, 0.13)
    elif place == "frequency":
        rate = np.gradient(np.unwrap(records["va_2"], period=360), records["time"]) / 360
        own = own[["time", "vm"]].assign(f=50.02 + rate, p=records["p_2"], q=records["q_2"])
    plant = pv.Plant(ROOT / "parinv/starters/plant/plant.dyr", **keys)
    fitted = {"parameters": {"H": {}, "KA": {}, "R": {}}, "uncertainty": {"guesses": False}}
    values = pv.fit(plant.problem(own, events=[STEP], **fitted)).values
    tolerance = 0.05 if place == "frequency" else 0.01
    np.testing.assert_allclose([values[name] for name in ("H", "KA", "R")], [5.2, 40, 0.05], rtol=tolerance)
