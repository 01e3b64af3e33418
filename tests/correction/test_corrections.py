"""Jobs with a [correction]. The records come from NumPy and SciPy, never from parinv's own integrator."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from aquifers import as_options
from corrections_ranks import fits
from mpi4py import MPI
from scipy.integrate import solve_ivp
from support import ROOT, comparison, parinv, python, shared, summary, taylor_order

from parinv.base.errors import InputError
from parinv.correction.evanescent import Evanescent
from parinv.job.execute import study_of

CHAIN = json.loads((ROOT / "tests/chain.json").read_text())
NAMES = [f"y{i}" for i in range(5)]
MASK = f"correction.mask={CHAIN['free_mask']}"
DUFFING = """
[model]
kind = "equations"
dt = 0.1
scheme = "rk4"
rates = { x = "v", v = "-0.2*v - x + push" }
initial = { v = 0 }
[correction]
kind = "network"
[observations]
file = "records.csv"
"""


def chain_paths(initial=CHAIN["initial_states_true"]):
    """Batch, time, state."""
    step = np.eye(5) + CHAIN["dt"] * np.array(CHAIN["A_true"])
    return np.stack([initial @ np.linalg.matrix_power(step, i).T for i in range(CHAIN["steps"] + 1)], axis=1)


def chain_table(paths, measured=3):
    batch, row = np.indices(paths.shape[:2]).reshape(2, -1)
    columns = {name: paths[..., i].ravel() for i, name in enumerate(NAMES[:measured])}
    return pd.DataFrame({"batch": batch + 1, "time": (row * CHAIN["dt"]).round(9)} | columns)


def chain_job(folder, table, units=(1, 1, 1, 1, 1)):
    matrix = np.outer(units, np.reciprocal(units, dtype=float)) * CHAIN["B_model"]
    rates = (" + ".join(f"{entry}*{name}" for entry, name in zip(row, NAMES, strict=True) if entry) for row in matrix)
    text = (
        f'[model]\nkind = "equations"\ndt = 0.1\nscheme = "euler"\n'
        f"initial = {{ y3 = {0.5 * units[3]}, y4 = {1.5 * units[4]} }}\n[model.rates]\n"
        + "".join(f'{name} = "{rate}"\n' for name, rate in zip(NAMES, rates, strict=True))
        + '[correction]\nkind = "linear"\n[observations]\nfile = "records.csv"\n'
    )
    return write_job(folder, text, table)


def write_job(folder, text, table):
    table.to_csv(folder / "records.csv", index=False)
    (folder / "job.toml").write_text(text)
    return folder / "job.toml"


def percent(table, truth, names):
    ours, truth = table[names].to_numpy(), truth.reshape(len(table), -1)
    return np.mean(100 * np.abs(ours - truth).mean(axis=0) / np.abs(truth).mean(axis=0))


def chain_errors(states, paths):
    return percent(states, paths[..., :3], NAMES[:3]), percent(states, paths[..., 3:], NAMES[3:])


def duffing_table(start=(1.5, 0.5), frequency=1.2, stiffness=1.0, size=0.8, duration=25):
    times = np.arange(10 * duration + 1) / 10
    push = size * np.cos(frequency * times)

    def rates(t, y):
        return [y[1], -0.3 * y[1] - stiffness * y[0] - y[0] ** 3 + np.interp(t, times, push)]

    x, v = solve_ivp(rates, (0, duration), start, t_eval=times, rtol=1e-8, atol=1e-8, max_step=0.05).y
    return pd.DataFrame({"time": times, "push": push, "x": x}), v


def test_the_chain_is_recovered_saved_and_run_again(tmp_path):
    paths, out = chain_paths(), tmp_path / "out"
    done = parinv("invert", chain_job(tmp_path, chain_table(paths)), "--set", MASK, "--out", out)
    assert done.returncode == 0, done.stderr
    states, found = pd.read_csv(out / "states.csv"), summary(out)
    assert list(states) == ["batch", "time", *NAMES]
    measured, hidden = chain_errors(states, paths)
    assert measured < 1e-6 and hidden < 1e-4
    assert (found["status"], found["undetermined"], found["hidden"]) == ("converged", 0, {"y3": "data", "y4": "data"})
    assert {"iterations", "evaluations", "seconds_per_evaluation", "parameters"} <= found.keys()
    assert found["objective"] < 1e-15 * found["initial_objective"]
    assert "d y0 / dt = -0.9*y0 + 0.5*y3" in done.stdout and (out / "figures/states.png").exists()

    new = [3, -1, 0.5, 2, 0.1]
    settings = [f"model.initial.{name}={value}" for name, value in zip(NAMES, new, strict=True)]
    made = study_of(out / "corrected.toml", *settings).simulate().tables["observations"]
    assert made[NAMES].to_numpy() == pytest.approx(chain_paths([new])[0], abs=1e-9)


def noisy_chain_fits(folder, draws, in_first_row, *settings):
    """The median errors, and the root mean square of the hidden states' errors over their deviations."""
    paths, errors, scores = chain_paths(), [], []
    for seed in range(draws):
        noise = np.random.default_rng(seed).normal(0, 1e-3 * np.sqrt(np.mean(paths[..., :3] ** 2)), paths.shape)
        noise[:, 0] *= in_first_row
        tables = study_of(chain_job(folder, chain_table(paths + noise)), MASK, *settings).invert().tables
        errors.append(chain_errors(tables["states"], paths))
        scores.append((tables["states"][NAMES[3:]] - paths[..., 3:].reshape(-1, 2)) / tables["deviations"][NAMES[3:]])
    return np.median(errors, axis=0), np.sqrt(np.mean(np.square(scores)))


