"""A state that starts from a noisy reading has its true start fitted."""

import json

import numpy as np
import pytest
from mpi4py import MPI
from scipy.optimize import curve_fit
from support import python, taylor_order

from parinv import Equations, Problem, Scalar, Term, fit
from parinv.inference.run import Run
from parinv.problem.formulation import Formulation

TIMES = np.linspace(0, 6, 61)
DECAY = Equations({"x": "-k*x"}, dt=0.05, scheme="rk4")
RATE = {"k": Scalar(1.5, bounds=(0.1, 5))}


def decayed(time, start, rate):
    return start * np.exp(-rate * time)


def readings(start=2.0, seed=0):
    """The first is three deviations too high."""
    return decayed(TIMES, start, 0.7) + np.append(0.06, np.random.default_rng(seed).normal(0, 0.02, 60))


def two_batches():
    return {"batch": np.repeat([1, 2], 61), "time": np.tile(TIMES, 2), "x": np.append(readings(), readings(1.0, 1))}


def test_the_fit_and_its_forecast_are_those_of_least_squares_with_a_free_start():
    (start, rate), covariance = curve_fit(decayed, TIMES, readings(), [2, 1], [0.02] * 61, absolute_sigma=True)
    estimate = fit(Problem(RATE, [Term(DECAY, {"time": TIMES, "x": readings()}, 0.02)]))
    error = np.sqrt(covariance[1, 1])
    assert estimate.values["k"] == pytest.approx(rate, abs=0.02 * error)
    assert estimate.posterior.std("k") == pytest.approx(error, rel=0.35)
    assert estimate.forecast([0.5, 8.0])["mean"].tolist() == pytest.approx(
        decayed(np.array([0.5, 8]), start, rate), 0.01
    )


@pytest.mark.parametrize("noise", [0.02, "noise"])
@pytest.mark.parametrize("rate", [0.7, 3.0], ids=["near", "with the start at its limit"])
def test_the_gradient_needs_no_term_for_the_start(noise, rate):
    model = Equations({"x": "-y"}, constraints={"y": "y - k*x*(1 + x/50)"}, dt=0.05)
    unknowns = {"k": Scalar(rate)} | ({"noise": Scalar(0.02)} if noise == "noise" else {})
    total = Formulation(Problem(unknowns, [Term(model, two_batches(), noise)]), Run()).total()
    assert taylor_order(total, total.space.box.start, total.space.box.start, step=1e-4) > 1.9


def fitted(comm):
    estimate = fit(Problem(RATE, [Term(DECAY, two_batches(), 0.02)]), comm=comm)
    return [estimate.values["k"], estimate.posterior.std("k")]


def test_two_ranks_find_the_same():
    assert python(__file__, ranks=2) == pytest.approx(fitted(MPI.COMM_SELF), rel=1e-6)


if __name__ == "__main__":
    found = fitted(MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
