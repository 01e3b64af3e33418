"""Bad readings, parameters with one bound, and predictions that are cross-validated."""

import json
from dataclasses import replace

import numpy as np
import pytest
from mpi4py import MPI
from scipy.signal import lfilter
from support import ROOT, python

from parinv import Equations, Forcing, Known, Problem, Scalar, Term, fit
from parinv.base.randomness import NINETY_PERCENT
from parinv.inference.run import Run
from parinv.job.execute import study_of
from parinv.problem.formulation import Formulation
from parinv.series.folds import Folds
from parinv.series.spikes import spikes

FAULTS = ROOT / "tests/faults"
TIMES = np.linspace(0, 6, 61)
NOISE = np.random.default_rng(0).normal(0, 0.02, 61)
CLEAN = 2 * np.exp(-0.7 * TIMES) + NOISE
DECAY = Equations({"x": "-k*x"}, dt=0.05, scheme="rk4")
LINE = Equations({"x": "b"}, initial={"x": "a"}, dt=0.1, scheme="euler")
RATE, BOTH = {"k": Scalar(1.5, bounds=(0.1, 5))}, {"a": Scalar(1), "b": Scalar(1)}
DESIGN = np.column_stack([np.ones(61), TIMES])


def decay_fit(readings, noise=0.02, **keys):
    return fit(Problem(RATE, [Term(DECAY, {"time": TIMES, "x": readings}, noise, **keys)]))


def changed(values, position, value):
    values = values.copy()
    values[position] = value
    return values


@pytest.mark.parametrize(
    ("row", "value", "noise"), [(20, 1.5, 0.02), (1, -500, 0.0), (60, 1e6, 0.02), (0, 20, 0.02), (0, 4, 0.0)]
)
def test_a_bad_reading_of_one_path_is_named_and_does_no_harm(row, value, noise):
    estimate = decay_fit(changed(CLEAN, row, value), noise)
    [found] = estimate.tables["set_aside"].itertuples()
    assert (found.name, found.time, found.observed) == ("x", pytest.approx(TIMES[row]), value)
    assert found.expected == pytest.approx(CLEAN[row], abs=0.1)
    assert estimate.values["k"] == pytest.approx(0.7, abs=0.015)
    assert estimate.forecast(samples=20)["mean"][10] == pytest.approx(1, abs=0.03)
    assert f"x at t = {TIMES[row]:g} reads {value:g}" in repr(estimate)


def test_screening_can_be_switched_off():
    summary = decay_fit(changed(CLEAN, 20, 15), screen=False).summary
    assert summary["readings_set_aside"] == 0 and summary["parameters"]["k"] < 0.5


def test_a_wrong_model_and_a_real_transient_lose_no_reading():
    pulse = np.where(TIMES >= 3, np.exp(-8 * (TIMES - 3)), 0)
    for readings in (CLEAN + pulse, CLEAN + (TIMES > 3), CLEAN + 0.5 * np.sin(5 * TIMES), CLEAN.round(1)):
        assert decay_fit(readings).summary["readings_set_aside"] == 0
    model = Equations({"x": "-k*x"}, outputs={"y": "x + h*exp(-(50*(t - 3))^2)"}, initial={"x": 2}, dt=0.05)
    term = Term(model, {"time": TIMES, "y": changed(CLEAN, 30, CLEAN[30] + 5)}, 0.02)
    estimate = fit(Problem(RATE | {"h": Scalar(0.1)}, [term]))
    assert estimate.summary["readings_set_aside"] == 0 and estimate.values["h"] == pytest.approx(5, abs=0.1)


def test_clean_series_rarely_have_a_spike_whatever_their_noise():
    generator = np.random.default_rng(0)
    for sizes in (1.0, np.geomspace(1, 100, 61)):
        files = generator.normal(size=(200, 1, 61)) * sizes
        assert np.mean([bool(spikes(TIMES, each, np.zeros((1, 61)), 0.0, 61)) for each in files]) < 0.04


def lag_fit(world=MPI.COMM_SELF, batches=10, wild=True):
    """An exact first-order process, seen at 20 times with a gap."""
    generator = np.random.default_rng(0)
    paths = 3 + lfilter([0.6], [1, -0.8], generator.normal(size=(batches, 60)))[:, 40:]
    paths[0, 4], paths[1, 7] = np.nan, 300 if wild else paths[1, 7]
    forcing = {"P": Forcing(std=1, length=Known(-0.1 / np.log(0.8)), kernel="ornstein-uhlenbeck")}
    model = Equations({"x": "0"}, outputs={"y": "level + P"}, initial={"x": 0}, forcing=forcing, dt=0.1, scheme="euler")
    records = {"batch": np.repeat(range(batches), 20), "time": np.tile(TIMES[:20], batches), "y": paths.ravel()}
    return fit(Problem({"level": Scalar(1)}, [Term(model, records, Known(0.01), scenarios=400)]), comm=world)


def numbers_on(world):
    estimate = lag_fit(world)
    study = study_of(FAULTS / "start-dependent/job.toml", "scan=0", "model.dt=0.05", world=world)
    return [
        *estimate.values.values(),
        estimate.tables["set_aside"]["expected"][0],
        estimate.summary["verification"]["rmse"],
        study.invert().summary["one_sided_parameters"]["k2"]["at_least"],
    ]


def test_a_bad_reading_under_a_random_forcing_is_named():
    dirty, clean = lag_fit(), lag_fit(wild=False)
    assert clean.summary["readings_set_aside"] == 0
    assert "y at t = 0.7 in batch '1' reads 300" in repr(dirty)
    assert dirty.values == pytest.approx(clean.values, abs=0.03)
    assert clean.summary["verification"]["against"] == "the fitted records, with each part left out in turn"
    assert clean.summary["verification"]["calibration"] == "calibrated"


