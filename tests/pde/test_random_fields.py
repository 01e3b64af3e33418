"""The forcing's expansions, and the priors."""

import numpy as np
import pytest
from aquifers import TWIN, study_of
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy import special, stats
from scipy.spatial.distance import cdist
from support import simulator

from parinv.base.randomness import Stream
from parinv.pde import forcing, geometry
from parinv.pde.domain import Domain
from parinv.pde.expansions import KarhunenLoeve, Nugget, expand
from parinv.pde.prior import FieldPrior, Smoothing
from parinv.pde.sensors import Sensors
from parinv.pde.settings import FieldForcing


def matern(r, nu):
    scaled = np.sqrt(2 * nu) * r + 1e-12
    return 2 ** (1 - nu) / special.gamma(nu) * scaled**nu * special.kv(nu, scaled)


def covariance(prior):
    root = prior.colour(np.eye(len(prior.mean)))
    return root.T @ root


@pytest.mark.parametrize(
    ("kernel", "lengths", "exact", "tolerance"),
    [
        ("squared-exponential", [0.1875, 0.1406], lambda r: np.exp(-(r**2)), 1e-4),
        ("squared-exponential", [0.5, 0.4, 0.7], lambda r: np.exp(-(r**2)), 1e-4),
        ("squared-exponential", [0.005, 0.3], lambda r: np.exp(-(r**2)), 0.12),
        ("exponential", [0.3, 0.2], lambda r: np.exp(-r), 0.06),
        ("exponential", [0.3, 0.2, 0.5], lambda r: np.exp(-r), 0.12),
        ("matern", [0.3, 0.2], lambda r: matern(r, 1.5), 0.03),
    ],
)
def test_an_expansion_has_its_kernel_as_covariance(kernel, lengths, exact, tolerance):
    points = np.random.default_rng(0).random((60, len(lengths)))
    basis = expand(kernel, np.array(lengths))(points)
    error = basis.T @ basis - exact(cdist(points / lengths, points / lengths))
    assert np.abs(error).max() < tolerance
    assert np.sqrt(np.mean(error**2)) < tolerance / 3


def test_the_papers_forcing_has_a_short_expansion():
    assert 200 < KarhunenLoeve(np.array([0.1875, 0.1406])).modes < 260


def test_the_nugget_averages_like_its_patches():
    centres = (np.indices((40, 40)).reshape(2, -1).T + 0.5) / 40
    assert np.sum(Nugget(2)(centres).mean(axis=1) ** 2) == pytest.approx(1 / 64**2)


def test_a_forcing_past_its_memory_budget_is_the_same(monkeypatch):
    domain = Domain(lambda: geometry.box([5, 5]), MPI.COMM_SELF)
    whole = forcing.RandomField(domain, FieldForcing(std=1.0, length=0.5, nugget=0.1), {})
    draws = Stream(0).normal(range(3), whole.modes)
    expected = whole.fields(draws)
    monkeypatch.setattr("parinv.base.cache.BUDGET", 0)
    monkeypatch.setattr(forcing, "_PIECE_BYTES", 80 * whole.modes)
    pieces = forcing.RandomField(domain, FieldForcing(std=1.0, length=0.5, nugget=0.1), {})
    assert pieces.fields(draws) == pytest.approx(expected)
    assert np.vdot(pieces.project(expected), draws) == pytest.approx(np.vdot(expected, expected))


@given(st.integers(0, 2**40), st.integers(0, 50))
def test_a_draw_does_not_depend_on_its_block(seed, scenario):
    stream = Stream(seed).child("forcing")
    assert (stream.normal(range(scenario + 2), 3)[scenario] == stream.normal(range(scenario, scenario + 1), 3)).all()
    assert (stream.normal(range(1), 3) != Stream(seed).child("noise").normal(range(1), 3)).all()


def test_keyed_white_noise_is_white():
    draws = Stream(1).normal_at(np.arange(100_000, dtype=np.uint64))
    assert stats.kstest(draws, "norm").pvalue > 0.01
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.01


