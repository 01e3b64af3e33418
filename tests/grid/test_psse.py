"""RAW and DYR files, and the power flow."""

import cmath
import math
import random
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, shared

from parinv.base.errors import InputError
from parinv.grid import Assembly, machines_of, read_dyr, read_raw, solve_power_flow
from parinv.grid.fields import split
from parinv.grid.machines import refuse_unsupported

VALLEY = ROOT / "parinv/starters/grid/valley"
BUSES = ["1,'A/1, x',20,3", "2,'B',230,1", "3,'C',110,1"]
PLAIN = ["1,2,0,'1',1,1,1,0.002,-0.01,2,'',1", "0.005,0.1", "1.05,0,30", "0.98"]


def raw_text(version=33, buses=BUSES, loads=(), plants=(), lines=(), switches=(), transformers=PLAIN, later=()):
    """A generator at bus 1 and a load at bus 3, joined through bus 2. `later` are the sections from the areas on."""
    newer = version >= 34
    line = f"2,3,'1',0.01,0.08,0.02,{'name,' * newer}{'0,' * (12 if newer else 3)}0.01,0.02,0.03,0.04,1"
    sections = [
        *[["GENERAL, THRSHZ=0.0001, PQBRAK=0.7", 'RATING, 1, "RATE1 ", "RATING SET 1"']] * newer,
        buses,
        ["3,'1',1,1,1,60,20", *loads],
        ["3,'1',1,1,5", "2,'1',0,9,99"],
        [f"1,'1',0,0,99,-99,1.02,0,{'0,' * (version == 35)}200,0,0.3,0,0,1,1", *plants],
        [line, *lines],
        *[switches] * newer,
        transformers,
        *later,
    ]
    head = "@!IC,SBASE,REV\n" * newer + f"0, 100.0, {version}, 0, 1, 50.0 / it's a comment\ntitle\n\n"
    return head + "".join("\n".join([*section, "0 / end\n"]) for section in sections) + "Q\n"


SHUNT_29, SHUNT_30 = "3,1,1.1,0.9,0,'  ',7,1,7", "3,1,1.1,0.9,0,100.0,'  ',7,1,7"


def old_text(head, shunt):
    """The same case before version 31: fixed shunts are in the buses, and switched ones follow the DC lines."""
    buses = ["1,'A',20,3,0,0,1,1,1,0,1", "2,'B',230,1,0,0,4,1,1,0,1", "3,'C',110,1,1,5,1,7,1,0,1"]
    text = raw_text(buses=buses, later=[["1,0,0,10,'AREA'"], [], [], [shunt], [], [], [], ["7,'ZONE'"]])
    return head + "\n" + text.partition("\n")[2].replace("3,'1',1,1,5\n2,'1',0,9,99\n0 / end\n", "")


@pytest.fixture
def case(tmp_path):
    def read(text=None, **parts):
        (tmp_path / "case.raw").write_bytes((raw_text(**parts) if text is None else text).encode())
        return read_raw(tmp_path / "case.raw")

    return read


def voltages(case):
    return solve_power_flow(case).voltages[:3]


def test_the_flow_balances_a_network_worked_by_hand(case):
    flow = solve_power_flow(case(loads=["2,'1',1,1,1,0,0,10,5,8,-4"]))
    v1, v2, v3 = flow.voltages
    through = (v1 / cmath.rect(1.05, math.radians(30)) - v2 / 0.98) / (0.005 + 0.1j)
    along = (v2 - v3) / (0.01 + 0.08j)
    assert v1 == pytest.approx(1.02)
    into_2 = through / 0.98 - along - (0.01 + 0.03j) * v2
    assert v2 * into_2.conjugate() == pytest.approx((0.1 + 0.05j) * abs(v2) + (0.08 + 0.04j) * abs(v2) ** 2)
    assert v3 * (along - (0.03 + 0.05j + 0.01 + 0.05j) * v3).conjugate() == pytest.approx(0.6 + 0.2j)
    supplied = v1 * (through / cmath.rect(1.05, math.radians(-30)) + (0.002 - 0.01j) * v1).conjugate()
    assert list(flow.generation.values()) == pytest.approx([supplied])