def test_with_noise_the_chain_is_close(tmp_path):
    assert (noisy_chain_fits(tmp_path, 20, False)[0] < [0.05, 1]).all()


@pytest.mark.parametrize("first_row", ["pinned", "fitted"])
def test_the_bands_are_as_wide_as_the_errors(tmp_path, first_row):
    assert 0.7 < noisy_chain_fits(tmp_path, 16, True, f"correction.first_row={first_row}")[1] < 1.3


@pytest.mark.parametrize("hidden", [1, 2])
def test_with_every_entry_free_the_prior_sets_the_hidden_states(tmp_path, hidden):
    job = chain_job(tmp_path, chain_table(chain_paths()[:1], 5 - hidden))
    result = study_of(job).invert()
    assert result.summary["undetermined"] == 5 * hidden == study_of(job).check().summary["undetermined"]
    assert result.summary["hidden"] == dict.fromkeys(NAMES[-hidden:], "prior")
    assert max(result.summary["fit_rmse"].values()) < 1e-9

    # The remedy that it names is one.
    [advice] = [line for line in result.findings if line.startswith("To settle")]
    mask = [[int(f"C[{row}, {column}]" not in advice) for column in NAMES] for row in NAMES]
    assert study_of(job, f"correction.mask={mask}").invert().summary["undetermined"] == 0


def test_a_state_that_nothing_measured_depends_on_is_set_by_the_prior(tmp_path):
    text = DUFFING.replace('x = "v", v = "-0.2*v - x + push"', 'x = "-x", v = "-9*v"').replace("v = 0", "v = 1")
    job = write_job(tmp_path, text, pd.DataFrame({"time": np.arange(50), "x": np.exp(-0.1 * np.arange(50))}))
    found = study_of(job, "correction={mask=[[1, 0], [0, 0]]}").invert().summary
    assert (found["undetermined"], found["hidden"]) == (1, {"v": "prior"})


def test_a_state_that_is_lost_in_the_noise_is_not_called_determined(tmp_path):
    text = DUFFING.replace('x = "v", v = "-0.2*v - x + push"', 'x = "v - 0.7*x", v = "-0.3*v"').replace(
        "v = 0", "v = 1"
    )
    times, noise = np.arange(50) / 10, 0.02 * np.random.default_rng(1).normal(size=50)
    x = np.exp(-times) + 0.02 / 0.7 * (np.exp(-0.3 * times) - np.exp(-times))

    def fit(factor):
        job = write_job(tmp_path, text, pd.DataFrame({"time": times, "x": x + noise / factor}))
        return study_of(job, "correction={mask=[[1, 0], [0, 0]]}").invert()

    assert fit(1).summary["hidden"] == {"v": "unresolved"}
    factor = float(re.search(r"v is NOT resolved.* make the noise (\S+) times smaller", fit(1).findings[1])[1])
    assert fit(factor).summary["hidden"] == {"v": "data"}


