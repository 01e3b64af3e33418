import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy.stats import multivariate_normal
from support import python, shared, taylor_order

from parinv.base.errors import InputError, SolveError
from parinv.scores import DawidSebastiani, Energy, Hybrid, LeastSquares, Variogram, distance_weights, energy

SCORES = {
    "energy": Energy,
    "fair energy": lambda observed: Energy(observed, fair=True),
    "variogram": Variogram,
    "fair variogram": lambda observed: Variogram(observed, fair=True),
    "variogram 0.5": lambda observed: Variogram(observed, p=0.5),
    "fair variogram 1": lambda observed: Variogram(observed, p=1, fair=True),
    "variogram 4": lambda observed: Variogram(observed, p=4),
    "weighted": lambda observed: Variogram(observed, weights=distance_weights(np.arange(np.shape(observed)[-1]))),
    "hybrid": Hybrid,
    "dawid-sebastiani": lambda observed: DawidSebastiani(observed, noise=0.3),
    "least squares": lambda observed: LeastSquares(observed, noise=0.3),
}
every_score = pytest.mark.parametrize("build", SCORES.values(), ids=SCORES)
seeds = st.integers(0, 10**6)


def sample(seed=0, members=11, outputs=5):
    """Four observed batches with gaps, and an ensemble."""
    rng = np.random.default_rng(seed)
    observed = rng.normal(size=(4, outputs))
    observed[1, 0] = observed[3, 0] = observed[2, -1] = np.nan
    return observed, rng.normal(size=(members, outputs))


def test_reference_values():
    reference = json.loads(shared("reference/scores.json").read_text())
    case = reference["multivariate"]
    for row in case["energy"]:
        score = Energy(case["observation"], fair=row["estimator"] == "fair")
        assert score(case["members"])[0] == pytest.approx(row["value"], rel=1e-6)
    for row in case["variogram"]:
        score = Variogram(case["observation"], row["p"], row.get("pair_weights"), row["estimator"] == "fair")
        assert score(case["members"])[0] == pytest.approx(row["value"], rel=1e-6)
    crps = reference["crps_ensemble"]
    assert Energy(crps["observation"])(crps["members"])[0] == pytest.approx(crps["value"], rel=1e-6)


@given(seeds, st.sampled_from([0.5, 1, 2, 3, 4]), st.booleans())
def test_variogram_is_its_definition(seed, p, fair):
    observed, members = sample(seed)
    weights = np.random.default_rng(seed).random((5, 5))
    powers = np.abs(members[:, :, None] - members[:, None]) ** p
    terms = (np.abs(observed[:, :, None] - observed[:, None]) ** p - powers.mean(axis=0)) ** 2
    terms -= fair * powers.var(axis=0, ddof=1) / len(members)
    assert Variogram(observed, p, weights, fair)(members)[0] == pytest.approx(np.nansum(weights * terms) / 4, rel=1e-10)


@given(seeds, st.integers(1, 3), st.integers(1, 8), st.integers(0, 8), st.sampled_from([0, 1, 1e4]))
def test_variogram_of_fewer_members_than_outputs_is_the_same_by_pairs(seed, batches, count, cut, relief):
    rng = np.random.default_rng(seed)
    observed, members = np.split(rng.normal(size=(batches + count, 12)) + relief * rng.normal(size=12), [batches])
    value, gradient = Variogram(observed, weights=np.ones((12, 12)))(members)
    found, gradients = Variogram(observed).evaluate(np.split(members, [cut]), MPI.COMM_SELF)
    assert found == pytest.approx(value, rel=1e-10)
    assert np.vstack(list(gradients)) == pytest.approx(gradient, abs=1e-10 * np.abs(gradient).max())


def test_gradient_of_the_variogram_of_fewer_members_than_outputs():
    observed, members, direction = np.random.default_rng(0).normal(size=(3, 4, 30))
    assert taylor_order(Variogram(observed), members, direction, step=1e-4) == pytest.approx(2, abs=0.05)


@given(seeds, st.sampled_from([0.0, 1e-12, 1e-7, 1e-3]))
def test_energy_is_exact_for_members_that_nearly_coincide(seed, gap):
    observed, members = sample(seed)
    observed = observed[0]
    members[1::2] = members[:-1:2] + gap * members[1::2]
    members[0] = observed
    pairs, misses = members[:, None] - members, members - observed
    lengths, distances = np.linalg.norm(misses, axis=1), np.linalg.norm(pairs, axis=2)
    expected = misses / np.maximum(lengths, 1e-300)[:, None] / 11
    expected -= (pairs / np.maximum(distances, 1e-300)[..., None]).sum(axis=1) / 121
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(energy, "TILE", 3)
        value, gradient = Energy(observed)(members)
    assert value == pytest.approx(lengths.mean() - distances.mean() / 2, rel=1e-12)
    assert gradient == pytest.approx(expected, abs=1e-10 + (1e-16 / gap if gap else 0))


