"""Corrections with no job: alone, and beside other terms. Run as a script, it prints a fit of such a mix."""

import json

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI
from scipy.linalg import expm
from support import python, taylor_order

import parinv as pv
from parinv.base.errors import InputError
from parinv.correction import Corrected, Correction, FreeRun, TrueSystem
from parinv.inference.run import Run
from parinv.job.execute import study_of
from parinv.problem.formulation import Formulation
from parinv.series.equations import Equations
from parinv.series.settings import Forcing, Recording

TIMES, NOISE = np.arange(60) / 5, 0.01
SPRING = Equations({"x": "v", "v": "-k*x"}, initial={"v": 0}, dt=0.1, scheme="rk4")
FRICTION = {"equations": ["v"], "inputs": ["v"], "first_row": "fitted"}
"""The spring lacks the true one's −0.3 v. Its stiffness is 1.5."""


def swing(start=(1.0, 0.4)):
    return np.array([expm(time * np.array([[0, 1], [-1.5, -0.3]])) @ start for time in TIMES])


def records(start=(1.0, 0.4), seed=0):
    return {"time": TIMES, "x": swing(start)[:, 0] + np.random.default_rng(seed).normal(0, NOISE, len(TIMES))}


def alone(k=pv.Scalar(1), **options):  # noqa: B008
    term = pv.Term(Corrected(SPRING, by="C"), **{"data": records(), "noise": NOISE} | options)
    return pv.Problem({"C": Correction(**FRICTION), "k": k}, [term])


def mixed():
    """Two swings whose noise is unknown, and a randomly driven lag whose rate is the spring's stiffness."""
    swings = pd.concat(pd.DataFrame(records(start, n) | {"batch": n}) for n, start in enumerate([(1, 0.4), (0, -1)]))
    lag = Equations({"y": "push - k*y"}, initial={"y": 1}, forcing={"push": Forcing(std=0.2, length=0.5)}, dt=0.25)
    terms = [
        pv.Term(Corrected(SPRING, by="C"), swings, noise="size"),
        pv.Term(lag, Recording(duration=1, interval=0.5, batches=20), noise=0.01, scenarios=64),
    ]
    unknowns = {"C": Correction(**FRICTION), "k": pv.Scalar(1.3, std=0.5), "size": pv.Scalar(0.02, factor=2)}
    return pv.Problem(unknowns, terms, truth={"k": 1.5})


def numbers(estimate):
    names = ("C", "k", "size", "C.initial")
    return [np.hstack([of(name) for name in names]).tolist() for of in (estimate.values.get, estimate.posterior.std)]


@pytest.fixture(scope="module")
def estimate():
    return pv.fit(alone())


def test_the_weights_and_the_initial_values_have_error_bars(estimate):
    for name, truth in {"C": -0.3, "k": 1.5, "C.initial": [1, 0.4]}.items():
        error = estimate.posterior.std(name)
        assert np.all(np.abs(estimate.values[name] - truth) < 3 * error) and np.all(error < 0.02)
        draws = [estimate.posterior.sample(number)[name] for number in range(300)]
        assert np.std(draws, axis=0) == pytest.approx(error, rel=0.15)


def test_error_bars_allow_for_the_noise_in_a_pinned_first_row():
    unknowns = {"C": Correction(**FRICTION | {"first_row": "pinned"}), "k": pv.Scalar(1.5)}
    fits = [pv.fit(pv.Problem(unknowns, alone(data=records(seed=seed)).terms)) for seed in range(16)]
    scores = [(each.values["C"] + 0.3) / each.posterior.std("C") for each in fits]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_a_forecast_has_the_bands_of_the_hidden_state(estimate):
    hidden = estimate.forecast(samples=300).query("quantity == 'v'")
    assert hidden["std"].to_numpy() == pytest.approx(estimate.tables["deviations"].v.to_numpy(), rel=0.15)
    later = estimate.forecast({"time": [0, 5, 20]}, samples=50).query("quantity == 'x'")
    assert later["mean"].to_numpy()[:2] == pytest.approx(swing()[[0, 25], 0], abs=0.02) and (later["std"] > 0).all()
    other = estimate.forecast(records((0, -1), 1), samples=5).query("quantity == 'v'")
    assert other["mean"].to_numpy() == pytest.approx(swing((0, -1))[:, 1], abs=0.05)


