"""Equations given in UFL: the two examples, and the other things that a form may do."""

import json
import runpy
import sys

import firedrake as fd
import numpy as np
import pytest
from mpi4py import MPI
from support import ROOT, data_of, launch, python, simulator, summary, taylor_order

from parinv.base.errors import InputError
from parinv.base.progress import Progress
from parinv.inference.total import parameters_of
from parinv.job.execute import Request, study_of
from parinv.job.sweep import sweep
from parinv.pde import Equation

EXAMPLES = ROOT / "examples"
NAMES = ["unconfined", "plume"]
TINY = ("model.mesh.cells=[4,4]", "scenarios=5", "observations={ sensors = 9, noise = 0.05 }")


def example(name, *settings, physics=None, **layout):
    physics = physics or runpy.run_path(EXAMPLES / f"{name}.py")["physics"]
    return study_of(EXAMPLES / f"{name}.toml", *settings, physics=physics, **layout)


def point_of(study, number=0):
    return 0.3 * study.prior.white_noise(study.run.stream.child("test"), number)


def order_of(study):
    return taylor_order(study.objective().score_alone, point_of(study), point_of(study, 1), step=1e-3)


def evaluations(**layout):
    for name in NAMES:
        study = example(name, *TINY, **layout)
        value, gradient = study.objective()(point_of(study))
        keys, gradient = (
            np.concatenate(simulator(study).domain.comm.allgather(own))
            for own in (simulator(study).domain.keys, gradient)
        )
        yield [value, *gradient[np.argsort(keys)]]


@pytest.mark.parametrize("name", NAMES)
def test_an_example_is_short_and_has_the_right_gradient(name):
    assert sum(len((EXAMPLES / f"{name}.{suffix}").read_text().splitlines()) for suffix in ("py", "toml")) < 40
    study = example(name, *TINY)
    assert simulator(study).model.name == "newton"
    assert order_of(study) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("name", NAMES)
def test_an_example_halves_the_error(name, tmp_path):
    script, job = EXAMPLES / f"{name}.py", EXAMPLES / f"{name}.toml"
    done = launch(sys.executable, script, "invert", job, "--out", tmp_path, "--set", "uncertainty.enabled=false")
    assert (done.returncode, "WARNING" in done.stdout + done.stderr) == (0, False), done.stderr
    assert summary(tmp_path)["rmse"] < 0.5 * summary(tmp_path)["prior_rmse"]


@pytest.mark.parametrize("groups", [2, 1])
def test_the_examples_on_two_ranks(groups):
    expected = np.array(list(evaluations()))
    assert python(__file__, groups, ranks=2) == pytest.approx(expected, rel=1e-8, abs=1e-9)


def test_unconfined_flow_without_recharge_has_a_parabolic_water_table():
    study = example("unconfined", "forcing={}", "truth.field=0", "observations={ sensors = 20 }")
    assert data_of(study).readings[0] == pytest.approx(np.sqrt(4 - 3 * data_of(study).points[:, 0]), abs=1e-4)


def test_a_fresh_scenario_that_runs_dry_does_not_cost_the_fit():
    result = example(
        "unconfined", *TINY, "forcing.std=4", "uncertainty={ enabled = false, average_level = false }"
    ).invert()
    assert (result.summary["status"], "field/estimate" in result.divided) == ("converged", True)
    assert "no predictions: scenario" in result.findings[-1]


def test_warm_starts_leave_no_trace(monkeypatch):
    study = example("unconfined", *TINY)
    objective = study.objective()
    objective(3 * point_of(study, 1))
    warm = np.append(*objective(point_of(study)))
    monkeypatch.setattr("parinv.base.cache.BUDGET", 0)
    assert np.append(*example("unconfined", *TINY).objective()(point_of(study))) == pytest.approx(warm, rel=1e-8)


def coupled(domain):
    """Vector-valued and not symmetric, but linear."""

    def residual(u, m, xi, v):
        carried = fd.inner(u.dx(0), v) - u[0] * v[1]
        return (fd.exp(m) * fd.inner(fd.grad(u), fd.grad(v)) + carried - (1 + xi) * v[0]) * fd.dx + m**2 * u[1] * v[
            1
        ] * fd.ds

    space = fd.VectorFunctionSpace(domain.mesh, "CG", 1)
    return Equation(space, residual, {"left": (0, 1)}, observed=lambda u: u[0] + 2 * u[1])