@pytest.mark.parametrize(("stated", "verdict"), [(1e-3, "calibrated"), (5e-4, "too narrow"), (2e-3, "too wide")])
def test_the_residuals_are_verified_against_the_stated_noise(tmp_path, stated, verdict):
    paths = chain_paths()
    job = chain_job(tmp_path, chain_table(paths + np.random.default_rng(0).normal(0, 1e-3, paths.shape)))
    found = study_of(job, MASK, "correction.first_row=fitted", f"observations.noise={stated}").invert().summary
    assert found["verification"]["calibration"] == verdict


@pytest.mark.parametrize("settle", [0, 0.03])
def test_the_intervals_of_a_free_run_allow_for_the_errors_of_the_fit(tmp_path, settle):
    """The records are short and the run long, so intervals of the noise alone would hold far less."""
    text = DUFFING.replace(" + push", "").replace('"network"', '"linear"\nequations = ["v"]')
    times = np.arange(150) / 10
    x, shares = np.exp(-0.05 * times) * np.cos(1.1 * times + 0.3), []
    for seed in range(20):
        fitted, other = x + np.random.default_rng(seed).normal(0, 1e-3, (2, 150))
        job = write_job(tmp_path, text, pd.DataFrame({"time": times, "x": np.where(times < 2.5, fitted, np.nan)}))
        pd.DataFrame({"time": times, "x": other}).to_csv(tmp_path / "other.csv", index=False)
        found = study_of(job, f"validation={{file='other.csv', settle={settle}}}").invert().summary
        shares.append([found["verification"][key] for key in ("coverage_50", "coverage_90", "rmse")])
    *covered, error = np.mean(shares, axis=0)
    assert covered == pytest.approx([0.5, 0.9], abs=0.15) and error > 2e-3


def test_gaps_late_starts_ragged_batches_and_units_do_not_matter(tmp_path):
    units = np.array([1e3, 1, 1e-4, 1e5, 1e-2])
    paths = chain_paths() * units
    table = chain_table(paths)
    kept = (table.time >= table.batch - 1) & (table.time < 11 - table.batch) & (table.index % 7 != 3)
    table.loc[5::4, "y1"] = np.nan
    table["batch"] = table.batch.map({1: "cold", 2: "warm", 3: "hot"})
    states = study_of(chain_job(tmp_path, table[kept], units), MASK).invert().tables["states"]
    assert states[["batch", "time"]].to_numpy().tolist() == table[kept][["batch", "time"]].to_numpy().tolist()
    assert states[NAMES].to_numpy() == pytest.approx(paths.reshape(-1, 5)[kept], rel=1e-7)


def test_a_model_that_blows_up_is_corrected_from_a_table_with_no_times(tmp_path):
    text = DUFFING.replace('{ x = "v", v = "-0.2*v - x + push" }', '{ x = "x^2" }').replace("v = 0", "")
    write_job(tmp_path, text, pd.DataFrame({"x": 2 / (1 + np.exp(2 * np.arange(40) / 10))}))
    done = parinv(
        "invert",
        tmp_path / "job.toml",
        "--out",
        tmp_path / "out",
        *as_options("correction.kind=linear", "observations.interval=0.1"),
    )
    assert done.returncode == 0 and not done.stderr, done.stderr
    assert "(uncorrected infinite)" in done.stdout
    assert pd.read_csv(tmp_path / "out/correction.csv").value[0] == pytest.approx(-2, abs=1e-3)


