"""Forecasts with a fit and after it, and the report that a client gets."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import rasterio
from aquifers import run
from regional import EVERYTHING, UNCONFINED, study_from
from support import parinv, summary

import parinv as pv
from parinv import starters
from parinv.base.errors import InputError

DISC = """
model = { kind = "darcy", mesh = { radius = 2000, size = 400 }, head.outer = 10, degree = 2 }
pumping = [{ name = "P1", x = 0, y = 0, rate = 500 }]
prior = { mean = "ln(200)", std.known = 1e-4, range.known = 2000 }
observations = { file = "wells.csv", noise.known = 0.1 }
"""
QUICK = ["--set=model.mesh.size=400", "--set=observations.sensors=10", "--set=forecasts.drought.samples=20"]


def table_of(result):
    return result.tables["forecasts"].set_index(["forecast", "name", "quantity"])


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a client's files") / "project"
    starters.write("darcy", folder)
    done = parinv("invert", folder / "job.toml", "--out", folder / "fit", *QUICK)
    assert done.returncode == 0, done.stderr
    return folder


def test_each_kind_of_change_has_its_exact_effect(tmp_path):
    (tmp_path / "job.toml").write_text(DISC)
    (tmp_path / "wells.csv").write_text(f"name,x,y,head\nA,100,0,{10 - 500 / (400 * np.pi) * np.log(20)}\n")
    changes = {
        "more": "scale.pumping.P1.rate = 1.5, thresholds = { a = 8, outer = -700, P1.drawdown = 5 }",
        "lower": "shift = { 'model.head.outer' = -2 }",
        "new": "set.pumping.P2 = { x = 600, y = 0, rate = 300, radius = 0.2 }",
        "rain": "set.forcing.mean = 1e-4",
    }
    table = table_of(run("invert", tmp_path, *(f"forecasts.{k}={{ samples = 20, {v} }}" for k, v in changes.items())))
    unit, middle = 1 / (400 * np.pi), table["50%"]
    assert middle["more", "A", "drawdown"] == pytest.approx(250 * unit * np.log(20), rel=0.005)
    assert table.loc[[("more", "A", "head"), ("more", "outer", "flux")], "chance_below"].tolist() == [0, 1]
    assert table.loc[("more", "P1", "drawdown"), "chance_above"] == 0
    assert middle["lower", "P1", "drawdown"] == pytest.approx(2)
    # In the new well's own screen, with its image beyond the rim.
    assert middle["new", "P2", "drawdown"] == pytest.approx(
        300 * unit * np.log((2000 - 600**2 / 2000) / 0.2), rel=0.005
    )
    assert middle["rain", "outer", "flux"] == pytest.approx(1e-4 * np.pi * 2000**2 - 500, rel=0.005)


def test_a_gauge_narrows_the_forecast_and_a_guess_is_scaled_draw_by_draw():
    brook = pv.River(name="brook", line="right", stage=10, conductance=1)
    darcy = pv.Darcy(rivers=[brook], forecasts={"dry": pv.Scenario(scale={"forcing.mean": 0.75})})
    model = pv.Pde(darcy, pv.BoxMesh(cells=[6, 4], upper=[1000, 500]), pv.FieldForcing(mean=1e-3))

    def gain(**fluxes):
        term = pv.Term(model, pv.Surveys(sensors=8, fluxes=fluxes), noise=0.05)
        return table_of(pv.fit(pv.Problem({"m": pv.Field(mean=5)}, [term], truth={"m": "prior"}))).loc[
            "dry", "brook", "flux"
        ]

    ungauged, gauged = gain(), gain(brook=pv.Flux(noise=10))
    assert gauged["5%"] < 375 < gauged["95%"] and gauged["std"] < ungauged["std"] / 5
    assert gauged["50%"] == pytest.approx(0.75 * gauged["present"], rel=1e-5)


def test_the_same_recharge_gives_the_gauged_flux_and_a_new_one_scatters(tmp_path):
    (tmp_path / "job.toml").write_text(EVERYTHING)
    forecasts = (
        "forecasts={ same.recharge = 'same', new.recharge = 'new' }",
        "uncertainty.guesses=false",
        "scenarios=64",
    )
    result = run("invert", tmp_path, *forecasts)
    gauged = result.tables["predictions"].query("name == 'brook'")["observed"].iloc[-1]
    same, new = (table_of(result).loc[name, "brook", "flux"] for name in ("same", "new"))
    assert same["5%"] < gauged < same["95%"] and same["std"] < 30 < new["std"] / 2


def test_rates_by_list_and_by_table_meet_in_a_forecast(tmp_path):
    (tmp_path / "wells.csv").write_text("name,x,y,head spring,head autumn\nA,100,0,9,9.5\n")
    wells = "[{ name = 'a.1', x = 0, y = 0, rate = [500, 50] }, "
    wells += "{ name = 'b', x = 9, y = 0, rate = { spring = 0, autumn.guess = 70 } }]"
    study = study_from(tmp_path, DISC, f"pumping={wells}", "forecasts.f={ samples = 20, scale.pumping.b.rate = 2 }")
    table = table_of(result := study.invert())
    assert table.loc[("f", "a.1", "flux"), "50%"] == pytest.approx(50) and "rates of 'head autumn'" in str(result)
    assert table.loc[("f", "b", "flux"), "50%"] == pytest.approx(2 * table.loc[("f", "b", "flux"), "present"])


def test_a_new_well_that_cannot_deliver_is_named(tmp_path):
    (tmp_path / "job.toml").write_text(EVERYTHING)
    well = "forecasts.f={ samples = 20, set.pumping.P2 = { x = 300, y = 300, rate = 1e5 } }"
    result = run("invert", tmp_path, *UNCONFINED, "uncertainty.guesses=false", well)
    assert "P2 cannot deliver its rate in 100% of the draws" in str(result) and "no steady state" not in str(result)
    assert table_of(result).loc[("f", "P2", "flux"), "95%"] < 1e4


@pytest.mark.parametrize(
    ("forecast", "message"),
    [
        (
            "scale.rivers.stream.stage = 2",
            r"forecasts.f.scale.rivers.stream.stage: the job has no 'stream' there; it has brook",
        ),
        ("scale.prior.std = 2", r"forecasts.f.scale.prior.std: a forecast can change only"),
        ("scale.pumping.P1.x = 2", r"only a rate, a level"),
        ("scale.forcing.mean = 'half'", r"forcing.mean needs a number"),
        ("set.pumping.P2 = { x = 5000, y = 0, rate = 1 }", r"forecasts.f: pumping.P2: \(5000, 0\) is outside the mesh"),
        ("set.pumping.P2 = { x = 5, y = 5 }", r"forecasts.f: pumping\[2\].rate is missing"),
        ("set.pumping.P1.rate.guess = 5", r"a value, not a guess"),
        ("set.pumping.P1.rate = [100, 200]", r"forecasts.f: each well needs one rate"),
        ("set.rivers.brook.stage = 'low'", r"forecasts.f: unknown name 'low'"),
        ("thresholds.lake = 1", r"forecasts.f.thresholds.lake: no well, river"),
        ("thresholds.brook.head = 1", r"forecasts.f.thresholds.brook.head: it has only a flux"),
    ],
)
def test_a_bad_forecast_is_refused_before_the_fit(tmp_path, forecast, message):
    with pytest.raises(InputError, match=message):
        study_from(tmp_path, EVERYTHING, f"forecasts.f={{ {forecast} }}")


def test_a_later_forecast_needs_no_fit_and_no_job_and_is_the_same_on_two_ranks(fitted, tmp_path):
    moved = shutil.copytree(fitted, tmp_path / "moved")
    (moved / "job.toml").unlink()
    (tmp_path / "more.toml").write_text("[forecasts.lower]\nshift.rivers.brook.stage = -0.5\nsamples = 20\n")
    done = parinv(
        "forecast", moved / "fit", tmp_path / "more.toml", "--set", "forecasts.lower.thresholds.P1=40", ranks=2
    )
    assert done.returncode == 0 and ": iteration" not in done.stdout, done.stderr
    before, after = (pd.read_csv(folder / "fit/forecasts.csv") for folder in (fitted, moved))
    pd.testing.assert_frame_equal(before, after[after["forecast"] == "drought"], rtol=1e-7)
    assert after.query("forecast == 'lower' and quantity == 'drawdown'")["50%"].to_numpy() == pytest.approx(0.5)
    assert summary(moved / "fit")["parameters"] == pytest.approx(summary(fitted / "fit")["parameters"])
    assert "<h3>lower</h3>" in (moved / "fit/report.html").read_text()

    (moved / "stages.csv").write_text((moved / "stages.csv").read_text().replace("54", "55"))
    assert "have changed since" in parinv("forecast", moved / "fit").stderr


def test_the_report_is_for_a_client(fitted):
    page = re.sub(r'base64,[^"]*', "", (fitted / "fit/report.html").read_text())
    assert re.search(
        r'class="lead">The transmissivity is typically \d+ m²/d.*?<li>In the forecast &#39;drought', page, re.DOTALL
    )
    assert not re.search(r"SSIM|[Ll]uminance|client|/tmp/", page) and "basin.shp" in page
    assert {"map", "wells", "budget"} <= {path.stem for path in (fitted / "fit/figures").iterdir()}


def test_the_rasters_lie_where_the_outline_does(fitted):
    table = pd.read_csv(fitted / "fit/predictions.csv").query("quantity == 'head'")
    with rasterio.open(fitted / "fit/head.tif") as heads, rasterio.open(fitted / "fit/k.tif") as k:
        assert heads.crs == k.crs == "EPSG:25832"
        found = np.ravel(list(heads.sample(table[["x", "y"]].to_numpy())))
        assert np.nanmean(np.log(k.read(1))) == pytest.approx(summary(fitted / "fit")["field_mean"], abs=0.01)
    assert np.nanmedian(np.abs(found - table["ensemble_mean"])) < 0.1
    assert (fitted / "fit/ln_k_std.tif").exists()
