"""The field's posterior, its forecasts, and the automatic weight."""

from functools import partial

import numpy as np
import pytest
from aquifers import TWIN, run, study_of
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy.special import digamma, polygamma
from support import simulator, taylor_order

from parinv.base.chain import Moments
from parinv.inference.ensembles import all_members
from parinv.inference.weight import matching_weight
from parinv.problem.whitened import whitened
from parinv.scores import DawidSebastiani
from parinv.scores.base import member_cotangents
from parinv.scores.of_moments import ExpectedSpread, OfShape, WithSharedError, unspanned_variance
from parinv.uncertainty import posterior
from parinv.uncertainty.forecast import Forecast, left_out
from parinv.uncertainty.laplace import lanczos
from parinv.uncertainty.quadrature import quadrature

SMALL = ('truth.field="prior"', "observations={ sensors = 30, noise = 0.02, surveys = 3 }", "scenarios=40")
KNOWN = "uncertainty.guesses=false"


def posterior_of(study):
    solution = whitened(study.formulation)
    return solution.values["m"], solution.posterior


@pytest.mark.parametrize("has_room", [True, False], ids=["by the Jacobian", "by Lanczos"])
def test_laplace_variances_match_a_dense_calculation(tmp_path, monkeypatch, has_room):
    monkeypatch.setattr("parinv.pde.plan._LINEARISED_WELLS", 5000 * has_room)
    settings = ("model.mesh.cells=[10,10]", "uncertainty.average_level=false", *["forcing.std=0"] * has_room)
    study = study_of(tmp_path, *SMALL, KNOWN, *settings)
    estimate, found = posterior_of(study)
    [final], root, size = whitened(study.formulation).comparisons, study.prior.colour(np.eye(121)), 1e-5
    shared = 3 * final.adjustment.remainder.shared if has_room else 0

    def moments(field):
        members = all_members(simulator(study).model, field, 40, study.run.layout)
        return members.mean(axis=0), np.cov(members.T) + final.assumed_noise**2 * np.eye(30) + shared

    # A Gaussian's Fisher information, from differences of its mean and covariance along every variable
    mean, covariance = moments(estimate)
    moved, precision = [moments(estimate + size * row) for row in root], np.linalg.inv(covariance)
    means = np.array([other - mean for other, _ in moved]) / size
    spreads = np.array([precision @ (other - covariance) for _, other in moved]) / size
    information = 3 * (means @ precision @ means.T + np.einsum("aij,bji->ab", spreads, spreads) / 2)
    dense = np.diag(root.T @ np.linalg.solve(np.eye(121) + information, root))
    error = np.abs(found.std("m") ** 2 / dense - 1).max()
    print(f"largest difference in variance {error:.2%}")
    assert error < 0.01
    assert dense.mean() < 0.7 * np.mean(np.sum(root**2, axis=0))
    monkeypatch.setattr(posterior, "_EXACT_VARIABLES", 0)
    assert found._variance("m") == pytest.approx(dense, rel=0.2)


def test_samples_have_the_posteriors_mean_and_deviation(tmp_path):
    estimate, found = posterior_of(study_of(tmp_path, *TWIN))
    samples = np.array([found.sample(number)["m"] for number in range(1000)])
    assert samples.std(axis=0) == pytest.approx(found.std("m"), rel=0.1)
    assert samples.mean(axis=0) == pytest.approx(estimate, abs=0.15)


def test_averaging_over_the_level_is_the_exact_posterior_of_a_uniform_field(tmp_path):
    """Under a very long range the field is its level alone, whose posterior is a one-dimensional integral."""
    prior = "prior={ mean = 0, gamma = 1e4, delta = 0.5 }"
    study = study_of(tmp_path, *TWIN, KNOWN, prior, "model.inflow={}", "truth.field=0.3", "scenarios=30")
    (estimate, found), objective = posterior_of(study), study.objective()
    unit = np.sqrt(simulator(study).domain.volumes)
    steps = np.linspace(-4, 4, 161)
    costs = np.array([objective.value(step * unit) for step in steps])
    levels, weights = 2 * steps, np.exp(costs.min() - costs)
    mean = np.average(levels, weights=weights)
    assert abs(levels[np.argmin(costs)] - mean) > 0.2
    assert estimate == pytest.approx(mean, abs=0.05)
    assert found.std("m") == pytest.approx(np.average((levels - mean) ** 2, weights=weights) ** 0.5, rel=0.05)


