"""Switches: their events are located, they slide where they must, and their derivatives are exact."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sympy
from dynamics.test_dynamics import check_derivatives, integrator
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from support import ROOT, asked, comparison, python
from sympy import Abs, Max, Min, sign, sqrt

from parinv.base.errors import InputError
from parinv.dynamics import SCHEMES, Part, Paths, System, Timeline
from parinv.dynamics.switches import switched, with_signs
from parinv.job.execute import study_of
from parinv.taylor import taylor_test

x, v, y, m, a, b, u, w, t = sympy.symbols("x v y m a b u w t")
ORDERS = {"backward-euler": 1, "euler": 1, "trapezoid": 2, "tr-bdf2": 2, "rk4": 4}
FAULTS = ROOT / "tests/faults"


def on(argument):
    return (1 + sign(argument)) / 2


SYSTEMS = {
    # Switches in time, on an algebraic variable that jumps with a held input, and on an input.
    "mixed": System.of_equations(
        {x: v + on(u), v: -a * sympy.sin(x) - b * sign(y) + on(t - b * 2)},
        {y: y + y**3 / 3 - x - w * on(t - b * 2)},
        parameters=[a, b],
        inputs=[u],
        held=[w],
    ),
    # Two blocks with dry friction, one on the other, and the force on the lower one.
    "friction": System.of_equations(
        {x: v, v: u - a * x - b * sign(v) + b / 2 * sign(y - v), y: -b / 2 * sign(y - v)},
        outputs={x: x, y: y, "force": b * sign(v)},
        parameters=[a, b],
        inputs=[u],
    ),
    "block": System.of_equations({x: v, v: -a * x - b * sign(v)}, parameters=[a, b]),
    "heater": System.of_equations({x: a * Max(sign(1 - x), 0) - b * t * x, y: sign(1 - x) ** 2}, parameters=[a, b]),
    "hysteresis": System.of_equations({x: a * (1 + m) - x}, {m: m - sign(1 - x + b * m)}, {x: x}, parameters=[a, b]),
    "pulse": System.of_equations({x: on(t - a) - on(t - b) + sign(u)}, parameters=[a, b], inputs=[u]),
}


@cache
def solver(name, scheme):
    return integrator(SYSTEMS[name], scheme)


def end_of(name, scheme, steps, duration, initial, parameters):
    return (
        solver(name, scheme).run(Paths(Timeline.regular(duration / steps, steps), initial, parameters)).outputs[0, -1]
    )


def order_of(error):
    """Events fall anywhere in their steps, so the error is uneven, and its slope is taken over many steps' lengths."""
    steps = np.geomspace(100, 1600, 13).astype(int)
    return -np.polyfit(np.log(steps), np.log([error(count) for count in steps]), 1)[0]


@pytest.mark.parametrize(
    ("fault", "values"),
    [("switch-time", {"k": 0.496, "u": 1.987, "t0": 3.298}), ("state-threshold", {"u": 1.001, "q": 0.751})],
)
def test_a_switch_is_fitted_and_passes_the_check(fault, values):
    study = study_of(FAULTS / fault / "job.toml")
    summary = study.invert().summary
    assert summary["status"] == "converged"
    assert asked(summary) == pytest.approx(values, abs=5e-4)
    assert summary["standard_errors"][list(values)[-1]] == pytest.approx(0.002, abs=5e-4)
    assert study.check().summary["taylor_order"] == pytest.approx(2, abs=0.1)


def test_a_switch_written_as_a_ratio_is_fitted_from_its_bound():
    rate = "model.rates.x='-k*x + 0.5*u + 0.5*(t - t0)/abs(t - t0)*u'"
    summary = study_of(FAULTS / "switch-time/job.toml", rate, "parameters.t0.start=0", "scan=0").invert().summary
    assert summary["parameters"]["t0"] == pytest.approx(3.298, abs=5e-4)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_keeps_its_order_through_events(scheme):
    def rates(time, state, side, late):
        return state[1] + 1, -2 * np.sin(state[0]) - 0.3 * side + late

    def crossing(time, state, side, late):
        return side * state[0]

    crossing.terminal, crossing.direction = True, -1
    time, exact, side = 0.0, [1.0, -3.0], 1
    while time < 6:
        span, late = ((time, 0.6), 0) if time < 0.6 else ((time, 6), 1)
        found = solve_ivp(rates, span, exact, "DOP853", args=(side, late), events=crossing, rtol=1e-13, atol=1e-13)
        time, exact, side = found.t[-1], found.y[:, -1], -side if found.status else side
    assert side == 1 and exact[0] > 0

    def error(steps):
        series = {"u": np.ones(steps + 1), "w": np.zeros(steps + 1)}
        paths = Paths(Timeline.regular(6 / steps, steps), [1, -3, 0], [2, 0.3], series)
        return np.linalg.norm(solver("mixed", scheme).run(paths).outputs[0, -1, :2] - exact)

    assert order_of(error) == pytest.approx(ORDERS[scheme], abs=0.15)


