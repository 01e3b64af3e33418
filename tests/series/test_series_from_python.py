"""Time series with no job: tables as data, priors, several terms, and fitted noises and lengths."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI
from support import ROOT, taylor_order

from parinv import Features, Known, Problem, Rule, Scalar, Term, fit, simulate
from parinv.base.errors import InputError
from parinv.base.parallel import Layout
from parinv.base.randomness import Stream
from parinv.data.records import read_records
from parinv.dynamics import Process
from parinv.grid.builder import Grid
from parinv.inference.ensembles import all_members, ensemble_moments
from parinv.inference.run import Run
from parinv.job.execute import study_of
from parinv.problem.formulation import Formulation
from parinv.series.equations import Equations
from parinv.series.settings import Forcing, Recording

TIMES = np.arange(200) / 50
DECAY = Equations({"x": "-k*x"}, initial={"x": 1}, dt=0.02, scheme="rk4")
LEVEL = Equations({"x": 0}, initial={"x": "level"}, dt=0.02, scheme="euler")
RATE = {"k": Scalar(2, bounds=(0.1, 5))}
MADE = Recording(duration=3, interval=0.2, batches=60)


def noise(seed, std=0.05):
    return np.random.default_rng(seed).normal(0, std, len(TIMES))


def decayed(seed=0):
    return np.exp(-0.7 * TIMES) + noise(seed)


def lag(**forcing):
    forcing = Forcing(**{"std": 1, "length": 0.3} | forcing)
    return Equations({"x": "P - k*x"}, initial={"x": 0}, dt=0.05, scheme="trapezoid", forcing={"P": forcing})


def order_of(problem):
    total = Formulation(problem, Run()).total()
    start = total.space.box.start
    return taylor_order(total, start, start * np.resize([1, -0.5, 0.7], len(start)), 1e-3)


def assert_near(estimate, truth, share):
    assert estimate.summary["status"] == "converged"
    for name, value in truth.items():
        assert abs(estimate.values[name] - value) < 3 * estimate.posterior.std(name) < 3 * share * value, name


def test_a_file_a_frame_and_arrays_are_the_same_data(tmp_path):
    dates = pd.Timestamp("2024-05-31") + pd.to_timedelta(TIMES, "s")
    frame = pd.DataFrame({"Time (s)": TIMES, "X [m]": decayed(), "other": 1.0, "note": "fine"})
    frame.to_csv(tmp_path / "x.csv", index=False)
    records = read_records(tmp_path / "x.csv")
    assert (list(records.columns), records.ignored) == (["X [m]", "other"], ["note"])
    forms = [records, frame, tmp_path / "x.csv", pd.DataFrame({"x": decayed()}, dates)]
    for data in [*forms, {"time": TIMES, "x": decayed()}, {"time": TIMES, "x": decayed()[None]}]:
        [given] = Formulation(Problem(RATE, [Term(DECAY, data)]), Run()).data
        assert given.times == pytest.approx(TIMES)
        assert given.columns["x"].tolist() == [decayed().tolist()]


def test_rounded_times_are_evened_for_a_random_model():
    records = read_records({"time": (np.arange(90) / 30).round(3), "x": np.zeros(90)})
    [given] = Formulation(Problem(RATE, [Term(lag(), records)]), Run()).data
    assert (records.interval, given.interval) == (None, pytest.approx(1 / 30, rel=1e-3))


def test_an_estimate_is_verified_and_forecast_on_other_records():
    estimate = fit(Problem(RATE, [Term(DECAY, {"time": TIMES, "x (m)": decayed()}, noise=0.05)]))
    assert_near(estimate, {"k": 0.7}, 0.02)
    assert estimate.verify({"time": TIMES, "x (cm)": 100 * decayed(1)})["calibration"] == "calibrated"
    assert estimate.verify({"time": TIMES, "x": decayed(1) + 0.1})["calibration"] == "too low"
    [row] = estimate.forecast([5.0], samples=100).itertuples()
    slope = 5 * np.exp(-5 * estimate.values["k"])
    assert (row.mean, row.std) == pytest.approx((slope / 5, slope * estimate.posterior.std("k")), rel=0.2)


def test_a_forecast_is_of_the_times_and_inputs_given_for_each_batch():
    driven = Equations({"x": "u - k*x"}, initial={"x": 1}, dt=0.02, scheme="rk4")
    estimate = fit(Problem(RATE, [Term(driven, {"time": TIMES, "u": 0 * TIMES, "x": decayed()}, noise=0.05)]))
    asked = {"batch": [1, 1, 2, 2], "time": [0, 1, 0, 0.5], "u": [0, 0, 0.7, 0.7]}
    forecast = estimate.forecast(asked, samples=20)
    assert forecast[["batch", "time"]].to_dict("list") == {"batch": asked["batch"], "time": asked["time"]}
    assert list(forecast["mean"]) == pytest.approx([1, np.exp(-0.7), 1, 1], abs=0.02)
    with pytest.raises(InputError, match="no column for the model's input 'u'"):
        estimate.forecast({"time": [0, 1]})
    with pytest.raises(InputError, match="give the input 'u' from t = 0 on"):
        estimate.forecast({"time": [5, 30], "u": [1, 1]})


@pytest.mark.parametrize(
    "clock",
    [lambda t: t, lambda t: t + 1000, lambda t: pd.Timestamp("2024-05-31") + pd.to_timedelta(t, "s")],
    ids=["from zero", "far from zero", "dates"],
)
def test_a_forecast_keeps_the_clock_of_the_fitted_records(clock):
    estimate = fit(Problem(RATE, [Term(DECAY, pd.DataFrame({"time": clock(TIMES), "x": decayed()}), noise=0.05)]))
    asked = np.array([4.5, 4.6])
    forecast = estimate.forecast(pd.DataFrame({"time": clock(asked)}), samples=20)
    assert forecast["mean"].to_numpy() == pytest.approx(np.exp(-0.7 * asked), abs=0.01)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: Scalar(5, (1, 2)), "Scalar: the start 5 lies outside the bounds"),
        (lambda: Scalar(1, sdt=2), r"Scalar: unknown key sdt; did you mean std\?"),
        (lambda: Equations({"x": "-x"}, initial={"x": 1}, dt=-1), "Equations: dt = -1: should be greater than 0"),
        (lambda: Problem({"k": 2.0}, [Term(DECAY)]), "the unknown 'k' must be a Scalar"),
        (lambda: Problem(RATE, Term(DECAY)), "give the terms as a list"),
        (lambda: Term({"x": "-x"}), "dict is no model"),
        (lambda: Term(DECAY, score="energy"), r"the score must be a Rule\(...\), not a str"),
        (lambda: Rule("energy"), "Rule: give keywords, out of kind, "),
    ],
)
def test_a_slip_in_a_program_gets_one_line(slip, message):
    with pytest.raises(InputError, match=message):
        slip()


def levels(world=MPI.COMM_SELF, groups=None):
    """Two records of one level, and a prior that is about as good as both."""
    terms = [Term(LEVEL, {"time": TIMES, "x": 3 + noise(n, std)}, noise=Known(std)) for n, std in enumerate([0.1, 0.2])]
    estimate = fit(Problem({"level": Scalar(3.02, std=0.006)}, terms), comm=world, groups=groups)
    return [estimate.values["level"], estimate.posterior.std("level"), estimate.posterior.sample(0)["level"]]


def test_terms_and_a_prior_add_their_information():
    weights = [200 / 0.1**2, 200 / 0.2**2, 1 / 0.006**2]
    value, error, _ = levels()
    assert value == pytest.approx(np.average([3 + noise(0, 0.1).mean(), 3 + noise(1, 0.2).mean(), 3.02], None, weights))
    assert error == pytest.approx(sum(weights) ** -0.5, rel=0.15)


def test_the_steps_of_each_term_are_halved():
    coarse = Equations({"x": "-k*x"}, initial={"x": 1}, dt=1)
    data = {"time": TIMES[::50], "x": (np.exp(-0.7 * TIMES) + noise(0, 1e-4))[::50]}
    estimate = fit(Problem({"k": Scalar(1, factor=2)}, [Term(coarse, data, noise=1e-4)] * 2))
    assert estimate.summary["halvings"] > 0 and estimate.summary["halvings_2"] > 0
    assert estimate.values["k"] == pytest.approx(0.7, abs=4e-4)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (DECAY, {}),
        (lag(), {"scenarios": 300}),
        (
            lag(),
            {"scenarios": 20, "data": Recording(duration=1, interval=0.2, batches=9), "score": Rule(kind="energy")},
        ),
        (lag(std="2*blur"), {"scenarios": 100, "features": Features(block=0.6)}),
        (lag(), {"scenarios": 20, "data": [0.2, 0.5, 0.9, 1.0, 1.7, 2.0]}),
    ],
    ids=["one path", "drawn", "energy", "also a size", "exact"],
)
def test_the_gradient_in_a_noise_has_order_two(model, options):
    term = Term(model, **{"data": MADE, "noise": "blur"} | options)
    assert order_of(Problem(RATE | {"blur": Scalar(0.1)}, [term], truth={"k": 1})) == pytest.approx(2, abs=0.1)


def test_the_noise_of_one_path_is_that_of_its_residuals():
    estimate = fit(Problem(RATE | {"blur": Scalar(1)}, [Term(DECAY, {"time": TIMES, "x": decayed()}, noise="blur")]))
    residuals = decayed() - np.exp(-estimate.values["k"] * TIMES)
    assert estimate.values["blur"] == pytest.approx(np.sqrt(np.mean(residuals**2)), rel=1e-3)
    assert estimate.posterior.std("blur") == pytest.approx(0.05 / 400**0.5, rel=0.3)


LENGTHS = [("ornstein-uhlenbeck", (0.05, 2)), ("gaussian", (0.2, 2)), ("gaussian", (0.01, 2))]


@pytest.mark.parametrize(("kernel", "bounds"), LENGTHS)
def test_the_gradient_in_a_length_has_order_two(kernel, bounds):
    term = Term(lag(length="memory", kernel=kernel), MADE, noise=0.02, scenarios=100)
    assert order_of(Problem(RATE | {"memory": Scalar(0.3, bounds)}, [term])) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(("length", "limits"), [(0.3, (0.2, 2)), (0.3, (0.01, 2)), (0.04, (0.01, 2))])
def test_a_fitted_length_has_its_covariance(length, limits):
    times = np.arange(40) / 20
    draws = Process(length, parameter="memory", limits=limits).draw(Stream(0), range(4000), times)
    assert np.mean(draws[:, :1] * draws, axis=0) == pytest.approx(np.exp(-((times / length) ** 2)), abs=0.06)


def statistics(world=MPI.COMM_SELF, kernel="gaussian"):
    """The records are made at a known length, and so by other draws than a fitted one has."""
    truth = Problem({"k": Scalar(1)}, [Term(lag(std=0.8, length=0.25, kernel=kernel), MADE, noise=0.05)])
    records = simulate(truth, comm=world).tables["observations"]
    unknowns = {"size": Scalar(0.5, factor=2), "memory": Scalar(0.4, (0.1, 1)), "blur": Scalar(0.1, factor=2)}
    model = lag(std="size", length="memory", kernel=kernel)
    term = Term(Equations(**dict(model) | {"constants": {"k": 1}}), records, noise="blur", scenarios=300)
    return Problem(unknowns, [term], scan=0)


@pytest.mark.parametrize("kernel", ["gaussian", "ornstein-uhlenbeck"])
def test_a_forcings_size_and_length_and_the_noise_are_found(kernel):
    assert_near(fit(statistics(kernel=kernel)), {"size": 0.8, "memory": 0.25, "blur": 0.05}, 0.3)


def test_a_job_may_name_them_too():
    free = ["parameters.memory={start=1, bounds=[0.1, 3]}", "parameters.blur={start=0.1}"]
    named = ["forcing.weather.length=memory", "observations.noise=blur", "scenarios=100"]
    total = study_of(ROOT / "jobs/predator-prey.toml", *free, *named).objective()
    assert total(total.space.box.start)[1][-2:].all()


def test_the_moments_of_a_series_are_those_of_its_members():
    [comparison] = Formulation(Problem(RATE, [Term(lag(), MADE)]), Run()).comparisons
    arguments = comparison.ensembles[0], comparison.setup.box.start, 30, Layout.serial()
    (mean, covariance), members = ensemble_moments(*arguments), all_members(*arguments).reshape(30, -1)
    assert mean == pytest.approx(members.mean(axis=0))
    assert covariance == pytest.approx(np.cov(members.T))


def test_a_grid_from_a_frame(tmp_path):
    grid = Grid(*(ROOT / f"parinv/starters/grid/valley.{suffix}" for suffix in ("raw", "dyr")), scheme="trapezoid")
    trip = {"events": [{"trip": [5, 7], "at": 0.5}], "parameters": {"H_1": {}}, "scan": 0}
    frame = simulate(grid.problem(**trip, truth={"H_1": 4.5}, observations={"duration": 3})).tables["observations"]
    estimate = fit(grid.problem(read_records(frame.rename(columns=str.upper)), **trip))
    assert_near(estimate, {"H_1": 4.5}, 0.01)
    assert estimate.summary["total_inertia"]["standard_error"] == pytest.approx(320 * estimate.posterior.std("H_1"))
    assert "fitted.dyr" in estimate.result.texts
    with pytest.raises(InputError, match="there are no observed values"):
        fit(grid.problem(**trip))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": 3}, "not a int"),
        ({"data": {"time": TIMES, "x": [1, 2]}}, "its columns do not make a table"),
        ({"data": {"time": TIMES, "y": TIMES}}, "none of the columns y is a quantity"),
        ({"noise": "blur"}, "'blur' is no parameter"),
        ({"noise": -1}, "not negative"),
        ({"noise": "k", "score": Rule(kind="least-squares")}, "'k' cannot be fitted by this score"),
        ({"score": Rule(kind="energy")}, "beside a prior or another term it needs score.weight"),
        ({"window": (2, 1)}, "the window must end after it begins"),
        ({"model": lag(length="memory")}, "forcing.P.length: 'memory' is no parameter"),
        ({"model": DECAY, "scenarios": 9}, "has no effect without a random forcing"),
    ],
)
def test_bad_terms_are_explained(changes, message):
    term = replace(Term(lag(), {"time": TIMES, "x": decayed()}), **changes)
    with pytest.raises(InputError, match=re.escape(message)):
        fit(Problem({"k": Scalar(1, factor=2)}, [term]))
