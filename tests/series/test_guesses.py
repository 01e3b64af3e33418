"""The statistics of equations are estimated, and give a log-evidence."""

import json

import numpy as np
import pandas as pd
import pytest
from decay import JOB
from mpi4py import MPI
from scipy.integrate import trapezoid
from scipy.stats import multivariate_normal, norm
from support import python, taylor_order

from parinv import Equations, Forcing, Guess, Known, Problem, Scalar, Term, fit, simulate
from parinv.base.errors import InputError
from parinv.inference.settings import Uncertainty
from parinv.job.execute import study_of

STATISTICS = ["forcing.push.mean", "forcing.push.std", "forcing.push.length", "observations.noise"]
TIMES = np.linspace(0, 4, 41)
WHITE = np.random.default_rng(0).normal(size=(2, 41))
LINE = Equations({"x": "b"}, initial={"x": "a"}, outputs={"y": "100*x"}, dt=0.1, scheme="euler")
READINGS = {"time": TIMES, "x": 1 + 0.5 * TIMES + 0.1 * WHITE[0]}
WIDE = {"a": Scalar(0, std=2), "b": Scalar(0, std=2)}


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job.toml").write_text(JOB.replace("guesses = false", "guesses = true"))
    return tmp_path / "job.toml"


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ([], STATISTICS),
        (["uncertainty.guesses=false"], []),
        (["uncertainty.guesses=false", "forcing.push.std={guess=0.2, factor=3}"], ["forcing.push.std"]),
        (["forcing.push={mean=0, length={known=0.3}}", "observations.noise={y=0.01}"], ["observations.noise.y"]),
        (["forcing.push={mean='0.5 + t', std='rate', length=0.3}", "observations.noise={known=0}"], STATISTICS[2:3]),
        (["uncertainty.guesses=false", "parameters.c={guess=1, std=2}", "forcing.push.mean=c"], ["c"]),
        (["uncertainty.guesses=false", "parameters.c={known=1}", "forcing.push.mean=c"], []),
        (["score={kind='energy', weight=5}"], STATISTICS),
    ],
)
def test_which_numbers_are_guesses(job, settings, names):
    assert list(study_of(job, *settings).formulation.guesses) == names


@pytest.mark.parametrize("kernel", ["gaussian", "ornstein-uhlenbeck"])
def test_guesses_leave_the_records_as_they_were_and_have_a_gradient(job, kernel):
    guessed, known = (
        study_of(job, f"forcing.push.kernel={kernel}", f"uncertainty.guesses={each}") for each in ("true", "false")
    )
    pd.testing.assert_frame_equal(*(each.simulate().tables["observations"] for each in (guessed, known)), rtol=1e-12)
    total = guessed.objective()
    point = total.space.box.start + 0.3
    assert total.value(point) == pytest.approx(total(point)[0], rel=1e-8)
    for direction in np.eye(len(point)):
        assert taylor_order(total.score_alone, point, direction, 1e-3) == pytest.approx(2, abs=0.1)


def fitted_with_wrong_guesses(world):
    """The truth of a guess has a dotted key too."""
    forcing = {"push": Forcing(mean=0.25, std=0.4, length=0.15)}
    model = Equations({"y": "push - rate*y"}, initial={"y": 1}, forcing=forcing, dt=0.1)
    truth = dict(zip(["rate", *STATISTICS], [1, 0.5, 0.2, 0.3, 0.01], strict=True))
    term = Term(model, {"batch": np.repeat(range(40), 21), "time": np.tile(TIMES[:21], 40)}, 0.02, scenarios=400)
    return truth, fit(Problem({"rate": Scalar(2, bounds=(0.2, 4))}, [term], truth=truth), comm=world)


def numbers_of(estimate):
    summary = estimate.summary
    return [*summary["parameters"].values(), *summary["standard_errors"].values(), summary["log_evidence"]]


