"""The choice of the time steps, the bias of a named scheme, and the memory that steps take."""

import json
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from aquifers import run
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy.linalg import expm, solve_continuous_lyapunov
from storage.test_restarts import StopAfter
from support import ROOT, comparison, python

from parinv.base.errors import InputError
from parinv.base.memory import peak_bytes
from parinv.dynamics import SCHEMES, Timeline
from parinv.dynamics.integrator import ORDERS
from parinv.job.execute import study_of
from parinv.series.ensembles import as_if_halved

OSCILLATOR = ROOT / "tests/faults/damped-oscillator/job.toml"
ROBERTSON = ROOT / "tests/faults/stiff-log-spaced-times/job.toml"
CORRECTION = "correction.kind=parameters"
FITTED_START = [CORRECTION, "correction.first_row=fitted"]
LAG = """
scenarios = 400
[model]
kind = "equations"
dt = 0.5
rates = { y = "push - rate*y" }
initial = { y = 0 }
[parameters]
rate = { start = 2, bounds = [0.2, 4] }
size = { start = 1, bounds = [0.1, 4] }
[forcing.push]
std = "size"
length = { known = 0.2 }
kernel = "ornstein-uhlenbeck"
[observations]
interval = 0.5
duration = 4
[truth]
rate = 1
size = 1
"""
DECAY = """
[model]
kind = "equations"
dt = {dt}
rates = {{ x = "-flow" }}
constraints = {{ flow = "flow - k*x" }}
initial = {{ x = 1 }}
[parameters]
k = {{ start = {start} }}
[observations]
file = "records.csv"
"""


def written(folder, text, records=None):
    (folder / "job.toml").write_text(text)
    if records is not None:
        pd.DataFrame(records).to_csv(folder / "records.csv", index=False)
    return folder / "job.toml"


def assert_near(summary, truth, errors=3):
    assert summary["status"] == "converged"
    for name, value in truth.items():
        assert abs(summary["parameters"][name] - value) < errors * summary["standard_errors"][name], name


@given(st.lists(st.floats(1e-9, 5), min_size=2, max_size=9, unique=True), st.integers(0, 3))
def test_halving_cuts_every_step_and_keeps_the_samples(gaps, count):
    samples = np.cumsum(sorted(gaps))
    coarse = Timeline.through(samples, 0.3)
    fine = coarse.halved(count)
    assert fine.samples == pytest.approx(samples, rel=1e-12, abs=1e-6 * min(0.3, *np.diff(samples)))
    assert np.diff(fine.times) == pytest.approx(np.repeat(np.diff(coarse.times), 2**count) / 2**count, abs=1e-13)


def test_every_scheme_has_an_order():
    assert ORDERS.keys() == SCHEMES.keys()


@pytest.mark.parametrize("settings", [[], FITTED_START, [*FITTED_START, "correction.method=proximal"]])
def test_the_oscillator_keeps_its_damping(settings):
    result = study_of(OSCILLATOR, *settings).invert()
    summary = result.summary
    assert_near(summary, {"d": 0.6, "k": 40})
    assert summary["standard_errors"]["d"] < 0.002
    assert summary["halvings"] > 0 and summary["step_bias_in_errors"] < 1 / 3
    assert any(f"tr-bdf2, in {summary['steps']:,} steps" in finding for finding in result.findings)
    if settings:
        saved = tomllib.loads(result.texts["corrected.toml"])["model"]
        assert (saved["scheme"], saved["dt"]) == ("tr-bdf2", pytest.approx(0.01 / 2 ** summary["halvings"]))


@pytest.mark.parametrize("settings", [[], [CORRECTION]])
def test_a_named_scheme_is_kept_and_its_bias_told(settings):
    result = study_of(OSCILLATOR, "model.scheme=backward-euler", *settings).invert()
    assert (result.summary["steps"], result.summary["parameters"]["d"]) == (1000, pytest.approx(0.2, abs=0.01))
    assert result.summary["step_bias"]["d"] == pytest.approx(-0.4, rel=0.1)
    assert "The steps BIAS d by about -0.4" in result.findings[1]


def test_steps_that_press_a_parameter_to_its_bound_are_blamed():
    settings = ["model.scheme=backward-euler", "parameters={d={start=1, bounds=[0.3, 5]}, k=40}"]
    assert "The steps BIAS d as far as its bound" in study_of(OSCILLATOR, *settings).invert().findings[1]


