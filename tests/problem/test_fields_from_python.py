"""PDEs with several kinds of unknown at once, stated in Python."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI
from support import python, taylor_order

import parinv as pv
from parinv.base.errors import InputError
from parinv.inference.run import Run
from parinv.inference.total import parameters_of
from parinv.pde.expansions import FourierWaves
from parinv.problem.formulation import Formulation, layout_for
from parinv.stored import Stored
from parinv.uncertainty.linearised import Adjustment, Remainder

MESH = pv.BoxMesh(cells=[6, 6])
FIELD = pv.Field(mean=0, std=0.5, range=0.8)
KNOWN = pv.Uncertainty(guesses=False)
TRUTH = {"m": "prior", "stage": 1.2, "size": 1.5}


def aquifer(data=None, **options):
    """A field, a boundary head and the forcing's size."""
    flow = pv.Darcy(head={"left": "stage", "right": 0}, inflow={"top": 0.5})
    model = pv.Pde(flow, MESH, pv.FieldForcing(std="size", length=0.5))
    unknowns = {"m": FIELD, "stage": pv.Scalar(1, std=0.5), "size": pv.Scalar(1, factor=2)}
    data = pv.Surveys(sensors=12, surveys=30) if data is None else data
    return pv.Problem(unknowns, [pv.Term(model, data, 0.01, scenarios=500, **options)], truth=TRUTH, uncertainty=KNOWN)


def fitted_aquifer(comm, groups=None):
    estimate = pv.fit(aquifer(), comm=comm, groups=groups)
    order = np.lexsort(estimate.points["m"].T)
    found = {name: [estimate.values[name], estimate.posterior.std(name)] for name in ("stage", "size")}
    return estimate, found | {"m": [estimate.values["m"][order].tolist(), estimate.posterior.std("m")[order].tolist()]}


@pytest.fixture(scope="module")
def fitted():
    return fitted_aquifer(MPI.COMM_SELF)


def test_a_field_a_head_and_a_size_are_fitted_together_with_error_bars(fitted):
    estimate, found = fitted
    assert estimate.summary["status"] == "converged"
    for name, prior_std in (("stage", 0.5), ("size", np.log(2) * TRUTH["size"])):
        value, error = found[name]
        assert abs(value - TRUTH[name]) < 3 * error < 3 * prior_std / 2
    assert estimate.summary["rmse"] < 0.8 * estimate.summary["prior_rmse"]
    assert 0 < np.min(found["m"][1]) < np.max(found["m"][1]) < 0.55
    assert estimate.summary["field_coverage_90"] > 0.7


@pytest.mark.parametrize("groups", [1, 2])
def test_two_ranks_find_the_same(fitted, groups):
    for name, (value, error) in python(__file__, groups, ranks=2).items():
        assert value == pytest.approx(fitted[1][name][0], abs=0.02 * np.min(error))
        assert error == pytest.approx(fitted[1][name][1], rel=0.02)


def test_an_estimate_samples_forecasts_verifies_and_saves(fitted, tmp_path):
    estimate, found = fitted
    stages = [estimate.posterior.sample(number)["stage"] for number in range(300)]
    assert np.std(stages) == pytest.approx(found["stage"][1], rel=0.15)
    [edge] = estimate.forecast({"x": [0.0], "y": [0.5]}, samples=300).to_dict("records")
    assert [edge["mean"], edge["std"]] == pytest.approx([np.mean(stages), np.std(stages)])

    later = pv.simulate(aquifer()).tables["observations"].rename(columns=lambda title: title.replace("head", "later"))
    assert estimate.verify(later)["calibration"] == "calibrated"
    raised = later.apply(lambda column: column + 0.3 * column.name.startswith("later"))
    assert estimate.verify(raised)["calibration"] == "too low"
    assert "Against the held-out surveys" in estimate.save(tmp_path).read_text()
    assert Stored(tmp_path).summary["standard_errors"]["size"] == found["size"][1]
    with pytest.raises(InputError, match="holds earlier results"):
        estimate.save(tmp_path)


def leaky(domain):
    import firedrake as fd

    from parinv.pde import Equation

    def residual(u, m, xi, v, leakance, level):
        return (fd.exp(m) * fd.inner(fd.grad(u), fd.grad(v)) + (fd.exp(leakance) * (u - level) - xi) * v) * fd.dx

    return Equation(fd.FunctionSpace(domain.mesh, "CG", 2), residual, {"left": "stage"}, unknowns=["leak", "level"])


def unconfined(domain):
    linear = leaky(domain)
    return replace(linear, residual=lambda u, m, *others: linear.residual(u, m + 0.2 * u, *others))


def everything(physics, path="auto", score="dawid-sebastiani", statistics=True):
    """Two fields, with a constant, a boundary value, and every statistic."""
    unknowns = {
        "m": pv.Field(std="spread"),
        "leak": FIELD,
        "level": pv.Scalar(0.3, bounds=(-2, 2)),
        "stage": pv.Scalar(1),
        "rain": pv.Scalar(1, std=0.3),
        "spread": pv.Scalar(0.5, factor=2),
        "noise": pv.Scalar(0.05, bounds=(0.001, 1)),
    }
    forcing = pv.FieldForcing(mean="rain", std=1, length=0.7)
    if statistics:
        unknowns |= {"size": pv.Scalar(1, factor=2), "length": pv.Scalar(0.7, factor=2)}
        forcing = pv.FieldForcing(mean="rain", std="size", length="length", nugget=0.1)
    model = pv.Pde(physics, pv.BoxMesh(cells=[3, 3]), forcing, pv.Solver(path=path))
    term = pv.Term(model, pv.Surveys(sensors=4, surveys=2), "noise", score=pv.Rule(kind=score), scenarios=5)
    return pv.Problem(unknowns, [term], truth={"m": "x", "leak": "prior"})