def test_wrong_guesses_are_put_right_on_one_rank_and_two():
    truth, estimate = fitted_with_wrong_guesses(MPI.COMM_SELF)
    for name, value in truth.items():
        assert abs(estimate.values[name] - value) < 3 * estimate.posterior.std(name) < 0.6 * value
    assert list(estimate.tables["guesses"]["name"]) == STATISTICS
    assert "the best of 17 points scanned" in repr(estimate)
    assert python(__file__, ranks=2) == pytest.approx(numbers_of(estimate), rel=2e-3)


@pytest.mark.parametrize(
    ("settings", "kept", "cause"),
    [
        (["score.kind=energy"], STATISTICS, "needs a score.weight"),
        (["score.kind=least-squares"], STATISTICS, "Least squares cannot tell"),
        (["score.noise=false", "forcing.push={length={known=0.3}}"], STATISTICS[3:], "noise is not scored"),
        (["forcing={}", "scenarios=1", "parameters.push=0.5", "features.block=0.2"], STATISTICS[3:], "no random"),
    ],
)
def test_what_a_score_cannot_estimate_is_taken_as_known(job, settings, kept, cause):
    result = study_of(job, *settings, "scan=0").invert()
    [finding] = [each for each in result.findings if each.startswith("Taken as known")]
    assert ", ".join(kept) in finding and cause in finding
    assert list(result.summary["parameters"]) == ["rate"]
    assert ("log_evidence" in result.summary) == ("score.noise=false" in settings)


def test_a_noise_that_is_left_out_is_estimated_for_each_quantity_and_is_never_zero():
    records = READINGS | {"y": 100 + 50 * TIMES + 0.5 * WHITE[1]}
    values = fit(Problem(WIDE, [Term(LINE, records)])).values
    assert [values[f"observations.noise.{name}"] for name in "xy"] == pytest.approx([0.1, 0.5], rel=0.25)
    exact = fit(Problem(WIDE, [Term(LINE, {"time": TIMES, "x": 1 + 0.5 * TIMES})]))
    assert exact.summary["status"] == "converged" and 0 < exact.values["observations.noise"] < 1e-4
    assert list(fit(Problem(WIDE, [Term(LINE, records)], uncertainty=Uncertainty(guesses=False))).values) == ["a", "b"]


def test_records_made_beside_given_ones_have_no_noise_that_was_left_out():
    made = simulate(Problem(WIDE, [Term(LINE, READINGS)], truth={"a": 1, "b": 2})).tables["observations"]
    assert made["x"].tolist() == pytest.approx(1 + 2 * TIMES, abs=1e-12)


def test_many_noises_keep_their_ratios():
    model = Equations({"x": "0"}, initial={"x": "a"}, outputs={f"y{n}": "x" for n in range(1, 13)}, dt=0.1)
    white = np.random.default_rng(1).normal(size=(13, 41))
    records = {"time": TIMES} | {f"y{n}": 1 + 0.2 * n * white[n] for n in range(1, 13)}
    values = fit(Problem({"a": Scalar(0)}, [Term(model, records, {f"y{n}": 0.1 * n for n in range(1, 13)})])).values
    assert values == pytest.approx({"a": 1, "observations.noise": 0.2}, rel=0.1)


def test_a_guessed_parameter_may_be_the_only_one():
    model = Equations({"x": "b"}, initial={"x": "a"}, constants={"a": Known(1), "b": Guess(0.2, std=0.01)}, dt=0.1)
    weights = [TIMES @ TIMES / 0.1**2, 1 / 0.01**2]
    expected = np.average([TIMES @ (READINGS["x"] - 1) / (TIMES @ TIMES), 0.2], weights=weights)
    assert fit(Problem({}, [Term(model, READINGS, Known(0.1))])).values == pytest.approx({"b": expected}, rel=1e-4)


def exact_evidence(noise):
    design = np.column_stack([np.ones(41), TIMES])
    return multivariate_normal(cov=4 * design @ design.T + noise**2 * np.eye(41)).logpdf(READINGS["x"])


