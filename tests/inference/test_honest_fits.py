"""A fit says "converged" only at a minimum, and a job of time series takes no key that has no effect."""

import re

import numpy as np
import pandas as pd
import pytest
from support import ROOT

from parinv.base.errors import InputError, SolveError
from parinv.correction.misfit import Misfit
from parinv.inference.box import Box
from parinv.inference.least_squares import Residuals, gauss_newton
from parinv.inference.optimiser import Variables, minimise
from parinv.inference.run import Run
from parinv.inference.scan import Search
from parinv.inference.settings import Optimiser
from parinv.job.execute import study_of

OSCILLATOR = ROOT / "tests/faults/damped-oscillator/job.toml"
CORRECTION = "correction.kind=parameters"
BOUNDS = np.full(2, -9.0), np.full(2, 9.0)


class Given:
    """Stands for a `Total`."""

    def __init__(self, value, gradient):
        self.value, self._gradient = value, gradient

    def __call__(self, point):
        return self.value(point), self._gradient(point)


def searched(value, gradient):
    search = Search(Given(value, gradient), Box(np.ones(2), *BOUNDS), Run(), ["a", "b"], Optimiser())
    return search.fit(np.ones(2)), search.misled


def bowl(x):
    return 100 * (x - 3) @ (x - 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (bowl(x), -200 * (x - 3)),
        lambda x: (bowl(x), 200 * (x - 5)),
        lambda x: (bowl(x) + 1e4 * (x[0] > 1), 200 * (x - 3)),
    ],
    ids=["reversed", "shifted", "jump"],
)
@pytest.mark.parametrize("bounds", [None, BOUNDS])
def test_a_failed_line_search_is_not_convergence(function, bounds):
    assert minimise(function, Variables(np.zeros(2), bounds)).status == "stalled"


def cliff(x):
    if x[0] > 0.3:
        raise SolveError("no solution")
    return Residuals(x - 1, np.eye(2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: Residuals(x - 1, -np.eye(2)),
        lambda x: Residuals(np.append(x - 1, 5.0 * (x[0] > 0.3)), np.eye(3, 2)),
        cliff,
    ],
    ids=["reversed", "jump", "cliff"],
)
def test_nor_is_it_for_gauss_newton(function):
    assert gauss_newton(function, Variables(np.zeros(2)), gain=1e-6).status == "stalled"


@pytest.mark.parametrize(
    ("value", "gradient", "blamed"),
    [
        (lambda x: bowl(np.array([x[0], np.floor(20 * x[1]) / 20])), lambda x: 200 * (x - 3) * [1, 0], "b"),
        (bowl, lambda x: 200 * (x - [3, 2]), ""),  # from the better point, the line search fails
    ],
    ids=["staircase", "vanishes too early"],
)
def test_a_gradient_that_vanishes_where_the_values_still_fall_is_found_out(value, gradient, blamed):
    fit, misled = searched(value, gradient)
    assert (fit.status, misled) == ("stalled", blamed)


def test_a_start_on_a_hilltop_is_left():
    fit, _ = searched(lambda x: 50 * np.cos(3 * (x - 1)).sum(), lambda x: -150 * np.sin(3 * (x - 1)))
    assert (fit.status, fit.objectives[-1]) == ("converged", pytest.approx(-100))


def test_a_correction_finds_out_an_unknown_that_has_no_slope(monkeypatch):
    linearised = Misfit.linearised

    def blind_to_damping(self, point):
        residuals, jacobian = linearised(self, point)
        return Residuals(residuals, jacobian * (np.arange(len(point)) > 0))

    monkeypatch.setattr(Misfit, "linearised", blind_to_damping)
    result = study_of(OSCILLATOR, CORRECTION).invert()
    assert result.summary["status"] == "stalled"
    assert any(finding.startswith("Changing d lowers the objective") for finding in result.findings)


@pytest.mark.parametrize("settings", [["scan=0"], [CORRECTION]])
def test_petsc_options_work_or_are_refused(capfd, settings):
    study_of(OSCILLATOR, *settings, "optimiser.petsc={tao_monitor=true}").invert()
    assert "1 TAO,  Function value" in capfd.readouterr().out
    for name in ("tao_moniter", "ksp_monitor"):
        with pytest.raises(InputError, match=f"optimiser.petsc.{name} has no effect"):
            study_of(OSCILLATOR, *settings, f"optimiser.petsc={{{name}=true}}").invert()


@pytest.mark.parametrize("slip", [0.0, 0.2])
def test_a_correction_is_run_through_held_out_records(tmp_path, slip):
    records = pd.read_csv(OSCILLATOR.with_name("records.csv"))
    records.assign(x=records.x + slip * (records.time > 5)).to_csv(tmp_path / "other.csv", index=False)
    summary = study_of(OSCILLATOR, CORRECTION, f"observations.held_out='{tmp_path / 'other.csv'}'").invert().summary
    assert summary["validation_rmse"]["x"] == pytest.approx(np.hypot(0.01, slip * (5 / 9) ** 0.5), rel=0.1)
    assert (summary["verification"]["calibration"] == "calibrated") == (not slip)


CHAIN, GRID, INERTIA = (ROOT / f"jobs/{name}.toml" for name in ("chain", "grid", "inertia"))
TRIP = "events=[{trip=[5, 7], at=1}]"


@pytest.mark.parametrize(
    ("job", "settings", "key"),
    [
        (OSCILLATOR, ["scenarios=50"], "scenarios"),
        (OSCILLATOR, ["scan=9", "parameters.d.bounds=[0, inf]"], "scan"),
        (OSCILLATOR, ["features.hop=1"], "features.hop"),
        (OSCILLATOR, ["features.series.x={value='x', turn=360}"], "turn"),
        (OSCILLATOR, ["inputs.u.column=pump"], "inputs.u.column"),
        (OSCILLATOR, ["inputs.u.hold=true"], "inputs.u"),
        (INERTIA, ["observations.origin=3"], "observations.origin"),
        (CHAIN, ["scan=0"], "scan"),
        (CHAIN, ["scenarios=9"], "scenarios"),
        (CHAIN, ["features.block=1"], "features"),
        (CHAIN, ["score.kind=energy"], "score.kind"),
        (CHAIN, ["score.weight=2"], "score.weight"),
        (CHAIN, ["correction.units=3"], "units"),
        (CHAIN, ["correction.evanescent.lambda1=1"], "evanescent"),
        (CHAIN, ["correction.method=proximal", "correction.penalty=1"], "penalty"),
        (CHAIN, ["correction.method=proximal", "correction.evanescent.learning_rate=1"], "evanescent.learning_rate"),
        (CHAIN, ["correction.method=adam", "optimiser.petsc.tao_monitor=true"], "optimiser.petsc"),
        (
            OSCILLATOR,
            [CORRECTION, "observations.held_out=records.csv", "validation.file=records.csv"],
            "validation.file",
        ),
        (GRID, ["observations.line_to_line=true"], "line_to_line"),
        (GRID, ["events=[{fault=7, circuit=2, at=1}]"], "circuit"),
        (GRID, ["events=[{trip=[5, 7], impedance=[0, 1], at=1}]"], "impedance"),
        (GRID, [TRIP, "truth={}", "forcing.length=3"], "forcing.length"),
        (GRID, [TRIP, "truth={}", "scenarios=9"], "scenarios"),
    ],
)
def test_a_key_with_no_effect_is_refused(job, settings, key):
    with pytest.raises(InputError, match=re.escape(f"{key} has no effect")):
        study_of(job, *settings)