@pytest.mark.parametrize("dt", [0.5, 1000])
def test_stiff_kinetics_at_log_spaced_times(dt):
    """Against a fit by LSODA. With the longer `dt`, every step is a gap between two records."""
    summary = study_of(ROBERTSON, f"model.dt={dt}").invert().summary
    assert_near(summary, {"k1": 0.0397, "k2": 2.97e7, "k3": 9870}, errors=0.75)


def test_records_far_closer_than_dt_with_a_constraint(tmp_path):
    times = 1e-9 * np.arange(1, 40)
    x = np.exp(-5e8 * times) + 1e-4 * np.random.default_rng(0).normal(size=len(times))
    summary = study_of(written(tmp_path, DECAY.format(dt=0.01, start=3e8), {"time": times, "x": x})).invert().summary
    assert_near(summary, {"k": 5e8})
    assert summary["standard_errors"]["k"] < 2e5


@pytest.mark.parametrize("settings", [[], [CORRECTION]])
@pytest.mark.parametrize(("dt", "cause"), [(0.01, "records are so exact"), (1, "no more halvings are made")])
def test_records_with_no_noise_end_at_a_bounded_cost(tmp_path, dt, cause, settings):
    times = np.arange(6.0)
    job = written(tmp_path, DECAY.format(dt=dt, start=1), {"time": times, "x": np.exp(-0.7 * times)})
    result = study_of(job, *settings).invert()
    assert result.summary["steps"] <= 64 * 5 / dt
    assert 0 < abs(result.summary["step_bias"]["k"]) < 1e-5
    assert result.summary["parameters"]["k"] == pytest.approx(0.7, rel=1e-5)
    assert cause in result.findings[1]


@pytest.mark.parametrize("kernel", ["gaussian", "ornstein-uhlenbeck"])
def test_halved_steps_are_compared_under_the_same_forcing(tmp_path, kernel):
    study = study_of(written(tmp_path, LAG), f"forcing.push.kernel={kernel}")
    [coarse], [fine] = comparison(study).ensembles, comparison(study).on(1).ensembles
    alike = as_if_halved(coarse)
    assert alike.draws(range(3))["push"] == pytest.approx(fine.draws(range(3))["push"][:, ::2])


def lag_records(batches=200):
    """By the exact transition of the lag and its forcing together."""
    drift, generator = np.array([[-1.0, 1], [0, -5]]), np.random.default_rng(0)
    step, steady = expm(0.5 * drift), solve_continuous_lyapunov(drift, -np.diag([0, 10.0]))
    states = [generator.normal(size=(batches, 2)) * [0, 1]]
    for _ in range(8):
        states.append(
            states[-1] @ step.T + generator.multivariate_normal([0, 0], steady - step @ steady @ step.T, batches)
        )
    batch, time = np.indices((batches, 9)).reshape(2, -1)
    return {"batch": batch, "time": 0.5 * time, "y": np.array(states)[..., 0].T.ravel()}


def fitted_lag(job, world):
    return study_of(job, "observations.file=records.csv", "scan=0", world=world).invert().summary


def test_a_forcing_that_the_steps_do_not_resolve_on_one_rank_and_two(tmp_path):
    job = written(tmp_path, LAG, lag_records())
    summary = fitted_lag(job, MPI.COMM_SELF)
    assert_near(summary, {"rate": 1, "size": 1})
    assert 0 < summary["halvings"] < 6
    expected = [summary["halvings"], *summary["parameters"].values(), corrected_damping(MPI.COMM_SELF)]
    assert python(__file__, job, ranks=2) == pytest.approx(expected, rel=1e-6)


def corrected_damping(world):
    return study_of(OSCILLATOR, CORRECTION, world=world).invert().summary["parameters"]["d"]


def test_a_twin_keeps_its_steps(tmp_path):
    summary = study_of(written(tmp_path, LAG), "scan=0").invert().summary
    assert (summary["steps"], "step_bias" in summary) == (8, False)