def test_the_evidence_of_a_line_is_the_exact_one():
    known, guessed = (fit(Problem(WIDE, [Term(LINE, READINGS, each)])).summary for each in (Known(0.15), 0.15))
    assert known["log_evidence"] == pytest.approx(exact_evidence(0.15), abs=1e-3)
    steps = np.linspace(-3, 3, 121)
    densities = np.exp([exact_evidence(0.15 * 2**step) for step in steps]) * norm.pdf(steps)
    assert guessed["log_evidence"] == pytest.approx(np.log(trapezoid(densities, steps)), abs=0.1)


def test_the_evidence_charges_for_bounds_and_for_a_fitted_start():
    """A start that is fitted is a parameter within five deviations of its reading."""
    first, slope = READINGS["x"][0], {"b": Scalar(1, bounds=(-2, 2))}
    fitted = fit(Problem(slope, [Term(Equations({"x": "b"}, dt=0.1), READINGS, Known(0.1))]))
    named = fit(Problem(slope | {"a": Scalar(bounds=(first - 0.5, first + 0.5))}, [Term(LINE, READINGS, Known(0.1))]))
    gaussian = exact_evidence(0.1) - norm.logpdf([named.values["a"], named.values["b"]], 0, 2).sum()
    assert named.summary["log_evidence"] == pytest.approx(gaussian - np.log(4), abs=0.02)
    assert fitted.summary["log_evidence"] == pytest.approx(named.summary["log_evidence"], abs=0.02)
    assert "log_evidence" not in fit(Problem(WIDE | {"b": Scalar(1)}, [Term(LINE, READINGS, 0.1)])).summary


def test_the_evidence_of_an_ensemble_tells_models_apart_by_more_than_its_draws_move_it(job):
    study_of(job).simulate().tables["observations"].to_csv(job.parent / "r.csv", index=False)
    settings = [
        "observations.file=r.csv",
        "scenarios=500",
        "scan=0",
        "model.scheme=tr-bdf2",
        "uncertainty.guesses=false",
    ]
    wrong, *right = (
        study_of(job, *settings, each).invert().summary
        for each in ("forcing.push.length=0.1", *(f"seed={seed}" for seed in range(8)))
    )
    evidences, error = [each["log_evidence"] for each in right], wrong["log_evidence_error"]
    assert 0.5 < np.std(evidences, ddof=1) / error < 1.5
    assert min(evidences) > wrong["log_evidence"] + 3 * error


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["forcing.push.length={known=0}"], "forcing.push: the length must be greater than 0"),
        (["forcing.push.std={guess=0.2, std=1}"], "forcing.push.std: it cannot be negative"),
        (["observations.noise={guess=0.1, factor=0.5}"], "observations.noise.factor = 0.5: should be greater than 1"),
        (["observations.noise.y={guess=0.1, factr=3}"], "did you mean factor"),
        (["parameters.rate={guess=0}"], "parameters.rate: a guess of 0 needs a std"),
        (["parameters.rate={start=1, guess=2}"], "parameters.rate"),
        (["parameters.rate=1"], "no parameter is free"),
    ],
)
def test_bad_guesses_are_explained(job, settings, message):
    with pytest.raises(InputError, match=message):
        study_of(job, "observations.noise={}", *settings).invert()


@pytest.mark.parametrize(
    "setting", ["observations.noise={guess=0.1}", "parameters.push={guess=1}", "uncertainty.guesses=false"]
)
def test_a_correction_refuses_guesses(job, setting):
    settings = ["forcing={}", "scenarios=1", "parameters.push=0.5", "correction.kind=parameters"]
    with pytest.raises(InputError, match=r"a \[?correction"):
        study_of(job, *settings, setting).invert()


if __name__ == "__main__":
    found = numbers_of(fitted_with_wrong_guesses(MPI.COMM_WORLD)[1])
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
