"""Steady states in which some states are zero, and states of very different sizes."""

from itertools import product

import numpy as np
import pytest
import sympy
from dynamics.test_dynamics import integrator
from support import ROOT

from parinv.base.errors import SolveError
from parinv.dynamics import Kernels, Paths, Start, System, Timeline
from parinv.job.execute import study_of

angle, w, e, y, power, damping, inertia = sympy.symbols("angle w e y power damping inertia")
SETTINGS = list(product([0.0, 0.1, 0.5, 0.9], [0.0, 0.3, 2.0], [0.5, 3.0, 7.0]))


def swing(units):
    """A machine on an infinite bus, with its angle, its slip and its voltage in these units."""
    delta, slip, voltage = (state * unit for state, unit in zip((angle, w, e), units, strict=True))
    rates = (
        314.159 * slip,
        (power - 2 * voltage * sympy.sin(delta) - damping * y) / (2 * inertia),
        (2.2 - 3 * voltage + 2 * sympy.cos(delta)) / 5,
    )
    scaled = {state: rate / unit for state, rate, unit in zip((angle, w, e), rates, units, strict=True)}
    return System.of_equations(scaled, {y: y + y**3 - slip}, parameters=[power, damping, inertia])


@pytest.mark.parametrize(("pm", "d", "h"), list(product([0.5, 0.8], [0, 1], [3, 5])))
def test_a_swing_equation_has_its_equilibrium(pm, d, h):
    settings = f"parameters.Pm={pm}", f"parameters.D={d}", f"parameters.H={h}"
    findings = study_of(ROOT / "tests/faults/steady-swing/job.toml", *settings).check().findings
    assert "mode(s) at the steady state" in findings[-1]


@pytest.mark.parametrize("units", [(1, 1, 1), (1e-9, 1e9, 1), (1e8, 1e-8, 1e-10)], ids=str)
def test_rest_is_found_and_kept_at_every_setting_and_in_any_units(units):
    solver = integrator(swing(units), "trapezoid")
    start = Start(guesses=dict(zip(["angle", "w", "e"], np.divide([0.3, 0.01, 1.3], units), strict=True)))
    for setting in SETTINGS:
        point, slopes = start.solve(solver.kernels, np.array(setting), [])
        delta, slip, voltage = point[:3] * units
        assert abs(delta) < 0.5 and abs(slip) < 1e-30
        assert [2 * voltage * np.sin(delta), 3 * voltage - 2 * np.cos(delta)] == pytest.approx([setting[0], 2.2])
        stiffness = 2 * voltage * np.cos(delta) - 4 / 3 * np.sin(delta) ** 2
        assert slopes[0] * units[0] == pytest.approx([1 / stiffness, 0, 0], abs=1e-9)
        path = solver.run(Paths(Timeline.regular(0.01, 200), point[:4], setting)).outputs[0]
        assert np.abs((path - point[:4])[:, :3] * units).max() < 1e-11


@pytest.mark.parametrize("drag", [w * abs(w), w**3], ids=str)
def test_rest_under_a_drag_that_has_no_slope_at_zero(drag):
    kernels = Kernels(System.of_equations({w: -drag, e: 2 - e + w}))
    point, _ = Start(guesses={"w": 5.0, "e": 1.0}).solve(kernels, np.empty(0), [])
    assert point[:2] == pytest.approx([0, 2], abs=1e-12)


def test_a_slow_drift_is_not_taken_for_rest():
    with pytest.raises(SolveError, match="no steady state"):
        Start().solve(Kernels(System.of_equations({w: 1e-20 + w**2, e: 1e9 - e})), np.empty(0), [])