@pytest.mark.parametrize("name", ["mixed", "friction"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_derivatives_are_exact_for_paths_with_events_of_their_own(scheme, name):
    random = np.random.default_rng(1)
    timeline = Timeline(np.cumsum(random.uniform(0.05, 0.15, 61)), np.arange(61))
    waves = 0.5 * np.sin(timeline.times + np.arange(11)[:, None])
    series = {"u": waves, "w": np.repeat(random.normal(size=(11, 16)), 4, axis=1)[:, :61]}
    paths = Paths(timeline, [0.6, 0.3, 0.1], [2, 0.3], series)
    check_derivatives(solver(name, scheme), paths)
    alone = replace(paths, series={key: rows[5] for key, rows in series.items()})
    assert solver(name, scheme).run(alone).outputs[0] == pytest.approx(solver(name, scheme).run(paths).outputs[5])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_block_with_dry_friction_sticks_where_it_should(scheme):
    """Each half swing takes 2 b/a off the amplitude, until the spring is weaker than the friction."""
    for steps in (600, 2400):
        position, speed = end_of("block", scheme, steps, 12, [1, 0], [1, 0.155])
        assert position == pytest.approx(6 * 0.155 - 1, abs=3 * (12 / steps) ** ORDERS[scheme])
        assert abs(speed) < 1e-14


@pytest.mark.parametrize("scheme", ["backward-euler", "tr-bdf2", "rk4"])
def test_a_thermostat_holds_its_temperature_until_the_heater_is_too_weak(scheme):
    """It reaches 1 before t = 1, and slides until t = 4. The square of a sign that chatters is 1."""
    assert end_of("heater", scheme, 30, 3, [0, 0], [2, 0.5]) == pytest.approx([1, 3], abs=1e-13)
    exact = solve_ivp(lambda time, heat: 2 - time * heat / 2, (4, 6), [1], rtol=1e-12, atol=1e-12).y[0, -1]
    order = order_of(lambda steps: abs(end_of("heater", scheme, steps, 6, [0, 0], [2, 0.5])[0] - exact))
    assert order > min(ORDERS[scheme], 2) - 0.2
    check_derivatives(solver("heater", scheme), Paths(Timeline.regular(0.13, 50), [0, 0], [2, 0.5]))


def test_a_thermostat_with_hysteresis_has_its_period():
    period = 2 * np.log(1.2 / 0.8)
    assert end_of("hysteresis", "rk4", 400, 5 * period, [1, 1], [1, 0.2]) == pytest.approx([1], abs=1e-8)
    check_derivatives(solver("hysteresis", "rk4"), Paths(Timeline.regular(period / 6, 50), [1, 1], [1, 0.2]))


@given(*[st.one_of(st.floats(0, 0.9), st.sampled_from([0, 0.25, 0.5]))] * 2)
def test_switches_may_share_a_step_or_an_instant_or_fall_on_a_step(begin, end):
    paths = Paths(Timeline.regular(0.25, 4), [0], [begin, end], {"u": np.zeros(5)})
    outputs, tangents, _ = solver("pulse", "trapezoid").run(paths, np.eye(3))
    assert outputs[0, -1, 0] == pytest.approx(end - begin, abs=1e-12)
    assert tangents[0, :, -1, 0] == pytest.approx([1, -1, 1])


def test_a_pulse_that_begins_and_ends_within_one_step_is_found():
    pulse = integrator(System.of_equations({x: on(b**2 - (t - a) ** 2)}, parameters=[a, b]), "rk4")
    outputs, tangents, _ = pulse.run(Paths(Timeline.regular(1, 3), [0], [1.3, 0.01]), np.eye(3))
    assert [outputs[0, -1, 0], *tangents[0, :, -1, 0]] == pytest.approx([0.02, 1, 0, 2], abs=1e-9)


def test_a_relay_that_is_far_faster_than_the_steps_keeps_its_band():
    outputs = solver("hysteresis", "tr-bdf2").run(Paths(Timeline.regular(0.1, 50), [0, 1], [1.5, 1e-6])).outputs
    assert outputs[0, 5:] == pytest.approx(1, abs=2e-6)


def test_the_sign_of_an_input_that_is_off_is_zero():
    paths = Paths(Timeline.regular(1, 6), [0], [9, 9], {"u": [0, 0, 3, -1, 0, 0, 2]})
    assert np.diff(solver("pulse", "trapezoid").run(paths).outputs.ravel()) == pytest.approx([0, 1, 0.5, -1, 0, 1])


def test_an_input_that_rests_on_its_threshold_has_the_sign_zero():
    relay = integrator(System.of_equations({x: sign(u - 0.3)}, inputs=[u]), "euler")
    assert not relay.run(Paths(Timeline.regular(1, 3), [0], [], {"u": np.full(4, 0.3)})).outputs.any()


def test_the_solution_is_continuous_as_events_pass_from_step_to_step():
    frictions = np.linspace(0.145, 0.165, 2001)
    paths = Paths(Timeline.regular(0.1, 120), [1, 0], np.column_stack([np.ones(2001), frictions]))
    ends = solver("block", "tr-bdf2").run(paths).outputs[:, -1, 0]
    assert np.diff(ends) / np.diff(frictions) == pytest.approx(6, rel=0.05)


def test_copies_of_a_part_share_a_switch_or_have_their_own():
    copies = [{"x": "x", "level": 1.0}, {"x": "y", "level": "a"}]
    system = System(
        [Part({"x": on(sympy.Symbol("level") - x)}, copies=copies)], ["x", "y"], [], ["a"], outputs=["x", "y"]
    )
    assert integrator(system).run(Paths(Timeline.regular(0.3, 9), [0, 0], [2])).outputs[0, -1] == pytest.approx([1, 2])
    assert len(switched(System.of_equations({x: sign(x - y), y: sign(2.0 * y - 2.0 * x)})).guards) == 2


@pytest.mark.parametrize(
    "written",
    [
        *((x - a) / Abs(x - a), 0.5 * (x - a) / Abs(a - x) * y, Abs(x) / x, x / sqrt(x**2.0), sqrt(x**2) / x),
        *((x + Abs(x)) / (2 * Abs(x)), Max(x - a, 0.0) / (x - a), Min(x, 0) / x, sign(Max(x, 0)), sign(Min(0, x - a))),
    ],
    ids=str,
)
def test_other_ways_to_write_a_switch_become_signs(written):
    rewritten = with_signs(written)
    assert len(switched(System.of_equations({x: rewritten, y: 0}, parameters=[a])).guards) == 2
    assert not rewritten.has(Abs, Max, Min)
    for value in (-2.5, 0.5, 3):
        point = {x: value, a: 1, y: 7}
        assert float(rewritten.subs(point)) == pytest.approx(float(written.subs(point)))


@pytest.mark.parametrize(
    "rate",
    [Abs(x) / (1 + Abs(x)), Max(x, 0), sign(x - y) * sqrt(a * Abs(y - x)), sign(x) * x**2.0, sign(a - w), x / (1 + x)],
    ids=str,
)
def test_what_does_not_jump_within_a_step_is_no_switch(rate):
    assert with_signs(rate) == rate
    assert switched(System.of_equations({x: rate, y: 0}, outputs={v: sign(x)}, parameters=[a], held=[w])) is None


RELAY = """
[model]
kind = "equations"
dt = 0.05
rates = { x = "gain*(1 + sign(level - x))/2 - x + load" }
initial = { x = 0 }
[parameters]
gain = { start = 1.5, bounds = [0.5, 4] }
level = { start = 0.8, bounds = [0.2, 2] }
[forcing.load]
mean = 0
std = 0.5
length = 0.5
[observations]
duration = 3
interval = 0.25
noise = 0.02
batches = 20
[truth]
gain = 2
level = 1
"""


@pytest.mark.parametrize("derivatives", ["tangent", "adjoint"])
def test_an_ensemble_with_a_relay_has_its_gradient(tmp_path, derivatives):
    (tmp_path / "job.toml").write_text(RELAY)
    [ensemble] = comparison(study_of(tmp_path / "job.toml", "scenarios=20", "uncertainty.guesses=false")).ensembles

    def function(parameters):
        simulation = replace(ensemble, derivatives=derivatives).at(parameters)
        outputs = simulation.forward(range(20))
        simulation.pull_back(range(20), outputs)
        return np.vdot(outputs, outputs) / 2, simulation.gradient()

    # Each end of a slide makes a slight corner, so the step must shrink until none is within it.
    test = taylor_test(function, np.array([1.5, 0.8]), np.array([1, -0.6]), step=1e-4)
    assert test.order == pytest.approx(2, abs=0.1)


def test_ranks_agree_on_an_ensemble_with_a_relay(tmp_path):
    (tmp_path / "job.toml").write_text(RELAY)
    cases = json.dumps([[str(tmp_path / "job.toml"), "scenarios=21"]])
    one, two = (python(ROOT / "tests/equations_ranks.py", cases, ranks=ranks) for ranks in (1, 2))
    assert two == pytest.approx(one, rel=1e-9)


def test_a_correction_finds_the_leak_beside_a_switch(tmp_path):
    times = np.linspace(0, 8, 81)
    levels = np.exp(-times / 10) + 20 * np.maximum(1 - np.exp(-(times - 3.33) / 10), 0)
    pd.DataFrame({"time": times, "x": levels}).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "job.toml").write_text("""
[model]
kind = "equations"
scheme = "rk4"
rates = { x = "1 + sign(t - t0)" }
initial = { x = 1 }
[parameters]
t0 = { start = 3, bounds = [0, 8] }
[observations]
file = "data.csv"
[correction]
kind = "linear"
""")
    study = study_of(tmp_path / "job.toml")
    assert study.check().summary["taylor_order"] == pytest.approx(2, abs=0.1)
    result = study.invert()
    assert result.summary["parameters"]["t0"] == pytest.approx(3.33, abs=1e-4)
    assert result.tables["correction"].value[0] == pytest.approx(-0.1, abs=1e-4)


def test_a_forcing_that_no_equation_uses_is_refused(tmp_path):
    (tmp_path / "job.toml").write_text(RELAY.replace(" + load", ""))
    with pytest.raises(InputError, match=r"forcing\.load has no effect"):
        study_of(tmp_path / "job.toml")
