"""Pumping tests and loggers as users meet them."""

import numpy as np
import pandas as pd
import pytest
from in_time import BOX, FIELDS, RAIN, UNITS, hantush
from mpi4py import MPI
from support import ROOT, shared

import parinv as pv
from parinv import starters
from parinv.base.errors import InputError
from parinv.job.execute import study_of
from parinv.report.figures import pictures
from parinv.stored import Stored

LOGGERS = ROOT / "jobs" / "loggers.toml"
SMALL = ("model.mesh.cells=[6,6]", "observations.sensors=5", "observations.duration=60")


@pytest.fixture
def starter(tmp_path):
    starters.write("pumping-test", tmp_path)
    return tmp_path / "job.toml"


@pytest.mark.parametrize(("score", "of_t", "of_rest"), [("least-squares", 0.03, 0.1), ("dawid-sebastiani", 0.1, 0.35)])
def test_the_dalem_test(starter, score, of_t, of_rest):
    file = f"observations.file='{shared('data/pumping/dalem.csv')}'"
    summary = study_of(starter, file, "pumping.PW.rate=761", f"score.kind='{score}'").invert().summary
    assert np.exp(summary["field_mean"]) == pytest.approx(1677, rel=of_t)
    assert abs(summary["field_mean"] - np.log(1677)) < 1.645 * summary["field_std"]
    for key, published in {"model.storage": 1.76e-3, "model.leakage.resistance": 331}.items():
        value, error = summary["parameters"][key], summary["standard_errors"][key]
        assert value == pytest.approx(published, rel=of_rest)
        assert abs(np.log(value / published)) < 1.645 * error / value


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(drawdown=-t["drawdown"]), "the drawdowns go against the rate"),
        (lambda t: t.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(t["time"], "D")), "observations.origin"),
        (lambda t: t.rename(columns={"drawdown": "head"}), "these heads rise from 0"),
    ],
)
def test_drawdowns_that_the_rate_cannot_have_made_are_refused(starter, change, message):
    change(pd.read_csv(file := starter.with_name("drawdowns.csv"))).to_csv(file, index=False)
    with pytest.raises(InputError, match=message):
        study_of(starter, "pumping.PW.radius=5", "model.mesh={ radius = 500, size = 500 }")


def test_a_pumped_well_alone_tells_the_transmissivity_whatever_its_skin():
    times, well = np.geomspace(1e-3, 0.3, 20), {"name": "P", "x": 0, "y": 0, "rate": 500, "radius": 1}
    table = pd.DataFrame(
        {"x": 0, "y": 0, "time": times, "drawdown": (0.8 + hantush(1, times, 500, 300, 1e-3)).round(3)}
    )
    darcy = pv.Darcy(head={"outer": 0}, storage=pv.Guess(3e-3, factor=10), pumping=[well])
    term = pv.Term(pv.Pde(darcy, pv.OutlineMesh(radius=3000, size=3000)), table)
    estimate = pv.fit(pv.Problem({"m": pv.Field(mean="ln(100)", uniform=True)}, [term]), comm=MPI.COMM_SELF)
    assert np.exp(estimate.summary["field_mean"]) == pytest.approx(300, rel=0.01)
    assert estimate.values["model.storage"] > 1e-5
    assert "Only pumped wells are read" in str(estimate)


def test_each_test_pumps_its_own_well_and_a_further_one_is_predicted(tmp_path):
    places, times = {"A": (0, 0), "B": (20, 0), "C": (0, 30)}, np.geomspace(1e-3, 0.05, 12)
    pd.DataFrame([(name, *place, 500) for name, place in places.items()], columns=["name", "x", "y", "rate"]).to_csv(
        wells := tmp_path / "wells.csv", index=False
    )
    tests, noise = {}, np.random.default_rng(1).normal(0, 0.002, (3, 12, 3))
    for (pumped, centre), errors in zip(places.items(), noise, strict=True):
        own = {
            name: hantush(max(np.hypot(*np.subtract(at, centre)), 0.01), times, 500, 300, 1e-3)
            for name, at in places.items()
        }
        (pd.DataFrame(own, pd.Index(times, name="time")) + errors).to_csv(
            tests.setdefault(pumped, tmp_path / f"{pumped}.csv")
        )
    darcy = pv.Darcy(
        head={"outer": 0},
        storage=pv.Guess(2e-3),
        pumping=[{"points": str(wells), "name": "name", "rate": "rate", "radius": 1}],
    )
    held_out = pv.Surveys(tests={"C": tests.pop("C")}, wells=wells)
    term = pv.Term(
        pv.Pde(darcy, pv.OutlineMesh(radius=300, size=200)), pv.Surveys(tests=tests, wells=wells), held_out=held_out
    )
    estimate = pv.fit(pv.Problem({"m": pv.Field(mean="ln(100)", uniform=True)}, [term]), comm=MPI.COMM_SELF)
    table = estimate.tables["predictions"]
    assert np.exp(estimate.summary["field_mean"]) == pytest.approx(300, rel=0.02)
    assert ((table["use"] == "pumped") == (table["test"] == table["name"])).all()
    assert (table["observed"] - table["predicted"])[table["use"] == "held out"].std() < 0.004
    assert "reaches the rim" in str(estimate)
    assert "drawdown" in [each.name for each in pictures(Stored(estimate.save(tmp_path / "fit").parent))]


