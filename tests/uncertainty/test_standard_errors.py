"""Standard errors of scalar parameters, against cases whose answer is known."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI
from scipy.signal import lfilter
from scores.test_scores import every_score, sample
from support import ROOT, asked, python

import parinv as pv
from parinv.job.execute import study_of
from parinv.report.findings import with_error
from parinv.uncertainty.posterior import NINETY_PERCENT
from parinv.uncertainty.standard_errors import deviations_of, sandwich, variance_from_neighbours, widening

LINE = """
[model]
kind = "equations"
scheme = "euler"
dt = 0.01
rates = { x = "b" }
initial = { x = "a" }
[parameters]
a = { start = 1 }
b = { start = 1 }
[observations]
file = "records.csv"
"""
LEVELLED = """
scenarios = 50
[model]
kind = "equations"
dt = 0.1
rates = { idle = "-idle" }
outputs = { y = "level + push" }
[parameters]
level = { start = 2 }
[forcing.push]
length = 100
[observations]
window = [0.05, 0.1]
[truth]
level = 3
"""


@pytest.fixture
def line(tmp_path):
    def fit(noise, *settings):
        times = 0.01 * np.arange(len(noise))
        pd.DataFrame({"time": times, "x": 2 + 3 * times + noise}).to_csv(tmp_path / "records.csv", index=False)
        (tmp_path / "job.toml").write_text(LINE)
        return study_of(tmp_path / "job.toml", *settings).invert(), np.vander(times, 2, increasing=True)

    return fit


@every_score
def test_each_batch_is_scored_as_if_it_stood_alone(build):
    observed, ensemble = sample()
    others = np.vstack([sample(1)[0], np.full(5, np.nan)])
    values = build(observed).of_each(others, [ensemble[:4], ensemble[4:]], MPI.COMM_SELF)
    assert values == pytest.approx([*(build(row)(ensemble)[0] for row in others[:-1]), 0.0])


def of_sum(errors, weights):
    return np.inf if errors.is_unseen(weights) else np.linalg.norm(errors.deviations @ weights)


def test_the_sandwich_of_a_mean_is_the_sample_covariance_in_any_units():
    rng, units, nothing = np.random.default_rng(0), np.array([1e-6, 1e5]), np.zeros(2, dtype=bool)
    batches = rng.normal(size=(40, 2)) @ [[1, 0.5], [0, 1]] * units
    metric = np.array([[2, 1], [1, 3]]) / np.outer(units, units)
    deviations = deviations_of((batches @ metric)[:, None], 40, scenarios=80)
    errors = sandwich(40 * metric, deviations, nothing, nothing)
    np.testing.assert_allclose(errors.deviations.T @ errors.deviations, np.cov(batches.T) * (1 / 40 + 1 / 80))
    assert of_sum(errors, 1 / units) == pytest.approx((batches / units).sum(axis=1).std(ddof=1) * (3 / 80) ** 0.5)


def test_a_sum_can_be_known_though_its_terms_are_not():
    gradients, inert = np.array([[1.0, 1, 0], [-1, -1, 0]]), np.array([False, False, True])
    errors = sandwich(gradients.T @ gradients, gradients, inert, np.zeros(3, dtype=bool))
    assert errors.lost.all()
    sums = [of_sum(errors, np.array(weights)) for weights in ([1.0, 1, 0], [1.0, 0, 0], [1.0, 1, 1])]
    assert sums == pytest.approx([0.5**0.5, np.inf, np.inf])


def test_an_interval_is_widened_only_where_the_score_flattens():
    assert widening(lambda distance: distance) == 1
    assert widening(lambda distance: distance if distance < 0 else distance / 3) == pytest.approx(3, rel=0.02)
    assert widening(lambda distance: np.inf if distance > 2 * NINETY_PERCENT else min(distance, 1)) == pytest.approx(
        2, rel=0.05
    )


@pytest.mark.parametrize("memory", [0.0, 0.7])
def test_one_record_of_a_straight_line_gives_the_errors_of_regression(line, memory):
    lags = np.abs(np.subtract.outer(np.arange(1000), np.arange(1000)))
    covariance = 0.01 * memory**lags
    result, design = line(np.linalg.cholesky(covariance) @ np.random.default_rng(0).normal(size=1000))
    inverse = np.linalg.pinv(design)
    errors = np.sqrt(np.diag(inverse @ covariance @ inverse.T))
    assert list(asked(result.summary, "standard_errors").values()) == pytest.approx(errors, rel=0.3)
    assert result.summary["correlations"]["a"]["b"] == pytest.approx(-(0.75**0.5), abs=0.05)
    assert result.findings[0].count("±") == 3


def test_parameters_that_act_only_as_a_product_are_undetermined(line):
    noise = np.random.default_rng(0).normal(0, 0.1, 300)
    result, _ = line(noise, "model.rates.x=b*c", "parameters.c={start=2}")
    assert result.summary["undetermined_parameters"] == ["b", "c"]
    assert result.summary["standard_errors"]["a"] == pytest.approx(2 * 0.1 / 300**0.5, rel=0.3)


@pytest.mark.parametrize(
    ("batches", "finding"), [(400, "89% of the variance comes from the ensemble"), (5, "5 batch(es) are too few")]
)
def test_the_error_of_a_level_has_the_share_of_the_ensemble(tmp_path, batches, finding):
    (tmp_path / "job.toml").write_text(LEVELLED)
    result = study_of(tmp_path / "job.toml", f"observations.batches={batches}").invert()
    assert result.summary["standard_errors"]["level"] == pytest.approx((1 / batches + 1 / 50) ** 0.5, rel=0.15)
    assert finding in " ".join(result.findings)


def test_a_value_has_the_digits_that_its_error_leaves():
    assert [with_error(*pair) for pair in [(10.0312, 0.123), (1234.5, 21.0), (0.001, 0.5), (2.0, np.nan)]] == [
        "10.03 ± 0.12",
        "1234 ± 21",
        "0.0010 ± 0.50",
        "2",
    ]


def errors_of_small_fits(world):
    small = ["scenarios=31", "observations.window=[0.5, 2]", "features.pool=0.4", "scan=0"]
    cases = [["observations.batches=7"], ["observations.batches=21", "score.kind=hybrid"]]
    studies = (study_of(ROOT / "jobs/inertia.toml", *small, *case, world=world) for case in cases)
    return [study.invert().summary["standard_errors"]["m"] for study in studies]


def test_two_ranks_agree_with_one():
    assert python(__file__, ranks=2) == pytest.approx(errors_of_small_fits(MPI.COMM_SELF), rel=1e-3)


@pytest.mark.parametrize("correlation", [0.0, 0.3, 0.7])
def test_batches_that_follow_one_another_add_the_variance_of_their_correlation(correlation):
    shifts = lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=(200, 2000)), axis=0)
    stated = len(shifts) * shifts.var(axis=0, ddof=1) + variance_from_neighbours(shifts)
    assert np.median(stated) == pytest.approx(shifts.sum(axis=0).var(), rel=0.15)


def test_the_mean_of_a_slow_process_is_no_better_known_for_being_cut_into_short_batches():
    rate, length, forcing = 0.02, 6000, pv.Forcing(std=1, length=2, kernel="ornstein-uhlenbeck")
    white = np.random.default_rng(0).normal(size=length + 500)
    path = lfilter([1], [1, rate - 1], lfilter([np.sqrt(1 - np.exp(-1))], [1, -np.exp(-0.5)], white))[500:]
    keys = {"outputs": {"f": "level + w"}, "initial": {"w": 0}, "forcing": {"P": forcing}, "scheme": "euler", "dt": 1}
    model = pv.Equations({"w": f"P - {rate}*w"}, **keys)
    term = pv.Term(model, {"time": np.arange(length), "f": path}, cut=True, window=(150, 190))
    estimate = pv.fit(pv.Problem({"level": pv.Scalar(1)}, [term], scan=0))
    # The forcing's covariance sums to 4. Taken as independent, the batches would give half of this.
    assert estimate.posterior.std("level") == pytest.approx(np.sqrt(4 / length) / rate, rel=0.4)


if __name__ == "__main__":
    errors = errors_of_small_fits(MPI.COMM_WORLD)
    sys.stdout.write(json.dumps(errors) * (MPI.COMM_WORLD.rank == 0))