def test_a_rank_that_is_too_small_is_reported():
    curvatures = np.linspace(1, 50, 60)
    start = np.random.default_rng(0).normal(size=60)
    for most, expected in ((20, False), (60, True)):
        found, enough = lanczos(lambda x: curvatures * x, start, MPI.COMM_SELF, most)
        assert enough == expected
    assert np.sort(found.curvatures) == pytest.approx(curvatures)


def test_gradients_of_the_scores_that_the_posterior_uses():
    rng = np.random.default_rng(0)
    observed, members = rng.normal(size=(3, 4)), rng.normal(size=(9, 4))
    observed[0, 1] = np.nan
    score = DawidSebastiani(observed, 0.2)
    expected = score.expected_under(Moments(members.mean(axis=0), np.cov(members.T)))
    assert expected(members)[1] == pytest.approx(0, abs=1e-12)
    for variant in (expected, score.with_uncertain_mean(rng.normal(size=(2, 4)))):
        assert taylor_order(variant, 2 * members, rng.normal(size=(9, 4)), 1e-4) == pytest.approx(2, abs=0.05)

    def of_members(rule, rows):
        moments = Moments(rows.mean(axis=0), np.cov(rows.T))
        value, slope = rule(moments)
        return value, next(member_cotangents([rows], moments.mean, slope, len(rows)))

    error = Moments(rng.normal(size=4), np.cov(rng.normal(size=(4, 3))))
    spread = ExpectedSpread(error.covariance, [(2, np.eye(4))])
    for rule in (WithSharedError(score, 0.7, error), spread, OfShape(spread, spread.widening())):
        order = taylor_order(partial(of_members, rule), members, rng.normal(size=(9, 4)), 1e-4)
        assert order == pytest.approx(2, abs=0.05)


@given(st.integers(0, 10**6), st.booleans())
def test_pooled_batches_are_one_reading_with_the_same_density(seed, has_gaps):
    rng = np.random.default_rng(seed)
    observed, moments = rng.normal(size=(4, 3)), Moments(rng.normal(size=3), np.cov(rng.normal(size=(3, 9))))
    observed[[0, 1], [1, 2]] = np.nan if has_gaps else 0.0
    score = DawidSebastiani(observed, 0.3)
    _, misfit, covariance, rest = score.pooled(moments, 0.6)
    alone = 0.5 * (misfit @ np.linalg.solve(covariance, misfit) + np.linalg.slogdet(covariance)[1])
    assert rest + alone == pytest.approx(0.6 * 4 * score.of_moments(moments)[0])


@pytest.mark.parametrize("members", [10, 1000])
def test_a_small_ensemble_gets_the_noise_that_best_predicts_fresh_members(members):
    rng, spreads = np.random.default_rng(0), 0.9 ** np.arange(30)
    covariance, fresh = np.cov(spreads * rng.normal(size=(members, 30)), rowvar=False), np.diag(spreads**2 + 1e-4)

    def cost(white):
        total = covariance + (1e-4 + white) * np.eye(30)
        return np.trace(np.linalg.solve(total, fresh)) + np.linalg.slogdet(total)[1]

    best = min(map(cost, np.logspace(-8, 0, 100)))
    assert cost(unspanned_variance(covariance, members, 1e-2)) < best + 1