def test_dawid_sebastiani_is_a_gaussian_log_density():
    observed, members = sample()
    noise = 0.1 * np.eye(5) + 0.05
    density = multivariate_normal(members.mean(axis=0), np.cov(members.T) + noise).logpdf(observed[0])
    assert DawidSebastiani(observed[0], noise)(members)[0] == pytest.approx(-density - 2.5 * np.log(2 * np.pi))


def test_many_patterns_of_gaps_score_as_each_batch_would_alone():
    rng = np.random.default_rng(0)
    observed, members = rng.normal(size=(40, 12)), rng.normal(size=(30, 12)).cumsum(axis=1)
    observed[rng.random(observed.shape) < 0.15] = observed[0, 3:] = np.nan
    values, expected = np.zeros(len(observed)), np.zeros_like(members)
    for number, (row, present) in enumerate(zip(observed, ~np.isnan(observed), strict=True)):
        values[number], slope = DawidSebastiani(row[present], 0.1, members=30)(members[:, present])
        expected[:, present] += slope / len(observed)
    score = DawidSebastiani(observed, 0.1, members=30)
    assert score(members)[0] == pytest.approx(values.mean(), rel=1e-11)
    assert score(members)[1] == pytest.approx(expected, abs=1e-11)
    assert score.of_each(observed, [members], MPI.COMM_SELF) == pytest.approx(values, rel=1e-11)


def test_a_singular_covariance_is_explained():
    observed, members = sample(members=4)
    with pytest.raises(SolveError, match="singular"):
        DawidSebastiani(observed)(members)


@every_score
def test_gradient(build):
    observed, members = sample()
    direction = np.random.default_rng(1).normal(size=members.shape)
    assert taylor_order(build(observed), members, direction, step=1e-4) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("name", [name for name in SCORES if name != "weighted"])
def test_a_blank_is_an_absent_sensor(name):
    observed, members = sample()
    alone = [SCORES[name](row[~np.isnan(row)])(members[:, ~np.isnan(row)])[0] for row in observed]
    assert SCORES[name](observed)(members)[0] == pytest.approx(np.mean(alone), rel=1e-12)


@every_score
@given(seed=seeds, cut=st.integers(0, 11))
def test_blocks_and_a_common_offset_change_nothing(build, seed, cut):
    observed, members = sample(seed)
    value, gradient = build(observed)(members)
    blocked, gradients = build(observed + 1e3).evaluate(np.split(members + 1e3, [cut]), MPI.COMM_SELF)
    assert blocked == pytest.approx(value, rel=1e-9)
    assert np.vstack(list(gradients)) == pytest.approx(gradient, abs=1e-7 * np.abs(gradient).max())


@every_score
def test_no_nan_when_everything_coincides(build):
    value, gradient = build(np.ones(3))(np.ones((4, 3)))
    assert np.isfinite(value)
    assert (gradient == 0).all()


@every_score
def test_no_array_of_three_dimensions(build):
    observed, members = sample(members=200, outputs=200)
    score = build(observed)
    tracemalloc.start()
    score(members)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * members.nbytes


def test_shapes_that_do_not_match_are_refused():
    with pytest.raises(InputError, match="3 outputs"):
        Energy(np.ones(3))(np.ones((4, 2)))


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_rows_spread_over_ranks(ranks):
    assert python(__file__, ranks=ranks) < 1e-12


if __name__ == "__main__":
    comm, worst = MPI.COMM_WORLD, 0.0
    energy.TILE = 2
    for size, outputs in ((2, 5), (23, 5), (3, 9)):  # with few members, some ranks hold none
        observed, members = sample(members=size, outputs=outputs)
        observed = np.nan_to_num(observed) if outputs > 5 else observed
        rows = np.array_split(np.arange(size), comm.size)[comm.rank]
        for build in SCORES.values():
            value, gradient = build(observed)(members)
            spread_value, spread_gradient = build(observed)(members[rows], comm)
            error = np.abs(spread_gradient - gradient[rows]).max(initial=0) / np.abs(gradient).max()
            worst = max(worst, abs(spread_value / value - 1), error)
    worst = comm.allreduce(worst, op=MPI.MAX)
    if comm.rank == 0:
        print(worst)