def test_parameters_of_a_dae_are_corrected_through_an_output(tmp_path):
    text = """
    [model]
    kind = "equations"
    scheme = "rk4"
    dt = 0.05
    rates = { a = "-flow", b = "flow - leak*b" }
    constraints = { flow = "flow - k*a" }
    outputs = { reading = "2*b" }
    initial = { a = 1, b = 0 }
    [parameters]
    k = { start = 1.5, bounds = [0.8, 5] }
    leak = { start = 0.2, bounds = [0, 0.7] }
    [correction]
    kind = "parameters"
    known_initial = ["b"]
    [observations]
    file = "records.csv"
    """
    times = np.arange(41) / 5
    table = pd.DataFrame({"time": times, "reading": 2 * 3 / 0.7 * (np.exp(-0.3 * times) - np.exp(-times))})
    result = study_of(write_job(tmp_path, text, table)).invert()
    assert result.summary["parameters"] == pytest.approx({"k": 1, "leak": 0.3}, rel=1e-5)
    assert result.tables["states"].a.to_numpy() == pytest.approx(3 * np.exp(-times), abs=1e-5)


def test_a_network_on_the_force_recovers_the_velocity_and_runs_on_new_inputs(tmp_path):
    (table, velocity), (new, _) = duffing_table(), duffing_table((-1, 0.4), 1.1, size=0.7)
    new.to_csv(tmp_path / "new.csv", index=False)
    new[["time", "push"]].to_csv(tmp_path / "inputs.csv", index=False)
    result = study_of(write_job(tmp_path, DUFFING, table), "validation.file=new.csv", "correction.starts=2").invert()
    assert percent(result.tables["states"], velocity, ["v"]) < 1
    assert (result.summary["status"], result.summary["hidden"]) == ("converged", {"v": "data"})
    assert result.summary["validation_rmse"]["x"] < 0.05 * result.summary["uncorrected_validation_rmse"]["x"]

    (tmp_path / "corrected.toml").write_text(result.texts["corrected.toml"])
    free = result.tables["validation"]
    settings = "observations.file=inputs.csv", f"model.initial={{x={free.x[0]}, v={free.v[0]}}}"
    made = study_of(tmp_path / "corrected.toml", *settings).simulate().tables["observations"]
    assert made[["x", "v"]].to_numpy() == pytest.approx(free[["x", "v"]].to_numpy(), abs=1e-8)


def test_a_network_on_both_equations_leaves_the_velocity_to_the_prior(tmp_path):
    job = write_job(tmp_path, DUFFING, duffing_table(duration=10)[0])
    found = study_of(job, "correction.equations=['x', 'v']", "correction.starts=1").invert().summary
    assert found["fit_rmse"]["x"] < 0.02 and found["hidden"] == {"v": "prior"}


def test_a_chaotic_oscillator_is_corrected_from_an_unstable_model(tmp_path):
    """Chaos amplifies rounding: by seed and processor the error is 0.5% to 3%. A fit that loses its way has 40%."""
    table, velocity = duffing_table((1, 0.3), stiffness=-1, size=0.5, duration=40)
    result = study_of(
        write_job(tmp_path, DUFFING, table), "model.rates.v=-0.3*v + x + push", "correction.starts=2"
    ).invert()
    assert percent(result.tables["states"], velocity, ["v"]) < 5


def test_the_tanks_run_freely_within_the_target():
    shared("data/tanks/dataBenchmark.csv")
    found = study_of(ROOT / "jobs/tanks.toml").invert().summary
    assert found["status"] == "converged" and found["validation_rmse"]["lower"] <= 0.30


@pytest.mark.parametrize("scheme", ["rk4", "trapezoid"])
@pytest.mark.parametrize("kind", ["linear", "network", "parameters"])
def test_gradients_and_jacobians_have_order_two(tmp_path, kind, scheme):
    job = write_job(tmp_path, DUFFING, duffing_table(duration=3)[0])
    free = "parameters.d={start=0.2}", "model.rates.v=-d*v - x + push"
    if kind != "parameters":
        free += "correction.method=proximal", "correction.evanescent.lambda5=1"
    study = study_of(job, f"correction.kind={kind}", f"model.scheme={scheme}", *free)
    model = comparison(study).model
    point, anchor, direction = np.random.default_rng(0).normal(0, 0.1, (3, model.count))
    method = Evanescent(model, study.problem.optimiser)

    def by_tangents(point):
        linearised = model.misfit.linearised(point)
        return linearised.value, linearised.gradient

    for function in (model.misfit.with_gradient, by_tangents, lambda point: method.objective(point, anchor)):
        assert taylor_order(function, point, direction, 1e-3) == pytest.approx(2, abs=0.05)
    assert by_tangents(point)[1] == pytest.approx(model.misfit.with_gradient(point)[1])
    assert study.check().summary["status"] == "done"