@pytest.mark.parametrize("version", [32, 33, 34, 35])
def test_every_version_and_spelling_gives_the_same_case(case, version):
    shunt = "3,'1',1,0,1,1.1,0.9,0,0,100,'',7" if version == 35 else "3,1,0,1,1.1,0.9,0,100,'',7"
    text = raw_text(version, later=[["1,0,0,10,'AREA'"], *[[]] * 9, [shunt]])
    expected = voltages(case(loads=["3,'2',1,1,1,0,0,0,0,0,7"]))
    for spelled in (
        text,
        "\ufeff" + text.replace("\n", "\r\n"),
        text.replace(",", "  ").replace("0.08", "8.0D-2"),
        text.replace("title", "// title"),
        text.replace(" / end", "").replace("\n", ",,,\n"),
    ):
        np.testing.assert_allclose(voltages(case(spelled)), expected, atol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        old_text("0, 100.00 / PSS/E-29.4  MON, JAN 05 2004", SHUNT_29),
        old_text("0 100 /PSS/E 30 the case of 2008", SHUNT_30),
        old_text("0, 100.0, 30", SHUNT_30),
        old_text("0, 100.0", SHUNT_30),
        raw_text(31, later=[*[[]] * 10, [SHUNT_30]]),
    ],
    ids=["29", "30", "30 as a field", "30 by its buses", "31"],
)
def test_an_old_version_gives_the_same_case(case, text):
    np.testing.assert_allclose(voltages(case(text)), voltages(case(loads=["3,'2',1,1,1,0,0,0,0,0,7"])), atol=1e-12)


def ancient_text(version, head):
    """The same before version 29. Before 27 a transformer is a branch, and before 24 a load is part of its bus."""
    buses = ["1,'A',20,3,0,0,1,1,1,0,1", "2,'B',230,1,0,0,4,1,1,0,1", "3,'C',110,1,1,5,1,7,1,0,1"]
    first = [buses, ["3,'1',1,1,1,60,20"]]
    if version == 23:
        first = [["1,3,0,0,0,0,1,1,0,'1',20,1", "2,1,0,0,0,0,1,1,0,'2',230,1", "3,1,60,20,1,5,1,1,0,'3',110,1"]]
    branches = [["2,3,'1',0.01,0.08,0.02,0,0,0,0.01,0.02,0.03,0.04,1"], PLAIN]
    if version < 27:
        tapped = f"1,-2,'1',{0.005 * 0.98**2},{0.1 * 0.98**2},0,0,0,0,{1.05 / 0.98},30,0.002,-0.01,0.0,0.0,1"
        branches = [
            [tapped, "2,3,'1',0.01,0.08,0.02,0,0,0,0,0,0.01,0.02,0.03,0.04,1"],
            ["1,2,'1',2,1.1,0.9,1,1,0.01,0"],
        ]
    sections = [*first, ["1,'1',0,0,99,-99,1.02,0,200,0,0.3,0,0,1,1"], *branches, [], [], ["3,1,1.1,0.9,0,7,1,9"]]
    return f"{head}\n\n\n" + "".join("\n".join([*section, "0\n"]) for section in sections)


@pytest.mark.parametrize(
    ("version", "head"), [(23, "0 100.0"), (24, "0 100.0 / PSS/E-24.1"), (26, "0 100.0"), (28, "0 100.0 / PSS/E-28.0")]
)
def test_a_version_before_29_gives_the_same_case(case, version, head):
    expected = voltages(case(loads=["3,'2',1,1,1,0,0,0,0,0,7"]))
    np.testing.assert_allclose(voltages(case(ancient_text(version, head))), expected, atol=1e-12)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_case_from_windows_is_the_same(case, tmp_path, encoding):
    (tmp_path / "saved.raw").write_text(raw_text().replace("'B'", "'MÜHLE SÜD'"), encoding=encoding, newline="\r\n")
    np.testing.assert_array_equal(voltages(read_raw(tmp_path / "saved.raw")), voltages(case()))


@given(st.lists(st.sampled_from(["O'HARA", "JONES'", "L'ISLE", "MILL", "2"]), min_size=1, max_size=3), st.booleans())
def test_a_name_may_hold_apostrophes(words, padded):
    name = " ".join(words) + " " * padded
    fields, ended = split(VALLEY, 1, f"2,'{name}', 18.0,'A' / it's a 'comment'")
    assert ([field.text for field in fields[::2]], fields[3].text, ended) == (["2", "18.0"], "A", True)


@pytest.mark.parametrize(
    "transformer",
    [
        ["1,2,0,'1',2,1,1,0.002,-0.01", "0.005,0.1", "21,0,30", "225.4"],
        ["1,2,,'1',3,2,1,0.002,-0.01", "0.02,0.4,400", "1.0,21,30", f"{225.4 / 220},220"],
        [
            f"1,2,0,'1',1,3,2,{0.002e8 * 1.1**2},{math.hypot(0.002, 0.01) * 1.1**2 / 4}",
            f"{0.02 * 400e6},{math.hypot(0.02, 0.4)},400",
            "1.05,22,30",
            "0.98",
        ],
        ["1,2,3,'1',1,1,1,0.002,-0.01,2,'',3", "0.005,0.1,100,0,0.2,100,0,0.25,100", "1.05,0,30", "0.98", "1.1"],
    ],
    ids=["kV", "own bases", "losses", "third winding out"],
)
def test_a_transformer_is_the_same_in_all_its_units(case, transformer):
    np.testing.assert_allclose(voltages(case(transformers=transformer)), voltages(case()), atol=1e-12)


