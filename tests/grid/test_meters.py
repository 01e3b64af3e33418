"""Currents and powers, of machines and of branches."""

import math

import numpy as np
import pytest
from support import ROOT

import parinv as pv
from parinv.base.errors import InputError

CASE = ROOT / "parinv/starters/grid/valley"


@pytest.fixture(scope="module")
def grid():
    return pv.Grid(CASE.with_suffix(".raw"), CASE.with_suffix(".dyr"))


@pytest.fixture(scope="module")
def branch(grid):
    """The one that leaves machine 2."""
    [(far,)] = [set(each.buses) - {2} for each in grid.system.case.branches if 2 in each.buses]
    return f"2_to_{far}"


@pytest.fixture(scope="module")
def records(grid, branch):
    quantities = ["vm", "va", "im", "ia", "p", "q", f"p_{branch}", f"q_{branch}"]
    observations = {"buses": [2], "quantities": quantities, "noise": 0, "duration": 1}
    problem = grid.problem(events=[{"fault": 7, "at": 0.3, "until": 0.35}], observations=observations)
    return pv.simulate(problem).tables["observations"]


def test_a_machines_power_is_the_power_flows_and_goes_on_into_its_branch(grid, branch, records):
    system = grid.system
    power = records["p_2"] + 1j * records["q_2"]
    assert power[0] == pytest.approx(system.case.mva * system.flow.generation[system.machines[1].generator])
    assert np.ptp(records["p_2"]) > 10
    np.testing.assert_allclose(records[f"p_{branch}"] + 1j * records[f"q_{branch}"], power, rtol=1e-6)
    megavolts = records["vm_2"] * system.case.buses[2].kv / 1000
    turned = np.exp(1j * np.radians(records["va_2"] - records["ia_2"]))
    np.testing.assert_allclose(math.sqrt(3) * megavolts * records["im_2"] * turned, power, rtol=1e-9)


@pytest.mark.parametrize(("factor", "advice"), [(0.01, "observations.power_unit"), (-1, "change the signs")])
def test_powers_that_cannot_be_the_machines_are_refused(grid, records, factor, advice):
    with pytest.raises(InputError, match=advice):
        grid.problem(records.assign(p_2=factor * records["p_2"]), parameters={"H": {}})