@pytest.mark.parametrize("rows", [[25], [10, 25], [38, 39, 40], [0, 5, 20]])
def test_a_forecast_starts_where_the_fit_did_whichever_times_are_asked(estimate, rows):
    later = estimate.forecast({"time": TIMES[rows]}, samples=20).query("quantity == 'x'")
    assert later["time"].to_numpy() == pytest.approx(TIMES[rows])
    assert later["mean"].to_numpy() == pytest.approx(swing()[rows, 0], abs=0.02)


def test_it_is_verified_and_saved(estimate, tmp_path):
    other = records((0, -1), 1)
    assert estimate.verify(FreeRun(other, settle=0.3))["calibration"] == "calibrated"
    assert estimate.verify(other | {"x": other["x"] + 0.2 * (TIMES > 3)})["calibration"] != "calibrated"
    assert estimate.save(tmp_path / "fit").exists()
    made = study_of(tmp_path / "fit/corrected.toml").simulate().tables["observations"]
    assert made.v.to_numpy() == pytest.approx(estimate.tables["states"].v.to_numpy(), abs=1e-9)


def test_a_twin_takes_its_rates_and_starts_from_the_truth():
    truth = {"k": 1.5, "C": TrueSystem(rates={"v": "-k*x - 0.3*v"}, initial={"x": 1, "v": 0.4})}
    term = pv.Term(Corrected(SPRING, by="C"), Recording(quantities=["x"], duration=TIMES[-1], interval=0.2))
    problem = pv.Problem(alone().unknowns, [term], truth=truth)
    assert pv.simulate(problem).tables["observations"].x.to_numpy() == pytest.approx(swing()[:, 0], abs=1e-4)
    assert pv.fit(problem).values["C"] == pytest.approx([-0.3], abs=1e-6)


def test_the_general_method_agrees_with_the_ladder(estimate):
    general = pv.fit(alone(pv.Scalar(1.3, std=1)))
    assert "penalty" not in general.summary and general.summary["status"] == "converged"
    for name in ("C", "k", "C.initial"):
        error = estimate.posterior.std(name)
        assert np.all(np.abs(general.values[name] - estimate.values[name]) < 0.2 * error)
        assert general.posterior.std(name) == pytest.approx(error, rel=0.2)
    assert general.tables["deviations"].v.to_numpy() == pytest.approx(estimate.tables["deviations"].v, rel=0.2)


def test_the_gradient_of_a_mix_has_order_two():
    total = Formulation(mixed(), Run()).total()
    point, direction = np.random.default_rng(0).normal(0, 0.1, (2, len(total.space.box.start)))
    assert taylor_order(total.score_alone, point, direction, 1e-3) == pytest.approx(2, abs=0.05)


def test_a_mix_is_fitted_alike_on_one_rank_and_two():
    estimate = pv.fit(mixed())
    values, errors = np.array(numbers(estimate))
    assert estimate.summary["status"] == "converged"
    assert (np.abs(values - [-0.3, 1.5, NOISE, 1, 0.4, 0, -1]) < 3 * errors).all() and (errors < 0.02).all()
    on_two, their_errors = np.array(python(__file__, ranks=2))
    assert (np.abs(on_two - values) < 0.01 * errors).all() and their_errors == pytest.approx(errors, rel=0.01)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (lambda: alone(pv.Scalar(1, std=1), noise=0), "needs the noise of every measured quantity"),
        (
            lambda: pv.Problem(mixed().unknowns | {"C": Correction(method="adam")}, mixed().terms, truth={"k": 1}),
            "cannot be used",
        ),
        (lambda: pv.Problem({"k": pv.Scalar(1)}, alone().terms), "no Correction of that name"),
        (lambda: pv.Problem(alone().unknowns, alone().terms * 2), "two terms are corrected by C"),
        (lambda: pv.Problem(alone().unknowns, alone(data=None).terms, truth={"C": {"rate": 1}}), "truth.C"),
        (lambda: alone(score=pv.Rule(kind="energy")), r"Term\(score=...\) has no effect"),
        (lambda: alone(held_out={"time": [0], "x": [1]}), "has 1 measured row"),
    ],
)
def test_what_cannot_be_done_is_refused(problem, message):
    with pytest.raises(InputError, match=message):
        pv.fit(problem())


if __name__ == "__main__":
    found = numbers(pv.fit(mixed()))
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