def test_three_windings_are_a_star(case):
    three = ["1,2,3,'1'", "0,0.10,100,0,0.16,100,0,0.18,100", "1.05", "0.98", "1.01"]
    legs = [(1, 0.06, 1.05), (2, 0.04, 0.98), (3, 0.12, 1.01)]
    star = [line for bus, x, ratio in legs for line in (f"{bus},4,0", f"0,{x}", str(ratio), "1")]
    expected = voltages(case(buses=[*BUSES, "4"], transformers=star))
    np.testing.assert_allclose(voltages(case(transformers=three)), expected, atol=1e-12)


def test_equipment_out_of_service_is_left_out(case):
    idle = case(
        version=34,
        buses=[*BUSES, "4,'',110,4"],
        loads=["3,'2',0,1,1,50,50", "4,'1',1,1,1,50,50", "3,'3',1,1,1,7,3,0,0,0,0,1,1,0,7,3,1"],
        plants=["3,'1',50,0,9,-9,1,0,100,0,1,0,0,1,0", "4,'1',50"],
        lines=["3,4,'1',0,0.1", f"1,3,'1',0,0.1,0,'',{'0,' * 16}0"],
        switches=[f"2,3,'S',0.0001,{'0,' * 12}0"],
        transformers=[*PLAIN, "1,3,0,'2',1,1,1,0,0,2,'',0", "0,0.1", "1", "1"],
    )
    np.testing.assert_allclose(voltages(idle), voltages(case()), atol=1e-12)
    assert idle.idle == {(3, "1"), (4, "1")}


def test_equipment_out_of_service_may_name_a_bus_that_is_gone(case):
    retired = case(
        loads=["99,'1',0,1,1,50,50"],
        plants=["99,'1',50,0,9,-9,1,98,100,0,1,0,0,1,0"],
        lines=["99,3,'1',0,0.1,0,0,0,0,0,0,0,0,0"],
        transformers=["1,99,98,'2',1,1,1,0,0,2,'',0", "0,0.1", "1", "1", "1", *PLAIN],
    )
    np.testing.assert_allclose(voltages(retired), voltages(case()), atol=1e-12)


def test_a_closed_switch_joins_its_buses(case):
    _, v2, v3 = voltages(case(version=35, switches=[f"2,3,'S',0.0,{'0,' * 12}1"]))
    assert abs(v2 - v3) < 1e-5


def test_a_plant_regulates_a_remote_bus_and_its_machines_share_by_rating(case):
    plants = ["2,'A',10,0,99,-99,1.01,3,100", "2,'B',20,0,99,-99,1.01,3,300"]
    flow = solve_power_flow(case(buses=[BUSES[0], "2,'B',230,2", BUSES[2]], plants=plants))
    _, first, second = flow.generation.values()
    assert abs(flow.voltages[2]) == pytest.approx(1.01)
    assert (first.real, second.real, second.imag) == pytest.approx((0.1, 0.2, 3 * first.imag))


@pytest.mark.parametrize("name", ["uqgrid/IEEE39_v33", "andes/ieee14", "psse_reference/ThreeBusMulti"])
def test_with_reactive_limits_the_flow_is_the_one_that_psse_saved(name):
    case = read_raw(shared(f"data/grid/{name}.raw"))
    saved = [bus.voltage for bus in case.buses.values()]
    np.testing.assert_allclose(solve_power_flow(case, reactive_limits=True).voltages, saved, atol=5e-5)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"version": 22}, "line 1: this is RAW version 22; save the case as one of 23 to 35"),
        ({"text": old_text("0, 100.0", SHUNT_29)}, "this switched shunt has no RMPCT, as in version 29"),
        ({"loads": ["9,'1',1"]}, "line 9: there is no bus 9"),
        ({"text": raw_text().replace("title\n\n", "title\n")}, "no bus 1, since line 3 is one of the two titles"),
        ({"loads": ["3,'2',1,1,1,6O"]}, "line 9: PL must be a number, not '6O'"),
        ({"loads": ["3,'2',1,1,1,6000"]}, "the power flow has no solution"),
        ({"buses": [*BUSES, "4"]}, "no swing bus (type 3) is connected to bus 4"),
        ({"text": raw_text().partition("0.005,0.1")[0]}, "the file ends within this transformer"),
        ({"text": raw_text().partition("2,3,'1'")[0]}, "the file ends in its branch data"),
    ],
)
def test_a_bad_case_is_explained(case, parts, message):
    with pytest.raises(InputError, match=re.escape(message)):
        solve_power_flow(case(**parts))


