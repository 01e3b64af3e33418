"""Fields whose statistics are guesses: what is estimated, what is said of it, and what the verdict finds."""

from collections import Counter
from itertools import count

import numpy as np
import pandas as pd
import pytest
from aquifers import job_in, run, study_of
from scipy.special import softmax
from scipy.stats import multivariate_normal
from storage.test_restarts import StopAfter

import parinv as pv
from parinv.pde.linearisation import FieldLinearisation
from parinv.report.page import write_report
from parinv.scores.of_moments import ExpectedSpread
from parinv.uncertainty.evidence import Evidence

BASIN = """
seed = 2
[model]
kind = "darcy"
mesh = { cells = [8, 8], to = [5000, 5000] }
head = { left = 100.0, right = 90.0 }
[forcing]
mean = 5e-4
std = 2e-4
length = 1500
[prior]
mean = 5.3
std = 0.5
range = 2500
[observations]
noise = 0.1
[truth]
field = "prior"
"""
KNOWN, FILE = "uncertainty.guesses=false", "observations.file=wells.csv"
KEYS = {"forcing.mean", "forcing.std", "forcing.length", "prior.std", "prior.range", "observations.noise"}


def wells(folder, *settings, change=lambda table: table):
    job_in(folder, BASIN)
    table = run("simulate", folder, "observations.sensors=40", *settings, out="made").tables["observations"]
    change(table).to_csv(folder / "wells.csv", index=False)
    return table


def test_made_readings_take_the_guesses_at_their_word(tmp_path):
    table = wells(tmp_path, "forcing.std={ guess = 2e-4, factor = 5 }", "model.head.left={ guess = 100, std = 2 }")
    known = run("simulate", tmp_path, "observations.sensors=40", KNOWN).tables["observations"]
    assert table.to_numpy() == pytest.approx(known.to_numpy(), rel=1e-12)


def test_wrong_guesses_are_corrected_and_set_beside_the_data(tmp_path):
    wells(tmp_path, "observations.surveys=10", "observations.noise=0.3", "forcing.length=700")
    found, trusting = (run("invert", tmp_path, FILE, *each, out=str(len(each))) for each in ((), (KNOWN,)))
    values, errors = found.summary["parameters"], found.summary["standard_errors"]
    assert values.keys() == errors.keys() == KEYS and not trusting.summary["parameters"]
    for name, truth in (("observations.noise", 0.3), ("forcing.length", 700)):
        assert abs(values[name] - truth) < 3 * errors[name] < 1.5 * truth
    assert found.summary["log_evidence"] > trusting.summary["log_evidence"] + 100
    assert [each.summary["verification"]["suits"] for each in (found, trusting)] == [True, False]
    assert any("taken as known, and is larger than stated" in finding for finding in trusting.findings)
    assert "The guesses, beside what the data say" in write_report(tmp_path / "0").read_text()


def test_heads_cannot_tell_the_level_better_than_the_recharge_is_known(tmp_path):
    wells(tmp_path)
    loose = ("prior.std={ known = 0.5 }", "prior.range={ known = 2e4 }", "forcing.std={ known = 2e-5 }")
    vague, known = (
        run("invert", tmp_path, FILE, *loose, f"forcing.mean={mean}", out=str(len(mean))).summary
        for mean in ("5e-4", "{ known = 5e-4 }")
    )
    assert vague["parameters"].keys() - known["parameters"].keys() == {"forcing.mean"}
    assert vague["field_std"] > 2 * known["field_std"]


def test_a_noise_that_is_left_out_is_estimated_and_a_noisy_well_is_named(tmp_path):
    def noisier(table):
        table.iloc[6, 2:] += np.random.default_rng(0).normal(0, 0.5, 20)
        return table

    wells(tmp_path, "observations.surveys=20", change=noisier)
    found = run("invert", tmp_path, "observations={ file = 'wells.csv' }").summary
    assert found["parameters"]["observations.noise"] == pytest.approx(0.1, rel=0.15)
    assert found["noisy_wells"] == {"7": pytest.approx(0.5, rel=0.35)}
    stated = run("invert", tmp_path, FILE, "observations.noise={ 7 = 0.5, others = 0.1 }", out="stated").summary
    assert "noisy_wells" not in stated and stated["rmse"] == pytest.approx(found["rmse"], rel=0.15)