def test_loggers_bear_gaps_offsets_seasons_and_a_spike_and_are_carried_on(tmp_path):
    generator, days = np.random.default_rng(2), pd.date_range("2020-01-01", periods=760)
    pd.DataFrame({"date": days, "rain (mm)": generator.exponential(3, 760)}).to_csv(
        rain := tmp_path / "rain.csv", index=False
    )
    places = pd.DataFrame(generator.uniform(100, 900, (7, 2)), columns=["x", "y"]).assign(name=list("ABCDEFG"))
    plan = places.merge(pd.DataFrame({"date": days, "head": np.nan}), how="cross")
    new_well = {"pumping": {"P": {"x": 500, "y": 500, "rate": 200}}}
    forecasts = {"well": pv.Scenario(set=new_well, duration=40, samples=20, thresholds={"A": 20.0})}

    def problem(data, held_out=None, **more):
        darcy = pv.Darcy(head={"left": 20, "right": 20}, storage="s", units=UNITS, **more)
        forcing = pv.FieldForcing(rain=str(rain), std=RAIN.std, length=RAIN.length)
        return pv.Problem(
            FIELDS,
            [pv.Term(pv.Pde(darcy, BOX, forcing), data, 0.01, held_out=held_out)],
            truth=dict.fromkeys(FIELDS, "prior"),
        )

    clean = pv.simulate(problem(plan), comm=MPI.COMM_SELF).tables["observations"].astype({"head": float})
    wells, phase = clean["name"].map(ord), 2 * np.pi * np.tile(np.arange(760), 7) / 365.25
    untidy = clean.assign(head=clean["head"] + wells % 5 + 0.3 * np.sin(phase + wells))
    untidy = untidy[(generator.random(len(clean)) > 0.1) & ~clean.index.isin(range(300, 400)) | (clean.index == 1000)]
    untidy.loc[1000, "head"] += 8
    expected = pv.fit(problem(clean[clean["name"] != "G"]), comm=MPI.COMM_SELF)
    is_held = untidy["name"] == "G"
    estimate = pv.fit(problem(untidy[~is_held], untidy[is_held], forecasts=forecasts), comm=MPI.COMM_SELF)

    assert estimate.summary["readings_set_aside"] == 1
    assert estimate.values["observations.noise"] == pytest.approx(0.01, rel=0.05)
    assert estimate.summary["rmse"] < estimate.summary["prior_rmse"]
    for name in FIELDS:
        assert np.mean((estimate.values[name] - expected.values[name]) ** 2) < 0.3 * np.mean(
            expected.posterior.std(name) ** 2
        )
    assert 0.8 < estimate.summary["verification"]["coverage_90"] < 0.97
    table = estimate.tables["forecasts"].set_index(["name", "quantity"])
    heads, falls = table.loc["A", "head"], table.loc["A", "drawdown"]
    last = untidy[untidy["name"] == "A"]["head"].iloc[-1]
    assert heads["5%"].iloc[0] - 0.2 < last < heads["95%"].iloc[0] + 0.2
    assert heads["std"].iloc[-1] > 1.5 * heads["std"].iloc[0]
    assert falls["50%"].is_monotonic_increasing
    assert heads["date"].iloc[-1] == "2022-03-10"
    drawn = {each.name for each in pictures(Stored(estimate.save(tmp_path / "fit").parent))}
    assert {"records", "spectra", "forecast_1", "s_field"} <= drawn


@pytest.mark.parametrize(
    ("job", "settings", "message"),
    [
        (LOGGERS, [*SMALL, "forcing.std=0"], "nothing changes before the last reading"),
        (LOGGERS, [*SMALL, "score.kind='least-squares'"], "ignores the random forcing"),
        (LOGGERS, [*SMALL, "observations.duration=5"], "at least 24 intervals"),
        (LOGGERS, [*SMALL, "solver.path='modes'"], 'with a storage it is "auto" or "steps"'),
        (LOGGERS, ["model.storage={ std = 1 }"], "a field needs the mean of ln S"),
        (ROOT / "jobs" / "subsurface.toml", SMALL, "observations.duration has no effect without model.storage"),
        (ROOT / "jobs" / "subsurface.toml", [SMALL[0], "model.head.top=[[0,1],[1,2]]"], "needs model.storage"),
    ],
)
def test_what_cannot_be_done_is_refused(job, settings, message):
    with pytest.raises(InputError, match=message):
        study_of(job, *settings).invert()