def test_unsupported_records_are_refused_together(case, tmp_path):
    (tmp_path / "a.dyr").write_text("1 'GENCLS' 1 3 0 /\n1 'PSS2A' 1 0\n 0 /\n2 'PSS2A' 1 /\nLine 'Toggle' L 2 /")
    records = case(later=[[], ["'DC',1,5", "1,2", "2,2"]]).unsupported + read_dyr(tmp_path / "a.dyr").unsupported
    with pytest.raises(InputError, match=r"case.raw: TWO-TERMINAL DC \(lines 23, .*a.dyr: PSS2A \(lines 2, 4\): these"):
        refuse_unsupported(records, ["TOGGLE"])
    refuse_unsupported(records, ["TWO-TERMINAL DC", "PSS2A", "TOGGLE"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 'GENCLS' 1 3 /", "line 1: GENCLS has 2 values after the machine's identifier (H D), but this record has 1"),
        ("\n1 'GENCLS' 1 3 0", "line 2: this record does not end in a /"),
        ("1 'PSS2A' 1 0\n1 'GENCLS' 1 3 0 /", "line 1: this record has no / before the GENCLS on line 2"),
        ("1 'GENCLS' 1 3 0 /\n1 'gencls' '1 ' 3 0 /", "line 2: this generator has its machine already, on line 1"),
        ("1 'GENCLS' 1 -3 0 /", "H must not be negative"),
        ("1 'GENCLS' 1 3 0 /\n1 'SEXS' 1 0.1 10 100 0.1 0 3 /", "line 2: SEXS can have no effect on GENCLS"),
    ],
)
def test_bad_dynamics_are_explained(case, tmp_path, text, message):
    (tmp_path / "a.dyr").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        machines_of(case(), read_dyr(tmp_path / "a.dyr"))[0][0].check()


def test_a_rewritten_file_differs_only_in_the_new_values(tmp_path):
    (tmp_path / "a.dyr").write_text("// note\n1,'GENCLS',1,3,0/ old\n2 'X' 1 /\n 3 'GENCLS' 1\n    13.0000  2 /\n")
    dynamics = read_dyr(tmp_path / "a.dyr")
    first, second = dynamics.devices
    text = dynamics.rewritten({first.field("H"): 4.25, first.field("D"): 1e-5, second.field("H"): 9.87654321})
    assert text == "// note\n1,'GENCLS',1,4.25000,1.00000E-05/ old\n2 'X' 1 /\n 3 'GENCLS' 1\n    9.87654  2 /\n"


def mutated(text, rng):
    pieces = re.findall(r"[^\s,]+|[\s,]", text)
    words = [index for index, piece in enumerate(pieces) if piece.strip(" ")]
    oddities = ["", "0", "1", "2", "3", "4", "-1", "1e-11", "9e11", "1e999", "nan", "'", "/", ",", "\n", "Q", "é", "\0"]
    for index in rng.sample(words, rng.randint(1, 3)):
        pieces[index] = rng.choice([*oddities, rng.choice(pieces)])
    return "".join(pieces[: rng.randrange(len(pieces)) if rng.random() < 0.05 else None])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("suffix", "trials"), [(".raw", 150), (".dyr", 100), ("transformers", 150)])
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, suffix, trials):
    rng, path = random.Random(0), tmp_path / "damaged"
    valley = read_raw(VALLEY.with_suffix(".raw"))
    flow, refused = solve_power_flow(valley), 0
    three = ["1,2,3,'1',3,3,2,1e4,0.01,2,'',1", "1e5,0.1,90,1e5,0.16,80,1e5,0.18,70", "1,21", "1,225", "1,110"]
    text = VALLEY.with_suffix(suffix).read_text() if "." in suffix else raw_text(35, transformers=three)
    for _ in range(trials):
        path.write_text(mutated(text, rng), encoding="utf-8")
        try:
            if suffix == ".dyr":
                Assembly(valley, flow, 0.01, [], {}).add_machines(machines_of(valley, read_dyr(path))[0])
            else:
                assert np.isfinite(solve_power_flow(read_raw(path)).voltages).all()
        except InputError as error:
            assert str(error).startswith(str(path))
            refused += 1
    assert 0.2 * trials < refused < 0.95 * trials
