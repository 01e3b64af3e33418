"""The compiled integrator: its values, orders, derivatives and failures."""

from dataclasses import replace

import numpy as np
import pytest
import sympy
import three_bus
import three_bus_system
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from support import taylor_order

from parinv.base.errors import InputError, SolveError
from parinv.base.randomness import Stream
from parinv.dynamics import (
    SCHEMES,
    Ensemble,
    ForcingDraws,
    Integrator,
    Kernels,
    Part,
    Paths,
    Process,
    Start,
    System,
    Timeline,
    elimination,
    modes,
    non_windup,
)

x, v, y, z, a, b, u, w, t = sympy.symbols("x v y z a b u w t")


def integrator(system, scheme="backward-euler"):
    return Integrator(Kernels(system), scheme, np.full(len(system.variables), 0.5))


def loads(count, timeline, size=1.0):
    draws = ForcingDraws(dict.fromkeys("PQ", Process(0.002**0.5, offset=0.1)), Stream(1), timeline.times)(range(count))
    return {"P": 1.25 + 0.1 * size * draws["P"], "Q": 0.5 + 0.05 * size * draws["Q"]}


@pytest.fixture(scope="module")
def grid():
    return three_bus_system.integrator()


def test_paths_agree_with_the_reference_solver(grid):
    timeline = Timeline.regular(0.01, 1000)
    series = loads(3, timeline)
    outputs = grid.run(Paths(timeline, three_bus.X0, [10.0], series)).outputs
    for path, p, q in zip(outputs, series["P"], series["Q"], strict=True):
        assert np.abs(path - three_bus.integrate(10.0, p, q))[1:].max() < 1e-10
    assert grid.rescues == 0


def test_the_steady_state_holds_and_is_found(grid):
    mean = {"P": np.full(1001, 1.25), "Q": np.full(1001, 0.5)}
    outputs = grid.run(Paths(Timeline.regular(0.01, 1000), three_bus.X0, [10.0], mean)).outputs
    assert np.abs(outputs - three_bus.X0).max() < 1e-9
    rough = dict(zip(three_bus_system.NAMES, three_bus.X0.round(1), strict=True))
    point, _ = Start(guesses=rough).solve(grid.kernels, np.array([10.0]), [1.25, 0.5])
    assert np.abs(three_bus.rhs(point[:15], 1.25, 0.5)).max() < 1e-10
    assert point[1:7] == pytest.approx(three_bus.X0[1:7], abs=1e-8)


def test_voltage_magnitudes_do_not_depend_on_the_inertia(grid):
    timeline = Timeline.regular(0.01, 1000)
    light, heavy = (grid.run(Paths(timeline, three_bus.X0, [m], loads(9, timeline))).outputs for m in (5.0, 30.0))
    assert np.abs(light[..., 10] - heavy[..., 10]).max() > 0.1
    assert (
        np.abs(np.hypot(light[..., 9:12], light[..., 12:]) - np.hypot(heavy[..., 9:12], heavy[..., 12:])).max() < 1e-12
    )


def test_a_path_does_not_depend_on_its_neighbours(grid):
    timeline = Timeline.regular(0.01, 100)
    series = loads(11, timeline)
    together = grid.run(Paths(timeline, three_bus.X0, [10.0], series)).outputs
    alone = grid.run(Paths(timeline, three_bus.X0, [10.0], {name: rows[5] for name, rows in series.items()})).outputs
    assert np.array_equal(together[5], alone[0])


def test_a_collapse_is_reported_by_scenario_and_time(grid):
    timeline = Timeline.regular(0.01, 100)
    series = loads(20, timeline)
    series["P"][12, 42:] = 30.0
    with pytest.raises(SolveError, match=r"scenario 113 has no solution at t = 0\.42 with m = 10"):
        grid.run(Paths(timeline, three_bus.X0, [10.0], series, first=100))


def test_an_explicit_path_that_blows_up_is_reported():
    with pytest.raises(SolveError, match="scenario 2 has no solution at t = 1"):
        integrator(System.of_equations({x: x**2}), "rk4").run(Paths(Timeline.regular(0.01, 200), [[0.1], [1.0]]))


