"""Jobs of kind "equations", from the file to the answer."""

import json

import numpy as np
import pandas as pd
import pytest
import three_bus
from support import ROOT, asked, data_of, parinv, python, shared, simulator, taylor_order

from parinv.base.errors import InputError, SolveError
from parinv.base.randomness import Stream
from parinv.dynamics.codegen import Code
from parinv.job.execute import study_of

INERTIA, PREDATORS = ROOT / "jobs/inertia.toml", ROOT / "jobs/predator-prey.toml"
SMALL = ["scenarios=61", "observations.batches=7", "observations.window=[0.5, 2]", "features.pool=0.4"]
PENDULUM = """
[model]
kind = "equations"
dt = 0.01
rates = { angle = "speed", speed = "(P - d*speed - sin(angle))/m" }
initial = { angle = 0.5, speed = 0.0 }
[parameters]
m = { start = 15, bounds = [1, 35] }
d = 0.1
[forcing.P]
mean = 0.5
std = 0.1
length = 0.045
[observations]
window = [3, 8]
[uncertainty]
guesses = false
[truth]
m = 10
"""
TANK = """
[model]
kind = "equations"
scheme = "rk4"
dt = 0.05
rates = { level = "gain*pump - leak*level" }
[parameters]
gain = { start = 1 }
leak = { start = 1, bounds = [0, inf] }
[observations]
file = "records.csv"
"""


@pytest.fixture
def job(tmp_path):
    def write(text, **tables):
        for name, table in tables.items():
            pd.DataFrame(table).to_csv(tmp_path / f"{name}.csv", index=False)
        (tmp_path / "job.toml").write_text(text)
        return tmp_path / "job.toml"

    return write


def fitted(path, *settings):
    summary = study_of(path, *settings).invert().summary
    assert summary["status"] == "converged"
    return asked(summary)


@pytest.mark.parametrize("name", ["inertia.toml", "paper/inertia-energy.toml", "paper/inertia-variogram.toml"])
def test_the_shipped_jobs_are_the_reference_system(name):
    study = study_of(ROOT / "jobs" / name, "observations.batches=1")
    records = data_of(study)
    stream = Stream(1).child("truth").child("forcing")
    p, q = (
        process.draw(stream.child(key), range(1), records.times)[0]
        for key, process in simulator(study).setup.model.processes.items()
    )
    expected = three_bus.observe(10.0, 1.25 + 0.1 * p, 0.5 + 0.05 * q)
    assert np.abs(np.vstack([records.columns["x11"], records.columns["x14"]]) - expected)[:, 1:].max() < 1e-10


@pytest.mark.parametrize("score", ["dawid-sebastiani", "energy", "variogram", "hybrid", "least-squares"])
def test_the_gradient_has_order_two_through_features_and_scores(score):
    several = ["parameters.g23={start=1.3}", "parameters.size={start=0.1}", "forcing.P.std=size"]
    study = study_of(
        INERTIA, *SMALL, *several, f"score.kind={score}", "score.weights=distance", "observations.noise=1e-3"
    )
    start = study.objective().space.box.start
    assert taylor_order(study.objective(), start, start * [1, -0.5, 0.7], 1e-3) == pytest.approx(2, abs=0.1)


def test_one_two_and_three_ranks_agree():
    cases = json.dumps(
        [
            [str(INERTIA), *SMALL, "observations.noise=1e-3"],
            [str(ROOT / "jobs/paper/inertia-energy.toml"), *SMALL[:3]],
            [str(ROOT / "jobs/paper/inertia-variogram.toml"), *SMALL[:3]],
            [str(PREDATORS), "scenarios=200"],
            [str(PREDATORS), "scenarios=2", "score.kind=energy"],
        ]
    )
    one, two, three = (python(ROOT / "tests/equations_ranks.py", cases, ranks=ranks) for ranks in (1, 2, 3))
    assert two == pytest.approx(one, rel=1e-10)
    assert three == pytest.approx(one, rel=1e-10)


def test_the_inertia_from_simulated_records(tmp_path):
    made = parinv(
        "simulate", INERTIA, "--set", "truth.m=20", "--set", "observations.batches=50", "--out", tmp_path / "made"
    )
    assert made.returncode == 0, made.stderr
    records = f"observations.file={tmp_path / 'made/observations.csv'}"
    done = parinv("invert", INERTIA, "--set", records, "--out", tmp_path / "fit", ranks=2)
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "fit/summary.json").read_text())
    assert summary["parameters"]["m"] == pytest.approx(20, abs=1.3)  # about three standard errors
    assert summary["objective"] < summary["initial_objective"]
    assert {"score.png", "ensemble.png", "features.png"} <= {path.name for path in (tmp_path / "fit/figures").iterdir()}


