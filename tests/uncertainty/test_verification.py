import decay
import numpy as np
import pytest
from aquifers import TWIN, job_in, run
from hypothesis import given
from hypothesis import strategies as st

from parinv.uncertainty.diagnostics import SharedError, coverage, rank_histogram, similarity


def correlated(rng, count):
    """Thirty outputs that share most of their variance, as wells share one forcing."""
    return 0.8 * rng.normal(size=(count, 1)) + 0.6 * rng.normal(size=(count, 30))


@pytest.mark.parametrize(
    ("scale", "shift", "verdict"),
    [(1, 0, "calibrated"), (0.5, 0, "too narrow"), (2, 0, "too wide"), (1, -0.7, "too low"), (1, 0.7, "too high")],
)
def test_the_shape_of_a_rank_histogram(scale, shift, verdict):
    rng = np.random.default_rng(0)
    members, observed = scale * correlated(rng, 400) + shift, correlated(rng, 300)
    observed[::3, :5] = np.nan
    found = rank_histogram(members, observed, rng)
    assert found.verdict(coverage(members, observed, 0.9)) == verdict
    if verdict == "calibrated":
        assert found.shares == pytest.approx(0.1, abs=0.03)
        assert coverage(members, observed, 0.9) == pytest.approx(0.9, abs=0.03)
    if verdict == "too narrow":
        assert min(found.shares[[0, -1]]) > 3 * max(found.shares[4:6])


@pytest.mark.parametrize("batches", [1, 100])
def test_the_band_holds_95_percent_although_outputs_are_correlated(batches):
    rng, inside = np.random.default_rng(1), []
    for _ in range(100):
        found = rank_histogram(correlated(rng, 100), correlated(rng, batches), rng)
        inside.append((found.band[0] - 1e-9 <= found.shares) & (found.shares <= found.band[1] + 1e-9))
    assert np.mean(inside) == pytest.approx(0.95, abs=0.03)


def test_an_error_that_all_batches_share_raises_no_false_alarm():
    rng, alarms = np.random.default_rng(2), 0
    for _ in range(20):
        errors = 0.5 * correlated(rng, 101)
        members, observed = rng.normal(size=(100, 30)) + errors[1:], rng.normal(size=(20, 30)) + errors[0]
        found = rank_histogram(members, observed, rng, SharedError(errors[1:]))
        alarms += found.verdict(coverage(members, observed, 0.9)) not in ("calibrated", "inconclusive")
    assert alarms <= 2


@pytest.mark.parametrize(("outside", "verdict"), [(2, "calibrated"), (6, "inconclusive"), (30, "too low")])
def test_intervals_that_miss_do_not_pass_though_chance_could_explain_it(outside, verdict):
    rng = np.random.default_rng(0)
    members = rng.normal(size=(400, 1)) + 0.1 * rng.normal(size=(400, 30))
    observed = np.where(np.arange(30) < outside, 1.9, 1.2)[None]
    found = rank_histogram(members, observed, rng)
    assert (found.p_value > 0.01, found.verdict(coverage(members, observed, 0.9))) == (True, verdict)


def test_similarity_worked_by_hand():
    # Means 2 and 4, variances 1 and 5, covariance 2; with a span of 100 the constants are 1, 9 and 4.5.
    found = similarity(np.array([1.0, 1, 3, 3]), np.array([1.0, 3, 5, 7]), span=100)
    assert found == pytest.approx((17 / 21, (2 * 5**0.5 + 9) / 15, 6.5 / (5**0.5 + 4.5)))
    assert found.ssim == pytest.approx(17 / 21 * 13 / 15)


@given(st.integers(0, 10**6))
def test_similarity_is_symmetric_and_greatest_for_equal_signals(seed):
    a, b = np.random.default_rng(seed).normal(size=(2, 9))
    assert similarity(a, b, 3) == pytest.approx(similarity(b, a, 3))
    assert abs(similarity(a, b, 3).ssim) < similarity(a, a, 3).ssim == pytest.approx(1)


def test_a_fit_to_series_is_verified_on_held_out_records(tmp_path):
    job_in(tmp_path, decay.JOB)
    many = ("observations.batches=100", "scenarios=400")
    assert run("invert", tmp_path, *many).summary["verification"]["calibration"] == "calibrated"
    run("simulate", tmp_path, *many, "forcing.push.std=0.5", out="wilder")
    found = run("invert", tmp_path, *many, "observations.held_out=wilder/observations.csv", out="held").summary
    assert (found["verification"]["against"], found["verification"]["calibration"]) == (
        "the held-out records",
        "too narrow",
    )
    assert found["verification"]["scores"].keys() >= {"energy", "variogram", "hybrid", "least-squares"}


def test_held_out_wells_are_predicted_but_not_fitted(tmp_path):
    made = run("simulate", tmp_path, TWIN[0], "observations.sensors=60", out="data").tables["observations"]
    made[:30].to_csv(tmp_path / "fit.csv", index=False)
    made[30:].to_csv(tmp_path / "held.csv", index=False)
    made[30:].assign(head=made["head"] + 1).to_csv(tmp_path / "off.csv", index=False)
    held, off = (
        run("invert", tmp_path, "observations.file=fit.csv", f"predictions.file={name}.csv", out=name)
        for name in ("held", "off")
    )
    assert held.tables["predictions"]["predicted"].tolist() == pytest.approx(
        off.tables["predictions"]["predicted"], rel=1e-12
    )
    assert [each.summary["verification"]["suits"] for each in (held, off)] == [True, False]
    assert any("do not hold: its predictions run too low" in finding for finding in off.findings)
