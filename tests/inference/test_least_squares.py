"""Gauss–Newton, and what a Jacobian says about the unknowns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parinv.base.errors import SolveError
from parinv.inference.least_squares import Residuals, gauss_newton
from parinv.inference.optimiser import Variables
from parinv.uncertainty.identifiability import (
    correlation_factor,
    covariance_root,
    settling_unknowns,
    undetermined_directions,
)


def rosenbrock(point):
    x, y = point
    return Residuals(np.array([10 * (y - x**2), 1 - x]), np.array([[-20 * x, 10], [-1, 0.0]]))


def test_it_finds_the_minimum_free_and_at_a_bound():
    start = np.array([-1.2, 1.0])
    fit = gauss_newton(rosenbrock, Variables(start), gain=1e-9, negligible=1e-28)
    assert fit.status == "converged" and fit.point == pytest.approx([1, 1], abs=1e-10)
    bounds = np.array([-2, -np.inf]), np.array([0.5, np.inf])
    assert gauss_newton(rosenbrock, Variables(start, bounds), gain=1e-12).point == pytest.approx([0.5, 0.25])
    assert gauss_newton(rosenbrock, Variables(start), gain=1e-9, max_iterations=2).status == "iteration limit"


def test_it_backs_off_from_points_with_no_solution_but_not_from_the_start():
    def logarithm(point):
        if point[0] <= 0:
            raise SolveError("negative")
        return Residuals(np.log(point) + 5, np.diag(1 / point))

    assert gauss_newton(logarithm, Variables(np.ones(1)), gain=1e-9).point == pytest.approx(np.exp(-5))
    with pytest.raises(SolveError):
        gauss_newton(logarithm, Variables(-np.ones(1)), gain=1e-9)


@given(st.integers(0, 2**32), st.integers(1, 8), st.integers(0, 4))
def test_the_unknowns_that_are_named_close_every_undetermined_direction(seed, rank, open_):
    generator = np.random.default_rng(seed)
    jacobian = generator.normal(size=(20, rank)) @ generator.normal(size=(rank, rank + open_))
    jacobian *= 10.0 ** generator.uniform(-3, 3, rank + open_)
    directions = undetermined_directions(jacobian, 1e-10)
    assert directions.shape[1] == open_
    known = settling_unknowns(directions, np.ones(rank + open_)) if open_ else []
    assert undetermined_directions(np.delete(jacobian, known, axis=1), 1e-10).shape[1] == 0


def test_a_direction_is_undetermined_if_its_interval_passes_half_its_size():
    counts = [undetermined_directions(np.diag([1.0, 10.0]), noise).shape[1] for noise in (0.3, 0.31, 3.1)]
    assert counts == [0, 1, 2]


def test_the_covariance_is_that_of_the_normal_equations():
    generator = np.random.default_rng(0)
    jacobian, widths = generator.normal(size=(9, 4)), np.array([0.1, 1, 2, 30])
    root = covariance_root(jacobian, widths)
    assert root @ root.T == pytest.approx(np.linalg.inv(jacobian.T @ jacobian + np.diag(widths**-2)))


def test_correlated_residuals_count_for_less():
    white = np.random.default_rng(0).normal(size=(20_000, 1))
    assert correlation_factor([white]) == pytest.approx(1, abs=0.05)
    assert correlation_factor([white[1:] + white[:-1]]) == pytest.approx(3, rel=0.1)