def test_two_ranks_screen_profile_and_cross_validate_as_one_does():
    assert python(__file__, ranks=2) == pytest.approx(numbers_on(MPI.COMM_SELF), rel=1e-3)


@pytest.mark.parametrize("start", [0.5, 100, 1e5])
def test_a_step_too_fast_to_see_has_one_verdict_from_any_start(start):
    settings = ["scan=0", "model.dt=0.05", f"parameters.k2.start={start}"]
    result = study_of(FAULTS / "start-dependent/job.toml", *settings).invert()
    assert result.summary["one_sided_parameters"] == {"k2": {"at_least": pytest.approx(3.1, rel=0.1)}}
    assert result.summary["undetermined_parameters"] == ["k2"] and result.summary["standard_errors"]["k2"] == np.inf
    assert result.findings[1].startswith("The data give k2 only a lower bound, of about 3")


def test_a_flat_direction_of_real_data_is_bounded_below():
    settings = ["model.dt=0.5", "model.scheme=tr-bdf2", "parameters.kehe=1e-5"]
    summary = study_of(FAULTS / "flat-direction/job.toml", *settings).invert().summary
    assert list(summary["one_sided_parameters"]) == summary["undetermined_parameters"][-1:] == ["kiho"]
    assert 1 < summary["one_sided_parameters"]["kiho"]["at_least"] < 4
    assert summary["parameters"]["deg"] == pytest.approx(0.027, rel=0.05) and summary["standard_errors"]["deg"] < 0.03


def test_a_limit_is_that_of_the_profile_and_not_of_a_slice():
    slope = 1e-3
    readings = 1 + NOISE + (slope - NOISE @ np.linalg.pinv(DESIGN)[1]) * TIMES
    unknowns = {"a": Scalar(1), "b": Scalar(0.002, bounds=(0, 0.01))}
    summary = fit(Problem(unknowns, [Term(LINE, {"time": TIMES, "x": readings}, Known(0.02))])).summary
    limit = slope + NINETY_PERCENT * 0.02 * np.linalg.norm(np.linalg.pinv(DESIGN)[1])
    assert summary["one_sided_parameters"] == {"b": {"at_most": pytest.approx(limit, rel=0.04)}}
    assert summary["standard_errors"]["b"] < 0.01


def test_the_band_of_one_path_has_the_noise_and_the_errors_of_the_estimates():
    estimate = fit(Problem(BOTH, [Term(LINE, {"time": TIMES[:4], "x": 1 + 5 * NOISE[:4]}, Known(0.1))]))
    errors, table = np.array([*estimate.summary["standard_errors"].values()]), estimate.tables["predictions"]
    covariance = estimate.posterior.correlations() * np.outer(errors, errors)
    variances = 0.1**2 + np.einsum("ti,ij,tj->t", DESIGN[:4], covariance, DESIGN[:4])
    assert (table["x 95%"] - table["x"]).tolist() == pytest.approx(NINETY_PERCENT * np.sqrt(variances), rel=1e-4)


def test_the_band_of_an_ensemble_has_the_errors_of_the_estimates():
    """One batch cannot tell the level from the forcing's constant, so a new one is off by two such draws."""
    forcing = {"P": Forcing(std=Known(0.1), length=Known(0.1), offset=100)}
    model = Equations({"x": "0"}, outputs={"y": "level + P"}, initial={"x": 0}, forcing=forcing, dt=0.1)
    term = Term(model, {"time": TIMES[:5], "y": 5 * NOISE[:5]}, Known(0.01))
    table = fit(Problem({"level": Scalar(1)}, [term])).tables["predictions"]
    assert (table["y 95%"] - table["y 5%"]).mean() == pytest.approx(2 * NINETY_PERCENT * 2**0.5, rel=0.15)


def test_the_step_to_a_fit_without_a_fold_is_that_of_a_refit():
    readings = 1 + TIMES + np.random.default_rng(1).normal(0, 0.1, (10, 61))
    records = {"batch": np.repeat(range(10), 61), "time": np.tile(TIMES, 10), "x": readings.ravel()}
    [comparison] = Formulation(Problem(BOTH, [Term(LINE, records, Known(0.1))]), Run()).comparisons
    lines = readings @ np.linalg.pinv(DESIGN).T
    influence = np.linalg.inv(10 * DESIGN.T @ DESIGN / 0.1**2)
    folds = Folds.of(comparison.objective, lines.mean(axis=0), comparison.setup.box, influence, Run())
    refits = [np.delete(lines, [2 * fold, 2 * fold + 1], axis=0).mean(axis=0) for fold in range(5)]
    assert folds.steps == pytest.approx(refits - lines.mean(axis=0), abs=1e-5)


def test_a_model_that_only_follows_the_fitted_records_fares_worse_when_they_are_left_out():
    term = Term(LINE, {"time": TIMES, "x": CLEAN})
    estimate = fit(Problem(BOTH, [term]))
    in_sample = np.sqrt(np.mean((estimate.tables["predictions"]["x"] - CLEAN) ** 2))
    assert estimate.summary["verification"]["rmse"] > 1.2 * in_sample
    held_out = fit(Problem(BOTH, [replace(term, held_out=term.data)])).summary["verification"]
    assert held_out["rmse"] == pytest.approx(in_sample, rel=0.05)


if __name__ == "__main__":
    found = numbers_on(MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