def test_the_evanescent_penalties_are_the_papers():
    lambdas = [f"correction.evanescent.lambda{i}={i}" for i in range(1, 6)]
    study = study_of(ROOT / "jobs/paper/evanescent-two-hidden.toml", *lambdas)
    method = Evanescent(comparison(study).model, study.problem.optimiser)
    point, anchor = np.random.default_rng(0).normal(size=(2, 27))
    c, c_hat, norm = point[:25].reshape(5, 5), anchor[:25].reshape(5, 5), np.linalg.norm
    terms = [(c - c_hat)[:3, :3], (c - c_hat)[:3, 3:], (point - anchor)[25:], c, norm(c[:3, 3:]) - norm(c_hat[:3, :3])]
    expected = sum(i * norm(term) ** 2 for i, term in enumerate(terms, 1))
    assert 2 * method.penalties(point, anchor).value == pytest.approx(expected)


@pytest.mark.parametrize(("method", "rounds", "limit"), [("proximal", 30, 0.01), ("adam", 1500, 1)])
def test_the_papers_methods_fit_the_measured_states(method, rounds, limit):
    settings = f"correction.method={method}", f"correction.evanescent.rounds={rounds}"
    found = study_of(ROOT / "jobs/paper/evanescent-hybrid.toml", *settings).invert().summary
    assert found["percent_errors"]["measured"] < limit and found["undetermined"] == 5
    assert found["status"] == "iteration limit"


def test_two_ranks_give_the_result_of_one_even_if_they_round_differently():
    chain, duffing = str(ROOT / "jobs/chain.toml"), str(ROOT / "jobs/duffing.toml")
    alike = [[duffing, "correction.starts=3", "correction.units=3", "observations.duration=4"]]
    unlike = [
        [chain, "observations.noise=1e-3"],
        [chain, "correction.method=adam", "correction.evanescent.rounds=20"],
        [chain, "correction.method=proximal", "correction.evanescent.rounds=3"],
    ]
    found = python(ROOT / "tests/corrections_ranks.py", json.dumps(alike), json.dumps(unlike), ranks=2)
    assert found == fits(alike + unlike, MPI.COMM_SELF)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["correction.mask=[[1, 0], [0, 1]]"], "correction.mask needs 5 rows"),
        (["correction.mask=[[2]]"], r"correction.mask\[1\]\[1\]"),
        ([f"correction.mask={[[0] * 5] * 5}"], "leaves no entry free"),
        ([MASK, "correction.kind=network"], "a mask belongs to"),
        (["correction.equations=['z']"], "correction.equations: 'z' is not a state"),
        (["correction.kind=parameters"], "needs a free one"),
        (["correction.known_initial=['y0']"], "'y0' is no hidden state"),
        (["model.initial={y3=1}"], "model.initial.y4 is missing"),
        (["forcing.w={length=1}"], "cannot be combined with a random"),
        (["observations.window=[20, 30]"], "batch '1' has 0 measured row"),
        (["observations={}", "model.initial={}"], "there are no observed values"),
        (["validation.columns={y0='z'}"], "there is no column 'z'"),
        (["truth.rates={z=1}", "truth.initial={y3=1}"], "truth.rates.z"),
        (["truth.rates={y0='q'}", "truth.initial={y3=1}"], "truth.rates.y0: unknown name 'q'"),
    ],
)
def test_bad_input_is_named(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        study_of(chain_job(tmp_path, chain_table(chain_paths())), *settings).invert()