def test_a_wrong_boundary_is_named_and_can_be_guessed(tmp_path):
    wells(tmp_path)
    right, wrong, guessed = (
        run("invert", tmp_path, FILE, f"model.head.right={head}", out=str(number))
        for number, head in enumerate([90, 95, "{ guess = 95, std = 5 }"])
    )
    verdicts = [each.summary["verification"] for each in (right, wrong, guessed)]
    assert [each["suits"] for each in verdicts] == [True, False, True]
    assert verdicts[0]["against"] == "the fitted readings, each predicted from the others"
    assert any("boundary 'right': the readings want it lower" in finding for finding in wrong.findings)
    value, error = (guessed.summary[key]["model.head.right"] for key in ("parameters", "standard_errors"))
    assert abs(value - 90) < 3 * error < 5


def test_another_score_gets_the_statistics_that_the_default_finds(tmp_path):
    wells(tmp_path, "observations.noise=0.3")
    default, energy = (
        run("invert", tmp_path, FILE, f"score.kind={kind}", out=kind).summary for kind in ("dawid-sebastiani", "energy")
    )
    for name in KEYS - {"forcing.mean"}:
        assert energy["parameters"][name] == pytest.approx(default["parameters"][name])
        assert energy["standard_errors"][name] == pytest.approx(default["standard_errors"][name])


def test_the_estimate_is_the_mean_and_not_the_mode(tmp_path):
    """Under a wide noise, draws from the prior can be weighed by their exact likelihood."""
    job_in(tmp_path, BASIN)
    small = ("model.mesh.cells=[3,3]", "model.degree=1", "prior.std=0.8", "forcing.length=4000", "scenarios=8", KNOWN)
    study = study_of(tmp_path, *small, "observations={ sensors = 12, noise = 0.7 }")
    found, objective, space = study.invert(), study.objective(), study.formulation.space
    volumes, mode = study.prior.domain.volumes, found.divided["field/best_fit"]
    centre = study.prior.whiten((mode - study.prior.mean)[None])[0]
    root = np.linalg.cholesky(
        np.linalg.inv([(objective(centre + 1e-5 * e)[1] - objective(centre)[1]) / 1e-5 for e in np.eye(16)])
    )
    draws = np.random.default_rng(0).normal(size=(1500, 16))
    draws = np.vstack([draws, -draws])
    points = centre + 1.1 * draws @ root.T
    weights = softmax([0.5 * draw @ draw - objective.value(point) for draw, point in zip(draws, points, strict=True)])
    exact = space.values(weights @ points)["m"]
    misses = [abs(volumes @ (each - exact)) / volumes.sum() for each in (found.divided["field/estimate"], mode)]
    assert misses[0] < 0.4 * misses[1]


def test_the_log_evidence_of_a_linear_model_is_exact():
    """Heads are 1 − x times the stage."""
    x = np.linspace(0.1, 0.9, 5)
    table = pd.DataFrame({"x": x, "y": 0.5, "a": 1.3 * (1 - x) + 0.1 * np.sin(9 * x), "b": 1.2 * (1 - x)})
    model = pv.Pde(pv.Darcy(head={"left": pv.Guess(1, std=0.5), "right": 0}), pv.BoxMesh(cells=[2, 2]), unknown="level")
    estimate = pv.fit(pv.Problem({"level": pv.Scalar(0, std=1)}, [pv.Term(model, table, pv.Known(0.1))]))
    shape = np.tile(1 - x, 2)
    exact = multivariate_normal(shape, 0.25 * np.outer(shape, shape) + 0.01 * np.eye(10))
    assert estimate.summary["log_evidence"] == pytest.approx(exact.logpdf([*table["a"], *table["b"]]))


def test_a_stopped_run_repeats_no_long_step(tmp_path, monkeypatch):
    wells(tmp_path, "observations.surveys=3")
    calls = Counter()

    def counted(owner, name):
        work = getattr(owner, name)

        def counting(*arguments):
            found = work(*arguments)
            calls[name] += 1
            return found

        monkeypatch.setattr(owner, name, counting)

    for owner, name in ((Evidence, "average"), (FieldLinearisation, "bending"), (ExpectedSpread, "__call__")):
        counted(owner, name)
    unbroken, needed = run("invert", tmp_path, FILE, out="unbroken").summary, calls.copy()
    calls.clear()
    for stops in count(1):
        if not (resumed := run("invert", tmp_path, FILE, resume=True, stop=StopAfter(30 * stops))).exit_status:
            break
    assert (stops >= 3, calls["average"], calls["bending"]) == (True, needed["average"], needed["bending"])
    assert calls["__call__"] == pytest.approx(needed["__call__"], abs=2)
    assert resumed.summary["parameters"] == pytest.approx(unbroken["parameters"], rel=0.01)