def test_leaving_a_reading_out_is_fitting_the_others():
    rng = np.random.default_rng(0)
    readings, prior, own = rng.normal(size=(2, 4)), np.cov(rng.normal(size=(4, 6))), np.cov(rng.normal(size=(4, 9)))
    absorbed = np.linalg.inv(np.linalg.inv(prior) + 2 * np.linalg.inv(own))
    estimate = absorbed @ np.linalg.solve(own, readings.sum(axis=0))
    means, deviations = left_out(readings, Moments(estimate, own), absorbed)
    joint = np.kron(np.ones((2, 2)), prior) + np.kron(np.eye(2), own)
    gain = np.linalg.solve(joint[1:, 1:], joint[1:, 0])
    expected = [gain @ readings.ravel()[1:], np.sqrt(joint[0, 0] - gain @ joint[1:, 0])]
    assert [means[0, 0], deviations[0, 0]] == pytest.approx(expected)


def test_the_quadrature_averages_over_a_skewed_and_narrow_density():
    """The logarithm of a gamma variable, and beside it a normal one that follows it closely."""

    def costs(points):
        return np.exp(points[:, 0]) - 2 * points[:, 0] + 0.5 * ((points[:, 1] - 3 * points[:, 0]) / 0.01) ** 2

    rule = quadrature(costs, np.array([3.0, 0.0]), np.eye(2))
    std = polygamma(1, 2) ** 0.5
    assert rule.mean / [1, 3] == pytest.approx(digamma(2), abs=0.15 * std)
    assert rule.covariance[0, 0] ** 0.5 == pytest.approx(std, rel=0.15)
    assert rule.log_integral == pytest.approx(np.log(0.01 * np.sqrt(2 * np.pi)), abs=0.05)


def test_a_forecast_is_gaussian_conditioning_on_forcing_and_field_together():
    rng = np.random.default_rng(0)
    response, jacobian, readings = rng.normal(size=(5, 3)), rng.normal(size=(5, 4)), rng.normal(size=3)
    forcing, noise = response @ response.T, 0.09 * np.eye(3)
    misfit = np.linalg.inv(forcing[:3, :3] + noise)
    field = np.linalg.inv(np.eye(4) + jacobian[:3].T @ misfit @ jacobian[:3])
    estimate = field @ jacobian[:3].T @ misfit @ readings
    forecast = Forecast(Moments(jacobian @ estimate, forcing), jacobian @ field @ jacobian.T, np.full(5, 0.3))
    mean, covariance = forecast.given(np.append(readings, [np.nan] * 2))
    joint = forcing + jacobian @ jacobian.T
    gain = joint[:, :3] @ np.linalg.inv(joint[:3, :3] + noise)
    assert mean == pytest.approx(gain @ readings)
    assert covariance == pytest.approx(joint - gain @ joint[:3])


def test_the_weight_turns_a_squared_error_into_a_log_likelihood():
    rng, scales = np.random.default_rng(0), np.array([3.0, 2.0, 0.1])

    def objective_for(batches):
        return lambda x: (None, 2 * scales * (scales * x - batches.mean(axis=0)))

    weight = matching_weight(objective_for, 0.2 * rng.normal(size=(500, 3)), np.zeros(3), MPI.COMM_SELF)
    assert weight == pytest.approx(1 / (2 * 0.2**2), rel=0.1)


def test_the_automatic_weight_does_not_depend_on_the_unit_of_head(tmp_path):
    def fitted(unit):
        heads = (f"model.head={{ top = {unit}, bottom = 0 }}", "model.inflow={}", f"forcing.std={0.7 * unit}")
        settings = (*TWIN, *heads, f"observations.noise={0.05 * unit}", "score.kind=variogram")
        return run("invert", tmp_path, *settings, "uncertainty.enabled=false", out=str(unit)).summary

    metres, centimetres = fitted(1), fitted(100)
    assert centimetres["weight"] * 100**4 == pytest.approx(metres["weight"], rel=1e-3)
    assert centimetres["rmse"] == pytest.approx(metres["rmse"], rel=1e-3)