@pytest.mark.parametrize("settings", [[], [CORRECTION]])
def test_simulate_is_accurate(settings):
    settings = [*settings, "observations={duration=10, interval=0.1}", "truth={d=0.6, k=40}"]
    made = study_of(OSCILLATOR, *settings).simulate().tables["observations"]
    turning = np.sqrt(40 - 0.3**2)
    exact = np.exp(-0.3 * made.time) * (np.cos(turning * made.time) + 0.3 / turning * np.sin(turning * made.time))
    assert np.abs(made.x - exact).max() < 1e-5


def test_simulate_gives_a_rough_forcing_its_variance(tmp_path):
    made = study_of(written(tmp_path, LAG), "observations.batches=4000").simulate().tables["observations"]
    assert made.y[made.time > 2.9].var() == pytest.approx(1 / 6, rel=0.06)


def test_a_grids_event_is_fitted_on_steps_that_are_short_enough(tmp_path):
    valley = ROOT / "jobs/grid.toml"
    settings = ["events=[{trip=[5, 7], at=0.2}]", "parameters={H_1={}}", "truth={H_1=4.5}", "scan=0"]
    sampling = "interval=0.1, duration=3, noise={vm=1e-5, va=1e-3, f=1e-4}"
    made = study_of(valley, *settings, f"observations={{{sampling}}}").simulate()
    made.tables["observations"].to_csv(tmp_path / "pmus.csv", index=False)
    settings += [f"observations.file='{tmp_path / 'pmus.csv'}'", "model.dt=0.1"]
    chosen, named = (study_of(valley, *settings, *more).invert().summary for more in ([], ["model.scheme=trapezoid"]))
    assert_near(chosen, {"H_1": 4.5})
    assert chosen["scheme"] == "trapezoid" and chosen["halvings"] > 0 == named["halvings"]
    assert named["step_bias"]["H_1"] == pytest.approx(named["parameters"]["H_1"] - 4.5, rel=0.3)


@pytest.mark.parametrize(("settings", "chances"), [(["scan=0", "parameters.k.start=40"], 5), ([CORRECTION], 4)])
def test_a_run_that_is_stopped_on_halved_steps_resumes(tmp_path, settings, chances):
    written(tmp_path, OSCILLATOR.read_text(), pd.read_csv(OSCILLATOR.with_name("records.csv")))
    summaries = [run("invert", tmp_path, *settings, stop=StopAfter(chances)).summary]
    while summaries[-1]["status"] == "stopped" and len(summaries) < 30:
        summaries.append(run("invert", tmp_path, *settings, resume=True, stop=StopAfter(chances)).summary)
    whole = study_of(OSCILLATOR, *settings).invert().summary
    assert any(each.get("halvings") for each in summaries[:-1])
    assert summaries[-1]["halvings"] == whole["halvings"]
    assert summaries[-1]["parameters"] == pytest.approx(whole["parameters"], rel=1e-5)


@pytest.mark.parametrize(
    ("job", "settings"),
    [
        (ROOT / "parinv/starters/equations/job.toml", ["model.dt=1e-7"]),
        (ROOT / "parinv/starters/equations/job.toml", ["model.dt=1e-6", "observations.interval=0.1"]),
        (ROOT / "parinv/starters/equations/job.toml", ["observations.batches=300000"]),
        (ROOT / "parinv/starters/correction/job.toml", ["model.dt=1e-7"]),
        (OSCILLATOR, ["model.dt=1e-7"]),
    ],
)
def test_a_job_too_large_for_the_memory_is_refused_before_it_allocates(job, settings):
    before = peak_bytes()
    with pytest.raises(InputError, match=r"need about [\d,.]+ GiB of memory, and a rank has 2.00 GiB"):
        study_of(job, *settings, "resources.memory_per_rank=2G").invert()
    assert peak_bytes() - before < 2**27


def test_halving_stays_within_the_memory(tmp_path):
    times = np.arange(2000.0)
    job = written(tmp_path, DECAY.format(dt=1, start=1), {"time": times, "x": np.exp(-0.7 * times)})
    room = comparison(study_of(job)).setup.extent.halved(2).bytes
    result = study_of(job, f"resources.memory_per_rank={int(room) // 1024 + 1}K").invert()
    assert result.summary["halvings"] == 1
    assert "there is no room for more steps" in result.findings[1]


if __name__ == "__main__":
    found = fitted_lag(Path(sys.argv[1]), MPI.COMM_WORLD)
    numbers = [found["halvings"], *found["parameters"].values(), corrected_damping(MPI.COMM_WORLD)]
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(numbers))
