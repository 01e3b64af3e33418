"""The discretisation, its gradient, and their independence of path and units."""

import numpy as np
import pytest
from aquifers import TWIN, run, study_of
from support import data_of, shared, taylor_order

from parinv.pde import paths


def random_point(study, number=0):
    return 0.3 * study.prior.white_noise(study.run.stream.child("test"), number)


@pytest.mark.parametrize(
    "score",
    [
        "{}",
        '{ kind = "least-squares" }',
        '{ kind = "energy", weight = 30 }',
        '{ kind = "energy", weight = 30, fair = true }',
        '{ kind = "variogram", weight = 30, weights = "distance" }',
        '{ kind = "variogram", weight = 30, p = 1.5, fair = true }',
        '{ kind = "hybrid", weight = 30, noise = false }',
    ],
)
def test_gradient_of_each_score(tmp_path, score):
    study = study_of(tmp_path, *TWIN, f"score={score}", "observations.surveys=2")
    objective, point = study.objective(), random_point(study)
    assert taylor_order(objective.score_alone, point, random_point(study, 1), step=1e-3) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("settings", [("model.mesh.cells=[3,2,2]", "forcing.length=0.9"), ("model.degree=1",)])
def test_gradient_with_other_elements(tmp_path, settings):
    assert run("check", tmp_path, *TWIN, *settings).summary["taylor_order"] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(("dimension", "degree", "sizes"), [(2, 2, (4, 8, 16)), (2, 1, (8, 16, 32)), (3, 2, (3, 6))])
def test_heads_converge_to_a_manufactured_solution(tmp_path, dimension, degree, sizes):
    up = "xyz"[dimension - 1]
    head = f'"sin(2*x)*cos({up})"'
    settings = [
        f"model.degree={degree}",
        f"model.head={{ left = {head}, top = {head}, bottom = {head} }}",
        f'model.inflow={{ right = "exp(x)*2*cos(2*x)*cos({up})" }}',
        f'forcing={{ mean = "exp(x)*(5*sin(2*x) - 2*cos(2*x))*cos({up})" }}',
        "truth.field=x",
        "observations={ sensors = 400 }",
    ]
    errors = []
    for size in sizes:
        study = study_of(tmp_path, f"model.mesh.cells={[size] * dimension}", *settings)
        points, heads = data_of(study).points, data_of(study).readings[0]
        errors.append(np.sqrt(np.mean((heads - np.sin(2 * points[:, 0]) * np.cos(points[:, -1])) ** 2)))
    assert -np.polyfit(np.log(sizes), np.log(errors), 1)[0] == pytest.approx(degree + 1, abs=0.25)


@pytest.mark.parametrize("score", ["{}", '{ kind = "energy", weight = 30 }'])
def test_every_path_and_solver_gives_the_same(tmp_path, monkeypatch, score):
    def evaluate(*settings):
        study = study_of(tmp_path, *TWIN, "scenarios=70", f"score={score}", *settings)
        return np.append(*study.objective()(random_point(study)))

    expected = pytest.approx(evaluate("solver.path=scenarios"), rel=1e-9, abs=1e-10)
    assert evaluate("solver.path=modes") == expected
    assert evaluate("solver.path=reciprocity") == expected
    assert evaluate("solver.method=multigrid") == expected
    monkeypatch.setattr("parinv.base.cache.BUDGET", 0)
    for path in ("scenarios", "modes", "reciprocity"):
        assert evaluate(f"solver.path={path}") == expected


def test_the_cheapest_path_is_chosen():
    assert paths.cheapest_path(scenarios=64, modes=234, sensors=300) == "scenarios"
    assert paths.cheapest_path(scenarios=4096, modes=234, sensors=300) == "modes"
    assert paths.cheapest_path(scenarios=4096, modes=2048, sensors=300) == "reciprocity"


@pytest.mark.parametrize("prior", ["prior.informed=[]", "prior.informed=[[{half_x}, {half_y}]]"])
def test_results_do_not_depend_on_the_units(tmp_path, prior):
    def fitted(out, length, head, level, x0=0.0, y0=0.0, datum=0.0):
        flux = head * float(np.exp(level)) / length
        return run(
            "invert",
            tmp_path,
            *TWIN,
            f"model.mesh={{ cells = [6, 6], from = [{x0}, {y0}], to = [{x0 + length}, {y0 + length}] }}",
            f'model.head={{ top = {datum + head}, bottom = "{datum} + {0.1 * head / length}*(x - {x0})" }}',
            f"model.inflow.right={0.3 * flux}",
            f"forcing={{ std = {0.7 * flux / length}, length = {0.4 * length}, nugget = {(flux / length) ** 2} }}",
            f"prior.mean={level}",
            prior.format(half_x=x0 + length / 2, half_y=y0 + length / 2),
            f"observations.noise={0.005 * head}",
            out=out,
        )

    plain = fitted("plain", 1.0, 1.0, 0.0)
    real = fitted("real", 12_000.0, 40.0, -9.0, x0=512_000.0, y0=4_100_000.0, datum=600.0)
    assert plain.summary["status"] == real.summary["status"] == "converged"
    assert real.divided["field/estimate"] + 9 == pytest.approx(plain.divided["field/estimate"], abs=2e-3)


@pytest.mark.parametrize(
    ("name", "heads", "axis", "offset"),
    [
        ("square", "left = 0, 2 = 1", 0, 0),
        ("internal", "BOTTOM = 0, top = 1", 1, 0.5),
        ("box", "back = 0, front = 1", 2, 0),
    ],
)
def test_real_gmsh_files_carry_a_linear_head(tmp_path, name, heads, axis, offset):
    model = f'model={{ kind = "darcy", mesh = "{shared(f"data/meshes/{name}.msh")}", head = {{ {heads} }} }}'
    study = study_of(tmp_path, model, "forcing={}", "observations={ sensors = 9 }")
    assert data_of(study).readings[0] == pytest.approx(data_of(study).points[:, axis] + offset, abs=1e-9)


def test_a_curve_inside_the_mesh_can_hold_a_head_or_a_source(tmp_path):
    (tmp_path / "wells.csv").write_text("x,y\n0.25,0.25\n")
    model = f'model={{ kind = "darcy", mesh = "{shared("data/meshes/internal.msh")}", head = {{ top = 0 }} }}'
    common = (model, "forcing={}", 'observations={ file = "wells.csv" }')
    study = study_of(tmp_path, *common, "model.head.internal=3")
    assert data_of(study).readings[0, 0] == pytest.approx(3)
    study = study_of(tmp_path, *common, "model.inflow.internal=1")
    assert 0.1 < data_of(study).readings[0, 0] < 0.3
