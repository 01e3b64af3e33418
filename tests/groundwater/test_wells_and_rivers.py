"""Wells, rivers, leakage and unconfined flow against their exact solutions, and the budget."""

import numpy as np
import pytest
from regional import budget_of, heads_at, study_from
from scipy.special import k0

RADII = np.geomspace(0.1, 1500, 60)
AROUND = np.column_stack([RADII * np.cos(2.4 * np.arange(60)), RADII * np.sin(2.4 * np.arange(60))])
DISC = """
[model]
kind = "darcy"
mesh = { radius = 3000 }

[[pumping]]
name = "P1"
x = 0
y = 0
radius = 0.1
rate = 788
"""
STRIP = """
[model]
kind = "darcy"
mesh = { cells = [20, 4], to = [1000, 200] }
"""
ALONG = np.column_stack([np.linspace(0, 1000, 21), np.full(21, 70.0)])


def test_thiem(tmp_path):
    study = study_from(tmp_path, DISC, "model.head.outer=0", "truth.field='ln(500)'")
    exact = 788 / (2 * np.pi * 500) * np.log(3000 / RADII)
    assert -heads_at(study, AROUND) == pytest.approx(exact, rel=0.005)
    assert -heads_at(study, [[0, 0]]) == pytest.approx(exact[:1], rel=0.005)


def test_dupuit(tmp_path):
    study = study_from(tmp_path, DISC, "model.head.outer=120", "model.bottom=100", "truth.field='ln(10)'")
    exact = 20 - np.sqrt(20**2 - 788 / (np.pi * 10) * np.log(3000 / RADII))
    assert 120 - heads_at(study, AROUND) == pytest.approx(exact, rel=0.005)


def test_de_glee(tmp_path):
    study = study_from(tmp_path, DISC, "model.leakage={ resistance = 300 }", "truth.field='ln(500)'")
    exact = 788 / (2 * np.pi * 500) * k0(RADII / np.sqrt(500 * 300))
    assert -heads_at(study, AROUND) == pytest.approx(exact, rel=0.005)


def test_a_well_in_map_coordinates_is_as_right(tmp_path):
    job = DISC.replace("x = 0", "x = 512345").replace("y = 0", "y = 5712345")
    study = study_from(tmp_path, job, "model.head.outer=0", "truth.field='ln(500)'")
    exact = 788 / (2 * np.pi * 500) * np.log(3000 / RADII)
    assert -heads_at(study, AROUND + np.array([512345, 5712345])) == pytest.approx(exact, rel=0.005)


def test_a_well_that_asks_too_much_runs_dry_and_is_named(tmp_path):
    study = study_from(tmp_path, DISC, "model.head.outer=120", "model.bottom=100", "truth.field='ln(0.5)'")
    budget, result = budget_of(study)
    assert budget["P1"] == pytest.approx(-np.pi * 0.5 * 20**2 / np.log(3000 / 0.1), rel=0.02)
    assert "P1 cannot deliver" in str(result)


@pytest.mark.parametrize(
    ("water", "inflow"),
    [
        ("rivers=[{ name = 'w', line = 'left', stage = 12, conductance = 0.2 }]", 2 / (1 / 0.2 + 1000 / 100)),
        ("rivers=[{ name = 'w', line = 'left', stage = 12, bed = 11.8, conductance = 0.2 }]", 0.2 * 0.2),
        ("drains=[{ name = 'w', line = 'left', stage = 12, conductance = 0.2 }]", 0.0),
        ("drains=[{ name = 'w', line = [[0, -50], [0, 250]], stage = 7, conductance = 0.2 }]", -3 / (1 / 0.2 + 10)),
    ],
)
def test_a_river_feeds_until_the_head_leaves_its_bed_and_a_drain_only_takes(tmp_path, water, inflow):
    study = study_from(tmp_path, STRIP, "model.head.right=10", water, "truth.field='ln(100)'")
    assert heads_at(study, ALONG) == pytest.approx(10 + inflow * (1000 - ALONG[:, 0]) / 100, abs=1e-3)
    assert budget_of(study)[0] == pytest.approx(
        {"recharge": 0, "w": 200 * inflow, "right": -200 * inflow}, rel=1e-3, abs=1e-9
    )


def test_a_river_need_not_follow_the_mesh(tmp_path):
    def error(cells):
        river = "rivers=[{ name = 'w', line = [[510, 0], [510, 200]], stage = 12, conductance = 0.2 }]"
        study = study_from(
            tmp_path, STRIP, "model.head.right=10", river, "truth.field='ln(100)'", f"model.mesh.cells={cells}"
        )
        return abs(budget_of(study)[0]["w"] / (200 * 2 / (1 / 0.2 + 490 / 100)) - 1)

    assert error([80, 2]) < error([10, 2]) < 0.01


def test_layers_share_a_head_over_their_leakage_factor(tmp_path):
    layers = "layers=[{ leakance = 0.004, head = { left = 1 } }, { head = { left = 0 } }]"
    study = study_from(tmp_path, STRIP, layers, "truth.field=['ln(100)', 'ln(300)']")
    upper, lower = (heads_at(study, ALONG, layer) for layer in (0, 1))
    decay = np.sqrt(0.004 * (1 / 100 + 1 / 300))
    assert upper - lower == pytest.approx(np.cosh(decay * (1000 - ALONG[:, 0])) / np.cosh(decay * 1000), abs=5e-4)
    assert 100 * upper + 300 * lower == pytest.approx(100)


def test_an_aquifer_is_confined_where_the_head_is_above_its_top(tmp_path):
    settings = "model.head={ left = 30, right = 10 }", "model.bottom=0", "model.top=20", "truth.field='ln(5)'"
    flow = 5 * (20 * 10 + (20**2 - 10**2) / 2) / 1000
    assert budget_of(study_from(tmp_path, STRIP, *settings))[0]["left"] == pytest.approx(200 * flow, rel=1e-3)


def test_a_river_on_a_curved_outline_keeps_its_length_and_a_well_beside_a_boundary_its_cone(tmp_path):
    turns = np.linspace(0, 2 * np.pi, 500)
    circle = (1000 * np.column_stack([np.cos(turns), np.sin(turns)])).tolist()
    mesh = f"model.mesh={{ outline = {circle}, size = 200, boundaries.lake = {circle[:60]} }}"
    river = f"rivers=[{{ name = 'w', line = {circle}, stage = 0, conductance = 1e-3 }}]"
    study = study_from(tmp_path, DISC, mesh, river, "truth.field='ln(1e6)'")
    assert heads_at(study, [[500, 0]]) == pytest.approx(-788 / (2 * np.pi), rel=0.005)

    x, y = 980 * np.cos(0.4), 980 * np.sin(0.4)
    well = f"pumping=[{{ name = 'P', x = {x}, y = {y}, rate = 788 }}]"
    study = study_from(tmp_path, DISC, mesh, well, "model.head.lake=0", "truth.field='ln(500)'")
    assert heads_at(study, [[x, y]]) == pytest.approx(-788 / (1000 * np.pi) * np.log(40 / 0.1), rel=0.05)