def test_a_collapse_on_one_rank_ends_all_with_one_message(tmp_path):
    done = parinv("simulate", INERTIA, "--set", "forcing.P.std=0.3", "--out", tmp_path, ranks=2)
    assert done.returncode == 1
    assert done.stderr.count("has no solution at t = ") == 1
    assert "Traceback" not in done.stderr


def test_predators_and_prey():
    assert fitted(PREDATORS) == pytest.approx({"growth": 1.1, "attack": 0.9, "death": 0.6}, rel=0.05)


def test_default_features_are_unbiased_for_many_batches(job):
    estimates = [fitted(job(PENDULUM), f"seed={seed}", "scan=0")["m"] for seed in range(6)]
    assert np.mean(estimates) == pytest.approx(10, abs=0.15)


def test_a_long_record_with_gaps_and_other_sampling_is_cut_into_batches(job):
    path = job(PENDULUM.replace("d = 0.1", "d = 20"))
    made = study_of(
        path, "observations.duration=300", "observations.interval=0.025", "observations.cut=true"
    ).simulate()
    table = made.tables["observations"].drop(range(4000, 4300)).drop(columns="angle")
    table["time"] = 1506219709 * 10**9 + (table["time"] * 1e9).round().astype("int64")
    table.to_csv(path.with_name("long.csv"), index=False)
    summary = study_of(path, "observations.file=long.csv", "observations.cut=true").invert().summary
    assert summary["batches"] == 60
    assert summary["parameters"]["m"] == pytest.approx(10, rel=0.1)


def tank_records(start=2.0, pump=1.0, times=(0, 0.3, 0.95, 1.7, 3.1, 5)):
    rest, times = 1.5 * pump / 0.4, np.array(times)
    return pd.DataFrame({"time": times, "level": rest + (start - rest) * np.exp(-0.4 * times), "pump": pump})


def test_a_deterministic_fit_to_batches_with_their_own_inputs_starts_and_times(job):
    batches = [tank_records().assign(batch="a"), tank_records(5, 0.2, (0, 1, 2.2)).assign(batch="b")]
    assert fitted(job(TANK, records=pd.concat(batches))) == pytest.approx({"gain": 1.5, "leak": 0.4}, rel=1e-5)


