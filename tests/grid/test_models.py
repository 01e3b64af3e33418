"""The models of a DYR file: their rest, their small signals against block diagrams, and PSS/E's traces."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, shared

from parinv.base.errors import InputError
from parinv.grid import declared, kind_of, machines_of, read_dyr, read_raw, resting, solve_power_flow
from parinv.grid.devices import MODELS
from parinv.grid.kinds import parts_of
from parinv.grid.machines import left_out
from parinv.grid.parameters import Parameters
from parinv.grid.rest import evaluated
from parinv.grid.settings import PmuFit
from parinv.job.execute import study_of

VALLEY = ROOT / "parinv/starters/grid/valley.raw"
CASE = read_raw(VALLEY)
FLOW = solve_power_flow(CASE)
S = 0.3 + 2j

ROUND, IRON = "7 0.04 0.7 0.06 4 1 1.8 1.7 0.3 0.5 0.22 0.15 0.1 0.35", "1.5 0.05 4 0.3"
DC = f"0.02 40 0.06 3 1 6 -5 1 0.5 0.06 1 0 {IRON}"
STEAM = "0 0 20 0.3 0.1 0.2 0.1 -0.2 1.1 0 0.3 0.3 0 8 0.4 0 0.5 0.2 0 0 0 0"
RECORDS = {
    "GENCLS": "4 1",
    "GENROU": ROUND,
    "GENROE": ROUND,
    "GENSAL": "6 0.04 0.08 3 0 1.1 0.7 0.3 0.22 0.12 0.1 0.4",
    "IEEET1": f"0.02 40 0.06 6 -5 1 0.5 0.06 1 0 {IRON}",
    **dict.fromkeys(["IEEEX1", "ESDC1A", "ESDC2A", "EXDC2"], DC),
    "IEEET2": "0.02 400 0.04 6 -5 1 0.4 0.06 2 0.5 0 0 0 0",
    "SEXS": "0.1 10 100 0.1 0 5",
    "SCRX": "0.2 10 80 0.05 -4 5 0 10",
    "EXAC1": f"0.02 2 1 300 0.05 9 -9 0.8 0.03 1 0.2 0.4 1 {IRON}",
    "ESAC1A": f"0.02 2 1 300 0.05 12 -12 0.8 0.03 1 0.7 0.4 1 {IRON} 9 -9",
    "EXAC2": f"0.02 1 1 400 0.02 9 -9 20 90 -90 0.6 4 1 0.03 1 1.9 0.4 1 12 {IRON}",
    "ESAC6A": "0.02 500 20 4 0.2 0.9 9 -9 9 -9 1 1 2 50 0.5 0.1 0 0 1.2 0 0 0 0",
    "EXST1": "0.02 1 -1 1 10 200 0.02 6 -5 0.1 0.01 1",
    "ESST1A": "1 2 0.02 1 -1 1 10 1 2 200 0.02 9 -9 6 -5 0.1 0.01 1 2 1",
    "ESST3A": "0.02 1 -1 8 1 5 30 0 99 -99 1 4 0.3 7 0.05 0.01 6 5 0.4 99 0",
    "ESST4B": "0.02 3 3 5 -1 0.01 1 2 1 -1 0.5 6 0.1 8 0.1 0.02 3",
    "EXPIC1": "0.02 3.5 1.2 1 -1 0.1 0.3 0.05 1 -1 0 1 0 8 0 0 0 1 0 1.2 0 6 0 0",
    "TGOV1": "0.05 0.5 1.2 0 2 7 0",
    "IEEEG1": STEAM,
    "WSIEG1": STEAM + " 0" * 14,
    "IEESGO": "0.1 0.05 0.2 0.3 8 0.4 20 0.7 0.4 1 0",
    "HYGOV": "0.05 0.4 5 0.05 0.3 0.15 1 0 1.2 1.2 0.5 0.08",
    "GAST": "0.05 0.3 0.2 3 1 2 1 0 0.1",
    "GGOV1": "1 1 0.04 1 0.05 -0.05 8 2 1 0.5 1 0.1 0.4 1.5 0.2 0.3 0.1 0 3 2 0.7 1 0.2 "
    "0.1 -0.1 0 0.01 10 0.1 400 0 4 5 9 -9",
    "IEEEST": "1 0 0.1 0 0.2 0.01 0.3 0.04 0.2 0.05 0.3 0.04 8 10 5 0.1 -0.1 1.3 0.7",
    "ST2CUT": "2 0 4 0 5 -1 0.02 0.05 8 8 0.2 0.05 0.2 0.05 0 0 0.1 -0.1 0.2 -0.2",
    "STAB2A": "1.1 4 0.9 2 0.6 1.2 0.02 0.04",
    "REGCA1": "1 0.02 10 0.9 0.4 1.22 1.2 0.9 0.5 -1.3 0.02 0.7 100 -100 0.7",
    "REECB1": "0 0 1 0 1 0.8 1.2 0.02 0 0 2 1.1 -1.1 1 0.05 0.4 -0.4 1.1 0.9 0 0 0 0 0.02 9 -9 1 0 1.3 0.02",
    "REPCA1": "0 0 0 'A' 1 1 1 0.02 4 2 0.01 0.05 0.7 0 0.05 0 0.1 -0.1 0 0 0.5 -0.5 1 0.1 0.2 0 0 9 -9 1 0 0.1 20 10",
}
HOSTS = {
    "machine": [],
    "exciter": ["GENROU"],
    "governor": ["GENROU"],
    "stabiliser": ["GENROU", "SEXS"],
    "electrical": ["REGCA1"],
    "plant": ["REGCA1", "REECB1"],
}


def record(name, bus=1, **changes):
    values = dict(zip(MODELS[name].layout, RECORDS[name].split(), strict=True)) | changes
    return f"{bus} '{name}' 1 {' '.join(map(str, values.values()))} /\n"


@pytest.fixture
def units(tmp_path):
    def read(*records):
        (tmp_path / "a.dyr").write_text("".join(records))
        return machines_of(CASE, read_dyr(tmp_path / "a.dyr"))[0]

    return read


@pytest.fixture
def unit(units):
    """At bus 1, with this model and those that it needs."""

    def with_model(name, **changes):
        [machine] = units(*map(record, HOSTS[MODELS[name].role]), record(name, **changes))
        machine.check()
        return machine

    return with_model


def at_rest(machine):
    return {name: value[0] for name, value in resting([machine], CASE, FLOW, 0.01).values.items()}


def response(machine, role, signal, cause):
    """Of a signal to a small change of one name, at the frequency S, while the other devices stand still."""
    (unit, terms), rest = declared(kind_of(machine)), at_rest(machine)
    states = [name for name in unit.rates if unit.roles[name] == role]
    steps = 1e-7 * np.eye(len(states) + 1)
    moved = rest | {name: rest[name] + np.r_[step, -step] for name, step in zip([*states, cause], steps, strict=True)}
    rows = [evaluated(each, moved, {}) for each in (*(terms[name] for name in states), unit.signals[signal])]
    slopes = np.array([np.subtract(*np.split(row, 2)) / 2e-7 for row in rows])
    return slopes[-1, -1] + slopes[-1, :-1] @ np.linalg.solve(
        S * np.eye(len(states)) - slopes[:-1, :-1], slopes[:-1, -1]
    )


def lag(time):
    return 1 / (1 + S * time)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_rests_at_the_power_flow(unit, name):
    machine = unit(name)
    terms = {key: evaluated(term, at_rest(machine), {}) for key, term in declared(kind_of(machine))[1].items()}
    current = complex(terms.pop("vr"), terms.pop("vi"))
    assert FLOW.voltages[0] * current.conjugate() == pytest.approx(FLOW.generation[machine.generator])
    assert np.abs(list(terms.values())).max() < 1e-10
    assert not resting([machine], CASE, FLOW, 0.01).widened


V, AMPLIFIER = abs(FLOW.voltages[0]), 400 * lag(0.04)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("SCRX", V * 80 * lag(10) / lag(2) * lag(0.05)),
        ("IEEET2", AMPLIFIER / (1 + AMPLIFIER * 0.06 * S * lag(2) * lag(0.5)) / (1 + 0.4 * S)),
        ("EXPIC1", 6 * V * 3.5 / (S * lag(1.2)) * lag(0.1) / lag(0.3) * lag(0.05)),
        ("ESAC6A", 500 * lag(20) / lag(4) * lag(0.2) / lag(0.9) / (S + 1.2 * (1 + 2 * lag(0.5) / lag(0.1)))),
    ],
)
def test_an_exciter_answers_its_reference_as_its_diagram_does(unit, name, expected):
    assert response(unit(name), "exciter", "field", "exciter_reference") == pytest.approx(expected, rel=1e-5)


def test_governors_answer_the_speed_as_their_diagrams_do(unit):
    stages = lag(0.3) * (0.3 + lag(8) * (0.4 + 0.2 * lag(0.5)))
    steam = -20 * lag(0.3) / lag(0.1) * lag(0.2) * stages
    assert response(unit("WSIEG1"), "governor", "mechanical", "speed") == pytest.approx(steam, rel=1e-5)
    rest = at_rest(machine := unit("GGOV1"))
    fuel = -(8 + 2 / S + S * lag(0.5)) * lag(0.4) + rest["governor_valve"]
    gas = 400 / 320 * (1.5 * fuel * lag(0.3) / lag(0.1) - 0.2)
    assert response(machine, "governor", "mechanical", "speed") == pytest.approx(gas, rel=1e-5)


def test_stabilisers_answer_as_their_diagrams_do(unit):
    notch = (1 + 0.3 * S + 0.04 * S**2) * lag(0.1) / (1 + 0.2 * S + 0.01 * S**2)
    expected = notch * lag(0.05) / lag(0.2) * lag(0.04) / lag(0.3) * 5 * 8 * S * lag(10)
    assert response(unit("IEEEST"), "stabiliser", "stabilising", "speed") == pytest.approx(expected, rel=1e-5)
    rest, signals = at_rest(machine := unit("STAB2A")), declared(kind_of(machine))[0].signals
    turned = rest | {"delta": rest["delta"] + np.array([-1e-6, 1e-6])}
    [slope] = np.diff(sum(rest[v] * evaluated(signals[i], turned, {}) for v, i in (("vr", "ir"), ("vi", "ii")))) / 2e-6
    expected = -((1.1 * 4 * S * lag(4)) ** 3) * (0.9 * lag(2) + 0.6) * (1.2 * lag(0.02)) ** 2 * slope
    assert response(machine, "stabiliser", "stabilising", "delta") == pytest.approx(expected, rel=1e-5)


def test_no_small_signal_passes_a_dead_band_and_a_limit_at_rest_does_not_stop_it(unit):
    assert response(unit("GGOV1", db=1e-3), "governor", "mechanical", "governor_reference") == 0
    free = response(machine := unit("TGOV1"), "governor", "mechanical", "speed")
    at_limit = unit("TGOV1", VMAX=at_rest(machine)["mechanical0"])
    assert response(at_limit, "governor", "mechanical", "speed") == pytest.approx(free)


def test_a_short_name_is_the_first_roles_and_the_others_are_qualified(units):
    first, second = ("GENROU", "SEXS", "IEEEG1", "IEEEST"), ("GENROU", "EXST1", "IEEEST")
    machines = units(*map(record, first), *(record(name, 2) for name in second))

    def fitted(key):
        return set(Parameters.of(PmuFit(parameters={key: {}, "load_noise": 0.01}), machines).free)

    assert fitted("T1") == fitted("governor_T1") == fitted("governor_t1_1") == {"T1_1"}
    assert fitted("stabiliser_T1") == {"stabiliser_T1_1", "T1_2"}
    assert fitted("K") == {"K_1"}
    changed = machines[0].with_values({"governor_K_1": 7.0})
    assert (changed.devices["governor"].values["K"], changed.values["K"]) == (7.0, 100.0)
    assert changed.device_with("stabiliser_T1").field("stabiliser_T1").text == "0.2"


def test_kinds_that_share_code_keep_their_own_terms(unit):
    kinds = [kind_of(unit(name)) for name in MODELS]
    parts = parts_of({kind: [{"kind": number}] for number, kind in enumerate(kinds)})
    for number, kind in enumerate(kinds):
        terms = [term for part in parts if {"kind": number} in part.copies for term in part.equations.items()]
        assert sorted(terms) == sorted(declared(kind)[1].items())


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([record("REGCA1"), record("REECB1", QFLAG=1)], "line 2: REECB1 at bus 1: QFLAG = 1 is not supported"),
        ([record("GENROU"), record("GGOV1", Rselect=-2)], "Rselect = -2 is not supported; it must be 1 or 0 or -1"),
        ([record("GENROU"), record("EXST1", TA=0)], "TA may be 0 only if KF is"),
        ([record("GENROU"), record("SEXS"), record("IEEEST", A3=0, A4=0)], "its filter has more zeros"),
        ([record("GENROU"), record("STAB2A")], "STAB2A can have no effect on a GENROU with no exciter"),
        ([record("REGCA1"), record("TGOV1")], "TGOV1 can have no effect on REGCA1"),
        ([record("GENROU"), record("REECB1")], "REECB1 can have no effect on GENROU"),
    ],
)
def test_what_a_model_cannot_do_is_refused_by_name(units, records, message):
    with pytest.raises(InputError, match=re.escape(message)):
        units(*records)[0].check()


def test_values_that_are_left_out_are_told(units):
    machines = units("2 'GENCLS' 1 3 0 0.05 /\n", record("GENROU"), record("IEEEG1", T1=0), record("IEEEST", BUSR=7))
    assert left_out(machines) == [
        "IEEEG1's T2 = 0.1 (a lead with no lag) on line 3",
        "IEEEST's BUSR = 7 (it measures at its own terminals) on line 4",
        "GENCLS's 0.05 (one value too many) on line 1",
    ]


def test_reactive_limits_are_kept_unasked_only_where_a_plant_would_pass_one_by_its_rating():
    def flow(voltage, *keep):
        first, second, *others = CASE.generators
        changed = replace(second, voltage=voltage, reactive_limits=(-0.1, 0.1))
        return solve_power_flow(replace(CASE, generators=[first, changed, *others]), *keep)

    assert flow(1.03).beyond_limits == [2]
    assert (flow(1.45).overloaded, flow(1.45).beyond_limits) == ([2], [])
    assert 2 in flow(1.45, False).beyond_limits


def study(tmp_path, raw, dyr, *settings):
    (tmp_path / "job.toml").write_text(f"[model]\nkind = 'grid'\nraw = '{raw}'\ndyr = '{dyr}'\n")
    return study_of(tmp_path / "job.toml", *settings)


def test_an_unstable_case_names_the_devices_in_its_growing_mode(tmp_path):
    result = study(tmp_path, VALLEY, VALLEY.with_suffix(".dyr"), "parameters.D_3=-60").check()
    name, share = next(iter(result.summary["growing_mode"].items()))
    assert "at bus 3" in name
    assert share > 0.5
    assert f"are {name} {share:.0%}" in " ".join(result.findings)


@pytest.mark.parametrize(
    ("folder", "dyr", "csv", "trip", "columns"),
    [
        ("ESST1A", "TVC_System", "results_PSSe", [1, 4], {"vm_2": 1, "vm_3": 2}),
        ("GAST", "ThreeBus_GAST", "GAST_TEST", [101, 102], {"delta_102": 1}),
        ("RENA", "ThreeBus_REN_A_FREQ_FLAG", "TEST_RENA_FREQ_FLAG", [101, 103], {"vm_103": 3}),
    ],
)
def test_a_line_trip_follows_psse(tmp_path, folder, dyr, csv, trip, columns):
    folder = shared(f"data/grid/psse_reference/{folder}")
    theirs = np.loadtxt(folder / f"{csv}.csv", delimiter=",")
    theirs = theirs[abs(theirs[:, 0] - 1) > 0.004]  # a voltage has two values at the trip
    settings = [f"events=[{{trip={trip}, circuit=1, at=1.0}}]", "model.dt=0.005"]
    settings.append(f"observations={{quantities={list(columns)}, interval=0.005, duration={theirs[-1, 0]}}}")
    ours = (
        study(tmp_path, next(folder.glob("*.raw")), folder / f"{dyr}.dyr", *settings).simulate().tables["observations"]
    )
    for name, column in columns.items():
        errors = np.interp(theirs[:, 0], ours["time"], ours[name]) - theirs[:, column]
        assert np.abs(errors).max() < (0.1 if "delta" in name else 2e-3)