PENDULUM = System.of_equations(
    {x: v, v: -a * sympy.sin(x) - b * y + u * sympy.cos(t)},
    {y: y + y**3 / 3 - b * v - w},
    {x: x, y: a * y * u},
    parameters=[a, b],
    inputs=[u],
    held=[w],
)
FREE_PENDULUM = System.of_equations(
    {x: v, v: -a * sympy.sin(x) - b * v + u * w}, parameters=[a, b], inputs=[u], held=[w]
)


@pytest.mark.parametrize(
    ("scheme", "order"), [("backward-euler", 1), ("euler", 1), ("trapezoid", 2), ("tr-bdf2", 2), ("rk4", 4)]
)
def test_each_scheme_has_its_order_through_a_jump(scheme, order):
    def rates(time, state, jump):
        half = 1.5 * (0.3 * state[1] + jump)
        root = np.cbrt(half + np.hypot(half, 1)) + np.cbrt(half - np.hypot(half, 1))
        return state[1], -2 * np.sin(state[0]) - 0.3 * root + (1 + time) * np.cos(time)

    exact = [1.0, 0.0]
    for span, jump in (((0, 1), 0.0), ((1, 2), 1.0)):
        exact = solve_ivp(rates, span, exact, "DOP853", args=(jump,), rtol=1e-13, atol=1e-13).y[:, -1]
    solver, errors = integrator(PENDULUM, scheme), []
    for steps in (64, 128):
        timeline = Timeline.regular(2 / steps, steps)
        series = {"u": 1 + timeline.times, "w": 1.0 * (timeline.times >= 1)}
        errors.append(abs(solver.run(Paths(timeline, [1, 0, 0], [2, 0.3], series)).outputs[0, -1, 0] - exact[0]))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.15)


def check_derivatives(solver, paths):
    """The adjoint by a Taylor test; the tangent and the recomputing adjoint against it."""
    random = np.random.default_rng(0)
    size = len(solver.system.unknowns)
    point = np.concatenate([paths.initial, paths.parameters])
    weights, direction = random.normal(size=solver.run(paths).outputs.shape), random.normal(size=len(point))

    def function(point):
        moved = replace(paths, initial=point[:size], parameters=point[size:])
        return np.vdot(solver.run(moved).outputs, weights), solver.pull_back(moved, weights).sum(axis=0)

    assert taylor_order(function, point, direction, step=1e-4) == pytest.approx(2, abs=0.1)
    gradients = solver.pull_back(paths, weights)
    tangents = solver.run(paths, np.eye(len(point))).tangents
    assert np.einsum("pdso,pso->pd", tangents, weights) == pytest.approx(gradients, rel=1e-9, abs=1e-9)
    for spacing in (7, paths.timeline.steps):
        assert solver.pull_back(paths, weights, solver.run(paths, spacing=spacing).tape) == pytest.approx(gradients)


