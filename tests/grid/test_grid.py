"""Jobs of kind "grid": the devices against other programs, and fits to PMU records."""

import json
import math
import re
import sys

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI
from support import ROOT, comparison, data_of, python, shared, simulator, taylor_order

from parinv.base.errors import InputError, SolveError
from parinv.base.progress import Progress
from parinv.grid import read_dyr, resting
from parinv.job.execute import Request, execute, study_of
from parinv.report.page import write_report
from parinv.series.examination import first_ensemble

VALLEY = ROOT / "jobs/grid.toml"
SHORT = "observations.duration=31"
KUNDUR = "andes/kundur.raw"
NEW_ENGLAND = "uqgrid/IEEE39_v33.raw"


@pytest.fixture
def public(tmp_path):
    """The study of a job that has only a model, and these settings."""

    def study(raw, dyr, *settings, renamed=("", "")):
        (tmp_path / "case.dyr").write_text(shared(f"data/grid/{dyr}").read_text().replace(*renamed))
        model = f"kind = 'grid'\nraw = '{shared(f'data/grid/{raw}')}'\ndyr = 'case.dyr'\nignore = ['Toggle']"
        (tmp_path / "job.toml").write_text(f"[model]\n{model}\n")
        return study_of(tmp_path / "job.toml", *settings)

    return study


def made(study):
    return study.simulate().tables["observations"]


def steady(*settings):
    """The example with no noise of any kind."""
    quiet = ["parameters={load_noise=0}", "truth={}", "observations.noise=0"]
    return made(study_of(VALLEY, *quiet, *settings))