def formulated(problem):
    return Formulation(problem, Run(layout=layout_for(problem, MPI.COMM_SELF, None)))


@pytest.mark.parametrize(
    "options",
    [
        (leaky, "reciprocity"),
        (leaky, "scenarios"),
        (leaky, "modes", "energy", False),
        (unconfined,),
    ],
    ids=["reciprocity", "scenarios", "modes", "newton"],
)
def test_the_gradient_in_each_unknown_has_order_two(options):
    total = formulated(everything(*options)).total()
    space = total.space
    point, direction = (0.1 * space.white_noise(Run().stream, number) for number in (0, 1))
    is_scalar = space.axes(list(space.scalars)).any(axis=0)
    for step in (*space.axes(["level", "stage", "rain"]), direction * ~is_scalar):
        assert taylor_order(total.score_alone, point, step, 1e-3) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("physics", [leaky, unconfined])
def test_the_jacobian_holds_every_unknown_of_the_form(physics):
    """Also under the forcing that the surveys saw. What it then misses is of second order."""
    formulation = formulated(everything(physics))
    [comparison], space = formulation.comparisons, formulation.space
    point, step = (0.1 * space.white_noise(Run().stream, number) for number in (0, 1))
    step *= ~space.axes(formulation.statistics).any(axis=0)
    near = comparison.linearised(space, point)
    near.fitted(Adjustment(Remainder.none(4), near.values))
    misses = [np.linalg.norm(near.departure(space.values(point + h * step), h * step)) for h in (1e-2, 1e-3)]
    assert near.pull.all() and np.log10(misses[0] / misses[1]) == pytest.approx(2, abs=0.05)

    stage = space.axes(["stage"])[0]
    assert near.rises[:, 0] == pytest.approx(near.jacobian @ stage / 3 + near._seen[1] * (near.gains[0] @ stage) / 3)


@pytest.mark.parametrize("options", [(leaky, "scenarios"), (leaky, "modes"), (leaky, "reciprocity"), (unconfined,)])
def test_a_simulation_is_not_changed_by_the_next(options):
    [simulator] = formulated(everything(*options[:2], statistics=False)).simulators
    parameters = parameters_of(simulator.parameters, simulator.truth)

    def outputs_and_gradient(meanwhile):
        simulation = simulator.model.at(parameters)
        meanwhile()
        outputs = simulation.forward(range(3))
        meanwhile()
        simulation.pull_back(range(3), outputs)
        meanwhile()
        return np.append(outputs, simulation.gradient())

    def another():
        other = simulator.model.at(parameters + 0.3)
        other.pull_back(range(3), other.forward(range(3)))

    assert outputs_and_gradient(another) == pytest.approx(outputs_and_gradient(lambda: None), rel=1e-9)


@pytest.mark.parametrize("stretch", [0.3, 1, 3])
@pytest.mark.parametrize(("kernel", "power"), [("squared-exponential", 2), ("exponential", 1)])
def test_the_same_waves_give_the_kernel_of_any_fitted_length(kernel, power, stretch):
    waves, lags = FourierWaves(np.full(2, 0.2), 0.5), np.linspace(0, 0.5, 11)
    modes = waves.reweighted(kernel, stretch, 1.5)[:, None] * waves(np.outer(lags, [0.6, 0.8]))
    assert modes[:, 0] @ modes == pytest.approx(np.exp(-((lags / (0.2 * stretch)) ** power)), abs=0.06)


def test_two_terms_share_a_field_and_tell_more_than_one():
    def term(heads):
        return pv.Term(pv.Pde(pv.Darcy(head=heads), MESH), pv.Surveys(sensors=15), 0.005)

    terms = [term({"left": 1, "right": 0}), term({"top": 1, "bottom": 0})]
    one, both = (pv.fit(pv.Problem({"m": FIELD}, each, truth={"m": "prior"})) for each in (terms[:1], terms))
    assert (both.posterior.std("m") < 1.02 * one.posterior.std("m")).all()
    assert both.summary["rmse"] < one.summary["rmse"]
    assert {"predictions", "predictions_2"} <= both.tables.keys()


def test_a_uniform_conductivity_from_a_data_frame():
    """Heads are x (1 − x) / 2k under a recharge of 1."""
    x = np.linspace(0.1, 0.9, 9)
    wells = pd.DataFrame({"X": x, "Y": 0.5, "Head (m)": x * (1 - x) / 4})
    model = pv.Pde(pv.Darcy(head={"left": 0, "right": 0}), MESH, pv.FieldForcing(mean=pv.Known(1)), unknown="ln_k")
    estimate = pv.fit(pv.Problem({"ln_k": pv.Scalar(0)}, [pv.Term(model, wells, pv.Known(1e-3))]))
    assert estimate.values["ln_k"] == pytest.approx(np.log(2), abs=1e-4)
    assert estimate.posterior.std("ln_k") == pytest.approx(1e-3 / np.linalg.norm(wells["Head (m)"]), rel=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda unknowns: unknowns.pop("stage"), "unknown name 'stage'"),
        (lambda unknowns: unknowns.pop("m"), "needs 'm' among the problem's unknowns"),
        (lambda unknowns: unknowns.update(extra=pv.Scalar(1)), "extra is to be fitted, but no equation uses it"),
    ],
)
def test_a_name_that_leads_nowhere_is_refused(change, message):
    problem = aquifer()
    change(problem.unknowns)
    with pytest.raises(InputError, match=message):
        pv.fit(problem)


if __name__ == "__main__":
    import sys

    _, found = fitted_aquifer(MPI.COMM_WORLD, int(sys.argv.pop()))
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