def random_boundary(domain):
    def residual(u, m, xi, v):
        return fd.exp(m) * fd.inner(fd.grad(u), fd.grad(v)) * fd.dx

    return Equation(fd.FunctionSpace(domain.mesh, "CG", 1), residual, {"left": lambda xi: xi, "right": 0})


def test_a_linear_form_shares_its_factor_and_every_path_agrees_with_newton():
    def evaluate(path):
        study = example("unconfined", *TINY, f"solver.path={path}", physics=coupled)
        return simulator(study).model.name, np.append(*study.objective()(point_of(study)))

    found = dict(map(evaluate, ("scenarios", "modes", "reciprocity")))
    assert order_of(example("unconfined", *TINY, physics=coupled)) == pytest.approx(2, abs=0.05)
    name, expected = evaluate("newton")
    assert (name, list(found)) == ("newton", ["scenarios", "modes", "reciprocity"])
    for values in found.values():
        assert values == pytest.approx(expected, rel=1e-9, abs=1e-10)


def test_a_flow_is_not_lost_in_small_units():
    def readings(ln_unit):
        def physics(domain):
            def residual(u, m, xi, v):
                flow = fd.Constant(3 * np.exp(ln_unit)) * u.dx(0)
                return (fd.exp(m) * fd.inner(fd.grad(u), fd.grad(v)) + (flow - xi) * v) * fd.dx

            return Equation(fd.FunctionSpace(domain.mesh, "CG", 1), residual, {"left": 0, "right": 1})

        settings = ("forcing={}", f"prior.mean={ln_unit}", f"truth.field={ln_unit}")
        return data_of(example("plume", *TINY, *settings, physics=physics)).readings

    assert readings(-32) == pytest.approx(readings(0), abs=1e-9)


def test_a_random_boundary_value():
    study = example("unconfined", *TINY, physics=random_boundary)
    assert order_of(study) == pytest.approx(2, abs=0.05)
    parameters = parameters_of(simulator(study).parameters, simulator(study).truth)
    assert simulator(study).model.at(parameters).forward(range(5)).std(axis=0).min() > 0.005


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observed": lambda u: u}, "one number"),
        ({"observed": lambda u: u[0] ** 2}, "linear in the state"),
        ({"observed": lambda u: u[0] + 1}, "linear in the state"),
        ({"fixed": {"north": 0}}, "no boundary 'north'"),
        ({"residual": lambda u, m, xi, v: fd.inner(xi * u, v) * fd.dx}, "does not depend on the field"),
    ],
)
def test_a_wrong_equation_is_explained(change, message):
    with pytest.raises(InputError, match=message):
        example("unconfined", *TINY, physics=lambda domain: Equation(**vars(coupled(domain)) | change))


def diffusion(u, m, xi, v):
    return (fd.exp(m) * fd.inner(fd.grad(u), fd.grad(v)) - xi * v) * fd.dx


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fixed": {}}, "u plus any constant"),
        ({"fixed": []}, "no DirichletBC"),
        ({"residual": lambda u, m, xi, v: diffusion(u, m, xi, v) + xi * fd.dx}, "linear in v"),
        ({"residual": lambda u, m, xi, v: diffusion(u, m, xi, v) + u * v * fd.ds(9)}, "no boundary '9'"),
    ],
)
def test_the_habits_of_plain_firedrake_are_explained(change, message):
    def physics(domain):
        return Equation(**{"space": domain.space, "residual": diffusion, "fixed": {"left": 0}} | change)

    with pytest.raises(InputError, match=message):
        example("unconfined", *TINY, physics=physics)


def test_a_step_in_the_forcing_is_not_taken_for_linear():
    def physics(domain):
        def residual(u, m, xi, v):
            return diffusion(u, m, xi + fd.conditional(xi > 2, 5, 0), v)

        return Equation(domain.space, residual, {"left": 0})

    study = example("unconfined", *TINY, physics=physics)
    assert simulator(study).model.name == "newton"
    assert order_of(study) == pytest.approx(2, abs=0.05)


def test_a_sweep_takes_an_equation_from_a_lambda(tmp_path):
    settings = (*TINY, "sweep.seeds=1", "uncertainty={ enabled = false, average_level = false }")
    request = Request("sweep", EXAMPLES / "unconfined.toml", tmp_path, settings, physics=lambda domain: coupled(domain))
    assert sweep(request, MPI.COMM_SELF, Progress(speaks=False)) == 0


if __name__ == "__main__":
    found = list(evaluations(world=MPI.COMM_WORLD, groups=int(sys.argv[1])))
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