@pytest.mark.parametrize("cells", [[40, 40], [12, 12, 12]])
def test_a_prior_has_the_deviation_and_range_asked_for(cells):
    domain = Domain(lambda: geometry.box(cells, upper=[1000.0] * len(cells)), MPI.COMM_SELF)
    smoothing = Smoothing.matern(2.0, [500.0] * len(cells), np.eye(len(cells)))
    matrix = covariance(FieldPrior(domain, 0 * domain.volumes, smoothing))
    deviations = np.sqrt(np.diag(matrix))
    assert np.median(deviations) == pytest.approx(2, rel=0.15)
    offset = np.eye(len(cells))[0] * 250
    left, right = (np.linalg.norm(domain.points - 500 - sign * offset, axis=1).argmin() for sign in (-1, 1))
    assert matrix[left, right] / deviations[left] / deviations[right] == pytest.approx(0.14, abs=0.04)


def test_conditioning_is_kriging():
    domain = Domain(lambda: geometry.box([8, 8]), MPI.COMM_SELF)
    prior = FieldPrior(domain, 1 + 0 * domain.volumes, Smoothing(0.1, 0.5, np.eye(2)))
    sensors, values = Sensors(domain, domain.space, np.array([[0.3, 0.3], [0.31, 0.8], [1, 1]])), np.array([3, -1, 0])
    before, reader = covariance(prior), sensors.spread(np.eye(3))
    gain = before @ reader.T @ np.linalg.inv(reader @ before @ reader.T + 0.04 * np.eye(3))
    prior.condition(sensors, values, 0.2)
    assert prior.mean == pytest.approx(1 + gain @ (values - 1))
    assert covariance(prior) == pytest.approx(before - gain @ reader @ before, abs=1e-10)
    a, b = np.random.default_rng(0).normal(size=(2, 81))
    assert a @ (prior.parameters(b) - prior.mean) == pytest.approx(prior.whiten_gradients(a[None])[0] @ b)


def test_the_informed_prior_is_nearer_the_truth_at_its_points(tmp_path):
    prior = "prior={ mean = 0, gamma = 0.1, delta = 0.5, informed = [[0.5, 0.5]] }"
    study = study_of(tmp_path, *TWIN, "truth.field=3", prior)
    centre = np.linalg.norm(simulator(study).domain.points - 0.5, axis=1).argmin()
    assert 2 < study.prior.mean[centre] < 3
    assert covariance(study.prior)[centre, centre] < 0.5


@pytest.mark.parametrize("is_smooth", [False, True])
def test_a_prior_of_another_size_and_range_can_be_undone(is_smooth):
    domain, stated = (
        Domain(lambda: geometry.box([24, 24], None, None), MPI.COMM_SELF),
        Smoothing.matern(2, [0.2] * 2, np.eye(2)),
    )
    smoothing = stated.scaled(0.5, 2)
    assert smoothing.std_and_range == pytest.approx((1, 0.4))
    prior = FieldPrior(domain, 0 * domain.volumes, smoothing.smoother() if is_smooth else smoothing)
    centre, away = (np.linalg.norm(domain.points - at, axis=1).argmin() for at in ([0.5, 0.3], [0.5, 0.7]))
    matrix = covariance(prior)
    assert [matrix[centre, centre], matrix[centre, away]] == pytest.approx([1, 0.14], abs=0.12)

    prior.loosen(3, np.ones(len(prior.mean)))
    assert covariance(prior) == pytest.approx(matrix + 9)
    prior.condition(Sensors(domain, domain.space, np.array([[0.2, 0.2], [0.7, 0.4]])), np.ones(2), 0.1)
    rows = np.random.default_rng(0).normal(size=(2, 625))
    assert prior.whiten(prior.colour(rows)) == pytest.approx(rows, abs=1e-6)
    assert prior.colour_gradients(prior.whiten_gradients(rows)) == pytest.approx(rows, abs=1e-6)
