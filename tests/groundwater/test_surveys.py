"""Drawdowns, fluxes, layers and zones as a job states them, and what it may not state."""

import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from aquifers import run
from hypothesis import given, settings
from hypothesis import strategies as st
from regional import EVERYTHING, LAYERED, UNCONFINED, study_from
from support import data_of, simulator

from parinv.base.errors import InputError
from parinv.inference.total import parameters_of

TWO_WELLS = """
model = { kind = "darcy", mesh = { cells = [10, 10], to = [1000, 1000] }, head = { left = 10, right = 12 } }
pumping = [
    { name = "P1", x = 300, y = 500, rate = { spring = 400, autumn = 0 } },
    { name = "P2", x = 700, y = 500, rate = { spring = 0, autumn = 200 } },
]
truth.field = "ln(100)"
observations.file = "wells.csv"
"""


def made(folder, table, *settings):
    (folder / "job.toml").write_text(TWO_WELLS)
    (folder / "wells.csv").write_text(table)
    return run("simulate", folder, *settings, overwrite=True).tables


def test_a_drawdown_is_the_fall_from_the_unpumped_head_under_its_surveys_rates(tmp_path):
    rows = "name,x,y,head spring,head autumn,drawdown spring,drawdown autumn\nA,400,500,,,,\nB,600,500,,,,\n"
    tables = made(tmp_path, rows, "observations.fluxes.left.noise=1e-9")
    table = tables["observations"]
    assert list(table) == rows.splitlines()[0].split(",")
    for season in ("spring", "autumn"):
        assert (table[f"head {season}"] + table[f"drawdown {season}"]).tolist() == pytest.approx([10.8, 11.2])
    assert table["drawdown spring"].tolist() == pytest.approx(2 * table["drawdown autumn"][::-1].to_numpy(), rel=1e-3)
    # Each boundary feeds a well by how near it is.
    assert tables["fluxes"]["value"].tolist() == pytest.approx([200 - 0.7 * 400, 200 - 0.3 * 200] * 2)


def test_drawdowns_in_a_long_table_tell_the_level_that_heads_cannot(tmp_path):
    points = np.random.default_rng(0).uniform(100, 900, (8, 2)).round()
    wide = pd.DataFrame(points, columns=["x", "y"]).assign(**{"drawdown spring": 1, "drawdown autumn": 1})
    long = made(tmp_path, wide.to_csv(index=False))["observations"].melt(
        ["x", "y"], var_name="survey", value_name="Drawdown (m)"
    )
    long.assign(survey=long["survey"].str[9:]).to_csv(tmp_path / "wells.csv", index=False, sep=";", decimal=",")
    result = run("invert", tmp_path, "observations.noise=0.005", "prior.std=0.3", out="fit")
    assert result.summary["field_mean"] == pytest.approx(np.log(100), abs=0.05)
    table = result.tables["predictions"]
    assert len(table) == 16 and set(table["quantity"]) == {"drawdown"}
    assert table["predicted"].tolist() == pytest.approx(table["observed"].tolist(), abs=0.01)


def test_one_well_of_a_list_can_be_set_by_its_name(tmp_path):
    settings = "pumping.P1.rate=7", "rivers.1.stage=3"
    darcy = study_from(tmp_path, EVERYTHING, *settings).problem.terms[0].model.physics
    assert (darcy.pumping[0].rate, darcy.rivers[0].stage) == (7, 3)
    with pytest.raises(InputError, match="that list has no entry 'P9'"):
        study_from(tmp_path, EVERYTHING, "pumping.P9.rate=7")


def test_a_flux_keeps_its_units_and_its_noise(tmp_path):
    (tmp_path / "job.toml").write_text(EVERYTHING)
    tables = run("simulate", tmp_path).tables
    tables["observations"].to_csv(tmp_path / "wells.csv", index=False)
    values = tables["fluxes"].query("name == 'brook'")["value"].tolist()
    given = f"observations={{ file = 'wells.csv', noise = 0.3, fluxes.Brook = {{ value = {values}, noise = 2 }} }}"
    table = run("invert", tmp_path, given, "scenarios=64", out="fit").tables["predictions"].query("quantity == 'flux'")
    assert table["observed"].tolist() == pytest.approx(values)
    assert table["predicted_std"].tolist() == pytest.approx([2, 2], rel=0.1)


def test_wells_come_from_a_gis_file_with_their_layers(tmp_path):
    points, columns = (
        shapely.points([[100, 100], [100, 100], [500, 600]]),
        {"Name": ["a", "b", "c"], "Layer": [1, 2, 2], "head": [21.0, 20.5, 20.0]},
    )
    values = [np.array(each, object if name == "Name" else None) for name, each in columns.items()]
    pyogrio.raw.write(
        tmp_path / "w.gpkg", shapely.to_wkb(points), values, list(columns), geometry_type="Point", crs="EPSG:25832"
    )
    job = EVERYTHING.replace("[{ guess = 300 }, 100]", "100")
    wells = data_of(study_from(tmp_path, job, *LAYERED, "observations={ file = 'w.gpkg' }"))
    assert (wells.names, [each.layer for each in wells.channels]) == (["a", "b", "c"], [0, 1, 1])
    (tmp_path / "w.csv").write_text("x,y,layer,head\n100,100,3,20\n")
    with pytest.raises(InputError, match=r"w.csv, line 2, column 'layer': the model has the layers 1 to 2"):
        study_from(tmp_path, job, *LAYERED, "observations={ file = 'w.csv' }")


