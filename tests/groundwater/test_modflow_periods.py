"""MODFLOW 6 models with stress periods, against MODFLOW's own answers."""

import re

import numpy as np
import pytest
from modflow_models import ANSWERS, MEADOWS, error_in_time, heads_in_time, heath, meadow, rain, write_plan
from regional import study_from
from support import taylor_order

from parinv.base.errors import InputError
from parinv.groundwater.modflow import read_modflow
from parinv.groundwater.patterns import products
from parinv.storage.results import Result

JOB = '[model]\nkind = "darcy"\nmodflow = "mfsim.nam"\n[observations]\nfile = "wells.csv"\n'


def edit(path, old, new):
    path.write_text(re.sub(old, new, path.read_text(), count=1))


@pytest.fixture
def rained(tmp_path):
    write_plan(heath(tmp_path))
    return tmp_path


def test_daily_recharge_is_one_drive_and_gives_modflows_heads(rained):
    study = study_from(rained, JOB)
    [simulator] = study.formulation.simulators
    assert [each.name for each in simulator.drives] == ["forcing.mean"] and not simulator.takes_steps
    assert error_in_time(heads_in_time(study), np.load(ANSWERS)["heath"]) < 1e-3


def test_rain_adds_to_the_recharge_which_its_mean_scales(rained):
    (rained / "rain.csv").write_text("time,rain\n" + "".join(f"{n},{each / 4}\n" for n, each in enumerate(rain(20))))
    study = study_from(rained, JOB, f"forcing={{ mean = {0.75 * rain(20).mean()}, rain.file = 'rain.csv' }}")
    assert error_in_time(heads_in_time(study), np.load(ANSWERS)["heath"]) < 1e-3


@pytest.mark.parametrize("name", MEADOWS)
def test_every_kind_of_stress_changes_on_its_date(tmp_path, name):
    write_plan(meadow(tmp_path, **MEADOWS[name]), "2020-03-01")
    study = study_from(tmp_path, JOB, "solver.substeps=6")
    assert error_in_time(heads_in_time(study), np.load(ANSWERS)[name]) < 0.01


def test_gradient_in_the_fields_and_the_packages(tmp_path):
    write_plan(meadow(tmp_path, periods=2))
    settings = (
        "model.packages.brook={ factor.guess = 1, shift = { guess = 0, std = 0.3 } }",
        "model.packages.wel_0.factor.guess=1",
        "model.packages.ghb_0.factor.guess=1",
        "model.packages.chd_0.shift={ guess = 0, std = 1 }",
        "observations={ file = 'wells.csv', noise = 0.02, offset = 0.1 }",
        "truth.field=prior",
        "prior.std=0.3",
        "solver.substeps=1",
    )
    study = study_from(tmp_path, JOB, *settings)
    total = study.formulation.total()
    direction = total.space.white_noise(study.run.stream)
    assert taylor_order(total.score_alone, 0.05 * direction, direction, 1e-4) == pytest.approx(2, abs=0.1)
    with pytest.raises(InputError, match=r"forecasts.dry: it cannot change model.packages.wel_0.factor"):
        heads_in_time(study_from(tmp_path, JOB, *settings, "forecasts.dry.scale={ 'model.packages.wel_0.factor' = 2 }"))


def test_a_first_period_that_is_transient_starts_steady_without_its_wells(tmp_path):
    write_plan(meadow(tmp_path, periods=2))
    edit(tmp_path / "flow.sto", "STEADY-STATE", "TRANSIENT")
    [simulator], result = study_from(tmp_path, JOB).formulation.simulators, Result()
    simulator.site.predict(result, simulator.truth)
    assert result.summary["budget"]["wel_0"] == 0 and "modflow.start" in [each.name for each in result.notes]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("flow.sto", r"\Z", "BEGIN PERIOD 3\nSTEADY-STATE\nEND PERIOD\n", "flow.sto: period 3 is STEADY-STATE after"),
        ("flow.chd", r"(period +2\n).*\n", r"\1", r"flow.chd: the cell \(2, 1, 1\) stops being fixed in period 2"),
        ("flow.wel", "BEGIN options", "BEGIN options\nTS6 FILEIN a.ts", "flow.wel: parinv cannot follow TS6"),
        ("sim.tdis", "2020-02-29", "spring", "sim.tdis: START_DATE_TIME must be a date"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(tmp_path, file, old, new, message):
    meadow(tmp_path, periods=2)
    edit(tmp_path / file, old, new)
    with pytest.raises(InputError, match=message):
        read_modflow(tmp_path / "mfsim.nam")


def test_many_wells_in_few_periods_need_few_series():
    table = np.random.default_rng(0).random((5, 1000))
    table[:, 0] = 1.0
    total, patterns = np.zeros_like(table), products(table)
    for entries, sizes, series in patterns:
        total[:, entries] += sizes if series is None else np.outer(series, sizes)
    assert len(patterns) == 6 and total == pytest.approx(table)