def test_a_held_input_from_its_own_file_and_a_fitted_initial_value(job):
    times = np.arange(1.0, 6.0)
    level = 2 * np.exp(-0.4 * times) + 1.5 / 0.4 * (1 - np.exp(-0.4 * (times - 2.337).clip(0)))
    path = job(TANK, records={"time": times, "level": level}, switch={"time": [0, 2.337], "on": [0, 1]})
    settings = ["inputs.pump={file='switch.csv', column='on', hold=true}", "model.initial.level=full"]
    estimate = fitted(path, *settings, "parameters.full={start=1}", "optimiser.tolerance=1e-6")
    assert estimate == pytest.approx({"gain": 1.5, "leak": 0.4, "full": 2}, rel=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("score", ["dawid-sebastiani", "energy"])
def test_the_answer_does_not_depend_on_units(job, score, unit):
    settings = [f"score.kind={score}", "scenarios=200", "observations.interval=1", "observations.batches=20", "scan=0"]
    plain, scaled = (fitted(job(PENDULUM), *settings, f"model.outputs.y={factor}*speed")["m"] for factor in (1.0, unit))
    assert scaled == pytest.approx(plain, rel=1e-3)


def test_a_parameter_without_effect_and_one_at_its_bound_are_named(job):
    path = job(TANK, records=tank_records())
    settings = [
        "model.rates.other=-idle*other",
        "parameters.idle={start=1}",
        "parameters.gain={start=1, bounds=[0, 1.2]}",
    ]
    findings = "\n".join(study_of(path, *settings).invert().findings)
    assert "At a bound: gain." in findings
    assert "idle = 1 (undetermined)" in findings
    assert "The data do not determine idle:" in findings


def test_trial_points_without_a_solution_are_passed_over_and_counted(job):
    times = np.linspace(0, 1, 11)
    path = job(TANK, records={"time": times, "level": 1 / (1 - times / 2)})
    result = study_of(path, "model.rates.level=gain*level^2", "parameters={gain={start=3, bounds=[0, 4]}}").invert()
    assert result.summary["parameters"]["gain"] == pytest.approx(0.5, rel=1e-4)
    assert result.summary["failed_points"] > 0
    with pytest.raises(SolveError, match="no solution at t = "):
        study_of(path, "model.rates.level=gain*level^2", "parameters={gain={start=3}}").invert()


def test_simulate_without_forcing_or_noise_and_with_another_known_value(job):
    settings = ["forcing.P.std=0", "observations.batches=2", "truth.d=1e6"]
    table = study_of(job(PENDULUM), *settings).simulate().tables["observations"]
    assert list(table) == ["batch", "time", "angle", "speed"]
    assert table["speed"].iloc[[800, -1]].tolist() == pytest.approx([(0.5 - np.sin(0.5)) / 1e6] * 2, rel=1e-4)


def test_check_gives_the_modes_of_a_job_with_only_a_model(job):
    text = (
        '[model]\nkind = "equations"\nrates = {x = "v", v = "1 - force - v"}\nconstraints = {force = "force - 4.25*x"}'
    )
    summary = study_of(job(text)).check().summary
    assert np.array(summary["modes"]) == pytest.approx(np.array([[-0.5, 2], [-0.5, -2]]))
    assert summary["steady_state"] == pytest.approx({"x": 1 / 4.25, "v": 0, "force": 1})


def test_check_tests_the_gradient():
    summary = study_of(INERTIA, *SMALL).check().summary
    assert (summary["status"], len(summary["modes"])) == ("done", 7)
    assert summary["taylor_order"] == pytest.approx(2, abs=0.1)


def test_names_never_reach_the_compiler(job):
    text = '[model]\nkind = "equations"\nrates = {system = "-lambda*system + θ", "θ" = "-θ"}\n[parameters]\nlambda = 2'
    study = study_of(job(text))
    assert not any(name in Code(simulator(study).setup.model.system).source for name in ("system", "lambda", "θ"))
    assert study.check().summary["modes"] == [[-1, 0], [-2, 0]]


def test_a_real_phasor_record(job):
    text = f"""
        scenarios = 200
        model = {{ kind = "equations", rates = {{ angle = "drift + wander" }}, initial = {{ angle = 0 }} }}
        parameters = {{ drift = {{ start = 0 }}, size = {{ start = 1, bounds = [0.01, 100] }} }}
        forcing.wander = {{ std = "size", length = 0.01, kernel = "ornstein-uhlenbeck" }}
        features = {{ series.slip = {{ angle = "angle", turn = 360, differences = 1 }}, pool = 0.01 }}
        [observations]
        file = "{shared("data/pmu/voltage_sag.csv")}"
        columns = {{ angle = "L1-Ang" }}
    """
    slip = np.diff(pd.read_csv(shared("data/pmu/voltage_sag.csv"))["L1-Ang [Deg]"]) * 120
    assert fitted(job(text))["drift"] == pytest.approx(slip.mean(), abs=0.03 * slip.std())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.rates.angle=sped", "model.rates.angle: unknown name 'sped'; did you mean speed?"),
        ("model.rates.angle=__import__('os')", "unknown function"),
        ("model.rates.angle=speed/0", "no finite real value"),
        ("model.definitions={d='1'}", "'d' is declared twice"),
        ("model.outputs={a='b', b='a'}", "a → b → a"),
        ("model.initial.angel=1", "'angel' is neither a state nor"),
        ("model.initial.angle=speed", "unknown name 'speed'"),
        ("model.constraints.y=angle - 1", "index is above 1"),
        ("model.dt=1e-9", "samples|steps"),
        ("parameters.m.start=50", "outside the bounds"),
        ("parameters.extra={start=1}", "no equation uses it"),
        ("parameters.m=10", "no parameter is free"),
        ("truth={}", "there are no observed values"),
        ("truth.k=1", "truth.k: there is no such parameter"),
        ("observations.quantities=['x']", "no state, algebraic variable or output 'x'"),
        ("observations.noise={x=1}", "observations.noise.x"),
        ("observations.duration=2", "holds no sample"),
        ("features.series.a.value=x", "'x' is not measured"),
        ("features.block=9", "too few for blocks"),
        ("features.pool=9", "features.pool = 9"),
        ("features.standardise=true", "cannot give the covariance of 1002 outputs"),
    ],
)
def test_bad_jobs_are_explained(job, setting, message):
    with pytest.raises(InputError, match=message):
        study_of(job(PENDULUM), setting).invert()


def test_an_input_that_ends_too_early_is_refused(job):
    path = job(TANK, records=tank_records().drop(columns="pump"), pump={"time": [0, 1, 2], "pump": 1})
    with pytest.raises(InputError, match="'pump' is given from t = 0 to 2"):
        study_of(path, "inputs.pump.file=pump.csv").invert()