@pytest.mark.parametrize("system", [PENDULUM, FREE_PENDULUM], ids=["dae", "ode"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_tangents_and_adjoints_are_exact(scheme, system):
    random = np.random.default_rng(1)
    timeline = Timeline(np.cumsum(random.uniform(0.02, 0.06, 41)), np.array([0, 3, 4, 20, 39]))
    series = {"u": random.normal(size=(11, 41)), "w": np.repeat(random.normal(size=(11, 11)), 4, axis=1)[:, :41]}
    check_derivatives(integrator(system, scheme), Paths(timeline, np.full(len(system.unknowns), 0.4), [2, 0.3], series))


FUNCTIONS = [
    *(f(x) for f in (sympy.sin, sympy.cos, sympy.tan, sympy.exp, sympy.tanh, sympy.atan, sympy.sinh, sympy.cosh)),
    *(sympy.Abs(x), sympy.sign(x), sympy.Max(x, a), sympy.Min(x, a), sympy.atan2(x, a), x**5, a**x, a**-1.5, a**0.3),
    *(sympy.atan2(a, x), sympy.atan2(-a, x), sympy.log(a), sympy.asin(1 / (1 + a)), sympy.acos(1 / (1 + a))),
]


@pytest.fixture(scope="module")
def calculator():
    outputs = {f"f{number}": function for number, function in enumerate(FUNCTIONS)}
    return integrator(System.of_equations({x: 0}, outputs=outputs, parameters=[a]), "euler")


@given(st.floats(-100, 100), st.floats(0.01, 5))
def test_functions_match_numpy(calculator, first, second):
    computed = calculator.run(Paths(Timeline.regular(1, 1), [first], [second])).outputs[0, 0]
    assert computed == pytest.approx(sympy.lambdify([x, a], FUNCTIONS)(first, second), rel=1e-14, abs=1e-300)


def test_arc_tangents_are_exact_all_round_the_circle():
    solver = integrator(System.of_equations({x: 0, y: 0}, outputs={z: sympy.atan2(y, x)}), "euler")
    points = np.vstack([np.random.default_rng(0).normal(size=(5000, 2)), [[0, 0], [1, 0], [-1, 0], [0, -2], [3, 3]]])
    angles = solver.run(Paths(Timeline.regular(1, 1), points)).outputs[:, 0, 0]
    np.testing.assert_allclose(angles, np.arctan2(points[:, 1], points[:, 0]), rtol=1e-15, atol=0)


def test_every_function_has_its_derivative(calculator):
    for first in (-0.7, 1.3):
        check_derivatives(calculator, Paths(Timeline.regular(1, 1), [first], [0.6]))


def test_a_pivot_that_passes_through_zero_is_rescued():
    """No one order suits a rotation at every angle."""
    turn = sympy.pi / 2 * t
    cos, sin = sympy.cos(turn), sympy.sin(turn)
    system = System.of_equations({x: y}, {y: cos * y + sin * z - a * x, z: cos * z - sin * y - 1}, parameters=[a])
    solver, paths = integrator(system), Paths(Timeline.regular(0.25, 12), [1.0, 0, 0], [0.7])
    states = solver.run(paths).outputs[0]
    angles = np.pi / 2 * paths.timeline.times
    assert states[:, 1] == pytest.approx(0.7 * states[:, 0] * np.cos(angles) - np.sin(angles), abs=1e-13)
    check_derivatives(solver, paths)
    assert solver.rescues > 0


def test_a_higher_index_is_refused():
    with pytest.raises(InputError, match="index is above 1"):
        integrator(System.of_equations({x: y}, {y: x - t}))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_limited_state_does_not_wind_up(scheme):
    system = System.of_equations({x: non_windup(3 * sympy.cos(t), x, -1, 1, 0.01)})
    path = integrator(system, scheme).run(Paths(Timeline.regular(0.01, 200), [0.0])).outputs.ravel()
    assert path.max() == pytest.approx(1, abs=1e-9)
    assert path[-1] == pytest.approx(1 + 3 * (np.sin(2) - 1), abs=0.02)


def ring(size):
    """Machines on a ring of lines, from two declarations. The first bus is held at 0, and two inertias are free."""
    machine = Part(
        {"x": v, "v": (u - v / 5 - 3 * sympy.sin(x - y)) / a, "y": 3 * sympy.sin(x - y)},
        {"z": a * v},
        [
            {"x": f"x{i}", "v": f"v{i}", "y": f"y{i}" if i else 0.0, "a": f"a{i}" if i < 2 else 1.0 + i % 3}
            for i in range(size)
        ],
    )
    ends = [(f"y{i}" if i else 0.0, f"y{(i + 1) % size}" if (i + 1) % size else 0.0) for i in range(size)]
    flow = b * sympy.sin(y - z)
    line = Part({"y": -flow, "z": flow}, copies=[{"y": one, "z": other, "b": 5.0} for one, other in ends])
    states, buses = [f"{name}{i}" for name in "xv" for i in range(size)], [f"y{i}" for i in range(1, size)]
    return System([machine, line], states, buses, ["a0", "a1"], ["u"], outputs=["z", "y1"])


def ring_paths(size):
    timeline = Timeline.regular(0.05, 30)
    return Paths(timeline, 0.1 * np.sin(np.arange(3 * size - 1)), [1.5, 2.5], {"u": np.sin(timeline.times) / 9})


def test_copies_of_parts_equal_the_equations_written_out(monkeypatch):
    system, equations = ring(4), {}
    for part in system.parts:
        for copy in part.copies:
            meaning = {sympy.Symbol(k): sympy.Symbol(c) if isinstance(c, str) else c for k, c in copy.items()}
            for name, term in (part.equations | part.outputs).items():
                equations[copy.get(name, name)] = equations.get(copy.get(name, name), 0) + term.xreplace(meaning)
    groups = ({name: equations[name] for name in names} for names in (system.states, system.algebraic))
    flat = System.of_equations(
        *groups, {z: equations["z"], "y1": sympy.Symbol("y1")}, parameters=["a0", "a1"], inputs=[u]
    )
    expected = integrator(flat, "trapezoid").run(ring_paths(4)).outputs
    monkeypatch.setattr(elimination, "WRITTEN_OUT", 0)
    solver = integrator(system, "trapezoid")
    assert solver.run(ring_paths(4)).outputs == pytest.approx(expected, abs=1e-13)
    assert solver.rescues == 0


def test_a_large_system_has_exact_derivatives_from_the_fixed_order():
    solver = integrator(ring(100), "trapezoid")
    check_derivatives(solver, ring_paths(100))
    assert solver.rescues == 0


def test_a_long_list_of_equations_is_folded_into_loops():
    cells = sympy.symbols("c0:300")
    rates = {cell: (1 + i / 300) * (cells[i - 1] - cell) - a * cell**2 for i, cell in enumerate(cells)}
    system = System.of_equations(rates, parameters=[a])
    assert len(system.parts) < 6
    start = np.cos(np.arange(300))
    end = integrator(system, "euler").run(Paths(Timeline.regular(0.1, 1), start, [0.5])).outputs[0, 1]
    assert end == pytest.approx(start + 0.1 * ((1 + np.arange(300) / 300) * (np.roll(start, 1) - start) - start**2 / 2))


def test_arrays_of_the_wrong_shape_never_reach_the_c(grid):
    with pytest.raises(InputError, match="P has shape"):
        grid.run(Paths(Timeline.regular(0.01, 10), three_bus.X0, [10.0], {"P": np.ones(10), "Q": np.ones(11)}))


@pytest.mark.parametrize(("derivatives", "memory"), [("tangent", 1e9), ("adjoint", 1e9), ("auto", 0), ("none", 1e9)])
@pytest.mark.parametrize("start", [Start(), Start({"x": a * b**2})], ids=["steady", "formula"])
def test_the_ensemble_differentiates_its_start_and_its_forcing(start, derivatives, memory):
    system = System.of_equations({x: v + a - x**3, v: b * u - v + x / 2}, parameters=[a, b], inputs=[u])
    timeline = Timeline.through([0.0, 0.5, 1.0], 0.1)
    draws = ForcingDraws({"u": Process(0.2)}, Stream(3), timeline.times, memory)
    model = Ensemble(integrator(system), timeline, start, draws, derivatives=derivatives, memory=memory)

    def function(parameters):
        simulation = model.at(parameters)
        outputs = simulation.forward(range(5))
        simulation.pull_back(range(5), outputs)
        return np.vdot(outputs, outputs) / 2, simulation.gradient()

    assert taylor_order(function, np.array([2.0, 0.7]), np.array([1.0, -0.6])) == pytest.approx(2, abs=0.1)


def test_modes_of_a_damped_oscillator():
    kernels = Kernels(System.of_equations({x: v, v: -y - v}, {y: y - 4.25 * x}))
    assert modes(kernels, np.zeros(4)) == pytest.approx([-0.5 + 2j, -0.5 - 2j])


class Basis:
    """A stream whose k-th scenario is the k-th unit vector, so that the draws' Gram matrix is their covariance."""

    def normal(self, scenarios, count):
        return np.eye(count)


@given(
    st.sampled_from(["gaussian", "ornstein-uhlenbeck"]),
    st.floats(-2.7, 2),
    st.sampled_from([0, 0.1]),
    st.integers(1, 150),
)
def test_forcings_have_their_covariance(kernel, exponent, offset, steps):
    times = 0.01 * np.arange(steps + 1)
    draws = Process(10**exponent, kernel, offset).draw(Basis(), range(0), times)
    lags = np.abs(times - times[:, None]) / 10**exponent
    assert np.abs(draws.T @ draws - np.exp(-(lags ** (2 if kernel == "gaussian" else 1))) - offset).max() < 1e-9


@given(st.lists(st.integers(1, 500), min_size=1, max_size=20, unique=True), st.floats(0.003, 2))
def test_steps_land_on_every_sample(ticks, dt):
    samples = np.sort(ticks) / 70
    timeline = Timeline.through(samples, dt)
    assert timeline.samples == pytest.approx(samples)
    assert timeline.times[0] == 0
    assert 0 < np.diff(timeline.times).min() <= np.diff(timeline.times).max() <= dt * 1.001
