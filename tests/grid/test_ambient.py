"""Ambient fits with the case as a guess: the linear model against the whole one, and what is reported."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import multivariate_normal
from support import ROOT, comparison, taylor_order

from parinv.base.errors import InputError
from parinv.dynamics.oscillations import Oscillations
from parinv.dynamics.rows import SparseLu, Sparsity
from parinv.grid import ambient, ambient_score, inertia_prior
from parinv.grid.modes import mode_table
from parinv.job.execute import study_of
from parinv.scores.innovations import Innovations

VALLEY = ROOT / "jobs/grid.toml"
SHORT = "observations.duration=31"
EVERY_METER = "observations.quantities=['vm_1', 'va_2', 'f_3', 'p_1', 'q_4_A', 'speed_2', 'im_5_to_7', 'ia_7_to_5']"


def at_start(*settings):
    found = comparison(study_of(VALLEY, *settings))
    return found.objective, found._start


@pytest.mark.parametrize("loads", ["impedance", "power"])
def test_every_meters_covariances_are_those_of_a_long_simulation(loads):
    settings = ["truth={}", "observations.duration=900", "model.dt=0.034", "features.pool=1", f"model.loads={loads}"]
    noise = "observations.noise.speed_2=1e-5"
    score, start = at_start(*settings, EVERY_METER, noise, "forcing={length=2, reactive=0.3}")
    misfits = score.at(start).scored.misfits()
    assert np.mean(misfits**2) == pytest.approx(1, abs=0.2)
    assert np.abs(misfits).max() < 4.5


def test_the_gradient_in_the_whole_case_has_order_two_and_is_the_transpose_of_the_steps():
    score, start = at_start(SHORT, EVERY_METER, "forcing.reactive=0.1")
    rng = np.random.default_rng(0)
    direction = np.where(start, start, 1.0) * rng.uniform(-1, 1, len(start))
    point = start + 0.1 * direction
    assert taylor_order(score, point, direction, step=4e-3) == pytest.approx(2, abs=0.1)
    at = score.at(point)
    cotangent, change = rng.standard_normal(at.fluctuations.lags.shape), at._jacobian @ direction[:-1]
    assert np.vdot(cotangent, at.fluctuations.push_forward(change)) == pytest.approx(
        at.from_lags(cotangent) @ direction
    )


def test_modes_are_the_whole_models_and_move_as_their_gradients_say():
    score, _ = at_start(SHORT)
    linear = score.model.linear
    step = 1e-5 * linear.start * np.random.default_rng(1).standard_normal(len(linear.start))
    step[linear.sizes[-1] + 1 :], step[linear.factors.voltage[-1] + 1 : min(linear.places.values())] = 0.0, 0.0
    at, moved = linear.at(linear.start), Oscillations(linear.at(linear.start + step).network).eigenvalues([])
    whole = np.array(
        [complex(*each) for each in study_of(VALLEY, "parameters={}", "truth={}").check().summary["modes"]]
    )
    table = mode_table(oscillations := Oscillations(at.network), None)
    assert len(table) == 4
    for hertz in table["Hz"]:
        value = whole[np.abs(whole.imag - 2 * np.pi * hertz).argmin()]
        assert value.imag == pytest.approx(2 * np.pi * hertz, rel=1e-8)
        change = complex(*at.pull_back(oscillations.mode(value).gradients) @ step)
        assert moved[np.abs(moved - value).argmin()] - value == pytest.approx(change, rel=1e-3)


@pytest.mark.parametrize("most", [300, 40], ids=["whole", "narrowed"])
def test_a_wrong_case_widens_the_errors_and_is_not_written_to_the_dyr_file(monkeypatch, most):
    for module in (ambient, ambient_score):
        monkeypatch.setattr(module, "MOST_DIRECTIONS", most)
    truth = "truth={H_1=4.5, H_3=3.3, Xdp_1=0.36, Xdp_2=0.25, Xdpp_3=0.17, KA_2=80, load_noise=0.007}"
    settings = [
        "observations.duration=200",
        "model.dt=0.034",
        "features.pool=1.5",
        "parameters={H_1={}, H_2={}, H_3={}}",
    ]
    result = study_of(VALLEY, truth, *settings).invert()
    values, errors = (np.array([*result.summary[key].values()])[:3] for key in ("parameters", "standard_errors"))
    assert (np.abs(values - [4.5, 5.2, 3.3]) < 2.5 * errors).all()
    assert (errors > 0.015 * values).all()
    assert (errors < 0.1 * values).all()
    assert result.summary["verification"]["suits"]
    assert "1.25  0.95  0.31  0.48" in result.texts["fitted.dyr"]
    assert result.tables["areas"]["MW s"].sum() == pytest.approx(result.summary["total_inertia"]["MW s"])
    if most == 300:
        assert result.tables["case"].set_index("name").loc["KA_2", "estimate"] > 50


def test_guesses_can_be_switched_off_and_are_refused_where_they_have_no_effect():
    score, _ = at_start(SHORT, "uncertainty.guesses=false", "case.lines=0.1")
    assert set(score.unknowns.case["kind"]) == {"lines"}
    assert score.unknowns.scalars == 6
    with pytest.raises(InputError, match="case: only a fit to ambient records"):
        study_of(VALLEY, "case.lines=0.1", "model.linear=false")


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.2]))
def test_innovations_are_the_density_of_each_value_given_its_past(seed, gaps):
    rng = np.random.default_rng(seed)
    first, second = rng.standard_normal((2, 2, 2))
    lags = np.array([first @ first.T + second @ second.T + np.eye(2), second @ first.T, np.zeros((2, 2))])
    values = np.where(rng.random((1, 8, 2)) < gaps, np.nan, rng.standard_normal((1, 8, 2)))
    covariance = np.block([[lags[a - b] if a >= b else lags[b - a].T for b in range(3)] for a in range(3)])

    def surprise(row):
        seen = np.flatnonzero(np.isfinite(row))
        return (
            -multivariate_normal(cov=covariance[np.ix_(seen, seen)]).logpdf(row[seen])
            - len(seen) * np.log(2 * np.pi) / 2
        )

    rows = [values[0, time : time + 3].ravel() for time in range(6)]
    expected = sum(surprise(row) - surprise(row[:4]) for row in rows if np.isfinite(row[:4]).any())
    at, change = (score := Innovations(values, 3)).at(lags), 1e-6 * rng.standard_normal(lags.shape)
    change[0] += change[0].T.copy()
    assert at.value == pytest.approx(expected)
    assert score.at(lags + change).value - score.at(lags - change).value == pytest.approx(
        2 * np.vdot(at.slope, change), rel=1e-4
    )


@given(st.integers(0, 1000), st.booleans())
def test_sparse_solves_are_dense_ones_even_where_they_must_pivot(seed, is_transposed):
    rng = np.random.default_rng(seed)
    shape = sparse.csc_array((rng.random((7, 7)) < 0.3) | np.eye(7, dtype=bool)[rng.permutation(7)]).tocoo()
    values, blocks = rng.standard_normal((2, 2 * shape.nnz)).view(complex), rng.standard_normal((2, 7, 6)).view(complex)
    matrices = np.zeros((2, 7, 7), complex)
    matrices[:, shape.row, shape.col] = values
    found = SparseLu(Sparsity(shape.row, shape.col), values, 7).solve(blocks, is_transposed)
    np.testing.assert_allclose((matrices.mT if is_transposed else matrices) @ found, blocks, atol=1e-8)


def test_an_inertia_that_has_strayed_is_tried_where_the_others_expect_it():
    starts, ties = np.full(40, 5.0), inertia_prior.ties([1] * 20 + [2] * 20)
    inertias = {f"H_{number}": 2.0 * 1.3 ** (-1) ** number for number in range(40)}
    assert not list(inertia_prior.tamed(inertias, starts, ties))
    assert list(inertia_prior.tamed(inertias | {"H_7": 40.0}, starts, ties)) == [{"H_7": pytest.approx(2, rel=0.2)}]