def test_a_zones_level_is_found_without_moving_the_rest(tmp_path):
    (tmp_path / "job.toml").write_text(TWO_WELLS)
    twin = (
        "observations={ sensors = 25, noise = 0.01 }",
        "truth.field='4.6 + 1.5*tanh(450 - x) + 1.5'",
        "prior={ mean = 4.6, std = 0.3 }",
    )
    zone = (
        "prior.zones.gravel={ outline = [[-1, -1], [450, -1], [450, 1001], [-1, 1001]], mean = { guess = 6, std = 2 } }"
    )
    result = run("invert", tmp_path, *twin, zone)
    low, _, high = result.summary["zones"]["m"]["gravel"]
    assert result.summary["rmse"] < 0.1 and low < np.exp(7.6) < high and "In the zone gravel the" in str(result)


def test_a_level_that_is_left_out_is_found_in_any_units(tmp_path):
    job = """
    model = { kind = "darcy", mesh = { cells = [8, 4], to = [1000, 500] }, bottom = 0 }
    rivers = [{ name = "r", line = "left", stage = 10, bed = 9, conductance = 1e-4 }]
    forcing.mean = 1e-8
    observations = { sensors = 10, noise = 0.01 }
    truth.field = "ln(5e-5)"
    """
    assert study_from(tmp_path, job).prior.mean == pytest.approx(np.log(5e-5), abs=0.1)


@pytest.fixture(scope="module")
def unconfined(tmp_path_factory):
    return simulator(study_from(tmp_path_factory.mktemp("dry"), EVERYTHING, *UNCONFINED, "model.bottom='x/60'"))


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_a_trial_point_that_dries_part_of_the_aquifer_is_solved(unconfined, seed):
    prior, forms = unconfined.fields["m"].prior, unconfined.forms
    field = prior.parameters(4 * prior.white_noise(unconfined.stream, seed))
    states = unconfined.system.states(
        parameters_of(forms.names, unconfined.truth | {"m": field}), np.zeros((1, forms.forcing.modes))
    )
    forms.move_to(states[-1, 0], 1)
    budget = unconfined.site.flow.budget(forms)
    assert abs(budget["net"].sum()) < 1e-8 * budget["in"].sum()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("observations.fluxes.lake.noise=1", r"observations.fluxes.lake: no river.*there are brook, P1, left"),
        (
            "pumping=[{ name = 'P', x = 1, y = 1, rate = [1, 2] }, { name = 'Q', x = 9, y = 9, rate = [1] }]",
            r"pumping.Q.rate: it has 1 values for the 2",
        ),
        ("pumping=[{ name = 'P', x = 1, y = -9, rate = 1 }]", r"pumping.P: \(1, -9\) is outside the mesh"),
        (
            "pumping=[{ name = 'brook', x = 1, y = 1, rate = 1 }]",
            r"two wells, rivers, drains or terms of the budget are called 'brook'",
        ),
        ("pumping=[{ name = 'P', x = 1, y = 1, rate = 1, layer = 2 }]", r"pumping.P.layer: the model has only 1"),
        (
            "drains=[{ name = 'd', line = [[-99, -9], [-99, 50]], stage = 1, conductance = 1 }]",
            r"drains.d.line: it lies outside",
        ),
        ("drains=[{ name = 'd', line = 'top', stage = 1, conductance = -1 }]", r"drains.d.conductance: it is negative"),
        (
            "drains=[{ name = 'd', line = 'ditch', stage = 1, conductance = 1 }]",
            r"drains.d.line: the mesh has no boundary 'ditch'",
        ),
        ("model.crs=EPSG:99999", r"model.crs: there is no coordinate system"),
        ("model.crs=EPSG:4326", r"model.crs: EPSG:4326 is no projected"),
        ("model.top=30", r"a top needs a bottom"),
        ("layers=[{}, {}]", r"each layer but the last needs a leakance"),
        ("model.mesh={ cells = [2, 2, 2] }", r"rivers.brook: this needs a mesh in plan view"),
        ("model.packages.riv.factor=2", r"packages has no effect without modflow"),
        ("prior.zones.a.outline=[[-9, -9], [-5, -9], [-5, -5]]", r"prior.zones.a: no vertex"),
    ],
)
def test_what_cannot_be_meant_is_refused(tmp_path, setting, message):
    with pytest.raises(InputError, match=message):
        study_from(tmp_path, EVERYTHING, setting)


def test_what_is_stated_once_for_a_season_counts_once(tmp_path):
    (tmp_path / "wells.csv").write_text("name,x,y,head spring,drawdown spring\nA,400,500,10,1\nB,600,500,11,0.5\n")
    well = "pumping=[{ name = 'P', x = 300, y = 500, rate.spring.guess = 400 }]"
    study = study_from(tmp_path, TWO_WELLS, well, "observations.fluxes.left={ value.spring = -80, noise = 5 }")
    wells = data_of(study)
    assert [name for name in study.formulation.guesses if "rate" in name] == ["pumping.P.rate.spring"]
    assert np.isfinite(wells.readings[:, wells.is_flux]).sum(axis=1).tolist() == [1, 0]
    assert simulator(study).site.schedule.latest == "head spring"
