import json
import sys

import numpy as np
import pytest
from mpi4py import MPI
from petsc4py import PETSc
from scipy.optimize import rosen, rosen_der
from support import python

from parinv.base.errors import InputError, SolveError
from parinv.inference.optimiser import Variables, minimise
from parinv.taylor import taylor_test

START = Variables(np.array([-1.2, 1.0, 0.5]))


def rosenbrock(x):
    return rosen(x), rosen_der(x)


def test_it_finds_the_minimum_and_evaluates_no_point_twice():
    points = []
    fit = minimise(lambda x: points.append(tuple(x)) or rosenbrock(x), START, tolerance=1e-8)
    assert fit.status == "converged"
    assert fit.point == pytest.approx(np.ones(3), abs=1e-6)
    assert len(set(points)) == len(points) == fit.summary()["evaluations"]
    assert fit.objectives[0] == pytest.approx(rosen(START.start))


@pytest.mark.parametrize("bounds", [None, (np.array([-9.0]), np.array([9.0]))])
def test_it_backs_off_from_a_failed_trial(bounds):
    failures = []

    def cliff(x):
        if x[0] > 0.011:
            failures.append(x[0])
            raise SolveError("no solution")
        return 50 * (x[0] - 0.01) ** 2, 100 * (x - 0.01)

    fit = minimise(cliff, Variables(np.zeros(1), bounds), tolerance=1e-7)
    assert failures
    assert (fit.status, fit.point[0]) == ("converged", pytest.approx(0.01))
    with pytest.raises(SolveError):
        minimise(cliff, Variables(np.ones(1), bounds))


def test_bounds_hold():
    fit = minimise(rosenbrock, Variables(START.start, (np.full(3, -2.0), np.array([0.5, 2, 2]))), tolerance=1e-6)
    assert (fit.status, fit.point[0]) == ("converged", 0.5)


def test_a_stopped_fit_continues():
    fit = minimise(rosenbrock, START, monitor=lambda fit: fit.iterations == 5)
    assert (fit.status, fit.iterations) == ("stopped", 5)
    fit = minimise(rosenbrock, START, earlier=fit)
    assert fit.status == "converged"
    assert (np.diff(fit.objectives) <= 0).all()


def test_petsc_options_apply_to_one_fit_only():
    assert minimise(rosenbrock, START, options={"tao_max_it": 3}).summary()["status"] == "iteration limit"
    assert minimise(rosenbrock, START).status == "converged"
    with pytest.raises(InputError, match="nonsense"):
        minimise(rosenbrock, START, options={"tao_type": "nonsense"})


def test_an_error_in_the_function_comes_through():
    def fragile(x):
        if x[0] != -1.2:
            raise ZeroDivisionError
        return rosenbrock(x)

    with pytest.raises(ZeroDivisionError):
        minimise(fragile, START)


def test_the_taylor_test_catches_a_wrong_gradient():
    assert taylor_test(rosenbrock, START.start, np.ones(3)).passed
    assert not taylor_test(lambda x: (rosen(x), 1.01 * rosen_der(x)), START.start, np.ones(3)).passed


def test_a_search_that_rounding_has_stopped_ends_at_once():
    """The value has no digits left to show the gain that the gradient promises."""
    fit = minimise(lambda x: (float(np.float32(1e3 + x @ x)), 2 * x + 1e-2), Variables(np.ones(2)), tolerance=1e-9)
    assert fit.status in ("stalled", "converged")
    assert fit.iterations < 20


def test_sums_during_a_fit_do_not_depend_on_where_the_vectors_lie():
    rows, agreed = np.random.default_rng(0).normal(size=(9, 49)), []

    def function(x):
        first, *adjacent = (PETSc.Vec().createWithArray(row, comm=MPI.COMM_SELF) for row in rows)
        agreed.append(first.mDot(adjacent).tolist() == first.mDot(adjacent[::-1])[::-1].tolist())
        return rosenbrock(x)

    minimise(function, START, max_iterations=1)
    assert agreed[-1]


@pytest.mark.parametrize("limit", [0, 2])
def test_peers_that_round_differently_stay_together(limit):
    assert python(__file__, limit, ranks=2) == {"statuses": ["converged"] * 2, "gap": 0}


if __name__ == "__main__":
    world, limit = MPI.COMM_WORLD, np.full(30, float(sys.argv[1]))
    # Like the objective, the function gives every peer the same bits. The second rank's start and TAO get a nudge.
    fit = minimise(
        lambda x: world.bcast(rosenbrock(x)),
        Variables(np.full(30, 1e-16 * world.rank), (-limit, limit) if limit.any() else None),
        options={"tao_ls_stepinit": 1 + 1e-12 * world.rank},
        peers=world,
    )
    statuses, points = world.allgather(fit.status), world.allgather(fit.point)
    if world.rank == 0:
        print(json.dumps({"statuses": statuses, "gap": np.abs(points[0] - points[1]).max()}))