@pytest.mark.parametrize(
    ("name", "raw", "dyr"),
    [
        ("kundur_gencls", KUNDUR, "andes/kundur_gencls.dyr"),
        ("kundur_full", KUNDUR, "andes/kundur_full.dyr"),
        ("kundur_ieeex1", KUNDUR, "andes/kundur_full.dyr"),
        ("ieee9", "uqgrid/ieee9_v33.raw", "uqgrid/ieee9bus.dyr"),
        ("ieee39", NEW_ENGLAND, "uqgrid/IEEE39.dyr"),
    ],
)
def test_power_flows_and_modes_are_those_of_andes(public, name, raw, dyr):
    reference = json.loads(shared("reference/grid_modes.json").read_text())[name]
    renamed = ("EXDC2 ", "IEEEX1") if "ieeex1" in name else ("", "")
    # ANDES does not divide the mechanical power by the speed, which is to add that power to D.
    grid, dampings = public(raw, dyr).problem.terms[0].model.reader.system, []
    for machine in grid.machines:
        at_rest = resting([machine], grid.case, grid.flow, 0.01).values
        dampings.append(f"parameters.D_{machine.label}={(at_rest['D'] - at_rest['mechanical0'])[0]}")
    result = public(raw, dyr, *dampings, renamed=renamed).check()
    flow = result.tables["power_flow"]
    np.testing.assert_allclose(flow["vm"], reference["vm"], atol=1e-6, rtol=0)
    np.testing.assert_allclose(np.radians(flow["va"]), np.radians(reference["va_deg"]), atol=1e-6, rtol=0)
    ours, theirs = (
        sorted((complex(*mode) for mode in modes if mode[1] > 1 and mode[0] > -2), key=lambda mode: mode.imag)
        for modes in (result.summary["modes"], reference["modes"])
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize("variant", ["GENROU", "GENROU_NO_SAT"])
def test_the_rotor_follows_psse_through_a_line_trip(public, variant):
    times, angles = np.loadtxt(shared(f"data/grid/psse_reference/TEST_{variant}.csv"), delimiter=",").T
    study = public(
        "psse_reference/ThreeBusMulti.raw",
        f"psse_reference/ThreeBus_{variant}.dyr",
        "events=[{trip=[101, 102], at=1.0}]",
        f"observations={{quantities=['delta_102'], interval=0.005, duration={times[-1]}}}",
    )
    ours = made(study)
    assert np.ptp(angles) > 4
    assert np.abs(np.interp(times, ours["time"], ours["delta_102"]) - angles).max() < 0.01


def test_what_is_left_out_or_changed_is_refused_or_told(public):
    with pytest.raises(InputError, match=r"PSS2A \(lines 4, 19\): these records are not supported"):
        public("andes/ieee14.raw", "andes/ieee14.dyr", renamed=("ST2CUT", "PSS2A"))
    with pytest.raises(InputError, match="have no machine model: '1' at bus 4"):
        public(KUNDUR, "andes/kundur_gencls.dyr", renamed=("4 'GENCLS'", "4 'Toggle'"))
    netted = public(KUNDUR, "andes/kundur_gencls.dyr", "model.unmodelled=load", renamed=("4 'GENCLS'", "4 'Toggle'"))
    checked = netted.check()
    assert len(checked.summary["modes"]) == 6
    assert re.search(r"10 buses and 3 machines, at 60 Hz with 2,734 MW .* within 8\.\de-06 pu", checked.findings[1])
    findings = " ".join(public(NEW_ENGLAND, "uqgrid/IEEE39_gov.dyr").check().findings)
    assert "ESDC1A at bus 31 (line 12) rests at 1.818" in findings
    assert "the plants at bus 30, 31 pass their reactive limits" in findings


@pytest.mark.parametrize("loads", ["impedance", "power"])
def test_an_undisturbed_grid_stays_at_rest(loads):
    records = steady(f"model.loads={loads}", "observations.duration=60")
    assert np.ptp(records.drop(columns="time"), axis=0).max() < 1e-9
    assert records["f_1"][0] == pytest.approx(50)


def test_a_fault_and_a_trip_converge_at_second_order_and_frequency_is_the_rate_of_the_angle():
    events = "events=[{fault=8, impedance=[0, 0.1], at=0.2, until=0.3}, {trip=[9, 8], circuit=2, at=0.3}]"
    sampling = ["observations.interval=0.02", "observations.duration=3", "observations.frequency_lag=0.02"]
    sampling.append("model.scheme=trapezoid")
    coarse, finer, fine = (steady(events, *sampling, f"model.dt={dt}") for dt in (0.01, 0.005, 0.0025))
    assert np.abs(coarse - finer)["va_2"].max() / np.abs(finer - fine)["va_2"].max() == pytest.approx(4, rel=0.15)
    assert fine["vm_2"][12] < 0.9 < fine["vm_2"][20]
    turning = 50 + np.gradient(np.unwrap(fine["va_2"], period=360), 0.02) / 360
    assert np.abs(fine["f_2"].to_numpy()[31:] - turning[30:-1]).max() < 0.02 * np.ptp(turning[30:])


def test_machines_that_slip_poles_need_no_pivoting_solver(public):
    """Newton's method must not step with old factors while it is far from the solution."""
    settings = ["events=[{fault=7, at=1.0, until=1.6}]", "model.loads=power", "model.dt=0.034", "parameters.H={}"]
    study = public(KUNDUR, "andes/kundur_full.dyr", *settings, "observations.duration=3")
    ensemble = first_ensemble(setup := simulator(study).setup)
    assert np.isfinite(ensemble.at(setup.box.start).forward(range(1))).all()
    assert ensemble.integrator.rescues == 0


def test_governors_share_an_added_load_by_their_droops_until_one_meets_its_limit():
    """A resistive fault adds load. In the end, valve − its rest = −speed / R, up to VMAX."""

    def speed(*settings):
        event = "events=[{fault=7, impedance=[4, 0], at=0.1}]"
        sampling = "observations={quantities=['speed_1'], duration=150, interval=10}"
        return steady(event, sampling, "model.dt=0.05", *settings)["speed_1"].iloc[-1]

    damping, droops = 320 + 400 + 150 + 500 + 250, [320 / 0.05, 400 / 0.05, 500 / 0.04]
    added = -speed() * (sum(droops) + damping)
    assert added == pytest.approx(25, rel=0.2)
    assert -speed("parameters.VMAX_2=0.7515") * (sum(droops) - droops[1] + damping) == pytest.approx(added, rel=0.02)


@pytest.mark.parametrize(
    "settings",
    [
        [SHORT, "parameters={H={}, D_1={}, Xq_2={}, KA_2={}, S12_3={}, R_1={}}"],
        [SHORT, "model.linear=false", "scenarios=16", "observations.window=[0.5, 2]", "features.pool=0.2"],
        ["events=[{trip=[5, 7], at=0.5}]", "observations.duration=2", "truth={H_1=4}", "parameters.Xd_3={}"],
    ],
    ids=["linear", "ensemble", "event"],
)
def test_the_gradient_has_order_two(settings):
    study = study_of(VALLEY, *settings)
    start = study.objective().space.box.start
    direction = np.where(start, start, 1.0) * np.random.default_rng(0).uniform(-1, 1, len(start))
    assert taylor_order(study.objective(), start, direction, step=4e-3) == pytest.approx(2, abs=0.1)


def test_inertias_from_records_in_volts_as_a_meter_gives_them(tmp_path):
    sampling = "observations={duration=240, interval=0.02, noise={vm=2e-4, va=0.005}}"
    records = made(study_of(VALLEY, sampling, "model.dt=0.02"))
    for bus, kv in ((1, 15), (2, 18), (3, 13.8), (4, 21)):
        records[f"vm_{bus}"] = (records[f"vm_{bus}"] + 0.003) * kv * 1000 / math.sqrt(3)
        records[f"va_{bus}"] = (records[f"va_{bus}"] + 0.02 * 360 * records["time"] + 10 * bus + 180) % 360 - 180
    stamps = pd.Timestamp("2024-05-03") + pd.to_timedelta(records["time"].round(2), "s")
    records["time"] = stamps.dt.strftime("%m/%d/%Y %H:%M:%S.%f")
    records.loc[1000:1029, ["vm_1", "va_1", "f_1"]] = 0.0
    records.loc[2001:2050, ["vm_2", "va_2", "f_2"]] = records.loc[2000, ["vm_2", "va_2", "f_2"]].to_numpy(float)
    records.loc[3000, "vm_3"] *= 1.05
    records.loc[4000:, "va_4"] += 3
    records.drop(index=range(5000, 5020)).rename(columns=str.upper).to_csv(tmp_path / "pmus.csv", index=False)
    settings = [f"observations={{file='{tmp_path / 'pmus.csv'}'}}", "model.dt=0.02"]
    with pytest.raises(InputError, match=r"vm_1 is about 89\d\d.*, but the case has 1.03 there; .* = .V. with"):
        study_of(VALLEY, *settings)
    with pytest.raises(InputError, match="the angles do not seem to be in radians"):
        study_of(VALLEY, *settings, "observations.voltage_unit=V", "observations.angle_unit=radians")

    request = Request(
        "invert", VALLEY, tmp_path / "out", [*settings, "observations.voltage_unit=V", "features.pool=1.5"]
    )
    result = execute(request, MPI.COMM_SELF, Progress(speaks=False), report=False)
    summary = result.summary
    truth = {"H_1": 4.5, "H_2": 5.2, "H_3": 3.3, "H_4_A": 4.0, "H_4_B": 6.5, "load_noise": 0.007}
    truth |= {"vm_noise": 2e-4, "va_noise": 0.005}
    for name, value in truth.items():
        assert abs(summary["parameters"][name] - value) < 3.5 * summary["standard_errors"][name], name
    assert max(summary["standard_errors"][name] / truth[name] for name in ("H_1", "H_2", "H_3")) < 0.05
    assert summary["total_inertia"]["MW s"] == pytest.approx(7640, rel=0.02)
    written = [each.values["H"] for each in read_dyr(tmp_path / "out/fitted.dyr").devices if "H" in each.values]
    assert written == pytest.approx(list(summary["parameters"].values())[:5], rel=1e-5)
    gaps = re.findall(r"taken as gaps: (.*)\. The first is (\S+) s", "\n".join(result.findings))
    assert gaps == [
        ("30 of vm_1, 30 of va_1, 30 of f_1", "20.0"),
        ("50 of vm_2, 50 of va_2, 50 of f_2", "40.0"),
        ("3 of vm_3, 2 of va_4", "60.0"),
    ]
    assert "The total inertia is 7." in write_report(tmp_path / "out").read_text()
    assert (tmp_path / "out/figures/inertia.png").exists()


@pytest.fixture(scope="module")
def ambient():
    return made(study_of(VALLEY, "observations.duration=120"))


def study_of_records(records, folder, *settings, key="file"):
    records.to_csv(folder / f"{key}.csv", index=False)
    return study_of(VALLEY, f"observations.{key}='{folder / key}.csv'", *settings)


@pytest.mark.parametrize("decimals", [12, 3])
def test_sound_records_lose_nothing_however_they_are_rounded(ambient, tmp_path, decimals):
    given = data_of(study_of_records(ambient.round(decimals), tmp_path))
    assert np.isfinite(list(given.columns.values())).all()


def test_held_out_records_are_screened_too(ambient, tmp_path):
    study = study_of_records(ambient.assign(vm_2=0.0), tmp_path, key="held_out")
    assert np.isnan(study.formulation.held_out[0].columns["va_2"]).all()


@pytest.mark.parametrize("left_out", [[], ["va_1"]])
def test_angles_relative_to_a_reference_are_refused(ambient, tmp_path, left_out):
    relative = ambient.assign(**{f"va_{bus}": ambient[f"va_{bus}"] - ambient["va_1"] for bus in range(1, 5)})
    with pytest.raises(InputError, match="hardly moves, as when angles are relative to a reference"):
        study_of_records(relative.drop(columns=left_out), tmp_path)


def test_pmus_at_the_wrong_buses_are_pointed_out(ambient, tmp_path):
    swapped = ambient.rename(columns={"va_1": "va_4", "va_4": "va_1"})
    quick = ["parameters={load_noise={}}", "scan=0", "scenarios=8", "observations.window=[1, 4]", "model.dt=0.034"]
    findings = study_of_records(swapped, tmp_path, *quick, "features.pool=0.4").invert().findings
    assert findings[0].startswith("The fitted model does not quite explain the records")
    assert re.search(r"differ from the power flow's: va_1 by \d+°, va_4 by \d+°\.", findings[-1])


def test_a_parameter_that_the_pmus_cannot_see_is_named_and_keeps_its_value():
    free = "parameters={H_1={}, VMAX_1={factor=1.5}, load_noise=0.007}"
    result = study_of(VALLEY, SHORT, free, "truth={H_1=4.5}", "scan=0", "scenarios=8").invert()
    assert result.summary["undetermined_parameters"] == ["VMAX_1"]
    assert "1 'TGOV1'  1   0.05  0.6  1.0  0.0" in result.texts["fitted.dyr"]
    assert result.summary["parameters"]["H_1"] == pytest.approx(4.5, rel=0.05)


def test_inertias_from_a_line_trip():
    settings = ["events=[{trip=[5, 7], at=0.5}]", "observations.duration=5", "truth={H_1=4.5, H_3=3.3}"]
    study = study_of(VALLEY, *settings, "parameters={H_1={}, H_3={}}", "scan=0")
    summary = study.invert().summary
    values, errors = (np.array([*summary[key].values()]) for key in ("parameters", "standard_errors"))
    assert (np.abs(values - [4.5, 3.3]) < 4 * errors).all()
    assert errors.max() < 0.05


def test_an_unstable_grid_is_said_to_be():
    with pytest.raises(SolveError, match="unstable at rest"):
        study_of(VALLEY, SHORT, "parameters.D_1={start=-60}", "truth.D_1=1").invert()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("parameters.H_9={}", "parameters.H_9: no device in service uses such a parameter; did you mean"),
        ("parameters.H_1=-2", "with the values of [parameters] in place"),
        ("parameters.TR_3={}", "parameters.TR_3: a value of 0 changes the equations"),
        ("parameters.H_1={start=9, bounds=[1, 5]}", "parameters.H_1: the start 9 lies outside the bounds"),
        ("forcing.buses=[1]", "forcing.buses: there is no load in service at bus 1"),
        ("observations.buses=[77]", "valley.raw has no bus 77 in service"),
        ("observations.noise.volts=1", "observations.noise: 'volts' cannot be measured"),
    ],
)
def test_bad_jobs_are_explained(setting, message):
    with pytest.raises(InputError, match=re.escape(message)):
        study_of(VALLEY, setting)


def test_a_trip_must_name_one_branch():
    with pytest.raises(InputError, match='must name one of the circuits between bus 8 and bus 9: "1", "2"'):
        steady("events=[{trip=[8, 9], at=1}]")


def value_and_gradient(world):
    study = study_of(VALLEY, SHORT, world=world)
    space = study.objective().space
    value, gradient = study.objective()(space.box.start)
    curvature = comparison(study).curvature(space, space.box.start)
    return [value, *gradient[:6], np.linalg.norm(gradient), np.trace(curvature.T @ curvature)]


def test_two_teams_of_two_ranks_agree_with_one():
    assert python(__file__, ranks=4) == pytest.approx(value_and_gradient(MPI.COMM_SELF), rel=1e-8)


if __name__ == "__main__":
    numbers = value_and_gradient(MPI.COMM_WORLD)
    sys.stdout.write(json.dumps(numbers) * (MPI.COMM_WORLD.rank == 0))
